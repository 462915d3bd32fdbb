"""The backend against PyTorch's operator samples, in fp32 and bf16. A fallback passes.

With KILN_FULL it takes several samples of every operator that the backend reads. Otherwise it draws a few.
Arguments name operators.
"""

import importlib.util
import os
import random
import sys
import warnings
from collections import Counter
from typing import Any

if not importlib.util.find_spec("torch"):
    print("skipped: PyTorch is not installed")
    sys.exit(77)

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

import kiln.torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FUNCTIONS = """
    abs add addmm addmv amax amin any all arange argmax argmin baddbmm bmm cat ceil clamp clamp_max clamp_min
    clone constant_pad_nd cos cosh cumprod cumsum div dot eq erf exp exp2 expand expm1 flip floor floor_divide
    fmod full_like gather ge gt index_add index_copy index_put index_select isinf isnan le lerp log log10
    log1p log2 log_softmax logical_and logical_not logical_or logical_xor logsumexp lt masked_fill matmul max
    maximum mean min minimum mm mul narrow ne neg permute pow prod reciprocal remainder repeat reshape roll
    round rsqrt rsub scatter scatter_add scatter_reduce select select_scatter sigmoid sign sin sinh slice
    slice_scatter softmax sort split split_with_sizes sqrt squeeze stack std sub sum t tan tanh topk transpose
    tril triu trunc unbind unsqueeze var var_mean view where __getitem__ native_layer_norm linalg.vector_norm
"""
LAYERS = """
    adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d batch_norm conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d cross_entropy elu embedding embedding_bag gelu grid_sample group_norm
    hardswish hardtanh instance_norm interpolate layer_norm leaky_relu linear max_pool1d max_pool2d max_pool3d
    mish pad relu rms_norm scaled_dot_product_attention silu softplus
"""
CLAIMED = FUNCTIONS.split() + [f"nn.functional.{name}" for name in LAYERS.split()]
# The backend has its own way for their gradients, so in fp32 those are compared too.
TRAINED = {"matmul", "group_norm", "layer_norm", "linear", "scaled_dot_product_attention"}
# Their results are values and positions, and the positions of equal values may come in any order.
TIES = {"sort", "topk", "max", "min"}


def is_random_or_racy(operator: Any, sample: Any) -> bool:
    if sample.kwargs.get("dropout_p") or sample.kwargs.get("max_norm"):
        return True
    return bool(operator.name == "scatter" and sample.args[1].numel() > sample.args[1].unique().numel())


def outcome(operator: Any, sample: Any, dtype: Any) -> str:
    leaves, tree = tree_flatten((sample.input, sample.args, sample.kwargs))

    def call(*tensors: Any) -> Any:
        given = iter(tensors)
        first, rest, named = tree_unflatten([next(given) if torch.is_tensor(x) else x for x in leaves], tree)
        return operator.op(first, *rest, **named)

    def copies(wider: Any = dtype) -> list[Any]:
        return [x.to(wider if x.dtype == dtype else x.dtype, copy=True) for x in leaves if torch.is_tensor(x)]

    def run(function: Any) -> Any:
        tensors = copies()
        if dtype != torch.float32 or operator.name.rpartition(".")[2] not in TRAINED:
            return function(*tensors)
        trained = [x.requires_grad_() for x in tensors if x.is_floating_point()]
        y = function(*tensors)
        weights = torch.arange(y.numel(), device=DEVICE).view(y.shape).cos()
        return [y, *torch.autograd.grad(y, trained, weights, materialize_grads=True)]

    expected = run(call)
    torch._dynamo.reset()
    try:
        actual = run(torch.compile(call, backend="kiln"))
    except Exception:
        torch._dynamo.reset()
        try:
            run(torch.compile(call, backend="aot_eager_decomp_partition"))
        except Exception:
            return "refused by PyTorch"
        raise
    if operator.name in TIES and isinstance(expected, tuple):
        expected, actual = expected[0], actual[0]
    tolerance = 1e-4 if dtype == torch.float32 else 2e-2
    floats = [x.float() for x in tree_flatten(expected)[0] if torch.is_tensor(x) and x.is_floating_point()]
    largest = max((x.nan_to_num(0, 0, 0).abs().max().item() for x in floats if x.numel()), default=0)
    bounds = {"rtol": tolerance, "atol": tolerance * min(max(largest / 4, 0.1), 100), "equal_nan": True}
    try:
        torch.testing.assert_close(actual, expected, **bounds)
    except AssertionError:
        if dtype == torch.float32:
            raise
        # PyTorch's own bf16 may be the one that rounds more.
        exact = tree_flatten(call(*copies(torch.float32)))[0][: len(tree_flatten(actual)[0])]
        actual = tree_map(lambda x: x.float(), tree_flatten(actual)[0])
        torch.testing.assert_close(actual, exact, **bounds, check_dtype=False)
    return "fell back" if kiln.torch.fallbacks(clear=True) else "right"


def main() -> int:
    warnings.simplefilter("ignore")
    names = sys.argv[1:] or CLAIMED
    operators = [operator for operator in op_db if operator.name in names]
    assert {operator.name for operator in operators} == set(names)
    cases = [
        (o, t) for o in operators for t in (torch.float32, torch.bfloat16) if o.supports_dtype(t, DEVICE)
    ]
    draw, whole = random.Random(0), bool(os.environ.get("KILN_FULL") or sys.argv[1:])
    counts = Counter[str]()
    for operator, dtype in cases if whole else draw.sample(cases, 24):
        torch.manual_seed(0)
        samples = [s for s in operator.sample_inputs(DEVICE, dtype) if not is_random_or_racy(operator, s)]
        for sample in draw.sample(samples, min(len(samples), 3 if whole else 1)):
            try:
                counts[outcome(operator, sample, dtype)] += 1
            except Exception as error:
                counts["wrong"] += 1
                print(f"{operator.name} {dtype}: {sample.summary()[:300]}\n  {str(error)[:400]}", flush=True)
    print(dict(counts))
    return 1 if counts["wrong"] or counts["right"] < 4 * counts["fell back"] or not counts["right"] else 0


if __name__ == "__main__":
    sys.exit(main())
