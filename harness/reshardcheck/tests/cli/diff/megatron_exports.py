"""Saves small models with megatron-core, and holds their exports to the logits that Megatron gives."""

import argparse
import contextlib
import dataclasses
import os
import queue
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional

# Stand-ins for a GPU and its compiler.
os.environ |= {"TORCHDYNAMO_DISABLE": "1", "GLOO_SOCKET_IFNAME": "lo"}
vars(torch.jit)["script"] = lambda function, *_, **__: function
vars(torch.cuda).update(synchronize=lambda *_: None, current_device=lambda: "cpu")

from megatron.core import dist_checkpointing, parallel_state, tensor_parallel  # noqa: E402 - it compiles as it loads
from megatron.core.activations import squared_relu  # noqa: E402
from megatron.core.dist_checkpointing.strategies import filesystem_async  # noqa: E402
from megatron.core.fusions import fused_softmax  # noqa: E402
from megatron.core.models.gpt import GPTModel  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec  # noqa: E402
from megatron.core.transformer.moe import moe_utils  # noqa: E402
from megatron.core.transformer.transformer_config import TransformerConfig  # noqa: E402

LLAMA: dict[str, Any] = {
    "num_layers": 2,
    "hidden_size": 32,
    "ffn_hidden_size": 48,
    "num_attention_heads": 4,
    "group_query_attention": True,
    "num_query_groups": 2,
    "kv_channels": 8,
    "swiglu": True,
    "squared_relu": False,
    "bias_gelu_fusion": False,
    "normalization": "RMSNorm",
    "layernorm_epsilon": 1e-2,
    "position_embedding_type": "rope",
    "max_position_embeddings": 16384,
    "rotary_base": 500000,
    "rotary_percent": 1.0,
    "rotary_seq_len_interpolation_factor": None,
    "use_rope_scaling": False,
    "rope_scaling_factor": 8.0,
    "window_size": None,
    "add_bias_linear": False,
    "add_qkv_bias": False,
    "qk_layernorm": False,
    "untie_embeddings_and_output_weights": True,
    "vocab_size": 40,
    "padded_vocab_size": 48,
    "num_experts": None,
    "params_dtype": torch.float32,
}
GPT = {
    "swiglu": False,
    "normalization": "LayerNorm",
    "position_embedding_type": "learned_absolute",
    "max_position_embeddings": 64,
    "add_bias_linear": True,
    "group_query_attention": False,
    "num_query_groups": 1,
    "untie_embeddings_and_output_weights": False,
}
EXPERTS = {
    "num_experts": 4,
    "moe_ffn_hidden_size": 16,
    "moe_router_topk": 3,
    "moe_router_pre_softmax": False,
    "moe_layer_freq": 1,
}
MODELS: dict[str, dict[str, Any]] = {
    "llama": {},
    "llama3-scaling": {"use_rope_scaling": True, "rope_scaling_factor": 32.0},
    "linear-scaling": {"rotary_seq_len_interpolation_factor": 4},
    "interleaved": {"rotary_interleaved": True},
    "qwen2-window": {"add_qkv_bias": True, "window_size": (5, 0), "window_attn_skip_freq": 2},
    "gpt-squared-relu": GPT | {"squared_relu": True},
    "gpt-fused-gelu": GPT | {"bias_gelu_fusion": True},
    "mixtral": EXPERTS,
    "qwen3-moe": EXPERTS | {"qk_layernorm": True, "moe_router_pre_softmax": True, "moe_layer_freq": 2},
}
TOKENS = 48


class NoRandomState:
    """Stands in for the tracker of the GPU's random state, which dropout would use."""

    fork = contextlib.nullcontext


def on_cpu(function: Any) -> Any:
    """Megatron asks for its window's mask on the GPU."""

    def call(*arguments: Any) -> Any:
        ones = torch.ones
        vars(torch)["ones"] = lambda *sizes, dtype, device: ones(*sizes, dtype=dtype)
        try:
            return function(*arguments)
        finally:
            vars(torch)["ones"] = ones

    return call


def build(args: argparse.Namespace) -> GPTModel:
    """Builds the model as Megatron's training script does from its arguments."""
    shared = {field.name for field in dataclasses.fields(TransformerConfig)} & vars(args).keys()
    activation = squared_relu if args.squared_relu else functional.silu if args.swiglu else functional.gelu
    derived = {
        "gated_linear_unit": args.swiglu,
        "activation_func": activation,
        "bias_activation_fusion": args.bias_gelu_fusion,
        "num_moe_experts": args.num_experts,
        "num_query_groups": args.num_query_groups if args.group_query_attention else None,
        "use_cpu_initialization": True,
    }
    config = TransformerConfig(**{name: getattr(args, name) for name in shared} | derived)
    return GPTModel(
        config,
        get_gpt_decoder_block_spec(config, use_transformer_engine=False, normalization=args.normalization),
        vocab_size=args.padded_vocab_size,
        max_sequence_length=args.max_position_embeddings,
        share_embeddings_and_output_weights=not args.untie_embeddings_and_output_weights,
        position_embedding_type=args.position_embedding_type,
        rotary_base=args.rotary_base,
        rope_scaling=args.use_rope_scaling,
        rope_scaling_factor=args.rope_scaling_factor,
        seq_len_interpolation_factor=args.rotary_seq_len_interpolation_factor,
    ).eval()


def check_export(name: str, args: argparse.Namespace) -> None:
    model = build(args)
    for parameter in model.parameters():
        parameter.normal_(std=0.5)
    step = Path(name, "iter_0000001")
    step.mkdir(parents=True)
    Path(name, "latest_checkpointed_iteration.txt").write_text("1")
    metadata = {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}
    state = {"args": args, "iteration": 1, "model": model.sharded_state_dict(metadata=metadata)}
    dist_checkpointing.save(state, str(step))
    subprocess.run([os.environ["RESHARDCHECK"], "reshard", "--model", name, f"{name}-hf"], check=True)

    tokens = torch.randint(args.vocab_size, (1, TOKENS))
    future = torch.ones(1, 1, TOKENS, TOKENS, dtype=torch.bool).triu(1)
    expected = model(tokens, torch.arange(TOKENS)[None], future)[..., : args.vocab_size]
    export = transformers.AutoModelForCausalLM.from_pretrained(f"{name}-hf")
    torch.testing.assert_close(
        export(tokens).logits, expected, atol=1e-4, rtol=1e-4, msg=lambda why: f"{name}: {why}"
    )


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel()
    tensor_parallel.get_cuda_rng_tracker = NoRandomState
    # Without Transformer Engine, Megatron leaves this name undefined.
    moe_utils.te_general_gemm = None
    fused_softmax.get_sliding_window_causal_mask = on_cpu(fused_softmax.get_sliding_window_causal_mask)
    # With its own queue, Megatron would start a new interpreter.
    filesystem_async._results_queue = queue.Queue()
    for name, changes in MODELS.items():
        check_export(name, argparse.Namespace(**LLAMA | changes))


main()
