import tempfile
from pathlib import Path

from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from load_staged.common import assert_same, oracles

logging.disable_progress_bar()


def check_model(folder, case):
    """Saving the loaded model gives the oracles, whichever way transformers holds them in between."""
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        found = load_file(Path(saved, "model.safetensors"))
    expected = oracles(case)
    # transformers keeps a router's bias in float32.
    assert_same({name: value.float() for name, value in found.items()}, {n: v.float() for n, v in expected.items()})


def check(case):
    folder = case["folders"][0]
    check_model(folder, case)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert len(tokenizer) == case["model"]["config"]["vocab_size"], len(tokenizer)
    assert tokenizer("ab", add_special_tokens=False).input_ids == [3, 4]
