"""Kiln's kernels and ONNX models, on any tensor with DLPack.

Tensors on a GPU run there, on their framework's current stream. Those on the host run in the simulator.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from . import _core
from ._core import (
    Comparison,
    DeviceError,
    Error,
    HazardError,
    InternalError,
    Kernel,
    Parameter,
    Port,
    UserError,
    __version__,
)
from ._model import Model

if TYPE_CHECKING:
    from . import graph
else:
    graph = sys.modules["kiln.graph"] = _core.graph

__all__ = [
    "Comparison",
    "DeviceError",
    "Error",
    "HazardError",
    "InternalError",
    "Kernel",
    "Model",
    "Parameter",
    "Port",
    "UserError",
    "__version__",
    "graph",
    "load",
    "stock",
]


def stock(name: str, /, **options: object) -> Kernel:
    """A kernel of `kiln list`, such as `stock("gemm", dtype=torch.float16, bias=True, act="silu")`."""
    return _core.find_kernel(name, _spelled(options))


def load(path: str | os.PathLike[str], name: str = "", /, **options: object) -> Kernel:
    """A kernel of a .cpp file, which is compiled unless the cache has it. `name` picks one of several."""
    file = os.fspath(path)
    if not file.lower().endswith((".cpp", ".cc", ".cxx")):
        raise UserError(f"{file} is not a .cpp file")
    return _core.find_kernel(f"{file}:{name}", _spelled(options))


def _spelled(options: dict[str, object]) -> str:
    def spell(value: object) -> str:
        return value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")

    return " ".join(f"{name}={spell(value)}" for name, value in options.items())
