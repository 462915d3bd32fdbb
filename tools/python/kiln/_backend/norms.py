"""Layer and group norms. A kernel has one result, so each result here is computed from the operands alone.
PyTorch's decompositions share their steps, which would all be stored."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import graph as g
from .reader import Site, reads

Sizes = Sequence[int]


def _inverse_deviation(centred: g.Value, axes: Sizes, eps: float) -> g.Value:
    return 1 / g.sqrt(g.reduce_mean(centred * centred, axes) + eps)


def _normalized(x: g.Value, axes: Sizes, eps: float) -> list[g.Value]:
    """With the mean and the inverse deviation."""
    centred, share = x - g.reduce_mean(x, axes), 1 / max(math.prod(x.shape[axis] for axis in axes), 1)
    # Equal spellings of the mean would be merged, and the three results would then wait for each other.
    inverse = _inverse_deviation(x + g.reduce_sum(x * -share, axes), axes, eps)
    return [centred * _inverse_deviation(centred, axes, eps), g.reduce_sum(x * share, axes), inverse]


def _affine(site: Site, x: g.Value, weight: g.Value | None, bias: g.Value | None, shape: Sizes) -> g.Value:
    x = x if weight is None else x * g.reshape(site.wide(weight), shape)
    return x if bias is None else x + g.reshape(site.wide(bias), shape)


@reads("native_layer_norm")
def _layer_norm(
    site: Site, x: g.Value, shape: Sizes, weight: g.Value | None, bias: g.Value | None, eps: float
) -> list[g.Value]:
    y, mean, inverse = _normalized(site.wide(x), range(x.rank - len(shape), x.rank), eps)
    return [_affine(site, y, weight, bias, shape), mean, inverse]


@reads("native_group_norm")
def _group_norm(
    site: Site,
    x: g.Value,
    weight: g.Value | None,
    bias: g.Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> list[g.Value]:
    grouped = g.reshape(x, [batch, groups, channels // groups, pixels])
    y, mean, inverse = _normalized(site.wide(grouped), [2, 3], eps)
    y = _affine(site, y, weight, bias, [groups, channels // groups, 1])
    return [g.reshape(y, x.shape), g.squeeze(mean, [2, 3]), g.squeeze(inverse, [2, 3])]


@reads("native_layer_norm_backward")
def _layer_norm_backward(
    _: Site,
    grad: g.Value,
    x: g.Value,
    shape: Sizes,
    mean: g.Value,
    inverse: g.Value,
    weight: g.Value | None,
    bias: g.Value | None,
    wanted: Sequence[bool],
) -> list[g.Value | None]:
    grad, x, mean, inverse = (g.cast(y, "fp32") for y in (grad, x, mean, inverse))
    outer, axes = range(x.rank - len(shape)), range(x.rank - len(shape), x.rank)
    scaled, normal = grad if weight is None else grad * g.cast(weight, "fp32"), (x - mean) * inverse
    of_x = (scaled - g.reduce_mean(scaled, axes) - normal * g.reduce_mean(scaled * normal, axes)) * inverse
    # Spelled apart from `normal`, for the same reason.
    of_weight, of_bias = (
        g.reshape(g.reduce_sum(y, outer), shape) for y in ((mean - x) * -inverse * grad, grad)
    )
    return [y if is_wanted else None for y, is_wanted in zip((of_x, of_weight, of_bias), wanted, strict=True)]
