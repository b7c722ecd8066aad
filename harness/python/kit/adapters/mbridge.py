"""mbridge's `load_weights` and `export_weights`, on Megatron's own GPT model on gloo ranks."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from adapters.common.library import library_call, scratch_folder
from adapters.common.megatron_rank import MODEL_TYPES, MegatronRank
from adapters.common.models import (
    arrangement,
    fill,
    is_hf_file,
    require_model,
    write_hf_folder,
    write_rank,
)
from adapters.common.ranks import require_startable, run_ranks
from adapters.common.source import Source
from reshardcheck import Job, Unsupported

NAME = "mbridge"
VERSION = importlib.metadata.version("mbridge")


def reshard(job: Job) -> None:
    model = require_model(job, "mbridge", MODEL_TYPES)
    is_import = is_hf_file(job, "source") and model.target.convention == "megatron"
    is_export = is_hf_file(job, "target") and model.source.convention == "megatron"
    if not is_import and not is_export:
        raise Unsupported("mbridge converts between Megatron's layers and a Hugging Face folder")
    variants = {*arrangement(job, "source")["variants"], *arrangement(job, "target")["variants"]} - {"te"}
    if variants:
        raise Unsupported(f"mbridge builds no model that is {min(variants)}")
    if "vision_config" in model.config:
        raise Unsupported("mbridge builds a vision tower only from Transformer Engine's layers")
    if model.config.get("num_nextn_predict_layers"):
        raise Unsupported("mbridge builds no prediction layers for this model")
    if model.config.get("mlp_only_layers") or model.config.get("decoder_sparse_step", 1) > 1:
        raise Unsupported("every layer of mbridge's qwen3_moe has experts")
    if is_import and model.config["model_type"] == "deepseek_v3":
        raise Unsupported("mbridge reads DeepSeek's files onto a GPU")
    require_startable(job.world_size, job.target_world_size)
    hf_config = AutoConfig.for_model(**model.config)
    with scratch_folder(job) as folder:
        if is_import:
            write_hf_folder(job, model.config, folder)
            _import(job, hf_config, folder)
        else:
            _export(job, hf_config, folder)


def _import(job: Job, hf_config: Any, folder: Path) -> None:
    def load(rank: int) -> None:
        megatron = MegatronRank(hf_config, arrangement(job, "target"))
        with library_call(), torch.no_grad():
            megatron.bridge.load_weights(megatron.stages, str(folder))
        write_rank(job, rank, megatron.state)

    run_ranks(job.target_world_size, load, folder)


def _export(job: Job, hf_config: Any, folder: Path) -> None:
    source = Source(job)
    source.require_intact_files("export_weights")

    def export(rank: int) -> None:
        megatron = MegatronRank(hf_config, arrangement(job, "source"))
        fill(megatron.state, source, rank)
        with library_call(), torch.no_grad():
            exported = dict(megatron.bridge.export_weights(megatron.stages))
        if rank == 0:  # As in its `save_weights`.
            write_rank(job, 0, exported)

    run_ranks(job.world_size, export, folder)
