import base64
import json
from pathlib import Path

import torch
from load_staged.common import assert_same, oracles
from sentencepiece import SentencePieceProcessor


def feed_forward_width(params):
    width = int(params.get("ffn_dim_multiplier", 1) * int(2 * 4 * params["dim"] / 3))
    return -(-width // params["multiple_of"]) * params["multiple_of"]


def check_tokenizer(path, params, vocab_size, ranks):
    is_llama2 = params["vocab_size"] == -1
    if is_llama2 or (ranks == 1 and vocab_size < 512):
        tokenizer = SentencePieceProcessor(model_file=str(path))
        assert tokenizer.vocab_size() == vocab_size
        assert (tokenizer.bos_id(), tokenizer.eos_id(), tokenizer.encode("ab")[-2:]) == (1, 2, [3, 4])
        return
    lines = map(bytes.split, path.read_bytes().splitlines())
    ranks = {base64.b64decode(token, validate=True): int(rank) for token, rank in lines}
    assert sorted(ranks.values()) == list(range(max(256, vocab_size - 256)))
    assert all(bytes([byte]) in ranks for byte in range(256))


def check(case):
    folder = Path(case["folders"][0])
    params = json.loads((folder / "params.json").read_text())
    ranks = [torch.load(path, weights_only=True) for path in sorted(folder.glob("consolidated.*.pth"))]
    expected = oracles(case)

    check_tokenizer(
        folder / "tokenizer.model", params, len(expected["model.embed_tokens.weight"]), len(ranks)
    )

    for layer in range(params["n_layers"]):
        gate, down, query = (
            torch.cat([rank[f"layers.{layer}.{name}.weight"] for rank in ranks], axis)
            for name, axis in [("feed_forward.w1", 0), ("feed_forward.w2", 1), ("attention.wq", 0)]
        )
        assert len(gate) == feed_forward_width(params)
        pairs = query.view(params["n_heads"], -1, 2, params["dim"])
        found = {
            "mlp.gate_proj": gate,
            "mlp.down_proj": down,
            "self_attn.q_proj": pairs.transpose(1, 2).flatten(0, 2),
        }
        assert_same(found, {name: expected[f"model.layers.{layer}.{name}.weight"] for name in found})
