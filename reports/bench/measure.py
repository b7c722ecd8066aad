"""Times reshardcheck beside its peers, and prints the table in docs/performance.md."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import workloads
from timing import HERE, Bench, Command, Cost, peer

MODEL_MIB = 1024
MODEL_FORMATS = ["hf", "fsdp", "megatron", "megatron-dist", "meta"]


def row(work: str, cost: Cost, ratio: str = "") -> None:
    print(f"| {work} | {cost.seconds:.2f} | {cost.mib:.0f} | {ratio} |", flush=True)


def peer_row(work: str, cost: Cost, ratio: str = "") -> None:
    """A peer's memory is mostly that of its interpreter, so it is left out."""
    print(f"| {work} | {cost.seconds:.2f} | | {ratio} |", flush=True)


def times(cost: Cost, name: str, *peers: Cost) -> str:
    return f"{cost.seconds / sum(other.seconds for other in peers):.2f} x {name}"


def with_torch(function: str, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, HERE / "torch_workloads.py", function, *arguments], check=True)


def copy_of(bench: Bench, files: list[Path]) -> Command:
    return Command(["cp", "--reflink=never", *files, bench.output])


def model(bench: Bench) -> None:
    bench.warm_gib = 3
    case = workloads.model(bench.binary, bench.folder / "model", MODEL_MIB)
    shards = sorted(case.glob("rank-*"))
    cost = bench.medians(
        copy=copy_of(bench, shards),
        hash=peer("hash_files", *shards),
        reshard=bench.ours("reshard", case, bench.output),
        unverified=bench.ours("reshard", case, bench.output, "--no-verify"),
        validate=bench.ours("validate", case),
        run=bench.ours("run", "--cases", case, "--scratch", bench.output),
    )
    peer_row("copy: `cp` of the model's shards", cost["copy"])
    peer_row("hash: SHA-256 of them on two threads", cost["hash"])
    row("`reshard`", cost["reshard"], times(cost["reshard"], "(copy + hash)", cost["copy"], cost["hash"]))
    row("`reshard --no-verify`", cost["unverified"], times(cost["unverified"], "copy", cost["copy"]))
    row("`validate`", cost["validate"], times(cost["validate"], "hash", cost["hash"]))
    row(
        "`run`: validate, stage, reshard, judge",
        cost["run"],
        times(cost["run"], "`reshard`", cost["reshard"]),
    )


def narrow(bench: Bench) -> None:
    bench.warm_gib = 2
    layout = ["--source", "tp=512", "--cut", "*=1"]
    case = workloads.bf16_case(bench.binary, bench.folder / "narrow", workloads.matrices(MODEL_MIB), *layout)
    cost = bench.medians(
        copy=copy_of(bench, sorted(case.glob("rank-*"))),
        ours=bench.ours("reshard", case, bench.output, "--no-verify"),
    )
    ratio = times(cost["ours"], "`cp` of them", cost["copy"])
    row("`reshard --no-verify` from 512 shards of 8 columns", cost["ours"], ratio)


def transposed(bench: Bench) -> None:
    bench.warm_gib = 2
    file = bench.folder / "transposed.pt"
    with_torch("transposed", file, str(MODEL_MIB))
    cost = bench.medians(
        copy=copy_of(bench, [file]), ours=bench.ours("reshard", file, bench.output, "--no-verify")
    )
    ratio = times(cost["ours"], "`cp` of it", cost["copy"])
    row("`reshard --no-verify` from transposed storage", cost["ours"], ratio)


def export(bench: Bench) -> None:
    hf, megatron = bench.folder / "hf", bench.folder / "megatron"
    with_torch("llama_pair", hf, megatron)
    with_torch("fp8_export", hf, bench.folder / "fp8")
    weights, twin = hf / "model.safetensors", bench.folder / "twin.safetensors"
    subprocess.run(["cp", "--reflink=never", weights, twin], check=True)
    cost = bench.medians(
        cmp=Command(["cmp", weights, twin]),
        hash=peer("hash_files", weights),
        diff=bench.ours("diff", weights, twin),
        as_model=bench.ours("diff", "--model", megatron, hf),
        fp8=bench.ours("diff", "--model", "--allow-cast", hf, bench.folder / "fp8"),
        check=bench.ours("check", hf),
    )
    peer_row("`cmp` of two equal exports", cost["cmp"])
    row("`diff` of them", cost["diff"], times(cost["diff"], "`cmp`", cost["cmp"]))
    ratio = times(cost["as_model"], "`cmp`", cost["cmp"])
    row("`diff --model` of Megatron TP 4 with its export", cost["as_model"], ratio)
    ratio = times(cost["fp8"], "`cmp`", cost["cmp"])
    row("`diff --model --allow-cast` of the export with its block-FP8 form", cost["fp8"], ratio)
    row("`check` of the export", cost["check"], times(cost["check"], "SHA-256 of it", cost["hash"]))


