"""Times reshardcheck beside its peers, and prints the table in docs/performance.md."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import workloads

HERE = Path(__file__).resolve().parent
PEER: list[str | Path] = [sys.executable, HERE / "peers.py"]
Command = list[str | Path]


@dataclass
class Cost:
    seconds: float
    mib: float


def cost_of(command: Command, output: Path) -> Cost:
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        printed = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status != 0:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Cost(float(printed) if command[:2] == PEER else seconds, usage.ru_maxrss / 1024)


def fastest(commands: dict[str, Command], output: Path, rounds: int) -> dict[str, Cost]:
    """Noise only ever adds time. The commands take turns, and the first round warms the cache."""
    # Otherwise they would be timed while the disk catches up with the workloads.
    os.sync()
    runs = [{name: cost_of(line, output) for name, line in commands.items()} for _ in range(rounds + 1)][1:]
    return {
        name: Cost(min(run[name].seconds for run in runs), max(run[name].mib for run in runs))
        for name in commands
    }


def ours(binary: str, case: Path, output: Path) -> dict[str, Command]:
    return {
        "reshard": [binary, "reshard", case, output],
        "reshard --no-verify": [binary, "reshard", case, output, "--no-verify"],
        "validate": [binary, "validate", case],
        "run": [binary, "run", "--cases", case, "--scratch", output],
    }


def row(work: str, cost: Cost, ratio: str = "") -> None:
    print(f"| {work} | {cost.seconds:.2f} | {cost.mib:.0f} | {ratio} |", flush=True)


def model_rows(binary: str, folder: Path, output: Path, rounds: int) -> None:
    case = workloads.model(binary, folder / "model", 1024)
    dcp, transposed = folder / "model-dcp", folder / "transposed.pt"
    by_columns = ["--source", "tp=512", "--cut", "*=1"]
    narrow = workloads.bf16_case(binary, folder / "narrow", workloads.matrices(1024), *by_columns)
    if not transposed.exists():
        cost_of([*PEER, "save_as_dcp", case, dcp], output)
        cost_of([*PEER, "save_transposed", case / "oracles.safetensors", transposed], output)
    commands: dict[str, Command] = {
        "copy": ["cp", "--reflink=never", *sorted(case.glob("rank-*")), output],
        "hash": [*PEER, "hash_shards", case],
        "dcp": [*PEER, "dcp_load_and_save", dcp, output / "model.safetensors"],
        "digest": [binary, "digest", dcp],
        "narrow": [binary, "reshard", narrow, output, "--no-verify"],
        "transposed": [binary, "reshard", transposed, output, "--no-verify"],
    }
    commands |= ours(binary, case, output)
    # These fill memory or the cache with other files, so they do not take turns with the rest.
    apart = [{name: commands.pop(name)} for name in ("dcp", "narrow", "transposed", "run")]
    cost = fastest(commands, output, rounds)
    for command in apart:
        cost |= fastest(command, output, 1)

    def times(name: str, *peers: str) -> str:
        ratio = cost[name].seconds / sum(cost[peer].seconds for peer in peers)
        return f"{ratio:.2f} x {peers[0] if len(peers) == 1 else '(' + ' + '.join(peers) + ')'}"

    row("copy: `cp` of the shards", cost["copy"])
    row("hash: SHA-256 of the shards on two threads", cost["hash"])
    row("DCP: torch's `load`, then `save_file`", cost["dcp"])
    row("`reshard`", cost["reshard"], times("reshard", "copy", "hash"))
    unverified = cost["reshard --no-verify"]
    speed_up = f"{cost['dcp'].seconds / unverified.seconds:.1f} times as fast as DCP"
    row("`reshard --no-verify`", unverified, f"{times('reshard --no-verify', 'copy')}; {speed_up}")
    row("The same from 512 shards of 8 columns", cost["narrow"], times("narrow", "copy"))
    row("The same from transposed storage", cost["transposed"], times("transposed", "copy"))
    row("`validate`", cost["validate"], times("validate", "hash"))
    row("`digest` of the model as DCP", cost["digest"], times("digest", "hash"))
    row("`run`: validate, stage, reshard and judge", cost["run"])


def fragment_rows(binary: str, folder: Path, output: Path, rounds: int) -> None:
    for tiling in ("strips", "bricks"):
        # In another process, because a child's peak memory counts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            cases = [pool.submit(tiled, folder, tiling, count).result() for count in (10_000, 100_000)]
        commands: dict[str, Command] = {case.name: [binary, "validate", case] for case in cases}
        few, many = fastest(commands, output, rounds).values()
        row(f"`validate` of 100,000 {tiling}", many, f"{many.seconds / few.seconds:.1f} x 10,000")


def tiled(folder: Path, tiling: str, count: int) -> Path:
    template = HERE.parents[1] / "cases/cuts/single-rank"
    return workloads.tiled_case(folder / f"{tiling}-{count}", template, *getattr(workloads, tiling)(count))


def runner_row(binary: str, output: Path) -> None:
    """The runner's own time: making the cases, and all that passes between a reply and the next request."""
    making = cost_of([binary, "list", "--suite", "exact"], output)
    worker: Command = [sys.executable, "{kit}/worker.py", "{kit}/adapters/torch_dcp.py"]
    run: Command = [binary, "run", "--suite", "exact", "--jobs", "1", "--worker"]
    run += ["--baseline", HERE.parent / "baselines/torch-dcp.txt"]
    cost_of([*run, "--", sys.executable, HERE / "stopwatch.py", output / "times.json", *worker], output)
    times = json.loads((output / "times.json").read_text())
    own = Cost(making.seconds + times["runner"], making.mib)
    each = f"{1000 * own.seconds / times['cases']:.1f} ms a case"
    row(
        "The runner's own share of `exact`",
        own,
        f"{each}, {own.seconds / times['backend']:.2f} x `torch-dcp`",
    )


def large_rows(binary: str, folder: Path, output: Path) -> None:
    makers: dict[str, Callable[[Path], Path]] = {
        "10 GiB": lambda case: workloads.model(binary, case, 10 * 1024),
        "one 4 GiB tensor": lambda case: workloads.bf16_case(
            binary, case, {"w": [1 << 15, 1 << 16]}, "--source", "tp=8", "--cut", "w=1"
        ),
    }
    for name, make in makers.items():
        case = make(folder / "large")
        costs = {work: cost_of(line, output) for work, line in ours(binary, case, output).items()}
        dcp = folder / "large-dcp"
        cost_of([*PEER, "save_as_dcp", case, dcp], output)
        costs["digest"] = cost_of([binary, "digest", dcp], output)
        work = max(costs, key=lambda work: costs[work].mib)
        row(f"Most memory of the five commands at {name}: `{work}`", costs[work])
        shutil.rmtree(case)
        shutil.rmtree(dcp)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--folder", type=Path, help="keep the workloads here (default: a temporary folder)")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--large", action="store_true", help="also 10 GiB and one 4 GiB tensor; needs 50 GiB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        folder, output = arguments.folder or Path(scratch), Path(scratch, "output")
        print("| Work | Seconds | Peak MiB | Ratio |\n|---|---|---|---|")
        model_rows(arguments.binary, folder, output, arguments.rounds)
        fragment_rows(arguments.binary, folder, output, arguments.rounds)
        runner_row(arguments.binary, output)
        if arguments.large:
            large_rows(arguments.binary, Path(scratch), output)


if __name__ == "__main__":
    main()
