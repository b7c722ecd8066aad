"""What reshardcheck is timed against. Each prints its own time, so that imports are left out."""

import hashlib
import json
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def hash_shards(case: str) -> float:
    def sha256(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    started = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(sha256, Path(case).glob("rank-*")))
    return time.perf_counter() - started


def dcp_load_and_save(checkpoint: str, output: str) -> float:
    import torch
    import torch.distributed.checkpoint as dcp
    from safetensors.torch import save_file

    started = time.perf_counter()
    entries = dcp.FileSystemReader(checkpoint).read_metadata().state_dict_metadata
    state = {name: torch.empty(entry.size, dtype=entry.properties.dtype) for name, entry in entries.items()}
    dcp.load(state, checkpoint_id=checkpoint, no_dist=True)
    save_file(state, output)
    return time.perf_counter() - started


def save_as_dcp(case: str, checkpoint: str) -> float:
    """Not a peer, but it needs torch too: a case's shards, saved by as many real ranks."""
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from safetensors.torch import load_file
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    fragments = json.loads(Path(case, "case.json").read_text())["fragments"]
    axes = {fragment["payload_key"]: fragment["partition_axes"][0] for fragment in fragments}
    shards = sorted(Path(case).glob("rank-*"))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"

    def save(rank: int, store: str) -> None:
        dist.init_process_group(
            "gloo", init_method=f"file://{store}/store", rank=rank, world_size=len(shards)
        )
        mesh = init_device_mesh("cpu", (len(shards),))
        local = load_file(shards[rank])
        state = {name: DTensor.from_local(part, mesh, [Shard(axes[name])]) for name, part in local.items()}
        dcp.save(state, checkpoint_id=checkpoint)
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as store:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=save, args=(rank, store)) for rank in range(len(shards))]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    return 0.0


def save_transposed(source: str, output: str) -> float:
    """The tensors of a file, stored column-major."""
    import torch
    from safetensors.torch import load_file

    torch.save({name: tensor.t() for name, tensor in load_file(source).items()}, output)
    return 0.0


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
