"""Operations that go where an index says. One that is out of range reads 0, and writes nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import graph as g
from .reader import Site, Unsupported, at_least_list, axis_of, reads

Indices = Sequence[g.Value | None]


@reads("embedding")
def _embedding(_: Site, weight: g.Value, indices: g.Value, *__: Any, **___: Any) -> g.Value:
    return g.gather(weight, indices)


@reads("index_select")
def _index_select(_: Site, x: g.Value, dim: int, index: g.Value) -> g.Value:
    return x if x.rank == 0 else g.gather(x, at_least_list(index), dim)


def _trimmed(x: g.Value, shape: Sequence[int], but: int | None = None) -> g.Value:
    for axis, length in enumerate(shape):
        x = x if axis == but else g.slice(x, axis, 0, length)
    return x


@reads("gather")
def _gather(site: Site, x: g.Value, dim: int, index: g.Value, sparse_grad: bool = False) -> g.Value:
    if math.prod(index.shape) == 0:
        return site.graph.full(x.dtype, index.shape, 0)
    axis, places = axis_of(x, dim), at_least_list(index)
    return g.reshape(g.take(_trimmed(at_least_list(x), places.shape, axis), [axis], [places]), index.shape)


def _scatter(site: Site, x: g.Value, dim: int, index: g.Value, source: Any, join: Any) -> g.Value:
    if math.prod(index.shape) == 0:
        return x
    places = at_least_list(index)
    updates = site.value(source, x.dtype)
    updates = g.expand(updates, places.shape) if updates.rank == 0 else _trimmed(updates, places.shape)
    axes, indices = [axis_of(x, dim)], [places]
    return g.reshape(g.scatter(at_least_list(x), axes, indices, updates, join), x.shape)


reads("scatter.src", "scatter.value")(lambda site, *arguments: _scatter(site, *arguments, "replace"))  # type: ignore[call-arg]
reads("scatter_add")(lambda site, *arguments: _scatter(site, *arguments, "sum"))  # type: ignore[call-arg]


@reads("scatter_reduce")
def _scatter_reduce(
    site: Site, x: g.Value, dim: int, index: g.Value, source: g.Value, reduce: str, include_self: bool = True
) -> g.Value:
    if not include_self:
        raise Unsupported("Kiln's scatter always includes the target")
    join = {"prod": "product", "amax": "max", "amin": "min"}.get(reduce, reduce)
    return _scatter(site, x, dim, index, source, join)


class _Selection:
    """NumPy's indexing by several tensors, as Kiln's `take` does it."""

    def __init__(self, x: g.Value, indices: Indices) -> None:
        given = [index for index in indices if index is not None]
        if any(index.dtype not in ("int32", "int64") for index in given):
            raise Unsupported("a mask selects a number of elements that only the device knows")
        named = [axis for axis, index in enumerate(indices) if index is not None]
        others = [axis for axis in range(x.rank) if axis not in named]
        # Axes that are apart go first.
        first = named[0] if named[-1] - named[0] < len(named) else 0
        self.order = others[:first] + named + others[first:]
        common = list(torch.broadcast_shapes(*(index.shape for index in given)))
        before, after = ([x.shape[axis] for axis in axes] for axes in (others[:first], others[first:]))
        rank = max(len(common), len(named))
        self.axes = list(range(first, first + len(named)))
        self.source = g.unsqueeze(g.transpose(x, self.order), list(range(first + len(named), first + rank)))
        self.indices = [g.reshape(index, index.shape + [1] * len(after)) for index in given]
        self.domain = before + [1] * (rank - len(common)) + common + after
        self.shape = before + common + after


@reads("index.Tensor", "_unsafe_index")
def _index(_: Site, x: g.Value, indices: Indices) -> g.Value:
    selection = _Selection(x, indices)
    return g.reshape(g.take(selection.source, selection.axes, selection.indices), selection.shape)


@reads("index_put", "_unsafe_index_put")
def _index_put(
    site: Site, x: g.Value, indices: Indices, values: g.Value, accumulate: bool = False
) -> g.Value:
    values = g.cast(values, x.dtype)
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and mask.dtype == "bool" and math.prod(values.shape) == 1:
        value = g.reshape(values, [])
        mask = g.reshape(mask, mask.shape + [1] * (x.rank - mask.rank))
        return g.where(mask, x + value if accumulate else value, x)
    selection = _Selection(x, indices)
    updates = g.reshape(g.expand(values, selection.shape), selection.domain)
    changed = g.scatter(
        selection.source, selection.axes, selection.indices, updates, "sum" if accumulate else "replace"
    )
    turned = g.reshape(changed, [x.shape[axis] for axis in selection.order])
    return g.transpose(turned, [selection.order.index(axis) for axis in range(x.rank)])


@reads("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    site: Site,
    weight: g.Value,
    indices: g.Value,
    offsets: g.Value,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: g.Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[g.Value | None]:
    if padding_idx >= 0:
        raise Unsupported("Kiln's bags skip no index")
    count = offsets.shape[0] - include_last_offset
    bounds = g.concat([offsets, site.graph.full(offsets.dtype, [1], indices.shape[0])], 0)
    begin, end = g.slice(bounds, 0, 0, count), g.slice(bounds, 0, 1, count + 1)
    bags = g.embedding_bag(weight, indices, begin, end, ("sum", "mean", "max")[mode], per_sample_weights)
    if mode == 2:
        bags = g.where(g.unsqueeze(begin < end, [1]), bags, 0)
    return [bags, None, None, None]
