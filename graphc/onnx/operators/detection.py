"""The operators of object detectors."""

from __future__ import annotations

import math
from typing import Any

from graphc.graph.dtypes import DType
from graphc.nn.functional import deformable
from graphc.nn.functional.detection.boxes import around, columns, from_columns
from graphc.nn.functional.detection.regions import aligned_bins
from graphc.nn.functional.detection.suppression import best_first, survivors
from graphc.nn.functional.support import one_of
from graphc.onnx.operands import scalar
from graphc.onnx.operators.registry import converts
from graphc.onnx.operators.windows import Ints, read_kernel, read_sliding, with_bias
from graphc.ops.api import checked_index
from graphc.ops.manipulation.positions import true_places, unravel_index
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum
from graphc.tracing.precision import widen, widened
from graphc.tracing.tensor import Tensor


@converts("NonMaxSuppression", constants=(3, 4))
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None = None,
    most_overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    if scores.count == 0:
        return core.full([0, 3], 0, DType.int64)
    a, b, c, d = columns(widen(boxes))
    # A box of negative size overlaps nothing, while corners may come in either order.
    box = around(a, b, c, d) if center_point_box else [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)]
    rows = scores.flatten(0, 1)
    places, eligible = best_first(rows, rows >= -math.inf if least_score is None else rows > scalar(least_score))
    image, category = unravel_index(core.iota(rows.sizes[0]), scores.sizes[:2])
    most = 0 if limit is None else core.cast(scalar(limit), DType.int64)
    threshold = core.full([1], 0, a.dtype) if most_overlap is None else core.reshape(most_overlap, [1])
    row, rank = true_places(
        survivors(core.gather(from_columns(box), image[:, None], places), eligible, most, threshold)
    )
    return from_columns([core.gather(image, row), core.gather(category, row), core.gather(places, row, rank)])


@converts("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints = None,
    **attributes: Any,
) -> Tensor:
    sliding, masks = read_sliding(read_kernel(weight, kernel_shape), **attributes), [] if mask is None else [mask]
    y = deformable.deform_conv(
        *map(widen, (x, weight, offsets, *masks)),
        before=tuple(sliding.before),
        strides=tuple(sliding.strides),
        dilations=tuple(sliding.dilations),
        groups=group,
        offset_groups=offset_group,
    )
    return core.cast(with_bias(y, bias), x.dtype)


@converts("RoiAlign")
@widened
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    centred = one_of(coordinate_transformation_mode, ("half_pixel", "output_half_pixel"), "the mode") == "half_pixel"
    combining = "add" if one_of(mode, ("avg", "max"), "mode") == "avg" else "max"
    images, bins = checked_index(images, x.sizes[0]), (output_height, output_width)
    return aligned_bins(x, rois, images, bins, spatial_scale, sampling_ratio, centred, combining)
