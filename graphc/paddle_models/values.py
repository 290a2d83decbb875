"""What a variable holds: a Tensor, a list of them, a tensor array, or None while it is undefined."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphc.ops.manipulation.arguments import as_integers
from graphc.ops.manipulation.packed import Packed
from graphc.tracing import core
from graphc.tracing.tensor import Tensor


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Packed):
        yield from (value.rows, value.bounds)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from tensors_in(part)


def refilled(value: Any, tensors: Iterator[Tensor]) -> Any:
    """`value`, with other tensors in the places that `tensors_in` visits."""
    if isinstance(value, Packed):
        return Packed(next(tensors), next(tensors), value.rank)
    if isinstance(value, list):
        return [refilled(part, tensors) for part in value]
    return next(tensors) if isinstance(value, Tensor) else value


def integers(given: Any) -> list[Any]:
    """Sizes, axes or bounds, from a list or a tensor. Each is a size if it follows from shapes, and else a tensor."""
    return [] if given is None else as_integers(given)


def plain(value: Any) -> Any:
    """A Python number for a constant of one element, which Paddle passes in place of most attributes."""
    return value.array.item() if isinstance(value, Tensor) and value.is_eager and value.count == 1 else value


def scalar(value: Any) -> Any:
    """A Python number, or else a 0-d tensor, which adds no axis when it is broadcast."""
    value = plain(value)
    return core.reshape(value, ()) if isinstance(value, Tensor) else value
