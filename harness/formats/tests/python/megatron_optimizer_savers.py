"""Saves one state of Megatron's distributed optimizer in each of its forms.

    python megatron_optimizer_savers.py FOLDER

The folder `by-name` has the same moments as Megatron's other optimizers save them, so it is the answer for
the flat forms. The norms keep their first value, as they do in bfloat16 for many steps, and every parameter
has moments of its own.
"""

import argparse
import sys
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from fixture_writer import make
from megatron_savers import avoid_new_interpreters, stand_in_for_cuda

STEPS = 3
VOCABULARY = 12


def stand_in_for_cuda_tensors() -> None:
    """The optimizer asks for the device by name, and knows a dtype only as one of CUDA's types."""
    stand_in_for_cuda()
    make_tensor, type_of = torch.tensor, torch.Tensor.type
    vars(torch)["tensor"] = lambda *arguments, **options: make_tensor(
        *arguments, **options | {"device": "cpu"}
    )
    vars(torch.cuda)["Stream"] = lambda *_, **__: None
    torch.Tensor.cuda = lambda tensor: tensor
    torch.Tensor.type = lambda tensor, *dtype: (
        type_of(tensor, *dtype) if dtype else type_of(tensor).replace("torch.", "torch.cuda.")
    )


def build_stages(is_tied: bool, bucket_size: int, **settings: Any) -> list[Any]:
    from megatron.core import parallel_state
    from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer.transformer_config import TransformerConfig

    config = TransformerConfig(**settings, use_cpu_initialization=True)
    spec = get_gpt_layer_local_spec(config.num_moe_experts, qk_layernorm=True, normalization="RMSNorm")
    buckets = DistributedDataParallelConfig(
        use_distributed_optimizer=True,
        grad_reduce_in_fp32=True,
        overlap_grad_reduce=True,
        bucket_size=bucket_size,
    )
    virtual = config.virtual_pipeline_model_parallel_size
    stages = []
    for stage in range(virtual or 1):
        place = {"ignore_virtual": False, "vp_stage": stage} if virtual else {}
        model = GPTModel(
            config,
            spec,
            VOCABULARY,
            max_sequence_length=16,
            position_embedding_type="rope",
            share_embeddings_and_output_weights=is_tied,
            pre_process=parallel_state.is_pipeline_first_stage(**place),
            post_process=parallel_state.is_pipeline_last_stage(**place),
            vp_stage=stage if virtual else None,
        )
        # On the CPU every rank draws the same experts.
        for name, parameter in model.named_parameters():
            if ".experts." in name:
                parameter.detach().add_(parallel_state.get_expert_model_parallel_rank() / 64)
        stages.append(DistributedDataParallel(config, buckets, model.to(config.params_dtype)))
    return stages


def draw_moments(weights: dict[str, Any]) -> dict[Any, tuple[Any, torch.Tensor]]:
    """Seeds each parameter's moments by its place in the model, so that its copies on other ranks agree."""
    moments = {}
    for sharded in (entry for stage in weights.values() for entry in stage.values()):
        if isinstance(sharded.data, torch.nn.Parameter):
            first = sharded.build()[0] if hasattr(sharded, "build") else sharded
            random = torch.Generator().manual_seed(zlib.crc32(f"{first.key} {first.global_offset}".encode()))
            moments[sharded.data] = sharded, torch.rand(2, *sharded.data.shape, generator=random)
    return moments


def give_moments(optimizer: Any, moments: dict[Any, tuple[Any, torch.Tensor]]) -> None:
    for part in optimizer.chained_optimizers:
        for parameter, (group, position) in part.model_param_group_index_map.items():
            own = part._get_model_param_range_map(parameter)["param"]
            first, second = moments[parameter][1].flatten(1)[:, own.start : own.end]
            master = part.optimizer.param_groups[group]["params"][position]
            if parameter.dtype != torch.float32:
                # A master weight has more bits than its weight, to which it rounds.
                master.detach().mul_(1 + (first - 0.5) / 1024)
            state = {
                "step": torch.tensor(float(STEPS)),
                "exp_avg": first.clone(),
                "exp_avg_sq": second.clone(),
            }
            part.optimizer.state[master] = state


def state_by_name(moments: dict[Any, tuple[Any, torch.Tensor]]) -> dict[str, Any]:
    from megatron.core.dist_checkpointing.optimizer import make_sharded_optimizer_tensor

    state: dict[Any, Any] = {"common_step": torch.tensor(float(STEPS))}
    for number, (sharded, both) in enumerate(moments.values()):
        state[number] = {
            name: make_sharded_optimizer_tensor(sharded, moment.clone(), f"optimizer.state.{name}")
            for name, moment in zip(["exp_avg", "exp_avg_sq"], both)
        }
    return {"optimizer": {"state": state}}


