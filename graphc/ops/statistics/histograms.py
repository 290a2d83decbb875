"""Counting samples in bins, along one axis or several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Size, product
from graphc.ops.api import as_int, public
from graphc.ops.manipulation import searchsorted
from graphc.ops.manipulation.arguments import as_fill, flat, with_shape
from graphc.ops.math import linspace
from graphc.ops.math.common import as_scalar
from graphc.ops.statistics.differences import diff
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum, select
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor


def _bin_count(bins: Any) -> int:
    if not hasattr(bins, "__index__") or (count := as_int(bins, "bins")) < 1:
        raise located(ArgumentError, f"the number of bins must be a positive integer, not {bins!r}")
    return count


def _samples(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        raise located(DTypeError, f"takes real samples, not {x.dtype.label}")
    return core.detach(widen(flat(x)) if x.dtype.is_float else core.cast(flat(x), DType.float64))


def _span(samples: Tensor, ends: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """These ends, or those of the samples that are not NaN. Equal ones move apart by `margin` each."""
    if ends is None:
        low = core.reduce(select(samples == samples, samples, math.inf), "min")
        high = core.reduce(select(samples == samples, samples, -math.inf), "max")
        low, high = (select(low > high, 0, end) for end in (low, high))
    else:
        low, high = (as_scalar(end, samples.dtype, "an end of the range") for end in ends)
    failed = ~((low <= high) & (high - low < math.inf))
    low = core.check(low, failed, "value", "the range must be finite and ascend, but it is from {} to {}", low, high)
    return select(low == high, low - margin, low), select(low == high, high + margin, high)


def _totals(bins: Tensor, inside: Tensor, count: Size, weights: Tensor | None) -> Tensor:
    amounts = core.full(bins.sizes, 1, DType.int64) if weights is None else core.cast(flat(weights), DType.float64)
    return core.scatter(
        core.full([count], 0, amounts.dtype), select(inside, amounts, 0), select(inside, bins, 0), mode="add"
    )


def _shares(totals: Tensor) -> Tensor:
    return core.cast(totals, DType.float64) / core.cast(core.reduce(totals, "add"), DType.float64)


@public(method=True)
def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
) -> Tensor:
    """How many elements lie in each of `bins` equal bins from `min` to `max`, or over all if those are equal.

    The sums of `weight`, and the `density`, whose integral is 1, are float32. NaN is in no bin.
    """
    samples, count = _samples(input), _bin_count(bins)
    low, high = _span(samples, None if min == max else (min, max), 1)
    places = minimum(core.cast((samples - low) * count / (high - low), DType.int64), count - 1)
    weight = None if weight is None else with_shape(weight, input.sizes, "weight")
    totals = _totals(places, (samples >= low) & (samples <= high), count, weight)
    totals = _shares(totals) * count / core.cast(high - low, DType.float64) if density else totals
    return core.cast(totals, DType.float32) if totals.dtype.is_float else totals


@public(method=True)
def histogram_bin_edges(input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0) -> Tensor:
    """The `bins + 1` edges of equal bins from `min` to `max`, or over all elements if both are 0."""
    return linspace(*_span(_samples(input), None if min == max == 0 else (min, max), 0.5), _bin_count(bins) + 1)


def _edges(samples: Tensor, bins: Any, ends: Sequence[float] | None) -> Tensor:
    if not isinstance(bins, Sequence) and not getattr(bins, "ndim", 0):
        return linspace(*_span(samples, ends, 0.5), _bin_count(bins) + 1, samples.dtype)
    edges = core.detach(as_fill(bins, samples.dtype))
    if edges.ndim != 1 or edges.sizes[0] in (0, 1):
        raise located(ShapeError, f"the edges of an axis must be a vector of two or more, not {edges.type}")
    return core.check(edges, core.reduce(~(diff(edges) >= 0), "max"), "value", "the edges of the bins must ascend")


@public(method=True)
def histogramdd(
    x: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor] = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of the points whose coordinates lie along the last axis, and the edges for each coordinate.

    `bins` gives a number of bins, or for each coordinate a number or the edges. `ranges` has two ends for each.
    """
    if floating(x).ndim < 2 or not isinstance(rank := x.sizes[-1], int) or not rank:
        raise located(ShapeError, f"takes points along a last axis of known size, not {x.type}")
    bins = bins if isinstance(bins, Sequence) else [bins] * rank
    if len(bins) != rank or (ranges is not None and len(ranges) != 2 * rank):
        raise located(ArgumentError, f"{rank} coordinates need {rank} entries in bins and {2 * rank} in ranges")
    weights = None if weights is None else with_shape(weights, x.sizes[:-1], "weights")
    place, inside, all_edges = core.scalar(0, DType.int64), core.scalar(True, DType.bool), []
    for axis, samples in enumerate(map(_samples, core.unbind(x, x.ndim - 1))):
        all_edges.append(
            edges := _edges(samples, bins[axis], None if ranges is None else ranges[2 * axis : 2 * axis + 2])
        )
        count = edges.sizes[0] - 1
        place = place * count + minimum(searchsorted(edges, samples, right=True), count) - 1
        inside = (
            inside & (samples >= core.slice_axis(edges, 0, 0, 1)) & (samples <= core.slice_axis(edges, 0, count, 1))
        )
    shape = [edges.sizes[0] - 1 for edges in all_edges]
    totals = core.reshape(_totals(place, inside, product(shape), weights), shape)
    if density:
        widths = (core.insert_axes(diff(edges), range(1, rank - axis)) for axis, edges in enumerate(all_edges))
        totals = _shares(totals) / math.prod(core.cast(width, DType.float64) for width in widths)
    return core.cast(totals, x.dtype), [core.cast(edges, x.dtype) for edges in all_edges]
