"""Each function saves into the current folder, and returns the unsharded tensors under their flat names."""

import argparse
import collections
import os

import huggingface_hub
import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

Tensors = dict[str, torch.Tensor]

DTYPES = (
    "uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 "
    "float8_e4m3fn float8_e5m2 float8_e8m0fnu float8_e4m3fnuz float8_e5m2fnuz"
)


class Tagged(torch.Tensor):
    pass


def every_dtype() -> Tensors:
    tensors = {"bool": torch.rand(2, 3) > 0.5}
    for name in DTYPES.split():
        dtype = getattr(torch, name)
        tensors[name] = torch.randint(0, 256, (2, 3 * dtype.itemsize), dtype=torch.uint8).view(dtype)
    return tensors


def views() -> Tensors:
    base, wave = torch.randn(4, 6), torch.randn(3, dtype=torch.complex64)
    return {
        "transposed": base.t(),
        "window": base[1:3, 2::2],
        "channels_last": torch.randn(1, 3, 2, 2).to(memory_format=torch.channels_last),
        "expanded": torch.arange(3).expand(2, 3),
        "conjugated": wave.conj(),
        "negated": torch._neg_view(base),
        "negated_integers": torch._neg_view(torch.arange(-2, 3, dtype=torch.int16)),
        "imaginary_of_conjugate": wave.clone().conj().imag,
        "offset_uint16": torch.arange(9).to(torch.uint16)[3:],
        "scalar": base[2, 1],
        "empty": torch.zeros(0, 3),
    }


def save_file(state: object, name: str, **options: int) -> None:
    os.makedirs("checkpoint", exist_ok=True)
    torch.save(state, f"checkpoint/{name}", **options)


def torch_dtypes() -> Tensors:
    tensors = every_dtype()
    save_file(tensors, "weights", pickle_protocol=4)
    return tensors


def torch_views() -> Tensors:
    tensors, plain, noted = views(), torch.nn.Parameter(torch.randn(2)), torch.nn.Parameter(torch.randn(3))
    noted.note = "a parameter with attributes"
    marked, shared = torch.randn(2), [torch.randn(1), torch.randn(2)]
    marked.note = "a tensor with attributes"
    layers = collections.defaultdict(dict, {0: {"plain": plain}, 7: {"noted": noted, "marked": marked}})
    state = {"views": collections.OrderedDict(tensors), "layers": layers, "pair": (shared, shared)}
    state |= {"epoch": 3, "betas": [0.9, [2**70]], "args": argparse.Namespace(mask=torch.ones(2)), "set": {1}}
    save_file(state, "state.ckpt")
    flat = {f"views.{name}": tensor for name, tensor in tensors.items()}
    flat |= {f"pair.{outer}.{inner}": shared[inner] for outer in range(2) for inner in range(2)}
    flat |= {"args.mask": state["args"].mask}
    return flat | {"layers.0.plain": plain, "layers.7.noted": noted, "layers.7.marked": marked}


def torch_containers(protocol: int) -> Tensors:
    module = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    arrays = {"rows": np.arange(6, dtype=np.int16).reshape(2, 3) * 200, "none": np.zeros((0, 2))}
    arrays["columns"] = np.asfortranarray(np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3))
    state = {"model": module, "arrays": arrays, "best": np.float64(0.25), "words": np.array(["a"])}
    state |= {"by_dtype": {(torch.bfloat16, 1): torch.ones(1)}, "momentum": torch.ones(2).to_sparse()}
    save_file(state, "state.pt", pickle_protocol=protocol)
    flat = {f"model.{name}": tensor for name, tensor in module.state_dict().items()}
    flat |= {f"arrays.{name}": torch.from_numpy(array) for name, array in arrays.items()}
    return flat | {"by_dtype.(torch.bfloat16, 1)": torch.ones(1)}


def packed_safetensors() -> Tensors:
    tensors = {"packed": torch.randint(0, 256, (2, 3), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)}
    os.mkdir("checkpoint")
    safetensors.torch.save_file(tensors, "checkpoint/model.fp4.safetensors")
    return tensors


def torch_without_crcs() -> Tensors:
    tensors = {"w": torch.randn(2, 2)}
    torch.serialization.set_crc32_options(False)
    save_file(tensors, "model.pt")
    return tensors


