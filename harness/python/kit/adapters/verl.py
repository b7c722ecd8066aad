"""verl's `FSDPModelMerger`, on staged rank files. Run with `--source-format fsdp --cast bfloat16`."""

from __future__ import annotations

import importlib.metadata
from typing import Any

from safetensors.torch import save_file
from verl.model_merger.base_model_merger import ModelMergerConfig
from verl.model_merger.fsdp_model_merger import FSDPModelMerger

from adapters.common.library import library_call, library_setup
from reshardcheck import Job, Unsupported

NAME = "verl"
VERSION = importlib.metadata.version("verl")


class TensorMerger(FSDPModelMerger):
    """For tensors that are no model: verl's merge, without the model that it would save them through."""

    def __init__(self, config: Any) -> None:
        self.config = config

    def save_hf_model_and_tokenizer(self, state_dict: dict[str, Any]) -> None:
        tensors = {name: tensor.contiguous().clone() for name, tensor in state_dict.items()}
        save_file(tensors, f"{self.config.target_dir}/model.safetensors")


def reshard(job: Job) -> None:
    if not (job.source / "fsdp_config.json").exists():
        raise Unsupported("verl merges its own rank files: run with --source-format fsdp --cast bfloat16")
    config = ModelMergerConfig(
        operation="merge",
        backend="fsdp",
        local_dir=str(job.source),
        target_dir=str(job.output),
        hf_model_config_path=str(job.source / "huggingface"),
    )
    if job.model is None:
        merger = TensorMerger(config)
    else:
        with library_setup():
            merger = FSDPModelMerger(config)
            merger.get_transformers_auto_model_class()
    with library_call():
        merger.merge_and_save()
