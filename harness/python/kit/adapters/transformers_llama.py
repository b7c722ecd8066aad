"""`convert_llama_weights_to_hf.py` of transformers 4. Run with `--source-format meta --cast bfloat16`."""

from __future__ import annotations

import importlib.metadata
import json
from typing import Any

from transformers.models.llama import convert_llama_weights_to_hf

from adapters.common.programs import run_script
from reshardcheck import Job, Unsupported

NAME = "transformers-llama"
VERSION = importlib.metadata.version("transformers")

# A tiktoken file has every single byte, and Llama 3 adds as many special tokens.
_LEAST_TIKTOKEN_VOCABULARY = 512


def reshard(job: Job) -> None:
    if job.model is None or not (job.source / "params.json").exists():
        raise Unsupported("the script reads Meta's files: run with --source-format meta --cast bfloat16")
    ranks = job.model.source.tp
    params = json.loads((job.source / "params.json").read_text())
    flags = {"--input_dir": job.source, "--output_dir": job.output, "--num_shards": ranks}
    flags["--llama_version"] = _version_of(params, ranks)
    run_script(convert_llama_weights_to_hf.__file__, *(word for flag in flags.items() for word in flag))


def _version_of(params: dict[str, Any], ranks: int) -> str:
    """The user tells the script which release the files are from, and that settles the rotary scaling."""
    is_small = params["vocab_size"] < _LEAST_TIKTOKEN_VOCABULARY
    if params["vocab_size"] == -1 or (is_small and ranks == 1):
        return "2"
    if is_small:
        raise Unsupported("the script takes the vocabulary from the tokenizer, and Llama 3's is larger")
    if not params.get("use_scaled_rope"):
        return "3"
    return "3.2" if params.get("rope_scaling_factor") == 32 else "3.1"
