"""Savers that use Megatron Core's parallel layers and its distributed checkpoints."""

import argparse
import importlib.util
import json
import queue
from pathlib import Path

import torch
import torch.distributed as dist

Tensors = dict[str, torch.Tensor]
HIDDEN = 4
STEP = Path("checkpoint/iter_0000003")


def stand_in_for_cuda() -> None:
    vars(torch.jit)["script"] = lambda function, *_, **__: function
    vars(torch.cuda).update(synchronize=lambda *_: None, current_device=lambda: "cpu")


def avoid_new_interpreters() -> None:
    """With its own queue, the writer of Megatron 0.16 would have every rank start an interpreter."""
    writer = "megatron.core.dist_checkpointing.strategies.filesystem_async"
    if importlib.util.find_spec(writer):
        vars(importlib.import_module(writer))["_results_queue"] = queue.Queue()


def parallel_layers() -> tuple[dict[str, torch.nn.Module], Tensors]:
    """This rank's layers, and the whole weights that Megatron cut them from."""
    stand_in_for_cuda()
    from megatron.core import ModelParallelConfig, parallel_state, tensor_parallel

    ranks = dist.get_world_size()
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=ranks)
    config = ModelParallelConfig(tensor_model_parallel_size=ranks, use_cpu_initialization=True)
    shared = {"config": config, "init_method": torch.nn.init.normal_, "bias": False}
    shared |= {"keep_master_weight_for_test": True, "skip_bias_add": False}
    attention = "decoder.layers.0.self_attention"
    layers = {
        f"{attention}.linear_qkv": tensor_parallel.ColumnParallelLinear(HIDDEN, 3 * HIDDEN, **shared),
        f"{attention}.linear_proj": tensor_parallel.RowParallelLinear(
            HIDDEN, HIDDEN, input_is_parallel=True, **shared
        ),
        "output_layer": tensor_parallel.ColumnParallelLinear(HIDDEN, 6, **shared),
    }
    return layers, {f"{name}.weight": layer.master_weight for name, layer in layers.items()}


def common_state() -> dict[str, object]:
    args = argparse.Namespace(num_layers=1, hidden_size=HIDDEN, params_dtype=torch.float32)
    args.tensor_model_parallel_size = dist.get_world_size()
    args.pipeline_model_parallel_size = 1
    STEP.mkdir(parents=True, exist_ok=True)
    (STEP.parent / "latest_checkpointed_iteration.txt").write_text("3")
    dist.barrier()
    return {"args": args, "checkpoint_version": 3.0, "iteration": 3}


def rank_files() -> Tensors:
    layers, whole = parallel_layers()
    model = {}
    for name, layer in layers.items():
        model |= layer.state_dict(prefix=f"{name}.")
    state = common_state() | {"model": model, "rng_state": [{"torch_rng_state": torch.rand(2)}]}
    folder = STEP / f"mp_rank_{dist.get_rank():02d}"
    folder.mkdir()
    torch.save(state, folder / "model_optim_rng.pt")
    torch.save({0: {(torch.float32, torch.float32): {"param": torch.rand(3)}}}, folder / "distrib_optim.pt")
    return {f"model.{name}": tensor for name, tensor in whole.items()}


def torch_dist(**options: bool) -> Tensors:
    layers, whole = parallel_layers()
    from megatron.core import dist_checkpointing, parallel_state

    avoid_new_interpreters()
    metadata = {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}
    model = {}
    for name, layer in layers.items():
        model |= layer.sharded_state_dict(prefix=f"{name}.", metadata=metadata)
    plain = {"loss_scale": torch.tensor([8.0])}
    dist_checkpointing.save(common_state() | plain | {"model": model}, str(STEP), **options)
    return whole | plain


def meta_files() -> Tensors:
    """Llama's layers are fairscale's, which cut as Megatron's do."""
    layers, _ = parallel_layers()
    _, projection, output = layers.values()
    query = type(output)(
        HIDDEN,
        HIDDEN,
        config=output.config,
        init_method=torch.nn.init.normal_,
        bias=False,
        keep_master_weight_for_test=True,
    )
    named = {
        "layers.0.attention.wq.weight": query,
        "layers.0.attention.wo.weight": projection,
        "output.weight": output,
    }
    norm = {"norm.weight": torch.randn(HIDDEN)}
    Path("checkpoint").mkdir(exist_ok=True)
    state = {name: layer.weight.detach() for name, layer in named.items()} | norm
    torch.save(state, f"checkpoint/consolidated.{dist.get_rank():02d}.pth")
    Path("checkpoint/params.json").write_text(json.dumps({"dim": HIDDEN, "n_layers": 1, "n_heads": 2}))
    return {name: layer.master_weight for name, layer in named.items()} | norm
