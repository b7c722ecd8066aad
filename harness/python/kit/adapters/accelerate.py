"""accelerate's `merge_fsdp_weights`, on a staged DCP. Run with `--source-format dcp --nest model`."""

import accelerate
from accelerate.utils import merge_fsdp_weights

from adapters.common.library import library_call
from adapters.common.staged import require_nested_dcp
from reshardcheck import Job

NAME = "accelerate"
VERSION = accelerate.__version__


def reshard(job: Job) -> None:
    require_nested_dcp(job, "merge_fsdp_weights")
    with library_call():
        merge_fsdp_weights(str(job.source), str(job.output))
