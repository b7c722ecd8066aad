"""mbridge's `load_weights` and `export_weights`, on Megatron's own GPT model on gloo ranks."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from adapters.common.gpu import stand_in_for_gpu
from adapters.common.library import library_call, library_setup, scratch_folder
from adapters.common.models import (
    arrangement,
    is_hf_file,
    poison,
    require_model,
    stored_by,
    write_hf_folder,
    write_rank,
)
from adapters.common.ranks import require_startable, run_ranks
from adapters.common.source import Source
from adapters.common.te_names import rename_as_transformer_engine
from reshardcheck import Job, Piece, Unsupported

stand_in_for_gpu()

from mbridge import AutoBridge  # noqa: E402 - Megatron scripts functions as it is imported
from megatron.core import parallel_state  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec  # noqa: E402

NAME = "mbridge"
VERSION = importlib.metadata.version("mbridge")

_DEFAULT_VOCABULARY_MULTIPLE = 128
# These turn off what needs a GPU. None changes a weight.
_ON_CPU = {
    "use_cpu_initialization": True,
    "perform_initialization": False,
    "sequence_parallel": False,
    "persist_layer_norm": False,
    "moe_grouped_gemm": False,
    "moe_permute_fusion": False,
    "moe_shared_expert_overlap": False,
    "apply_rope_fusion": False,
}


def reshard(job: Job) -> None:
    model = require_model(job, "mbridge", AutoBridge.list_supported_models())
    is_import = is_hf_file(job, "source") and model.target.convention == "megatron"
    is_export = is_hf_file(job, "target") and model.source.convention == "megatron"
    if not is_import and not is_export:
        raise Unsupported("mbridge converts between Megatron's layers and a Hugging Face folder")
    if {*arrangement(job, "source")["variants"], *arrangement(job, "target")["variants"]} - {"te"}:
        raise Unsupported("mbridge takes experts one by one")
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
        megatron = MegatronRank(hf_config, arrangement(job, "target"), job.targets[0])
        with library_call(), torch.no_grad():
            megatron.bridge.load_weights(megatron.stages, str(folder))
        write_rank(job, rank, megatron.state)

    run_ranks(job.target_world_size, load, folder)


def _export(job: Job, hf_config: Any, folder: Path) -> None:
    source = Source(job)
    source.require_intact_files("export_weights")

    def export(rank: int) -> None:
        megatron = MegatronRank(hf_config, arrangement(job, "source"), job.fragments[0])
        megatron.fill(stored_by(source, rank))
        with library_call(), torch.no_grad():
            exported = dict(megatron.bridge.export_weights(megatron.stages))
        if rank == 0:  # As in its `save_weights`.
            write_rank(job, 0, exported)

    run_ranks(job.world_size, export, folder)


class MegatronRank:
    """This rank's bridge and virtual stages, and their weights under the names that the case has."""

    def __init__(self, hf_config: Any, sizes: dict[str, Any], any_piece: Piece) -> None:
        virtual_stages = sizes["vpp"] if sizes["vpp"] > 1 else None
        parallel_state.initialize_model_parallel(
            tensor_model_parallel_size=sizes["tp"],
            pipeline_model_parallel_size=sizes["pp"],
            virtual_pipeline_model_parallel_size=virtual_stages,
            expert_model_parallel_size=sizes["ep"],
            expert_tensor_parallel_size=sizes["etp"],
            create_gloo_process_groups=False,
        )
        with library_setup():
            self.bridge = _bridge(hf_config, sizes, getattr(torch, any_piece.dtype))
            self.stages = [self._stage(n) for n in (range(virtual_stages) if virtual_stages else [None])]
        local_names = self._state()
        for stage in self.stages:
            rename_as_transformer_engine(stage)
        self.state = self._state() if "te" in sizes["variants"] else local_names

    def fill(self, stored: dict[str, Any]) -> None:
        shapes = {key: (tensor.shape, tensor.dtype) for key, tensor in stored.items()}
        if shapes != {key: (tensor.shape, tensor.dtype) for key, tensor in self.state.items()}:
            raise Unsupported("mbridge is given a model in memory, which has every tensor at its right size")
        for key, tensor in stored.items():
            self.state[key].copy_(tensor)

    def _stage(self, number: int | None) -> Any:
        place = {"ignore_virtual": False, "vp_stage": number}
        stage = self.bridge._model_provider([])(
            parallel_state.is_pipeline_first_stage(**place),
            parallel_state.is_pipeline_last_stage(**place),
            number,
        )
        poison(stage.to(self.bridge.dtype))
        return stage

    def _state(self) -> dict[str, Any]:
        return {
            f"model{number}.{key}" if len(self.stages) > 1 else key: tensor
            for number, stage in enumerate(self.stages)
            for key, tensor in stage.state_dict().items()
            if not key.endswith("_extra_state")
        }


def _bridge(hf_config: Any, sizes: dict[str, Any], dtype: Any) -> Any:
    multiple = sizes.get("vocab_multiple", _DEFAULT_VOCABULARY_MULTIPLE) * sizes["tp"]
    bridge = AutoBridge.from_config(hf_config, dtype=dtype, make_vocab_size_divisible_by=multiple)
    bridge.set_extra_args(**_ON_CPU, **_uneven_stages(sizes))
    bridge.has_vp_stage = True
    bridge._get_transformer_layer_spec = lambda stage: get_gpt_decoder_block_spec(
        bridge.config, use_transformer_engine=False, normalization="RMSNorm", vp_stage=stage
    )
    # Positions have no weights in these models, and mbridge reads their settings as transformers 4 has them.
    bridge._get_gptmodel_args = lambda: {
        "vocab_size": hf_config.vocab_size,
        "max_sequence_length": hf_config.max_position_embeddings,
        "position_embedding_type": "none",
    }
    return bridge


def _uneven_stages(sizes: dict[str, Any]) -> dict[str, Any]:
    if not sizes["layers"]:
        return {}
    stages = [["decoder"] * count for count in sizes["layers"]]
    stages[0].insert(0, "embedding")
    stages[-1].append("loss")
    return {"pipeline_model_parallel_layout": stages}
