"""Orbax on host devices, one for each rank: save JAX arrays with one sharding, restore with another."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from adapters.common.boxes import (
    by_tensor,
    grid_of,
    group_by,
    has_view,
    require_no_padding,
    require_one_box_per_rank,
)
from adapters.common.library import library_call, scratch_folder
from adapters.common.source import Loss, Source
from reshardcheck import Fragment, Job, Piece, Unsupported

NAME = "orbax"
VERSION = ocp.__version__

_DEVICES = 32
jax.config.update("jax_num_cpu_devices", _DEVICES)
jax.config.update("jax_enable_x64", True)


def reshard(job: Job) -> None:
    source = Source(job)
    source.require_no_packed_values("JAX has no packed 4-bit type")
    source.require_one_global_shape("JAX")
    source.require_declared_replicas("JAX")
    for side in (job.fragments, job.targets):
        require_no_padding(side, "a JAX array")
        require_one_box_per_rank(side, "a JAX array")
        if any(map(has_view, side)):
            raise Unsupported("a JAX array has no strides, and shares no buffer with another")
    # Orbax makes a folder of each key.
    keys = {name: f"t{number}" for number, name in enumerate(source.tensors)}
    targets = by_tensor(job.targets)
    shardings = {name: _sharding(fragments) for name, fragments in source.tensors.items()}
    wanted = {
        keys[name]: ocp.ArrayRestoreArgs(sharding=_sharding(pieces), global_shape=pieces[0].global_shape)
        for name, pieces in targets.items()
    }
    arrays = {keys[name]: _array(source, source.tensors[name], shardings[name]) for name in targets}
    # Without OCDBT each shard is a file of its own, which is what lets one be lost.
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False)
    with scratch_folder(job) as folder, ocp.Checkpointer(handler) as checkpointer:
        with library_call():
            checkpointer.save(folder / "step", arrays)
        for fragment, loss in source.losses.items():
            _damage(folder / "step" / keys[fragment.logical_tensor_id], fragment, loss)
        with library_call():
            restored = checkpointer.restore(folder / "step", restore_args=wanted)
    for name, pieces in targets.items():
        shards = {shard.device.id: shard.data for shard in restored[keys[name]].addressable_shards}
        for target in pieces:
            target.write(shards[target.rank])


def _sharding(pieces: Sequence[Piece]) -> Any:
    """A mesh with an axis for each axis of the tensor, and a last one for its replicas."""
    if max(piece.rank for piece in pieces) >= _DEVICES:
        raise Unsupported(f"the adapter makes {_DEVICES} devices")
    grid = grid_of(pieces)
    if grid is None:
        raise Unsupported("the shards of a JAX array are equal, and Orbax saves no empty ones")
    cells = group_by(
        pieces, lambda p: tuple(at // length for at, length in zip(p.element_offset, p.element_extent))
    )
    order = list(numpy.ndindex(grid))
    if sorted(cells) != order or len({len(copies) for copies in cells.values()}) > 1:
        raise Unsupported("a JAX sharding covers its array, each part equally often")
    devices = numpy.array([[jax.devices()[piece.rank] for piece in cells[cell]] for cell in order])
    cut_axes = {axis: f"axis{axis}" for axis, count in enumerate(grid) if count > 1}
    mesh = Mesh(devices.reshape(*(grid[axis] for axis in cut_axes), -1), (*cut_axes.values(), "replica"))
    return NamedSharding(mesh, PartitionSpec(*(cut_axes.get(axis) for axis in range(len(grid)))))


def _array(source: Source, fragments: list[Fragment], sharding: Any) -> Any:
    shards = []
    for fragment in fragments:
        payload = source.payload(fragment)
        values = payload.numpy().view(jax.numpy.dtype(payload.dtype))
        shards.append(jax.device_put(values, jax.devices()[fragment.rank]))
    with library_call():
        return jax.make_array_from_single_device_arrays(fragments[0].global_shape, sharding, shards)


def _damage(array_folder: Path, fragment: Fragment, loss: Loss) -> None:
    chunk = json.loads((array_folder / ".zarray").read_text())["chunks"]
    name = ".".join(str(offset // length) for offset, length in zip(fragment.element_offset, chunk)) or "0"
    if not (array_folder / name).exists():
        raise Unsupported("Orbax wrote no file of its own for the damaged shard")
    loss.inflict(array_folder / name)
