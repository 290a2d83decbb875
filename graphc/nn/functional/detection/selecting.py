"""Choosing a detector's results among boxes that overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.nn.functional.detection.boxes import as_boxes, as_counts, boxes_by_image, starts
from graphc.nn.functional.detection.suppression import best_first, decays, shrinking, survivors
from graphc.nn.functional.support import require_rank, shaped
from graphc.ops.api import public
from graphc.ops.manipulation import argsort
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.ops.manipulation.positions import true_places, true_positions, unravel_index
from graphc.ops.math import to_tensor
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum
from graphc.tracing.precision import floating, widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


@public()
def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | Tensor | None = None,
    top_k: int | None = None,
) -> Tensor:
    """The positions of the boxes that overlap no better one that is kept by more than `iou_threshold`, best first.

    Without `scores`, earlier boxes are better. With `category_idxs`, boxes compete only within each of `categories`.
    """
    boxes = as_boxes(boxes, 2, "boxes")
    count = boxes.sizes[0]
    order = core.iota(count) if scores is None else argsort(shaped(scores, [count], "scores"), descending=True)
    places, eligible = core.positions((1, count), 1), core.full((1, count), True, DType.bool)
    if category_idxs is not None:
        if categories is None:
            raise located(ArgumentError, "category_idxs needs categories, the list of those to keep")
        kinds = core.gather(shaped(category_idxs, [count], "category_idxs"), order)
        is_member = to_tensor(categories, kinds.dtype).reshape([-1, 1]) == kinds
        places, eligible = best_first(core.full(is_member.sizes, 0, DType.float32), is_member)
    most = count if top_k is None else top_k
    kept = survivors(
        core.gather(boxes, core.gather(order, places)), eligible, most, shrinking(iou_threshold, 1, boxes.dtype)
    )
    kept = core.scatter(core.full([count], False, DType.bool), kept, places, mode="max")
    return core.gather(order, true_positions(kept))[:top_k]


class _Candidates(NamedTuple):
    """A row for each image and class, with its best boxes first."""

    boxes: Tensor
    scores: Tensor
    numbers: Tensor  # Each box's position among those of all images.
    eligible: Tensor


def _candidates(
    boxes: Tensor, scores: Tensor, numbers: Tensor, eligible: Tensor, background: int, most: int
) -> _Candidates:
    """From a list of boxes, and the rest as [image, class, box]."""
    rows = scores.sizes[0] * scores.sizes[1], scores.sizes[2]
    eligible = eligible & (core.positions(scores.sizes, 1) != background)
    scores, numbers, eligible = (
        core.reshape(core.broadcast(x, scores.sizes), rows) for x in (scores, numbers, eligible)
    )
    places, eligible = best_first(scores, eligible, most)
    numbers = pick_along_axis(numbers, places, axis=1)
    return _Candidates(core.gather(boxes, numbers), pick_along_axis(scores, places, axis=1), numbers, eligible)


def _shared_boxes(bboxes: Tensor, scores: Tensor, polygons: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    bboxes = core.detach(as_boxes(bboxes, 3, "bboxes", polygons))
    require_rank(floating(scores, "scores"), 3, "scores")
    images, count, width = bboxes.sizes
    scores = widen(core.detach(shaped(scores, (images, scores.sizes[1], count), "scores")))
    return (
        core.reshape(bboxes, (images * count, width)),
        scores,
        core.reshape(core.iota(images * count), (images, 1, count)),
    )


def _best_of_each_image(found: _Candidates, scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The row and the column of each result."""
    (images, classes, _), length = scores.sizes, found.scores.sizes[1]
    scores, eligible = (core.reshape(x, (images, classes * length)) for x in (found.scores, found.eligible))
    places, real = best_first(scores, eligible, most)
    image, rank = true_places(real)
    label, column = unravel_index(core.gather(places, image, rank), (classes, length))
    return image * classes + label, column


def _results(
    found: _Candidates, scores: Tensor, row: Tensor, column: Tensor, dtype: DType
) -> tuple[Tensor, Tensor, Tensor]:
    image, label = unravel_index(row, scores.sizes[:2])
    boxes, score, numbers = (core.gather(x, row, column) for x in found[:3])
    table = core.concat([core.cast(x, dtype) for x in (label[:, None], score[:, None], boxes)], 1)
    return table, core.cast(numbers[:, None], DType.int32), boxes_by_image(image, scores.sizes[0])


def multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """`nms` of each class's `nms_top_k` best boxes, of which each image keeps its `keep_top_k` best. -1 means all.

    It takes [image, box, 4] and [image, class, box], or with `rois_num` [box, class, 4] and [box, class]. It gives rows
    of class, score and box in the order of the classes, each box's position, and each image's number of rows. In the
    first form, a box may be a polygon of 4, 8, 12 or 16 corners.
    """
    dtype, is_ragged = bboxes.dtype, scores.ndim == 2
    if is_ragged:
        boxes = core.detach(as_boxes(bboxes, 3, "bboxes"))
        total, classes, _ = boxes.sizes
        counts = as_counts(rois_num, total, "rois_num")  # type: ignore[arg-type]
        steps = core.iota(as_size(maximum(core.reduce(counts, "max"), 0)))
        numbers = (starts(counts)[:, None, None] + steps) * classes + core.iota(classes)[:, None]
        scores = core.gather(widen(core.detach(shaped(scores, (total, classes), "scores"))).flatten(), numbers)
        boxes, eligible = boxes.flatten(0, 1), (scores > score_threshold) & (steps < counts[:, None, None])
    else:
        boxes, scores, numbers = _shared_boxes(bboxes, scores, polygons=True)
        eligible = scores > score_threshold
    found = _candidates(boxes, scores, numbers, eligible, background_label, nms_top_k)
    most, thresholds = (
        found.scores.sizes[1] if keep_top_k < 0 else keep_top_k,
        shrinking(nms_threshold, nms_eta, boxes.dtype),
    )
    found = found._replace(eligible=survivors(found.boxes, found.eligible, most, thresholds, int(not normalized)))
    row, column = _best_of_each_image(found, scores, keep_top_k)
    order = argsort(row * boxes.sizes[0] + (core.gather(found.numbers, row, column) if is_ragged else column))
    return _results(found, scores, core.gather(row, order), core.gather(column, order), dtype)


@public()
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Lower the scores of boxes that overlap better ones of their class, and keep those above `post_threshold`.

    It takes [image, box, 4] and [image, class, box]. It gives rows of class, score and box, each image's best first,
    then each image's number of rows, and each box's position. A limit of -1 means all.
    """
    boxes, scores, numbers = _shared_boxes(bboxes, scores)
    found = _candidates(boxes, scores, numbers, scores > score_threshold, background_label, nms_top_k)
    lowered = found.scores * decays(found.boxes, gaussian_sigma if use_gaussian else None, int(not normalized))
    found = found._replace(scores=lowered, eligible=found.eligible & (lowered > post_threshold))
    table, index, counts = _results(found, scores, *_best_of_each_image(found, scores, keep_top_k), bboxes.dtype)
    return table, counts if return_rois_num else None, index if return_index else None
