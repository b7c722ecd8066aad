"""Lightning's `consolidate_checkpoint`, on a staged DCP. Run with `--source-format dcp --nest model`."""

import importlib.metadata

import torch
from lightning.fabric.utilities import consolidate_checkpoint

from adapters.common.library import scratch_folder
from adapters.common.programs import run_script
from adapters.common.staged import require_nested_dcp
from reshardcheck import Job

NAME = "lightning"
VERSION = importlib.metadata.version("lightning")


def reshard(job: Job) -> None:
    require_nested_dcp(job, "consolidate_checkpoint")
    with scratch_folder(job) as folder:
        for file in job.source.iterdir():
            (folder / file.name).symlink_to(file)
        # Lightning saves what is no tensor in this file, and takes no DCP without it.
        torch.save({}, folder / "meta.pt")
        run_script(consolidate_checkpoint.__file__, folder, "--output_file", job.output / "model.pt")
