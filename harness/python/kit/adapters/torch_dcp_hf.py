"""PyTorch Distributed Checkpoint through its Hugging Face safetensors writer and reader."""

from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import HuggingFaceStorageReader

from adapters.common import dcp
from adapters.common.hf import save_sharded_safetensors
from adapters.common.library import scratch_folder
from adapters.common.source import Source
from reshardcheck import Job

NAME = "torch-dcp-hf"
VERSION = torch.__version__


def reshard(job: Job) -> None:
    source = Source(job)
    with scratch_folder(job) as folder:
        save_sharded_safetensors(job, source, folder)
        dcp.load(job, lambda: _reader(folder))


def _reader(folder: Path) -> Any:
    reader = HuggingFaceStorageReader(str(folder))
    # It takes files in the file system's order, which would make a verdict depend on the machine.
    unordered = reader.fs.ls
    reader.fs.ls = lambda path: sorted(unordered(path))
    return reader
