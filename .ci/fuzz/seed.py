"""Fills corpus/TARGET with starting inputs, taken from the project's own cases and fixtures."""

import hashlib
import json
import re
import struct
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LARGEST = 65536
# A fixture seeds the first target whose pattern one of its files has.
READERS = {
    "dcp": r"\.distcp$",
    "universal": r"/zero/",
    "zero": r"_optim_states\.pt$",
    "megatron": r"/mp_rank_",
    "meta": r"^consolidated\.",
    "per_rank": r"_rank_?\d+\.",
}


def add(target: str, data: bytes) -> None:
    if len(data) <= LARGEST:
        folder = HERE / "corpus" / target
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


def compact(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def add_case(path: Path) -> None:
    case = json.loads(path.read_bytes())
    add("case", compact(case))
    if "target" in case:
        job = {key: case[key] for key in ("schema_version", "world_size", "fragments", "target")}
        job |= {"schema_id": "reshardcheck.job", "manifest_digest": case["expected_manifest_digest"]}
        add("job", compact(job))
    add("safetensors_header", min(path.parent.glob("*.safetensors")).read_bytes())


def without_crcs(data: bytes) -> bytes:
    """Zeros are what PyTorch writes with CRCs off. They let a changed byte get past the check."""
    for header in re.finditer(rb"PK\x01\x02.{12}(.{4})", data, re.DOTALL):
        data = data.replace(header[1], bytes(4))
    return data


def add_folder(target: str, files: dict[str, bytes]) -> None:
    """In the form that folder.rs reads."""
    named = (name.encode() + b"\n" + without_crcs(data) for name, data in sorted(files.items()))
    add(target, b"\n--file--".join(named))


def add_fixture(checkpoint: Path) -> None:
    paths = (path for path in checkpoint.rglob("*") if path.is_file())
    files = {path.relative_to(checkpoint).as_posix(): path.read_bytes() for path in paths}
    for target, pattern in READERS.items():
        if any(re.search(pattern, name) for name in files):
            add_folder(target, files)
            return
    add_folder("weights", files)


def add_vllm() -> None:
    """A shard for each of two ranks, with its config."""
    shapes = {"model.embed_tokens.weight": [32, 4], "model.layers.0.self_attn.qkv_proj.weight": [6, 4]}
    header, end = {}, 0
    for name, (rows, columns) in shapes.items():
        header[name] = {"dtype": "U8", "shape": [rows, columns], "data_offsets": [end, end + rows * columns]}
        end += rows * columns
    shard = len(compact(header)).to_bytes(8, "little") + compact(header) + bytes(end)
    config = {"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 4, "num_attention_heads": 2}
    config |= {"intermediate_size": 4, "vocab_size": 8}
    files = {f"model-rank-{rank}-part-0.safetensors": shard for rank in range(2)}
    add_folder("vllm", files | {"config.json": compact(config)})


def gguf_file(counts: dict[str, int], tensor: str, stored_type: int) -> bytes:
    """Returns a file with these counts, a string, an array, and a tensor of one row."""

    def text(string: str) -> bytes:
        return struct.pack("<Q", len(string)) + string.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, 1, len(counts) + 2)
    header += text("general.architecture") + struct.pack("<I", 8) + text("llama")
    header += text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 1) + text("a")
    header += b"".join(text(key) + struct.pack("<II", 4, count) for key, count in counts.items())
    header += text(tensor) + struct.pack("<IQQIQ", 2, 32, 1, stored_type, 0)
    return header + bytes(-len(header) % 32 + 128)


def add_gguf() -> None:
    """Adds a single file, and a set of two."""
    add_folder("gguf", {"model.gguf": gguf_file({"general.alignment": 32}, "token_embd.weight", 8)})
    first = gguf_file({"split.no": 0, "split.count": 2, "split.tensors.count": 2}, "rope_freqs.weight", 0)
    second = gguf_file({"split.no": 1, "split.count": 2}, "output.weight", 2)
    add_folder("gguf", {"m-00001-of-00002.gguf": first, "m-00002-of-00002.gguf": second})


def main() -> None:
    for path in ROOT.glob("cases/*/*/case.json"):
        add_case(path)
    for checkpoint in ROOT.glob("harness/formats/tests/fixtures/*/checkpoint"):
        add_fixture(checkpoint)
    add_vllm()
    add_gguf()
    add("baseline", b'# note\r\nsome-case wrong # why\r\n"odd id" unsupported\r\n@seen 0123abcd\r\n')
    add("worker_reply", compact({"protocol": 1, "name": "backend", "version": "1"}))
    add("worker_reply", compact({"id": 1, "status": "rejected", "message": "m", "code": "c", "detail": "d"}))


if __name__ == "__main__":
    main()
