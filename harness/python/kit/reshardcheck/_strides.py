"""Copies between a packed region and its strided place in a payload."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ._tensor import Tensor

_MEMORYVIEW_FORMATS: dict[int, Any] = {1: "B", 2: "H", 4: "I", 8: "Q"}
# From this many elements, one plain copy for each row is quicker than one strided copy for each column.
_LONG_ROW = 32


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def _elements(tensor: Tensor) -> memoryview:
    elements: memoryview = memoryview(tensor.data).cast(_MEMORYVIEW_FORMATS[tensor.item_size])
    return elements


class _Axis(NamedTuple):
    size: int
    packed_stride: int
    stored_stride: int


class Window(NamedTuple):
    """Index `i` of `shape` is flat element `start + sum(i[k] * strides[k])` of a payload."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> range:
        """The range of the payload from the first element of this view to its last."""
        if 0 in self.shape:
            return range(0)
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return range(self.start, self.start + reach + 1)

    def gather(self, payload: Tensor, region: Tensor) -> None:
        if region.data:
            stored, packed = _elements(payload), _elements(region)
            for packed_run, stored_run in self._runs():
                packed[packed_run] = stored[stored_run]

    def scatter(self, region: Tensor, payload: Tensor) -> None:
        if region.data:
            stored, packed = _elements(payload), _elements(region)
            for packed_run, stored_run in self._runs():
                stored[stored_run] = packed[packed_run]

    def _runs(self) -> Iterator[tuple[slice, slice]]:
        """Pairs the slices of the packed region and of the payload that hold the same elements."""
        axes = self._joined_axes()
        size, packed_step, stored_step = _take_run_axis(axes)
        starts = [(0, self.start)]
        for axis in axes:
            starts = [
                (packed + index * axis.packed_stride, stored + index * axis.stored_stride)
                for packed, stored in starts
                for index in range(axis.size)
            ]
        for packed, stored in starts:
            yield (
                slice(packed, packed + size * packed_step, packed_step),
                slice(stored, stored + size * stored_step, stored_step),
            )

    def _joined_axes(self) -> list[_Axis]:
        """Returns the axes longer than 1, joining neighbours that the payload stores back to back."""
        axes: list[_Axis] = []
        for axis in map(_Axis, self.shape, row_major(self.shape), self.strides):
            if axis.size == 1:
                continue
            if axes and axes[-1].stored_stride == axis.size * axis.stored_stride:
                axes[-1] = axis._replace(size=axes[-1].size * axis.size)
            else:
                axes.append(axis)
        return axes


def _take_run_axis(axes: list[_Axis]) -> _Axis:
    """Removes the axis that is best copied by slices. A slice cannot step by 0, as a broadcast does."""
    if axes and axes[-1].stored_stride == 1 and axes[-1].size >= _LONG_ROW:
        return axes.pop()
    longest = max((axis for axis in axes if axis.stored_stride), default=None)
    if longest is None:
        return _Axis(1, 1, 1)
    axes.remove(longest)
    return longest
