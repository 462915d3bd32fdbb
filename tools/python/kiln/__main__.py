"""The kiln command, which the wheel carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("bin") / "kiln"
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
