"""YOLOv3's boxes and loss. For each anchor, `x` has the channels x, y, width, height, confidence and the classes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.nn.functional.detection.boxes import around, as_boxes, columns, from_columns, overlap
from graphc.nn.functional.loss import binary_cross_entropy_with_logits
from graphc.nn.functional.support import along, require_rank, shaped
from graphc.ops import math as ops
from graphc.ops.api import checked_index, public
from graphc.ops.probabilities import sigmoid
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.composite import whole
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor


def _read(x: Tensor, anchors: Sequence[int], count: int, classes: int, extra: int = 0) -> tuple[Tensor, Tensor]:
    """`x` as [image, anchor, row, column, channel], without `extra` leading channels, and the anchors as pairs."""
    require_rank(floating(x), 4)
    if len(anchors) % 2 or not count or classes < 1:
        raise located(ArgumentError, f"anchors must be pairs and class_num positive, not {list(anchors)} and {classes}")
    images, _, height, width = x.sizes
    x = widen(shaped(x, (images, extra + count * (5 + classes), height, width), "x"))[:, extra:]
    cells = core.move_axes(core.reshape(x, (images, count, 5 + classes, height, width)), [2], [4])
    return cells, core.constant(np.array(anchors, x.dtype.numpy).reshape(-1, 2))


def _predicted(cells: Tensor, anchors: Tensor, stride: int, scale: float) -> list[Tensor]:
    """Each cell's box, in parts of the image."""
    middles, sizes = [], []
    for k, axis in enumerate((3, 2)):
        cell, count = core.cast(core.positions(cells.sizes[:4], axis), cells.dtype), cells.sizes[axis]
        middles.append((cell + sigmoid(cells[..., k]) * scale - (scale - 1) / 2) / count)
        sizes.append(ops.exp(cells[..., 2 + k]) * along(anchors[:, k], 1, 4) / (stride * count))
    return around(*middles, *sizes)


@public()
@whole
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """The [image, box, 4] pixels and [image, box, class] scores of a YOLOv3 head, or zeros below `conf_thresh`.

    `img_size` has each image's height and width. With `iou_aware`, `x` starts with a predicted overlap for each anchor.
    """
    count = len(anchors) // 2
    cells, pairs = _read(x, anchors, count, class_num, count * iou_aware)
    confidence = sigmoid(cells[..., 4])
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * sigmoid(widen(x[:, :count])) ** iou_aware_factor
    height, width = (
        along(core.cast(n, cells.dtype), 0, 4) for n in columns(shaped(img_size, (x.sizes[0], 2), "img_size"))
    )
    box = [
        a * b for a, b in zip(_predicted(cells, pairs, downsample_ratio, scale_x_y), (width, height) * 2, strict=True)
    ]
    if clip_bbox:
        box = [maximum(box[0], 0), maximum(box[1], 0), minimum(box[2], width - 1), minimum(box[3], height - 1)]
    boxes, scores = (
        core.cast(select(confidence[..., None] < conf_thresh, 0, part).flatten(1, 3), x.dtype)
        for part in (from_columns(box), confidence[..., None] * sigmoid(cells[..., 5:]))
    )
    return boxes, scores


def _logistic(x: Tensor, label: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(x, core.cast(label, x.dtype), reduction="none")


@public()
def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Tensor | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Tensor:
    """Each image's loss for the YOLOv3 head that has the anchors numbered in `anchor_mask`.

    `gt_box` is [image, box, 4], each a middle and a size in parts of the image. One of no size is padding.
    """
    cells, pairs = _read(x, anchors, len(anchor_mask), class_num)
    if not all(0 <= number < len(anchors) // 2 for number in anchor_mask):
        raise located(ArgumentError, f"anchor_mask {list(anchor_mask)} must number some of {len(anchors) // 2} anchors")
    (images, _, height, width, _), mask = cells.sizes, core.constant(np.array(anchor_mask, np.int64))
    truths = core.cast(core.detach(as_boxes(gt_box, 3, "gt_box")), cells.dtype)
    shape = images, truths.sizes[1]
    middle_x, middle_y, wide, tall = columns(shaped(truths, (*shape, 4), "gt_box"))
    is_real = minimum(wide, tall) >= 1e-6

    # A box is learnt in the cell of its middle by the anchor of the nearest shape, if that is one of this head's.
    pixels = [select(is_real, part * (downsample_ratio * n), 1) for part, n in ((wide, width), (tall, height))]
    origin = [core.scalar(0, cells.dtype)] * 2
    nearest = overlap([*origin, *(side[..., None] for side in pixels)], [*origin, *columns(pairs)]).argmax(2)
    matches = nearest[..., None] == mask
    is_ours, anchor = is_real & core.reduce(matches, "max", [2]), matches.astype("int32").argmax(2)
    spots = [select(is_ours, part * n, 0) for part, n in ((middle_x, width), (middle_y, height))]
    column, row = (
        ops.floor(spot).clip(0, core.scalar(n - 1, spot.dtype)) for spot, n in zip(spots, (width, height), strict=True)
    )
    cell = core.positions(shape, 0), anchor, core.cast(row, DType.int64), core.cast(column, DType.int64)
    chosen = core.gather(cells, *cell)

    shifts = _logistic(chosen[..., :2], from_columns([spots[0] - column, spots[1] - row]))
    growths = abs(chosen[..., 2:4] - ops.log(from_columns(pixels) / core.gather(pairs, nearest)))
    label = checked_index(
        select(is_real, shaped(gt_label, shape, "gt_label"), 0), class_num, "gt_label", negative=False
    )
    doubt = core.scalar(min(1 / class_num, 1 / 40) if use_label_smooth else 0, cells.dtype)
    classes = _logistic(chosen[..., 5:], select(label[..., None] == core.iota(class_num), 1 - doubt, doubt))
    weight = core.full(shape, 1, cells.dtype) if gt_score is None else shaped(core.detach(gt_score), shape, "gt_score")
    weight = core.cast(weight, cells.dtype)
    per_box = select(is_ours, ((shifts + growths).sum(2) * (2 - wide * tall) + classes.sum(2)) * weight, 0)

    # Any other cell learns to see nothing, unless its box is close to a true one.
    guesses = _predicted(core.detach(cells), core.gather(pairs, mask), downsample_ratio, scale_x_y)
    true = [core.insert_axes(side, [1, 2, 3]) for side in around(middle_x, middle_y, wide, tall)]
    is_close = core.reduce(overlap([side[..., None] for side in guesses], true) > ignore_thresh, "max", [4])
    turns = select(is_ours, core.positions(shape, 1) + 1, 0)
    last = core.scatter(core.full(is_close.sizes, 0, DType.int64), turns, *cell, mode="max")
    presence = core.gather(core.pad_axis(weight, 1, 1, shape[1] + 1), core.positions(last.sizes, 0), last)
    is_object = presence > 1e-5
    factor = select(is_object, presence, core.cast((last > 0) | ~is_close, cells.dtype))
    return core.cast(per_box.sum(1) + (_logistic(cells[..., 4], is_object) * factor).sum([1, 2, 3]), x.dtype)