def lora(bench: Bench) -> None:
    base, adapter, merged = (bench.folder / name for name in ("base", "adapter", "merged"))
    with_torch("llama_pair", base, bench.folder / "megatron")
    script: list[str | Path] = [sys.executable, HERE / "peft_workloads.py"]
    subprocess.run([*script, "write_merge", base, adapter, merged], check=True)
    cost = bench.medians(
        peft=Command([*script, "merge_and_compare", base, adapter, merged], prints_seconds=True),
        ours=bench.ours("diff", "--model", base, merged, "--adapter", adapter),
    )
    peer_row("PEFT's merge of a rank-16 adapter, and `torch.equal`", cost["peft"])
    row("`diff --model --adapter` of that merge", cost["ours"], times(cost["ours"], "PEFT", cost["peft"]))


def converters(bench: Bench) -> None:
    bench.warm_gib = 3
    for name, stack, source, staging in [
        ("slime", "Megatron's `torch_dist` at TP 4", "megatron:tp=4,te", ["megatron-dist"]),
        ("accelerate", "FSDP's DCP of 4 ranks", "hf:dp=4", ["dcp", "--nest", "model"]),
    ]:
        if importlib.util.find_spec(name) is None:
            print(f"Not measured, because {name} is not on PYTHONPATH.", file=sys.stderr)
            continue
        folder = workloads.staged_llama(
            bench.binary, bench.folder / name, source, "--source-format", *staging
        )
        cost = bench.medians(
            peer=Command(
                [sys.executable, HERE / "converter_peers.py", name, folder, bench.output], prints_seconds=True
            ),
            copy=copy_of(bench, sorted(folder.rglob("*.distcp"))),
            ours=bench.ours("reshard", "--model", folder, bench.output),
        )
        row(f"{name}'s converter, from {stack}", cost["peer"])
        ratios = [times(cost["ours"], name, cost["peer"]), times(cost["ours"], "`cp`", cost["copy"])]
        row("`reshard --model` of that", cost["ours"], ", ".join(ratios))


def from_python(bench: Bench) -> None:
    bench.warm_gib = 5
    hf, twin = bench.folder / "hf", bench.folder / "twin"
    with_torch("llama_pair", hf, bench.folder / "megatron")
    shutil.copytree(hf, twin)

    def call(function: str) -> Command:
        return Command([*with_package(bench), HERE / "python_calls.py", function, hf], prints_seconds=True)

    cost = bench.medians(
        folders=bench.ours("diff", "--model", hf, twin),
        one=call("state_dict_with_folder"),
        both=call("state_dict_with_stream"),
    )
    row("`diff --model` of two exports", cost["folders"])
    for work, key in [
        ("`diff` of a state dict with its export", "one"),
        ("`assert_same_model` of it and a stream", "both"),
    ]:
        peer_row(f"From Python, {work}", cost[key], times(cost[key], "that", cost["folders"]))


