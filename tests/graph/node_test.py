"""ONNX's own node tests, through `kiln graph`. Usage: node_test.py KILN [TEXT...]

A test counts if docs/graphs.md lists its operators and its types. Without KILN_FULL a seeded sample runs;
with TEXT, the tests whose names contain it.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

MANUAL = (Path(__file__).parents[2] / "docs/graphs.md").read_text()
OPERATORS = set(re.findall(r"`([A-Z]\w+)`", MANUAL.split("### Operators")[1].split("\n#")[0]))
FLOATS = "FLOAT FLOAT16 BFLOAT16 FLOAT8E4M3FN FLOAT8E5M2"
TYPES = {
    TensorProto.DataType.Value(name) for name in f"{FLOATS} INT4 UINT4 INT8 UINT8 INT32 INT64 BOOL".split()
}
# What a .npy file holds in place of the types that NumPy lacks.
STORED = {"bfloat16": "f4", "float8_e4m3fn": "f4", "float8_e5m2": "f4", "int4": "i1", "uint4": "u1"}
# The last counts taps past the padding, which neither ONNX Runtime nor PyTorch does.
LEFT_OUT = re.compile("no_saturate|cast.*_to_U?INT4|large_count_include_pad_is_1_ceil_mode_is_True")
SAMPLE = 56


def nodes_of(graph: Any) -> list[Any]:
    inner = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return [*graph.node, *(node for body in inner for node in nodes_of(body))]


def counts(case: Any) -> bool:
    graph = case.model.graph
    nodes = nodes_of(graph)
    if any(node.op_type not in OPERATORS or node.domain for node in nodes):
        return False
    attributes = [a for node in nodes for a in node.attribute]
    types = [value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]]
    inner = [a.i for a in attributes if a.name == "to"]
    inner += [a.t.data_type for a in attributes if a.HasField("t")]
    types += [element for element in inner if element != TensorProto.DOUBLE]
    if any(len(value.type.tensor_type.shape.dim) > 6 for value in graph.input) or LEFT_OUT.search(case.name):
        return False
    trains = "training" in case.name and "zero_ratio" not in case.name
    # These expect more precision than their own nodes give, also in ONNX's reference evaluator.
    impossible = "small_log_probability" in case.name and any(node.op_type == "Log" for node in graph.node)
    return set(types) <= TYPES and not trains and not impossible


def array_of(value: Any) -> Any:
    array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    return array.astype(STORED.get(array.dtype.name, array.dtype))


def fault_of(case: Any) -> str | None:
    graph = case.model.graph
    inputs, outputs = case.data_sets[0]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(case.model, folder / "model.onnx")
        command = [sys.argv[1], "graph", "model.onnx", "--records", "none"]
        for i, (port, value) in enumerate(zip(graph.input, inputs, strict=True)):
            np.save(folder / f"in{i}.npy", array_of(value))
            command += ["--in", f"{port.name}=in{i}.npy"]
        for i, port in enumerate(graph.output):
            command += ["--out", f"{port.name}=out{i}.npy"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode != 0:
            return f"{case.name}: {result.stderr}"
        for i, (port, value) in enumerate(zip(graph.output, outputs, strict=True)):
            # ONNX's own runner allows bfloat16 two units in the last place. Attention and a function's
            # expansion get as many in float16, in which the reference rounds within a softmax too.
            element = port.type.tensor_type.elem_type
            rtol = max(case.rtol, 2**-6) if element == TensorProto.BFLOAT16 else case.rtol
            if element == TensorProto.FLOAT16 and re.search("_expanded|attention", case.name):
                rtol = max(rtol, 2**-9)
            actual, expected = np.load(folder / f"out{i}.npy"), array_of(value)
            try:
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(actual, expected, rtol, case.atol, strict=True)
                else:
                    np.testing.assert_array_equal(actual, expected, strict=True)
            except AssertionError as error:
                return f"{case.name}, output {i}: {error}"
    return None


def main() -> int:
    warnings.simplefilter("ignore")
    everything = collect_testcases(None)
    cases = sorted(filter(counts, everything), key=lambda case: case.name)
    untested = OPERATORS - {node.op_type for case in cases if case.model for node in case.model.graph.node}
    faults = [f"no test has {name}" for name in untested]
    claim = f"{len(cases):,} of the {len(everything):,} node tests"
    if claim not in " ".join(MANUAL.split()):
        faults.append(f"docs/graphs.md should say: {claim}")
    if sys.argv[2:]:
        cases = [case for case in cases if any(text in case.name for text in sys.argv[2:])]
    elif not os.environ.get("KILN_FULL"):
        cases = random.Random(1).sample(cases, SAMPLE)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for fault in filter(None, pool.map(fault_of, cases)):
            print(fault, flush=True)
            faults.append(fault.splitlines()[0])
    print(*faults, f"{len(cases)} tests ran; {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
