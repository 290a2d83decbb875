"""A sparse tensor as a plain list of coordinates and values: the form that every sparse op works on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Shape, Size, product
from graphc.ops.manipulation.counting import group_equal
from graphc.ops.manipulation.joining import stack
from graphc.ops.manipulation.positions import ravel_index, true_places, unravel_index
from graphc.ops.manipulation.scattering import combine_at
from graphc.tracing import core
from graphc.tracing.tensor import Tensor


def add_up(values: Tensor, indices: Sequence[Tensor], leading: Sequence[Size]) -> Tensor:
    """A dense tensor that holds, at each position of its `leading` sizes, the sum of the values that point there."""
    wide = DType.float32 if values.dtype.is_half else values.dtype
    zeros = core.full((*leading, *values.sizes[1:]), 0, wide)
    return core.cast(combine_at(zeros, core.cast(values, wide), *indices, mode="add"), values.dtype)


def distinct(indices: Sequence[Tensor], shape: Shape) -> tuple[list[Tensor], Tensor]:
    """The distinct coordinates in row-major order, and which of them each given one is."""
    positions = product(shape[: len(indices)])
    one_key = isinstance(positions, int) and positions < 2**63
    first, numbers = group_equal(ravel_index(indices, shape[: len(indices)]) if one_key else stack(indices, 1))
    return [core.gather(index, first) for index in indices], numbers


class Entries(NamedTuple):
    """Entry `i` has the coordinates `indices[axis][i]` on the leading axes, and fills the others with `values[i]`.

    Entries with equal coordinates add up. They are `coalesced` if they are known to be distinct and in row-major order.
    """

    indices: list[Tensor]
    values: Tensor
    shape: Shape
    coalesced: bool = False

    @staticmethod
    def of_dense(x: Tensor, sparse_dim: int) -> Entries:
        stored = core.reduce(core.detach(x) != 0, "max", range(sparse_dim, x.ndim))
        indices = true_places(stored)
        return Entries(indices, core.gather(x, *indices), x.sizes, coalesced=True)

    def to_dense(self) -> Tensor:
        return add_up(self.values, self.indices, self.shape[: len(self.indices)])

    def taken(self, positions: Tensor) -> Entries:
        """The entries at these positions of the list."""
        indices = [core.gather(index, positions) for index in self.indices]
        return Entries(indices, core.gather(self.values, positions), self.shape)

    def coalesce(self) -> Entries:
        if self.coalesced:
            return self
        indices, numbers = distinct(self.indices, self.shape)
        return Entries(indices, add_up(self.values, [numbers], indices[0].sizes), self.shape, coalesced=True)

    def spread(self, sparse_dim: int) -> Entries:
        """The same tensor with at least `sparse_dim` axes that have coordinates."""
        opened = self.values.sizes[: 1 + sparse_dim - len(self.indices)]
        if sparse_dim <= len(self.indices):
            return self
        owners, *inner = unravel_index(core.iota(product(opened)), opened)
        values = core.reshape(self.values, (product(opened), *self.shape[sparse_dim:]))
        return self._replace(indices=[core.gather(index, owners) for index in self.indices] + inner, values=values)


def aligned(x: Entries, y: Entries) -> tuple[Entries, Entries, Tensor]:
    """Two tensors of one shape on the union of their coordinates, and where in it each entry of `x` is."""
    x, y = x.spread(len(y.indices)), y.spread(len(x.indices))
    indices, numbers = distinct([core.concat(pair, 0) for pair in zip(x.indices, y.indices, strict=True)], x.shape)
    count = x.values.sizes[0]
    places = core.slice_axis(numbers, 0, 0, count), core.slice_axis(numbers, 0, count, y.values.sizes[0])
    first, second = (
        Entries(indices, add_up(part.values, [place], indices[0].sizes), x.shape, coalesced=True)
        for part, place in zip((x, y), places, strict=True)
    )
    return first, second, places[0]
