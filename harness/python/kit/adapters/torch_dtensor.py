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
    require_startable(job.world_size, job.target_world_size)
    source = Source(job)
    source.require_views_fit()
    source.require_empty_boxes_inside("DTensor")
    source.require_declared_replicas("DTensor")
    before = find_layout(job.fragments, job.layout, job.world_size)
    after = None if is_merge(job) else find_layout(job.targets, job.target_layout, job.target_world_size)
    _require_gloo_dtypes(source, before, after)
    _require_matching_sizes(source)
    with scratch_folder(job) as folder:
        if after is None or _is_one_mesh(before, after):
            results = _through_collectives(job, source, before, after, folder)
        else:
            results = _through_checkpoint(job, source, before, after, folder)
    for targets, local_tensors in zip(by_rank(job.targets, job.target_world_size), results):
        for name, pieces in by_tensor(targets).items():
            write = pieces[0].write if len(pieces) == 1 else pieces[0].write_payload
            write(local_tensors[name])


def _is_one_mesh(before: MeshLayout, after: MeshLayout | None) -> bool:
    return after is None or after.shape == before.shape


def _require_gloo_dtypes(source: Source, before: MeshLayout, after: MeshLayout | None) -> None:
    """Between meshes only replicas pass through gloo, when `run_check` broadcasts them."""
    for name, fragments in source.tensors.items():
        is_sent = _is_one_mesh(before, after) or None in before.placements[name]
        if is_sent and fragments[0].dtype not in _GLOO_DTYPES:
            raise Unsupported(f"gloo has no {fragments[0].dtype}")


def _require_matching_sizes(source: Source) -> None:
    """Given a global shape, `from_local` leaves sizes to its caller. Gloo may then abort or raise."""
    for fragments in source.tensors.values():
        is_misshapen = any(source.payload(f).shape != f.payload_shape for f in fragments)
        if is_misshapen or len({f.global_shape for f in fragments}) > 1:
            raise Unsupported("a DTensor is undefined when a local tensor is not of its shard's size")


def _through_collectives(
    job: Job, source: Source, before: MeshLayout, after: MeshLayout | None, folder: Path
) -> list[LocalTensors]:
    source.require_intact_files("redistribute")

    def convert(tensor: Any, name: str) -> Any:
        if after is None:
            return tensor.full_tensor()
        return tensor.redistribute(placements=_placements(after.placements[name])).to_local()

    def work(rank: int) -> LocalTensors:
        tensors = _source_dtensors(source, rank, before)
        names = list(by_tensor(job.targets))
        with library_call():
            return {name: convert(tensors[name], name).clone() for name in names}

    return run_ranks(job.world_size, work, folder)


def _through_checkpoint(
    job: Job, source: Source, before: MeshLayout, after: MeshLayout, folder: Path
) -> list[LocalTensors]:
    checkpoint = folder / "checkpoint"

    def save(rank: int) -> None:
        tensors = _source_dtensors(source, rank, before)
        with library_call():
            dcp.save(tensors, storage_writer=dcp.FileSystemWriter(checkpoint, sync_files=False))

    def load(rank: int) -> LocalTensors:
        tensors = _dtensors(job.targets, rank, after, TargetBuffers(job.targets).payload, run_check=False)
        with library_call():
            dcp.load(tensors, checkpoint_id=checkpoint)
            return {name: tensor.to_local().clone() for name, tensor in tensors.items()}

    run_ranks(job.world_size, save, folder)
    for rank, loss in source.losses_by_rank().items():
        loss.inflict(checkpoint / f"__{rank}_0.distcp")
    return run_ranks(job.target_world_size, load, folder)


def _source_dtensors(source: Source, rank: int, layout: MeshLayout) -> dict[str, Any]:
    """With DTensor's own check on, so that it is blamed only for what that misses."""
    return _dtensors(source.fragments, rank, layout, lambda f: source.payload(f).torch(), run_check=True)


def _dtensors(
    pieces: Sequence[AnyPiece],
    rank: int,
    layout: MeshLayout,
    payload: Callable[[AnyPiece], Any],
    run_check: bool,
) -> dict[str, Any]:
    mesh = init_device_mesh("cpu", layout.shape)
    tensors = {}
    for name, held in by_tensor(piece for piece in pieces if piece.rank == rank).items():
        first = held[0]
        local = local_tensor(first, payload(first)) if len(held) == 1 else payload(first)
        shape, placements = torch.Size(first.global_shape), _placements(layout.placements[name])
        with library_call():
            tensors[name] = DTensor.from_local(
                local, mesh, placements, run_check=run_check, shape=shape, stride=row_major(shape)
            )
    return tensors


def _placements(cuts: list[Cut | None]) -> list[Any]:
    return [_placement(cut) for cut in cuts]


def _placement(cut: Cut | None) -> Any:
    if cut is None:
        return Replicate()
    return (
        Shard(cut.dim) if cut.split_factor is None else _StridedShard(cut.dim, split_factor=cut.split_factor)
    )
