"""transformers' `from_pretrained` on gloo ranks, each loading its tensor-, expert- or FSDP-parallel part."""

from __future__ import annotations

import os
import re
from typing import Any

import torch._dynamo  # noqa: F401 - DTensor imports it on first use, which would cost every rank seconds.
import transformers
from transformers.distributed import DistributedConfig

from adapters.common.library import library_call, scratch_folder
from adapters.common.models import (
    arrangement,
    is_hf_file,
    local_tensors,
    require_model,
    write_hf_folder,
    write_rank,
)
from adapters.common.ranks import require_startable, run_ranks
from reshardcheck import Job, Unsupported

NAME = "transformers-tp"
VERSION = transformers.__version__

_ONE_EXPERT = re.compile(r"\.experts\.\d")


def reshard(job: Job) -> None:
    model = require_model(job, "from_pretrained")
    if not is_hf_file(job, "source") or model.target.convention != "hf":
        raise Unsupported("from_pretrained loads a Hugging Face folder into its own layers")
    variants = set(arrangement(job, "target")["variants"])
    if variants - {"stacked"}:
        raise Unsupported("from_pretrained does not cut as ZeRO does")
    if "stacked" not in variants and any(_ONE_EXPERT.search(target.payload_key) for target in job.targets):
        raise Unsupported("transformers holds a layer's experts stacked")
    require_startable(job.target_world_size)
    # Named here, so that its module is imported once and not by every rank.
    model_class = getattr(transformers, model.config["architectures"][0])
    sizes = model.target

    with scratch_folder(job) as folder:

        def load(rank: int) -> None:
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(job.target_world_size))
            with library_call():
                parallel = DistributedConfig(tp_size=sizes.tp, ep_size=sizes.ep, fsdp_size=sizes.dp)
                loaded = model_class.from_pretrained(folder, distributed_config=parallel)
            write_rank(job, rank, _weights_of(loaded))

        write_hf_folder(job, model.config, folder)
        run_ranks(job.target_world_size, load, folder)


def _weights_of(model: Any) -> dict[str, Any]:
    state = local_tensors(model.state_dict())
    if model.config.model_type == "gpt_neox":  # It renames its head when it loads, and back when it saves.
        state["embed_out.weight"] = state.pop("lm_head.weight")
    return state
