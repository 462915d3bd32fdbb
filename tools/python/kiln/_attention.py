"""Attention as a PyTorch operation with its gradient."""

from __future__ import annotations

import functools
from typing import Any

import torch

from . import stock
from ._core import Kernel, UserError

_OPTIONS = "bool causal, int window, float softcap"


@functools.cache
def kernel_for(name: str, dtype: Any, causal: bool, window: int, softcap: float, **more: Any) -> Kernel:
    return stock(name, dtype=dtype, causal=causal, window=window, softcap=softcap, **more)


def _outputs(q: Any, *_: Any) -> tuple[Any, Any]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)


def _forward(q: Any, k: Any, v: Any, causal: bool, window: int, softcap: float) -> tuple[Any, Any]:
    o, lse = _outputs(q)
    kernel_for("attention", q.dtype, causal, window, softcap, lse=True)(q, k, v, o, lse)
    return o, lse


def _gradients(q: Any, k: Any, v: Any, *_: Any) -> tuple[Any, Any, Any]:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def _backward(
    q: Any, k: Any, v: Any, o: Any, lse: Any, grad: Any, causal: bool, window: int, softcap: float
) -> tuple[Any, Any, Any]:
    gradients = _gradients(q, k, v)
    # The gradient of a sum is a broadcast, which TMA cannot read.
    grad = grad if grad.stride(-1) == 1 else grad.contiguous()
    kernel_for("attention_backward", q.dtype, causal, window, softcap)(q, k, v, o, lse, grad, *gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
    ctx.save_for_backward(*inputs[:3], *output)
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[3:]


def _differentiate(ctx: Any, grad: Any, _: Any) -> tuple[Any, ...]:
    return *_backward_op(*ctx.saved_tensors, grad, *ctx.options), None, None, None


_forward_op = torch.library.custom_op(
    "kiln::attention",
    _forward,
    mutates_args=(),
    schema=f"(Tensor q, Tensor k, Tensor v, {_OPTIONS}) -> (Tensor, Tensor)",
)
_backward_op = torch.library.custom_op(
    "kiln::attention_backward",
    _backward,
    mutates_args=(),
    schema=f"(Tensor q, Tensor k, Tensor v, Tensor o, Tensor lse, Tensor grad, {_OPTIONS})"
    " -> (Tensor, Tensor, Tensor)",
)
_forward_op.register_fake(_outputs)
_backward_op.register_fake(_gradients)
_forward_op.register_autograd(_differentiate, setup_context=_save)


def attention(q: Any, k: Any, v: Any, *, causal: bool = False, window: int = 0, softcap: float = 0.0) -> Any:
    """softmax(q k' / sqrt(d)) v, for q[b,h,s,d] and for k and v of [b,kv,t,d].

    The options are those of the stock kernel, so under `causal` the last query stands at the last key.
    """
    if not q.dim() == k.dim() == v.dim() == 4:
        raise UserError(f"attention: q, k and v need rank 4, not {q.dim()}, {k.dim()} and {v.dim()}")
    return _forward_op(q, k, v, causal, window, float(softcap))[0]
