from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _core
from ._types import framework_name

if TYPE_CHECKING:
    from .graph import Graph

Path = str | os.PathLike[str]


class Model:
    """An ONNX file or a `kiln.graph.Graph`, fused into a few kernels, and compiled for each device it meets.

    `dtype` is "fp16", "bf16" or "tf32" to round the operands of fp32 products to that type. `ranges` gives
    symbolic sizes a value, `(least, most)` or `(least, most, usual)`; within those, no size compiles anew.
    """

    def __init__(
        self,
        path: Path | Graph,
        dtype: str = "fp32",
        fuse: bool = True,
        *,
        ranges: Mapping[str, int | Sequence[int]] | None = None,
        in_place: bool = False,
        records: Path | None = None,
    ) -> None:
        spelled = {name: _spelled(name, sizes) for name, sizes in (ranges or {}).items()}
        options = _core.Options(
            dtype, fuse, None if records is None else os.fspath(records), spelled, in_place
        )
        if isinstance(path, str | os.PathLike):
            self._adopt(_core.Models(os.path.basename(path), _core.read_onnx(os.fspath(path)), options))
        else:
            self._adopt(_core.Models("the model", path, options))

    @classmethod
    def load(cls, path: Path) -> Model:
        """An engine, as `save` and `kiln build` write it. Its weights are read when it first runs."""
        model = cls.__new__(cls)
        model._adopt(_core.Engines(os.fspath(path)))
        return model

    def __call__(
        self,
        inputs: Mapping[str, _core.Tensor],
        outputs: Mapping[str, _core.Tensor] | None = None,
        stream: object = None,
    ) -> dict[str, Any]:
        """Runs into `outputs`, or else into new tensors of the first input's framework."""
        runner, given = self._bind(inputs)
        if outputs is None:
            like = given[0] if given else None
            outputs = {port.name: _empty(like, port) for port in runner.outputs_for(given)}
        runner.run(given, _in_order(outputs, self.outputs, "outputs"), stream)
        return dict(outputs)

    def explain(self, inputs: Mapping[str, _core.Tensor]) -> str:
        """The rewrites and the launches for inputs of these sizes."""
        runner, given = self._bind(inputs)
        return _uncompiled(runner, "explained").explain(given)

    def tune(self, inputs: Mapping[str, _core.Tensor]) -> str:
        """Times schedules for each launch on these inputs, records the best, and returns the tables."""
        runner, given = self._bind(inputs)
        return _uncompiled(runner, "tuned").tune(given)

    def save(self, path: Path, target: str | None = None) -> None:
        """Writes an engine for all sizes within the ranges, by default for the device at hand."""
        _uncompiled(self._by_overrides[()], "saved").save(os.fspath(path), target)

    def _adopt(self, runner: _core.Runner) -> None:
        self._by_overrides: dict[tuple[str, ...], _core.Runner] = {(): runner}
        self.inputs = runner.inputs
        self.optional_inputs = runner.optional_inputs if isinstance(runner, _core.Models) else []
        self.outputs = runner.outputs

    def _bind(self, inputs: Mapping[str, _core.Tensor]) -> tuple[_core.Runner, list[_core.Tensor]]:
        overridden = [port for port in self.optional_inputs if port.name in inputs]
        names = tuple(port.name for port in overridden)
        if names not in self._by_overrides:
            models = _uncompiled(self._by_overrides[()], "overridden")
            self._by_overrides.setdefault(names, models.with_inputs(list(names)))
        return self._by_overrides[names], _in_order(inputs, self.inputs + overridden, "inputs")


def _spelled(name: str, sizes: int | Sequence[int]) -> str:
    if not isinstance(sizes, tuple | list):
        return str(sizes)
    if len(sizes) not in (2, 3):
        raise _core.UserError(f"the range of {name!r} is (least, most) or (least, most, usual), not {sizes}")
    return f"{sizes[0]}..{sizes[1]}" + "".join(f":{usual}" for usual in sizes[2:])


def _uncompiled(runner: _core.Runner, done: str) -> _core.Models:
    if not isinstance(runner, _core.Models):
        raise _core.UserError(f"an engine only runs; open its ONNX model to have it {done}")
    return runner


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
