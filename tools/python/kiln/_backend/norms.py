"""Layer normalization. A kernel has one result, so each result here is computed from the operands alone.
PyTorch's decompositions share their steps, which would all be stored."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import graph as g
from .reader import Site, reads

Sizes = Sequence[int]


def _inverse_deviation(centred: g.Value, axes: Sizes, eps: float) -> g.Value:
    return 1 / g.sqrt(g.reduce_mean(centred * centred, axes) + eps)


@reads("native_layer_norm")
def _layer_norm(
    site: Site, x: g.Value, shape: Sizes, weight: g.Value | None, bias: g.Value | None, eps: float
) -> list[g.Value]:
    x, axes, share = site.wide(x), range(x.rank - len(shape), x.rank), 1 / max(math.prod(shape), 1)
    centred = x - g.reduce_mean(x, axes)
    y = centred * _inverse_deviation(centred, axes, eps)
    y = y if weight is None else y * site.wide(weight)
    y = y if bias is None else y + site.wide(bias)
    # Equal spellings of the mean would be merged, and the three results would then wait for each other.
    return [y, g.reduce_sum(x * share, axes), _inverse_deviation(x + g.reduce_sum(x * -share, axes), axes, eps)]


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
    of_weight, of_bias = (g.reshape(g.reduce_sum(y, outer), shape) for y in ((mean - x) * -inverse * grad, grad))
    return [y if is_wanted else None for y, is_wanted in zip((of_x, of_weight, of_bias), wanted, strict=True)]
