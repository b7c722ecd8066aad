"""Writes checkpoints with the real libraries, each beside the digests of its unsharded tensors.

    python make_fixtures.py ../fixtures        the small set that is committed
    python make_fixtures.py FOLDER --wide      more ranks, options and entries, for the ignored tests

Each is FOLDER/NAME/checkpoint with FOLDER/NAME/expected.json. Variants that must be refused are
in FOLDER/refused, and one training state in several formats is in FOLDER/optimizer.
"""

import argparse
import os
from functools import partial
from pathlib import Path

os.environ.update(DS_ACCELERATOR="cpu", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")

import megatron_optimizer_savers
import megatron_savers
import optimizer_savers
import rank_savers
import savers
import stack_savers
import zero_training
from fixture_writer import Saver, make

zero = partial(partial, zero_training.train_and_save)
rewritten = partial(partial, optimizer_savers.rewritten_trainer)
frozen = partial(partial, optimizer_savers.trainer_with_frozen_weight)

SMALL: dict[str, tuple[int, Saver]] = {
    "torch-dtypes": (1, savers.torch_dtypes),
    "torch-views": (1, savers.torch_views),
    "torch-no-crc": (1, savers.torch_without_crcs),
    "hub-safetensors": (1, partial(savers.hub, safe=True)),
    "hub-bin": (1, partial(savers.hub, safe=False)),
    "dcp-mesh": (4, savers.dcp_mesh),
    "dcp-views": (1, savers.dcp_views),
    "dcp-safetensors": (3, savers.dcp_safetensors),
    "zero1-frozen": (3, zero(1, "fp32")),
    "zero1-bf16-optimizer": (2, zero(1, "bf16", fp32_gradients=True)),
    "zero2-bf16-aligned": (2, zero(2, "bf16", parameter_alignment=True)),
    "zero3-bf16": (3, zero(3, "bf16", sub_group_size=12)),
    "zero2-round-robin": (2, zero(2, "fp32", round_robin_gradients=True)),
    "moments-zero2": (3, zero(2, "fp32", moments=True)),
    "moments-zero3": (2, zero(3, "fp32", moments=True, sub_group_size=12)),
    "universal-zero2": (2, zero(2, "fp32", moments=True, universal=True)),
    "universal-zero3": (2, zero(3, "fp32", moments=True, universal=True)),
    "torch-containers": (1, partial(savers.torch_containers, protocol=2)),
    "torch-containers-5": (1, partial(savers.torch_containers, protocol=5)),
    "packed": (1, savers.packed_safetensors),
    "dcp-zstd": (2, partial(savers.dcp_variant, "zstd")),
    "dcp-inner-safetensors": (2, partial(savers.dcp_variant, "safetensors")),
    "dcp-no-collectives": (2, partial(savers.dcp_variant, "no-collectives")),
    "ranks-fsdp2-tp": (4, partial(rank_savers.fsdp2_over_tp, rows=10)),
    "ranks-placements": (4, rank_savers.dtensor_placements),
    "ranks-sharded-tensor": (3, rank_savers.sharded_tensors),
    "megatron-ranks": (2, megatron_savers.rank_files),
    "megatron-dist": (2, megatron_savers.torch_dist),
    "meta": (2, megatron_savers.meta_files),
    "torch-before-zip": (1, stack_savers.torch_before_zip),
    "zero2-before-zip": (2, zero(2, "fp32", zip_files=False)),
    "deepspeed-plain": (1, stack_savers.deepspeed_without_zero),
    "deepspeed-autotp": (2, partial(stack_savers.deepspeed_without_zero, tensor_parallel={"autotp_size": 2})),
    "hub-named-by-config": (1, stack_savers.weights_named_by_config),
    "optimizer/trainer": (1, optimizer_savers.trainer),
    "optimizer/changed": (1, rewritten(optimizer_savers.swap_key_and_value)),
    "optimizer/halved": (1, rewritten(optimizer_savers.keep_first_half)),
    "optimizer/empty": (1, rewritten(dict.clear)),
    "optimizer/frozen": (1, frozen("model.layers.0.self_attn.k_proj.weight")),
    "optimizer/frozen-down": (1, frozen("model.layers.0.mlp.down_proj.weight")),
    "optimizer/dcp": (2, optimizer_savers.named_in_dcp),
    "optimizer/verl": (2, optimizer_savers.verl_ranks),
    "optimizer/verl-fsdp1": (3, partial(optimizer_savers.verl_ranks_of_fsdp1, False)),
    "optimizer/verl-fsdp1-hybrid": (4, partial(optimizer_savers.verl_ranks_of_fsdp1, True, replicas=2)),
    "optimizer/zero": (2, optimizer_savers.zero),
    "optimizer/universal": (1, optimizer_savers.universal),
    "optimizer/named": (1, optimizer_savers.with_param_names),
    "optimizer/megatron": (2, optimizer_savers.megatron_model_space),
    "megatron-optimizer": (4, partial(megatron_optimizer_savers.save_every_form, tp=2, layers=1)),
    "refused": (1, savers.refused),
}
WIDE: dict[str, tuple[int, Saver]] = {
    "dcp-thousands": (2, savers.dcp_thousands),
    "dcp-dtypes": (1, savers.dcp_dtypes),
    "dcp-safetensors-indexed": (1, savers.dcp_safetensors_indexed),
    "zero1-one-rank": (1, zero(1, "bf16")),
    "zero2-fp16": (2, zero(2, "fp16")),
    "ranks-fsdp2-tp-uneven": (8, partial(rank_savers.fsdp2_over_tp, rows=9)),
    "zero2-round-robin": (5, zero(2, "fp32", round_robin_gradients=True, parameter_alignment=True)),
    "zero3-one-rank": (1, zero(3, "fp32")),
    "zero3-adapter-only": (2, zero(3, "bf16", adapter_only=True)),
    "zero3-fp16": (4, zero(3, "fp16")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wide", action="store_true")
    parser.add_argument(
        "--only", nargs="*", default=[""], help="make those whose names start with one of these"
    )
    arguments = parser.parse_args()
    for name, (ranks, save) in (WIDE if arguments.wide else SMALL).items():
        if name.startswith(tuple(arguments.only)):
            make(arguments.folder.resolve() / name, ranks, save)


if __name__ == "__main__":
    main()
