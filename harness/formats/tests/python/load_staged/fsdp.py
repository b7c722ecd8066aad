import json
import logging
from pathlib import Path

import torch
from load_staged.common import assert_same, on_ranks, oracles
from load_staged.hf import assert_is_model, state_of
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

# It warns of each mesh that is loaded outside its ranks.
logging.getLogger("torch.distributed.device_mesh").setLevel(logging.ERROR)
meshes_gathered = set()


def merged(states):
    """Each local tensor goes where torch says that its spec puts it."""
    wholes = {}
    for state in states:
        for name, value in state.items():
            if not isinstance(value, DTensor):
                wholes[name] = value
                continue
            shape, offset = compute_local_shape_and_global_offset(
                value.shape, value.device_mesh, value.placements
            )
            assert tuple(shape) == value.to_local().shape, name
            whole = wholes.setdefault(name, torch.empty(value.shape, dtype=value.dtype))
            whole[tuple(slice(at, at + size) for at, size in zip(offset, shape, strict=True))] = (
                value.to_local()
            )
    return wholes


def gather_on_real_ranks(paths, mesh, wholes):
    def gather(rank):
        live = init_device_mesh("cpu", mesh.shape, mesh_dim_names=mesh.mesh_dim_names)
        state = torch.load(paths[rank], weights_only=False)
        for name, value in state.items():
            if isinstance(value, DTensor):
                assert value.device_mesh == live
                state[name] = value.full_tensor()
        assert_same(state, wholes)

    on_ranks(len(paths), gather)


def check(case):
    folder = Path(case["folders"][0])
    size = json.loads((folder / "fsdp_config.json").read_text())["world_size"]
    paths = [folder / f"model_world_size_{size}_rank_{rank}.pt" for rank in range(size)]
    states = [torch.load(path, weights_only=False) for path in paths]
    wholes = merged(states)
    if case["model"]:
        assert_is_model(state_of(wholes, folder / "huggingface/config.json"), case)
    else:
        assert_same(wholes, oracles(case))
    mesh = next((value.device_mesh for value in states[0].values() if isinstance(value, DTensor)), None)
    is_for_gloo = all(value.dtype == torch.float32 for value in wholes.values())
    if mesh is not None and size <= 6 and is_for_gloo and mesh.shape not in meshes_gathered:
        meshes_gathered.add(mesh.shape)
        gather_on_real_ranks(paths, mesh, wholes)
