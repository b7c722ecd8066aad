import shutil
import tempfile
from pathlib import Path

from load_staged.common import assert_same, oracles
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

logging.disable_progress_bar()


def loaded_state(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    # transformers keeps a router's bias in float32.
    return {name: value.float() for name, value in model.state_dict().items()}


def state_of(tensors, config):
    """What transformers makes of these tensors."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(config, folder)
        save_file(tensors, Path(folder, "model.safetensors"), {"format": "pt"})
        return loaded_state(folder)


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
    assert_is_model(loaded_state(folder), case)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert len(tokenizer) == case["model"]["config"]["vocab_size"], len(tokenizer)
    assert tokenizer("ab", add_special_tokens=False).input_ids == [3, 4]
