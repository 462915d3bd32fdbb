"""Operations along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import graph as g
from .reader import Site, at_least_list, axes_of, axis_of, is_float, reads

Dims = int | Sequence[int] | None


def _kept(x: g.Value, axes: Sequence[int], keepdim: bool) -> g.Value:
    return x if keepdim else g.squeeze(x, axes)


def _define(name: str, reduce: Callable[[g.Value, Sequence[int]], g.Value]) -> None:
    def read(site: Site, x: g.Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> g.Value:
        axes = axes_of(x, dim)
        return _kept(reduce(g.cast(x, site.dtype), axes), axes, keepdim)

    reads(*name.split())(read)


_define("sum", lambda x, axes: (g.reduce_max if x.dtype == "bool" else g.reduce_sum)(x, axes))
_define("mean", g.reduce_mean)
_define("prod", g.reduce_product)
_define("amax max.default", g.reduce_max)
_define("amin min.default", g.reduce_min)


@reads("any")
def _any(_: Site, x: g.Value, dim: Dims = None, keepdim: bool = False) -> g.Value:
    axes = [] if dim == [] else axes_of(x, dim)
    return _kept(g.reduce_max(g.cast(x, "bool"), axes), axes, keepdim)


@reads("var_mean.correction")
def _var_mean(
    site: Site, x: g.Value, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> list[g.Value]:
    axes = axes_of(x, dim)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    mean = g.reduce_mean(site.wide(x), axes)
    # A norm's own x - mean would be merged with that, and then stored.
    centred = mean - site.wide(x)
    return [_kept(y, axes, keepdim) for y in (g.reduce_sum(centred * centred, axes) / max(count, 0), mean)]


@reads("var.correction")
def _var(site: Site, *arguments: Any, **named: Any) -> g.Value:
    return _var_mean(site, *arguments, **named)[0]


def _extreme(site: Site, x: g.Value, dim: int | None, keepdim: bool, largest: bool) -> list[g.Value]:
    """With the position of the first, where NaN counts as the most extreme."""
    rows = g.reshape(x, [-1]) if dim is None else at_least_list(x)
    axis = axis_of(rows, dim or 0)
    best = (g.reduce_max if largest else g.reduce_min)(rows, [axis])
    found = g.equal(rows, best)
    if is_float(x.dtype):
        found = found | g.logical_not(g.equal(rows, rows))
    length = rows.shape[axis]
    places = g.reshape(g.cast(site.arange(length), "int32"), [length] + [1] * (rows.rank - axis - 1))
    first = g.reduce_min(g.where(found, places, length), [axis])
    gone = axes_of(x, dim)
    shape = [1 if i in gone else size for i, size in enumerate(x.shape) if keepdim or i not in gone]
    return [g.reshape(best, shape), g.reshape(first, shape)]


for _name, _largest in (("max", True), ("min", False)):
    reads(f"{_name}.dim")(
        lambda site, x, dim, keepdim=False, up=_largest: _extreme(site, x, dim, keepdim, up)
    )
    reads(f"arg{_name}")(
        lambda site, x, dim=None, keepdim=False, up=_largest: _extreme(site, x, dim, keepdim, up)[1]
    )

for _name, _scan in (("cumsum", g.cumsum), ("cumprod", g.cumprod)):
    reads(_name)(
        lambda site, x, dim, dtype=None, scan=_scan: g.reshape(
            scan(at_least_list(g.cast(x, site.dtype)), dim), x.shape
        )
    )


@reads("topk")
def _topk(
    _: Site, x: g.Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[g.Value]:
    found = g.top_k(at_least_list(x), k, dim, largest)
    return found if x.rank > 0 else [g.reshape(y, []) for y in found]


@reads("sort")
def _sort(
    site: Site, x: g.Value, dim: int = -1, descending: bool = False, stable: bool = False
) -> list[g.Value]:
    return _topk(site, x, at_least_list(x).shape[dim], dim, descending)


@reads("_softmax")
def _softmax(site: Site, x: g.Value, dim: int, half_to_float: bool) -> g.Value:
    return g.reshape(g.softmax(at_least_list(site.wide(x)), dim), x.shape)


def safe_softmax(x: g.Value, axes: Sequence[int]) -> g.Value:
    """A row of only -infinity gives zeros."""
    top = g.reduce_max(x, axes)
    powers = g.exp(x - g.where(g.equal(top, -math.inf), 0, top))
    return powers / g.maximum(g.reduce_sum(powers, axes), 1)


@reads("_safe_softmax")
def _safe_softmax(site: Site, x: g.Value, dim: int, dtype: Any = None) -> g.Value:
    return safe_softmax(site.wide(g.cast(x, site.dtype)), axes_of(x, dim))
