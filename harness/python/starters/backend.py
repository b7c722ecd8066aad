"""A small, slow, correct resharder. Put calls to your own in its place.

Check it with: reshardcheck run --python backend.py
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

from reshardcheck import Fragment, Job, Piece, Rejected, Unreadable

NAME = "my-resharder"
VERSION = "0.1.0"

Index = tuple[int, ...]
# A tensor as the bytes of each element. Bytes, because NaN != NaN and 0.0 == -0.0.
Elements = dict[Index, bytes]


def reshard(job: Job) -> None:
    try:
        by_tensor: dict[str, list[Fragment]] = {}
        for fragment in job.fragments:
            by_tensor.setdefault(fragment.logical_tensor_id, []).append(fragment)
        tensors = {name: assemble(name, fragments) for name, fragments in by_tensor.items()}
    except Unreadable as error:
        # The kit never rejects for you: a missing or short shard is unsupported until you say otherwise.
        raise Rejected(error, detail=error.detail) from None
    check_ties(job, tensors)

    for target in job.targets:
        name = target.logical_tensor_id
        if name not in tensors:
            raise Rejected(f"the source has no {name}")
        check_same_tensor(target, by_tensor[name][0])
        target.write(b"".join(tensors[name][index] for index in indices(target)))


def assemble(name: str, fragments: list[Fragment]) -> Elements:
    elements: Elements = {}
    replicas: dict[object, bytearray] = {}
    for fragment in fragments:
        check_same_tensor(fragment, fragments[0])
        if any(cut.stop > size for cut, size in zip(fragment.slices, fragment.global_shape)):
            raise Rejected(f"{fragment.fragment_id} reaches outside {name}")
        box = fragment.read()  # Also box.numpy() and box.torch().

        if fragment.replica_group_id is not None:
            group = (fragment.replica_group_id, fragment.element_offset, fragment.element_extent)
            if group in replicas:
                if replicas[group] != box.data:
                    raise Rejected(f"replicas of {name} disagree")
                continue
            replicas[group] = box.data

        for number, index in enumerate(indices(fragment)):
            if index in elements:
                raise Rejected(f"two fragments of {name} hold {list(index)}")
            elements[index] = bytes(box.data[number * box.item_size : (number + 1) * box.item_size])

    if len(elements) != math.prod(fragments[0].global_shape):
        raise Rejected(f"{name} has a gap")
    return elements


def check_same_tensor(piece: Piece, other: Piece) -> None:
    if (piece.dtype, piece.global_shape) != (other.dtype, other.global_shape):
        raise Rejected(f"the dtype or shape of {piece.logical_tensor_id} is in dispute")


def check_ties(job: Job, tensors: dict[str, Elements]) -> None:
    first_of_group: dict[str, Fragment] = {}
    for fragment in job.fragments:
        if fragment.tie_group_id is not None:
            first = first_of_group.setdefault(fragment.tie_group_id, fragment)
            check_same_tensor(fragment, first)
            if tensors[fragment.logical_tensor_id] != tensors[first.logical_tensor_id]:
                raise Rejected(
                    f"{fragment.logical_tensor_id} differs from {first.logical_tensor_id}, its tie"
                )


def indices(piece: Piece) -> Iterable[Index]:
    """Where in the whole tensor each element of the box is, in row-major order."""
    if 0 in piece.element_extent:
        return []
    return itertools.product(*(range(cut.start, cut.stop) for cut in piece.slices))
