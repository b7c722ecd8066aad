"""torchtitan's state dict adapters, `from_hf` and `to_hf`, on gloo ranks with FSDP's DTensors."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torchtitan.distributed.fsdp import apply_fsdp_to_decoder
from torchtitan.models.deepseek_v3 import DeepSeekV3Model
from torchtitan.models.deepseek_v3.state_dict_adapter import DeepSeekV3StateDictAdapter
from torchtitan.models.llama3.state_dict_adapter import Llama3StateDictAdapter
from torchtitan.models.qwen3.state_dict_adapter import Qwen3StateDictAdapter

from adapters.common.library import library_call, library_setup, scratch_folder
from adapters.common.models import (
    arrangement,
    fill,
    is_hf_file,
    local_tensors,
    poison,
    require_model,
    write_hf_folder,
    write_rank,
)
from adapters.common.ranks import require_startable, run_ranks
from adapters.common.source import Source
from adapters.common.titan_configs import titan_config
from reshardcheck import Job, Unsupported

NAME = "torchtitan"
VERSION = importlib.metadata.version("torchtitan")

_ADAPTERS = {
    "llama": Llama3StateDictAdapter,
    "qwen3": Qwen3StateDictAdapter,
    "qwen3_moe": Qwen3StateDictAdapter,
    "deepseek_v3": DeepSeekV3StateDictAdapter,
}


def reshard(job: Job) -> None:
    model = require_model(job, "torchtitan", _ADAPTERS)
    is_import = is_hf_file(job, "source") and model.target.convention == "torchtitan"
    is_export = is_hf_file(job, "target") and model.source.convention == "torchtitan"
    if not is_import and not is_export:
        raise Unsupported("torchtitan converts between its own tensors and a Hugging Face folder")
    if arrangement(job, "source")["variants"] or arrangement(job, "target")["variants"]:
        raise Unsupported("this torchtitan has fused layers, and takes Hugging Face's experts one by one")
    require_startable(job.world_size, job.target_world_size)
    config = titan_config(model.config)
    _require_even_experts(config, max(job.world_size, job.target_world_size))
    adapter = _ADAPTERS[model.config["model_type"]](config, None)
    with scratch_folder(job) as folder:
        if is_import:
            write_hf_folder(job, model.config, folder)
            _import(job, adapter, folder)
        else:
            _export(job, adapter, folder)


def _require_even_experts(config: Any, ranks: int) -> None:
    for layer in config.layers:
        experts = getattr(layer.feed_forward, "num_experts", 0)
        if experts > ranks and experts % ranks:
            raise Unsupported("torchtitan converts experts only if each rank has as many")


def _import(job: Job, adapter: Any, folder: Path) -> None:
    """The steps of the trainer's `initial_load_in_hf`."""

    def load(rank: int) -> None:
        model = _sharded_model(adapter.model_config, job.target_world_size, job.targets[0].dtype)
        with library_call():
            hf_state = adapter.to_hf(model.state_dict())
            dcp.load(hf_state, storage_reader=adapter.get_hf_storage_reader(str(folder)))
            model.load_state_dict(adapter.from_hf(hf_state), strict=False)
        write_rank(job, rank, _weights_of(model))

    run_ranks(job.target_world_size, load, folder)


def _export(job: Job, adapter: Any, folder: Path) -> None:
    """As in the trainer's `last_save_in_hf`, DCP joins what each rank has converted."""
    source = Source(job)
    source.require_intact_files("to_hf")

    def save(rank: int) -> None:
        model = _sharded_model(adapter.model_config, job.world_size, job.fragments[0].dtype)
        fill(_weights_of(model), source, rank)
        with library_call():
            dcp.save(adapter.to_hf(model.state_dict()), checkpoint_id=folder / "exported")

    run_ranks(job.world_size, save, folder)
    dcp_to_torch_save(folder / "exported", folder / "whole.pt")
    write_rank(job, 0, torch.load(folder / "whole.pt"))


def _sharded_model(config: Any, ranks: int, dtype_name: str) -> Any:
    """One rank has plain tensors, as in torchtitan's conversion scripts."""
    dtype = getattr(torch, dtype_name)
    torch.set_default_dtype(dtype)
    with library_setup():
        model = config.build()
        poison(model)
        if ranks > 1:
            mesh = init_device_mesh("cpu", (ranks,), mesh_dim_names=("dp_shard",))
            apply_fsdp_to_decoder(model, mesh, param_dtype=dtype, reduce_dtype=dtype, pp_enabled=False)
    return model


def _weights_of(model: Any) -> dict[str, Any]:
    """Of these models only DeepSeek has a router's bias. The others get one of zeros, to balance load."""
    state = local_tensors(model.state_dict())
    has_bias = isinstance(model, DeepSeekV3Model)
    return {key: tensor for key, tensor in state.items() if has_bias or not key.endswith(".expert_bias_E")}
