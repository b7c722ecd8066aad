"""A LoRA merge made and checked with PEFT. Usage: peft_workloads.py FUNCTION ARGUMENT..."""

import sys
import time
from typing import Any

import peft
import torch
import transformers
from safetensors import safe_open


def load(folder: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


def write_merge(base: str, adapter: str, merged: str) -> None:
    """Saves an adapter of rank 16 for every linear layer, and the base with it merged in."""
    config = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(load(base), config)
    model.save_pretrained(adapter)
    model.merge_and_unload().save_pretrained(merged)


def merge_and_compare(base: str, adapter: str, merged: str) -> None:
    """Prints its own time, so that imports are left out."""
    _ = transformers.LlamaForCausalLM
    started = time.perf_counter()
    expected = peft.PeftModel.from_pretrained(load(base), adapter).merge_and_unload().state_dict()
    with safe_open(f"{merged}/model.safetensors", "pt") as file:
        assert all(torch.equal(file.get_tensor(name), tensor) for name, tensor in expected.items())
    print(time.perf_counter() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
