"""The operators of object detectors."""

from __future__ import annotations

import math
from typing import Any

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.nn.functional import deformable
from graphc.nn.functional.support import along, one_of
from graphc.onnx.operands import positive_part, scalar
from graphc.onnx.operators.registry import converts
from graphc.onnx.operators.windows import Ints, read_kernel, read_sliding, with_bias
from graphc.ops import manipulation
from graphc.ops import math as ops
from graphc.ops.api import checked_index
from graphc.ops.manipulation.arguments import as_operand
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.ops.manipulation.positions import true_positions, unravel_index
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.control_flow import Tensors, while_loop
from graphc.tracing.precision import widen, widened
from graphc.tracing.tensor import Tensor


def _columns(boxes: Tensor) -> Tensors:
    return [core.reshape(core.slice_axis(boxes, boxes.ndim - 1, i, 1), boxes.sizes[:-1]) for i in range(4)]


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
    """Each step keeps the best remaining box of every image and class, and drops those that overlap it."""
    if scores.count == 0:
        return core.full([0, 3], 0, DType.int64)
    a, b, c, d = _columns(core.insert_axes(boxes, [1]))
    if center_point_box:  # A box of negative size overlaps nothing, while corners may come in either order.
        sides = [(a - c / 2, a + c / 2), (b - d / 2, b + d / 2)]
    else:
        sides = [(minimum(*pair), maximum(*pair)) for pair in ((a, c), (b, d))]
    areas = (sides[0][1] - sides[0][0]) * (sides[1][1] - sides[1][0])
    places, count = core.positions(scores.sizes, 2), scores.sizes[2]
    most = minimum(as_operand(0) if limit is None else core.cast(scalar(limit), DType.int64), count)

    def step(state: Tensors) -> Tensors:
        steps, remaining, picks = state
        highest = core.reduce(select(remaining, scores, -math.inf), "max", [2], keepdim=True)
        best = core.reduce(select(remaining & (scores == highest), places, count), "min", [2], keepdim=True)

        def of_best(x: Tensor) -> Tensor:
            return pick_along_axis(x, best, axis=2)

        height, width = (maximum(minimum(high, of_best(high)) - maximum(low, of_best(low)), 0) for low, high in sides)
        overlap = height * width / (areas + of_best(areas) - height * width)
        dropped = (places == best) | (overlap > (0 if most_overlap is None else scalar(most_overlap)))
        return [
            steps + 1,
            remaining & ~dropped,
            core.scatter(picks, core.reshape(best, picks.sizes[1:]), steps, mode="set"),
        ]

    eligible = scores >= -math.inf if least_score is None else scores > scalar(least_score)
    nothing = core.full((positive_part(most), *scores.sizes[:2]), count, DType.int64)
    _, _, picks = while_loop(
        lambda state: (state[0] < most) & core.reduce(state[1], "max"), step, [as_operand(0), eligible, nothing]
    )
    picks = core.move_axes(picks, [0], [2])
    image, category, turn = unravel_index(true_positions(picks < count), picks.sizes)
    return manipulation.stack([image, category, core.gather(picks, image, category, turn)], 1)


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


def _samples(start: Tensor, extent: Tensor, bins: int, ratio: int, size: Size) -> tuple[Tensor, Tensor, Tensor]:
    """On one axis: each sample's neighbours and their weights, as [box, bin, sample, 2], and the samples a bin."""
    count = core.full(extent.sizes, ratio, extent.dtype) if ratio > 0 else maximum(ops.ceil(extent / bins), 0)
    most = ratio if ratio > 0 else positive_part(core.cast(core.reduce(count, "max"), DType.int64))
    bin_, sample, side = (core.cast(core.positions((1, bins, most, 2), axis), start.dtype) for axis in (1, 2, 3))
    start, width, per_bin = (along(vector, 0, 4) for vector in (start, extent / bins, count))
    at = start + bin_ * width + (sample + 0.5) * width / maximum(per_bin, 1)
    clamped = minimum(maximum(at, 0), size - 1)
    neighbour = ops.floor(clamped) + side
    weight = select((at >= -1) & (at <= size) & (sample < per_bin), 1 - abs(neighbour - clamped), 0)
    return core.cast(neighbour, DType.int64), weight, count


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
    left, top, right, bottom = _columns(rois * spatial_scale - 0.5 * centred)
    height, width = (extent if centred else maximum(extent, 1) for extent in (bottom - top, right - left))
    rows, row_weights, tall = _samples(top, height, output_height, sampling_ratio, x.sizes[2])
    columns, column_weights, wide = _samples(left, width, output_width, sampling_ratio, x.sizes[3])
    # The axes are the box, then bin, sample and neighbour for rows and again for columns, then the channel.
    index = [along(checked_index(images, x.sizes[0]), 0, 7), along(rows, 0, 7), core.insert_axes(columns, [1, 2, 3])]
    weights = along(row_weights, 0, 8) * core.insert_axes(column_weights, [1, 2, 3, 7])
    terms, taps = core.gather(core.move_axes(x, [1], [3]), *index) * weights, [2, 3, 5, 6]
    if one_of(mode, ("avg", "max"), "mode") == "avg":
        return core.move_axes(core.reduce(terms, "add", taps) / along(maximum(tall * wide, 1), 0, 4), [3], [1])
    real = [
        core.positions(terms.sizes, axis) < along(count, 0, 8).cast("int64") for axis, count in ((2, tall), (5, wide))
    ]
    largest = core.reduce(select(real[0] & real[1], terms, -math.inf), "max", taps)
    return core.move_axes(select(along(tall * wide > 0, 0, 4), largest, 0), [3], [1])
