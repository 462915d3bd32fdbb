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

from .attention import scaled_dot_product_attention
from .fast_paths import FAST_PATHS
from .reader import READERS, aten, name_of

# Beyond those that lead to PyTorch's core operations.
_MORE = """
    _log_softmax _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional addmv clamp_max clamp_min cudnn_batch_norm cudnn_batch_norm_backward
    dot elu gelu grid_sampler_2d hardtanh leaky_relu linalg_vector_norm native_batch_norm
    native_batch_norm_backward native_dropout reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d std std_mean upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
    _fused_rms_norm _fused_rms_norm_backward
"""


@functools.cache
def decompositions() -> dict[Any, Any]:
    more = get_decompositions([getattr(aten, name) for name in _MORE.split() if hasattr(aten, name)])
    table = {**core_aten_decompositions(), **more}
    return {operation: parts for operation, parts in table.items() if name_of(operation) not in READERS}


@contextlib.contextmanager
def attention_as_math(module: Any) -> Iterator[None]:
    """While `module` is traced, attention is two products and a softmax, in the type of its operands."""
    for node in module.graph.nodes:
        if node.op == "call_function" and node.target is F.scaled_dot_product_attention:
            node.target = scaled_dot_product_attention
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
