"""slime's two scripts from `torch_dist` to Hugging Face. They are in its repository, and in no package."""

from __future__ import annotations

import importlib.util
import re
from pathlib import Path

from reshardcheck import Job, Unsupported

from .programs import run_script

# The published package of this name is another project's, so the usual advice to install it would be wrong.
_SPEC = importlib.util.find_spec("slime")
_CLONE = Path(_SPEC.origin or "").parent.parent if _SPEC else None
if _CLONE is None or not (_CLONE / "tools").is_dir():
    raise ModuleNotFoundError(
        "slime's scripts are only in its repository, THUDM/slime, and PYTHONPATH has no clone of it"
    )
_TOOLS = _CLONE / "tools"

from .gpu import stand_in_for_gpu  # noqa: E402 - A missing clone is reported before a missing torch.

stand_in_for_gpu()

import slime.backends.megatron_utils.megatron_to_hf  # noqa: E402, F401 - Imported once for all cases.
from transformers import AutoConfig  # noqa: E402

# slime also converts Qwen3-Next, Qwen3.5 and Qwen3-VL, but builds them from modules of its own.
MODEL_TYPES = {"llama", "qwen2", "qwen3", "qwen2_moe", "qwen3_moe", "deepseek_v3", "glm4_moe"}

VERSION = "".join(re.findall(r'^ *version="(.*)"', (_CLONE / "setup.py").read_text(), flags=re.MULTILINE))


def convert(job: Job, script: str) -> None:
    tracker = job.source / "latest_checkpointed_iteration.txt"
    step = job.source / f"iter_{int(tracker.read_text()):07d}" if tracker.exists() else None
    if job.model is None or step is None or not (step / ".metadata").exists():
        raise Unsupported("slime reads Megatron's torch_dist: run with --source-format megatron-dist")
    model_type = job.model.config["model_type"]
    if model_type not in MODEL_TYPES:
        raise Unsupported(f"slime does not train {model_type} with Megatron's own modules")
    AutoConfig.for_model(model_type)  # Imported here, the family's module serves every later process.
    # The output folder exists already, which the scripts accept only with --force.
    folders = ["--input-dir", step, "--output-dir", job.output, "--origin-hf-dir", job.source]
    run_script(_TOOLS / script, *folders, "--force")
