"""accelerate's `merge_fsdp_weights`, on a staged DCP. Run with `--source-format dcp --nest model`."""

import accelerate
from accelerate.utils import merge_fsdp_weights
from torch.distributed.checkpoint import FileSystemReader

from adapters.common.library import library_call
from reshardcheck import Job, Unsupported

NAME = "accelerate"
VERSION = accelerate.__version__


def reshard(job: Job) -> None:
    if not _is_nested_dcp(job):
        raise Unsupported("accelerate saves a DCP under one key: run with --source-format dcp --nest model")
    if job.model is not None and job.model.source.convention != "hf":
        raise Unsupported("merge_fsdp_weights only merges, and knows no framework's names")
    with library_call():
        merge_fsdp_weights(str(job.source), str(job.output))


def _is_nested_dcp(job: Job) -> bool:
    if not (job.source / ".metadata").exists():
        return False
    paths = FileSystemReader(job.source).read_metadata().planner_data or {}
    return all(len(path) > 1 for path in paths.values()) and len({path[0] for path in paths.values()}) == 1
