"""What random transforms share. Each draws from Python's or NumPy's generator, in the order that Paddle does."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.ops import math as ops
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.tensor import Tensor
from graphc.vision.transforms.geometry import numbers
from graphc.vision.transforms.kinds import AnyImage

_ATTEMPTS = 10


def is_recorded(img: AnyImage) -> bool:
    return isinstance(img, Tensor) and not in_dynamic_mode()


def refuse_recording(img: AnyImage, transform: object) -> None:
    if is_recorded(img):
        name = type(transform).__name__
        raise located(
            UnsupportedError, f"{name} would draw only once for all runs of a Program; use it in the data set"
        )


def happens(probability: float) -> bool:
    return random.random() < probability


def fraction(value: float, what: str) -> float:
    if not 0 <= value <= 1:
        raise located(ArgumentError, f"{what} must lie in [0, 1], not {value}")
    return value


def interval(given: Any, what: str, least: float = 0, most: float = math.inf) -> tuple[float, float]:
    low, high = numbers(given, what, 2)
    if not least <= low <= high <= most:
        raise located(ArgumentError, f"{what} must be two ascending numbers in [{least}, {most}], not {given}")
    return low, high


def either_way(given: Any, what: str, *lengths: int) -> list[float]:
    """The ends of ranges. One number stands for the range from its negative."""
    if isinstance(given, Real) and given < 0:
        raise located(ArgumentError, f"{what} must not be negative, but it is {given}")
    return [-float(given), float(given)] if isinstance(given, Real) else numbers(given, what, *lengths)


def rectangles(area: int, scale: Sequence[float], ratio: Sequence[float]) -> Iterator[tuple[int, int]]:
    """A few pairs of sides, whose product is a part of `area` within `scale`, and whose quotient is within `ratio`."""
    for _ in range(_ATTEMPTS):
        part = np.random.uniform(scale[0], scale[1]) * area
        aspect = math.exp(np.random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        yield round(math.sqrt(part * aspect)), round(math.sqrt(part / aspect))


def recorded_rectangle(
    limits: Sequence[int], area: int, scale: Sequence[float], ratio: Sequence[float], fallback: Sequence[int]
) -> list[Tensor]:
    """As ops: the first of `rectangles` that is within `limits`, or else `fallback`."""
    part = ops.uniform([_ATTEMPTS], "float64", scale[0], scale[1]) * area
    aspect = ops.uniform([_ATTEMPTS], "float64", math.log(ratio[0]), math.log(ratio[1])).exp()
    a, b = (square.sqrt().round().astype("int64") for square in (part * aspect, part / aspect))
    fits = (a > 0) & (b > 0) & (a <= limits[0]) & (b <= limits[1])
    first = fits.astype("int32").argmax()
    return [select(fits[first], side[first], other) for side, other in zip((a, b), fallback, strict=True)]


def recorded_start(spare: Tensor | int) -> Tensor:
    """As ops: one of 0 to `spare`."""
    return (ops.rand([], "float64") * (spare + 1)).astype("int64")
