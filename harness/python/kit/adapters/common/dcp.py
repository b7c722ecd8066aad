"""Saving and loading with PyTorch Distributed Checkpoint (DCP), its ranks simulated in one process."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import MetadataIndex

from reshardcheck import Job

from .boxes import by_rank
from .dcp_state import state_dict
from .library import library_call
from .source import Source
from .torch_views import TargetBuffers

warnings.filterwarnings("ignore", message="torch.distributed is disabled")


def save(job: Job, source: Source, new_writer: Callable[[], Any]) -> None:
    """The steps of `dcp.save`, with a planner and a writer for each rank, and lists for its collectives.

    Folding the ranks into one would not do: DCP checks coverage only when it sees more than one plan.
    """
    source.require_views_fit()
    source.require_declared_replicas("DCP")
    source.require_replicas_apart("DCP")
    states = [
        state_dict(fragments, lambda fragment: source.payload(fragment).torch())
        for fragments in by_rank(job.fragments, job.world_size)
    ]
    ranks = [(dcp.DefaultSavePlanner(), new_writer()) for _ in states]
    with library_call():
        plans = []
        for rank, (planner, writer) in enumerate(ranks):
            planner.set_up_planner(states[rank], writer.storage_meta(), is_coordinator=rank == 0)
            writer.set_up_storage_writer(rank == 0, rank=rank)
            plans.append(writer.prepare_local_plan(planner.create_local_plan()))
        first_planner, first_writer = ranks[0]
        plans, metadata = first_planner.create_global_plan(plans)
        results = [
            writer.write_data(planner.finish_plan(plan), planner).wait()
            for (planner, writer), plan in zip(ranks, first_writer.prepare_global_plan(plans))
        ]
        first_writer.finish(metadata, results)


def load(job: Job, new_reader: Callable[[], Any]) -> None:
    buffers = TargetBuffers(job.targets)
    for targets in filter(None, by_rank(job.targets, job.target_world_size)):
        state = state_dict(targets, buffers.payload)
        with library_call():
            dcp.load(state, storage_reader=new_reader(), no_dist=True)
    buffers.write()


def damage_distcp_files(source: Source, folder: Path) -> None:
    if not source.losses:
        return
    places = dcp.FileSystemReader(folder).read_metadata().storage_data
    for fragment, loss in source.losses.items():
        place = places[MetadataIndex(fragment.logical_tensor_id, fragment.element_offset)]
        loss.inflict(folder / place.relative_path, place.offset + place.length)
