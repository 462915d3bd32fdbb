"""torch.compile(model, backend="kiln"): AOTAutograd's graphs of ATen operations, read into Kiln's."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.registry import _COMPILER_FNS, register_backend

from .._core import UserError
from . import arithmetic, indexing, kernels, layers, movement, norms, reductions  # noqa: F401 (they register)
from .decompositions import attention_as_math, decompositions
from .partition import Partition
from .region import Fallback, Options
from .views import drop_restriding, unflatten_products

__all__ = ["Fallback", "backend", "fallbacks", "report"]

_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_fallbacks: list[Fallback] = []


def fallbacks(clear: bool = False) -> list[Fallback]:
    """The operations that stayed in PyTorch, of all graphs that this process has compiled."""
    found = list(_fallbacks)
    if clear:
        _fallbacks.clear()
    return found


def report(clear: bool = False) -> str:
    """`fallbacks` as text, with a line for each operation and reason."""
    lines: dict[tuple[str, str], list[str]] = {}
    for fallback in fallbacks(clear):
        lines.setdefault((fallback.operation, fallback.reason), []).append(fallback.line)
    return "\n".join(
        f"{operation} ({len(places)}x, first at {places[0]}): {reason}"
        for (operation, reason), places in lines.items()
    )


def _read_options(given: Mapping[str, Any], mode: str | None) -> Options:
    known = {"fallback": bool, "freeze": bool, "tune": bool, "explain": bool, "records": (str, os.PathLike)}
    if mode is not None and mode not in _MODES:
        raise UserError(f"the backend has no mode {mode!r}; it has {', '.join(_MODES)}")
    for name, value in given.items():
        if name not in known:
            raise UserError(f"the backend has no option {name!r}; it has {', '.join(known)}")
        if not isinstance(value, known[name]):  # type: ignore[arg-type]
            raise UserError(f"the option {name!r} takes {'a path' if name == 'records' else 'True or False'}")
    return Options(**{"tune": (mode or "").startswith("max-autotune"), **given})


def _frozen_positions() -> list[int]:
    """Of the parameters and buffers that the graph does not change."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    return [i for i in metadata.static_input_indices if not metadata.input_info[i].mutates_data]


def _compile(options: Options, may_freeze: bool, module: Any, _: Sequence[Any]) -> Any:
    def fall_back(fallback: Fallback) -> None:
        if not options.fallback:
            raise UserError(f"{fallback.line}: {fallback.operation} would stay in PyTorch: {fallback.reason}")
        _fallbacks.append(fallback)

    drop_restriding(module.graph)
    unflatten_products(module.graph)
    frozen = _frozen_positions() if options.freeze and may_freeze else []
    return make_boxed_func(Partition(module, options, frozen, fall_back).module().forward)


def backend(
    module: Any, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """What torch.compile calls with each graph that it captures."""
    chosen = _read_options(options or {}, mode)
    compiler = aot_autograd(
        fw_compiler=functools.partial(_compile, chosen, False),
        bw_compiler=functools.partial(_compile, chosen, False),
        inference_compiler=functools.partial(_compile, chosen, True),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )
    with attention_as_math(module):
        compiled: Callable[..., Any] = compiler(module, inputs)
    return compiled


# Where the wheel's entry point is being loaded, PyTorch registers it itself.
if "kiln" not in _COMPILER_FNS and "kiln" not in torch._dynamo.backends.registry._BACKENDS:
    register_backend(backend, name="kiln")
