"""DCP's sharded safetensors files, which two adapters read."""

from __future__ import annotations

from pathlib import Path

import safetensors  # noqa: F401 - DCP imports it late; without it the adapter should not start.
from torch.distributed.checkpoint import HuggingFaceStorageWriter

from reshardcheck import Job

from . import dcp
from .source import Source


def save_sharded_safetensors(job: Job, source: Source, folder: Path) -> None:
    dcp.save(job, source, lambda: HuggingFaceStorageWriter(str(folder), save_distributed=True))
    for rank, loss in source.losses_by_rank().items():
        [path] = folder.glob(f"shard-{rank + 1:05d}-*.safetensors")
        loss.inflict(path)
