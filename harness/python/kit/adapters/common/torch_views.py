"""Payloads as torch tensors. A view becomes strides on the same memory, for the library to honour."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from reshardcheck import Piece, Target

from .boxes import has_view, payload_of


def local_tensor(piece: Piece, payload: Any) -> Any:
    """The local box, padding included. Without a view it is the payload, of whatever shape that is."""
    if not has_view(piece):
        return payload
    offset = 0 if 0 in piece.local_shape else piece.payload_offset
    return payload.as_strided(piece.local_shape, piece.payload_strides, offset)


class TargetBuffers:
    """The poisoned payloads of some targets, for a library to load into."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self._targets = {payload_of(target): target for target in targets}
        self.payloads = {key: target.payload_buffer().torch() for key, target in self._targets.items()}

    def payload(self, target: Target) -> Any:
        return self.payloads[payload_of(target)]

    def write(self) -> None:
        for key, target in self._targets.items():
            target.write_payload(self.payloads[key])
