"""Writes the benchmark's inputs."""

import hashlib
import itertools
import json
import math
import random
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

MIB = 1 << 20
SIDE = 4096
Run = tuple[int, int, int]  # row, first column, length
Tiling = Callable[[int], tuple[list[int], Iterator[Run]]]


def safetensors_header(dtype: str, width: int, shapes: dict[str, list[int]]) -> bytes:
    ends = list(itertools.accumulate(width * math.prod(shape) for shape in shapes.values()))
    entries = {
        name: {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
        for (name, shape), start, end in zip(shapes.items(), [0, *ends], ends, strict=False)
    }
    text = json.dumps(entries).encode()
    return len(text).to_bytes(8, "little") + text


def bf16_case(binary: str, case: Path, shapes: dict[str, list[int]], *layout: str) -> Path:
    """A case of random bfloat16 tensors, cut by `generate --from`."""
    whole = case.with_suffix(".safetensors")
    values = random.Random(0)
    with whole.open("wb") as file:
        file.write(safetensors_header("BF16", 2, shapes))
        for _ in range(2 * sum(map(math.prod, shapes.values())) // MIB):
            file.write(values.randbytes(MIB))
    subprocess.run(
        [binary, "generate", case, "--from", whole, *layout], check=True, stdout=subprocess.DEVNULL
    )
    whole.unlink()
    return case


def matrices(mib: int) -> dict[str, list[int]]:
    return {f"layers.{number:03}.weight": [SIDE, SIDE] for number in range(mib // 32)}


def model(binary: str, case: Path, mib: int) -> Path:
    """32 MiB matrices on 8 ranks, by rows and by columns in turn."""
    return bf16_case(binary, case, matrices(mib), "--source", "tp=8", "--cut", "*[13579].weight=1")


def staged_llama(binary: str, folder: Path, source: str, *staging: str) -> Path:
    """A float32 Llama of 1 GiB, as a training stack saves it."""
    sizes = {"num_hidden_layers": 3, "hidden_size": 2048, "intermediate_size": 5632, "vocab_size": 32000}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 4}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", **sizes, **heads}))
    generate = ["generate", "case", "--config", "config.json", "--keep-sizes", "--source", source]
    subprocess.run([binary, *generate], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    # The command declines the case once it is staged, so the run ends with status 2.
    run = [
        "run",
        "--cases",
        "case",
        *staging,
        "--keep",
        "kept",
        "--",
        "sh",
        "-c",
        "exit 77",
        "{source}",
        "{output}",
    ]
    subprocess.run([binary, *run], cwd=folder, check=False, capture_output=True)
    shutil.rmtree(folder / "case")
    return folder / "kept/case/source"


def experts(folder: Path, count: int, seed: int) -> Path:
    """A Hugging Face folder of `count` small matrices, 256 experts to a layer and 600 tensors to a file."""
    if folder.exists():
        return folder
    folder.mkdir()
    every_name = (
        f"model.layers.{layer}.mlp.experts.{expert}.{kind}_proj.weight"
        for layer in itertools.count()
        for expert in range(256)
        for kind in ("gate", "up", "down")
    )
    files = count // 600
    values = random.Random(seed)
    weight_map: dict[str, str] = {}
    for number in range(1, files + 1):
        file = f"model-{number:05}-of-{files:05}.safetensors"
        shapes = {name: [4, 8] for name in itertools.islice(every_name, 600)}
        (folder / file).write_bytes(safetensors_header("BF16", 2, shapes) + values.randbytes(600 * 64))
        weight_map |= dict.fromkeys(shapes, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


def strips(count: int) -> tuple[list[int], Iterator[Run]]:
    return [1, 4 * count], ((0, start, 4) for start in range(0, 4 * count, 4))


def bricks(count: int) -> tuple[list[int], Iterator[Run]]:
    """Rows whose joints fall at random, so that the boxes form no grid."""
    rows, chance = math.isqrt(count), random.Random(0)

    def courses() -> Iterator[Run]:
        for row in range(rows):
            joints = sorted({0, 8 * rows, *chance.sample(range(1, 8 * rows), rows - 1)})
            yield from ((row, start, end - start) for start, end in itertools.pairwise(joints))

    return [rows, 8 * rows], courses()


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def tiled_case(case: Path, template: Path, shape: list[int], runs: Iterator[Run]) -> Path:
    """A uint8 matrix in many fragments over 8 files. Other fields are those of the `template` case."""
    document = json.loads((template / "case.json").read_text())
    whole = random.Random(0).randbytes(math.prod(shape))
    common = document["fragments"][0] | {"dtype": "uint8", "global_shape": shape}
    del common["payload_file"], common["payload_key"]
    files: dict[str, dict[str, bytes]] = {}
    records, fragments = [], []
    for number, (row, start, length) in enumerate(runs):
        key, file = f"{number:07}", f"rank-{number % 8}.safetensors"
        data = whole[row * shape[1] + start : row * shape[1] + start + length]
        files.setdefault(file, {})[key] = data
        place = {"element_offset": [row, start], "element_extent": [1, length], "local_shape": [1, length]}
        records.append(common | place | {"fragment_id": key, "fragment_digest": digest(data)})
        fragments.append(records[-1] | {"payload_file": file, "payload_key": key})
    case.mkdir()
    for file, payloads in files.items():
        header = safetensors_header("U8", 1, {key: [1, len(data)] for key, data in payloads.items()})
        (case / file).write_bytes(header + b"".join(payloads.values()))
    (oracle,) = document["oracles"]
    oracle |= {"dtype": "uint8", "shape": shape, "sha256": digest(whole)}
    header = safetensors_header("U8", 1, {oracle["payload_key"]: shape})
    (case / document["oracle_file"]).write_bytes(header + whole)
    manifest = digest(json.dumps(records, sort_keys=True, separators=(",", ":")).encode())
    document |= {"case_id": case.name, "fragments": fragments, "expected_manifest_digest": manifest}
    (case / "case.json").write_text(json.dumps(document))
    return case
