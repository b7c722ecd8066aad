"""Holds the files that one job has opened, and the tensors that it has still to write."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ._errors import Unsupported
from ._safetensors import TensorFile
from ._tensor import Tensor, byte_count

# This differs from the byte in the corpus's padding, or an unwritten element would be diagnosed as a leak.
POISON = 0xCD
_ALWAYS_ALLOWED_BYTES = 256 << 20
_GROWTH_ALLOWED = 4


class Write(NamedTuple):
    target_index: int
    is_payload: bool
    tensor: Tensor


class Storage:
    def __init__(self, source: Path) -> None:
        self.source = source
        self.writes: list[Write] = []
        self._files: dict[str, TensorFile] = {}

    def file(self, name: str) -> TensorFile:
        if name not in self._files:
            self._files[name] = TensorFile(self.source, name)
        return self._files[name]

    def allocate(self, dtype: str, shape: tuple[int, ...], fill: int = 0) -> Tensor:
        """Allocates a tensor of a declared size, unless a damaged record has made that size absurd."""
        size = byte_count(dtype, shape)
        if size > _ALWAYS_ALLOWED_BYTES and size > _GROWTH_ALLOWED * self._source_bytes:
            raise Unsupported(f"{dtype} {list(shape)} takes {size} bytes, far more than the source holds")
        return Tensor(dtype, shape, bytearray([fill]) * size)

    @cached_property
    def _source_bytes(self) -> int:
        return sum(path.lstat().st_size for path in self.source.iterdir())
