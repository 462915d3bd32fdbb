"""Kiln's element types, as NumPy and PyTorch name them."""

NAMES = {
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "fp16": "float16",
    "bf16": "bfloat16",
    "tf32": "float32",
    "fp32": "float32",
    "fp64": "float64",
}


def framework_name(dtype: str) -> str:
    return NAMES.get(dtype, dtype)
