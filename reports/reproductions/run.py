"""Runs each reproduction in docs/library-bugs.md and holds it to what the page says it prints.

A reproduction is a `python` block, followed by a `text` block with its output. A block that starts with
`# NAME.py` is a module that the others import. Run this with an interpreter that has the libraries.
Arguments keep only the sections whose heading has one of them.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "library-bugs.md"
TIMEOUT_SECONDS = 300


class Reproduction(NamedTuple):
    heading: str
    code: str
    output: str


def read_page() -> tuple[dict[str, str], list[Reproduction]]:
    modules, reproductions = {}, []
    for section in re.split(r"^##+ ", PAGE.read_text(), flags=re.MULTILINE):
        heading = section.partition("\n")[0]
        blocks = re.findall(r"^```(\w+)\n(.*?)^```$", section, flags=re.MULTILINE | re.DOTALL)
        for (language, code), (next_language, output) in zip(blocks, [*blocks[1:], ("", "")]):
            if language != "python":
                continue
            if module := re.match(r"# (\w+\.py)\n", code):
                modules[module[1]] = code
            elif next_language == "text":
                reproductions.append(Reproduction(heading, code, output))
            else:
                sys.exit(f"{PAGE.name}: the code under {heading!r} is not followed by its output")
    return modules, reproductions


def prints_as_promised(reproduction: Reproduction, modules: dict[str, str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        for name, code in {**modules, "reproduce.py": reproduction.code}.items():
            Path(folder, name).write_text(code)
        result = subprocess.run(
            [sys.executable, "reproduce.py"],
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
    # The libraries print too, so the promised lines need only come last: on standard output, or for
    # an exception on standard error.
    printed = result.stdout if result.returncode == 0 else result.stderr
    if printed.rstrip().endswith(reproduction.output.rstrip()):
        return True
    print(f"The page says:\n{reproduction.output}It printed:\n{printed[-2000:]}")
    return False


def unknown_cases() -> list[str]:
    """Case ids that the page cites and that no baseline lists as a failure."""
    failures = "".join(path.read_text() for path in (ROOT / "reports" / "baselines").glob("*.txt")).split()
    lines = re.findall(r"^Cases?: (.*)$", PAGE.read_text(), flags=re.MULTILINE)
    return [case for line in lines for case in re.findall(r"`([^`]+)`", line) if case not in failures]


def main() -> int:
    # Importing the adapters' package keeps the libraries on the CPU and off the network.
    sys.path.insert(0, str(ROOT / "harness" / "runner" / "python"))
    __import__("adapters")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    modules, reproductions = read_page()
    chosen = [each for each in reproductions if any(word in each.heading for word in sys.argv[1:] or [""])]
    failed = not chosen
    for reproduction in chosen:
        is_confirmed = prints_as_promised(reproduction, modules)
        print("confirmed" if is_confirmed else "NOT CONFIRMED", reproduction.heading, flush=True)
        failed |= not is_confirmed
    for case in unknown_cases():
        print(f"{PAGE.name} cites {case}, which fails in no baseline")
        failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
