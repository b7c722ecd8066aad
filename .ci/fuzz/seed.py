"""Fills corpus/TARGET with starting inputs, taken from the project's own cases and fixtures."""

import hashlib
import io
import json
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LARGEST = 16384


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


def add_zip(data: bytes) -> None:
    add("zip", data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if not archive.infolist()[0].CRC:
            return
        add("pickle", archive.read(archive.namelist()[0]))
        # Zeros are what PyTorch writes with CRCs off. They let a changed byte get past the check.
        for entry in archive.infolist():
            data = data.replace(entry.CRC.to_bytes(4, "little"), bytes(4))
    add("zip", data)


def main() -> None:
    for path in ROOT.glob("cases/*/*/case.json"):
        add_case(path)
    for path in (ROOT / "harness/native/tests/fixtures").rglob("*"):
        if path.name == ".metadata":
            add("pickle", path.read_bytes())
        elif path.suffix == ".safetensors":
            add("safetensors_header", path.read_bytes())
        elif path.suffix != ".distcp" and zipfile.is_zipfile(path):
            add_zip(path.read_bytes())
    add("baseline", b'# note\r\nsome-case wrong # why\r\n"odd id" unsupported\r\n@seen 0123abcd\r\n')
    add("worker_reply", compact({"protocol": 1, "name": "backend", "version": "1"}))
    add("worker_reply", compact({"id": 1, "status": "rejected", "message": "m", "code": "c", "detail": "d"}))


if __name__ == "__main__":
    main()
