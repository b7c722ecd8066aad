"""Trains a tiny model under DeepSpeed ZeRO for two steps and saves it."""

import glob
import importlib
import os
import shutil
import sys

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Model(torch.nn.Module):
    """Odd sizes, a tied head, a frozen weight, and buffers of two kinds."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = torch.nn.Embedding(7, 3)
        self.frozen = torch.nn.Linear(3, 3)
        self.frozen.weight.requires_grad = False
        self.cube = torch.nn.Parameter(torch.randn(3, 3, 3))
        self.head = torch.nn.Linear(3, 7, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("shift", torch.randn(3))
        self.register_buffer("count", torch.tensor(5))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden = self.frozen(self.embed(tokens)) @ self.cube.sum(0)
        return self.head(hidden + self.shift.to(hidden.dtype)).float().square().mean()


def avoid_compiling() -> None:
    """Turns off an optional speed-up that would need a C++ compiler."""
    vars(importlib.import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None


def make_universal(step: str = "checkpoint/global_step2") -> None:
    """Leaves the universal checkpoint alone in the folder."""
    from deepspeed.checkpoint import ds_to_universal

    sys.argv[1:] = ["--input_folder", step, "--output_folder", f"{step}_universal", "--inject_missing_state"]
    sys.argv += ["--num_extract_workers", "1", "--num_merge_workers", "1"]
    ds_to_universal.main(ds_to_universal.parse_arguments())
    shutil.rmtree(step)
    os.remove("checkpoint/latest")


def train_and_save(
    stage: int,
    precision: str,
    fp32_gradients: bool = False,
    adapter_only: bool = False,
    moments: bool = False,
    universal: bool = False,
    zip_files: bool = True,
    **options: object,
) -> dict[str, torch.Tensor]:
    avoid_compiling()
    # DeepSpeed asks for native half-precision instructions, but PyTorch can emulate them.
    accelerator = deepspeed.get_accelerator()
    accelerator.is_fp16_supported = lambda: True
    accelerator.supported_dtypes = lambda: list(DTYPES.values())
    model = Model()
    model.embed.weight.requires_grad = not adapter_only
    frozen = model.frozen.weight.detach().to(DTYPES[precision]).clone()
    config: dict[str, object] = {
        "train_micro_batch_size_per_gpu": 2,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
        | options,
        "bf16": {"enabled": precision == "bf16"},
        "fp16": {"enabled": precision == "fp16", "loss_scale": 1},
    }
    if not zip_files:
        config["checkpoint"] = {"checkpoint_serialization": False}
    if fp32_gradients:
        config["data_types"] = {"grad_accum_dtype": "fp32"}
    matrices = [model.cube] if adapter_only else [model.embed.weight, model.cube]
    groups = [{"params": matrices}, {"params": [model.frozen.bias]}]
    optimizer = torch.optim.AdamW(groups, lr=0.01)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    for step in range(2):
        engine.backward(engine(torch.tensor([step, dist.get_rank()])))
        engine.step()
    engine.save_checkpoint("checkpoint", exclude_frozen_parameters=adapter_only)
    if dist.get_rank() == 0:
        # DeepSpeed leaves copies of its own scripts, which are not ours to commit.
        for script in glob.glob("checkpoint/*.py"):
            os.remove(script)
    trained = {
        name: safe_get_full_fp32_param(parameter)
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if parameter.requires_grad
    }
    if moments and stage < 3:
        # DeepSpeed links the moments to the parameters before the second group has any.
        engine.optimizer._relink_hp_params_optimizer_state()
    for name, parameter in model.named_parameters():
        if moments and parameter.requires_grad:
            for moment in ("exp_avg", "exp_avg_sq"):
                trained[f"{name}.{moment}"] = safe_get_full_optimizer_state(parameter, moment)
    if universal and dist.get_rank() == 0:
        make_universal()
    return trained | ({} if adapter_only else {"frozen.weight": frozen}) | dict(model.named_buffers())
