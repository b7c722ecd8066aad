"""A small, correct resharder. Put calls to your own in its place.

Check it with: reshardcheck run --python backend.py
"""

from __future__ import annotations

import math

from reshardcheck import Fragment, Job, Piece, Rejected, Tensor, Unreadable

NAME = "my-resharder"
VERSION = "0.1.0"


def reshard(job: Job) -> None:
    by_tensor: dict[str, list[Fragment]] = {}
    try:
        for fragment in job.fragments:
            by_tensor.setdefault(fragment.logical_tensor_id, []).append(fragment)
        tensors = {name: assemble(name, fragments) for name, fragments in by_tensor.items()}
    except Unreadable as error:
        # The kit never rejects for you: a missing or short shard is unsupported until you say otherwise.
        raise Rejected(error, detail=error.detail) from None
    check_ties(job, tensors)

    for target in job.targets:
        if target.logical_tensor_id not in tensors:
            raise Rejected(f"the source has no {target.logical_tensor_id}")
        whole = tensors[target.logical_tensor_id]
        check_fits(target, whole.dtype, whole.shape)
        target.write(b"".join(whole.data[run] for run in runs(target, whole.item_size)))


def assemble(name: str, fragments: list[Fragment]) -> Tensor:
    """The whole tensor. It is handled as bytes, because NaN != NaN and 0.0 == -0.0."""
    first = fragments[0]
    for fragment in fragments:
        check_fits(fragment, first.dtype, first.global_shape)
    regions = read_without_replicas(name, fragments)
    width = regions[0][1].item_size
    size = math.prod(first.global_shape) * width
    if sum(len(region.data) for _, region in regions) < size:
        raise Rejected(f"{name} has a gap")

    data = bytearray(size)
    is_filled = bytearray(size)
    for fragment, region in regions:
        done = 0
        for run in runs(fragment, width):
            if 1 in is_filled[run]:
                raise Rejected(f"two fragments of {name} overlap")
            length = run.stop - run.start
            data[run] = region.data[done : done + length]
            is_filled[run] = b"\1" * length
            done += length
    return Tensor(first.dtype, first.global_shape, data)


def read_without_replicas(name: str, fragments: list[Fragment]) -> list[tuple[Fragment, Tensor]]:
    regions = []
    first_replicas: dict[object, Tensor] = {}
    for fragment in fragments:
        region = fragment.read()  # Also region.numpy() and region.torch().
        if fragment.replica_group_id is not None:
            group = (fragment.replica_group_id, fragment.element_offset, fragment.element_extent)
            if group in first_replicas:
                if first_replicas[group] != region:
                    raise Rejected(f"replicas of {name} disagree")
                continue
            first_replicas[group] = region
        regions.append((fragment, region))
    return regions


def check_fits(piece: Piece, dtype: str, shape: tuple[int, ...]) -> None:
    if piece.dtype != dtype or piece.global_shape != shape:
        raise Rejected(f"the dtype or shape of {piece.logical_tensor_id} is in dispute")
    if any(cut.stop > size for cut, size in zip(piece.slices, shape)):
        raise Rejected(f"a piece reaches outside {piece.logical_tensor_id}")


def check_ties(job: Job, tensors: dict[str, Tensor]) -> None:
    first_of_group: dict[str, str] = {}
    for fragment in job.fragments:
        if fragment.tie_group_id is not None:
            name = fragment.logical_tensor_id
            first = first_of_group.setdefault(fragment.tie_group_id, name)
            if tensors[name] != tensors[first]:
                raise Rejected(f"{name} differs from {first}, its tie")


def runs(piece: Piece, width: int) -> list[slice]:
    """Where the piece's bytes are in the whole tensor's, in row-major order."""
    if 0 in piece.element_extent:
        return []
    starts = [0]
    length = stride = width
    for cut, size in zip(reversed(piece.slices), reversed(piece.global_shape)):
        if length == stride:
            # The axes after this one are whole, so its rows lie back to back.
            starts = [cut.start * stride]
            length *= cut.stop - cut.start
        else:
            starts = [index * stride + start for index in range(cut.start, cut.stop) for start in starts]
        stride *= size
    return [slice(start, start + length) for start in starts]
