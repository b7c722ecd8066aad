"""Writes a model that is in memory to a folder that the command can read, one tensor at a time."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ._tensor import DTYPES, Tensor

# A stream can be read only once, so each file starts with room for a header that is written last.
_HEADER_BYTES = 1 << 16
_LENGTH_BYTES = 8


def named_tensors(source: Any) -> Iterator[tuple[str, Any]]:
    """The names and tensors of a module, a mapping, or an iterable of pairs or of buckets of pairs."""
    if hasattr(source, "state_dict"):
        source = source.state_dict()
    if isinstance(source, Mapping):
        yield from source.items()
        return
    if isinstance(source, (str, bytes)) or not isinstance(source, Iterable) or hasattr(source, "shape"):
        raise TypeError(f"expected names with their tensors, and got a {type(source).__name__}")
    for item in source:
        if isinstance(item, (tuple, list)) and len(item) == 2 and isinstance(item[0], str):
            yield item[0], item[1]
        else:
            yield from named_tensors(item)


def with_mixtrals_names(stream: Any) -> Iterator[tuple[str, Any]]:
    """verl sends Mixtral's experts under Qwen's names. No saved model may have those, but a stream may."""
    for name, value in named_tensors(stream):
        for sent, saved in ("gate_proj", "w1"), ("down_proj", "w2"), ("up_proj", "w3"):
            name = re.sub(rf"\.mlp(\.experts\.\d+\.){sent}\.", rf".block_sparse_moe\g<1>{saved}.", name)
        yield name, value


def write_config(folder: Path, config: Any) -> None:
    """Writes a mapping, or a config of transformers."""
    fields = config if isinstance(config, Mapping) else config.to_dict()
    (folder / "config.json").write_text(json.dumps(dict(fields), default=str))


class Spool:
    """A folder of safetensors files that is being filled."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = 0
        self._file: BinaryIO | None = None
        self._entries: list[str] = []
        self._header_bytes = 0
        self._end = 0
        self.file_numbers: dict[str, int] = {}
        self.repeated: list[str] = []

    def fill(self, source: Any) -> None:
        """Each tensor is written before the next is asked for, because senders reuse their buffers."""
        try:
            for name, value in named_tensors(source):
                if name in self.file_numbers:
                    self.repeated.append(name)
                elif not (name.endswith("_extra_state") or value is None):
                    self._add(name, *_stored_form(name, value))
        finally:
            self._finish_file()
        names = [f"model-{number:05}-of-{self._files:05}.safetensors" for number in range(self._files + 1)]
        for number in range(1, self._files + 1):
            (self._folder / str(number)).rename(self._folder / names[number])
        weight_map = {name: names[number] for name, number in self.file_numbers.items()}
        (self._folder / "model.safetensors.index.json").write_text(
            json.dumps({"metadata": {}, "weight_map": weight_map})
        )

    def _add(self, name: str, dtype: str, shape: tuple[int, ...], data: memoryview) -> None:
        def entry() -> str:
            record = {"dtype": dtype, "shape": shape, "data_offsets": [self._end, self._end + data.nbytes]}
            return f"{json.dumps(name)}:{json.dumps(record)}"

        if len(entry()) + 2 > _HEADER_BYTES:
            raise ValueError(f"the name {name[:80]!r}... is too long")
        if self._file is None or self._header_bytes + len(entry()) + 1 > _HEADER_BYTES:
            self._finish_file()
            self._files += 1
            self._file = (self._folder / str(self._files)).open("wb")
            self._file.seek(_LENGTH_BYTES + _HEADER_BYTES)
        self._entries.append(entry())
        self._header_bytes += len(entry()) + 1
        self._file.write(data)
        self._end += data.nbytes
        self.file_numbers[name] = self._files

    def _finish_file(self) -> None:
        if self._file is not None:
            header = ("{" + ",".join(self._entries) + "}").ljust(_HEADER_BYTES)
            with self._file as file:
                file.seek(0)
                file.write(_HEADER_BYTES.to_bytes(_LENGTH_BYTES, "little") + header.encode())
        self._file, self._entries, self._header_bytes, self._end = None, [], 1, 0


def _stored_form(name: str, value: Any) -> tuple[str, tuple[int, ...], memoryview]:
    """The dtype and the shape as safetensors spells them, and the row-major bytes."""
    if isinstance(value, Tensor):
        dtype, shape, data = value.dtype, value.shape, memoryview(value.data)
    elif "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        dtype, shape, data = _of_torch(name, value)
    elif hasattr(value, "__array__"):
        import numpy

        array = numpy.asarray(value)
        flat = array.astype(array.dtype.newbyteorder("<"), copy=False).ravel()
        dtype, shape, data = array.dtype.name, array.shape, flat.view(numpy.uint8).data
    else:
        raise TypeError(f"{name!r} is a {type(value).__name__}, and no tensor")
    if dtype not in DTYPES:
        raise TypeError(f"{name!r} has the dtype {dtype}, which cannot be compared")
    if shape:
        shape = (*shape[:-1], shape[-1] * DTYPES[dtype].packing)
    return DTYPES[dtype].safetensors, shape, data


def _of_torch(name: str, value: Any) -> tuple[str, tuple[int, ...], memoryview]:
    import torch

    if value.is_meta:
        raise ValueError(f"{name!r} is on the meta device, and so has no values")
    # Gathering a DTensor is a collective call, so every rank must come here.
    whole = value.detach().full_tensor() if hasattr(value, "full_tensor") else value.detach()
    dense = whole.cpu().resolve_conj().resolve_neg().contiguous()
    flat = dense.as_strided((dense.numel(),), (1,))
    return str(whole.dtype).removeprefix("torch."), tuple(whole.shape), flat.view(torch.uint8).numpy().data
