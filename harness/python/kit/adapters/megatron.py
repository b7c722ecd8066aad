"""Megatron Core's distributed checkpoints on real gloo ranks: save `ShardedTensor`s, then load others."""

from __future__ import annotations

import importlib.metadata
import queue
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from adapters.common.boxes import box_of, by_tensor, grid_of, group_by, require_no_padding
from adapters.common.dcp import damage_distcp_files
from adapters.common.gpu import stand_in_for_gpu
from adapters.common.library import library_call, scratch_folder
from adapters.common.ranks import require_startable, run_ranks
from adapters.common.source import Source
from adapters.common.torch_views import TargetBuffers, local_tensor
from reshardcheck import Job, Piece

stand_in_for_gpu()

from megatron.core import dist_checkpointing  # noqa: E402 - it scripts functions as it is imported
from megatron.core.dist_checkpointing.strategies import filesystem_async  # noqa: E402

# Megatron imports its file format on first use, which would cost every forked rank the time.
importlib.import_module("megatron.core.dist_checkpointing.strategies.torch")
warnings.filterwarnings("ignore", message="`load_state_dict` is deprecated")

# A blocking save reads this queue in the process that fills it. Megatron's own would have every rank
# start a new interpreter.
filesystem_async._results_queue = queue.Queue()

NAME = "megatron"
VERSION = importlib.metadata.version("megatron-core")


def reshard(job: Job) -> None:
    require_startable(job.world_size, job.target_world_size)
    source = Source(job)
    source.require_views_fit()
    require_no_padding([*job.fragments, *job.targets], "a ShardedTensor")
    with scratch_folder(job) as folder:
        checkpoint = folder / "checkpoint"
        checkpoint.mkdir()

        def save(rank: int) -> None:
            grids = _grids(job.fragments)
            state = {
                f.fragment_id: _sharded(f, source.payload(f).torch(), grids, f.replica_index)
                for f in job.fragments
                if f.rank == rank
            }
            with library_call():
                dist_checkpointing.save(state, str(checkpoint))

        def load(rank: int) -> dict[int, Any]:
            grids, buffers = _grids(job.targets), TargetBuffers(job.targets)
            copies = group_by(job.targets, lambda target: (target.logical_tensor_id, box_of(target)))
            state = {
                str(index): _sharded(
                    t, buffers.payload(t), grids, copies[t.logical_tensor_id, box_of(t)].index(t)
                )
                for index, t in enumerate(job.targets)
                if t.rank == rank
            }
            with library_call():
                loaded = dist_checkpointing.load(state, str(checkpoint))
            return {int(index): tensor.clone() for index, tensor in loaded.items()}

        run_ranks(job.world_size, save, folder)
        damage_distcp_files(source, checkpoint)
        for loaded in run_ranks(job.target_world_size, load, folder):
            for index, tensor in loaded.items():
                job.targets[index].write(tensor)


def _sharded(piece: Piece, payload: Any, grids: dict[str, tuple[int, ...] | None], replica_id: int) -> Any:
    data = local_tensor(piece, payload)
    with library_call():
        return dist_checkpointing.ShardedTensor(
            key=piece.logical_tensor_id,
            data=data,
            dtype=getattr(torch, piece.dtype),
            local_shape=piece.local_shape,
            global_shape=piece.global_shape,
            global_offset=piece.element_offset,
            axis_fragmentations=grids[piece.logical_tensor_id],
            replica_id=replica_id,
        )


def _grids(pieces: Sequence[Piece]) -> dict[str, tuple[int, ...] | None]:
    return {name: grid_of(boxes) for name, boxes in by_tensor(pieces).items()}
