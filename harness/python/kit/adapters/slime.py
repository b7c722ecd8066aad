"""slime's `convert_torch_dist_to_hf.py`. Run with `--suite models --source-format megatron-dist`."""

from adapters.common import slime_tools
from reshardcheck import Job, Rejected, Unsupported

NAME = "slime"
VERSION = slime_tools.VERSION


def reshard(job: Job) -> None:
    try:
        slime_tools.convert(job, "convert_torch_dist_to_hf.py")
    except Rejected as rejection:
        if "Unknown parameter name" in str(rejection):
            raise Unsupported("slime has no rule for one of this model's parameters") from None
        raise
