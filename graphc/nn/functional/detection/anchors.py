"""Anchor boxes, and boxes given as changes to them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphc.graph.errors import ArgumentError, located
from graphc.nn.functional.detection.boxes import around, as_boxes, columns, from_columns
from graphc.nn.functional.support import one_of, require_rank, shaped
from graphc.ops import math as ops
from graphc.ops.api import public
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum
from graphc.tracing.composite import whole
from graphc.tracing.precision import floating, widen, working_dtype
from graphc.tracing.tensor import Tensor


@public()
def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: float | Sequence[float],
    max_sizes: float | Sequence[float] | None = None,
    aspect_ratios: float | Sequence[float] = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    """SSD's anchors for each place of the features `input`, as parts of the size of `image`, and their variances.

    Both are [height, width, anchor, 4]. Each least size has an anchor of each ratio, and one more for its largest size.
    """
    require_rank(floating(input, "input"), 4, "input")
    require_rank(image, 4, "image")
    least, largest, ratios = np.ravel(min_sizes), np.ravel([] if max_sizes is None else max_sizes), [1.0]
    if np.shape(steps) != (2,) or np.shape(variance) != (4,):
        raise located(ArgumentError, f"steps must have 2 numbers and variance 4, not {steps} and {variance}")
    if not len(least) or len(largest) not in (0, len(least)) or min([*least, *largest, *np.ravel(aspect_ratios)]) <= 0:
        message = "sizes and ratios must be positive, with a largest size for each least one or for none"
        raise located(ArgumentError, f"{message}, not {min_sizes}, {max_sizes} and {aspect_ratios}")
    for ratio in np.ravel(aspect_ratios):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sides = []
    for k, size in enumerate(least):
        some = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if len(largest):
            some.insert(1 if min_max_aspect_ratios_order else len(some), (math.sqrt(size * largest[k]),) * 2)
        sides += some
    dtype, shape = working_dtype(input.dtype), (*input.sizes[2:], len(sides))
    middles, extents = [], []
    for axis, step, lengths in zip((1, 0), steps, np.array(sides, dtype.numpy).T, strict=True):
        whole_length = core.scalar(image.sizes[2 + axis], dtype)
        cells = core.broadcast(core.cast(core.positions(shape, axis), dtype) + offset, shape)
        middles.append(cells * step / whole_length if all(steps) else cells / shape[axis])
        extents.append(core.constant(lengths.copy()) / whole_length)
    boxes = from_columns(around(*middles, *extents))
    variances = core.broadcast(core.constant(np.array(variance, input.dtype.numpy)), boxes.sizes)
    return core.cast(boxes.clip(0, 1) if clip else boxes, input.dtype), variances


def _middle_and_size(boxes: Tensor, offset: int) -> list[Tensor]:
    left, top, right, bottom = columns(boxes)
    width, height = right - left + offset, bottom - top + offset
    return [left + width / 2, top + height / 2, width, height]


def decoded(anchors: Tensor, changes: Tensor, offset: int, most_growth: float = math.inf) -> list[Tensor]:
    """A change is a shift in parts of the anchor's size, and the logarithm of a factor for that size."""
    (x, y, width, height), (dx, dy, *growths) = _middle_and_size(anchors, offset), columns(changes)
    wider, taller = (ops.exp(minimum(growth, most_growth)) for growth in growths)
    left, top, right, bottom = around(x + dx * width, y + dy * height, width * wider, height * taller)
    return [left, top, right - offset, bottom - offset]


@public()
@whole
def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float] | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
) -> Tensor:
    """Give [n, 4] targets as [n, m, 4] changes to each of [m, 4] anchors, in units of their variances.

    "decode_center_size" undoes that. With `axis=1`, its anchors go with the first axis of the changes.
    """
    anchors, offset = as_boxes(prior_box, 2, "prior_box"), int(not box_normalized)
    if isinstance(prior_box_var, Tensor):
        units = shaped(widen(prior_box_var), anchors.sizes, "prior_box_var")
    else:
        units = shaped(ops.to_tensor(prior_box_var or [1] * 4, anchors.dtype), [4], "prior_box_var")[None]
    if one_of(code_type, ("encode_center_size", "decode_center_size"), "code_type") == "encode_center_size":
        x, y, width, height = _middle_and_size(anchors, offset)
        to_x, to_y, to_width, to_height = _middle_and_size(as_boxes(target_box, 2, "target_box")[:, None], offset)
        # As in Paddle, only an anchor's middle counts its last pixel.
        shifts = (to_x - offset / 2 - x) / width, (to_y - offset / 2 - y) / height
        result = from_columns([*shifts, ops.log(abs(to_width / width)), ops.log(abs(to_height / height))]) / units
    elif axis in (0, 1):
        changes = as_boxes(target_box, 3, "target_box")
        shape = [anchors.sizes[0] if k == 1 - axis else size for k, size in enumerate(changes.sizes)]
        changes = shaped(changes, shape, "target_box") * core.insert_axes(units, [axis])
        result = from_columns(decoded(core.insert_axes(anchors, [axis]), changes, offset))
    else:
        raise located(ArgumentError, f"axis must be 0 or 1, not {axis}")
    return core.cast(result, target_box.dtype)
