"""Branches and loops. A block arrives as a function from the values of its variables to its results.

Paddle lets a variable be undefined on one path, and an array be empty. Such a one takes the type of the other path.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.liveness import defined_symbols
from graphc.graph.nodes import Block
from graphc.graph.types import symbols_in
from graphc.paddle_models.operators.registry import converts
from graphc.paddle_models.values import Packed, packed, refilled, tensors_in
from graphc.tracing import core
from graphc.tracing.bind import current_frame, read
from graphc.tracing.control_flow import Tensors, as_predicate, join_branches, trace, while_loop
from graphc.tracing.folding import known_elements
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor

Run = Callable[..., list[Any]]


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, list) and not value)


def _blank_like(value: Any, block: Block) -> Any:
    """Zeros or an empty array, with the type of a value that `block` computes, as far as that is known outside it."""
    inner = {symbol for op in block.walk() for symbol in defined_symbols(op)}

    def zeros(x: Tensor, first: int = 0) -> Tensor:
        sizes = [0 if axis < first or symbols_in((size,)) & inner else size for axis, size in enumerate(x.sizes)]
        return core.full(sizes, 0, x.dtype)

    if isinstance(value, Packed):
        return Packed(zeros(value.rows, 1), core.full([1], 0, DType.int64), value.rank)
    return refilled(value, map(zeros, tensors_in(value)))


def _settled(value: Any) -> Any:
    """An array that crosses a branch or a step may change its length there."""
    return packed(value) if isinstance(value, list) and value else value


def _fitted(value: Any, other: Any) -> Any:
    """`value` with the rank of `other`. Paddle mixes scalars of rank 0 and 1."""
    if isinstance(value, Tensor) and isinstance(other, Tensor) and value.count == other.count == 1:
        return core.reshape(value, other.sizes)
    return value


def _outline(value: Any) -> list[str]:
    return [f"{x.dtype.label} of rank {x.ndim}" for x in tensors_in(value)]


def _require_alike(first: Any, second: Any, what: str) -> None:
    if _outline(first) != _outline(second):
        found = " and ".join(", ".join(_outline(value)) or "undefined" for value in (first, second))
        raise located(UnsupportedError, f"a variable needs one dtype and rank {what}, but it is {found}")


def branch(if_true: Run, if_false: Run, condition: Tensor, *carried: Any) -> list[Any]:
    known, parent = known_elements(condition), current_frame()
    if known is not None and len(known) == 1 and isinstance(known[0], int):
        return (if_true if known[0] else if_false)(*carried)
    assert parent is not None
    sides: list[list[Any]] = []

    def side(run: Run) -> Frame:
        return trace(parent, lambda _: sides.append(list(map(_settled, run(*carried)))) or [], ())  # type: ignore[func-returns-value]

    frames = [side(if_true), side(if_false)]
    for own, other in ((1, 0), (0, 1)):
        with using(frames[own], interpreter=frames[own]):
            pairs = zip(sides[own], sides[other], strict=True)
            sides[own] = [_blank_like(b, frames[other].block) if _is_blank(a) else _fitted(a, b) for a, b in pairs]
            frames[own].block.results = [read(x) for x in tensors_in(sides[own])]
    for first, second in zip(*sides, strict=True):
        _require_alike(first, second, "after both branches")
    results: list[Any] = refilled(sides[0], iter(join_branches(as_predicate(condition), frames)))
    return results


@converts("select_input")
def select_input(choices: Sequence[Any], index: Tensor) -> Any:
    """The older format's join of two branches, each of which is an `if` of its own."""
    first, second = choices
    return branch(lambda: [second], lambda: [first], index != 0)[0]


class _Restart(Exception):
    """A step has shown the type of a variable that was undefined before the loop."""


def loop(body: Run, condition: Tensor, *initial: Any) -> list[Any]:
    """The body gives the next condition first."""
    start = [as_predicate(condition), *map(_settled, initial)]

    def step(state: Tensors) -> Tensors:
        before = refilled(start, iter(state))
        verdict, *results = body(*before[1:])
        after = [as_predicate(verdict), *(_fitted(_settled(a), b) for a, b in zip(results, before[1:], strict=True))]
        if any(_is_blank(a) and not _is_blank(b) for a, b in zip(before, after, strict=True)):
            frame = current_frame()
            assert frame is not None
            raise _Restart(after, frame.block)
        for first, second in zip(before, after, strict=True):
            _require_alike(first, second, "in each step of a loop")
        return list(tensors_in(after))

    while True:
        try:
            finals = while_loop(lambda state: state[0], step, list(tensors_in(start)))
        except _Restart as restart:
            after, block = restart.args
            start = [_blank_like(b, block) if _is_blank(a) else a for a, b in zip(start, after, strict=True)]
        else:
            results: list[Any] = refilled(start, iter(finals))
            return results[1:]
