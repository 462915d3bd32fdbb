"""Models that PyTorch's TorchScript exporter turned into fp32 after a mask. Usage: promotion_test.py KILN"""

import sys
import unittest
from typing import Any

import numpy as np
from onnx import TensorProto

from tests.graph.onnx_model import Model

HALF = np.float16


def widened(m: Model, x: str) -> str:
    return m.node("Cast", x, to=TensorProto.FLOAT)


def attended(m: Model, x: str, hidden: float = -np.inf, is_promoted: bool = False) -> str:
    """Self-attention as the exporter writes it."""
    visible = m.input(m.normal(24, 24) + 9 * np.eye(24) > 0)
    mask = m.node("Where", visible, np.float32(0), np.float32(hidden))
    wide = (lambda value: value) if is_promoted else (lambda value: widened(m, value))
    scores = wide(m.node("MatMul", x, m.node("Transpose", x, perm=[0, 2, 1])))
    weights = m.node("Softmax", m.node("Add", scores, mask))
    return m.node("MatMul", m.node("Where", m.node("IsNaN", weights), np.float32(0), weights), wide(x))


def start() -> tuple[Model, str, Any]:
    """The weights are fp32 that fp16 holds, with some of its subnormal numbers."""
    m = Model()
    weights = (m.normal(32, 32) / 8).astype(HALF)
    weights[0, :3] = [6e-8, -3e-5, -0.0]
    return m, m.input(m.normal(2, 24, 32, dtype=HALF) / 3), weights.astype(np.float32)


class PromotionTest(unittest.TestCase):
    def test_each_layer_stays_in_fp16_and_the_output_keeps_its_type(self) -> None:
        m, x, weights = start()
        y = m.node("Add", m.node("MatMul", attended(m, x), weights), widened(m, x))
        y = m.node("MatMul", attended(m, m.node("Mul", y, np.float32(0.7)), is_promoted=True), weights)
        plan = m.verify(y, tolerance=4e-3)
        self.assertEqual(plan.count("dot fp16[2,24,32] by fp16[32,32]"), 2)
        self.assertEqual(plan.count(": attention fp16"), 2)

    def test_weights_that_need_fp32_keep_it(self) -> None:
        for needs_fp32 in (1 + 2**-12, 1e5, 2**-25):
            m, x, weights = start()
            weights[5, 5] = needs_fp32
            plan = m.verify(m.node("MatMul", attended(m, x), weights), tolerance=4e-3)
            self.assertIn("by fp32[32,32]", plan)

    def test_a_cast_of_the_model_and_a_number_beyond_fp16_still_widen(self) -> None:
        m, x, _ = start()
        y = attended(m, x)
        large = m.node("Mul", m.node("Mul", widened(m, y), np.float32(60000)), np.float32(60000))
        m.verify(large, m.node("Mul", y, np.float32(1e9)), tolerance=4e-3)

    def test_another_mask_is_the_models_own(self) -> None:
        m, x, weights = start()
        plan = m.verify(m.node("MatMul", attended(m, x, hidden=-1e9), weights), tolerance=4e-3)
        self.assertIn("by fp32[32,32]", plan)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[2:])
