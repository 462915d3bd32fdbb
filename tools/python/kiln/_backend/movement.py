"""Operations that make tensors, or only move their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import graph as g
from .reader import Site, axis_of, is_float, reads

Sizes = Sequence[int]
LAST = 2**63 - 1


@reads("alias", "detach", view=True)
@reads("clone", "lift_fresh_copy")
def _same(_: Site, x: g.Value, **__: Any) -> g.Value:
    return x


@reads("view.default", "_unsafe_view", view=True)
def _view(_: Site, x: g.Value, size: Sizes) -> g.Value:
    return g.reshape(x, size)


@reads("flatten.using_ints", view=True)
def _flatten(_: Site, x: g.Value, start_dim: int = 0, end_dim: int = -1) -> g.Value:
    first, end = axis_of(x, start_dim), axis_of(x, end_dim) + 1
    return g.reshape(x, [*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:]])


@reads("permute", view=True)
def _permute(_: Site, x: g.Value, dims: Sizes) -> g.Value:
    return g.transpose(x, dims)


@reads("expand", view=True)
def _expand(_: Site, x: g.Value, size: Sizes, implicit: bool = False) -> g.Value:
    return g.expand(x, [1 if length == -1 else length for length in size])


@reads("squeeze", view=True)
def _squeeze(_: Site, x: g.Value, dim: int | Sizes | None = None) -> g.Value:
    named = (
        range(x.rank) if dim is None else [axis_of(x, d) for d in ([dim] if isinstance(dim, int) else dim)]
    )
    return g.reshape(x, [length for axis, length in enumerate(x.shape) if length != 1 or axis not in named])


@reads("unsqueeze", view=True)
def _unsqueeze(_: Site, x: g.Value, dim: int) -> g.Value:
    return g.unsqueeze(x, [dim])


@reads("slice", view=True)
def _slice(
    _: Site, x: g.Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> g.Value:
    return g.slice(x, dim, start or 0, LAST if end is None else end, step)


@reads("select", view=True)
def _select(_: Site, x: g.Value, dim: int, index: int) -> g.Value:
    return g.squeeze(g.slice(x, dim, index, index + 1 or LAST), [dim])


@reads("split_with_sizes", view=True)
def _split(_: Site, x: g.Value, split_sizes: Sizes, dim: int = 0) -> list[g.Value]:
    return g.split(x, dim, split_sizes)


@reads("cat")
def _cat(site: Site, tensors: Sequence[g.Value], dim: int = 0) -> g.Value:
    # An empty list joins tensors of any rank.
    parts = [g.cast(x, site.dtype) for x in tensors if x.shape != [0]]
    return g.concat(parts, dim) if parts else tensors[0]


# PyTorch would join the parts along their next axis, which hides that they are neighbours.
@reads("stack")
def _stack(site: Site, tensors: Sequence[g.Value], dim: int = 0) -> g.Value:
    return g.concat([g.unsqueeze(g.cast(x, site.dtype), [dim]) for x in tensors], dim)


@reads("flip")
def _flip(_: Site, x: g.Value, dims: Sizes) -> g.Value:
    for dim in dims if x.rank > 0 else []:
        x = g.slice(x, dim, -1, -LAST, -1)
    return x


@reads("repeat")
def _repeat(_: Site, x: g.Value, repeats: Sizes) -> g.Value:
    x = g.reshape(x, [1] * (len(repeats) - x.rank) + x.shape)
    for axis, count in reversed(list(enumerate(repeats))):
        before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        repeated = g.expand(g.unsqueeze(x, [axis]), [*before, count, length, *after])
        x = g.reshape(repeated, [*before, count * length, *after])
    return x


@reads("constant_pad_nd")
def _pad(site: Site, x: g.Value, pad: Sizes, value: float = 0) -> g.Value:
    pairs = [*pad, *[0] * (2 * x.rank - len(pad))]
    return g.pad(x, pairs[-2::-2], pairs[::-2], "constant", site.value(value, x.dtype))


@reads("copy")
def _copy(site: Site, x: g.Value, source: Any, non_blocking: bool = False) -> g.Value:
    return g.expand(site.value(source, x.dtype), x.shape)


@reads("slice_scatter")
def _slice_scatter(
    site: Site,
    x: g.Value,
    source: g.Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> g.Value:
    axis, source = axis_of(x, dim), g.cast(source, x.dtype)
    first, _, _ = slice(start, end).indices(x.shape[axis])
    length = source.shape[axis]
    if step == 1:
        return g.concat([g.slice(x, axis, 0, first), source, g.slice(x, axis, first + length, LAST)], axis)
    places = g.reshape(site.arange(length) * step + first, [length] + [1] * (x.rank - axis - 1))
    return g.scatter(x, [axis], [places], source)


@reads("select_scatter")
def _select_scatter(site: Site, x: g.Value, source: g.Value, dim: int, index: int) -> g.Value:
    return _slice_scatter(site, x, g.unsqueeze(source, [dim]), dim, index)


@reads("full")
def _full(site: Site, size: Sizes, fill_value: Any = 0, **_: Any) -> g.Value:
    return g.expand(site.value(fill_value, site.dtype), size)


@reads("full_like")
def _full_like(site: Site, x: g.Value, fill_value: Any, **_: Any) -> g.Value:
    return _full(site, x.shape, fill_value)


@reads("empty", "empty_strided", "empty_permuted")
def _empty(site: Site, size: Sizes, *_: Any, **__: Any) -> g.Value:
    return _full(site, size)


@reads("scalar_tensor")
def _scalar(site: Site, value: Any, **_: Any) -> g.Value:
    return site.value(value, site.dtype)


@reads("arange")
def _arange(site: Site, *bounds: Any, **_: Any) -> g.Value:
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if is_float(site.dtype):
        length = max(math.ceil((end - start) / step), 0)
        return g.cast(site.arange(length), "fp64") * float(step) + float(start)
    places = site.arange(len(range(int(start), int(end), int(step))))
    return places if (start, step) == (0, 1) else places * int(step) + int(start)
