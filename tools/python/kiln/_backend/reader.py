"""What the readers of ATen operations are written with."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from .. import graph as g
from .._types import framework_name

aten = torch.ops.aten
TYPES = {
    getattr(torch, framework_name(name)): name
    for name in ("bool", "int8", "uint8", "int32", "int64", "e4m3", "e5m2", "fp16", "bf16", "fp32")
}
TORCH_TYPES = {name: dtype for dtype, name in TYPES.items()}


class Unsupported(Exception):
    """The operation stays in PyTorch, for this reason."""


@dataclass
class Site:
    """One operation that is being read."""

    graph: g.Graph
    dtypes: list[str]  # Of its results, which the caller casts to these.

    @property
    def dtype(self) -> str:
        return self.dtypes[0]

    def value(self, x: Any, dtype: str) -> g.Value:
        """A value or a number, in this type."""
        if isinstance(x, g.Value):
            return g.cast(x, dtype)
        return self.graph.full(dtype, [], x if is_float(dtype) or dtype == "bool" else int(x))

    def operands(self, *xs: Any, dtype: str = "") -> list[g.Value]:
        """For one step of arithmetic. As in PyTorch, a number is not first rounded to a narrow float."""
        dtype = dtype or self.dtype
        if is_float(dtype) and not all(_is_exact(x, dtype) for x in xs):
            dtype = "fp32"
        return [self.value(x, dtype) for x in xs]

    def wide(self, x: Any) -> g.Value:
        """For several steps, between which PyTorch does not round."""
        return self.value(x, "fp32" if is_float(self.dtype) else self.dtype)

    def arange(self, length: int) -> g.Value:
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            return self.graph.constant(torch.arange(length, device="cpu"))


def is_float(dtype: str) -> bool:
    return bool(TORCH_TYPES[dtype].is_floating_point)


def _is_exact(x: Any, dtype: str) -> bool:
    if isinstance(x, g.Value):
        return x.dtype == dtype or not is_float(x.dtype)
    if dtype == "fp32" or x == 0 or not math.isfinite(x):
        return True
    limits = torch.finfo(TORCH_TYPES[dtype])
    return bool(limits.tiny <= abs(x) <= limits.max and (math.frexp(x)[0] * 2 / limits.eps).is_integer())


def axis_of(x: g.Value, dim: int) -> int:
    return dim % max(x.rank, 1)


def axes_of(x: g.Value, dims: int | Sequence[int] | None) -> list[int]:
    """To ATen, no dimensions are all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [axis_of(x, dim) for dim in listed] if x.rank > 0 else []


def at_least_list(x: g.Value) -> g.Value:
    return x if x.rank > 0 else g.reshape(x, [1])


Reader = Callable[..., Any]
AnyReader = TypeVar("AnyReader", bound=Reader)

# By the name of an operation, such as "aten::add", or of one overload, such as "aten::max.dim".
READERS: dict[str, Reader] = {}
# Those that only give another view of their first argument.
VIEWS: set[str] = set()


def reads(*names: str, view: bool = False) -> Callable[[AnyReader], AnyReader]:
    """Registers a function of a `Site` and the operation's arguments."""

    def register(reader: AnyReader) -> AnyReader:
        for name in names:
            READERS[name if "::" in name else f"aten::{name}"] = reader
            if view:
                VIEWS.add(f"aten::{name}")
        return reader

    return register


def name_of(target: Any) -> str:
    """Its key in `READERS`, if it has one."""
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    if not isinstance(target, torch._ops.OpOverload):
        return str(getattr(target, "__name__", target))
    whole = f"{target._schema.name}.{target._overloadname}"
    return whole if whole in READERS else str(target._schema.name)
