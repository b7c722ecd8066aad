import shutil
import tempfile
from pathlib import Path

import transformers
from load_staged.common import assert_same, oracles
from safetensors.torch import save_file
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import logging

logging.disable_progress_bar()


def is_prediction(key, model):
    return key.startswith(("mtp.", f"model.layers.{model.config.get_text_config().num_hidden_layers}."))


def loaded_model(folder):
    model_class = getattr(transformers, AutoConfig.from_pretrained(folder).architectures[0])
    model, report = model_class.from_pretrained(folder, output_loading_info=True)
    # transformers has no prediction layers, and expects GLM's only at the number that the real model has.
    report["unexpected_keys"] = [key for key in report["unexpected_keys"] if not is_prediction(key, model)]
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
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert len(tokenizer) == model.config.get_text_config().vocab_size, len(tokenizer)
    assert tokenizer("ab", add_special_tokens=False).input_ids == [3, 4]
