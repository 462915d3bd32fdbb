"""Folds a batch norm into the weights of its convolution, as PyTorch's ONNX exporter does."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F


def _folded(convolve: Any) -> Any:
    def folded(convolution: tuple[Any, ...], norm: tuple[Any, ...]) -> Any:
        x, weight, bias, *geometry = convolution
        mean, variance, gain, offset, _training, _momentum, epsilon = norm
        scale = torch.rsqrt(variance.float() + epsilon) * (1 if gain is None else gain.float())
        shift = ((0 if bias is None else bias.float()) - mean.float()) * scale
        if offset is not None:
            shift = shift + offset.float()
        scaled = weight.float() * scale.reshape(-1, *[1] * (weight.dim() - 1))
        return convolve(x, scaled.to(weight.dtype), shift.to(weight.dtype), *geometry)

    return folded


def fold_batch_norms(module: Any) -> None:
    for norm in module.graph.find_nodes(op="call_function", target=F.batch_norm):
        if norm.kwargs or len(norm.args) != 8:
            continue
        source, *statistics = norm.args
        is_convolution = source.target in (torch.conv1d, torch.conv2d, torch.conv3d)
        if not is_convolution or source.kwargs or len(source.args) < 3 or len(source.users) > 1:
            continue
        is_batched = source.meta["example_value"].dim() == source.args[1].meta["example_value"].dim()
        # The convolution moves to the norm's place, so nothing between them may change its operands.
        if source.next is norm and is_batched and statistics[4] is False:
            norm.target, norm.args = _folded(source.target), (source.args, tuple(statistics))
            module.graph.erase_node(source)
    module.recompile()
