"""Questions about how pieces are arranged."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from reshardcheck import Job, Piece, Unsupported

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
AnyPiece = TypeVar("AnyPiece", bound=Piece)


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_tensor(pieces: Iterable[AnyPiece]) -> dict[str, list[AnyPiece]]:
    """Tensors in name order, and the pieces of each by rank and then as they are stored."""
    ordered = sorted(pieces, key=lambda p: (p.logical_tensor_id, p.rank, payload_of(p), p.payload_offset))
    return group_by(ordered, lambda piece: piece.logical_tensor_id)


def by_rank(pieces: Sequence[AnyPiece], world_size: int) -> list[list[AnyPiece]]:
    groups = group_by(pieces, lambda piece: piece.rank)
    if max(groups, default=0) >= world_size:
        raise Unsupported("a piece is on a rank outside the world")
    return [groups.get(rank, []) for rank in range(world_size)]


def payload_of(piece: Piece) -> tuple[str, str]:
    return piece.payload_file, piece.payload_key


def box_of(piece: Piece) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return piece.element_offset, piece.element_extent


def element_count(piece: Piece) -> int:
    return math.prod(piece.element_extent)


def has_view(piece: Piece) -> bool:
    return piece.record.get("view") is not None


def is_padded(piece: Piece) -> bool:
    return piece.local_shape != piece.element_extent


def is_whole(piece: Piece) -> bool:
    return piece.element_extent == piece.global_shape and not any(piece.element_offset)


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flat_index(index: Sequence[int], strides: Sequence[int]) -> int:
    return sum(position * stride for position, stride in zip(index, strides))


def corner_in_payload(piece: Piece) -> tuple[int, ...] | None:
    """Where the local box starts in its payload, if plain slicing gives it."""
    shape, strides = piece.payload_shape, row_major(piece.payload_shape)
    if len(shape) != len(piece.local_shape) or 0 in shape:
        return None
    corner = tuple(piece.payload_offset // stride % size for size, stride in zip(shape, strides))
    for axis, length in enumerate(piece.local_shape):
        if corner[axis] + length > shape[axis] or (
            length > 1 and piece.payload_strides[axis] != strides[axis]
        ):
            return None
    return corner


def cut_axis(pieces: Sequence[Piece]) -> int | None:
    """The axis along which the pieces, joined in the order given, make their tensor."""
    shape = pieces[0].global_shape
    for axis in range(len(shape)):
        start = 0
        for piece in pieces:
            length = piece.element_extent[axis]
            offset = tuple(start if other == axis else 0 for other in range(len(shape)))
            extent = (*shape[:axis], length, *shape[axis + 1 :])
            # Where an empty piece is said to be makes no difference.
            if piece.element_extent != extent or (length and piece.element_offset != offset):
                break
            start += length
        else:
            if start == shape[axis]:
                return axis
    return None


def grid_of(pieces: Sequence[Piece]) -> tuple[int, ...] | None:
    """The number of cells along each axis, if the pieces are equal cells of a grid. Some may be missing."""
    shape, cell = pieces[0].global_shape, pieces[0].element_extent
    if 0 in cell or any(piece.element_extent != cell for piece in pieces):
        return None
    corners = [shape, *(piece.element_offset for piece in pieces)]
    if any(position % length for corner in corners for position, length in zip(corner, cell)):
        return None
    return tuple(size // length for size, length in zip(shape, cell))


def fills_its_bounds(pieces: Sequence[Piece]) -> bool:
    """Whether boxes that do not overlap leave no hole between the origin and their furthest ends."""
    boxes = {box_of(piece): piece for piece in pieces if element_count(piece)}.values()
    ends = [max(cut.stop for cut in cuts) for cuts in zip(*(piece.slices for piece in boxes))]
    return not boxes or sum(map(element_count, boxes)) == math.prod(ends)


def is_merge(job: Job) -> bool:
    """Whether the target is each tensor once, whole and plain, under its own name in one file."""
    plain = all(is_whole(t) and not is_padded(t) and not has_view(t) for t in job.targets)
    named = all(target.payload_key == target.logical_tensor_id for target in job.targets)
    return plain and named and len({target.payload_file for target in job.targets}) == 1


def require_no_padding(pieces: Iterable[Piece], holder: str) -> None:
    if any(map(is_padded, pieces)):
        raise Unsupported(f"{holder} has no padding")


def require_one_box_per_rank(pieces: Sequence[Piece], holder: str) -> None:
    if len({(piece.logical_tensor_id, piece.rank) for piece in pieces}) != len(pieces):
        raise Unsupported(f"{holder} is one box on each rank")
