"""A backend of several ranks. Each reads its share of the source and writes its share of the target.

reshardcheck run --suite exact --worker -- \\
    torchrun --standalone --nproc-per-node 2 {kit}/worker.py {kit}/examples/torchrun_backend.py

It checks nothing but that its files can be read, so the `refuse` suite has much to tell it.
"""

from __future__ import annotations

from typing import Any

import torch.distributed as dist

from reshardcheck import Fragment, Job, Piece, Rejected, Tensor, Unreadable

NAME = "torchrun-example"
VERSION = "1.0.0"


def reshard(job: Job) -> None:
    # The kit has joined the ranks in the default process group, and calls this on each.
    wholes: dict[str, Any] = {}
    for fragment, region in exchange(job):
        name = fragment.logical_tensor_id
        if name not in wholes:
            wholes[name] = bits(region).new_empty(fragment.global_shape)
        wholes[name][fragment.slices] = bits(region)
    for target in filter(is_mine, job.targets):
        buffer = target.buffer()
        bits(buffer)[...] = wholes[target.logical_tensor_id][target.slices]
        target.write(buffer)


def exchange(job: Job) -> list[tuple[Fragment, Tensor]]:
    mine: dict[int, Tensor] | Unreadable
    try:
        mine = {index: fragment.read() for index, fragment in enumerate(job.fragments) if is_mine(fragment)}
    except Unreadable as error:
        # Raising here would work too, but the kit would have to restart the ranks left waiting below.
        mine = error
    shares: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shares, mine)
    for share in shares:
        if isinstance(share, Unreadable):
            raise Rejected(share)
    return [(job.fragments[index], region) for share in shares for index, region in share.items()]


def is_mine(piece: Piece) -> bool:
    """A job may have more ranks than were started."""
    return bool(piece.rank % dist.get_world_size() == dist.get_rank())


def bits(tensor: Tensor) -> Any:
    """The same memory as integers, which every operation copies exactly."""
    return Tensor(f"int{8 * tensor.item_size}", tensor.shape, tensor.data).torch()
