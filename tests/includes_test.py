"""Fails if a file includes a private header of a layer above its own."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# From the top. A path belongs to the first that it starts with.
LAYERS = (
    "tools/",
    "compiler/stock/",
    "compiler/graph/",
    "compiler/tune/",
    "compiler/jit/",
    "compiler/",
    "runtime/",
)
# These use only the public headers.
PUBLIC = ("compiler/kernels/", "compiler/include/", "runtime/include/")


def depth_of(path: str) -> int | None:
    return next((depth for depth, layer in enumerate(LAYERS) if path.startswith(layer)), None)


def is_allowed(path: str, header: str) -> bool:
    own, other = depth_of(path), depth_of(header)
    if own is None or other is None:
        is_compilers = (ROOT / "compiler/include" / header).is_file()
        return not (is_compilers and path.startswith("runtime/"))
    return other >= own and not path.startswith(PUBLIC)


includes = [
    (file.relative_to(ROOT).as_posix(), header)
    for folder in ("tools", "compiler", "runtime")
    for file in sorted((ROOT / folder).rglob("*"))
    if file.suffix in {".cpp", ".h", ".inc"}
    for header in re.findall(r'^#include ["<](.*)[">]', file.read_text(), re.MULTILINE)
]
if len(includes) < 500:
    sys.exit(f"only {len(includes)} includes were found")
if wrong := [
    f"{path} must not include {header}" for path, header in includes if not is_allowed(path, header)
]:
    sys.exit("\n".join(wrong))
