"""One rank's pieces as a state dict for PyTorch Distributed Checkpoint (DCP)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItem, WriteItemType

from reshardcheck import Piece, Unsupported

from .boxes import AnyPiece, by_tensor, corner_in_payload, payload_of
from .torch_views import local_tensor


def state_dict(pieces: Sequence[AnyPiece], payload: Callable[[AnyPiece], Any]) -> dict[str, Any]:
    return {name: _entry(boxes, payload) for name, boxes in by_tensor(pieces).items()}


def _entry(pieces: list[AnyPiece], payload: Callable[[AnyPiece], Any]) -> Any:
    first = pieces[0]
    if len({piece.global_shape for piece in pieces}) > 1:
        raise Unsupported("a rank gives DCP one global shape for all its boxes of a tensor")
    if len(pieces) == 1:
        local = local_tensor(first, payload(first))
        return _checkpointable(local, pieces, [first.padding_before], [_stored_extent(first, local)])
    corners = [corner for corner in map(corner_in_payload, pieces) if corner is not None]
    if len(corners) == len(pieces) and len(set(map(payload_of, pieces))) == 1:
        starts = [
            tuple(map(sum, zip(corner, piece.padding_before))) for corner, piece in zip(corners, pieces)
        ]
        return _checkpointable(payload(first), pieces, starts, [piece.element_extent for piece in pieces])
    return SeparateBoxes.of(pieces, [local_tensor(piece, payload(piece)) for piece in pieces])


def _stored_extent(piece: Piece, local: Any) -> tuple[int, ...]:
    """A shard is as large as its tensor, so a payload of the wrong shape is a shard of the wrong shape."""
    if local.dim() != len(piece.local_shape):
        return tuple(local.shape)
    sizes = zip(local.shape, piece.padding_before, piece.padding_after)
    return tuple(max(0, size - before - after) for size, before, after in sizes)


def _checkpointable(local: Any, pieces: Sequence[Piece], starts: list[Any], sizes: list[Any]) -> Any:
    """DCP's CheckpointableTensor: a plain tensor, and where in it and in the whole each box is."""
    tensor = local.detach()  # Tensors that share a payload each need attributes of their own.
    tensor.global_shape = pieces[0].global_shape
    tensor.global_offsets = tuple(piece.element_offset for piece in pieces)
    tensor.local_offsets = tuple(starts)
    tensor.local_sizes = tuple(sizes)
    return tensor


class SeparateBoxes(torch.Tensor):
    """Boxes that are not slices of one local tensor, through the hooks that DTensor also uses."""

    boxes: list[tuple[Any, Any]]

    @classmethod
    def of(cls, pieces: Sequence[Piece], local_tensors: list[Any]) -> Any:
        if len({piece.element_offset for piece in pieces}) != len(pieces):
            raise Unsupported("DCP asks a rank for a box by its offset, and two of these have the same")
        if any(local.dim() != len(piece.local_shape) for piece, local in zip(pieces, local_tensors)):
            raise Unsupported("a box has as many axes as its tensor in DCP")
        tensor = torch.empty(()).expand(pieces[0].global_shape).as_subclass(cls)
        tensor.boxes = []
        for piece, local in zip(pieces, local_tensors):
            inside = zip(piece.padding_before, _stored_extent(piece, local))
            box = local[tuple(slice(start, start + size) for start, size in inside)]
            tensor.boxes.append((torch.Size(piece.element_offset), box))
        return tensor

    def __create_chunk_list__(self) -> list[Any]:
        return [ChunkStorageMetadata(offset, box.shape) for offset, box in self.boxes]

    def __create_write_items__(self, fqn: str, _: object) -> list[Any]:
        return [
            WriteItem(
                index=MetadataIndex(fqn, chunk.offsets),
                type=WriteItemType.SHARD,
                tensor_data=TensorWriteData(chunk, TensorProperties.create_from_tensor(box), self.shape),
            )
            for chunk, (_, box) in zip(self.__create_chunk_list__(), self.boxes)
        ]

    def __get_tensor_shard__(self, index: Any) -> Any:
        return dict(self.boxes)[index.offset]
