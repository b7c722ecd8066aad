"""Finds where each element of a saved tensor lies in the model's tensors in memory.

When transformers saves, it cuts, joins and transposes tensors. Here it does so on the meta device. A view
keeps its storage and its strides there, so only the operations that copy have to be recorded.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy
import torch
from torch.utils._python_dispatch import TorchDispatchMode

# A tensor whose rows are shuffled into more blocks than this is left without a place in memory.
MOST_BLOCKS = 1 << 14


class Layout(NamedTuple):
    """A strided view of a storage, which is a tensor in memory (its number) or a `Copy`."""

    storage: Any
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Copy(NamedTuple):
    """A storage that holds its inputs joined along `axis`, with these strides."""

    inputs: tuple[Layout, ...]
    axis: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Block(NamedTuple):
    """A box of a saved tensor, which starts at the index `at` of the tensor in memory `source`.

    One step along the saved axis `k` is `steps[k]` steps along the axis `axes[k]` in memory.
    """

    source: Any
    offset: tuple[int, ...]
    extent: tuple[int, ...]
    at: tuple[int, ...]
    axes: tuple[int, ...]
    steps: tuple[int, ...]


class Untraceable(Exception):
    """The saved tensor is no rearrangement, box by box, of tensors in memory."""


class CopyRecorder(TorchDispatchMode):
    """Records the copies that are made of `tensors` while it is active."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        self.origins: dict[int, Any] = {storage_of(tensor): name for name, tensor in tensors.items()}
        # A storage that was freed could pass its address on to another.
        self.alive = list(tensors.values())
        self.solved: dict[Any, list[Block]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keeps torch from importing its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in ("clone", "cat", "stack"):
            inputs = [args[0]] if name == "clone" else args[0]
            axis = (args[1] if len(args) > 1 else (kwargs or {}).get("dim", 0)) % max(result.dim(), 1)
            if name == "stack":
                inputs = [tensor.unsqueeze(axis) for tensor in inputs]
            layouts = tuple(self.layout_of(tensor) for tensor in inputs)
            self.origins[storage_of(result)] = Copy(layouts, axis, tuple(result.shape), result.stride())
            self.alive.append(result)
        return result

    def layout_of(self, tensor: torch.Tensor) -> Layout:
        origin = self.origins.get(storage_of(tensor))
        return Layout(origin, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())

    def blocks_of(self, tensor: torch.Tensor) -> list[Block]:
        """Returns the blocks that tile a saved tensor, or none if it cannot be traced."""
        names: list[str] = []
        try:
            layout = self.numbered(self.layout_of(tensor), names)
            shapes = tuple(self.shapes[name] for name in names)
            # Every layer has the same geometry under other names, so each geometry is solved once.
            if (layout, shapes) not in self.solved:
                self.solved[layout, shapes] = solve(layout, shapes)
        except Untraceable:
            return []
        return [block._replace(source=names[block.source]) for block in self.solved[layout, shapes]]

    def numbered(self, layout: Layout, names: list[str]) -> Layout:
        """Replaces each name of a tensor in memory by its position in `names`, to which it is added."""
        storage = layout.storage
        if storage is None:
            raise Untraceable
        if isinstance(storage, Copy):
            inputs = tuple(self.numbered(part, names) for part in storage.inputs)
            return layout._replace(storage=storage._replace(inputs=inputs))
        if storage not in names:
            names.append(storage)
        return layout._replace(storage=names.index(storage))


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def trace(layout: Layout, points: Any) -> Any:
    """For each index into `layout`, returns the number of a tensor in memory and a position in it."""
    positions = layout.offset + points @ numpy.array(layout.strides, dtype=numpy.int64)
    copy = layout.storage
    if not isinstance(copy, Copy):
        return numpy.stack([numpy.full_like(positions, copy), positions], axis=1)
    inner = positions[:, None] // numpy.maximum(copy.strides, 1) % numpy.array(copy.shape)
    found = numpy.zeros((len(points), 2), dtype=numpy.int64)
    for part in copy.inputs:
        inside = (inner[:, copy.axis] >= 0) & (inner[:, copy.axis] < part.shape[copy.axis])
        if inside.any():
            found[inside] = trace(part, inner[inside])
        inner[:, copy.axis] -= part.shape[copy.axis]
    return found


def solve(layout: Layout, shapes: tuple[tuple[int, ...], ...]) -> list[Block]:
    """Cuts each axis into runs that are evenly spaced in memory. Each combination of runs is a block."""
    if not layout.shape or 0 in layout.shape:
        raise Untraceable
    runs = [runs_along(layout, axis, shapes) for axis in range(len(layout.shape))]
    if math.prod(map(len, runs)) > MOST_BLOCKS:
        raise Untraceable
    boxes = itertools.product(*runs)
    return [block_at(layout, *zip(*box), shapes) for box in boxes]  # type: ignore[call-arg]


def index_in_memory(traced: Any, shapes: tuple[tuple[int, ...], ...]) -> Any:
    """Turns each traced position into the number of its tensor, followed by its index there."""
    indices = numpy.zeros((len(traced), 1 + max(map(len, shapes))), dtype=numpy.int64)
    indices[:, 0] = traced[:, 0]
    for number in numpy.unique(traced[:, 0]):
        rows, shape = traced[:, 0] == number, shapes[number]
        if shape:
            indices[rows, 1 : 1 + len(shape)] = numpy.stack(
                numpy.unravel_index(traced[rows, 1], shape), axis=1
            )
    return indices


def runs_along(layout: Layout, axis: int, shapes: tuple[tuple[int, ...], ...]) -> list[tuple[int, int]]:
    """Returns the start and the length of each run on the line through the first element."""
    length = layout.shape[axis]
    line = numpy.zeros((length, len(layout.shape)), dtype=numpy.int64)
    line[:, axis] = numpy.arange(length)
    moves = numpy.diff(index_in_memory(trace(layout, line), shapes), axis=0)
    is_step = (moves[:, 0] == 0) & ((moves != 0).sum(axis=1) == 1) & (moves.sum(axis=1) > 0)
    if is_step.all() and (moves == moves[:1]).all():
        return [(0, length)]
    starts = [0]
    listed = moves.tolist()
    for position, move in enumerate(listed):
        if not is_step[position] or move != listed[starts[-1]]:
            starts.append(position + 1)
    return [(start, end - start) for start, end in zip(starts, [*starts[1:], length])]


def block_at(
    layout: Layout, offset: tuple[int, ...], extent: tuple[int, ...], shapes: tuple[tuple[int, ...], ...]
) -> Block:
    rank = len(offset)
    # The first element, its neighbour along each axis, the centre and the last element.
    reach = numpy.array(extent) - 1
    probes = numpy.vstack([numpy.zeros_like(reach), numpy.diag(numpy.minimum(reach, 1)), reach // 2, reach])
    found = index_in_memory(trace(layout, probes + numpy.array(offset)), shapes)
    moves = found[1 : 1 + rank] - found[0]
    if (found[:, 0] != found[0, 0]).any() or (found[0] + probes @ moves != found).any():
        raise Untraceable
    source = int(found[0, 0])
    moves = moves[:, 1 : 1 + len(shapes[source])]
    if (moves < 0).any() or ((moves != 0).sum(axis=1) > 1).any() or len(shapes[source]) == 0:
        raise Untraceable
    axes = [int(move.argmax()) if move.any() else None for move in moves]
    moving = [axis for axis in axes if axis is not None]
    if len(set(moving)) < len(moving):
        raise Untraceable
    # No step is ever taken along an axis of one element, so any axis in memory will do for it.
    last = len(shapes[source]) - 1
    chosen = tuple(min(own, last) if axis is None else axis for own, axis in enumerate(axes))
    steps = tuple(max(int(move.max()), 1) for move in moves)
    return Block(source, offset, extent, tuple(found[0, 1 : 2 + last].tolist()), chosen, steps)
