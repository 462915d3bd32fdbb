"""Products, convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence

from .. import graph as g
from .reader import Site, Unsupported, reads

Sizes = Sequence[int]


@reads("mm.default", "bmm.default", "matmul.default")
def _product(_: Site, a: g.Value, b: g.Value) -> g.Value:
    return g.matmul(a, b)


@reads("addmm.default", "baddbmm.default")
def _add_product(
    site: Site, bias: g.Value, a: g.Value, b: g.Value, beta: float = 1, alpha: float = 1
) -> g.Value:
    product = g.matmul(a, b)
    if (alpha, beta) == (1, 1):
        return product + bias
    scaled = site.wide(product) * site.wide(alpha)
    return scaled if beta == 0 else scaled + site.wide(bias) * site.wide(beta)


def _each(numbers: int | Sizes, sides: int) -> list[int]:
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * sides if len(listed) == 1 else listed


@reads("convolution")
def _convolution(
    _: Site,
    x: g.Value,
    weight: g.Value,
    bias: g.Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> g.Value:
    stride, before, dilation, extra = (
        _each(numbers, x.rank - 2) for numbers in (stride, padding, dilation, output_padding)
    )
    if not transposed:
        return g.conv(x, weight, g.Window([], stride, dilation, before, before), bias)
    after = [cut - more for cut, more in zip(before, extra, strict=True)]
    return g.conv_transpose(x, weight, g.Window([], stride, dilation, before, after), bias, groups)


def _window(
    sides: int, size: Sizes, stride: Sizes, padding: int | Sizes, dilation: int | Sizes, round_up: bool
) -> g.Window:
    pads = _each(padding, sides)
    return g.Window(
        _each(size, sides), _each(stride or size, sides), _each(dilation, sides), pads, pads, round_up
    )


def _define_pools(sides: int) -> None:
    def images(x: g.Value) -> g.Value:
        return x if x.rank == sides + 2 else g.unsqueeze(x, [0])

    @reads(f"max_pool{sides}d_with_indices")
    def largest(
        _: Site,
        x: g.Value,
        size: Sizes,
        stride: Sizes = (),
        padding: int | Sizes = 0,
        dilation: int | Sizes = 1,
        ceil_mode: bool = False,
    ) -> list[g.Value | None]:
        y = g.max_pool(images(x), _window(sides, size, stride, padding, dilation, ceil_mode))
        return [g.reshape(y, y.shape[-x.rank :]), None]

    @reads(f"avg_pool{sides}d")
    def average(
        _: Site,
        x: g.Value,
        size: Sizes,
        stride: Sizes = (),
        padding: int | Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> g.Value:
        window = _window(sides, size, stride, padding, 1, ceil_mode)
        if divisor_override:
            y = g.sum_pool(g.cast(images(x), "fp32"), window) / divisor_override
        else:
            y = g.average_pool(images(x), window, count_include_pad)
        return g.reshape(y, y.shape[-x.rank :])

    @reads(f"_adaptive_avg_pool{sides}d")
    def adaptive(site: Site, x: g.Value, output_size: Sizes) -> g.Value:
        lengths = list(zip(x.shape[-sides:], output_size, strict=True))
        if any(wanted == 0 or length % wanted != 0 for length, wanted in lengths):
            raise Unsupported("its windows differ in size")
        return average(site, x, [length // wanted for length, wanted in lengths])


_define_pools(2)
_define_pools(3)
