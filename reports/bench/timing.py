"""The one method: commands take turns, the first round is dropped, and each gets its median."""

import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass
class Command:
    line: list[str | Path]
    exit_status: int = 0
    # A peer prints its own time, so that its imports are left out.
    prints_seconds: bool = False


def peer(function: str, *arguments: str | Path) -> Command:
    return Command([sys.executable, HERE / "peers.py", function, *arguments], prints_seconds=True)


@dataclass
class Cost:
    seconds: float
    mib: float


@dataclass
class Bench:
    binary: str
    folder: Path
    rounds: int
    warm_gib: int = 0

    @property
    def output(self) -> Path:
        """Empty at the start of each command."""
        return self.folder / "output"

    def ours(self, *arguments: str | Path, exit_status: int = 0) -> Command:
        return Command([self.binary, *arguments], exit_status)

    def warm_memory(self) -> None:
        """A virtual machine gives free pages back to its host, and their next use is slow."""
        ballast, block = self.folder / "ballast", bytes(1 << 20)
        with ballast.open("wb") as file:
            for _ in range(self.warm_gib << 10):
                file.write(block)
        ballast.unlink()

    def once(self, command: Command) -> Cost:
        self.warm_memory()
        self.output.mkdir()
        # A child's peak memory counts from its parent's, so the parent is GNU time and not this script.
        memory = self.folder / "memory"
        line = ["time", "--quiet", "--format=%M", f"--output={memory}", *command.line]
        started = time.perf_counter()
        done = subprocess.run(line, capture_output=True, check=False)
        seconds = time.perf_counter() - started
        shutil.rmtree(self.output)
        if done.returncode != command.exit_status:
            sys.exit(f"{command.line} gave exit status {done.returncode}:\n{done.stderr.decode()}")
        return Cost(float(done.stdout) if command.prints_seconds else seconds, int(memory.read_text()) / 1024)

    def medians(self, **commands: Command) -> dict[str, Cost]:
        costs: dict[str, list[Cost]] = {name: [] for name in commands}
        for _ in range(self.rounds + 1):
            for name, command in commands.items():
                costs[name].append(self.once(command))
        return {
            name: Cost(
                statistics.median(cost.seconds for cost in runs[1:]),
                statistics.median(cost.mib for cost in runs[1:]),
            )
            for name, runs in costs.items()
        }
