"""Copies between a packed box and its strided place in a payload."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._tensor import Tensor

_MEMORYVIEW_FORMATS: dict[int, Any] = {1: "B", 2: "H", 4: "I", 8: "Q"}


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def _elements(tensor: Tensor) -> memoryview:
    elements: memoryview = memoryview(tensor.data).cast(_MEMORYVIEW_FORMATS[tensor.item_size])
    return elements


class Window(NamedTuple):
    """Index `i` of `shape` is flat element `start + sum(i[k] * strides[k])` of a payload."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def fits(self, element_count: int) -> bool:
        last = self.start + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return 0 in self.shape or last < element_count

    def gather(self, payload: Tensor, box: Tensor) -> None:
        for packed, strided in self._runs():
            _elements(box)[packed] = _elements(payload)[strided]

    def scatter(self, box: Tensor, payload: Tensor) -> None:
        for packed, strided in self._runs():
            _elements(payload)[strided] = _elements(box)[packed]

    def _runs(self) -> Iterator[tuple[slice, slice]]:
        if 0 in self.shape:
            return
        axes = [(size, stride) for size, stride in zip(self.shape, self.strides) if size > 1]
        # A slice cannot have step 0, so a broadcast last axis goes one element at a time.
        length, step = axes.pop() if axes and axes[-1][1] else (1, 1)
        while axes and axes[-1][1] == length * step:
            length *= axes.pop()[0]
        for number, index in enumerate(itertools.product(*(range(size) for size, _ in axes))):
            first = self.start + sum(position * stride for position, (_, stride) in zip(index, axes))
            yield slice(number * length, (number + 1) * length), slice(first, first + length * step, step)
