"""scaled_dot_product_attention. Without a gradient it is its steps, which Kiln fuses. With one it is an
operation, since PyTorch would otherwise save the scores."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F

from .. import graph as g
from .._attention import attention
from .reader import Site, reads
from .reductions import safe_softmax

# Up to here the scores of a backward pass stay in the cache, and no tensor is copied for a stock kernel.
MOST_STORED_SCORES = 256 * 256


def _like_tokens(x: Any, width: Any) -> Any:
    """A token's heads lie side by side, so joining them is a view."""
    return x.new_empty(x.shape[0], x.shape[2], x.shape[1], width).transpose(1, 2)


def _wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _weights_in_pytorch(q: Any, k: Any, mask: Any, scale: float) -> Any:
    scores = _wide(q) @ _wide(k).mT * scale
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return torch._safe_softmax(scores, -1)


@torch.library.custom_op("kiln::masked_attention", mutates_args=())
def _forward(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, scale: float
) -> torch.Tensor:
    return _like_tokens(q, v.shape[3]).copy_(_weights_in_pytorch(q, k, mask, scale) @ _wide(v))


@torch.library.custom_op("kiln::masked_attention_backward", mutates_args=())
def _backward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    o: torch.Tensor,
    grad: torch.Tensor,
    scale: float,
) -> list[torch.Tensor]:
    weights, grad = _weights_in_pytorch(q, k, mask, scale), _wide(grad)
    slopes = weights * (grad @ _wide(v).mT - (o * grad).sum(-1, keepdim=True)) * scale
    found = (slopes @ _wide(k), slopes.mT @ _wide(q), weights.mT @ grad)
    return [_like_tokens(x, x.shape[3]).copy_(y) for x, y in zip((q, k, v), found, strict=True)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:4], output)
    ctx.scale = inputs[4]


_forward.register_fake(lambda q, k, v, *_: _like_tokens(q, v.shape[3]))
_backward.register_fake(lambda *tensors: [_like_tokens(x, x.shape[3]) for x in tensors[:3]])
_forward.register_autograd(
    lambda ctx, grad: (*_backward(*ctx.saved_tensors, grad, ctx.scale), None, None), setup_context=_save
)


def _turned(x: g.Value) -> g.Value:
    return g.transpose(x, [0, 1, 3, 2])


def _weights(q: g.Value, k: g.Value, mask: g.Value | None, scale: float) -> g.Value:
    scores = g.matmul(q, _turned(k), "fp32") * scale
    if mask is not None:
        scores = g.where(mask, scores, -math.inf) if mask.dtype == "bool" else scores + g.cast(mask, "fp32")
    return g.cast(safe_softmax(scores, [3]), q.dtype)


@reads("kiln::masked_attention")
def _read_forward(_: Site, q: g.Value, k: g.Value, v: g.Value, mask: g.Value | None, scale: float) -> g.Value:
    return _weights(q, k, mask, scale) @ v


@reads("kiln::masked_attention_backward")
def _read_backward(
    _: Site, q: g.Value, k: g.Value, v: g.Value, mask: g.Value | None, o: g.Value, grad: g.Value, scale: float
) -> list[g.Value]:
    weights = _weights(q, k, mask, scale)
    mean = g.reduce_sum(g.cast(o, "fp32") * g.cast(grad, "fp32"), [3])
    slopes = g.cast(g.cast(weights, "fp32") * (g.matmul(grad, _turned(v), "fp32") - mean) * scale, q.dtype)
    return [slopes @ k, _turned(slopes) @ q, _turned(weights) @ grad]


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Stands for PyTorch's while a graph is traced."""
    q, k, v, mask = query, key, value, attn_mask
    if (
        dropout_p != 0
        or not (torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v)))
        or not (
            q.dim() == k.dim() == v.dim() == 4 and q.shape[0] == k.shape[0] and k.shape[:3] == v.shape[:3]
        )
        or not (enable_gqa or q.shape[1] == k.shape[1])
        or (mask is not None and (mask.requires_grad or is_causal))
    ):
        return F.scaled_dot_product_attention(
            q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if torch.is_autocast_enabled(q.device.type):
        q, k, v = (x.to(torch.get_autocast_dtype(q.device.type)) for x in (q, k, v))
    depth = int(q.shape[3])
    scale = depth**-0.5 if scale is None else scale
    if (
        mask is None
        and q.dtype in (torch.float16, torch.bfloat16)
        and depth in (32, 64, 128)
        and depth == v.shape[3]
        and math.isclose(scale, depth**-0.5, rel_tol=1e-7)
        and (not is_causal or q.shape[2] == k.shape[2])
        and q.shape[2] * k.shape[2] > MOST_STORED_SCORES
    ):
        return attention(q, k, v, causal=bool(is_causal))
    if is_causal:
        mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril()
    if q.shape[1] != k.shape[1]:
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    return _forward(q, k, v, mask, scale)
