"""Which operations PyTorch takes apart before Kiln reads them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._attention import attention
from .fast_paths import FAST_PATHS
from .reader import READERS, aten, name_of

# Beyond those that lead to PyTorch's core operations.
_MORE = """
    _log_softmax _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional addmv clamp_max clamp_min
    cudnn_batch_norm cudnn_batch_norm_backward dot elu gelu grid_sampler_2d hardtanh leaky_relu linalg_vector_norm
    native_batch_norm native_batch_norm_backward native_dropout native_group_norm native_layer_norm
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    std std_mean upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_trilinear3d _fused_rms_norm _fused_rms_norm_backward
"""


@functools.cache
def decompositions() -> dict[Any, Any]:
    more = get_decompositions([getattr(aten, name) for name in _MORE.split() if hasattr(aten, name)])
    table = {**core_aten_decompositions(), **more}
    return {operation: parts for operation, parts in table.items() if name_of(operation) not in READERS}


def _trained_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Where a gradient is needed, the stock kernels store no scores. Otherwise Kiln fuses the steps itself."""
    tensors = (query, key, value)
    fits = (
        attn_mask is None
        and dropout_p == 0
        and torch.is_grad_enabled()
        and any(x.requires_grad for x in tensors)
        and all(x.dim() == 4 and x.dtype == query.dtype for x in tensors)
        and query.dtype in (torch.float16, torch.bfloat16)
        and query.shape[3] in (32, 64, 128)
        and key.shape == value.shape
        and query.shape[0] == key.shape[0]
        and (enable_gqa or query.shape[1] == key.shape[1])
        and (scale is None or abs(scale * query.shape[3] ** 0.5 - 1) < 1e-7)
        and (not is_causal or query.shape[2] == key.shape[2])
    )
    if fits:
        return attention(query, key, value, causal=bool(is_causal))
    return F.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


@contextlib.contextmanager
def attention_as_math(module: Any) -> Iterator[None]:
    """While `module` is traced, attention is two products and a softmax, in the type of its operands."""
    for node in module.graph.nodes:
        if node.op == "call_function" and node.target is F.scaled_dot_product_attention:
            node.target = _trained_attention
        elif node.op == "call_function" and getattr(node.target, "__name__", "") in FAST_PATHS:
            node.target = FAST_PATHS[node.target.__name__]
    module.recompile()
    narrow = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(narrow)
