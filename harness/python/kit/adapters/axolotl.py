"""axolotl's merger, on a staged DCP. Run with `--source-format dcp --nest model --cast bfloat16`."""

import importlib.metadata

from axolotl.cli.merge_sharded_fsdp_weights import merge_fsdp_weights

from adapters.common.library import library_call
from adapters.common.staged import require_nested_dcp
from reshardcheck import Job

NAME = "axolotl"
VERSION = importlib.metadata.version("axolotl")


def reshard(job: Job) -> None:
    require_nested_dcp(job, "axolotl's merger", "--nest model --cast bfloat16")
    # Its command reads a training config to find these two folders, and then makes this call.
    with library_call():
        merge_fsdp_weights(str(job.source), str(job.output))
