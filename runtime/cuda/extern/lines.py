"""A tensor as lines along one axis."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.sizes import Size, product
from graphc.passes.plan.indexing import linear, unflatten
from graphc.passes.plan.steps import Strided, axis
from graphc.runtime.cuda.launching import Inside
from graphc.runtime.loops.lir import Val


def count_of(x: Strided, inner: Sequence[int]) -> Size:
    """How many lines or matrices it has, apart from the `inner` axes."""
    return product(size for position, size in enumerate(x.type.shape) if position not in inner)


def start_of(inside: Inside, x: Strided, inner: Sequence[int], number: Val) -> Val:
    """The address of one of those. For a complex tensor it points to real parts, so strides count double."""
    outer = [position for position in range(x.type.rank) if position not in inner]
    line, parts = axis(0, count_of(x, inner), "line"), 1 + x.type.dtype.is_complex
    offset = linear(unflatten(line.size, [x.type.shape[k] for k in outer]), [x.strides[k] for k in outer])
    return inside.evaluator({line: number}).pointer(x.buffer, parts * (x.offset + offset))
