"""Gives a Megatron model of local layers the parameter names that Transformer Engine's layers have.

Transformer Engine needs a GPU. Its layers hold the same parameters, with each norm inside the linear layer
that follows it and a rank's experts in two grouped ones.
"""

from __future__ import annotations

from typing import Any

import torch


class WholeLinear(torch.nn.Linear):
    """Its layer for DeepSeek's down projections, whole on every rank. A local one would be cut."""

    def __init__(self, inputs: int, outputs: int, **_: Any) -> None:
        super().__init__(inputs, outputs, bias=False)


def rename_as_transformer_engine(model: Any) -> None:
    for layer in model.decoder.layers:
        attention = layer.self_attention
        if hasattr(attention, "linear_qkv"):
            _fuse_norm(layer, "input_layernorm", attention.linear_qkv)
        else:
            _fuse_norm(attention, "kv_layernorm", attention.linear_kv_up_proj)
            if hasattr(attention, "linear_q_up_proj"):
                _fuse_norm(attention, "q_layernorm", attention.linear_q_up_proj)
        if hasattr(layer.mlp, "experts"):
            layer.mlp.experts = _grouped(layer.mlp.experts.local_experts)
        else:
            _fuse_norm(layer, "pre_mlp_layernorm", layer.mlp.linear_fc1)


def _fuse_norm(parent: Any, norm: str, linear: Any) -> None:
    linear.layer_norm_weight = getattr(parent, norm).weight
    delattr(parent, norm)


def _grouped(experts: Any) -> Any:
    grouped = torch.nn.Module()
    for name in ("linear_fc1", "linear_fc2"):
        linear = torch.nn.Module()
        for number, expert in enumerate(experts):
            linear.register_parameter(f"weight{number}", getattr(expert, name).weight)
        grouped.add_module(name, linear)
    return grouped
