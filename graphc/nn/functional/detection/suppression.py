"""Non-maximum suppression of many groups of boxes at once. Boxes are [group, box, 4], with the best first."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.nn.functional.detection.boxes import columns, overlap
from graphc.ops.manipulation.arguments import Integer, as_operand
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.ops.manipulation.ordering import ranks_along
from graphc.ops.math import exp
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.composite import composite
from graphc.tracing.control_flow import Tensors, while_loop
from graphc.tracing.precision import widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

_BLOCK = 128  # Boxes that a step compares with all better ones: few steps, in memory that is linear in the boxes.


def tally(mask: Tensor) -> Tensor:
    return core.reduce(core.cast(mask, DType.int64), "add", [1])


def best_first(scores: Tensor, eligible: Tensor, most: int = -1) -> tuple[Tensor, Tensor]:
    """The places of each row's `most` best eligible scores, or of all, and which of them are not padding."""
    scores, longest = widen(core.detach(scores)), maximum(core.reduce(tally(eligible), "max"), 0)
    count = as_size(longest if most < 0 else minimum(longest, most))
    keys = select(eligible, maximum(scores, float(np.finfo(scores.dtype.numpy).min)), -math.inf)
    places = ranks_along(keys, start=0, count=count, axis=1, descending=True)
    return places, pick_along_axis(eligible, places, axis=1)


def _by_blocks(
    count: Size,
    state: Tensors,
    step: Callable[[Size, Size, Tensors], Tensors],
    goes_on: Callable[[Tensors], Tensor | bool],
) -> Tensors:
    """Call `step` with the start and the length of each block."""

    def advance(carries: Tensors) -> Tensors:
        # The length is a size of its own: a difference of two unknown ones would be taken to be too short for vectors.
        start, length = as_size(carries[0]), as_size(minimum(count - carries[0], _BLOCK))
        return [carries[0] + _BLOCK, *step(start, length, carries[1:])]

    return while_loop(lambda c: (c[0] < count) & goes_on(c[1:]), advance, [as_operand(0), *state])[1:]


def _coordinates_first(boxes: Tensor) -> Tensor:
    return core.stack(*columns(core.detach(boxes)), axis=0)


@composite("box_overlaps")
def _overlaps(a: Tensor, b: Tensor, *, offset: int) -> Tensor:
    """[group, i, j] from [coordinate, group, i] and [coordinate, group, j]."""
    return overlap(core.unbind(core.insert_axes(a, [3]), 0), core.unbind(core.insert_axes(b, [2]), 0), offset)


def _worst(overlaps: Tensor, among: Tensor) -> Tensor:
    return maximum(core.reduce(overlaps * core.cast(core.insert_axes(among, [1]), overlaps.dtype), "max", [2]), 0)


@composite("worst_box_overlaps")
def _worst_overlaps(a: Tensor, b: Tensor, among: Tensor, *, offset: int) -> Tensor:
    return _worst(_overlaps(a, b, offset=offset), among)


def _is_better(overlaps: Tensor, start: Size) -> Tensor:
    return core.positions(overlaps.sizes, 2) < core.positions(overlaps.sizes, 1) + start


def shrinking(threshold: float, eta: float, dtype: DType) -> Tensor:
    """The threshold after 0, 1, ... boxes are kept. Each multiplies it by `eta`, as long as it is above a half."""
    steps = [min(threshold, 1)]  # No overlap is larger.
    while eta < 1 and steps[-1] > 0.5:
        steps.append(steps[-1] * eta)
    return core.constant(np.array(steps, dtype.numpy))


def survivors(boxes: Tensor, eligible: Tensor, most: Integer, thresholds: Tensor, offset: int = 0) -> Tensor:
    """Which boxes overlap no better survivor by more than the threshold, for up to `most` of each group."""
    boxes, count = _coordinates_first(boxes), eligible.sizes[1]

    def step(start: Size, length: Size, state: Tensors) -> Tensors:
        (kept,), block = state, core.slice_axis(boxes, 2, start, length)
        done, so_far = core.slice_axis(kept, 1, 0, start), core.insert_axes(tally(kept), [1])
        earlier = _worst_overlaps(block, core.slice_axis(boxes, 2, 0, start), done, offset=offset)
        within, candidates = _overlaps(block, block, offset=offset), core.slice_axis(eligible, 1, start, length)
        within = select(_is_better(within, 0), within, 0)

        def settle(guess: Tensors) -> Tensors:
            """A box depends only on better ones, so each round makes at least one more right."""
            ones = core.cast(guess[0], DType.int64)
            ahead = so_far + core.cumulate(ones, "add", 1) - ones
            is_clear = maximum(earlier, _worst(within, guess[0])) <= core.gather(thresholds, ahead)
            chosen = candidates & is_clear
            return [chosen, core.reduce(chosen != guess[0], "max")]

        chosen, _ = while_loop(lambda guess: guess[1], settle, [candidates, core.scalar(True, DType.bool)])
        return [kept | core.pad_axis(chosen, 1, start, count, fill=False)]

    def has_room(state: Tensors) -> Tensor:
        return core.reduce(tally(state[0]) < most, "max")

    (kept,) = _by_blocks(count, [core.zeros_like(eligible)], step, has_room)
    return kept & (core.cumulate(core.cast(kept, DType.int64), "add", 1) <= most)


def decays(boxes: Tensor, sigma: float | None, offset: int) -> Tensor:
    """Matrix NMS's factor for each score: it falls with a box's overlaps, and less for boxes that are covered too."""
    boxes, count = _coordinates_first(boxes), boxes.sizes[1]

    def step(start: Size, length: Size, state: Tensors) -> Tensors:
        block, known = core.slice_axis(boxes, 2, start, length), core.slice_axis(boxes, 2, 0, start + length)
        overlaps = _overlaps(block, known, offset=offset)
        overlaps = select(_is_better(overlaps, start), overlaps, 0)
        worst = state[0] + core.pad_axis(core.reduce(overlaps, "max", [2]), 1, start, count)
        covered = core.insert_axes(core.slice_axis(worst, 1, 0, start + length), [1])
        if sigma is None:
            factors = select(covered < 1, (1 - overlaps) / (1 - covered), 1)
        else:
            factors = exp((covered * covered - overlaps * overlaps) * sigma)
        return [worst, state[1] + core.pad_axis(minimum(core.reduce(factors, "min", [2]), 1), 1, start, count)]

    return _by_blocks(count, [core.full(boxes.sizes[1:], 0, boxes.dtype)] * 2, step, lambda _: True)[1]