def with_package(bench: Bench, *more_paths: Path) -> list[str | Path]:
    """The start of a command line that runs Python with the package and the binary of this checkout."""
    paths = os.pathsep.join(map(str, [HERE.parents[1] / "harness/python/kit", *more_paths]))
    settings = [f"PYTHONPATH={paths}", f"RESHARDCHECK_BIN={bench.binary}", f"TMPDIR={bench.output}"]
    return ["env", *settings, "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable]


def many_chunks(bench: Bench) -> None:
    dcp = bench.folder / "dcp"
    with_torch("many_chunks", dcp, "256", "1200")
    cost = bench.medians(torch=peer("read_dcp_metadata", dcp), ours=bench.ours("digest", dcp))
    ratio = times(cost["ours"], "torch's `read_metadata`", cost["torch"])
    row("`digest` of a DCP of 307,200 chunks", cost["ours"], ratio)


def scaling(bench: Bench, work: str, few: int, command: Callable[[int], Command]) -> None:
    cost = bench.medians(few=command(few), many=command(10 * few))
    row(work.format(f"{10 * few:,}"), cost["many"], times(cost["many"], f"{few:,}", cost["few"]))


def many_tensors(bench: Bench) -> None:
    def experts(count: int, seed: int) -> Path:
        return workloads.experts(bench.folder / f"experts-{count}-{seed}", count, seed)

    def diff(count: int) -> Command:
        return bench.ours("diff", experts(count, 0), experts(count, 1), exit_status=1)

    scaling(bench, "`diff` of {} tensors, all different", 9_000, diff)
    for layout in ("pp=8", "ep=8"):

        def generate(count: int, layout: str = layout) -> Command:
            return bench.ours(
                "generate", bench.output / "case", "--from", experts(count, 0), "--source", layout
            )

        scaling(bench, f"`generate --from` with `{layout}`, {{}} tensors", 3_000, generate)


def many_fragments(bench: Bench) -> None:
    template = HERE.parents[1] / "cases/cuts/single-rank"
    for tiling in (workloads.strips, workloads.bricks):

        def validate(count: int, tiling: workloads.Tiling = tiling) -> Command:
            case = bench.folder / f"{tiling.__name__}-{count}"
            return bench.ours("validate", workloads.tiled_case(case, template, *tiling(count)))

        scaling(bench, f"`validate` of {{}} {tiling.__name__}", 10_000, validate)


def corpus(bench: Bench) -> None:
    cost = bench.medians(
        default=bench.ours("run", "--scratch", bench.output),
        models=bench.ours("run", "--suite", "models", "--scratch", bench.output),
    )
    row("`run` of the default suites", cost["default"])
    row("`run --suite models`", cost["models"])


def staging(bench: Bench) -> None:
    def stage(source_format: str) -> Command:
        # The command declines each case once it is staged, and a run that judges nothing exits with 2.
        options = ["--suite", "models", "--source-format", source_format, "--scratch", str(bench.output)]
        return bench.ours("run", *options, "--", "sh", "-c", "exit 77", "{source}", "{output}", exit_status=2)

    costs = bench.medians(**{name: stage(name) for name in MODEL_FORMATS}).values()
    total = Cost(sum(cost.seconds for cost in costs), max(cost.mib for cost in costs))
    row(f"Making the `models` suite and staging it, once for each of {len(costs)} formats", total)


def warm(bench: Bench) -> None:
    def run(*flags: str) -> Command:
        cases = [
            "--suite",
            "models",
            "--filter",
            "*-hf-dp*-to-hf",
            "--source-format",
            "dcp",
            "--nest",
            "model",
        ]
        merger = [str(Path(sys.executable).with_name("accelerate")), "merge-weights", "{source}", "{output}"]
        return bench.ours("run", *cases, "--scratch", bench.output, *flags, "--", *merger)

    cost = bench.medians(cold=run(), warm=run("--warm"))
    peer_row("`run` of accelerate's merger on the FSDP model cases", cost["cold"])
    speed = cost["cold"].seconds / cost["warm"].seconds
    print(
        f"| The same with `--warm` | {cost['warm'].seconds:.2f} | | {speed:.1f} times as fast |", flush=True
    )


def under_pytest(bench: Bench) -> None:
    project, tools = bench.folder / "project", bench.folder / "tools"
    project.mkdir()
    subprocess.run([bench.binary, "init", "pytest"], cwd=project, check=True, stdout=subprocess.DEVNULL)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", tools, "pytest"], check=True)
    line = [*with_package(bench, tools, project), HERE / "pytest_share.py", project]
    command = Command(line, prints_seconds=True)
    cost = bench.medians(share=command)
    print(f"| pytest and the judge, for each case, without the function | {cost['share'].seconds:.4f} | | |")


GROUPS = [
    model,
    narrow,
    transposed,
    export,
    lora,
    converters,
    from_python,
    many_chunks,
    many_tensors,
    many_fragments,
    corpus,
    staging,
    warm,
    under_pytest,
]


def main() -> None:
    groups = {group.__name__: group for group in GROUPS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--folder", type=Path, default=Path("/dev/shm"), help="a RAM disk with 6 GiB free")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups, metavar="GROUP")
    arguments = parser.parse_args()
    print("| Work | Seconds | Peak MiB | Ratio |\n|---|---|---|---|")
    for name in arguments.only:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            groups[name](Bench(arguments.binary, Path(folder), arguments.rounds))


if __name__ == "__main__":
    main()
