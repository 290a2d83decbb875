"""The ops of object detectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph.dtypes import DType
from graphc.nn.functional import detection
from graphc.nn.functional.deformable import deform_conv2d
from graphc.paddle_models.operators.registry import convert_as_they_are, convert_each, converts
from graphc.tracing import core
from graphc.tracing.tensor import Tensor


def _pooled(function: Callable[..., Tensor], x: Tensor, boxes: Tensor, counts: Tensor | None, *options: Any) -> Tensor:
    """Without counts, the boxes are those of one image."""
    return function(x, boxes, core.full([1], boxes.sizes[0], DType.int32) if counts is None else counts, *options)


@converts("matrix_nms")
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Tensor | None, ...]:
    limits = score_threshold, post_threshold, nms_top_k, keep_top_k
    table, counts, index = detection.matrix_nms(
        bboxes, scores, *limits, use_gaussian, gaussian_sigma, background_label, normalized, return_index=True
    )
    return table, index, counts


@converts("distribute_fpn_proposals")
def distribute_fpn_proposals(
    rois: Tensor,
    counts: Tensor | None,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[Any, ...]:
    levels, order, level_counts = detection.distribute_fpn_proposals(
        rois, min_level, max_level, refer_level, refer_scale, pixel_offset, counts
    )
    return list(levels), level_counts or [None] * len(levels), order


@converts("generate_proposals")
def generate_proposals(
    *operands: Any,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Tensor | None, ...]:
    arguments: Any = *operands, pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset, True
    return detection.generate_proposals(*arguments)


@converts("prior_box")
def prior_box(
    x: Tensor,
    image: Tensor,
    min_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    max_sizes: Sequence[float] = (),
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    sizes = min_sizes, max_sizes or None, aspect_ratios
    return detection.prior_box(
        x, image, *sizes, variances, flip, clip, (step_w, step_h), offset, min_max_aspect_ratios_order
    )


convert_as_they_are(detection, "multiclass_nms3 yolo_box")
convert_each(
    box_coder=lambda priors, variances, boxes, code_type, box_normalized, axis=0, variance=(): detection.box_coder(
        priors, (variance or None) if variances is None else variances, boxes, code_type, box_normalized, axis
    ),
    deformable_conv=lambda x, offset, weight, mask, strides, paddings, dilations, deformable_groups, groups: (
        deform_conv2d(x, offset, weight, None, strides, paddings, dilations, deformable_groups, groups, mask)
    ),
    nms=lambda boxes, threshold: detection.nms(boxes, threshold),
    psroi_pool=lambda x, boxes, counts, pooled_height, pooled_width, output_channels, spatial_scale: _pooled(
        detection.psroi_pool, x, boxes, counts, (pooled_height, pooled_width), spatial_scale
    ),
    roi_align=lambda x, boxes, counts, pooled_height, pooled_width, spatial_scale, sampling_ratio, aligned=False: (
        _pooled(
            detection.roi_align, x, boxes, counts, (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned
        )
    ),
    roi_pool=lambda x, boxes, counts, pooled_height, pooled_width, spatial_scale: _pooled(
        detection.roi_pool, x, boxes, counts, (pooled_height, pooled_width), spatial_scale
    ),
)
