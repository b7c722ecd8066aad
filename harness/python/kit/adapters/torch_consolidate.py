"""PyTorch's `consolidate_safetensors_files`, on the files of DCP's Hugging Face writer."""

import glob
from types import SimpleNamespace

import torch
from torch.distributed.checkpoint import _consolidate_hf_safetensors as consolidation

from adapters.common.boxes import fills_its_bounds, is_merge
from adapters.common.hf import save_sharded_safetensors
from adapters.common.library import library_call, scratch_folder
from adapters.common.source import Loss, Source
from reshardcheck import Job, Unsupported

NAME = "torch-consolidate"
VERSION = torch.__version__

# It takes files in the file system's order, which would make a verdict depend on the machine.
consolidation.glob = SimpleNamespace(glob=lambda pattern: sorted(glob.glob(pattern)))


def reshard(job: Job) -> None:
    if not is_merge(job):
        raise Unsupported("consolidation only merges")
    source = Source(job)
    _require_visible_loss(source)
    with scratch_folder(job) as folder:
        sharded, merged = folder / "sharded", folder / "merged"
        merged.mkdir()
        save_sharded_safetensors(job, source, sharded)
        file_numbers = {target.logical_tensor_id: 1 for target in job.targets}
        with library_call():
            consolidation.consolidate_safetensors_files(str(sharded), str(merged), file_numbers)
        [path] = merged.glob("*.safetensors")
        path.rename(job.output / job.targets[0].payload_file)


def _require_visible_loss(source: Source) -> None:
    """The files record no global shape, so a loss shows only as a hole among the boxes that are left."""
    if source.losses and set(source.losses.values()) == {Loss.MISSING}:
        left = [[f for f in fragments if f not in source.losses] for fragments in source.tensors.values()]
        if all(fragments and fills_its_bounds(fragments) for fragments in left):
            raise Unsupported("the files record no global shape, so they cannot show a lost last shard")
