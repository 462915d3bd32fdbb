"""Takes views out of an FX graph that would keep Kiln from reading or fusing it."""

from __future__ import annotations

from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from .nodes import Node, example_of
from .reader import TYPES, aten

_VIEWS = (aten.view.default, aten._unsafe_view.default)


def _same(a: Any, b: Any) -> bool:
    return bool(statically_known_true(a == b))


def _tokens_of(rows: Node) -> Node | None:
    """What `rows` is a view of, with its leading dimensions joined."""
    if rows.target not in _VIEWS:
        return None
    tokens = example_of(rows.args[0])
    fits = tokens.dim() > 2 and tokens.dtype in TYPES and _same(tokens.shape[-1], example_of(rows).shape[1])
    return rows.args[0] if fits else None


def unflatten_products(graph: Any) -> None:
    """PyTorch flattens a linear layer's tokens. Without that, a gate that is broadcast over them fuses."""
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


def drop_restriding(graph: Any) -> None:
    """A global pool in channels-last sets the strides of dimensions of size 1, which moves nothing."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        old, new = example_of(node.args[0]), example_of(node)
        if (
            old.dim() == new.dim()
            and _same(old.storage_offset(), new.storage_offset())
            and all(
                _same(old.size(i), size) and (_same(size, 1) or _same(old.stride(i), new.stride(i)))
                for i, size in enumerate(new.shape)
            )
        ):
            node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}
