import shutil
import tempfile
from pathlib import Path

import torch
from load_staged.common import assert_same, oracles
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

logging.disable_progress_bar()


def loaded_model(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def state_in(model):
    # transformers keeps a router's bias in float32.
    return {name: value.float() for name, value in model.state_dict().items()}


def state_of(tensors, config):
    """What transformers makes of these tensors."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(config, folder)
        save_file(tensors, Path(folder, "model.safetensors"), {"format": "pt"})
        return state_in(loaded_model(folder))


def assert_is_model(state, case):
    expected = oracles(case)
    if expected.keys() <= state.keys():
        assert_same(
            {name: state[name] for name in expected}, {name: it.float() for name, it in expected.items()}
        )
    else:
        # transformers holds experts stacked, and some tensors under other names than it saves.
        assert_same(state, state_of(expected, Path(case["folders"][0], "config.json")))


def check(case):
    folder = case["folders"][0]
    model = loaded_model(folder)
    assert_is_model(state_in(model), case)
    with torch.no_grad():
        assert model(torch.tensor([[1, 3, 4, 5, 6, 7, 8]])).logits.isfinite().all()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert len(tokenizer) == case["model"]["config"]["vocab_size"], len(tokenizer)
    assert tokenizer("ab", add_special_tokens=False).input_ids == [3, 4]
