"""Has Trainer save a tiny model of each built-in family.

    python train_families.py FOLDER CASES

A family that is not listed here takes its config from the kept model cases in CASES.
"""

import os
import sys
from pathlib import Path
from typing import Any

os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")

import torch
import transformers
from optimizer_savers import train
from transformers import AutoConfig, AutoModelForCausalLM

FAMILIES = [
    "deepseek_v2",
    "deepseek_v3",
    "gemma2",
    "gemma3_text",
    "glm4_moe",
    "gpt2",
    "gpt_neox",
    "gpt_oss",
    "llama",
    "mistral",
    "mixtral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen2_moe",
    "qwen3",
    "qwen3_moe",
    "qwen3_next",
]
# Sizes are equal wherever they can be, so that shapes cannot tell the parameters apart.
SIZES = dict.fromkeys(
    [
        "hidden_size",
        "intermediate_size",
        "moe_intermediate_size",
        "shared_expert_intermediate_size",
        "vocab_size",
        "q_lora_rank",
        "kv_lora_rank",
    ],
    16,
)
SIZES |= dict.fromkeys(["head_dim", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"], 8)
SIZES |= dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8)
SIZES |= dict.fromkeys(
    [
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
        "num_experts",
        "num_local_experts",
        "n_routed_experts",
        "num_experts_per_tok",
        "linear_num_key_heads",
        "linear_num_value_heads",
    ],
    2,
)
SIZES |= dict.fromkeys(["first_k_dense_replace", "n_group", "topk_group", "bos_token_id", "eos_token_id"], 1)
SIZES |= {"pad_token_id": 0, "num_nextn_predict_layers": 0}


def square_model(family: str) -> Any:
    default = AutoConfig.for_model(family)
    fields = {name: size for name, size in SIZES.items() if hasattr(default, name)}
    if family == "qwen3_next":
        fields["layer_types"] = ["linear_attention", "full_attention"]
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **fields))


def main() -> None:
    models = {family: square_model(family) for family in FAMILIES}
    for source in sorted(Path(sys.argv[2]).glob("*/source")):
        if source.parent.name.partition("-")[0] not in models:
            config = AutoConfig.from_pretrained(source)
            models[config.model_type] = getattr(transformers, config.architectures[0])(config)
    for family, model in models.items():
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.normal_(std=0.1)
        train(model, os.path.join(sys.argv[1], family))


if __name__ == "__main__":
    main()
