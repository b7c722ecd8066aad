"""transformers loads a case's config and tensors, and gives finite logits."""

import json
import tempfile
from pathlib import Path

import torch
from load_staged.common import oracles
from load_staged.hf import loaded_model
from safetensors.torch import save_file


def check(case):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(case["model"]["config"]))
        save_file(oracles(case), Path(folder, "model.safetensors"), {"format": "pt"})
        model = loaded_model(folder)
    with torch.no_grad():
        assert model(input_ids=torch.tensor([[1, 7, 8, 9, 10, 11, 12]])).logits.isfinite().all()
