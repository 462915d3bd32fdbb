"""Operations that are kernels of Kiln's: attention, and those of `custom_op`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import graph as g
from .._attention import kernel_for
from .._core import Kernel
from .reader import READERS, TORCH_TYPES, TYPES, Site, Unsupported, name_of, reads


def lower_as_kernel(
    name: str, kernel: Kernel, complete: Callable[[Sequence[Any]], list[Any]], outputs_for: Callable[..., Any]
) -> None:
    """Its reader gives the operation's results, and then the tensors that it changes."""
    kinds = [parameter.kind for parameter in kernel.parameters]

    def stand_in(x: Any) -> Any:
        return (
            torch.empty(x.shape, dtype=TORCH_TYPES[x.dtype], device="meta") if isinstance(x, g.Value) else x
        )

    @reads(name)
    def read(_: Site, *values: Any) -> Any:
        made = outputs_for(*map(stand_in, values))
        tensors = [made] if isinstance(made, torch.Tensor) else made or []
        if any(tensor.dtype not in TYPES for tensor in tensors):
            raise Unsupported("a graph cannot hold the type of its result")
        inputs, outputs = iter(complete(values)), ((TYPES[x.dtype], list(x.shape)) for x in tensors)
        written = g.call_kernel(kernel, *(next(outputs if kind == "Out" else inputs) for kind in kinds))
        changing = [kind for kind in kinds if kind in ("Out", "InOut")]
        results = [
            x
            for wanted in ("Out", "InOut")
            for x, kind in zip(written, changing, strict=True)
            if kind == wanted
        ]
        return results[0] if changing == ["Out"] else results


@reads("higher_order::auto_functionalized_v2")
def _changing(
    site: Site, operation: Any, _all_bases: Sequence[g.Value], **named: Any
) -> list[g.Value | None]:
    if name_of(operation) not in READERS or operation.namespace == "aten":
        raise Unsupported(f"Kiln has no {operation}")
    values, bases = [], []
    for argument in operation._schema.arguments:
        if argument.alias_info is None:
            values.append(named.get(argument.name, argument.default_value))
            continue
        if any(
            key.startswith(f"_{argument.name}_") and not key.endswith(("_base_index", "_alias"))
            for key in named
        ):
            raise Unsupported("it changes only a part of a tensor")
        bases.append(named[f"_{argument.name}_base_index"])
        values.append(_all_bases[bases[-1]])
    if bases != list(range(len(_all_bases))):
        raise Unsupported("the tensors that it changes overlap")
    results: list[g.Value | None] = READERS[name_of(operation)](site, *values)
    return results if operation._schema.returns else [None, *results]


@reads("kiln::attention")
def _attention(_: Site, q: g.Value, k: g.Value, v: g.Value, *options: Any) -> list[g.Value]:
    kernel = kernel_for("attention", TORCH_TYPES[q.dtype], *options, lse=True)
    return g.call_kernel(kernel, q, k, v, (q.dtype, q.shape), ("fp32", q.shape[:3]))


@reads("kiln::attention_backward")
def _attention_backward(_: Site, *arguments: Any) -> list[g.Value]:
    tensors, options = arguments[:6], arguments[6:]
    kernel = kernel_for("attention_backward", TORCH_TYPES[tensors[0].dtype], *options)
    return g.call_kernel(kernel, *tensors, *((x.dtype, x.shape) for x in tensors[:3]))
