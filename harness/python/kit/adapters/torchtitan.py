"""torchtitan's state dict adapters, `from_hf` and `to_hf`, on gloo ranks with FSDP's DTensors."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torchtitan.models.deepseek_v3.state_dict_adapter import DeepSeekV3StateDictAdapter
from torchtitan.models.llama3.state_dict_adapter import Llama3StateDictAdapter
from torchtitan.models.qwen3.state_dict_adapter import Qwen3StateDictAdapter

from adapters.common.library import library_call, scratch_folder
from adapters.common.models import (
    arrangement,
    is_hf_file,
    require_model,
    stored_by,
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

StateDict = dict[str, Any]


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
    adapter = _ADAPTERS[model.config["model_type"]](config, None)
    with torch.device("meta"):
        empty = config.build().state_dict()
    with scratch_folder(job) as folder:
        if is_import:
            write_hf_folder(job, model.config, folder)
            _import(job, adapter, empty, folder)
        else:
            _export(job, adapter, empty, folder)


def _import(job: Job, adapter: Any, empty: StateDict, folder: Path) -> None:
    """The steps of the trainer's `initial_load_in_hf`."""
    dtype = getattr(torch, job.targets[0].dtype)

    def load(rank: int) -> None:
        state = {key: torch.full(tensor.shape, float("nan"), dtype=dtype) for key, tensor in empty.items()}
        if mesh := _mesh(job.target_world_size):
            state = {k: distribute_tensor(t, mesh, [Shard(0)], src_data_rank=None) for k, t in state.items()}
        with library_call():
            hf_state = adapter.to_hf(state)
            dcp.load(hf_state, storage_reader=adapter.get_hf_storage_reader(str(folder)))
            loaded = adapter.from_hf(hf_state)
            local = {key: _own_part(tensor) for key, tensor in loaded.items()}
        write_rank(job, rank, local)

    run_ranks(job.target_world_size, load, folder)


def _own_part(tensor: Any) -> Any:
    """`load_state_dict` copies into FSDP's parameter, which cuts a tensor of any placement so."""
    return tensor.redistribute(placements=[Shard(0)]).to_local() if isinstance(tensor, DTensor) else tensor


def _export(job: Job, adapter: Any, empty: StateDict, folder: Path) -> None:
    source = Source(job)
    source.require_intact_files("to_hf")

    def convert(rank: int) -> StateDict:
        state = stored_by(source, rank)
        if mesh := _mesh(job.world_size):
            state = {
                key: DTensor.from_local(
                    local, mesh, [Shard(0)], shape=empty[key].shape, stride=empty[key].stride()
                )
                for key, local in state.items()
            }
        with library_call():
            converted = adapter.to_hf(state)
            return {
                k: (t.full_tensor() if isinstance(t, DTensor) else t).clone() for k, t in converted.items()
            }

    # Each rank gives its own experts, and all of the other tensors.
    states = run_ranks(job.world_size, convert, folder)
    write_rank(job, 0, {key: tensor for state in states for key, tensor in state.items()})


def _mesh(ranks: int) -> Any:
    """One rank has plain tensors, as in torchtitan's conversion scripts."""
    return init_device_mesh("cpu", (ranks,), mesh_dim_names=("fsdp",)) if ranks > 1 else None
