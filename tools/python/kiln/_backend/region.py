"""A part of an FX graph that runs as one of Kiln's graphs."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_arg

from .. import _core
from .. import graph as g
from .nodes import SYMBOLS, Node, example_of, hint_of, line_of, read, type_of
from .reader import Unsupported

MOST_VARIANTS = 256


@dataclass(frozen=True)
class Options:
    fallback: bool = True
    freeze: bool = False
    tune: bool = False
    explain: bool = False
    records: str | os.PathLike[str] | None = None


@dataclass(frozen=True)
class Fallback:
    """An operation that stays in PyTorch."""

    operation: str
    reason: str
    line: str


def _strides(shape: Sequence[int], example: Any) -> list[int]:
    """Without gaps, and in the order of the example's, as the views that PyTorch takes of it expect."""
    traced = [hint_of(stride) for stride in example.stride()]
    strides, stride = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: (traced[axis], -axis)):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return strides


@dataclass
class _Variant:
    """The region for certain sizes."""

    models: _core.Models
    tensors: list[int]  # The arguments that are the graph's inputs.
    outputs: list[tuple[list[int], list[int], Any]]
    frozen: list[Any]  # Held, so that no other tensor gets their identity.
    has_run: bool = False
    was_captured: bool = False


class Region:
    """Kiln's graphs have fixed sizes, so it is read anew for each. All share their kernels and weights."""

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        frozen: Collection[Node],
        options: Options,
        fall_back: Callable[[Fallback], None],
    ) -> None:
        self._nodes, self._inputs, self._outputs = nodes, inputs, outputs
        self._options, self._fall_back = options, fall_back
        self._device = example_of(outputs[0]).device
        examples = [example_of(node) for node in inputs]
        tensors = [i for i, example in enumerate(examples) if isinstance(example, torch.Tensor)]
        self._numbers = [i for i in range(len(inputs)) if i not in tensors]
        self._varying = [i for i in tensors if any(isinstance(size, SYMBOLS) for size in examples[i].shape)]
        self._frozen = [i for i in tensors if inputs[i] in frozen]
        self._host_scalars = [
            i for i in tensors if examples[i].device != self._device and i not in self._frozen
        ]
        self._constants: dict[int, tuple[Any, g.Value]] = {}
        self._variants: dict[tuple[Any, ...], _Variant | None] = {}
        self._first: _core.Models | None = None

    def run(self, *arguments: Any) -> list[Any]:
        # PyTorch runs one compiled graph for all modules of a class, so frozen tensors are part of the key.
        key = (
            *[arguments[i] for i in self._numbers],
            *[arguments[i].shape for i in self._varying],
            *[id(arguments[i]) for i in self._frozen],
        )
        try:
            if key not in self._variants:
                self._make_room()
                self._variants[key] = self._variant(arguments)
            if variant := self._variants[key]:
                return self._launch(variant, arguments)
        except (Unsupported, _core.UserError) as error:
            self._fall_back(
                Fallback(f"a region of {len(self._nodes)} operations", str(error), line_of(self._nodes[0]))
            )
            self._variants[key] = None
        return self._evaluate(dict(zip(self._inputs, arguments, strict=True)), _in_pytorch)

    def _make_room(self) -> None:
        spare = [key for key, variant in self._variants.items() if not (variant and variant.was_captured)]
        if len(spare) >= MOST_VARIANTS:
            del self._variants[spare[0]]

    def _launch(self, variant: _Variant, arguments: Sequence[Any]) -> list[Any]:
        device = self._device
        if self._host_scalars:
            arguments = list(arguments)
            for i in self._host_scalars:
                # Unlike a copy, this neither waits for the GPU nor breaks a capture.
                arguments[i] = torch.full((), arguments[i].item(), dtype=arguments[i].dtype, device=device)
        inputs = [arguments[i] for i in variant.tensors]
        outputs = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype in variant.outputs
        ]
        if device.type == "cuda" and torch._C._cuda_isCurrentStreamCapturing():
            variant.was_captured = True
        elif self._options.tune and inputs and not variant.has_run:
            variant.models.tune(inputs)
        if self._options.explain and not variant.has_run:
            print(variant.models.explain(inputs, outputs), end="")
        variant.has_run = True
        variant.models.run(inputs, outputs, None)
        return outputs

    def _evaluate(
        self, values: dict[Node, Any], compute: Callable[[Node, Callable[[Node], Any]], Any]
    ) -> list[Any]:
        def value_of(node: Node) -> Any:
            if node not in values:
                values[node] = compute(node, value_of)
            return values[node]

        for node in self._nodes:
            value_of(node)
        return [values[node] for node in self._outputs]

    def _constant(self, graph: g.Graph, tensor: Any) -> g.Value:
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = (tensor, g.Graph().constant(tensor.detach()))
        return graph.constant(self._constants[id(tensor)][1])

    def _variant(self, arguments: Sequence[Any]) -> _Variant:
        graph, values, tensors = g.Graph(), dict(zip(self._inputs, arguments, strict=True)), []
        for i, (node, argument) in enumerate(zip(self._inputs, arguments, strict=True)):
            if i in self._frozen:
                values[node] = self._constant(graph, argument)
            elif i not in self._numbers:
                values[node] = graph.input(node.name, type_of(argument), argument.shape)
                tensors.append(i)
        outputs = []
        results = self._evaluate(values, lambda node, value_of: read(node, graph, value_of))
        for node, value in zip(self._outputs, results, strict=True):
            graph.output(f"result {node.name}", value)
            outputs.append((value.shape, _strides(value.shape, example_of(node)), example_of(node).dtype))
        models = (
            self._first.with_graph(graph)
            if self._first
            else _core.Models("kiln", graph, self._core_options())
        )
        self._first = self._first or models
        return _Variant(models, tensors, outputs, [arguments[i] for i in self._frozen])

    def _core_options(self) -> _core.Options:
        """fp32 is rounded to tf32 where PyTorch would do that."""
        on_gpu, records = self._device.type == "cuda", self._options.records
        dtype = "tf32" if on_gpu and torch.backends.cuda.matmul.fp32_precision == "tf32" else "fp32"
        windows = on_gpu and torch.backends.cudnn.conv.fp32_precision == "tf32"
        return _core.Options(dtype, True, None if records is None else os.fspath(records), {}, False, windows)


def _in_pytorch(node: Node, value_of: Callable[[Node], Any]) -> Any:
    return node.target(*map_arg(node.args, value_of), **map_arg(node.kwargs, value_of))