def step_folder(form: str) -> Path:
    folder = Path(form, f"iter_{STEPS:07d}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder.parent / "latest_checkpointed_iteration.txt").write_text(str(STEPS))
    dist.barrier()
    return folder


def by_stage(states: list[Any]) -> dict[str, Any]:
    if len(states) == 1:
        return {"model": states[0]}
    return {f"model{stage}": state for stage, state in enumerate(states)}


def save_rank_files(common: dict[str, Any], stages: list[Any], optimizer: Any) -> None:
    """Writes the files of Megatron's format `torch`, for a model without experts."""
    from megatron.core import parallel_state as place

    name = f"mp_rank_{place.get_tensor_model_parallel_rank():02d}"
    if place.get_pipeline_model_parallel_world_size() > 1:
        name += f"_{place.get_pipeline_model_parallel_rank():03d}"
    folder = step_folder("rank-files") / name
    folder.mkdir(exist_ok=True)
    optimizer.save_parameter_state(str(folder / "distrib_optim.pt"))
    if place.get_data_parallel_rank() == 0:
        weights = by_stage([stage.module.state_dict() for stage in stages])
        torch.save(common | weights | {"optimizer": optimizer.state_dict()}, folder / "model_optim_rng.pt")


def save_every_form(
    tp: int = 1,
    pp: int = 1,
    vpp: int | None = None,
    ep: int = 1,
    layers: int = 2,
    hidden: int = 8,
    bucket_size: int = 500,
    experts: int | None = None,
    is_tied: bool = False,
    dtype: torch.dtype = torch.bfloat16,
    flat_form: str = "dp_reshardable",
) -> None:
    stand_in_for_cuda_tensors()
    from megatron.core import dist_checkpointing, parallel_state
    from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer

    avoid_new_interpreters()
    parallel_state.initialize_model_parallel(tp, pp, vpp, expert_model_parallel_size=ep)
    torch.manual_seed(parallel_state.get_pipeline_model_parallel_rank())
    precision = {"bf16": dtype == torch.bfloat16, "params_dtype": dtype}
    shared = {
        "tensor_model_parallel_size": tp,
        "pipeline_model_parallel_size": pp,
        "virtual_pipeline_model_parallel_size": vpp,
        "expert_model_parallel_size": ep,
        "num_layers": layers,
        "hidden_size": hidden,
        "ffn_hidden_size": 6,
        "num_attention_heads": 4,
        "num_query_groups": 2,
        "kv_channels": 4,
        "normalization": "RMSNorm",
        "qk_layernorm": True,
        "add_bias_linear": False,
    }
    gated = {"gated_linear_unit": True, "activation_func": torch.nn.functional.silu}
    stages = build_stages(
        is_tied, bucket_size, **shared, **gated, **precision, num_moe_experts=experts, pipeline_dtype=dtype
    )
    settings = OptimizerConfig(lr=0.0, use_distributed_optimizer=True, **precision)
    optimizer = get_megatron_optimizer(settings, stages)
    metadata = {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}
    metadata["distrib_optim_sharding_type"] = flat_form

    def weights() -> dict[str, Any]:
        return by_stage([stage.module.sharded_state_dict(metadata=metadata) for stage in stages])

    moments = draw_moments(weights())
    give_moments(optimizer, moments)

    args = argparse.Namespace(**shared, num_experts=experts, swiglu=True, group_query_attention=True)
    vars(args).update(vocab_size=VOCABULARY, padded_vocab_size=VOCABULARY, position_embedding_type="rope")
    vars(args).update(untie_embeddings_and_output_weights=not is_tied)
    common = {"args": args, "checkpoint_version": 3.0, "iteration": STEPS}
    buckets = optimizer.sharded_state_dict(weights(), metadata=metadata)
    for form, state in [("by-name", state_by_name(moments)), ("buckets", buckets)]:
        dist_checkpointing.save(common | weights() | {"optimizer": state}, str(step_folder(form)))
    if not experts:
        save_rank_files(common, stages, optimizer)


RUNS = {
    "one-rank": (1, partial(save_every_form, dtype=torch.float32)),
    # Megatron 0.16 cannot save a bucket that ends in padding, as the one before a tied embedding can.
    "tied-stages": (2, partial(save_every_form, pp=2, hidden=64, is_tied=True)),
    "virtual-stages": (2, partial(save_every_form, pp=2, vpp=2, layers=12)),
    "experts": (4, partial(save_every_form, ep=2, experts=4, bucket_size=10_000)),
}

if __name__ == "__main__":
    stand_in_for_cuda()
    import megatron.core.optimizer  # noqa: F401 - The forked ranks then need not import it.

    for name, (ranks, save) in RUNS.items():
        make(Path(sys.argv[1], name).resolve(), ranks, save)
