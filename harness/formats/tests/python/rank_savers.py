"""Savers of one file for each rank. They need only PyTorch, so older releases can run them too."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed._tensor import Replicate, Shard, distribute_tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

Tensors = dict[str, torch.Tensor]


def save_for_rank(state: object, name: str) -> None:
    os.makedirs("checkpoint", exist_ok=True)
    torch.save(state, Path("checkpoint", name.format(world=dist.get_world_size(), rank=dist.get_rank())))


def fsdp2_over_tp(rows: int) -> Tensors:
    """As verl saves it. The norm is on the FSDP mesh alone, and the buffer is plain."""
    mesh = init_device_mesh("cpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("fsdp", "tp"))
    model = torch.nn.ModuleDict(
        {
            "up": torch.nn.Linear(4, rows, bias=False),
            "down": torch.nn.Linear(rows, 3, bias=False),
            "norm": torch.nn.LayerNorm(1, bias=False),
        }
    )
    model.register_buffer("shift", torch.randn(3))
    model = torch.nn.Sequential(model)
    whole = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    parallelize_module(model, mesh["tp"], {"0.up": ColwiseParallel(), "0.down": RowwiseParallel()})
    fully_shard(model, mesh=mesh["fsdp"])
    save_for_rank(model.state_dict(), "model_world_size_{world}_rank_{rank}.pt")
    save_for_rank({"lr_scheduler": {"last_epoch": 2}}, "extra_state_world_size_{world}_rank_{rank}.pt")
    return whole


def dtensor_placements() -> Tensors:
    """Under accelerate's names, which do not say how many ranks there were."""
    mesh = init_device_mesh("cpu", (2, 2))
    cuts = {
        "grid": (torch.randn(5, 3).bfloat16(), [Shard(1), Shard(0)]),
        "twice": (torch.randn(5, 2), [Shard(0), Shard(0)]),
        "mostly_empty": (torch.randn(1, 2).double(), [Shard(0), Shard(0)]),
        "hsdp": (torch.arange(7), [Replicate(), Shard(0)]),
    }
    state = {name: distribute_tensor(whole, mesh, placements) for name, (whole, placements) in cuts.items()}
    save_for_rank(state, "pytorch_model_fsdp_0_rank{rank}.bin")
    return {name: whole for name, (whole, _) in cuts.items()}


def sharded_tensors() -> Tensors:
    tensors = {"rows": torch.randn(4, 3), "columns": torch.randn(2, 7).half()}
    placements = [f"rank:{rank}/cpu" for rank in range(dist.get_world_size())]
    state = {}
    for axis, (name, whole) in enumerate(tensors.items()):
        state[name] = sharded_tensor.empty(
            ChunkShardingSpec(axis, placements), whole.shape, dtype=whole.dtype
        )
        for shard in state[name].local_shards():
            place = shard.metadata
            shard.tensor.copy_(whole.narrow(axis, place.shard_offsets[axis], place.shard_sizes[axis]))
    save_for_rank(state, "model_world_size_{world}_rank_{rank}.pt")
    return tensors
