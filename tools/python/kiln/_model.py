from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from . import _core
from ._types import framework_name


class Model:
    """An ONNX model, fused into a few kernels. It is compiled for each device and input shape that it meets.

    `dtype` is "fp16", "bf16" or "tf32" to round the operands of fp32 products to that type.
    """

    def __init__(self, path: str | os.PathLike[str], dtype: str = "fp32", fuse: bool = True) -> None:
        models = _core.Models(os.fspath(path), dtype, fuse)
        self._by_overrides: dict[tuple[str, ...], _core.Models] = {(): models}
        self.inputs = models.inputs
        self.optional_inputs = models.optional_inputs
        self.outputs = models.outputs

    def __call__(
        self,
        inputs: Mapping[str, _core.Tensor],
        outputs: Mapping[str, _core.Tensor] | None = None,
        stream: object = None,
    ) -> dict[str, Any]:
        """Runs into `outputs`, or else into new tensors of the first input's framework."""
        models, given = self._bind(inputs)
        if outputs is None:
            like = given[0] if given else None
            outputs = {port.name: _empty(like, port) for port in models.plan(given).outputs}
        models.run(given, _in_order(outputs, self.outputs, "outputs"), stream)
        return dict(outputs)

    def explain(self, inputs: Mapping[str, _core.Tensor]) -> str:
        """The rewrites and the launches for inputs of these sizes."""
        models, given = self._bind(inputs)
        return models.plan(given).explain()

    def _bind(self, inputs: Mapping[str, _core.Tensor]) -> tuple[_core.Models, list[_core.Tensor]]:
        overridden = [port for port in self.optional_inputs if port.name in inputs]
        names = tuple(port.name for port in overridden)
        if names not in self._by_overrides:
            self._by_overrides.setdefault(names, self._by_overrides[()].with_inputs(list(names)))
        return self._by_overrides[names], _in_order(inputs, self.inputs + overridden, "inputs")


def _in_order(tensors: Mapping[str, _core.Tensor], ports: list[_core.Port], role: str) -> list[_core.Tensor]:
    names = [port.name for port in ports]
    if set(tensors) != set(names):
        raise _core.UserError(f"the model's {role} are {names}, not {list(tensors)}")
    return [tensors[name] for name in names]


def _empty(like: Any, port: _core.Port) -> Any:
    dtype = framework_name(port.dtype)
    if hasattr(like, "new_empty"):
        return like.new_empty(port.shape, dtype=getattr(sys.modules["torch"], dtype))
    framework = type(like).__module__.partition(".")[0]
    if framework == "numpy" and port.dtype not in ("bf16", "e4m3", "e5m2"):
        return sys.modules["numpy"].empty(port.shape, dtype)
    raise _core.UserError(f"cannot make {port} in {framework}; pass `outputs`")
