"""Elementwise operations."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from .. import graph as g
from .reader import TORCH_TYPES, TYPES, Site, Unsupported, is_float, reads


def _is_nan(x: g.Value) -> g.Value:
    return g.logical_not(g.equal(x, x))


def _trunc(x: g.Value) -> g.Value:
    return g.where(x < 0, -g.floor(-x), g.floor(x))


def _log1p(x: g.Value) -> g.Value:
    """The quotient makes up for the rounding of 1 + x."""
    total = x + 1
    return g.where(g.equal(total, 1) | g.equal(total, math.inf), x, g.log(total) * (x / (total - 1)))


def _expm1(x: g.Value) -> g.Value:
    power = g.exp(x)
    return g.where(g.equal(power, 1), x, g.where(g.abs(x) < 1, (power - 1) * (x / g.log(power)), power - 1))


def _define(names: str, function: Callable[..., g.Value], operands: Callable[..., list[g.Value]]) -> None:
    reads(*names.split())(lambda site, *xs: function(*operands(site, *xs)))


def _wide(site: Site, *xs: Any) -> list[g.Value]:
    return [site.wide(x) for x in xs]


def _promoted(site: Site, *xs: Any) -> list[g.Value]:
    def stand_in(x: Any) -> Any:
        if not isinstance(x, g.Value):
            return x
        return torch.empty([1] * min(x.rank, 1), dtype=TORCH_TYPES[x.dtype], device="meta")

    dtype = TYPES[torch.result_type(stand_in(xs[0]), stand_in(xs[-1]))]
    # A narrow integer would wrap the number that it is compared with.
    if dtype in ("bool", "int8", "uint8", "int32") and not all(isinstance(x, g.Value) for x in xs):
        dtype = "int64" if any(isinstance(x, int) and abs(x) >= 2**31 for x in xs) else "int32"
    return [site.value(x, dtype) for x in xs]


def _truths(site: Site, *xs: Any) -> list[g.Value]:
    return [site.value(x, "bool") for x in xs]


for _name in (
    "abs",
    "exp",
    "log",
    "sqrt",
    "sin",
    "cos",
    "tanh",
    "erf",
    "sigmoid",
    "relu",
    "maximum",
    "minimum",
):
    _define(_name, getattr(g, _name), Site.operands)
_define("neg", operator.neg, Site.operands)
_define("fmod", operator.mod, Site.operands)
_define("bitwise_and", operator.and_, Site.operands)
_define("bitwise_or", operator.or_, Site.operands)
_define("bitwise_xor", operator.xor, Site.operands)
_define("rsqrt", lambda x: 1 / g.sqrt(x), _wide)
_define("reciprocal", lambda x: 1 / x, _wide)
_define("log2", lambda x: g.log(x) * math.log2(math.e), _wide)
_define("log10", lambda x: g.log(x) * math.log10(math.e), _wide)
_define("exp2", lambda x: 2**x, _wide)
_define("tan", lambda x: g.sin(x) / g.cos(x), _wide)
_define("log1p", _log1p, _wide)
_define("expm1", _expm1, _wide)
_define("sinh", lambda x: (_expm1(x) - _expm1(-x)) * 0.5, _wide)
_define("cosh", lambda x: (g.exp(x) + g.exp(-x)) * 0.5, _wide)
_define("sign", lambda x: g.cast(x > 0, "int32") - g.cast(x < 0, "int32"), _promoted)
_define("isnan", _is_nan, _promoted)
_define("isinf", lambda x: g.equal(g.abs(g.cast(x, "fp32")), math.inf), _promoted)
_define("eq", g.equal, _promoted)
_define("ne", lambda a, b: g.logical_not(g.equal(a, b)), _promoted)
for _name in ("lt", "le", "gt", "ge"):
    _define(_name, getattr(operator, _name), _promoted)
_define("logical_not", g.logical_not, _truths)
_define("logical_and", operator.and_, _truths)
_define("logical_or", operator.or_, _truths)
_define("logical_xor", operator.xor, _truths)
for _name, _function in (
    ("floor", g.floor),
    ("ceil", lambda x: -g.floor(-x)),
    ("round.default", g.round),
    ("trunc", _trunc),
):
    reads(_name)(lambda site, x, function=_function: function(x) if is_float(x.dtype) else x)


@reads("add")
def _add(site: Site, a: Any, b: Any, alpha: float = 1) -> g.Value:
    if site.dtype == "bool":
        return site.value(a, "bool") | (site.value(b, "bool") & bool(alpha))
    if alpha != 1:
        return site.wide(a) + site.wide(b) * site.wide(alpha)
    x, y = site.operands(a, b)
    return x + y


@reads("sub")
def _sub(site: Site, a: Any, b: Any, alpha: float = 1) -> g.Value:
    if alpha != 1:
        return _add(site, a, b, -alpha)
    x, y = site.operands(a, b)
    return x - y


@reads("mul")
def _mul(site: Site, a: Any, b: Any) -> g.Value:
    x, y = site.operands(a, b)
    return x & y if site.dtype == "bool" else x * y


def _wraps(rest: g.Value, divisor: g.Value) -> g.Value:
    return g.logical_not(g.equal(rest, 0)) & ((rest < 0) ^ (divisor < 0))


@reads("remainder")
def _remainder(site: Site, a: Any, b: Any) -> g.Value:
    x, y = _wide(site, a, b)
    return g.where(_wraps(x % y, y), x % y + y, x % y)


@reads("div")
def _div(site: Site, a: Any, b: Any, rounding_mode: str | None = None) -> g.Value:
    x, y = site.operands(a, b)
    if rounding_mode is None:
        return x / y
    if rounding_mode == "trunc":
        return _trunc(x / y) if is_float(site.dtype) else x / y
    x, y = _wide(site, a, b)
    whole = (x - x % y) / y - g.cast(_wraps(x % y, y), x.dtype)
    return g.where(g.equal(y, 0), x / y, g.round(whole)) if is_float(site.dtype) else whole


@reads("pow")
def _pow(site: Site, a: Any, b: Any) -> g.Value:
    if isinstance(b, float) and abs(b) == 0.5:
        return g.sqrt(site.wide(a)) if b > 0 else 1 / g.sqrt(site.wide(a))
    x, y = site.operands(a, b)
    return x**y


@reads("bitwise_not")
def _bitwise_not(site: Site, x: g.Value) -> g.Value:
    return x ^ {"bool": 1, "uint8": 255}.get(site.dtype, -1)


@reads("where.self")
def _where(site: Site, condition: g.Value, yes: Any, no: Any) -> g.Value:
    return g.where(g.cast(condition, "bool"), site.value(yes, site.dtype), site.value(no, site.dtype))


@reads("clamp")
def _clamp(site: Site, x: g.Value, min: Any = None, max: Any = None) -> g.Value:
    x = site.value(x, site.dtype)
    if min is not None:
        x = g.maximum(x, site.value(min, site.dtype))
    return x if max is None else g.minimum(x, site.value(max, site.dtype))


@reads("_to_copy", "prims::convert_element_type")
def _convert(site: Site, x: g.Value, *_: Any, **__: Any) -> g.Value:
    if site.dtype in ("e4m3", "e5m2") and x.dtype != site.dtype:
        raise Unsupported("Kiln saturates an 8-bit float where PyTorch does not")
    return x
