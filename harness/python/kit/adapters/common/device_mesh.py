"""Finds the DTensor mesh and placements that give a set of pieces."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from reshardcheck import Piece, Unsupported

from .boxes import by_rank, by_tensor, corner_in_payload, element_count, payload_of, require_no_padding


class Cut(NamedTuple):
    """`Shard(dim)`, or with a split factor `_StridedShard`. In its place, None is `Replicate()`."""

    dim: int
    split_factor: int | None = None


class MeshLayout(NamedTuple):
    shape: tuple[int, ...]
    placements: dict[str, list[Cut | None]]


def find_layout(pieces: Sequence[Piece], hint: Any, world_size: int) -> MeshLayout:
    require_no_padding(pieces, "a DTensor")
    is_mesh = hint is not None and hint["kind"] == "mesh"
    shape = tuple(axis["size"] for axis in hint["axes"]) if is_mesh else (world_size,)
    placements = {}
    for name, boxes in by_tensor(pieces).items():
        candidates: list[list[Cut | None]]
        if is_mesh and name in hint["tensors"]:
            candidates = [[_cut(placement) for placement in hint["tensors"][name]["placements"]]]
        else:
            cuts_of_one_axis = [None, *map(Cut, range(len(boxes[0].global_shape)))]
            candidates = [[cut] for cut in cuts_of_one_axis]
        for cuts in candidates:
            if len(cuts) == len(shape) and math.prod(shape) == world_size and _gives(shape, cuts, boxes):
                placements[name] = cuts
                break
        else:
            raise Unsupported("a DTensor has no offsets, and no placements give these boxes")
    return MeshLayout(shape, placements)


def _cut(placement: Any) -> Cut | None:
    """The nearest placement. Whether it gives the same boxes is tested afterwards."""
    return Cut(placement["dim"], placement.get("split_factor")) if "dim" in placement else None


def _chunk(indices: Sequence[int], count: int, number: int) -> Sequence[int]:
    length = -(-len(indices) // count)
    return indices[number * length : (number + 1) * length]


def _gives(mesh_shape: tuple[int, ...], cuts: list[Cut | None], boxes: list[Piece]) -> bool:
    coordinates = itertools.product(*map(range, mesh_shape))
    for coordinate, held in zip(coordinates, by_rank(boxes, math.prod(mesh_shape))):
        kept: list[Sequence[int]] = [range(size) for size in boxes[0].global_shape]
        for cut, size, position in zip(cuts, mesh_shape, coordinate):
            if cut is None:
                continue
            if cut.dim >= len(kept):
                return False
            factor = cut.split_factor or 1
            parts = [_chunk(_chunk(kept[cut.dim], factor, part), size, position) for part in range(factor)]
            kept[cut.dim] = parts[0] if factor == 1 else [index for part in parts for index in part]
        if not _is_local_tensor(held, kept):
            return False
    return True


def _is_local_tensor(held: list[Piece], kept: list[Sequence[int]]) -> bool:
    """Whether a rank's pieces are one tensor with the indices `kept` along each axis."""
    shape = tuple(map(len, kept))
    if len(set(map(payload_of, held))) != 1 or sum(map(element_count, held)) != math.prod(shape):
        return False
    if shape != (held[0].local_shape if len(held) == 1 else held[0].payload_shape):
        return False
    for piece in filter(element_count, held):
        corner = (0,) * len(shape) if len(held) == 1 else corner_in_payload(piece)
        if corner is None:
            return False
        for indices, start, cut in zip(kept, corner, piece.slices):
            if list(indices[start : start + cut.stop - cut.start]) != list(range(cut.start, cut.stop)):
                return False
    return True
