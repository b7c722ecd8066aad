"""Runs another converter, and prints its time without its imports.

Usage: converter_peers.py CONVERTER SOURCE OUTPUT
"""

import contextlib
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed.checkpoint.format_utils


def accelerate(source: str, output: str) -> Callable[[], object]:
    from accelerate import PartialState
    from accelerate.utils import merge_fsdp_weights

    PartialState()
    return lambda: merge_fsdp_weights(source, output)


def slime(source: str, output: str) -> Callable[[], object]:
    """It needs a clone of slime on PYTHONPATH."""
    vars(torch.jit)["script"] = lambda function: (
        function
    )  # Megatron would compile functions as it is imported.
    import slime.backends.megatron_utils.megatron_to_hf
    from transformers import AutoConfig

    AutoConfig.from_pretrained(source)
    script = str(Path(slime.__file__).parents[1] / "tools/convert_torch_dist_to_hf.py")
    folders = ["--input-dir", f"{source}/iter_0000001", "--output-dir", output, "--origin-hf-dir", source]
    sys.argv = [script, *folders, "--force"]
    return lambda: runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        convert = globals()[sys.argv[1]](*sys.argv[2:])
        started = time.perf_counter()
        convert()
    print(time.perf_counter() - started)
