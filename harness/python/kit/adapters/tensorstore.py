"""TensorStore: each payload is a zarr3 array, an `overlay` joins them, and targets are written from it."""

from __future__ import annotations

import importlib.metadata
import shutil
from pathlib import Path
from typing import Any

import numpy
import tensorstore as ts

from adapters.common.boxes import by_tensor, has_view, payload_of
from adapters.common.library import library_call, scratch_folder
from adapters.common.source import Loss, Source
from reshardcheck import Fragment, Job, Piece, Tensor, Unsupported

NAME = "tensorstore"
VERSION = importlib.metadata.version("tensorstore")

_CONTEXT = ts.Context({"file_io_sync": False})


def reshard(job: Job) -> None:
    source = Source(job)
    source.require_no_packed_values("TensorStore has no packed 4-bit type")
    source.require_one_global_shape("an overlay")
    source.require_empty_boxes_inside("an overlay")
    source.require_views_fit()
    if any(fragment.replica_group_id is not None for fragment in job.fragments):
        raise Unsupported("an overlay has no replicas: a later layer hides an earlier one")
    buffers = {payload_of(target): (target, target.payload_buffer()) for target in job.targets}
    with scratch_folder(job) as folder:
        paths = {fragment: folder / str(number) for number, fragment in enumerate(job.fragments)}
        for fragment, path in paths.items():
            _store(_values(fragment, source.payload(fragment)), path)
        for fragment, loss in source.losses.items():
            _damage(paths[fragment], loss)
        for name, targets in by_tensor(job.targets).items():
            whole = _overlay(source.tensors[name], paths)
            for target in targets:
                values = _values(target, buffers[payload_of(target)][1])
                with library_call():
                    buffer = ts.array(values, copy=False, write=True)
                    _placed(buffer, target).write(whole[target.slices]).result()
    for target, buffer in buffers.values():
        target.write_payload(buffer)


def _values(piece: Piece, payload: Tensor) -> Any:
    """A payload with a view is flat, since that is how the view addresses it."""
    values = payload.numpy().view(ts.dtype(payload.dtype).numpy_dtype)
    return values.reshape(-1) if has_view(piece) else values


def _spec(path: Path) -> dict[str, Any]:
    # A chunk of zeros is stored too, so that there is always a file to damage.
    return {
        "driver": "zarr3",
        "kvstore": {"driver": "file", "path": str(path)},
        "store_data_equal_to_fill_value": True,
    }


def _store(values: Any, path: Path) -> None:
    with library_call():
        store = ts.open(
            _spec(path), create=True, dtype=values.dtype, shape=values.shape, context=_CONTEXT
        ).result()
        store.write(values).result()


def _damage(path: Path, loss: Loss) -> None:
    if loss is Loss.MISSING:  # A shard file has both the header and the data.
        shutil.rmtree(path)
    else:
        loss.inflict(max(file for file in path.rglob("*") if file.is_file() and file.name != "zarr.json"))


def _overlay(fragments: list[Fragment], paths: dict[Fragment, Path]) -> Any:
    with library_call():
        layers = [_placed(ts.open(_spec(paths[f]), context=_CONTEXT).result(), f) for f in fragments]
        return ts.overlay(layers, shape=fragments[0].global_shape)


def _placed(store: Any, piece: Piece) -> Any:
    """The piece's box in the coordinates of the whole tensor. This only makes an index transform."""
    if has_view(piece):
        positions = numpy.full(piece.local_shape, piece.payload_offset)
        for index, stride in zip(numpy.indices(piece.local_shape, sparse=True), piece.payload_strides):
            positions += index * stride
        store = store[positions]
    # Measured from the array's own ends, so that a payload of the wrong shape is a layer of the wrong shape.
    margins = zip(piece.padding_before, store.shape, piece.padding_after)
    store = store[tuple(slice(before, size - after) for before, size, after in margins)]
    return store.translate_to[piece.element_offset] if piece.element_offset else store
