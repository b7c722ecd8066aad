"""PyTorch DTensor on real gloo ranks: `full_tensor`, `redistribute`, or between meshes DCP."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # DTensor imports it on first use, which would cost every forked rank seconds.
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from adapters.common.boxes import AnyPiece, by_rank, by_tensor, is_merge, row_major
from adapters.common.device_mesh import Cut, MeshLayout, find_layout
from adapters.common.library import library_call, scratch_folder
from adapters.common.ranks import require_startable, run_ranks
from adapters.common.source import Source
from adapters.common.torch_views import TargetBuffers, local_tensor
from reshardcheck import Job, Unsupported

NAME = "torch-dtensor"
VERSION = torch.__version__

_GLOO_DTYPES = {
    "bool",
    "uint8",
    "int8",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
}

LocalTensors = dict[str, Any]


def reshard(job: Job) -> None:
    source = Source(job)
    source.require_views_fit()
    source.require_empty_boxes_inside("DTensor")
    source.require_declared_replicas("DTensor")
    require_startable(job.world_size, job.target_world_size)
    before = find_layout(job.fragments, job.layout, job.world_size)
    after = None if is_merge(job) else find_layout(job.targets, job.target_layout, job.target_world_size)
    with scratch_folder(job) as folder:
        if after is None or after.shape == before.shape:
            results = _through_collectives(job, source, before, after, folder)
        else:
            results = _through_checkpoint(job, source, before, after, folder)
    for targets, local_tensors in zip(by_rank(job.targets, job.target_world_size), results):
        for name, pieces in by_tensor(targets).items():
            write = pieces[0].write if len(pieces) == 1 else pieces[0].write_payload
            write(local_tensors[name])


def _through_collectives(
    job: Job, source: Source, before: MeshLayout, after: MeshLayout | None, folder: Path
) -> list[LocalTensors]:
    source.require_intact_files("redistribute")
    if lacking := {fragment.dtype for fragment in job.fragments} - _GLOO_DTYPES:
        raise Unsupported(f"gloo has no {min(lacking)}")
    _require_matching_sizes(source, before)

    def convert(tensor: Any, name: str) -> Any:
        if after is None:
            return tensor.full_tensor()
        return tensor.redistribute(placements=_placements(after.placements[name])).to_local()

    def work(rank: int) -> LocalTensors:
        tensors = _dtensors(job.fragments, rank, before, lambda fragment: source.payload(fragment).torch())
        names = list(by_tensor(job.targets))
        with library_call():
            return {name: convert(tensors[name], name).clone() for name in names}

    return run_ranks(job.world_size, work, folder)


def _require_matching_sizes(source: Source, layout: MeshLayout) -> None:
    """DTensor leaves sizes to its caller, and whether gloo then aborts or raises is a race."""
    for name, fragments in source.tensors.items():
        if len(fragments) > 1 and any(layout.placements[name]):
            payloads = [source.payload(fragment) for fragment in fragments]
            sizes = {(f.global_shape, payload.item_size) for f, payload in zip(fragments, payloads)}
            if len(sizes) > 1 or any(
                payload.shape != f.payload_shape for f, payload in zip(fragments, payloads)
            ):
                raise Unsupported("a collective is undefined when its ranks disagree on sizes")


def _through_checkpoint(
    job: Job, source: Source, before: MeshLayout, after: MeshLayout, folder: Path
) -> list[LocalTensors]:
    checkpoint = folder / "checkpoint"

    def save(rank: int) -> None:
        tensors = _dtensors(job.fragments, rank, before, lambda fragment: source.payload(fragment).torch())
        with library_call():
            dcp.save(tensors, storage_writer=dcp.FileSystemWriter(checkpoint, sync_files=False))

    def load(rank: int) -> LocalTensors:
        tensors = _dtensors(job.targets, rank, after, TargetBuffers(job.targets).payload)
        with library_call():
            dcp.load(tensors, checkpoint_id=checkpoint)
            return {name: tensor.to_local().clone() for name, tensor in tensors.items()}

    run_ranks(job.world_size, save, folder)
    for rank, loss in source.losses_by_rank().items():
        loss.inflict(checkpoint / f"__{rank}_0.distcp")
    return run_ranks(job.target_world_size, load, folder)


def _dtensors(
    pieces: Sequence[AnyPiece], rank: int, layout: MeshLayout, payload: Callable[[AnyPiece], Any]
) -> dict[str, Any]:
    mesh = init_device_mesh("cpu", layout.shape)
    tensors = {}
    for name, held in by_tensor(piece for piece in pieces if piece.rank == rank).items():
        first = held[0]
        local = local_tensor(first, payload(first)) if len(held) == 1 else payload(first)
        shape, placements = torch.Size(first.global_shape), _placements(layout.placements[name])
        with library_call():
            tensors[name] = DTensor.from_local(local, mesh, placements, shape=shape, stride=row_major(shape))
    return tensors


def _placements(cuts: list[Cut | None]) -> list[Any]:
    return [_placement(cut) for cut in cuts]


def _placement(cut: Cut | None) -> Any:
    if cut is None:
        return Replicate()
    return (
        Shard(cut.dim) if cut.split_factor is None else _StridedShard(cut.dim, split_factor=cut.split_factor)
    )
