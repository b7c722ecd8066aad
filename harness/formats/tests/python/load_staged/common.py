import multiprocessing
import tempfile

import torch
import torch.distributed as dist
from safetensors.torch import load_file


def oracles(case):
    stored = load_file(case["oracle_file"])
    return {oracle["logical_tensor_id"]: stored[oracle["payload_key"]] for oracle in case["oracles"]}


def bits(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
    return tensor.dtype, tuple(tensor.shape), flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""


def assert_same(found, expected):
    assert found.keys() == expected.keys(), sorted(found.keys() ^ expected.keys())
    different = [name for name in expected if bits(found[name]) != bits(expected[name])]
    assert not different, different


def on_ranks(world_size, work):
    """Runs `work(rank)` in a forked process for each rank of a gloo group."""

    def run(rank):
        dist.init_process_group(
            "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=world_size
        )
        work(rank)
        dist.barrier()

    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            multiprocessing.get_context("fork").Process(target=run, args=(rank,))
            for rank in range(world_size)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(120)
            process.kill()
    assert all(process.exitcode == 0 for process in ranks), "a rank failed: see standard error"
