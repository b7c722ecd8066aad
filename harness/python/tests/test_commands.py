"""`check`, `diff` and `assert_same_model`, on models in memory and on weight syncs as trainers send them."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import reshardcheck
from reshardcheck.testing import assert_same_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.skipif(not os.environ.get("RESHARDCHECK_BIN"), reason="needs RESHARDCHECK_BIN")

SIZES = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 4}
LATENT = {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_nope_head_dim": 4, "qk_rope_head_dim": 4, "v_head_dim": 4}
EXPERTS = {"n_routed_experts": 4, "moe_intermediate_size": 8, "first_k_dense_replace": 1, "num_mtp_layers": 0}
QUERY = "model.layers.1.self_attn.q_proj.weight"


def build(model_type: str, **fields: Any) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **HEADS, **fields)
    return transformers.AutoModelForCausalLM.from_config(config)


def through_one_buffer(tensors: dict[str, Any]) -> Iterator[list[tuple[str, Any]]]:
    """Sends bfloat16 buckets as verl does, each in the memory of the one before."""
    buffer = torch.empty(max(tensor.numel() for tensor in tensors.values()), dtype=torch.bfloat16)
    for name, tensor in tensors.items():
        yield [(name, buffer[: tensor.numel()].view(tensor.shape).copy_(tensor))]


def test_a_module_is_its_export_until_the_config_changes(tmp_path: Path) -> None:
    model = build("llama", tie_word_embeddings=True)
    model.save_pretrained(tmp_path)
    assert reshardcheck.check(tmp_path).sound
    assert reshardcheck.diff(model, tmp_path, model=True).config_differences == ()
    assert reshardcheck.diff(model.state_dict(), tmp_path, model=True).equal
    model.config.rms_norm_eps = 0.5
    result = reshardcheck.diff(model, tmp_path, model=True)
    assert not result and result.config_differences == (
        reshardcheck.ConfigDifference("rms_norm_eps", 0.5, 1e-6),
    )
    assert "config differs rms_norm_eps" in str(result)

    os.truncate(tmp_path / "model.safetensors", 5000)
    assert reshardcheck.check(tmp_path).findings[0].severity == "error"
    assert not reshardcheck.diff(model, tmp_path)
    with pytest.raises(reshardcheck.CommandError, match="absent"):
        reshardcheck.check(tmp_path / "absent")


def test_right_syncs_pass(tmp_path: Path) -> None:
    from safetensors.torch import load_file

    for model in build("llama", tie_word_embeddings=True), build("deepseek_v3", **LATENT, **EXPERTS):
        model.save_pretrained(tmp_path / "export")
        separate_experts = load_file(tmp_path / "export/model.safetensors")
        assert_same_model(model, through_one_buffer(separate_experts), allow_cast=True, scratch=tmp_path)
        assert_same_model(model, model.named_parameters(), scratch=tmp_path)
        assert_same_model(model, {name: tensor.numpy() for name, tensor in model.state_dict().items()})
    assert os.listdir(tmp_path) == ["export"]


def test_mixtrals_experts_pass_under_the_names_that_verl_gives_them() -> None:
    model = build("mixtral", num_local_experts=2)
    sent = {name: tensor for name, tensor in model.state_dict().items() if ".experts." not in name}
    for number, layer in enumerate(model.model.layers):
        experts = layer.mlp.experts
        for expert, (gate_up, down) in enumerate(zip(experts.gate_up_proj, experts.down_proj)):
            for part, tensor in zip(("gate", "up", "down"), (*gate_up.chunk(2), down)):
                sent[f"model.layers.{number}.mlp.experts.{expert}.{part}_proj.weight"] = tensor
    assert_same_model(model, through_one_buffer(sent), allow_cast=True)


def test_a_wrong_sync_is_named() -> None:
    model = build("llama")
    pairs = list(model.state_dict().items())
    for stream, complaint in [
        (
            [(name, tensor.T if name == QUERY else tensor) for name, tensor in pairs],
            f"(?s){QUERY}.*transposed",
        ),
        ([pair for pair in pairs if pair[0] != QUERY], f"never sent: {QUERY}"),
        ([*pairs, (QUERY, model.state_dict()[QUERY])], f"sent twice: {QUERY}"),
        ([], "B has no tensors"),
    ]:
        with pytest.raises(AssertionError, match=complaint):
            assert_same_model(model, iter(stream))


def test_dtensors_odd_tensors_and_more_names_than_one_header_holds() -> None:
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    tensors = {f"tensor.{number}": torch.tensor(float(number)) for number in range(2000)}
    tensors |= {"empty": torch.empty(0, 3), "mask": torch.tensor([True]), "cut": torch.rand(4, 4)[:, 1]}
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        sharded = distribute_tensor(tensors["cut"], init_device_mesh("cpu", (1,)), [Shard(0)])
        assert reshardcheck.diff(tensors, tensors | {"cut": sharded}).equal_tensors == len(tensors)
    finally:
        torch.distributed.destroy_process_group()


def test_the_assertion_needs_no_pytest() -> None:
    code = "import sys; sys.modules['pytest'] = None; from reshardcheck.testing import assert_same_model"
    subprocess.run([sys.executable, "-c", code], cwd=Path(reshardcheck.__file__).parents[1], check=True)
