"""Reads and writes safetensors files with the standard library."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ._errors import Unreadable
from ._tensor import DTYPES, Tensor, byte_count

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # The limit of the safetensors library.
_DTYPE_NAMES = {dtype.safetensors: name for name, dtype in DTYPES.items()}


class Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int


def plain_path(folder: Path, name: str) -> Path:
    if name in ("", ".", "..") or any(character in name for character in "/\\\0"):
        raise Unreadable(f"{name!r} is not a plain file name", detail="path_traversal")
    return folder / name


class TensorFile:
    """A shard file. Its header is held to the file's length before any of it is believed."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = plain_path(folder, name)
        try:
            status = os.lstat(self.path)
        except (OSError, ValueError):
            raise self._fault("missing_shard", "is missing") from None
        if stat.S_ISLNK(status.st_mode):
            raise self._fault("source_symlink", "is a symbolic link")
        # Opening a FIFO would wait for ever.
        if not stat.S_ISREG(status.st_mode):
            raise self._fault("source_special_file", "is not a regular file")
        self.entries = self._read_header(status.st_size)

    def entry(self, key: str) -> Entry:
        if key not in self.entries:
            raise self._fault("payload_key_missing", f"has no tensor {key!r}")
        return self.entries[key]

    def read(self, key: str) -> Tensor:
        entry = self.entry(key)
        return Tensor(entry.dtype, entry.shape, self._read_bytes(key, entry.start, entry.end - entry.start))

    def read_span(self, key: str, span: range) -> Tensor:
        """Reads consecutive elements of a tensor, as a vector."""
        entry = self.entry(key)
        width = DTYPES[entry.dtype].size
        data = self._read_bytes(key, entry.start + span.start * width, len(span) * width)
        return Tensor(entry.dtype, (len(span),), data)

    def _read_bytes(self, key: str, start: int, length: int) -> bytearray:
        data = bytearray(length)
        with self.path.open("rb") as file:
            file.seek(start)
            if file.readinto(data) != length:
                raise self._fault("truncated_shard", f"ends inside {key!r}")
        return data

    def _read_header(self, file_size: int) -> dict[str, Entry]:
        with self.path.open("rb") as file:
            header_size = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            end = _LENGTH_BYTES + header_size
            if header_size > _MAX_HEADER_BYTES:
                raise self._fault("shard_malformed", f"declares a header of {header_size} bytes")
            if end > file_size:
                raise self._fault("truncated_shard", "ends inside its header")
            text = file.read(header_size)
        try:
            header = json.loads(text.decode(), object_pairs_hook=without_repeats)
            entries = {key: _entry(value, end) for key, value in header.items() if key != "__metadata__"}
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise self._fault("shard_malformed", "has no valid safetensors header") from None
        for entry in sorted(entries.values(), key=lambda entry: (entry.start, entry.end)):
            if entry.start != end:
                raise self._fault("shard_malformed", "has tensors that overlap or leave a hole")
            end = entry.end
        if end != file_size:
            detail = "truncated_shard" if end > file_size else "shard_malformed"
            raise self._fault(detail, f"has {file_size} bytes, and its header declares {end}")
        return entries

    def _fault(self, detail: str, problem: str) -> Unreadable:
        return Unreadable(f"{self.path.name} {problem}", detail=detail)


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object's pairs, kept as a list because a dict would hide a repeated key."""
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise ValueError("a key is repeated")
    return fields


def _entry(record: Any, data_start: int) -> Entry:
    dtype, shape, (start, end) = _DTYPE_NAMES[record["dtype"]], tuple(record["shape"]), record["data_offsets"]
    if any(type(number) is not int or number < 0 for number in (*shape, start, end)):
        raise ValueError("not a size")
    if (packing := DTYPES[dtype].packing) > 1:
        if not shape or shape[-1] % packing:
            raise ValueError("a row ends inside a byte")
        shape = (*shape[:-1], shape[-1] // packing)
    if end - start != byte_count(dtype, shape):
        raise ValueError("the offsets contradict the shape")
    return Entry(dtype, shape, data_start + start, data_start + end)


def _header_shape(tensor: Tensor) -> tuple[int, ...]:
    packing = DTYPES[tensor.dtype].packing
    if packing == 1:
        return tensor.shape
    *outer, last = tensor.shape or (1,)
    return (*outer, last * packing)


def write_file(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # The widest dtypes go first, so that every tensor is aligned.
    keys = sorted(tensors, key=lambda key: (-tensors[key].item_size, key))
    # transformers refuses a file that does not name its framework.
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for key in keys:
        tensor = tensors[key]
        start, end = end, end + len(tensor.data)
        dtype = DTYPES[tensor.dtype].safetensors
        header[key] = {"dtype": dtype, "shape": _header_shape(tensor), "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        for key in keys:
            file.write(tensors[key].data)
