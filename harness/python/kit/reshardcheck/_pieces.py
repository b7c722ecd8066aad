"""Defines a job's fragments and targets, which are regions of tensors, and reads and writes them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from ._errors import Unreadable
from ._storage import POISON, Storage, Write
from ._strides import Window
from ._tensor import Tensor, snapshot


@dataclass(frozen=True, eq=False)
class Piece:
    """One region of one logical tensor, and the stored tensor (the payload) that holds it."""

    logical_tensor_id: str
    dtype: str
    global_shape: tuple[int, ...]
    element_offset: tuple[int, ...]
    element_extent: tuple[int, ...]
    local_shape: tuple[int, ...]
    padding_before: tuple[int, ...]
    padding_after: tuple[int, ...]
    payload_file: str
    payload_key: str
    # These give the record's view. A record without one has its local region in row-major order.
    payload_shape: tuple[int, ...]
    payload_offset: int
    payload_strides: tuple[int, ...]
    topology_coordinates: dict[str, int]
    rank: int
    record: dict[str, Any] = field(repr=False)
    _storage: Storage = field(repr=False)

    @property
    def slices(self) -> tuple[slice, ...]:
        """The region as an index into the whole tensor."""
        return tuple(
            slice(start, start + size) for start, size in zip(self.element_offset, self.element_extent)
        )

    def _window(self) -> Window:
        """The positions of the region's elements in the payload."""
        place = f"{self.payload_key!r} in {self.payload_file}"
        axes = zip(self.padding_before, self.element_extent, self.local_shape)
        if any(before + extent > local for before, extent, local in axes):
            raise Unreadable(f"the region is larger than {place}", detail="padding_shape_mismatch")
        skipped = sum(before * stride for before, stride in zip(self.padding_before, self.payload_strides))
        window = Window(self.payload_offset + skipped, self.element_extent, self.payload_strides)
        if window.span.stop > math.prod(self.payload_shape):
            raise Unreadable(f"a view reaches outside {place}", detail="view_out_of_bounds")
        return window


@dataclass(frozen=True, eq=False)
class Fragment(Piece):
    """A piece of the source."""

    fragment_id: str
    tie_group_id: str | None
    replica_group_id: str | None
    replica_index: int
    replica_count: int

    def read(self) -> Tensor:
        """Returns a copy of the region, with padding and view resolved."""
        window = self._window()
        file = self._storage.file(self.payload_file)
        payload = file.entry(self.payload_key)
        place = f"{self.payload_key!r} in {self.payload_file}"
        if payload.shape != self.payload_shape:
            problem = f"{place} has shape {list(payload.shape)}, not {list(self.payload_shape)}"
            raise Unreadable(problem, detail="payload_shape_mismatch")
        if payload.dtype != self.dtype:
            raise Unreadable(f"{place} is {payload.dtype}, not {self.dtype}", detail="payload_dtype_mismatch")
        region = self._storage.allocate(self.dtype, self.element_extent)
        # Only the region's span is read, since thousands of fragments may share one flat payload.
        window._replace(start=0).gather(file.read_span(self.payload_key, window.span), region)
        return region

    def read_payload(self) -> Tensor:
        """Returns a copy of the payload as the file has it, whatever shape and dtype the record gives."""
        return self._storage.file(self.payload_file).read(self.payload_key)


@dataclass(frozen=True, eq=False)
class Target(Piece):
    """A piece that the backend must write."""

    _index: int = field(repr=False)
    _sharing_payload: list[Target] = field(repr=False)

    def buffer(self) -> Tensor:
        """Returns a region to fill and then `write`. It holds bytes 0xCD, so a missed element shows."""
        return self._storage.allocate(self.dtype, self.element_extent, POISON)

    def write(self, data: Any) -> None:
        """Takes a copy of the region: a `Tensor`, a torch tensor, a NumPy array or bytes."""
        self._storage.writes.append(
            Write(self._index, False, snapshot(data, self.dtype, self.element_extent))
        )

    def payload_buffer(self) -> Tensor:
        """Returns a payload to fill and then `write_payload`. Its regions hold 0xCD and its padding 0."""
        payload = self._storage.allocate(self.dtype, self.payload_shape)
        for target in self._sharing_payload:
            target._window().scatter(target.buffer(), payload)
        return payload

    def write_payload(self, data: Any) -> None:
        """Takes a copy of the whole payload, with its padding and any other regions in it."""
        self._storage.writes.append(Write(self._index, True, snapshot(data, self.dtype, self.payload_shape)))
