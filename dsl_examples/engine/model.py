"""Writes a model that appends a token's key to a cache, and scores the token against all keys.

Usage: model.py FILE.onnx
"""

import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 8


def port(name: str, *sizes: int | str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes)


nodes = [
    helper.make_node("Mul", ["x", "scale"], ["keys"]),
    helper.make_node("Concat", ["cache", "keys"], ["grown"], axis=1),
    helper.make_node("Mul", ["grown", "x"], ["products"]),
    helper.make_node("ReduceSum", ["products", "last"], ["scores"], keepdims=0),
]
weights = [
    numpy_helper.from_array(np.arange(1, WIDTH + 1, dtype=np.float32), "scale"),
    numpy_helper.from_array(np.array([-1]), "last"),
]
inputs = [port("x", "batch", 1, WIDTH), port("cache", "batch", "past", WIDTH)]
outputs = [port("scores", "batch", "total"), port("grown", "batch", "total", WIDTH)]
graph = helper.make_graph(nodes, "cache", inputs, outputs, weights)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), sys.argv[1])
