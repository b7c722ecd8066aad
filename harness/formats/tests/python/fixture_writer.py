"""Runs a saver on forked ranks, and writes the digests of its unsharded tensors beside what it saved."""

import hashlib
import json
import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch._dynamo  # Optimizers import it on first use, which every forked rank would pay for.
import torch.distributed as dist

Saver = Callable[[], dict[str, torch.Tensor] | None]


def describe(tensor: torch.Tensor) -> dict[str, object]:
    plain = tensor.detach().resolve_conj().resolve_neg()
    if plain.element_size() == 1:
        plain = plain.view(torch.uint8)
    plain = plain.clone(memory_format=torch.contiguous_format)
    digest = hashlib.sha256(bytes(plain.untyped_storage().tolist())).hexdigest()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return {"dtype": dtype, "shape": list(tensor.shape), "sha256": f"sha256:{digest}"}


def run_rank(rank: int, ranks: int, store: str, folder: Path, save: Saver) -> None:
    # Libraries record the path that they are given, so it is a relative one.
    os.chdir(folder)
    os.environ.update(GLOO_SOCKET_IFNAME="lo")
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
            process.join(timeout=900)
            if process.exitcode != 0:
                for other in processes:
                    other.kill()
                raise SystemExit(f"{folder.name} failed")
