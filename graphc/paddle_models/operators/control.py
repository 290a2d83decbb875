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
from graphc.ops.manipulation.arguments import flat
from graphc.ops.manipulation.packed import Packed
from graphc.paddle_models.operators.registry import converts
from graphc.paddle_models.values import refilled, tensors_in
from graphc.tracing import core
from graphc.tracing.bind import current_frame, read, recording
from graphc.tracing.control_flow import Tensors, as_predicate, join_branches, while_loop
from graphc.tracing.folding import known_elements
from graphc.tracing.host_calls import Listed, show
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor

Run = Callable[..., list[Any]]


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, list) and not value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Tensor) and value.count == 1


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
    return Packed.of(value) if isinstance(value, list) and value else value


def _fitted(value: Any, other: Any) -> Any:
    """`value` with the rank of `other`. Paddle mixes scalars of rank 0 and 1."""
    return core.reshape(value, other.sizes) if _is_number(value) and _is_number(other) else value


def _joinable(value: Any, other: Any, block: Block) -> Any:
    """What one branch gives for a variable, in the type that the other branch's `block` gives."""
    if _is_blank(value):
        return _blank_like(other, block)
    value = _fitted(value, other)
    if not (_is_number(value) and isinstance(other, Tensor)) or _outline(value) == _outline(other):
        return value
    # It is most likely a placeholder that nothing reads on this path, and then the check is dead code.
    message = f"a variable that is {_outline(other)[0]} on another path cannot be {_outline(value)[0]}"
    return core.check(_blank_like(other, block), core.scalar(True, DType.bool), "value", message)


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
        with recording(parent.program, Block(), parent) as frame:
            sides.append(list(map(_settled, run(*carried))))
        return frame

    frames = [side(if_true), side(if_false)]
    for own, other in ((1, 0), (0, 1)):
        with using(frames[own], interpreter=frames[own]):
            pairs = zip(sides[own], sides[other], strict=True)
            sides[own] = [_joinable(a, b, frames[other].block) for a, b in pairs]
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


class _MisfitError(Exception):
    """A step has given the variables other types than it got. It holds the step's results and its Block."""


def loop(body: Run, condition: Tensor, *initial: Any, may_peel: bool = True) -> list[Any]:
    """The body gives the next condition first."""
    start = [as_predicate(condition), *map(_settled, initial)]

    def step(state: Tensors) -> Tensors:
        before, frame = refilled(start, iter(state)), current_frame()
        verdict, *results = body(*before[1:])
        after = [as_predicate(verdict), *(_fitted(_settled(a), b) for a, b in zip(results, before[1:], strict=True))]
        if list(map(_outline, before)) != list(map(_outline, after)):
            raise _MisfitError(after, frame and frame.block)
        return list(tensors_in(after))

    try:
        finals: list[Any] = refilled(start, iter(while_loop(lambda state: state[0], step, list(tensors_in(start)))))
        return finals[1:]
    except _MisfitError as misfit:
        pairs, block = list(zip(start, misfit.args[0], strict=True))[1:], misfit.args[1]
    if any(_is_blank(first) and not _is_blank(later) for first, later in pairs):
        filled = [_blank_like(later, block) if _is_blank(first) else first for first, later in pairs]
        return loop(body, condition, *filled, may_peel=may_peel)
    for first, later in pairs:
        if not (may_peel and _is_number(first)):
            _require_alike(first, later, "in each step of a loop")
    # A sum that starts from a number gets its type in the first step, which therefore comes before the loop.
    return branch(lambda: loop(body, *body(*initial), may_peel=False), lambda: list(initial), condition)


@converts("assert")
def assert_(held: Tensor, condition: Tensor) -> Tensor:
    """An op without results would be dead code. So one variable gathers the verdicts, and the outputs check it."""
    return held & core.reduce(condition, "min")


@converts("print")
def print_(x: Tensor, message: str, summarize: int) -> Tensor:
    elements = flat(x)[: None if summarize < 0 else summarize]
    show([f"{message} [", Listed(elements, "g" if x.dtype.is_inexact else "d"), "]\n"])
    return x
