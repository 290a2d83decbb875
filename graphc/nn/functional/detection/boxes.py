"""Boxes' coordinates, their overlaps, and the images that they belong to."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.graph.sizes import Size
from graphc.nn.functional.detection.polygons import polygon_overlap
from graphc.nn.functional.support import require_rank, shaped
from graphc.ops.manipulation.positions import histogram, run_numbers
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor

_POLYGONS = (8, 16, 24, 32)  # Their numbers of coordinates.


def as_boxes(boxes: Tensor, rank: int, what: str, polygons: bool = False) -> Tensor:
    require_rank(floating(boxes, what), rank, what)
    width = boxes.sizes[-1] if polygons and boxes.sizes[-1] in _POLYGONS else 4
    return widen(shaped(boxes, (*boxes.sizes[:-1], width), what))


def columns(boxes: Tensor) -> list[Tensor]:
    return core.unbind(boxes, boxes.ndim - 1)


def from_columns(parts: Sequence[Tensor]) -> Tensor:
    return core.stack(*parts, axis=parts[0].ndim)


def around(x: Tensor, y: Tensor, width: Tensor, height: Tensor) -> list[Tensor]:
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def area(box: Sequence[Tensor], offset: int) -> Tensor:
    """`offset` is 1 where the last row and column belong to a box. One that is inside out has no area."""
    width, height = box[2] - box[0], box[3] - box[1]
    return select(minimum(width, height) < 0, 0, (width + offset) * (height + offset))


def overlap(a: Sequence[Tensor], b: Sequence[Tensor], offset: int = 0) -> Tensor:
    """The intersection over the union, of two boxes or two polygons."""
    if len(a) in _POLYGONS:
        return polygon_overlap(a, b)
    shared = area([*map(maximum, a[:2], b[:2]), *map(minimum, a[2:], b[2:])], offset)
    return select(shared > 0, shared / (area(a, offset) + area(b, offset) - shared), 0)


def as_counts(counts: Tensor, total: Size, what: str) -> Tensor:
    """The numbers of consecutive boxes that each image has, which must add up to `total`."""
    if not isinstance(counts, Tensor) or not counts.dtype.is_integer:
        raise located(DTypeError, f"{what} must be an integer tensor with each image's number of boxes, not {counts!r}")
    if counts.ndim > 1 and counts.count != counts.sizes[0]:
        raise located(ShapeError, f"{what} must be a vector, but it is {counts.type}")
    counts = core.cast(core.reshape(counts, [counts.count]), DType.int64)
    found, least = core.reduce(counts, "add"), core.reduce(counts, "min")
    counts = core.check(counts, least < 0, "value", what + " has the negative count {}", least)
    return core.check(counts, found != total, "value", what + " adds up to {}, but there are {} boxes", found, total)


def owners(counts: Tensor, total: Size) -> Tensor:
    """The run that each of `total` elements is in, for runs of these lengths."""
    return run_numbers(core.cumulate(counts, "add", 0), length=total)


def starts(counts: Tensor) -> Tensor:
    return core.cumulate(counts, "add", 0) - counts


def boxes_by_image(images: Tensor, count: Size) -> Tensor:
    return core.cast(histogram(images, count), DType.int32)
