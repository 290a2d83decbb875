"""Pooling the features under each box into a grid of bins.

Boxes differ in how many points a bin reads. All boxes' points make one list, so a large box costs the others nothing.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.sizes import Size
from graphc.nn.functional.deformable import either_side
from graphc.nn.functional.detection.boxes import as_boxes, as_counts, columns, owners, starts
from graphc.nn.functional.support import along, require_rank
from graphc.ops import math as ops
from graphc.ops.api import as_int, at_most, public
from graphc.ops.manipulation.positions import unravel_index
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

Bins = tuple[int, int]


def _arguments(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, size: int | Sequence[int]
) -> tuple[Tensor, Tensor, Tensor, Bins]:
    """The features, the boxes, each one's image, and the grid."""
    require_rank(floating(x), 4)
    x, bins = widen(x), [as_int(n, "output_size") for n in (size if isinstance(size, Sequence) else [size] * 2)]
    if len(bins) != 2 or min(bins) < 1:
        raise located(ArgumentError, f"output_size must be one positive integer or two, not {size}")
    boxes = core.cast(core.detach(as_boxes(boxes, 2, "boxes")), x.dtype)
    counts = as_counts(boxes_num, boxes.sizes[0], "boxes_num")
    counts = at_most(counts, counts.count, x.sizes[0], "boxes_num is for {} images, but x has {}")
    return x, boxes, owners(counts, boxes.sizes[0]), (bins[0], bins[1])


def _points(tall: Tensor, wide: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For boxes whose bins read so many rows and columns: each point's box, and its row and column in every bin."""
    counts = tall * wide
    total = as_size(core.reduce(counts, "add"))
    box = owners(counts, total)
    place, width = core.iota(total) - core.gather(starts(counts), box), core.gather(wide, box)
    return box, place // width, place % width


def _whole(x: Tensor, most: Size) -> Tensor:
    """Within [0, most], where NaN is 0."""
    return core.cast(select(x > 0, minimum(x, most), 0), DType.int64)


def _combined(terms: Tensor, box: Tensor, count: Size, mode: str, start: float | Size) -> Tensor:
    return core.scatter(core.full((count, *terms.sizes[1:]), start, terms.dtype), terms, box, mode=mode)


def aligned_bins(
    x: Tensor, boxes: Tensor, images: Tensor, bins: Bins, scale: float, ratio: int, centred: bool, mode: str = "add"
) -> Tensor:
    """The mean of each bin's bilinear samples, or in the mode "max" the largest term of any."""
    left, top, right, bottom = columns(boxes * scale - 0.5 * centred)
    extents = [
        (side if centred else maximum(side, 1)) / n for side, n in zip((bottom - top, right - left), bins, strict=True)
    ]
    counts = [
        core.full(side.sizes, ratio, DType.int64) if ratio > 0 else _whole(ops.ceil(side), 2**20) for side in extents
    ]
    box, *points = _points(*counts)
    places = []
    for start, extent, count, point, n in zip((top, left), extents, counts, points, bins, strict=True):
        start, extent, count = (core.cast(core.gather(v, box), x.dtype)[:, None] for v in (start, extent, count))
        steps = core.cast(core.iota(n), x.dtype)
        places.append(start + steps * extent + (core.cast(point, x.dtype)[:, None] + 0.5) * extent / count)
    return _pool_samples(x, box, core.gather(images, box), places[0], places[1], counts[0] * counts[1], mode=mode)


@composite("pool_samples")
def _pool_samples(
    x: Tensor, box: Tensor, image: Tensor, rows: Tensor, columns: Tensor, counts: Tensor, *, mode: str
) -> Tensor:
    sides = []
    for at, size in ((rows[:, :, None], x.sizes[2]), (columns[:, None], x.sizes[3])):
        is_near = (at >= -1) & (at <= size)
        around = either_side(select(is_near, minimum(maximum(at, 0), size - 1), 0), size)
        sides.append([(place, select(is_near, share, 0)) for place, share in around])
    pixels = core.move_axes(x, [1], [3])
    a, b, c, d = (
        core.gather(pixels, along(image, 0, 3), row, column) * (down * across)[..., None]
        for (row, down), (column, across) in itertools.product(*sides)
    )
    counts = along(counts, 0, 4)
    if mode == "add":
        pooled = _combined(a + b + c + d, box, counts.sizes[0], mode, 0) / core.cast(maximum(counts, 1), x.dtype)
    else:
        largest = _combined(maximum(maximum(a, b), maximum(c, d)), box, counts.sizes[0], mode, -math.inf)
        pooled = select(counts > 0, largest, 0)
    return core.move_axes(pooled, [3], [1])


@public()
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
) -> Tensor:
    """[box, channel, *output_size]: the mean of bilinear samples in each bin. Each image has `boxes_num` of the boxes.

    A bin has `sampling_ratio` samples each way, or about one a pixel. With `aligned`, pixels' middles are at halves.
    """
    return core.cast(
        aligned_bins(*_arguments(x, boxes, boxes_num, output_size), spatial_scale, sampling_ratio, aligned), x.dtype
    )


