"""A search along a line for a step that meets the strong Wolfe conditions, by bracketing and cubic interpolation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from graphc.tracing.tensor import Tensor

_DECREASE, _CURVATURE, _MOST_TRIALS = 1e-4, 0.9, 25


class Point(NamedTuple):
    step: float
    loss: float
    slope: float  # Along the line.
    gradient: Tensor


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Where the cubic through two points is lowest, within bounds. Their middle, if it has no minimum."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        lowest = b.step - (b.step - a.step) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        lowest = math.nan
    return (least + most) / 2 if math.isnan(lowest) else min(max(lowest, least), most)


def strong_wolfe(at: Callable[[float], Point], start: Point, step: float, resolution: float) -> Point:
    """The first point that is good enough, or else the best. Steps within `resolution` count as equal."""

    def is_too_high(point: Point) -> bool:
        return not point.loss <= start.loss + _DECREASE * point.step * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    before, point = start, at(step)
    for trials in range(_MOST_TRIALS):
        if is_too_high(point) or (trials > 1 and point.loss >= before.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        further = _cubic_minimum(before, point, point.step + 0.01 * (point.step - before.step), 10 * point.step)
        before, point = point, at(further)
    else:
        return point if point.loss < start.loss else start

    low, high = (point, before) if point.loss < before.loss else (before, point)
    was_near_an_end = False
    for _ in range(trials, _MOST_TRIALS):
        least, most = sorted([low.step, high.step])
        if most - least < resolution:
            break
        step, margin = _cubic_minimum(low, high, least, most), (most - least) / 10
        is_near_an_end = min(most - step, step - least) < margin
        if is_near_an_end and (was_near_an_end or not least < step < most):  # The bracket would hardly shrink.
            step, is_near_an_end = min(max(step, least + margin), most - margin), False
        point, was_near_an_end = at(step), is_near_an_end
        if is_too_high(point) or point.loss >= low.loss:
            low, high = (point, low) if point.loss < low.loss else (low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.step - low.step) >= 0 else high
    return low
