"""Comparisons, and branches that are written as `with` blocks."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Self

from graphc.graph.errors import ArgumentError, located
from graphc.ops import math
from graphc.static import Print, py_func
from graphc.static.nn import case, cond, switch_case, while_loop
from graphc.tracing.control_flow import as_predicate, only_if
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "Print", "Switch", "case", "cond", "equal", "greater_equal", "greater_than", "increment", "less_equal", "less_than",
    "not_equal", "py_func", "switch_case", "while_loop",
]
# fmt: on


class Switch:
    """In a Program, runs the block of the first `case` whose condition holds. Blocks hand results out by `assign`."""

    def __init__(self, name: str | None = None) -> None:
        self._is_taken: Tensor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._is_taken = None

    def case(self, condition: Tensor) -> AbstractContextManager[None]:
        holds, earlier = as_predicate(condition), self._is_taken
        self._is_taken = holds if earlier is None else earlier | holds
        return only_if(holds if earlier is None else holds & ~earlier)

    def default(self) -> AbstractContextManager[None]:
        if self._is_taken is None:
            raise located(ArgumentError, "a Switch needs a case before its default")
        return only_if(~self._is_taken)


def _comparison(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def compare(x: Tensor, y: Tensor, cond: Tensor | None = None, name: str | None = None) -> Tensor:
        return op(x, y, name=name, out=cond)

    return compare


equal, not_equal = _comparison(math.equal), _comparison(math.not_equal)
greater_than, greater_equal = _comparison(math.greater_than), _comparison(math.greater_equal)
less_equal = _comparison(math.less_equal)


def less_than(
    x: Tensor, y: Tensor, force_cpu: bool | None = None, cond: Tensor | None = None, name: str | None = None
) -> Tensor:
    return _comparison(math.less_than)(x, y, cond, name)


def increment(x: Tensor, value: float = 1.0, in_place: bool = True) -> Tensor:
    return math.increment(x if in_place else x.clone(), value)
