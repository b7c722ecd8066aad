"""Writes checkpoints with the real libraries, each beside the digests of its unsharded tensors.

    python make_fixtures.py ../fixtures        the small set that is committed
    python make_fixtures.py FOLDER --wide      more ranks, options and entries, for the ignored tests

Each is FOLDER/NAME/checkpoint with FOLDER/NAME/expected.json. Variants that must be refused are
in FOLDER/refused.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ.update(GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")

import savers
import torch
import torch._dynamo  # Optimizers import it on first use, which every forked rank would pay for.
import torch.distributed as dist
import zero_training

Saver = Callable[[], dict[str, torch.Tensor] | None]
zero = partial(partial, zero_training.train_and_save)

SMALL: dict[str, tuple[int, Saver]] = {
    "torch-dtypes": (1, savers.torch_dtypes),
    "torch-views": (1, savers.torch_views),
    "torch-no-crc": (1, savers.torch_without_crcs),
    "hub-safetensors": (1, partial(savers.hub, safetensors=True)),
    "hub-bin": (1, partial(savers.hub, safetensors=False)),
    "dcp-mesh": (4, savers.dcp_mesh),
    "dcp-views": (1, savers.dcp_views),
    "dcp-safetensors": (3, savers.dcp_safetensors),
    "zero1-frozen": (3, zero(1, "fp32")),
    "zero1-bf16-optimizer": (2, zero(1, "bf16", fp32_gradients=True)),
    "zero2-bf16-aligned": (2, zero(2, "bf16", parameter_alignment=True)),
    "zero3-bf16": (3, zero(3, "bf16", sub_group_size=12)),
    "refused": (1, savers.refused),
}
WIDE: dict[str, tuple[int, Saver]] = {
    "dcp-thousands": (2, savers.dcp_thousands),
    "dcp-dtypes": (1, savers.dcp_dtypes),
    "dcp-safetensors-indexed": (1, savers.dcp_safetensors_indexed),
    "zero1-one-rank": (1, zero(1, "bf16")),
    "zero2-fp16": (2, zero(2, "fp16")),
    "zero2-round-robin": (5, zero(2, "fp32", round_robin_gradients=True, parameter_alignment=True)),
    "zero3-one-rank": (1, zero(3, "fp32")),
    "zero3-adapter-only": (2, zero(3, "bf16", adapter_only=True)),
    "zero3-fp16": (4, zero(3, "fp16")),
}


def describe(tensor: torch.Tensor) -> dict[str, object]:
    plain = tensor.detach().resolve_conj().resolve_neg()
    plain = plain.clone(memory_format=torch.contiguous_format)
    digest = hashlib.sha256(bytes(plain.untyped_storage().tolist())).hexdigest()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"dtype": dtype, "shape": list(tensor.shape), "sha256": f"sha256:{digest}"}


def run_rank(rank: int, ranks: int, store: str, folder: Path, save: Saver) -> None:
    # Libraries record the path that they are given, so it is a relative one.
    os.chdir(folder)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    tensors = save()
    if rank == 0 and tensors is not None:
        lines = [f"{json.dumps(name)}: {json.dumps(describe(tensors[name]))}" for name in sorted(tensors)]
        Path("expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    dist.barrier()


def make(folder: Path, ranks: int, save: Saver) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        start = partial(multiprocessing.get_context("fork").Process, target=run_rank)
        processes = [start(args=(rank, ranks, f"{scratch}/store", folder, save)) for rank in range(ranks)]
        for process in processes:
            process.start()
        for process in processes:
            process.join(timeout=300)
            if process.exitcode != 0:
                for other in processes:
                    other.kill()
                raise SystemExit(f"{folder.name} failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wide", action="store_true")
    parser.add_argument("--only", default="", help="make those whose names start with this")
    arguments = parser.parse_args()
    for name, (ranks, save) in (WIDE if arguments.wide else SMALL).items():
        if name.startswith(arguments.only):
            make(arguments.folder.resolve() / name, ranks, save)


if __name__ == "__main__":
    main()
