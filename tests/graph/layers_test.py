"""Operators with seeded shapes and attributes, against ONNX Runtime. Usage: layers_test.py KILN [NAME...]

Each family draws a few cases, and with KILN_FULL many.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tests.graph.onnx_model import Model

FAMILIES: dict[str, Callable[[Model], None]] = {}


def family(draw: Callable[[Model], None]) -> None:
    FAMILIES[draw.__name__] = draw


def window(m: Model, sides: int) -> tuple[list[int], dict[str, Any]]:
    """The sides of an image, and a window that fits it."""
    size, dilations = m.numbers(1, 3, sides), m.numbers(1, 2, sides)
    before = [m.number(0, k - 1) for k in size]
    after = m.pick(before, [m.number(0, k - 1) for k in size])
    image = [(k - 1) * d + m.number(1, 12 // sides) for k, d in zip(size, dilations, strict=True)]
    return image, {
        "kernel_shape": size,
        "dilations": dilations,
        "strides": m.numbers(1, 3, sides),
        "pads": before + after,
    }


@family
def convolutions(m: Model) -> None:
    image, attributes = window(m, m.number(1, 3))
    groups, channels, outputs = m.pick(1, 1, 2, 5), m.pick(1, 3, 8, 20), m.pick(1, 2, 16)
    dtype = m.pick(np.float32, np.float16)
    x = m.input(m.normal(m.number(1, 3), groups * channels, *image, dtype=dtype))
    weights = m.normal(groups * outputs, channels, *attributes["kernel_shape"], dtype=dtype)
    bias = m.normal(groups * outputs, dtype=dtype)
    y = m.node(
        "Conv", x, m.input(weights) if m.number(0, 3) == 0 else weights, bias, group=groups, **attributes
    )
    if m.number(0, 1):
        mixer = m.normal(4, groups * outputs, *[1] * len(image), dtype=dtype)
        y = m.node("Conv", m.node("Relu", y), mixer)
    m.verify(y, tolerance=1e-5 if dtype == np.float32 else 2e-3)


@family
def transposed_convolutions(m: Model) -> None:
    image, attributes = window(m, m.number(1, 3))
    groups, channels, outputs = m.pick(1, 1, 3), m.pick(1, 3, 8), m.pick(1, 2, 4)
    x = m.input(m.normal(m.number(1, 2), groups * channels, *image))
    weights = m.normal(groups * channels, outputs, *attributes["kernel_shape"])
    extra = [m.number(0, stride - 1) for stride in attributes["strides"]]
    bias = m.normal(groups * outputs)
    m.verify(m.node("ConvTranspose", x, weights, bias, group=groups, output_padding=extra, **attributes))


@family
def pools(m: Model) -> None:
    image, attributes = window(m, m.number(1, 3))
    x = m.input(m.normal(2, m.pick(1, 5, 16), *image))
    attributes["ceil_mode"] = m.number(0, 1)
    m.verify(
        *m.several(2, "MaxPool", x, **attributes),
        m.node("AveragePool", m.node("Abs", x), count_include_pad=m.number(0, 1), **attributes),
    )


@family
def resizing(m: Model) -> None:
    x = m.normal(2, 3, *m.numbers(2, 9, 2))
    attributes = {
        "mode": m.pick("nearest", "linear", "cubic"),
        "nearest_mode": m.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": m.pick("half_pixel", "pytorch_half_pixel", "asymmetric"),
    }
    scales = np.array([1, 1, m.pick(0.5, 1, 2, 4), m.pick(0.5, 2, 8)], np.float32)
    outputs = [m.node("Resize", m.input(x), "", scales, **attributes)]
    attributes["coordinate_transformation_mode"] = m.pick("half_pixel", "align_corners")
    attributes["mode"] = m.pick("linear", "cubic")
    outputs.append(m.node("Resize", "x0", "", "", [2, 3, *m.numbers(2, 15, 2)], **attributes))
    m.verify(*outputs)


@family
def grids(m: Model) -> None:
    sides = m.number(2, 3)
    x = m.input(m.normal(2, 3, *m.numbers(2, 6, sides)))
    grid = m.input(m.normal(2, *m.numbers(1, 5, sides), sides) * np.float32(1.5))
    mode = m.pick("linear", "nearest", "cubic" if sides == 2 else "linear")
    border = m.pick("zeros", "reflection", "zeros" if mode == "cubic" else "border")
    m.verify(m.node("GridSample", x, grid, mode=mode, padding_mode=border, align_corners=m.number(0, 1)))


@family
def padding(m: Model) -> None:
    rank = m.number(1, 5)
    x = m.normal(*m.numbers(4, 6, rank), dtype=m.pick(np.float32, np.float16, np.int64))
    mode = m.pick("constant", "edge", "reflect", "wrap")
    pads = m.numbers(-1 if mode == "constant" else 0, 3, 2 * rank)
    m.verify(m.node("Pad", m.input(x), pads, x.dtype.type(m.pick(0, 7)), mode=mode), tolerance=0)


@family
def gathers_and_scatters(m: Model) -> None:
    shape = m.numbers(1, 6, m.number(1, 4))
    x = m.input((m.normal(*shape) * 4).astype(dtype := m.pick(np.float32, np.int32, np.int64)))
    axis, join = m.number(0, len(shape) - 1), m.pick("add", "mul", "max", "min")
    some = [m.number(1, 7 if d == axis else size) for d, size in enumerate(shape)]
    indices = m.input(m.random.integers(-shape[axis], shape[axis], some))
    lead, length = m.numbers(1, 3, m.number(0, 2)), m.number(1, len(shape))
    tuples = m.input(np.stack([m.random.integers(-size, size, lead) for size in shape[:length]], -1))
    rows = m.input(m.random.integers(-2, 3, lead + shape[length:]).astype(dtype))
    updates = m.input(m.random.integers(-2, 3, some).astype(dtype))
    m.verify(
        m.node("GatherElements", x, indices, axis=axis),
        m.node("GatherND", x, tuples),
        m.node("ScatterElements", x, indices, updates, axis=axis, reduction=join),
        m.node("ScatterND", x, tuples, rows, reduction=join),
    )


@family
def rows(m: Model) -> None:
    shape = m.numbers(1, 3, m.number(1, 3))
    axis = m.number(0, len(shape) - 1)
    shape[axis] = m.pick(2, 37, 300, 1100)
    x = m.input((m.normal(*shape) * 9).round().astype(m.pick(np.float32, np.int32, np.int64)))
    m.verify(
        m.node("CumSum", x, axis, exclusive=m.number(0, 1), reverse=m.number(0, 1)),
        *m.several(2, "TopK", x, [m.number(1, shape[axis])], axis=axis, largest=m.number(0, 1)),
    )


@family
def contractions(m: Model) -> None:
    sizes = dict(zip("abcde", m.numbers(1, 5, 5), strict=True))
    terms = ["".join(m.pick(*sizes) for _ in range(m.number(1, 3))) for _ in range(m.number(1, 3))]
    letters = m.random.permutation(sorted(set("".join(terms))))
    equation = ",".join(terms) + m.pick("", "->" + "".join(letters[: m.number(0, len(letters))]))
    operands = [m.normal(*(sizes[letter] for letter in term)) for term in terms]
    y = m.node("Einsum", *map(m.input, operands), equation=equation)
    message, results = m.kiln((y,))
    assert results, message
    np.testing.assert_allclose(results[0], np.einsum(equation, *operands), 1e-4, 1e-4, strict=True)


@family
def norms(m: Model) -> None:
    groups = m.number(1, 3)
    channels = groups * m.number(1, 4)
    x = m.node("Conv", m.input(m.normal(2, 3, *m.pick((5, 4), (33, 34)))), m.normal(channels, 3, 2, 2))
    y = m.node("GroupNormalization", x, m.normal(channels), m.normal(channels), num_groups=groups)
    z = m.node("InstanceNormalization", x, m.normal(channels), m.normal(channels))
    m.verify(m.node("Conv", m.node("Concat", m.node("Relu", y), z, axis=1), m.normal(2, 2 * channels, 1, 1)))


@family
def flattened_group_norms(m: Model) -> None:
    """As PyTorch exports them. A small one is a single launch, which also holds the activation."""
    groups, width = m.number(1, 3), m.pick(1, 3, 8, 20)
    sides = m.pick((7,), (5, 4), (33, 34), (3, 2, 5))
    shape, each = (2, groups * width, *sides), (groups * width, *[1] * len(sides))
    x = m.node("Conv", m.input(m.normal(2, 3, *sides)), m.normal(shape[1], 3, *each[1:]))
    rows = m.node("Reshape", x, [0, groups, -1])
    y = m.node("Reshape", m.node("InstanceNormalization", rows, m.normal(groups), m.normal(groups)), shape)
    y = m.node("Relu", m.node("Add", m.node("Mul", y, m.normal(*each)), m.normal(*each)))
    m.verify(y)
    assert m.launches == 2 or width * np.prod(sides) >= 16384, m.launches


@family
def reductions_across_a_transpose(m: Model) -> None:
    shape = m.random.permutation([m.number(1, 4), m.number(2, 9), m.pick(8, 13, 40), m.pick(3, 70)])
    values = m.pick(m.normal(*shape), m.random.integers(-99, 99, shape, np.int32))
    # Neither the least nor the largest element is a zero, such as pads a tile.
    x = m.node("Transpose", m.input(values + m.pick(-100, 100)), perm=m.random.permutation(4))
    axes = np.sort(m.random.permutation(4)[: m.number(2, 3)])
    total, least, largest = (m.node(kind, x, axes) for kind in ("ReduceSum", "ReduceMin", "ReduceMax"))
    spread = m.node("Sub", x, m.node("ReduceMax", m.node("Neg", x), axes))
    m.verify(total, least, largest, spread)


@family
def quantized_weights(m: Model) -> None:
    rows, depth, columns, block = m.pick(1, 2, 9), m.pick(32, 80, 256), m.pick(3, 16), m.pick(16, 32)
    blocks, bits, dtype = -(-depth // block), m.pick(2, 4, 4, 8), m.pick(np.float32, np.float16)
    x = m.input(m.normal(rows, depth, dtype=dtype))
    packed = m.random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    zeros = m.pick("", m.random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8))
    shape = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    scales = m.normal(columns, blocks, dtype=dtype) / 16
    y = m.node("MatMulNBits", x, packed, scales, zeros, domain="com.microsoft", **shape)

    kind, low, high = m.pick(
        (TensorProto.INT4, -8, 8), (TensorProto.UINT4, 0, 16), (TensorProto.INT8, -128, 128)
    )

    def stored(*shape: int) -> Any:
        return helper.make_tensor("", kind, shape, m.random.integers(low, high, shape).flatten())

    if m.number(0, 1):
        parameters = [scales.T, stored(blocks, columns)]
        weights = m.node("DequantizeLinear", stored(depth, columns), *parameters, axis=0, block_size=block)
    else:
        weights = m.node("DequantizeLinear", stored(depth, columns), scales[:, 0], axis=1)
    z = m.node("Relu", m.node("MatMul", x, weights))
    m.verify(y, z, tolerance=1e-5 if dtype == np.float32 else 2e-3)


def next_layer(m: Model, x: str, other: str) -> str:
    """Every value is an image [2, 8, 6, 6]."""
    kind, axis = m.number(0, 12), m.number(1, 3)
    if kind <= 1:
        groups, side = m.pick(1, 2, 8), m.pick(1, 3)
        weights = m.normal(8, 8 // groups, side, side) / np.float32(4)
        return m.node("Conv", x, weights, m.normal(8), group=groups, pads=[side // 2] * 4)
    if kind == 2:
        small = m.node(m.pick("MaxPool", "AveragePool"), x, kernel_shape=[2, 2], strides=[2, 2])
        if m.number(0, 1):
            return m.node("ConvTranspose", small, m.normal(8, 8, 2, 2), strides=[2, 2])
        return m.node("Resize", small, "", "", [2, 8, 6, 6], mode=m.pick("nearest", "linear"))
    if kind == 3:
        parts = m.several(2, "Split", m.node("Concat", x, other, axis=axis), axis=axis, num_outputs=2)
        return m.node("Mul", m.node("Tanh", parts[0]), m.node("Tanh", parts[1]))
    if kind == 4:
        front, back = m.several(2, "Split", x, axis=axis, num_outputs=2)
        return m.node("Concat", m.node("Sigmoid", back), front, axis=axis)
    if kind == 5:
        shuffled = m.node("Transpose", m.node("Reshape", x, [2, 2, 4, 6, 6]), perm=[0, 2, 1, 4, 3])
        return m.node("Reshape", shuffled, [2, 8, 6, 6])
    if kind == 6:
        tokens = m.node("MatMul", m.node("Transpose", x, perm=[0, 2, 3, 1]), m.normal(8, 8))
        return m.node("Transpose", tokens, perm=[0, 3, 1, 2])
    if kind == 7:
        return m.node("Mul", other, m.node("Sigmoid", m.node("GlobalAveragePool", x)))
    if kind == 8:
        return m.node("Pad", x, [0, 1, -1, 0, 0, -1, 1, 0], np.float32(1))
    if kind == 9:
        return m.node(
            "ScatterND", x, [[1]], m.node("Slice", other, [0], [1]), reduction=m.pick("none", "max")
        )
    if kind == 10:
        return m.node("Softmax", m.node("CumSum", x, m.number(0, 3)), axis=axis)
    return m.node("Relu", m.node("Add", x, other))


@family
def networks(m: Model) -> None:
    values = [m.input(m.normal(2, 8, 6, 6))]
    for _ in range(8):
        values.append(next_layer(m, m.pick(*values[-2:]), m.pick(*values)))
    last = m.node("Add", values[-1], values[-2])
    m.verify(m.pick(last, m.node("Flatten", last)), m.pick(*values[1:]), tolerance=1e-4)


def fault_of(case: tuple[str, int]) -> str | None:
    model = Model(case[1])
    try:
        FAMILIES[case[0]](model)
    except Exception as error:
        shapes = {name: (x.dtype.name, x.shape) for name, x in model.inputs.items()}
        return "\n".join([f"{case}: {error}", str(shapes), *map(helper.printable_node, model.nodes)])
    return None


def main() -> int:
    seeds = range(60 if os.environ.get("KILN_FULL") else 2)
    cases = [(name, seed) for name in sys.argv[2:] or FAMILIES for seed in seeds]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faults = list(filter(None, pool.map(fault_of, cases)))
    print(*faults, f"{len(cases)} cases ran; {len(faults)} faults", sep="\n\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
