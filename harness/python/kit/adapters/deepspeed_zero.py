"""DeepSpeed's `zero_to_fp32`, on rank files laid out as its engine saves them."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import deepspeed
import torch
from deepspeed.checkpoint import constants as keys
from deepspeed.runtime.zero.config import ZeroStageEnum
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

from adapters.common.boxes import (
    element_count,
    flat_index,
    has_view,
    is_merge,
    is_padded,
    is_whole,
    row_major,
)
from adapters.common.deepspeed_engine import engine_lists_frozen_parameters
from adapters.common.library import library_call, scratch_folder
from adapters.common.source import Source
from reshardcheck import Fragment, Job, Unsupported

NAME = "deepspeed-zero"
VERSION = deepspeed.__version__

_STAGES = {"zero1": 1, "zero2": 2, "zero3": 3}
_TAG = "step"


def reshard(job: Job) -> None:
    if job.layout is None or job.layout["kind"] != "flat" or job.layout["scheme"] not in _STAGES:
        raise Unsupported("zero_to_fp32 only reads ZeRO's flat layouts")
    if not is_merge(job):
        raise Unsupported("zero_to_fp32 only merges")
    source = Source(job)
    source.require_one_global_shape("zero_to_fp32")
    checkpoint = ZeroCheckpoint(source, job.layout)
    with scratch_folder(job) as folder:
        checkpoint.save(folder / _TAG)
        with library_call():
            merged = get_fp32_state_dict_from_zero_checkpoint(str(folder), _TAG)
        for target in job.targets:
            # A tensor that it drops stays poisoned.
            target.write(merged.get(target.logical_tensor_id, target.buffer()))


class ZeroCheckpoint:
    def __init__(self, source: Source, hint: Any) -> None:
        self._source = source
        self._stage, self._world_size = _STAGES[hint["scheme"]], hint["world_size"]
        self._aliases: dict[str, str] = hint.get("aliases", {})
        self._groups = [{entry["tensor"]: entry["padding"] for entry in group} for group in hint["groups"]]
        grouped = {name for group in self._groups for name in group}
        if not grouped.union(self._aliases) <= source.tensors.keys():
            raise Unsupported("a tensor has no records, so there is no shape to give DeepSpeed")
        self._shapes = {
            name: torch.Size(fragments[0].global_shape) for name, fragments in source.tensors.items()
        }
        self._ungrouped = [
            name for name in source.tensors if name not in grouped and name not in self._aliases
        ]
        self._partitions = {rank: self._partitions_of(rank) for rank in {f.rank for f in source.fragments}}
        if self._lengths_are_right() and not self._records_are_right():
            raise Unsupported("the damage is only in offsets, and ZeRO's files have none")

    def save(self, folder: Path) -> None:
        folder.mkdir()
        if self._stage < 3:
            self._require_ungrouped_tensors_agree()
            torch.save(self._model_state(0), folder / "mp_rank_00_model_states.pt")
        losses = self._source.losses_by_rank()
        for rank, partitions in self._partitions.items():
            prefix = f"zero_pp_rank_{rank}_mp_rank_00"
            if self._stage == 3:
                torch.save(self._model_state(rank), folder / f"{prefix}_model_states.pt")
            torch.save(self._optimizer_state(partitions), folder / f"{prefix}_optim_states.pt")
            if rank in losses:
                losses[rank].inflict(folder / f"{prefix}_optim_states.pt")

    def _partitions_of(self, rank: int) -> list[Any]:
        held = {f.payload_key: f for f in self._source.fragments if f.rank == rank}
        names = [f"flat.{number}" for number in range(len(self._groups))]
        if not held.keys() >= set(names):
            raise Unsupported("no record names one of a rank's flat buffers")
        return [self._source.payload(held[name]).torch() for name in names]

    def _optimizer_state(self, partitions: list[Any]) -> dict[str, Any]:
        state = {keys.ZERO_STAGE: ZeroStageEnum(self._stage)}
        if self._stage == 3:
            state |= {keys.PARTITION_COUNT: self._world_size, keys.FP32_FLAT_GROUPS: partitions}
        else:
            state |= {
                keys.PARTITION_COUNT: [self._world_size] * len(partitions),
                keys.SINGLE_PARTITION_OF_FP32_GROUPS: partitions,
                keys.PARAM_ALIGNMENT_PADDINGS: [list(group.values()) for group in self._groups],
            }
        return {keys.OPTIMIZER_STATE_DICT: state}

    def _model_state(self, rank: int) -> dict[str, Any]:
        fragments = {name: self._whole_copy(name, rank) for name in self._ungrouped}
        module = {name: self._source.payload(fragment).torch() for name, fragment in fragments.items()}
        buffers = [
            name for name, fragment in fragments.items() if fragment.record["role"] == "persistent_buffer"
        ]
        frozen = {name: tensor for name, tensor in module.items() if name not in buffers}
        if any(module[name].is_floating_point() and module[name].dtype != torch.float32 for name in buffers):
            raise Unsupported("zero_to_fp32 casts floating-point buffers to float32, as its name says")
        if frozen and self._stage == 3:
            raise Unsupported("ZeRO-3 has no parameter that is whole on every rank")
        lists_frozen = bool(frozen) and engine_lists_frozen_parameters(self._stage)
        return {
            "module": module,
            "shared_params": self._aliases,
            keys.BUFFER_NAMES: buffers,
            keys.PARAM_SHAPES: [{name: self._shapes[name] for name in group} for group in self._groups],
            keys.FROZEN_PARAM_SHAPES: {name: self._shapes[name] for name in frozen} if lists_frozen else None,
            keys.FROZEN_PARAM_FRAGMENTS: frozen if lists_frozen else None,
            keys.DS_VERSION: VERSION,
        }

    def _whole_copy(self, name: str, rank: int) -> Fragment:
        held = [fragment for fragment in self._source.tensors[name] if fragment.rank == rank]
        if len(held) != 1 or not is_whole(held[0]) or is_padded(held[0]) or has_view(held[0]):
            raise Unsupported("a tensor outside the flat buffers is whole on every rank in ZeRO")
        return held[0]

    def _require_ungrouped_tensors_agree(self) -> None:
        for name in self._ungrouped:
            first, *others = self._source.tensors[name]
            if not self._source.losses and any(other.read() != first.read() for other in others):
                raise Unsupported("below stage 3 only rank 0 saves buffers and frozen parameters")

    def _partition_length(self, group: dict[str, int], rank: int) -> int:
        if self._stage == 3:
            return sum(math.ceil(self._shapes[name].numel() / self._world_size) for name in group)
        total = sum(self._shapes[name].numel() + padding for name, padding in group.items())
        length = 2 * math.ceil(total / (2 * self._world_size))
        return int(max(0, min(length, total - rank * length)))

    def _lengths_are_right(self) -> bool:
        return len(self._partitions) == self._world_size and all(
            partition.shape == (self._partition_length(group, rank),)
            for rank, partitions in self._partitions.items()
            for group, partition in zip(self._groups, partitions)
        )

    def _records_are_right(self) -> bool:
        """Whether the fragments put every element where DeepSpeed will look for it."""
        for group in self._groups:
            start = 0
            for name, padding in group.items():
                count = self._shapes[name].numel()
                share = math.ceil(count / self._world_size)
                # Only the last ranks can be short, so where a rank holds anything this is its stride.
                rank_stride = share if self._stage == 3 else self._partition_length(group, 0)
                for each in (name, *(alias for alias, stored in self._aliases.items() if stored == name)):
                    fragments = list(filter(element_count, self._source.tensors[each]))
                    if sum(map(element_count, fragments)) != count:
                        return False
                    for f in fragments:
                        first = flat_index(f.element_offset, row_major(f.global_shape))
                        if f.payload_offset != start + first - f.rank * rank_stride:
                            return False
                start += share if self._stage == 3 else count + padding
        return True
