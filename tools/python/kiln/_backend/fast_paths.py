"""The fused operations that torch.nn's transformer layers call in inference, as their steps."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F

PADDING_MASK = 1


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    if query is key and key is value:
        parts = F.linear(query, weight, bias).chunk(3, -1)
    else:
        parts = list(map(F.linear, (query, key, value), weight.chunk(3), bias.chunk(3)))
    q, k, v = (part.unflatten(-1, (heads, width // heads)).transpose(1, 2) for part in parts)
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:
        # These operations hide wherever a mask is not 0, whatever its type.
        hidden = mask.to(torch.bool)
        scores = scores.masked_fill(hidden[:, None, None] if mask_type == PADDING_MASK else hidden, -math.inf)
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_weights else weights) if need_weights else None


def _encoder_layer(x: Any, width: int, heads: int, *arguments: Any) -> Any:
    projections, (use_gelu, norm_first, eps), rest = arguments[:4], arguments[4:7], arguments[7:]
    first_norm, second_norm, up, down = (rest[i : i + 2] for i in range(0, 8, 2))
    mask, mask_type = (*rest[8:], None, None)[:2]

    def attend(y: Any) -> Any:
        weight, bias, out_weight, out_bias = projections
        return _attention(
            y, y, y, width, heads, weight, bias, out_weight, out_bias, mask, False, True, mask_type
        )[0]

    def feed(y: Any) -> Any:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(y, *up)), *down)

    for step, norm in ((attend, first_norm), (feed, second_norm)):
        if norm_first:
            x = x + step(F.layer_norm(x, [width], *norm, eps))
        else:
            x = F.layer_norm(x + step(x), [width], *norm, eps)
    return x


FAST_PATHS = {"_native_multi_head_attention": _attention, "_transformer_encoder_layer_fwd": _encoder_layer}
