"""A list of tensors whose length or indices show only at run time, packed into one tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.sizes import Size
from graphc.ops.api import as_axis, checked_index
from graphc.ops.manipulation.arguments import Integer, as_operand, at_least_1d
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum
from graphc.tracing.folding import size_vector
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


@dataclass(frozen=True)
class Packed:
    rows: Tensor  # The elements, joined along their first axis.
    bounds: Tensor  # Where each starts, and where the last ends.
    rank: int  # Of an element. One of rank 0 is one row.
    height: Size | None = None  # The first size of every element, if that is known.

    @staticmethod
    def of(array: Packed | Sequence[Tensor]) -> Packed:
        if isinstance(array, Packed):
            return array
        if len({x.ndim for x in array}) != 1:
            raise located(UnsupportedError, "an array whose index or length is computed needs elements of one rank")
        parts = [at_least_1d(x) for x in array]
        bounds = itertools.accumulate((part.sizes[0] for part in parts), initial=0)
        return Packed(core.concat(parts, 0), size_vector(list(bounds)), array[0].ndim)

    @property
    def length(self) -> Size:
        return self.bounds.sizes[0] - 1

    @property
    def heights(self) -> Tensor:
        return core.slice_axis(self.bounds, 0, 1, self.length) - core.slice_axis(self.bounds, 0, 0, self.length)

    def _bound(self, position: Tensor) -> Size:
        return as_size(core.gather(self.bounds, position))

    def item(self, position: Integer) -> Tensor:
        at = checked_index(as_operand(position), self.length)
        if self.rank == 0:
            return core.gather(self.rows, at)
        start = self._bound(at)
        return core.slice_axis(self.rows, 0, start, self._bound(at + 1) - start if self.height is None else self.height)

    def part(self, start: Tensor, stop: Tensor) -> Packed:
        first, count = as_size(start), as_size(stop - start)
        rows = core.slice_axis(self.rows, 0, offset := self._bound(start), self._bound(stop) - offset)
        return Packed(rows, core.slice_axis(self.bounds, 0, first, count + 1) - offset, self.rank)

    def __add__(self, other: Packed) -> Packed:
        later = core.slice_axis(other.bounds, 0, 1, other.length) + self.rows.sizes[0]
        return Packed(core.concat([self.rows, other.rows], 0), core.concat([self.bounds, later], 0), self.rank)

    def written(self, position: Integer, x: Tensor) -> Packed:
        """The array with `x` at a position, which may be its length."""
        if x.ndim != self.rank:
            raise located(UnsupportedError, f"an array of elements of rank {self.rank} cannot take {x.type}")
        if not isinstance(position, Tensor) and position == self.length:
            return self + Packed.of([x])
        at, end = checked_index(as_operand(position), self.length + 1, negative=False), as_operand(self.length)
        new, rest, start = at_least_1d(x), self.part(minimum(at + 1, end), end), self._bound(at)
        # One `concat` that starts with the old rows is what a loop can do in place.
        rows = core.concat([core.slice_axis(self.rows, 0, 0, start), new, rest.rows], 0)
        earlier = core.slice_axis(self.bounds, 0, 0, as_size(at + 1))
        return Packed(rows, core.concat([earlier, rest.bounds + (start + new.sizes[0])], 0), self.rank)

    def stacked(self, axis: int) -> Tensor:
        axis, rows, height = as_axis(axis, self.rank + 1), self.rows, self.height
        if self.rank == 0:
            return rows
        if height is None:
            tallest = core.reduce(core.pad_axis(self.heights, 0, 0, self.length + 1), "max")
            is_ragged = core.reduce(core.cast(self.heights != tallest, DType.int64), "add") > 0
            rows = core.check(rows, is_ragged, "shape", "the array's elements differ in their first size")
            height = as_size(tallest)
        return core.move_axes(core.reshape(rows, (self.length, height, *rows.sizes[1:])), [0], [axis])

    def concatenated(self, axis: int | Tensor) -> Tensor:
        if (axis := as_axis(axis, self.rank)) == 0:
            return self.rows
        sizes = (stacked := self.stacked(axis)).sizes
        return core.reshape(stacked, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])


def packed_form(tensors: object) -> Packed | None:
    """Of a Program's tensor array that is no longer a list."""
    return getattr(tensors, "packed", None)
