"""PyTorch Distributed Checkpoint: save in the source's layout, load in the target's."""

import torch
from torch.distributed.checkpoint import FileSystemReader, FileSystemWriter

from adapters.common import dcp
from adapters.common.library import scratch_folder
from adapters.common.source import Source
from reshardcheck import Job

NAME = "torch-dcp"
VERSION = torch.__version__


def reshard(job: Job) -> None:
    source = Source(job)
    with scratch_folder(job) as folder:
        dcp.save(job, source, lambda: FileSystemWriter(folder, sync_files=False))
        dcp.damage_distcp_files(source, folder)
        dcp.load(job, lambda: FileSystemReader(folder))