def hub(safe: bool) -> Tensors:
    tensors = {f"layer.{index}.weight": torch.randn(4, 4).to(torch.float16) for index in range(5)}
    os.mkdir("checkpoint")
    huggingface_hub.save_torch_state_dict(
        dict(tensors), "checkpoint", max_shard_size=64, safe_serialization=safe
    )
    return tensors


def dcp_mesh() -> Tensors:
    mesh = init_device_mesh("cpu", (2, 2))
    cuts = {
        "grid": (torch.randn(5, 3).bfloat16(), [Shard(0), Shard(1)]),
        "mostly_empty": (torch.randn(1, 2).double(), [Shard(0), Shard(0)]),
        "replicated": (torch.arange(7), [Replicate(), Shard(0)]),
    }
    model = {name: distribute_tensor(whole, mesh, placements) for name, (whole, placements) in cuts.items()}
    writer = dcp.FileSystemWriter("checkpoint", thread_count=2)
    dcp.save({"model": model, "trainer": {"epoch": 3}}, storage_writer=writer)
    return {f"model.{name}": whole for name, (whole, _) in cuts.items()}


def dcp_variant(variant: str) -> Tensors:
    """With a tuple of tensors, which DCP stores as bytes."""
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    tensors = {"rows": torch.randn(5, 2), "whole": torch.arange(3)}
    pair = (torch.randn(2), torch.randn(1))
    state = tensors | {"rows": distribute_tensor(tensors["rows"], mesh, [Shard(0)]), "ema": pair, "step": 7}
    options = {
        "zstd": {"_extensions": [ZStandard()]},
        "safetensors": {"serialization_format": SerializationFormat.SAFETENSORS},
        "no-collectives": {},
    }
    writer = dcp.FileSystemWriter("checkpoint", **options[variant])
    dcp.save(state, storage_writer=writer, use_collectives=variant != "no-collectives")
    return tensors | {"ema.0": pair[0], "ema.1": pair[1]}


def dcp_views() -> Tensors:
    tensors = views()
    dcp.save(dict(tensors), checkpoint_id="checkpoint")
    return tensors


def dcp_dtypes() -> Tensors:
    tensors = every_dtype()
    writer = dcp.FileSystemWriter("checkpoint", single_file_per_rank=False)
    dcp.save(dict(tensors), storage_writer=writer)
    return tensors


def dcp_thousands() -> Tensors:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    tensors = {f"layers.{index}.weight": torch.randn(1 + index % 5, 2) for index in range(2500)}
    state = {
        name: distribute_tensor(whole, mesh, [Shard(0)], src_data_rank=None)
        for name, whole in tensors.items()
    }
    writer = dcp.FileSystemWriter("checkpoint", single_file_per_rank=False, sync_files=False)
    dcp.save(state, storage_writer=writer)
    return tensors


def dcp_safetensors() -> Tensors:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    tensors = {"rows": torch.randn(7, 2), "columns": torch.randn(2, 4).half(), "whole": torch.randn(3)}
    state = dict(tensors)
    for axis, name in enumerate(["rows", "columns"]):
        state[name] = distribute_tensor(tensors[name], mesh, [Shard(axis)])
    files = {"rows": 1, "columns": 2, "whole": 2}
    writer = dcp.HuggingFaceStorageWriter("checkpoint", fqn_to_index_mapping=files, save_distributed=True)
    dcp.save(state, storage_writer=writer)
    return tensors


def dcp_safetensors_indexed() -> Tensors:
    tensors = {"a": torch.randn(2, 3), "b": torch.randn(4)}
    writer = dcp.HuggingFaceStorageWriter("checkpoint", fqn_to_index_mapping={"a": 1, "b": 2})
    dcp.save(dict(tensors), storage_writer=writer)
    return tensors


def refused() -> None:
    """Each is named after a word that its refusal must hold."""
    values = torch.arange(4.0)
    tensors = {
        "sparse": values.to_sparse(),
        "quantized": torch.quantize_per_tensor(values, 0.5, 0, torch.qint8),
        "complex128": values.to(torch.complex128),
        "meta": values.to("meta"),
        "subclass": values.as_subclass(Tagged),
        "Partial": DTensor.from_local(values, init_device_mesh("cpu", (1,)), [Partial()]),
    }
    for name, tensor in tensors.items():
        torch.save({"w": tensor}, f"{name}.pt")
