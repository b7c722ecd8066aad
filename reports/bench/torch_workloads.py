"""Writes the inputs that are in PyTorch's formats. Usage: torch_workloads.py FUNCTION ARGUMENT..."""

import argparse
import io
import json
import pickle
import sys
from pathlib import Path

import torch
import workloads
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)

TP = 4
HEADS, KV_HEADS, HEAD_DIM = 16, 4, 128
HIDDEN, INTERMEDIATE, VOCABULARY, LAYERS = 2048, 5632, 32768, 9


def weight(*shape: int) -> torch.Tensor:
    return torch.rand(shape).sub_(0.5).to(torch.bfloat16)


def transposed(file: str, mib: str) -> None:
    """Matrices that are stored column-major."""
    torch.save({name: weight(*shape).t() for name, shape in workloads.matrices(int(mib)).items()}, file)


def many_chunks(folder: str, ranks: str, tensors: str) -> None:
    """A DCP in which each rank has one row of every tensor. No machine here could start that many ranks."""
    Path(folder).mkdir()
    buffer = io.BytesIO()
    torch.save(torch.ones(1, 4), buffer)
    row = buffer.getvalue()
    files = [f"__{rank}_0.distcp" for rank in range(int(ranks))]
    for file in files:
        Path(folder, file).write_bytes(row * int(tensors))
    metadata = Metadata({}, storage_data={}, version="1.0.0")
    for number in range(int(tensors)):
        name = f"model.layers.{number}.weight"
        entry = TensorStorageMetadata(TensorProperties(torch.float32), torch.Size([len(files), 4]), [])
        metadata.state_dict_metadata[name] = entry
        for rank, file in enumerate(files):
            offsets = torch.Size([rank, 0])
            entry.chunks.append(ChunkStorageMetadata(offsets, torch.Size([1, 4])))
            place = _StorageInfo(file, number * len(row), len(row))
            metadata.storage_data[MetadataIndex(name, offsets, rank)] = place
    Path(folder, ".metadata").write_bytes(pickle.dumps(metadata))


def llama() -> dict[str, torch.Tensor]:
    shapes = {
        "self_attn.q_proj": [HEADS * HEAD_DIM, HIDDEN],
        "self_attn.k_proj": [KV_HEADS * HEAD_DIM, HIDDEN],
        "self_attn.v_proj": [KV_HEADS * HEAD_DIM, HIDDEN],
        "self_attn.o_proj": [HIDDEN, HEADS * HEAD_DIM],
        "mlp.gate_proj": [INTERMEDIATE, HIDDEN],
        "mlp.up_proj": [INTERMEDIATE, HIDDEN],
        "mlp.down_proj": [HIDDEN, INTERMEDIATE],
        "input_layernorm": [HIDDEN],
        "post_attention_layernorm": [HIDDEN],
    }
    model = {
        f"model.layers.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in shapes.items()
    }
    model |= {
        "model.embed_tokens": [VOCABULARY, HIDDEN],
        "model.norm": [HIDDEN],
        "lm_head": [VOCABULARY, HIDDEN],
    }
    return {f"{name}.weight": weight(*shape) for name, shape in model.items()}


def megatron_rank(model: dict[str, torch.Tensor], rank: int) -> dict[str, torch.Tensor]:
    """Each rank has one KV head, so its grouped QKV is its queries, keys and values in turn."""

    def cut(axis: int, *names: str) -> torch.Tensor:
        return torch.cat([model[f"{name}.weight"].chunk(TP, axis)[rank] for name in names])

    state = {
        "embedding.word_embeddings": cut(0, "model.embed_tokens"),
        "decoder.final_layernorm": model["model.norm.weight"],
        "output_layer": cut(0, "lm_head"),
    }
    for layer in range(LAYERS):
        hf, ours = f"model.layers.{layer}", f"decoder.layers.{layer}"
        state |= {
            f"{ours}.self_attention.linear_qkv": cut(0, *(f"{hf}.self_attn.{x}_proj" for x in "qkv")),
            f"{ours}.self_attention.linear_proj": cut(1, f"{hf}.self_attn.o_proj"),
            f"{ours}.mlp.linear_fc1": cut(0, f"{hf}.mlp.gate_proj", f"{hf}.mlp.up_proj"),
            f"{ours}.mlp.linear_fc2": cut(1, f"{hf}.mlp.down_proj"),
            f"{ours}.input_layernorm": model[f"{hf}.input_layernorm.weight"],
            f"{ours}.pre_mlp_layernorm": model[f"{hf}.post_attention_layernorm.weight"],
        }
    return {f"{name}.weight": tensor for name, tensor in state.items()}


def llama_pair(hf: str, megatron: str) -> None:
    """One model of 1 GiB, as a Hugging Face folder and as Megatron rank files."""
    model = llama()
    Path(hf).mkdir()
    save_file(model, Path(hf, "model.safetensors"), {"format": "pt"})
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": LAYERS,
        "hidden_size": HIDDEN,
        "intermediate_size": INTERMEDIATE,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": False,
    }
    Path(hf, "config.json").write_text(json.dumps(config))
    args = argparse.Namespace(
        tensor_model_parallel_size=TP, pipeline_model_parallel_size=1, padded_vocab_size=VOCABULARY
    )
    for rank in range(TP):
        folder = Path(megatron, "iter_0000001", f"mp_rank_{rank:02}")
        folder.mkdir(parents=True)
        saved = {"args": args, "iteration": 1, "checkpoint_version": 3.0, "model": megatron_rank(model, rank)}
        torch.save(saved, folder / "model_optim_rng.pt")
    Path(megatron, "latest_checkpointed_iteration.txt").write_text("1")


def fp8_export(hf: str, fp8: str) -> None:
    """Quantises the projections of a Hugging Face folder in blocks of 128 by 128."""
    model = load_file(Path(hf, "model.safetensors"))
    for name in [name for name in model if name.endswith("_proj.weight")]:
        rows, columns = model[name].shape
        blocks = model[name].float().view(rows // 128, 128, columns // 128, 128)
        scales = blocks.abs().amax((1, 3), keepdim=True) / 448
        model[name] = (blocks / scales).view(rows, columns).to(torch.float8_e4m3fn)
        model[f"{name}_scale_inv"] = scales.squeeze()
    Path(fp8).mkdir()
    save_file(model, Path(fp8, "model.safetensors"), {"format": "pt"})
    config = json.loads(Path(hf, "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    Path(fp8, "config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
