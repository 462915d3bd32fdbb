"""Compiles and runs the code blocks of one page of the manual. Usage: snippets.py BUILD_FOLDER PAGE.md

Blocks run in order, in one scratch folder, in the simulator. A block's language says how:

    cpp      With a `main`, it is a program. The others become one program, in which a block that starts with
             a definition stands at namespace scope, and any other is the body of a function that is called.
    sh       Runs in bash, with `kiln` on the path. A command that stops for want of a GPU ends the block.
    python   The page's blocks become one script.
    json     Must parse.
    text     Output or a diagram, as is a block with no language.

Comments directly above a block, which readers do not see, say more:

    <!-- given: CODE -->      Statements that precede this block and each later one of its language.
    <!-- before: CODE -->     Code around this block alone. After a C++ definition, statements that use it.
    <!-- after: CODE -->
    <!-- file: NAME -->       The block is saved under this name, for later blocks to use.
    <!-- from: PATH -->       The block is an excerpt of this file, which other tests build and run.
    <!-- run by: PATH -->     This script or test runs the same commands.
    <!-- needs: NAME... -->   Programs or Python modules, or `gpu`. Without them only the syntax is checked.
"""

import ast
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"((?:^<!--(?:(?!-->).)*-->\n+)*)^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NOTE = re.compile(r"<!--\s*([a-z ]+):(.*?)-->", re.DOTALL)
KNOWN_NOTES = {"given", "before", "after", "file", "from", "run by", "needs"}
DEFINITION = re.compile(r"(//.*\n)*(#include|template|struct|namespace|using|(void|Tile|auto) \w+\()")
COMMAND = re.compile(r"(kiln|kiln-opt|cmake|pip|python3?|nvcc) |build/bin/|tools/")
NO_GPU = re.compile(r"the NVIDIA driver (could not be loaded|did not start)|is a stub and no driver")
PRELUDE = "#include <kiln/kiln.h>\n#include <cmath>\n#include <iostream>\nusing namespace kiln;\n"


@dataclass
class Block:
    page: Path
    line: int
    language: str
    code: str
    notes: dict[str, str]

    def fail(self, reason: str) -> None:
        sys.exit(f"{self.page}:{self.line}: {reason}")

    def note(self, name: str) -> str:
        return self.notes.get(name, "") + "\n"

    def whole(self) -> str:
        return self.note("given") + self.note("before") + self.code + self.note("after")


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text()
    given: dict[str, str] = {}
    blocks = []
    for match in BLOCK.finditer(text):
        notes = {name: value.strip() for name, value in NOTE.findall(match[1])}
        block = Block(page, text.count("\n", 0, match.start(3)) + 1, match[2], match[3], notes)
        if unknown := notes.keys() - KNOWN_NOTES:
            block.fail(f"unknown notes {sorted(unknown)}")
        notes["given"] = given[block.language] = notes.get("given", given.get(block.language, ""))
        blocks.append(block)
    if 2 * len(blocks) != len(re.findall(r"^\s*```", text, re.MULTILINE)):
        sys.exit(f"{page}: a code block is indented or not closed")
    return blocks


def is_present(name: str) -> bool:
    return name != "gpu" and bool(shutil.which(name) or importlib.util.find_spec(name))


class Page:
    def __init__(self, build: Path, folder: Path) -> None:
        self.build, self.folder = build, folder
        self.cpp: list[Block] = []
        self.python: list[Block] = []
        (folder / "build").symlink_to(build)
        for name in ("compiler", "dsl_examples", "tools"):
            (folder / name).symlink_to(ROOT / name)
        os.environ["PATH"] = f"{build / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "KILN_RECORDS": str(folder / "records.json")}
        os.environ |= {"PYTHONPATH": str(build / "python"), "KILN_DEVICE": "auto"}

    def run(self, block: Block, *command: str | Path) -> None:
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, errors="replace")
        if result.returncode == 2 and block.language == "sh" and NO_GPU.search(result.stderr):
            print(f"{block.page}:{block.line}: skipped from the first command that needs a GPU")
        elif result.returncode != 0:
            block.fail(f"exit status {result.returncode}\n{result.stdout[-2000:]}{result.stderr[-6000:]}")

    def run_cpp(self, block: Block, source: str) -> None:
        (self.folder / "snippet.cpp").write_text(source)
        flags = [f"-I{ROOT / part}/include" for part in ("compiler", "runtime")]
        flags += [f"-L{self.build}/lib", "-lkiln", f"-Wl,-rpath,{self.build}/lib"]
        compiler = shlex.split(os.environ.get("KILN_TEST_CXX", "c++"))
        self.run(block, *compiler, "-std=c++20", "snippet.cpp", "-o", "snippet", *flags)
        self.run(block, "./snippet")

    def take(self, block: Block) -> None:
        missing = [name for name in block.note("needs").split() if not is_present(name)]
        if "file" in block.notes:
            path = self.folder / block.notes["file"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block.code)
        if "from" in block.notes:
            if "".join(block.code.split()) not in "".join((ROOT / block.notes["from"]).read_text().split()):
                block.fail(f"this is no longer in {block.notes['from']}")
        elif "run by" in block.notes:
            if not (ROOT / block.notes["run by"]).exists():
                block.fail(f"there is no {block.notes['run by']}")
        elif block.language == "json":
            json.loads(block.code)
        elif "file" in block.notes or block.language == "text":
            pass
        elif block.language == "sh":
            self.run(block, "bash", "-enc" if missing else "-ec", block.whole())
        elif block.language == "python":
            ast.parse(block.code, f"{block.page}:{block.line}")
            self.python += [] if missing else [block]
        elif block.language == "cpp" and "int main(" in block.code:
            self.run_cpp(block, block.code)
        elif block.language == "cpp":
            self.cpp.append(block)
        elif block.language or COMMAND.match(block.code):
            block.fail("nothing checks this block: give it a language or a note, as snippets.py describes")
        if missing:
            print(f"{block.page}:{block.line}: not run, for want of {', '.join(missing)}")

    def finish(self) -> None:
        if self.cpp:
            self.run_cpp(self.cpp[0], program_of(self.cpp))
        if self.python:
            (self.folder / "snippet.py").write_text("".join(block.whole() for block in self.python))
            self.run(self.python[0], sys.executable, "snippet.py")


def program_of(blocks: list[Block]) -> str:
    """Each block opens a namespace, so that it sees earlier definitions and may replace them."""
    includes, body, calls, scope = PRELUDE, "", "", ""
    for block in blocks:
        includes += "".join(re.findall(r"^#include.*\n", block.code, re.MULTILINE))
        mark = f'#line {block.line} "{block.page}"\n'
        body += f"namespace line_{block.line} {{\n"
        if DEFINITION.match(block.code):
            body += block.note("before") + mark + block.code
            statements = block.note("after")
        else:
            statements = block.note("before") + mark + block.code + block.note("after")
        body += f"void run_snippet() {{\n{block.note('given')}{{\n{statements}}}\n}}\n"
        scope += f"line_{block.line}::"
        calls += f'std::cerr << "line {block.line}\\n";\n{scope}run_snippet();\n'
    return includes + body + "}" * len(blocks) + f"\nint main() {{\n{calls}}}\n"


def main() -> None:
    build, path = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        page = Page(build, Path(folder))
        for block in blocks_of(path):
            page.take(block)
        page.finish()


if __name__ == "__main__":
    main()
