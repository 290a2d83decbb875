"""Which entries of a sparse image each sliding window holds."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, located
from graphc.graph.sizes import Shape
from graphc.nn.functional.support import one_of
from graphc.nn.functional.windows import FORMATS, Padding, count_windows, read_padding, span
from graphc.ops.manipulation.ordering import searchsorted
from graphc.ops.manipulation.positions import ravel_index, true_positions, unravel_index
from graphc.sparse.entries import Entries, distinct
from graphc.sparse.tensor import SparseTensor, require_sparse
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.tensor import Tensor


def pixels_of(x: SparseTensor, rank: int, data_format: str) -> Entries:
    """The distinct entries of a batch of images with `rank` spatial axes, each a vector of channels."""
    require_sparse(x)
    one_of(data_format, FORMATS[rank][1:], "data_format")
    if (x.sparse_dim(), x.dense_dim()) != (rank + 1, 1):
        found = f"the shape {x.shape} with {x.sparse_dim()} sparse axes"
        raise located(ShapeError, f"takes {data_format} in which only the channels are dense, not {found}")
    return x.entries().coalesce()


class Sliding(NamedTuple):
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Shape
    counts: Shape  # Of windows, along each spatial axis.

    @staticmethod
    def over(
        x: Entries,
        kernel: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
        padding: Padding,
        ceil_mode: bool = False,
    ) -> Sliding:
        spans, sizes = list(map(span, kernel, dilations)), x.shape[1:-1]
        before, after = read_padding(padding, sizes, spans, strides, channel_last=True)
        padded = [size + start + end for size, start, end in zip(sizes, before, after, strict=True)]
        _, counts = count_windows(core.scalar(0, DType.int64), padded, spans, strides, ceil_mode)
        return Sliding(kernel, strides, dilations, before, counts)

    @staticmethod
    def centred(x: Entries, kernel: Sequence[int], dilations: Sequence[int]) -> Sliding:
        """A window about each pixel."""
        before = tuple(extent // 2 for extent in map(span, kernel, dilations))
        return Sliding(kernel, [1] * len(kernel), dilations, before, x.shape[1:-1])

    def _offsets(self) -> list[Tensor]:
        """For each spatial axis, how far each tap lies from its window's place, as a row."""
        taps = unravel_index(core.iota(math.prod(self.kernel)), self.kernel)
        return [(tap * step - start)[None] for tap, step, start in zip(taps, self.dilations, self.before, strict=True)]

    def occupied(self, x: Entries) -> list[Tensor]:
        """The coordinates of the windows that hold an entry, in row-major order."""
        scaled = [index[:, None] - offset for index, offset in zip(x.indices[1:], self._offsets(), strict=True)]
        fits = [
            (place >= 0) & (place % stride == 0) & (place // stride < count)
            for place, stride, count in zip(scaled, self.strides, self.counts, strict=True)
        ]
        pairs = unravel_index(true_positions(functools.reduce(operator.and_, fits)), fits[0].sizes)
        places = [core.gather(place, *pairs) // stride for place, stride in zip(scaled, self.strides, strict=True)]
        return distinct([core.gather(x.indices[0], pairs[0]), *places], (x.shape[0], *self.counts))[0]

    def contents(self, x: Entries, windows: Sequence[Tensor], fill: float) -> Tensor:
        """[window, tap, channel], with `fill` where there is no entry."""
        places = [
            window[:, None] * stride + offset
            for window, stride, offset in zip(windows[1:], self.strides, self._offsets(), strict=True)
        ]
        inside = [(place >= 0) & (place < size) for place, size in zip(places, x.shape[1:-1], strict=True)]
        keys, wanted = (ravel_index(each, x.shape[:-1]) for each in (x.indices, [windows[0][:, None], *places]))
        count, rows = keys.sizes[0], searchsorted(keys, wanted)
        is_there = core.gather(core.pad_axis(keys, 0, 0, count + 1), rows) == wanted
        rows = select(functools.reduce(operator.and_, inside, is_there), rows, core.scalar(count, DType.int64))
        absent = core.full((1, x.shape[-1]), fill, x.values.dtype)
        return core.gather(core.concat([x.values, absent], 0), rows)
