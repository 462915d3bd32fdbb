"""Fails unless each function of the language is called in an example of the manual."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ("tile.h", "language.h", "im2col.h", "roles.h")
RESULTS = r"(?:Tile|T|Axis|Loop|Each|Indexed|Patches|DType|int|void|detail::Range<.*>|std::array<Tile, \w+>)"
DECLARATION = re.compile(rf"^ *(?:\[\[nodiscard\]\] |inline |friend )?{RESULTS} (\w+)\(", re.MULTILINE)
INTERNAL = {"operator", "set_fill", "join", "close_loop", "abandon_loop"}
INTERNAL |= {"fast_form", "fast_quotient", "multiply_add"}

declared = {
    name
    for header in HEADERS
    for name in DECLARATION.findall((ROOT / "compiler/include/kiln" / header).read_text())
}
examples = "".join(re.findall(r"^```cpp\n(.*?)^```$", (ROOT / "docs/language.md").read_text(), re.M | re.S))
if len(declared) < 50:
    sys.exit(f"only {len(declared)} functions were found in the headers")
if missing := sorted(name for name in declared - INTERNAL if not re.search(rf"\b{name}(<\w+>)?\(", examples)):
    sys.exit(f"docs/language.md has no example of {', '.join(missing)}")
