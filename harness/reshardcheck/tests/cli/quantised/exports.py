"""Quantises small models with transformers, compressed-tensors and gguf, rightly and wrongly."""

import copy
import json
import re
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from compressed_tensors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

Tensors = dict[str, torch.Tensor]
GgmlType = gguf.GGMLQuantizationType

SIZES = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4, "num_key_value_heads": 2}
SIZES |= {"head_dim": 64, "num_hidden_layers": 2, "vocab_size": 64, "max_position_embeddings": 512}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
LLAMA3_ROTARY = {"rope_type": "llama3", "rope_theta": 500000.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3_ROTARY |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 256}
# Each model has its `model_type`, its architecture in GGUF, and the fields that it adds to SIZES.
MODELS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "llama": ("llama", "llama", {}),
    "llama3": ("llama", "llama", {"rope_parameters": LLAMA3_ROTARY, "tie_word_embeddings": True}),
    "mistral": ("mistral", "llama", {}),
    "mixtral": ("mixtral", "llama", EXPERTS),
    "qwen2": ("qwen2", "qwen2", {}),
    "qwen3": ("qwen3", "qwen3", {}),
    "qwen3_moe": ("qwen3_moe", "qwen3moe", EXPERTS | {"moe_intermediate_size": 64, "norm_topk_prob": True}),
    "olmo2": ("olmo2", "olmo2", {}),
    "gpt_oss": ("gpt_oss", "gpt-oss", EXPERTS | {"intermediate_size": 64, "max_position_embeddings": 131072}),
}
QUERY = "model.layers.0.self_attn.q_proj.weight"
GATE = "model.layers.0.mlp.gate_proj.weight"


def make_model(name: str) -> Any:
    model_type, _, fields = MODELS[name]
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(SIZES | fields), eos_token_id=2)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for parameter in model.parameters():
        # Rows differ in size, so that one block's scale does not serve another.
        sizes = torch.logspace(0, -1, parameter.shape[0]).view(-1, *[1] * (parameter.ndim - 1))
        parameter.data.copy_(torch.randn(parameter.shape) * sizes * (0.2 + torch.rand(())))
    model.save_pretrained(name)
    return model


def tensors_of(folder: str) -> Tensors:
    tensors: Tensors = load_file(Path(folder, "model.safetensors"))
    return tensors


def save_like(source: str, folder: str, tensors: Tensors, **fields: object) -> None:
    Path(folder).mkdir()
    save_file(
        {name: it.contiguous().clone() for name, it in tensors.items()}, Path(folder, "model.safetensors")
    )
    config = json.loads(Path(source, "config.json").read_text())
    Path(folder, "config.json").write_text(json.dumps(config | fields))


