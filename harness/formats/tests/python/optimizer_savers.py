"""Savers of one model and one state of Adam, in each format that keeps an optimizer.

Each parameter's exp_avg is a copy of the parameter, and its exp_avg_sq is the square. That holds in
any framework's layout, so a moment that does not follow its weight shows.
"""

import glob
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from megatron_savers import STEP, avoid_new_interpreters, stand_in_for_cuda
from rank_savers import save_for_rank
from stack_savers import tiny_llama
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard

STEPS = 2
TOKENS = torch.tensor([[1, 2, 3]])


def mark_moments(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            weight = parameter.detach()
            step = torch.tensor(float(STEPS))
            optimizer.state[parameter] = {
                "step": step,
                "exp_avg": weight.clone(),
                "exp_avg_sq": weight * weight,
            }


def marked_adam(model: torch.nn.Module) -> torch.optim.Optimizer:
    optimizer = torch.optim.AdamW(model.parameters())
    mark_moments(optimizer)
    return optimizer


def train(model: Any, folder: str) -> None:
    """Runs Trainer at a learning rate of zero, so that it builds and saves its own optimizer."""
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class MarkMoments(TrainerCallback):
        def on_step_end(self, *_: Any, optimizer: Any = None, **__: Any) -> None:
            mark_moments(optimizer.optimizer)

    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        os.environ.pop(name, None)
    arguments = TrainingArguments(
        folder, max_steps=STEPS, learning_rate=0.0, use_cpu=True, report_to="none", disable_tqdm=True
    )
    data = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}]
    Trainer(model, arguments, train_dataset=data, callbacks=[MarkMoments()]).train()


def trainer() -> None:
    train(tiny_llama(), "checkpoint")


def rewritten_trainer(change: Callable[[dict[int, dict[str, torch.Tensor]]], None]) -> None:
    """Saves as Trainer does, and then changes the optimizer's state as a faulty tool would."""
    trainer()
    step = Path(f"checkpoint/checkpoint-{STEPS}")
    saved = torch.load(step / "optimizer.pt")
    change(saved["state"])
    torch.save(saved, step / "optimizer.pt")
    (step / "rng_state.pth").unlink()


def swap_key_and_value(state: dict[int, dict[str, torch.Tensor]]) -> None:
    """Also gives the embedding another step."""
    state[2]["exp_avg"], state[3]["exp_avg"] = state[3]["exp_avg"], state[2]["exp_avg"]
    state[0]["step"] += 1


def keep_first_half(state: dict[int, dict[str, torch.Tensor]]) -> None:
    state[0]["exp_avg"] = state[0]["exp_avg"].chunk(2)[0].clone()


def trainer_with_frozen_weight(name: str) -> None:
    model = tiny_llama()
    model.get_parameter(name).requires_grad = False
    train(model, "checkpoint")


def named_in_dcp() -> None:
    model = tiny_llama()
    fully_shard(model)
    weights, moments = get_state_dict(model, marked_adam(model))
    dcp.save({"model": weights, "optimizer": moments}, checkpoint_id="checkpoint")
    model.config.save_pretrained("checkpoint")


def verl_ranks() -> None:
    """Saves FSDP2's state in the files that verl's FSDPCheckpointManager writes."""
    model = tiny_llama()
    fully_shard(model)
    save_for_rank(model.state_dict(), "model_world_size_{world}_rank_{rank}.pt")
    save_for_rank(marked_adam(model).state_dict(), "optim_world_size_{world}_rank_{rank}.pt")
    model.config.save_pretrained("checkpoint/huggingface")


def verl_ranks_of_fsdp1(use_orig_params: bool, replicas: int = 1) -> None:
    """Wraps the model and saves its state as verl does with its strategy `fsdp`."""
    from torch.distributed import fsdp
    from torch.distributed.device_mesh import init_device_mesh

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    strategy = fsdp.ShardingStrategy.FULL_SHARD
    if replicas > 1:
        shape = (replicas, dist.get_world_size() // replicas)
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("ddp", "fsdp"))
        strategy = fsdp.ShardingStrategy.HYBRID_SHARD
    model = tiny_llama()
    wrapped = fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy([type(model.model.layers[0])]),
        device_id=torch.device("cpu"),
        device_mesh=mesh,
        sharding_strategy=strategy,
        use_orig_params=use_orig_params,
    )
    optimizer = marked_adam(wrapped)
    with wrapped.state_dict_type(wrapped, fsdp.StateDictType.SHARDED_STATE_DICT):
        save_for_rank(wrapped.state_dict(), "model_world_size_{world}_rank_{rank}.pt")
        save_for_rank(optimizer.state_dict(), "optim_world_size_{world}_rank_{rank}.pt")
    model.config.save_pretrained("checkpoint/huggingface")


def zero() -> None:
    import deepspeed
    import zero_training

    zero_training.avoid_compiling()
    model = tiny_llama()
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_optimization": {"stage": 1, "reduce_bucket_size": 1000},
    }
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    mark_moments(optimizer)
    engine.save_checkpoint("checkpoint")
    if dist.get_rank() == 0:
        model.config.save_pretrained("checkpoint")
        for script in glob.glob("checkpoint/*.py"):
            os.remove(script)


def universal() -> None:
    import zero_training

    zero()
    if dist.get_rank() == 0:
        zero_training.make_universal("checkpoint/global_step0")


def with_param_names() -> None:
    """PyTorch records the names that an optimizer is given. They are in no order that a trainer has."""
    model = tiny_llama()
    optimizer = torch.optim.AdamW(reversed(list(model.named_parameters())))
    mark_moments(optimizer)
    model.save_pretrained("checkpoint")
    torch.save(optimizer.state_dict(), "checkpoint/optimizer.pt")


def megatron_model_space() -> None:
    """Saves a GPTModel and its moments under the weights' keys, as Megatron's optimizers do."""
    stand_in_for_cuda()
    from megatron.core import dist_checkpointing, parallel_state
    from megatron.core.dist_checkpointing import optimizer as sharded_optimizer
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer.transformer_config import TransformerConfig

    avoid_new_interpreters()
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=dist.get_world_size())
    sizes = {"num_layers": 1, "hidden_size": 8, "ffn_hidden_size": 6, "num_attention_heads": 4}
    config = TransformerConfig(
        **sizes,
        num_query_groups=2,
        tensor_model_parallel_size=dist.get_world_size(),
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        normalization="RMSNorm",
        add_bias_linear=False,
        use_cpu_initialization=True,
    )
    spec = get_gpt_layer_local_spec(normalization="RMSNorm")
    model = GPTModel(config, spec, vocab_size=8, max_sequence_length=16, position_embedding_type="rope")
    metadata = {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}
    weights = model.sharded_state_dict(metadata=metadata)
    state = marked_adam(model).state_dict()
    by_number = sharded_optimizer.get_param_id_to_sharded_param_map(weights, model.parameters())
    sharded_optimizer.optim_state_to_sharding_state(state, by_number, exclude_keys=("step",))
    state["state"]["common_step"] = torch.tensor(float(STEPS))
    Path(STEP).mkdir(parents=True, exist_ok=True)
    dist.barrier()
    dist_checkpointing.save({"model": weights, "optimizer": {"optimizer": state}}, str(STEP))
    if dist.get_rank() == 0:
        tiny_llama(attention_bias=False, tie_word_embeddings=False).config.save_pretrained("checkpoint")
