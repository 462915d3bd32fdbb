"""The nodes of an FX graph: what each is to Kiln, and reading one."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.node import map_arg

from .. import graph as g
from .reader import READERS, TYPES, VIEWS, Site, Unsupported, aten, name_of

Node = Any
SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
MOST_DIMENSIONS = 6


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def is_number(node: Node) -> bool:
    """Whether it is arithmetic on sizes, which needs no tensor's elements."""
    if node.op != "call_function" or not isinstance(example_of(node), (*SYMBOLS, int, float, bool)):
        return False
    return node.target in (aten.sym_size.int, aten.sym_numel.default) or not any(
        isinstance(example_of(operand), torch.Tensor | tuple | list) for operand in node.all_input_nodes
    )


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(node.op == "call_function" and name_of(node.target) in VIEWS)


def line_of(node: Node) -> str:
    """The user's, as far as PyTorch knows it."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])] or frames
    return f"{own[-1][0].rpartition('/')[2]}:{own[-1][1]}" if own else str(node.name)


def hint_of(size: Any) -> Any:
    """The value that a symbolic size had when the graph was traced."""
    if not isinstance(size, SYMBOLS):
        return size
    if size.node.hint is None:
        raise Unsupported("a size depends on a tensor's values")
    return size.node.hint


def type_of(tensor: Any) -> str:
    if tensor.dtype not in TYPES:
        raise Unsupported(f"Kiln's graphs do not hold {tensor.dtype}")
    if (
        tensor.dim() > MOST_DIMENSIONS
        or tensor.layout != torch.strided
        or tensor.is_conj()
        or tensor.is_neg()
    ):
        raise Unsupported(f"a tensor is sparse, or has more than {MOST_DIMENSIONS} dimensions")
    if tensor.device.type not in ("cuda", "cpu"):
        raise Unsupported(f"a tensor is on {tensor.device}")
    return str(TYPES[tensor.dtype])


def read(node: Node, graph: g.Graph, value_of: Callable[[Node], Any]) -> Any:
    """Builds its results from its operands' values. A result that Kiln does not make is None."""
    arguments, named = map_arg((node.args, node.kwargs), value_of)
    if node.target is aten.sym_size.int:
        return arguments[0].shape[arguments[1]]
    if node.target is aten.sym_numel.default:
        return torch.Size(arguments[0].shape).numel()
    if node.target is operator.getitem or is_number(node):
        return node.target(*arguments, **named)
    if name_of(node.target) not in READERS:
        raise Unsupported("Kiln has no such operation")
    example = example_of(node)
    examples = [example] if isinstance(example, torch.Tensor) else example
    site = Site(graph, [type_of(tensor) if tensor is not None else "" for tensor in examples])
    graph.label(f"{line_of(node)} {node.name}")
    made = READERS[name_of(node.target)](site, *arguments, **named)
    if isinstance(made, g.Value):
        return g.cast(made, site.dtype)
    return [
        None if x is None or not dtype else g.cast(x, dtype)
        for x, dtype in zip(made, site.dtypes, strict=True)
    ]
