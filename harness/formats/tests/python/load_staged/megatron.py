"""On real ranks, a GPTModel built from `args` loads `torch_dist`, and must then equal its rank file."""

import dataclasses
import importlib
import re
from pathlib import Path

import torch
from load_staged.common import assert_same, on_ranks
from torch.distributed.checkpoint import FileSystemReader

# Stand-ins for a GPU and its compiler.
torch.jit.script = lambda function, *_, **__: function
torch.Tensor.cuda = lambda tensor, *_, **__: tensor
torch.cuda.synchronize = lambda *_: None
torch.cuda.current_device = lambda: "cpu"

from megatron.core import dist_checkpointing, parallel_state  # noqa: E402 - it scripts functions as it is imported
from megatron.core.models.gpt import GPTModel  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec  # noqa: E402
from megatron.core.transformer import multi_latent_attention  # noqa: E402
from megatron.core.transformer.identity_op import IdentityOp  # noqa: E402
from megatron.core.transformer.moe import grouped_gemm_util  # noqa: E402
from megatron.core.transformer.transformer_config import MLATransformerConfig, TransformerConfig  # noqa: E402

importlib.import_module("megatron.core.dist_checkpointing.strategies.torch")
grouped_gemm_util.assert_grouped_gemm_is_available = lambda: None
multi_latent_attention.TELinear = type("Absent", (), {})

# Transformer Engine needs a GPU, so local layers stand in for its own.
LOCAL_NAMES = [
    (r"self_attention\.linear_qkv\.layer_norm_", "input_layernorm."),
    (r"mlp\.linear_fc1\.layer_norm_", "pre_mlp_layernorm."),
    (r"experts\.(linear_fc\d)\.weight(\d+)", r"experts.local_experts.\2.\1.weight"),
]


def build(args, stage):
    kind = MLATransformerConfig if args.multi_latent_attention else TransformerConfig
    fields = {field.name for field in dataclasses.fields(kind)} & vars(args).keys()
    settings = {name: getattr(args, name) for name in fields} | {
        "gated_linear_unit": args.swiglu,
        "activation_func": torch.nn.functional.silu if args.swiglu else torch.nn.functional.gelu,
        "num_moe_experts": args.num_experts,
        "moe_grouped_gemm": args.moe_use_legacy_grouped_gemm,
        "num_layers_in_first_pipeline_stage": args.decoder_first_pipeline_num_layers,
        "num_layers_in_last_pipeline_stage": args.decoder_last_pipeline_num_layers,
        "pipeline_dtype": args.params_dtype,
        "transformer_impl": "local",
        "use_cpu_initialization": True,
        "perform_initialization": False,
        "num_query_groups": args.num_query_groups if args.group_query_attention else None,
        "persist_layer_norm": False,
        "moe_token_dispatcher_type": "allgather",
        "moe_shared_expert_overlap": False,
    }
    # Fused kernels need a GPU, and change no weight.
    settings |= {name: False for name in fields if name.endswith("_fusion")}
    config = kind(**settings)
    stage = stage if args.virtual_pipeline_model_parallel_size else None
    block = get_gpt_decoder_block_spec(
        config, use_transformer_engine=False, normalization=args.normalization, vp_stage=stage
    )
    for layer in block.layer_specs:
        # It has no weights, and the local one does not take latent attention.
        layer.submodules.self_attention.submodules.core_attention = IdentityOp
        if args.transformer_impl != "local" and hasattr(layer.submodules.mlp.submodules, "experts"):
            layer.submodules.sharded_state_dict_keys_map.pop("pre_mlp_layernorm.", None)
    return GPTModel(
        config,
        block,
        vocab_size=args.padded_vocab_size,
        max_sequence_length=args.max_position_embeddings,
        pre_process=parallel_state.is_pipeline_first_stage(ignore_virtual=False, vp_stage=stage),
        post_process=parallel_state.is_pipeline_last_stage(ignore_virtual=False, vp_stage=stage),
        share_embeddings_and_output_weights=not args.untie_embeddings_and_output_weights,
        position_embedding_type=args.position_embedding_type,
        vp_stage=stage,
    )


def rank_folder(args):
    name = f"mp_rank_{parallel_state.get_tensor_model_parallel_rank():02d}"
    if args.pipeline_model_parallel_size > 1:
        name += f"_{parallel_state.get_pipeline_model_parallel_rank():03d}"
    if args.expert_model_parallel_size > 1:
        name += f"_{parallel_state.get_expert_model_parallel_rank():03d}"
    return name


def weights(state):
    renamed = {}
    for name, value in state.items():
        for pattern, local in LOCAL_NAMES:
            name = re.sub(pattern, local, name)
        if value is not None:
            # The router's bias is a float32 buffer, whatever the weights are.
            renamed[name] = value.float()
    return renamed


def keys_of_all_ranks(sharded):
    """Megatron's own strict load cannot read the metadata of this release of torch."""
    values = [value for state in sharded.values() for value in state.values()]
    keys = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(keys, {getattr(value, "unique_key", value.key) for value in values})
    return set().union(*keys)


def check(case):
    distributed, by_rank = (Path(folder, "iter_0000001") for folder in case["folders"])
    args = dist_checkpointing.load_common_state_dict(str(distributed))["args"]
    stored = set(FileSystemReader(distributed).read_metadata().state_dict_metadata)
    stages = args.virtual_pipeline_model_parallel_size

    def load(_):
        parallel_state.initialize_model_parallel(
            args.tensor_model_parallel_size,
            args.pipeline_model_parallel_size,
            stages,
            expert_model_parallel_size=args.expert_model_parallel_size,
            expert_tensor_parallel_size=args.expert_tensor_parallel_size,
            create_gloo_process_groups=False,
        )
        models = {f"model{stage if stages else ''}": build(args, stage) for stage in range(stages or 1)}
        sharded = {entry: model.sharded_state_dict() for entry, model in models.items()}
        assert keys_of_all_ranks(sharded) == stored
        loaded = dist_checkpointing.load(sharded, str(distributed))
        staged = torch.load(by_rank / rank_folder(args) / "model_optim_rng.pt", weights_only=False)
        for entry, model in models.items():
            missing = model.load_state_dict(loaded[entry], strict=False).missing_keys
            assert set(missing) <= {"output_layer._extra_state"}, missing
            assert_same(weights(staged[entry]), weights(model.state_dict()))
            if args.transformer_impl == "local":
                model.load_state_dict(staged[entry], strict=True)

    on_ranks(args.world_size, load)
