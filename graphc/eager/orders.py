"""How arrays lie in memory. A kernel takes and gives any order of the axes, so that no transposition is copied."""

from __future__ import annotations

import functools
from typing import NamedTuple, cast

import numpy as np

from graphc.graph.dtypes import Array
from graphc.tracing.device_arrays import DeviceArray


class Order(NamedTuple):
    axes: tuple[int, ...]  # From the outermost in memory to the innermost. Those of size 1 keep their places.
    repeated: tuple[int, ...] = ()  # The axes along which the array is broadcast.
    has_gaps: bool = False

    @staticmethod
    @functools.cache
    def row_major(rank: int) -> Order:
        return Order(tuple(range(rank)))

    @staticmethod
    def of(array: Array) -> Order:
        if array.flags.c_contiguous:
            return Order.row_major(array.ndim)
        return _order_of(array.shape, array.strides, array.itemsize)

    @property
    def is_plain(self) -> bool:
        return self == Order.row_major(len(self.axes))

    @property
    def inverse(self) -> tuple[int, ...]:
        return tuple(map(self.axes.index, range(len(self.axes))))

    def fitted(self, shape: tuple[object, ...]) -> Order:
        """The same order of the axes, for a whole array of this shape."""
        if 1 not in shape and not self.repeated and not self.has_gaps:
            return self
        long = iter([axis for axis in self.axes if shape[axis] != 1])
        return Order(tuple(axis if size == 1 else next(long) for axis, size in enumerate(shape)))

    def stored(self, array: Array) -> Array:
        """The elements as a kernel takes them: row-major, if the array has this order."""
        if isinstance(array, DeviceArray):  # The run packs it, if it has gaps.
            shape = tuple(1 if axis in self.repeated else size for axis, size in enumerate(array.shape))
            return cast(Array, array.laid_out(array.layout._replace(shape=shape).transposed(self.axes)))
        if self.repeated:
            array = array[tuple(slice(1 if axis in self.repeated else None) for axis in range(array.ndim))]
        array = array.transpose(self.axes)
        return np.ascontiguousarray(array) if self.has_gaps else array

    def imposed(self, array: Array) -> Array:
        return np.asarray(array.transpose(self.axes), order="C").transpose(self.inverse)


@functools.lru_cache(maxsize=256)
def _order_of(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> Order:
    repeated = tuple(axis for axis, size in enumerate(shape) if size > 1 and strides[axis] == 0)
    shape = tuple(1 if axis in repeated else size for axis, size in enumerate(shape))
    axes = Order(tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))).fitted(shape).axes
    step, has_gaps = itemsize, False
    for axis in reversed(axes):
        step, has_gaps = step * shape[axis], has_gaps or (shape[axis] > 1 and strides[axis] != step)
    return Order(axes, repeated, has_gaps)