def spoil(source: str, folder: str, name: str, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
    tensors = tensors_of(source)
    save_like(source, folder, tensors | {name: change(tensors[name])})


def fp8_by_transformers(source: str, folder: str, block: list[int] | None, scale_fmt: str = "float") -> None:
    settings = {"quant_method": "fp8", "weight_block_size": block, "scale_fmt": scale_fmt}
    quantiser = Fp8Quantize(SimpleNamespace(quantization_config=SimpleNamespace(**settings)))
    tensors = tensors_of(source)
    tensors |= quantiser.convert({name: it for name, it in tensors.items() if name.endswith("_proj.weight")})
    save_like(source, folder, tensors, quantization_config=settings)


def fuse_as_vllm(source: str, folder: str, order: str) -> None:
    """Joins q, k and v, with their scales in the given order."""
    tensors = tensors_of(source)
    for name in [name for name in tensors if "q_proj" in name]:
        letters = order if "scale" in name else "qkv"
        parts = [tensors.pop(name.replace("q_proj", f"{letter}_proj")) for letter in letters]
        tensors[name.replace("q_proj", "qkv_proj")] = torch.cat(parts)
    for name in [name for name in tensors if "gate_proj" in name]:
        parts = [tensors.pop(name), tensors.pop(name.replace("gate_proj", "up_proj"))]
        tensors[name.replace("gate_proj", "gate_up_proj")] = torch.cat(parts)
    save_like(source, folder, tensors)


def observed_blocks(weight: torch.Tensor, scales: torch.Size) -> torch.Tensor:
    """Returns the values that each scale covers, along the last axis."""
    rows, columns = scales if len(scales) == 2 else (1, 1)
    blocks = weight.view(rows, weight.shape[0] // rows, columns, -1).transpose(1, 2)
    return blocks.reshape(*scales, -1)


def by_compressed_tensors(original: Any, preset: str) -> None:
    model = copy.deepcopy(original)
    apply_quantization_config(
        model, QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"])
    )
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            blocks = observed_blocks(module.weight.data, module.weight_scale.shape)
            scale, _ = calculate_qparams(blocks.amin(-1), blocks.amax(-1), module.quantization_scheme.weights)
            module.weight_scale.data = scale.view(module.weight_scale.shape).to(module.weight_scale.dtype)
            for name in ("input_scale", "weight_global_scale"):
                getattr(module, name, torch.empty(0)).data.fill_(1)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_like("llama", preset, model.state_dict())
    compressor.update_config(preset)


def mxfp4_as_gpt_oss(folder: str) -> None:
    """Quantises with gguf, and holds the repacked bytes to transformers' decoder."""
    tensors = tensors_of("gpt_oss")
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        rows = tensors.pop(name).transpose(1, 2).float().contiguous().numpy()
        packed = gguf.quantize(rows, GgmlType.MXFP4)
        blocks = torch.from_numpy(packed).view(*rows.shape[:2], -1, 17)
        codes = torch.cat([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], -1)
        pairs, scales = codes[..., 0::2] | codes[..., 1::2] << 4, blocks[..., 0]
        decoded = convert_moe_packed_tensors(pairs, scales, dtype=torch.float32).transpose(1, 2)
        assert np.array_equal(decoded.numpy(), gguf.dequantize(packed, GgmlType.MXFP4))
        tensors |= {f"{name}_blocks": pairs, f"{name}_scales": scales}
    save_like("gpt_oss", folder, tensors, quantization_config={"quant_method": "mxfp4"})


def gguf_tensors(name: str, pairs_rotary_rows: bool) -> Tensors:
    """Stacks the experts and pairs the rotary rows, as llama.cpp's converter does."""
    tensors: Tensors = {}
    for key, tensor in sorted(tensors_of(name).items()):
        if pairs_rotary_rows and key.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = (
                tensor.view(-1, 2, SIZES["head_dim"] // 2, tensor.shape[1])
                .swapaxes(1, 2)
                .reshape(tensor.shape)
            )
        if re.search(r"experts\.\d+\.", key):
            key = re.sub(r"experts\.\d+\.", "experts.", key)
            if name == "mixtral":
                key = key.replace("model.", "").replace("block_sparse_moe", "feed_forward")
            tensor = torch.cat([tensors[key], tensor[None]]) if key in tensors else tensor[None]
        elif found := re.fullmatch(r"(.*experts\.)(gate_up|down)_proj(_bias)?", key):
            parts = found[2].split("_")
            tensor = tensor if found[3] else tensor.transpose(1, 2)
            for at, part in enumerate(parts):
                tensors[f"{found[1]}{part}_proj.{'bias' if found[3] else 'weight'}"] = tensor[
                    :, at :: len(parts)
                ]
            continue
        tensors[f"{key}.weight" if key.endswith("sinks") else key] = tensor
    return tensors


def add_settings(writer: Any, model: Any) -> None:
    config, rotary = model.config, model.config.rope_parameters
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rotary["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    if hasattr(config, "num_local_experts"):
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(
            getattr(config, "moe_intermediate_size", config.intermediate_size)
        )
    if rotary["rope_type"] == "yarn":
        writer.add_sliding_window(config.sliding_window)
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rotary["factor"])
        writer.add_rope_scaling_orig_ctx_len(rotary["original_max_position_embeddings"])
    if rotary["rope_type"] == "llama3":
        plain = rotary["rope_theta"] ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        scaled, _ = transformers.ROPE_INIT_FUNCTIONS["llama3"](config)
        writer.add_tensor("rope_freqs.weight", (plain / scaled).numpy())


def write_gguf(name: str, model: Any, file: str, stored: Any, pairs: bool = True, **options: int) -> None:
    architecture = MODELS[name][1]
    number = next(number for number, text in gguf.MODEL_ARCH_NAMES.items() if text == architecture)
    names = gguf.get_tensor_name_map(number, SIZES["num_hidden_layers"])
    writer = gguf.GGUFWriter(file, architecture, **options)
    add_settings(writer, model)
    for key, tensor in gguf_tensors(name, pairs and architecture == "llama").items():
        has_blocks = tensor.ndim > 1 and tensor.shape[-1] % gguf.GGML_QUANT_SIZES[stored][0] == 0
        own = stored if has_blocks and key.endswith("weight") else GgmlType.F32
        data = gguf.quantize(tensor.float().contiguous().numpy(), own)
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight", ".bias")), data, raw_dtype=own)
    finish(writer)


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_every_type(file: str) -> None:
    """Writes one block of each type, and beside it the sizes in bytes that the gguf package reads back."""
    writer = gguf.GGUFWriter(file, "none")
    for stored, (_, block_bytes) in gguf.GGML_QUANT_SIZES.items():
        # ggml uses these two types only for activations.
        if stored.name not in ("Q8_1", "Q8_K"):
            writer.add_tensor(stored.name, np.zeros((3, block_bytes), np.uint8), raw_dtype=stored)
    finish(writer)
    sizes = {tensor.name: int(tensor.n_bytes) for tensor in gguf.GGUFReader(file).tensors}
    Path(f"{file}.json").write_text(json.dumps(sizes))


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    models = {name: make_model(name) for name in MODELS}

    fp8_by_transformers("llama", "fp8-block", [128, 128])
    fp8_by_transformers("llama", "fp8-tensor", None)
    fp8_by_transformers("llama", "fp8-ue8m0", [128, 128], "ue8m0")
    fp8_by_transformers("qwen3_moe", "fp8-experts", [32, 32])
    fuse_as_vllm("fp8-block", "fp8-fused", "qkv")
    fuse_as_vllm("fp8-block", "fp8-misfused", "qvk")
    spoil("fp8-block", "fp8-reciprocal", f"{QUERY}_scale_inv", torch.reciprocal)
    spoil("fp8-block", "fp8-transposed", f"{QUERY}_scale_inv", torch.t)
    spoil("fp8-block", "fp8-zeroed", QUERY, torch.zeros_like)
    save_like("llama", "fp8-undeclared", tensors_of("fp8-block"))

    for preset in ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "MXFP4A16", "MXFP8A16", "W4A16", "W8A8", "NVFP4A16"):
        by_compressed_tensors(models["llama"], preset)
    gate_scales = tensors_of("FP8_DYNAMIC")[f"{GATE}_scale"]
    spoil("FP8_DYNAMIC", "fp8-of-gate", f"{GATE}_scale".replace("gate", "up"), lambda _: gate_scales)

    mxfp4_as_gpt_oss("mxfp4")
    spoil(
        "mxfp4", "mxfp4-swapped", "model.layers.0.mlp.experts.down_proj_blocks", lambda it: it >> 4 | it << 4
    )

    for name, model in models.items():
        write_gguf(name, model, f"{name}.gguf", GgmlType.Q8_0)
    for stored in ("F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4"):
        write_gguf("qwen3", models["qwen3"], f"{stored}.gguf", GgmlType[stored])
    write_gguf("qwen3_moe", models["qwen3_moe"], "ternary.gguf", GgmlType.TQ2_0)
    write_gguf("llama", models["llama"], "unpaired.gguf", GgmlType.Q8_0, pairs=False)
    write_gguf("llama", models["llama"], "split.gguf", GgmlType.Q8_0, split_max_tensors=12)
    write_every_type("types.gguf")

    # transformers' own loader confirms the names and the rotary order that this script writes.
    write_gguf("llama", models["llama"], "exact.gguf", GgmlType.F32)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(".", gguf_file="exact.gguf").state_dict()
    assert all(
        torch.equal(loaded[name].float(), tensor.float()) for name, tensor in tensors_of("llama").items()
    )


main()
