"""Writes tiny models of architectures that are not built in, in several spellings, into this folder."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
DECODER = {**SIZES, "num_key_value_heads": 2, "vocab_size": 40, "pad_token_id": 0}
TOWER = {**SIZES, "image_size": 8, "patch_size": 4}

# Each class has its config's fields, and a piece of the saved names with another spelling that loads alike.
MODELS: dict[str, tuple[dict[str, Any], tuple[str, str]]] = {
    # Experts are saved apart, and are fused and stacked in memory.
    "PhimoeForCausalLM": ({**DECODER, "num_local_experts": 3}, ("block_sparse_moe.experts", "mlp.experts")),
    "OlmoeForCausalLM": ({**DECODER, "num_experts": 11, "tie_word_embeddings": True}, ("model.", "")),
    "BertForMaskedLM": ({**SIZES, "vocab_size": 40}, ("LayerNorm.weight", "LayerNorm.gamma")),
    # The embedding has four names.
    "T5ForConditionalGeneration": (
        {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 2, "num_heads": 2, "vocab_size": 40},
        ("shared.", "lm_head."),
    ),
    "LlavaForConditionalGeneration": (
        {"text_config": {**DECODER, "model_type": "llama"}, "vision_config": TOWER},
        ("language_model.model.", "model.language_model."),
    ),
    # The saved query, key and value are one tensor, and are three in memory.
    "NomicBertModel": ({**SIZES, "vocab_size": 40, "head_dim": 8}, ("encoder.layers", "layers")),
}


def write(model: Any, folder: Path, tensors: dict[str, torch.Tensor]) -> None:
    model.config.save_pretrained(folder)
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")


def main() -> None:
    torch.manual_seed(0)
    for name, (fields, (old, new)) in MODELS.items():
        model_class = getattr(transformers, name)
        model = model_class(model_class.config_class(**fields))
        for parameter in model.parameters():
            parameter.data.normal_()
        folder = Path("models", name)
        model.save_pretrained(folder / "saved")
        saved = load_file(folder / "saved/model.safetensors")
        write(model, folder / "in_memory", model.state_dict())

        respelled = {key.replace(old, new): tensor for key, tensor in saved.items()}
        assert respelled.keys() != saved.keys(), name
        write(model, folder / "respelled", respelled)
        loaded = model_class.from_pretrained(folder / "respelled").state_dict()
        assert all(torch.equal(loaded[key], tensor) for key, tensor in model.state_dict().items()), name

        del saved[max(key for key, tensor in saved.items() if ".1." in key and tensor.dim() > 1)]
        write(model, folder / "lost", saved)

    # FLAN-T5 has a head of its own, although its class ties one.
    folder = Path("untied")
    shutil.copytree("models/T5ForConditionalGeneration/saved", folder)
    tensors = load_file(folder / "model.safetensors")
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    save_file({**tensors, "lm_head.weight": -tensors["shared.weight"]}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "tie_word_embeddings": False}))

    Path("full-sized").mkdir()
    for model_type in ("llava", "olmoe", "mamba2", "t5"):
        transformers.AutoConfig.for_model(model_type).to_json_file(f"full-sized/{model_type}.json")


if __name__ == "__main__":
    main()
