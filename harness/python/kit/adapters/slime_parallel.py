"""slime's `convert_torch_dist_to_hf_parallel.py`. Run with `--suite models --source-format megatron-dist`."""

import multiprocessing

from adapters.common import slime_tools
from reshardcheck import Job

NAME = "slime-parallel"
VERSION = slime_tools.VERSION

# The script spawns its workers, each of which would import torch again.
_FORKING = multiprocessing.get_context("fork")
vars(multiprocessing)["get_context"] = lambda _=None: _FORKING


def reshard(job: Job) -> None:
    slime_tools.convert(job, "convert_torch_dist_to_hf_parallel.py")
