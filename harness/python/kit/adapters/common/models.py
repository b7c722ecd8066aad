"""Jobs of the `models` suite, as the state dicts and folders that a framework takes and gives."""

from __future__ import annotations

import json
import shutil
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor

from reshardcheck import Job, Model, Unsupported

from .bookkeeping import require_sound_bookkeeping
from .source import Source

_HEADS = ("lm_head.weight", "embed_out.weight")


def require_model(job: Job, library: str, model_types: Container[str] | None = None) -> Model:
    if job.model is None:
        raise Unsupported(f"{library} needs a model's config, which only the models suite has")
    if not (job.source / "job.json").exists():
        raise Unsupported("this adapter makes the library's files itself: run it without --source-format")
    if model_types is not None and job.model.config["model_type"] not in model_types:
        raise Unsupported(f"{library} has no {job.model.config['model_type']}")
    if "quantization_config" in job.model.config:
        raise Unsupported(f"this adapter gives {library} no quantised weights")
    return job.model


def arrangement(job: Job, side: str) -> dict[str, Any]:
    """The `source` or `target` of the job's model as it is written, with its variants."""
    return {"variants": [], "layers": [], **job.json["model"][side]}


def is_hf_file(job: Job, side: str) -> bool:
    """Whether that side is the model as transformers saves it, on one rank."""
    ranks = job.world_size if side == "source" else job.target_world_size
    return arrangement(job, side)["convention"] == "hf" and ranks == 1


def write_hf_folder(job: Job, config: dict[str, Any], folder: Path) -> None:
    """The source's one file as it is, damaged or not, beside its config."""
    require_sound_bookkeeping(job)
    (folder / "config.json").write_text(json.dumps(config))
    for path in job.source.glob("*.safetensors"):
        shutil.copyfile(path, folder / "model.safetensors")


@torch.no_grad()
def fill(state: Mapping[str, Any], source: Source, rank: int) -> None:
    """Puts a source rank's payloads into the tensors of the library's model."""
    stored = {fragment.payload_key: fragment for fragment in source.fragments if fragment.rank == rank}
    if stored.keys() - state.keys():
        raise Unsupported("the library builds this model without some of its tensors")
    for key, tensor in state.items():
        payload = source.payload(stored[key]).torch()
        if (payload.shape, payload.dtype) != (tensor.shape, tensor.dtype):
            raise ValueError(f"{key} is {tensor.dtype} {list(tensor.shape)} in the library's model")
        tensor.copy_(payload)


def local_tensors(state: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: tensor.to_local() if isinstance(tensor, DTensor) else tensor for key, tensor in state.items()
    }


def write_rank(job: Job, rank: int, state: Mapping[str, Any]) -> None:
    """A target rank's file, under the library's own names, so that a name missing or spare is judged."""
    targets = [target for target in job.targets if target.rank == rank]
    wanted = {target.payload_key for target in targets}
    is_tied = job.model is not None and job.model.config.get("tie_word_embeddings", False)
    # A framework is free to keep a tied head under its own name as well.
    spare = set(_HEADS) - wanted if is_tied else set()
    tensors = {
        key: tensor.detach().clone(memory_format=torch.contiguous_format)
        for key, tensor in state.items()
        if key not in spare
    }
    save_file(tensors, job.output / targets[0].payload_file)


@torch.no_grad()
def poison(module: Any) -> None:
    """So that a weight that is never loaded shows, and the same way in every run."""
    for parameter in module.parameters():
        parameter.fill_(float("nan"))
