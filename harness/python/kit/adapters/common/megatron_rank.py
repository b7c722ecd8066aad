"""One rank of Megatron's GPT model as mbridge builds it, with stand-ins for what needs a GPU."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

from reshardcheck import Unsupported

from .gpu import stand_in_for_gpu
from .library import library_setup
from .models import poison
from .te_names import WholeLinear, rename_as_transformer_engine

stand_in_for_gpu()

from mbridge import AutoBridge  # noqa: E402 - Megatron scripts functions as it is imported
from mbridge.models.deepseek_v3 import DeepseekV3Bridge  # noqa: E402
from megatron.core import parallel_state  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec  # noqa: E402
from megatron.core.transformer import MLATransformerConfig, multi_latent_attention  # noqa: E402
from megatron.core.transformer.identity_op import IdentityOp  # noqa: E402

warnings.filterwarnings("ignore", module="megatron")

multi_latent_attention.TELinear = WholeLinear

# mbridge passes a rotary setting that Megatron no longer takes.
DeepseekV3Bridge.TransformerConfigClass = staticmethod(
    lambda max_position_embeddings, **settings: MLATransformerConfig(**settings)
)

MODEL_TYPES = AutoBridge.list_supported_models()
_DEFAULT_VOCABULARY_MULTIPLE = 128
# These turn off what needs a GPU. None changes a weight.
_ON_CPU = {
    "use_cpu_initialization": True,
    "sequence_parallel": False,
    "persist_layer_norm": False,
    "moe_grouped_gemm": False,
    "moe_permute_fusion": False,
    "moe_shared_expert_overlap": False,
    "apply_rope_fusion": False,
}


class MegatronRank:
    """This rank's bridge and virtual stages, and their weights under the names that the case has."""

    def __init__(self, hf_config: Any, sizes: dict[str, Any]) -> None:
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
            self.bridge = _bridge(hf_config, sizes)
            self.stages = [self._stage(n) for n in (range(virtual_stages) if virtual_stages else [None])]
        local_names = self._state()
        for stage in self.stages:
            rename_as_transformer_engine(stage)
        self.state = self._state() if "te" in sizes["variants"] else local_names

    def _stage(self, number: int | None) -> Any:
        place = {"ignore_virtual": False, "vp_stage": number}
        stage = self.bridge._model_provider([])(
            parallel_state.is_pipeline_first_stage(**place),
            parallel_state.is_pipeline_last_stage(**place),
            number,
        )
        for parameter in stage.parameters():  # Local norms are float32 whatever the config says.
            parameter.data = parameter.data.to(self.bridge.dtype)
        poison(stage)
        return stage

    def _state(self) -> dict[str, Any]:
        return {
            f"model{number}.{key}" if len(self.stages) > 1 else key: tensor
            for number, stage in enumerate(self.stages)
            for key, tensor in stage.state_dict().items()
            if not key.endswith("_extra_state")
        }


def _bridge(hf_config: Any, sizes: dict[str, Any]) -> Any:
    multiple = sizes.get("vocab_multiple", _DEFAULT_VOCABULARY_MULTIPLE) * sizes["tp"]
    needs_padding = hf_config.vocab_size % multiple != 0
    if needs_padding and hf_config.model_type == "deepseek_v3":
        raise Unsupported("mbridge does not pad DeepSeek's vocabulary")
    hf_config.rope_theta = hf_config.rope_parameters["rope_theta"]  # Where transformers 4 had it.
    bridge = AutoBridge.from_config(
        hf_config, dtype=hf_config.dtype, make_vocab_size_divisible_by=multiple if needs_padding else None
    )
    bridge.set_extra_args(**_ON_CPU, **_uneven_stages(sizes))
    bridge.has_vp_stage = True
    bridge._get_transformer_layer_spec = partial(_local_layers, bridge.config)
    # Positions have no weights in these models, and mbridge reads their settings as transformers 4 has them.
    bridge._get_gptmodel_args = lambda: {
        "vocab_size": hf_config.vocab_size,
        "max_sequence_length": hf_config.max_position_embeddings,
        "position_embedding_type": "none",
    }
    return bridge


def _local_layers(config: Any, virtual_stage: int | None) -> Any:
    block = get_gpt_decoder_block_spec(
        config, use_transformer_engine=False, normalization="RMSNorm", vp_stage=virtual_stage
    )
    for layer in block.layer_specs:
        attention = layer.submodules.self_attention.submodules
        if config.multi_latent_attention:
            attention.linear_q_down_proj = attention.linear_kv_down_proj = WholeLinear
            attention.core_attention = IdentityOp  # It has no weights, and the local one does not fit.
    return block


def _uneven_stages(sizes: dict[str, Any]) -> dict[str, Any]:
    if not sizes["layers"]:
        return {}
    stages = [["decoder"] * (count // sizes["vpp"]) for count in sizes["layers"] * sizes["vpp"]]
    stages[0].insert(0, "embedding")
    stages[-1].append("loss")
    return {"pipeline_model_parallel_layout": stages}
