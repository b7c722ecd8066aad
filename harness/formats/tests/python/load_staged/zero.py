import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import torch
from deepspeed.checkpoint import ds_to_universal
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from load_staged.common import assert_same, oracles


def universal_weights(step, names):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "universal")
        options = argparse.Namespace(
            input_folder=str(step),
            output_folder=str(output),
            num_extract_workers=1,
            num_merge_workers=1,
            keep_temp_folder=False,
            strict=True,
            inject_missing_state=False,
        )
        ds_to_universal.main(options)
        saved = {name: torch.load(output / "zero" / name / "fp32.pt", weights_only=False) for name in names}
    return {
        name: (value["param"] if isinstance(value, dict) else value).flatten()
        for name, value in saved.items()
    }


def check(case):
    folder = Path(case["folders"][0])
    step = folder / (folder / "latest").read_text()
    expected = oracles(case)
    groups = torch.load(min(step.glob("*model_states.pt")), weights_only=False)["param_shapes"]
    trained = [name for group in groups for name, shape in group.items() if shape.numel()]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert_same(get_fp32_state_dict_from_zero_checkpoint(str(folder)), expected)
        # `ds_to_universal` fails on a scalar parameter, also when DeepSpeed saved it.
        if all(expected[name].dim() for name in trained):
            assert_same(
                universal_weights(step, trained), {name: expected[name].flatten() for name in trained}
            )
