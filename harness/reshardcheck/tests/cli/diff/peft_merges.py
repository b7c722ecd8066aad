"""Holds `check` and `diff --adapter` to adapters and merges that PEFT makes, right ones and wrong ones."""

import copy
import os
import subprocess
import warnings
from typing import Any

import peft
import torch
import transformers

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = transformers.LlamaConfig(vocab_size=40, attention_bias=True, **SIZES)
TIED = transformers.LlamaConfig(vocab_size=40, tie_word_embeddings=True, **SIZES)
GPT2 = transformers.GPT2Config(vocab_size=40, n_embd=32, n_layer=2, n_head=4, n_positions=16)
MOE = transformers.Qwen3MoeConfig(
    vocab_size=40,
    num_experts=2,
    num_experts_per_tok=1,
    moe_intermediate_size=8,
    num_key_value_heads=2,
    **SIZES,
)
QUERY_AND_VALUE = {"target_modules": ["q_proj", "v_proj"]}
PATTERNS = {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers\.1\..*q_proj": 3}}

# Each has the model, its dtype and the options of LoraConfig.
ADAPTERS: dict[str, tuple[Any, torch.dtype, dict[str, Any]]] = {
    "float32": (LLAMA, torch.float32, {"target_modules": "all-linear"}),
    "float16": (LLAMA, torch.float16, QUERY_AND_VALUE | {"r": 24}),
    "patterns": (LLAMA, torch.bfloat16, QUERY_AND_VALUE | PATTERNS | {"use_rslora": True}),
    "regex": (
        LLAMA,
        torch.bfloat16,
        {"target_modules": r"^(?!.*\.0\.).*_proj", "exclude_modules": ["k_proj"]},
    ),
    "one-layer": (LLAMA, torch.bfloat16, QUERY_AND_VALUE | {"layers_to_transform": [1]}),
    "embeddings": (LLAMA, torch.bfloat16, {"target_modules": ["embed_tokens", "lm_head"]}),
    "biases": (LLAMA, torch.bfloat16, QUERY_AND_VALUE | {"bias": "all"}),
    "lora-bias": (LLAMA, torch.float32, QUERY_AND_VALUE | {"lora_bias": True}),
    "untied": (TIED, torch.bfloat16, QUERY_AND_VALUE | {"modules_to_save": ["lm_head", "norm"]}),
    "conv1d": (GPT2, torch.float32, {"target_modules": ["c_attn", "c_proj"]}),
}
DECLINED: dict[str, tuple[Any, torch.dtype, dict[str, Any]]] = {
    "use_dora": (LLAMA, torch.float32, QUERY_AND_VALUE | {"use_dora": True}),
    "pissa": (LLAMA, torch.float32, QUERY_AND_VALUE | {"init_lora_weights": "pissa"}),
    "target_parameters": (MOE, torch.float32, {"target_modules": ["q_proj", "gate_proj", "up_proj"]}),
}


def expect(line: str, status: int, text: str = "") -> None:
    done = subprocess.run(
        [os.environ["RESHARDCHECK"], *line.split()], capture_output=True, text=True, check=False
    )
    output = done.stdout + done.stderr
    assert done.returncode == status and text in output, f"{line}: exit {done.returncode}\n{output}"


def train(name: str, config: Any, dtype: torch.dtype, options: dict[str, Any]) -> Any:
    """Saves a base and an adapter for it, whose trained parameters are moved at random."""
    base = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config), dtype=dtype)
    base.save_pretrained(f"{name}/base")
    model = peft.get_peft_model(
        base, peft.LoraConfig(task_type="CAUSAL_LM", **{"r": 4, "lora_alpha": 16} | options)
    )
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.01 * torch.randn_like(parameter)
    model.save_pretrained(f"{name}/adapter")
    expect(f"check --strict {name}/adapter", 0)
    expect(f"check --strict {name}/adapter --like {name}/base", 0)
    return model


def check_merges(name: str) -> None:
    def load() -> Any:
        base = transformers.AutoModelForCausalLM.from_pretrained(f"{name}/base")
        return peft.PeftModel.from_pretrained(base, f"{name}/adapter")

    def compare(merged: Any, status: int, text: str = "") -> None:
        merged.save_pretrained(f"{name}/merged")
        expect(f"diff --model {name}/base {name}/merged --adapter {name}/adapter", status, text)

    def with_scale_times(factor: float) -> Any:
        scaled = load()
        for layer in scaled.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                layer.scaling["default"] *= factor
        return scaled.merge_and_unload()

    compare(load().merge_and_unload(), 0)
    compare(load().to(ADAPTERS[name][1]).merge_and_unload(safe_merge=True), 0)
    compare(with_scale_times(0), 1, "not merged")
    compare(with_scale_times(2), 1, "merged twice")
    compare(with_scale_times(0.9), 1, "where the config says")


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name, recipe in ADAPTERS.items():
        train(name, *recipe)
        check_merges(name)
    for name, recipe in DECLINED.items():
        train("declined", *recipe)
        expect("diff --model declined/base declined/base --adapter declined/adapter", 2, name)
    # PEFT merges into the tensor that the embedding and the head share, once for each that has matrices.
    for ties_adapter, complaint in (False, "differs lm_head.weight"), (True, "merged twice"):
        options = {"target_modules": ["embed_tokens"], "ensure_weight_tying": ties_adapter}
        model = train("shared", TIED, torch.float32, options)
        tokens = torch.arange(8)[None]
        trained = model(tokens).logits
        merged = model.merge_and_unload()
        assert not torch.allclose(merged(tokens).logits, trained, atol=1e-3)
        merged.save_pretrained("shared/merged")
        expect("diff --model shared/base shared/merged --adapter shared/adapter", 1, complaint)


main()