def _rounded(x: Tensor) -> Tensor:
    """Halves go away from zero."""
    return ops.trunc(x + select(x < 0, core.scalar(-0.5, x.dtype), 0.5))


def _edges(extent: Tensor, bins: int) -> Tensor:
    return core.cast(core.iota(bins + 1), extent.dtype) * (extent / bins)[:, None]


def _pixels(x: Tensor, spans: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For [box, bin] bounds of rows and of columns: each point's box, and its [point, bin, bin] pixel if it has one."""
    bounds = [(_whole(low, size), _whole(high, size)) for (low, high), size in zip(spans, x.sizes[2:], strict=True)]
    box, *points = _points(*(maximum(core.reduce(high - low, "max", [1]), 0) for low, high in bounds))
    places = [core.gather(low, box) + point[:, None] for (low, _), point in zip(bounds, points, strict=True)]
    down, across = (place < core.gather(high, box) for (_, high), place in zip(bounds, places, strict=True))
    return box, places[0][:, :, None], places[1][:, None], down[:, :, None] & across[:, None]


@public()
def roi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: int | Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    """[box, channel, *output_size]: the largest pixel of each bin. Each image has `boxes_num` of the boxes."""
    features, boxes, images, bins = _arguments(x, boxes, boxes_num, output_size)
    left, top, right, bottom = columns(_rounded(boxes * spatial_scale))
    spans = []
    for start, end, count in zip((top, left), (bottom, right), bins, strict=True):
        edges = _edges(maximum(end - start + 1, 1), count)
        spans.append((ops.floor(edges[:, :-1]) + start[:, None], ops.ceil(edges[:, 1:]) + start[:, None]))
    winners = _largest_pixels(core.detach(features), images, *_pixels(features, spans))
    channels = core.positions(winners.sizes, 1)
    found = core.gather(features, along(images, 0, 4), channels, *unravel_index(winners, features.sizes[2:]))
    return core.cast(select(winners < features.sizes[2] * features.sizes[3], found, 0), x.dtype)


@composite("largest_pixels")
def _largest_pixels(x: Tensor, images: Tensor, box: Tensor, rows: Tensor, columns: Tensor, inside: Tensor) -> Tensor:
    """The offset in its plane of each bin's first largest pixel, which alone gets a gradient, or the plane's size."""
    values = core.gather(core.move_axes(x, [1], [3]), along(core.gather(images, box), 0, 3), rows, columns)
    inside, count, none = inside[..., None], images.sizes[0], x.sizes[2] * x.sizes[3]
    largest = core.gather(_combined(select(inside, values, -math.inf), box, count, "max", -math.inf), box)
    offsets = select(
        inside & ((values == largest) | (values != values)), (rows * x.sizes[3] + columns)[..., None], none
    )
    return core.move_axes(_combined(offsets, box, count, "min", none), [3], [1])


@public()
def psroi_pool(
    x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: int | Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    """The mean of each bin, from channels of its own: those of `x` are [channel, *output_size], flattened."""
    features, boxes, images, bins = _arguments(x, boxes, boxes_num, output_size)
    batch, channels, *plane = features.sizes
    if isinstance(channels, int) and channels % math.prod(bins):
        raise located(ShapeError, f"the {channels} channels of x must be a multiple of the {bins[0]} by {bins[1]} bins")
    left, top, right, bottom = columns(_rounded(boxes))
    spans = []
    for start, end, count in zip((top, left), (bottom, right), bins, strict=True):
        start, end = start * spatial_scale, (end + 1) * spatial_scale
        edges = _edges(maximum(end - start, 0.1), count) + start[:, None]
        spans.append((ops.floor(edges[:, :-1]), ops.ceil(edges[:, 1:])))
    box, *pixel, inside = _pixels(features, spans)
    planes = core.move_axes(core.reshape(features, (batch, channels // math.prod(bins), *bins, *plane)), [1], [5])
    image, bin_ = along(core.gather(images, box), 0, 3), (core.positions(inside.sizes, axis) for axis in (1, 2))
    terms = select(inside[..., None], core.gather(planes, image, *bin_, *pixel), 0)
    total, pixels = (
        _combined(part, box, images.sizes[0], "add", 0) for part in (terms, core.cast(inside[..., None], terms.dtype))
    )
    return core.cast(core.move_axes(total / maximum(pixels, 1), [3], [1]), x.dtype)
