"""Asks DeepSpeed's own engine what it saves, so that the adapter's files follow the installed version."""

from __future__ import annotations

import importlib
import os
import tempfile
from functools import cache
from pathlib import Path

import deepspeed
import torch
from deepspeed.checkpoint import constants as keys

from .ranks import run_ranks


@cache
def engine_lists_frozen_parameters(stage: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        run_ranks(1, lambda _: _save_with_frozen_bias(stage, folder), Path(folder))
        [path] = Path(folder).glob("*/*_model_states.pt")
        return bool(torch.load(path, weights_only=False).get(keys.FROZEN_PARAM_SHAPES))


def _save_with_frozen_bias(stage: int, folder: str) -> None:
    os.environ["LOCAL_RANK"] = "0"
    # Its shared-memory collectives would be compiled first, and one rank needs none.
    vars(importlib.import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None
    model = torch.nn.Linear(2, 2)
    model.bias.requires_grad = False
    config = {"train_batch_size": 1, "zero_optimization": {"stage": stage, "reduce_bucket_size": 100}}
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam([model.weight]), config=config)
    engine.save_checkpoint(folder)
