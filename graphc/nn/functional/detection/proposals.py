"""The regions that the first stage of a two-stage detector proposes."""

from __future__ import annotations

import math

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.nn.functional.detection.anchors import decoded
from graphc.nn.functional.detection.boxes import (
    area,
    as_boxes,
    as_counts,
    boxes_by_image,
    columns,
    from_columns,
    owners,
)
from graphc.nn.functional.detection.suppression import best_first, shrinking, survivors, tally
from graphc.nn.functional.support import require_rank, shaped
from graphc.ops import math as ops
from graphc.ops.api import public
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.ops.manipulation.positions import true_places, true_positions
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor

_MOST_GROWTH = math.log(1000 / 16)


@public()
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Move each image's best anchors by their deltas, clip them to its (height, width), and apply `nms`.

    `scores` is [image, anchor, height, width], and `anchors` [height, width, anchor, 4]. It gives the boxes, their
    scores and each image's number of them. An image in which none has `min_size` gets one of zeros.
    """
    require_rank(floating(scores, "scores"), 4, "scores")
    (images, each, height, width), offset, dtype = scores.sizes, int(pixel_offset), scores.dtype
    count = height * width * each
    bbox_deltas = shaped(bbox_deltas, (images, 4 * each, height, width), "bbox_deltas")
    scores, deltas = (core.move_axes(widen(core.detach(x)), [1], [3]) for x in (scores, bbox_deltas))
    scores, deltas = core.reshape(scores, (images, count)), core.reshape(deltas, (images, count, 4))
    places, eligible = best_first(scores, scores == scores, pre_nms_top_n or -1)
    anchors, variances = (
        core.gather(shaped(core.cast(core.detach(x), scores.dtype).reshape([-1, 4]), (count, 4), what), places)
        for x, what in ((anchors, "anchors"), (variances, "variances"))
    )
    box = decoded(
        anchors, core.gather(deltas, core.positions(places.sizes, 0), places) * variances, offset, _MOST_GROWTH
    )
    tall, wide = columns(core.cast(core.detach(shaped(img_size, (images, 2), "img_size")), scores.dtype)[:, None])
    box = [maximum(minimum(side, end - offset), 0) for side, end in zip(box, (wide, tall) * 2, strict=True)]
    eligible = eligible & (minimum(box[2] - box[0], box[3] - box[1]) + offset >= max(min_size, 1))
    boxes, kept = from_columns(box), eligible
    if nms_thresh > 0:
        most = post_nms_top_n if post_nms_top_n > 0 else count
        kept = survivors(boxes, eligible, most, shrinking(nms_thresh, eta, boxes.dtype), offset)
    image, rank = true_places(kept | ((tally(kept) == 0)[:, None] & (core.positions(kept.sizes, 1) == 0)))
    is_real = core.gather(kept, image, rank)[:, None]
    rois, probabilities = (
        core.cast(select(is_real, core.gather(x, image, rank), 0), dtype)
        for x in (boxes, pick_along_axis(scores, places, axis=1)[..., None])
    )
    return rois, probabilities, boxes_by_image(image, images) if return_rois_num else None


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """Sort boxes into a pyramid's levels: one of side `refer_scale` goes to `refer_level`, and twice that to the next.

    It gives each level's boxes, the [box, 1] positions that restore their order, and each level's `rois_num`.
    """
    if max_level < min_level or refer_scale <= 0:
        raise located(
            ArgumentError, f"the levels {min_level} to {max_level} must ascend, and {refer_scale=} be positive"
        )
    rois = core.detach(as_boxes(fpn_rois, 2, "fpn_rois"))
    total, side = rois.sizes[0], ops.sqrt(area(columns(rois), int(pixel_offset)))
    level = ops.floor(ops.log2(select(side > 0, side, 0) / refer_scale + 1e-6) + refer_level).clip(min_level, max_level)
    members = [true_positions(level == number) for number in range(min_level, max_level + 1)]
    order = shaped(core.concat(members, 0), [total], "the levels' boxes")
    restoring = core.scatter(core.zeros_like(order), core.iota(total), order, mode="set")
    counts = None
    if rois_num is not None:
        images = owners(as_counts(rois_num, total, "rois_num"), total)
        counts = [boxes_by_image(core.gather(images, some), rois_num.count) for some in members]
    levels = [core.cast(core.gather(rois, some), fpn_rois.dtype) for some in members]
    return levels, core.cast(restoring[:, None], DType.int32), counts
