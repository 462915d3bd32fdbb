"""Divides an FX graph into regions that Kiln runs, and what stays in PyTorch between them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .. import graph as g
from .._core import UserError
from .nodes import Node, example_of, hint_of, is_number, is_view, line_of, read, type_of
from .reader import Unsupported
from .region import Fallback, Options, Region


def _tensors_of(*nodes: Node) -> list[Any]:
    return [x for x in tree_leaves([example_of(node) for node in nodes]) if isinstance(x, torch.Tensor)]


def _is_host_scalar(tensor: Any) -> bool:
    return bool(tensor.dim() == 0 and tensor.device.type == "cpu")


def _computes_host_scalar(node: Node, device: Any) -> bool:
    """PyTorch passes a Python float that varies as a float64 scalar on the host, and computes on it there."""
    tensors = _tensors_of(node, *node.all_input_nodes)
    return all(map(_is_host_scalar, tensors)) and (
        device.type != "cpu" or any(tensor.dtype == torch.float64 for tensor in tensors)
    )


def _objection(node: Node, device: Any) -> str:
    """Reads the node by itself, at its traced sizes. Empty if that gives what PyTorch does."""
    graph = g.Graph()

    def stand_in(operand: Node) -> Any:
        example = example_of(operand)
        if not isinstance(example, torch.Tensor):
            return hint_of(example)
        return graph.input(operand.name, type_of(example), [hint_of(size) for size in example.shape])

    try:
        values = {operand: stand_in(operand) for operand in node.all_input_nodes}
        operands = [tensor for tensor in _tensors_of(*node.all_input_nodes) if not _is_host_scalar(tensor)]
        if any(tensor.device != device for tensor in _tensors_of(node) + operands):
            return f"not all of its tensors are on {device}"
        made = read(node, graph, values.__getitem__)
        pairs = [(made, example_of(node))]
        if isinstance(made, list):
            pairs = [(made[user.args[1]], example_of(user)) for user in node.users]
        for value, example in pairs:
            if value is None:
                return "Kiln does not give all of its results"
            if value.shape != [hint_of(size) for size in example.shape]:
                return f"Kiln's result would have the shape {value.shape}"
    except (Unsupported, UserError) as error:
        return str(error).removeprefix("graph: ")
    except TypeError:
        return "Kiln does not take it with such arguments"
    return ""


class Partition:
    """Each computing node has a stage: Kiln's are odd, and PyTorch's even.

    Views, constants on the host and arithmetic on sizes have none. They cost nothing, so each side
    makes those that it needs.
    """

    def __init__(
        self, module: Any, options: Options, frozen: Sequence[int], fall_back: Callable[[Fallback], None]
    ) -> None:
        self._module, self._options, self._fall_back = module, options, fall_back
        placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        self._frozen = {placeholders[i] for i in frozen} | {
            n for n in module.graph.nodes if n.op == "get_attr"
        }
        devices = [tensor.device for tensor in _tensors_of(*module.graph.nodes)]
        self._device = next((device for device in devices if device.type == "cuda"), torch.device("cpu"))
        self._stages: dict[Node, int] = {}
        self._free: set[Node] = set()
        self._ready: dict[Node, int] = {}  # The stage after which a node can be had.
        self._latest = 0  # PyTorch's nodes keep their order, as random numbers and collectives need.
        for node in module.graph.nodes:
            self._place(node)

    def _place(self, node: Node) -> None:
        ready = max((self._ready[operand] for operand in node.all_input_nodes), default=0)
        if node.op in ("placeholder", "get_attr"):
            self._stages[node] = 0
        elif node.op == "output":
            return
        elif node.target is operator.getitem and node.args[0] not in self._free:
            self._stages[node] = self._stages[node.args[0]]
        elif node.target is operator.getitem or is_number(node):
            self._free.add(node)
        elif _computes_host_scalar(node, self._device) and not node.is_impure():
            is_known = all(source in self._frozen for source in self._sources([node]))
            if is_known and not _objection(node, torch.device("cpu")):
                self._free.add(node)
            else:
                self._stages[node] = ready + ready % 2
        elif objection := _objection(node, self._device):
            if _tensors_of(node, *node.all_input_nodes) and not str(node.target).startswith(
                "aten._assert_tensor"
            ):
                self._fall_back(Fallback(str(node.target), objection, line_of(node)))
            self._stages[node] = self._latest = max(self._latest, ready + ready % 2)
        elif is_view(node):
            self._free.add(node)
        else:
            self._stages[node] = ready | 1
        self._ready[node] = self._stages.get(node, ready)

    def _sources(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes with a stage that these take, directly or through free ones."""
        found: dict[Node, None] = {}
        waiting = list(nodes)
        while waiting:
            for operand in waiting.pop().all_input_nodes:
                if operand not in found and operand in self._free:
                    waiting.append(operand)
                found[operand] = None
        return [node for node in found if node not in self._free]

    def module(self) -> Any:
        """A module with the same inputs and outputs, in which each region is one call."""
        stages: dict[int, list[Node]] = {}
        for node, stage in self._stages.items():
            stages.setdefault(stage, []).append(node)
        output = self._module.graph.output_node()
        sources = {stage: self._sources(nodes) for stage, nodes in stages.items()}
        wanted = set(self._sources([output]))
        wanted.update(
            node for stage, nodes in sources.items() for node in nodes if self._stages[node] != stage
        )
        graph, copies = torch.fx.Graph(), dict[Node, Node]()

        def copy_of(node: Node) -> Node:
            if node not in copies:
                copies[node] = graph.node_copy(node, copy_of)
            return copies[node]

        for stage, nodes in sorted(stages.items()):
            if stage % 2 == 0:
                for node in nodes:
                    copy_of(node)
            elif outputs := [node for node in nodes if node in wanted]:
                inputs = [node for node in sources[stage] if self._stages[node] != stage]
                region = Region(nodes, inputs, outputs, self._frozen, self._options, self._fall_back)
                call = graph.call_function(region.run, tuple(map(copy_of, inputs)))
                copies.update(
                    {node: graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(outputs)}
                )
        copy_of(output)
        return torch.fx.GraphModule(self._module, graph)
