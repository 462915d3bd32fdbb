"""PyTorch flattens the tokens of a linear layer for its product. Kiln needs no such view, and fuses more
without it, as a gate that is broadcast over the tokens."""

from __future__ import annotations

from typing import Any

import torch

from .nodes import Node, example_of
from .reader import TYPES, aten

_VIEWS = (aten.view.default, aten._unsafe_view.default)


def _tokens_of(rows: Node) -> Node | None:
    """What `rows` is a view of, with its leading dimensions joined."""
    if rows.target not in _VIEWS:
        return None
    tokens = example_of(rows.args[0])
    same = torch.fx.experimental.symbolic_shapes.statically_known_true
    fits = tokens.dim() > 2 and tokens.dtype in TYPES and same(tokens.shape[-1] == example_of(rows).shape[1])
    return rows.args[0] if fits else None


def unflatten_products(graph: Any) -> None:
    for node in list(graph.nodes):
        if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
            continue
        *bias, rows, weight = node.args
        tokens = _tokens_of(rows)
        if tokens is None or any(example_of(x).dim() > 1 for x in bias):
            continue
        flat = example_of(node)
        with flat.fake_mode:
            whole = flat.new_empty(*example_of(tokens).shape[:-1], flat.shape[1])
        with graph.inserting_before(node):
            steps = [graph.call_function(aten.matmul.default, (tokens, weight))]
            steps += [graph.call_function(aten.add.Tensor, (steps[0], x)) for x in bias]
        for step in steps:
            step.meta = {**node.meta, "val": whole}
        node.target, node.args = aten.flatten.using_ints, (steps[-1], 0, -2)
