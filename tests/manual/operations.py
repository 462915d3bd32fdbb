"""Fails unless each function of the language is called in an example of the manual."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ("tile.h", "language.h", "im2col.h", "roles.h", "algorithms.h")
PAGES = ("language.md", "algorithms.md", "phases.md")
RESULTS = (
    r"(?:Tile|T|Axis|Loop|Each|Indexed|Patches|DType|int|void|detail::Range<.*>|std::array<Tile, [\w +]+>)"
)
DECLARATION = re.compile(rf"^ *(?:\[\[nodiscard\]\] |inline |friend )?{RESULTS} (\w+)\(", re.MULTILINE)
INTERNAL = {"operator", "set_fill", "trace_while", "close_loop", "abandon_loop"}
INTERNAL |= {"fast_form", "fast_quotient", "multiply_add", "as_array", "combine_by"}
INTERNAL |= {"running_sum", "place_of_extreme", "count_into", "draw", "high_half", "renamed", "joined"}

declared = {
    name
    for header in HEADERS
    for name in DECLARATION.findall((ROOT / "compiler/include/kiln" / header).read_text())
}
manual = "".join((ROOT / "docs" / page).read_text() for page in PAGES)
examples = "".join(re.findall(r"^```cpp\n(.*?)^```$", manual, re.M | re.S))
if len(declared) < 50:
    sys.exit(f"only {len(declared)} functions were found in the headers")
if missing := sorted(name for name in declared - INTERNAL if not re.search(rf"\b{name}(<\w+>)?\(", examples)):
    sys.exit(f"the manual has no example of {', '.join(missing)}")
