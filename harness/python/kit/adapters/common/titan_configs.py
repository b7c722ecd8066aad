"""A Hugging Face config as torchtitan's, built by the functions that build torchtitan's own flavors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.common import ComplexRoPE, CosSinRoPE, Sigmoid
from torchtitan.models.deepseek_v3 import flavors as deepseek
from torchtitan.models.llama3 import flavors as llama
from torchtitan.models.qwen3 import flavors as qwen

from reshardcheck import Unsupported

_CONTEXT = 16
_ATTENTION = "flex"


def titan_config(hf: dict[str, Any]) -> Any:
    if hf.get("attention_bias") or hf.get("mlp_bias"):
        raise Unsupported("torchtitan's layers have no biases")
    flavors, build_layers = MODEL_TYPES[hf["model_type"]]
    template = flavors.build_model_config("debugmodel", parallelism=ParallelismConfig(), seq_len=_CONTEXT)
    width, vocabulary = hf["hidden_size"], hf["vocab_size"]
    return replace(
        template,
        dim=width,
        vocab_size=vocabulary,
        enable_weight_tying=hf.get("tie_word_embeddings", False),
        tok_embeddings=replace(template.tok_embeddings, num_embeddings=vocabulary, embedding_dim=width),
        norm=replace(template.norm, normalized_shape=width),
        lm_head=replace(template.lm_head, in_features=width, out_features=vocabulary),
        layers=build_layers(hf),
    )


def _sizes(hf: dict[str, Any]) -> dict[str, Any]:
    return {
        "n_layers": hf["num_hidden_layers"],
        "dim": hf["hidden_size"],
        "n_heads": hf["num_attention_heads"],
        "attn_backend": _ATTENTION,
        "enable_sp": False,
    }


def _head_dim(hf: dict[str, Any]) -> int:
    return int(hf.get("head_dim") or hf["hidden_size"] // hf["num_attention_heads"])


def _llama_layers(hf: dict[str, Any]) -> Any:
    if _head_dim(hf) * hf["num_attention_heads"] != hf["hidden_size"]:
        raise Unsupported("torchtitan's llama has no head_dim of its own")
    return llama._build_llama3_layers(
        **_sizes(hf),
        n_kv_heads=hf["num_key_value_heads"],
        hidden_dim=hf["intermediate_size"],
        rope=ComplexRoPE.Config(dim=_head_dim(hf), max_context_length=_CONTEXT),
    )


def _qwen_attention(hf: dict[str, Any]) -> dict[str, Any]:
    rope = CosSinRoPE.Config(dim=_head_dim(hf), max_context_length=_CONTEXT)
    return {**_sizes(hf), "n_kv_heads": hf["num_key_value_heads"], "head_dim": _head_dim(hf), "rope": rope}


def _qwen_layers(hf: dict[str, Any]) -> Any:
    return qwen._build_qwen3_layers(**_qwen_attention(hf), hidden_dim=hf["intermediate_size"])


def _qwen_moe_layers(hf: dict[str, Any]) -> Any:
    if hf.get("mlp_only_layers") or hf.get("decoder_sparse_step", 1) > 1:
        raise Unsupported("every layer of torchtitan's qwen3_moe has experts")
    return qwen._build_qwen3_moe_layers(
        **_qwen_attention(hf),
        moe_hidden_dim=hf["moe_intermediate_size"],
        num_experts=hf.get("num_local_experts") or hf["num_experts"],
        top_k=hf["num_experts_per_tok"],
        enable_ep=False,
    )


def _deepseek_layers(hf: dict[str, Any]) -> Any:
    return deepseek._build_dsv3_layers(
        **_sizes(hf),
        **{size: hf[size] for size in ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")},
        q_lora_rank=hf["q_lora_rank"] or 0,
        mscale=1.0,
        n_dense_layers=hf["first_k_dense_replace"],
        dense_hidden_dim=hf["intermediate_size"],
        moe_hidden_dim=hf["moe_intermediate_size"],
        num_experts=hf["n_routed_experts"],
        num_shared_experts=hf["n_shared_experts"],
        router_top_k=hf["num_experts_per_tok"],
        router_score_func=Sigmoid.Config(),
        rope=ComplexRoPE.Config(dim=hf["qk_rope_head_dim"], max_context_length=_CONTEXT),
        enable_ep=False,
    )


MODEL_TYPES = {
    "llama": (llama, _llama_layers),
    "qwen3": (qwen, _qwen_layers),
    "qwen3_moe": (qwen, _qwen_moe_layers),
    "deepseek_v3": (deepseek, _deepseek_layers),
}
