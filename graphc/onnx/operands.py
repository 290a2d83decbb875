"""Operands that decide a shape or an axis. Each may be a constant, follow from shapes, or be known only at run time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from graphc.graph.errors import ShapeError, UnsupportedError, located
from graphc.graph.sizes import Size, max_size
from graphc.ops.api import as_axes, as_axis, checked_index
from graphc.ops.manipulation.arguments import Integer, as_integers, as_operand
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.control_flow import cond
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

# An attribute in older opsets, and an input in newer ones.
Integers = Tensor | Sequence[int]

_MAX_BRANCHES = 128
MAX_ITEMS = 4096  # Of a sequence that is taken apart, and steps of a loop that is unrolled.


@dataclass(frozen=True)
class Items:
    """An ONNX sequence."""

    length: Size
    at: Callable[[Integer], Tensor]  # For a position in [0, length).

    @staticmethod
    def of(tensors: Sequence[Tensor]) -> Items:
        def at(position: Integer) -> Tensor:
            if isinstance(position, int):
                return tensors[position]
            return _branched(as_operand(position), range(len(tensors)), tensors.__getitem__)

        return Items(len(tensors), at)

    def tensors(self) -> list[Tensor]:
        if not isinstance(self.length, int) or self.length > MAX_ITEMS:
            raise located(
                UnsupportedError, f"the sequence needs a fixed length of at most {MAX_ITEMS}, not {self.length}"
            )
        return [self.at(position) for position in range(self.length)]


NOTHING = Items.of([])  # An optional that is empty. Any other is just its value.
Value: TypeAlias = Tensor | Items


def is_constant(x: Tensor) -> bool:
    return x.is_eager


def integers(given: Integers | None) -> list[Integer]:
    if isinstance(given, Tensor) and not isinstance(given.count, int):
        raise located(UnsupportedError, f"an operand that holds sizes or axes must have a fixed length: {given.type}")
    return [] if given is None else as_integers(given)


def sizes(given: Integers) -> list[Size]:
    return [as_size(number) for number in integers(given)]


def positive_part(number: Integer) -> Size:
    return as_size(maximum(number, 0)) if isinstance(number, Tensor) else max_size(number, 0)


def scalar(x: Tensor) -> Tensor:
    """Exporters give a scalar as a 0-d tensor, or as a vector of one element."""
    return core.reshape(x, ())


def element(x: Tensor, position: int) -> Tensor:
    return scalar(core.slice_axis(x, 0, position, 1))


def by_axis(axes: Sequence[Integer], values: Sequence[Integer], defaults: Sequence[Integer]) -> list[Integer]:
    """For every axis of a tensor, the value that is listed for it, or else its default."""
    spread = list(defaults)
    for axis, value in zip(axes, values, strict=True):
        if isinstance(axis, int):
            spread[as_axis(axis, len(spread))] = value
        else:
            chosen = checked_index(as_operand(axis), len(spread), "axis")
            spread = [select(chosen == i, as_operand(value), as_operand(other)) for i, other in enumerate(spread)]
    return spread


def with_axes(
    axes: Sequence[Integer],
    rank: int,
    build: Callable[[tuple[int, ...]], Tensor],
    allowed: Callable[[int], bool] = lambda axis: True,
) -> Tensor:
    """`build(axes)`, with the axes in ascending order.

    Where they are known only at run time, every choice of that many `allowed` axes is a branch of a `cond`.
    """
    if all(isinstance(axis, int) for axis in axes):
        return build(tuple(sorted(as_axes(axes, rank))) if axes else ())
    candidates = list(filter(allowed, range(rank)))
    count = math.comb(len(candidates), len(axes))
    if not 0 < count <= _MAX_BRANCHES:
        kind = UnsupportedError if count else ShapeError
        raise located(kind, f"there are {count} ways to choose {len(axes)} axes at run time from {candidates}")
    choices = {sum(1 << axis for axis in choice): choice for choice in itertools.combinations(candidates, len(axes))}
    mask = as_operand(0)
    for axis in axes:
        mask = mask | (as_operand(1) << checked_index(as_operand(axis), rank, "axis"))
    invalid = core.reduce(core.constant(np.array(list(choices))) != mask, "min")
    mask = core.check(mask, invalid, "shape", f"the axes must be distinct, and among {candidates}")
    return _branched(mask, sorted(choices), lambda chosen: build(choices[chosen]))


def _branched(number: Tensor, choices: Sequence[int], build: Callable[[int], Tensor]) -> Tensor:
    """`build(number)`, by a binary search among the ascending `choices`. A check has made sure that it is one."""

    def search(part: Sequence[int]) -> list[Tensor]:
        if len(part) == 1:
            return [build(part[0])]
        half = len(part) // 2
        return cond(number < part[half], lambda: search(part[:half]), lambda: search(part[half:]))

    if len(choices) > 1:
        return search(choices)[0]
    return core.check(build(choices[0]), number < 0, "shape", "the choice is not valid")  # It keeps that check alive.
