"""Where a tensor's elements lie among the bytes of a Storage, and which rearrangements need no copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.graph.types import TensorType


class Layout(NamedTuple):
    """The offset and the strides count bytes. No two elements are in one place."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def packed(dtype: DType, shape: Sequence[Any], offset: int = 0) -> Layout:
        """In row-major order, without gaps."""
        strides, step = [], dtype.itemsize
        for size in reversed(shape):
            strides.append(step)
            step *= size
        return Layout(dtype, tuple(shape), tuple(strides[::-1]), offset)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def is_packed(self) -> bool:
        wanted = Layout.packed(self.dtype, self.shape).strides
        return 0 in self.shape or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True)
        )

    @property
    def extent(self) -> range:
        """The bytes from the lowest element to the highest."""
        if 0 in self.shape:
            return range(self.offset, self.offset)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        return range(low, low + sum(map(abs, reaches)) + self.dtype.itemsize)

    def is_distinct_within(self, size: Any) -> bool:
        """Whether it surely keeps to so many bytes, and has no two elements in one place."""
        span = self.dtype.itemsize
        for stride, length in sorted((abs(s), n) for s, n in zip(self.strides, self.shape, strict=True) if n > 1):
            if stride < span:
                return False
            span += stride * (length - 1)
        return min(self.shape, default=0) >= 0 and self.extent.start >= 0 and bool(self.extent.stop <= size)

    def may_overlap(self, other: Layout) -> bool:
        return max(self.extent.start, other.extent.start) < min(self.extent.stop, other.extent.stop)

    def over(self, data: Array, start: int = 0) -> Array:
        """The elements, as a view of these bytes, the first of which is byte `start` of the Storage."""
        if type(data) is not np.ndarray and hasattr(data, "laid_out"):  # They are on a GPU.
            return cast(Array, data.laid_out(self._replace(offset=data.layout.offset + self.offset - start)))  # type: ignore[attr-defined]
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype.numpy)
        return np.ndarray(self.shape, self.dtype.numpy, data, self.offset - start, self.strides)

    def transposed(self, order: Sequence[int]) -> Layout:
        shape, strides = (tuple(part[axis] for axis in order) for part in (self.shape, self.strides))
        return Layout(self.dtype, shape, strides, self.offset)

    def sliced(self, spans: Sequence[Any]) -> Layout:
        """Each axis has a start, a length, a step, and whether those count from its end."""
        offset, strides = self.offset, []
        for (start, _, step, mirrored), size, stride in zip(spans, self.shape, self.strides, strict=True):
            offset += (size - 1 - start if mirrored else start) * stride
            strides.append((1 if step == 1 else min(step, size)) * (-stride if mirrored else stride))
        return Layout(self.dtype, tuple(span[1] for span in spans), tuple(strides), offset)

    def diagonal(self, shift: int, first: int, second: int) -> Layout:
        length = max(min(self.shape[first] - max(-shift, 0), self.shape[second] - max(shift, 0)), 0)
        rest = self.transposed([axis for axis in range(len(self.shape)) if axis not in (first, second)])
        offset = self.offset + max(-shift, 0) * self.strides[first] + max(shift, 0) * self.strides[second]
        stride = self.strides[first] + self.strides[second]
        return Layout(self.dtype, (*rest.shape, length), (*rest.strides, stride), offset)

    def reshaped(self, shape: Sequence[Any]) -> Layout | None:
        """None if it merges axes whose elements are not evenly spaced."""
        if 0 in self.shape:
            return Layout.packed(self.dtype, shape, self.offset)
        try:
            return self._reshaped(shape)
        except TypeError:  # Under `to_static` a size may be free, and then only the plain cases can be told.
            if self.is_packed:
                return Layout.packed(self.dtype, shape, self.offset)
            if [size for size in shape if size != 1] != [size for size in self.shape if size != 1]:
                raise
        strides = (stride for size, stride in zip(self.shape, self.strides, strict=True) if size != 1)
        return Layout(self.dtype, tuple(shape), tuple(0 if size == 1 else next(strides) for size in shape), self.offset)

    def _reshaped(self, shape: Sequence[Any]) -> Layout | None:
        axes = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size != 1]
        strides, room, step = [], 1, self.dtype.itemsize  # So many evenly spaced elements are left, so far apart.
        for size in reversed(shape):
            while room % size:
                length, stride = axes.pop()
                if room == 1:
                    step = stride
                elif stride != step * room:
                    return None
                room *= length
            strides.append(step)
            room, step = room // size, step * size
        return Layout(self.dtype, tuple(shape), tuple(strides[::-1]), self.offset)

    def reinterpreted(self, dtype: DType) -> Layout | None:
        """The same bytes as other elements. None if those would have gaps or be out of line, or are bools."""
        width, own = dtype.itemsize, self.dtype.itemsize
        if DType.bool in (dtype, self.dtype) and dtype is not self.dtype:  # Only two bytes are valid as a bool.
            return None
        if width == own:
            return self._replace(dtype=dtype)
        if self.strides[-1] != own or any(step % width for step in (self.offset, *self.strides[:-1])):
            return None
        return Layout(
            dtype, (*self.shape[:-1], self.shape[-1] * own // width), (*self.strides[:-1], width), self.offset
        )

    def parts(self) -> Layout:
        """The real and imaginary parts of complex elements, along a new last axis."""
        real = self.dtype.real
        return Layout(real, (*self.shape, 2), (*self.strides, real.itemsize), self.offset)

    def paired(self) -> Layout | None:
        """The inverse of `parts`."""
        if self.strides[-1] != self.dtype.itemsize or self.dtype.complex.itemsize != 2 * self.dtype.itemsize:
            return None
        return Layout(self.dtype.complex, self.shape[:-1], self.strides[:-1], self.offset)
