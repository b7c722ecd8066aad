"""Runs each reproduction in docs/library-bugs.md and holds it to what the page says it prints.

A reproduction is a `python` block, followed by a `text` block with its output. A block that starts with
`# NAME.py` is a module that the others import. Arguments choose sections by words in their headings.
"""

from __future__ import annotations

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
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


def interpreter_for(reproduction: Reproduction) -> str:
    """A heading starts with its library's name, which may have an environment of its own."""
    library = re.split(r"\W", reproduction.heading)[0].lower()
    has_own = (ROOT / "reports" / "environments" / f"{library}.txt").exists()
    command = [str(ROOT / "reports" / "refresh"), "--install", *([library] if has_own else [])]
    return subprocess.check_output(command, text=True).strip()


def run(reproduction: Reproduction, interpreter: str, modules: dict[str, str]) -> str:
    """What it prints: on standard output, or if it ends with an exception, on standard error."""
    with tempfile.TemporaryDirectory() as folder:
        for name, code in {**modules, "reproduce.py": reproduction.code}.items():
            Path(folder, name).write_text(code)
        result = subprocess.run(
            [interpreter, "reproduce.py"],
            cwd=folder,
            env={**os.environ, "PATH": f"{Path(interpreter).parent}{os.pathsep}{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
    return result.stdout if result.returncode == 0 else result.stderr


def main() -> int:
    # Importing the adapters' package keeps the libraries on the CPU and off the network.
    sys.path.insert(0, str(ROOT / "harness" / "python" / "kit"))
    __import__("adapters")

    modules, reproductions = read_page()
    chosen = [each for each in reproductions if any(word in each.heading for word in sys.argv[1:] or [""])]
    if importlib.util.find_spec("slime") is None:
        for each in [each for each in chosen if each.heading.startswith("slime")]:
            print("not run, because PYTHONPATH has no clone of slime:", each.heading)
            chosen.remove(each)
    interpreters = [interpreter_for(reproduction) for reproduction in chosen]
    failed = not chosen
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outputs = pool.map(run, chosen, interpreters, [modules] * len(chosen))
        for reproduction, printed in zip(chosen, outputs):
            # The libraries print too, so the promised lines need only come last.
            is_confirmed = printed.rstrip().endswith(reproduction.output.rstrip())
            print("confirmed" if is_confirmed else "NOT CONFIRMED", reproduction.heading, flush=True)
            if not is_confirmed:
                print(f"The page says:\n{reproduction.output}It printed:\n{printed[-2000:]}")
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
