"""Branches and loops over flat lists of tensors: Python's own in eager mode, ops that hold Blocks in a Program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, UnsupportedError, located, user_location
from graphc.graph.liveness import defined_symbols
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.sizes import Call, Size, Symbol, as_atom, guess
from graphc.graph.types import TensorType, symbols_in
from graphc.tracing import core
from graphc.tracing.bind import bind, current_frame, read, recording, require_assignable
from graphc.tracing.composite import Composite
from graphc.tracing.mode import Settings
from graphc.tracing.recorder import Frame, Resizable
from graphc.tracing.tensor import Tensor

T = TypeVar("T")
Tensors = list[Tensor]


def as_predicate(x: Tensor) -> Tensor:
    """A one-element tensor as a 0-d bool."""
    if isinstance(x.count, int) and x.count != 1:
        raise located(ShapeError, f"a condition must have exactly one element, but it is {x.type}")
    return core.cast(core.reshape(x, ()), DType.bool)


def trace(
    parent: Frame,
    function: Callable[[Tensors], Sequence[Tensor]],
    types: Sequence[TensorType],
    resized: Mapping[object, TensorType] | None = None,
) -> Frame:
    """Record `function` into a new Block. What it captures and assigns is left in the Frame, for `close`."""
    with recording(parent.program, Block(), parent) as frame:
        frame.resized = resized or {}
        params = [Tensor(frame.block.add_param(type, not type.dtype.is_inexact)) for type in types]
        frame.block.results = [read(result) for result in function(params)]
    return frame


def close(frames: Sequence[Frame], carries: int) -> tuple[Tensors, Tensors]:
    """Give the Blocks of one op the same outer parameters. Returns the outer Tensors assigned, and those only read.

    The assigned ones become further carries: parameters and results after the first `carries` of each.
    """
    assigned = {cell: tensor for frame in frames for cell, (tensor, _) in frame.writes.items()}
    captured = {
        cell: tensor for frame in frames for cell, (tensor, _) in frame.captures.items() if cell not in assigned
    }
    for frame in frames:
        block = frame.block
        block.params[carries:carries] = [frame.capture(tensor) for tensor in assigned.values()]
        block.params += [frame.capture(tensor) for tensor in captured.values()]
        block.results[carries:carries] = [frame.read(tensor) for tensor in assigned.values()]
    return list(assigned.values()), list(captured.values())


def _assign(assigned: Tensors, results: Tensors, start: int) -> Tensors:
    frame = current_frame()
    assert frame is not None
    for tensor, result in zip(assigned, results[start:], strict=False):
        require_assignable(tensor, result)
        frame.write(tensor, result.graph_value)
    return results[:start] + results[start + len(assigned) :]


def cond(
    predicate: Tensor, if_true: Callable[[], Sequence[Tensor]], if_false: Callable[[], Sequence[Tensor]]
) -> Tensors:
    frame, predicate = current_frame(), as_predicate(predicate)
    if frame is None:
        return list(if_true() if predicate.array else if_false())
    return join_branches(predicate, [trace(frame, lambda _: if_true(), ()), trace(frame, lambda _: if_false(), ())])


@contextmanager
def only_if(predicate: Tensor) -> Iterator[None]:
    """Record a `with` block as a branch, which acts by its assignments to outer Tensors."""
    if (frame := current_frame()) is None:
        raise located(UnsupportedError, "only a Program can skip a `with` block", "hint: use Python's `if`")
    with recording(frame.program, Block(), frame) as taken:
        yield
    join_branches(as_predicate(predicate), [taken, trace(frame, lambda _: [], ())])


def join_branches(predicate: Tensor, branches: Sequence[Frame]) -> Tensors:
    """The results of the `cond` of two traced Blocks."""
    assigned, captured = close(branches, 0)
    blocks = [branch.block for branch in branches]
    types, defines = [], []
    for a, b in zip(blocks[0].results, blocks[1].results, strict=False):
        shape = list(a.type.shape)
        for axis, (m, n) in enumerate(zip(a.type.shape, b.type.shape, strict=False)):
            if m != n:
                shape[axis] = branches[0].program.fresh_symbol()
                defines.append(shape[axis])
        types.append(TensorType(a.type.dtype, tuple(shape)))
    attrs = {"types": tuple(types)} | ({"defines": tuple(defines)} if defines else {})
    return _assign(assigned, bind(prim.cond, predicate, *assigned, *captured, blocks=blocks, **attrs), 0)


def may_change(before: Size, after: Size, body: Block) -> bool:
    """Whether a carry's size really varies, rather than being another name for the same size."""
    if before == after:
        return False
    definers = {symbol: op for op in body.walk() for symbol in defined_symbols(op)}

    def is_alias(size: Size) -> bool:
        atom = as_atom(size)
        if isinstance(atom, Call):
            return atom.function == "join" and all(map(is_alias, atom.args))
        if not isinstance(atom, Symbol) or atom not in definers:
            return size == before or atom is not None
        op = definers[atom]
        return op.kind is prim.cond and all(
            is_alias(given)
            for branch in op.blocks
            for type, result in zip(op.attrs["types"], branch.results, strict=True)
            for declared, given in zip(type.shape, result.type.shape, strict=True)
            if declared == size
        )

    return isinstance(before, int) or not is_alias(after)


class _Notes:
    """Which sizes a loop's body changes, and the notes of the loops inside it.

    When a body is recorded again, those start from what they found, or the time would double with each level.
    """

    def __init__(self, outline: object) -> None:
        self.outline, self.changing, self.inner, self.begun = outline, list[tuple[int, int]](), list[_Notes](), 0

    @staticmethod
    def for_next_loop(types: Sequence[TensorType]) -> _Notes:
        outer, outline = _loops.innermost, (user_location(), [(type.dtype, type.rank) for type in types])
        if outer is None:
            return _Notes(outline)
        if outer.begun == len(outer.inner) or outer.inner[outer.begun].outline != outline:
            outer.inner[outer.begun :] = [_Notes(outline)]
        outer.begun += 1
        return outer.inner[outer.begun - 1]


class _Loops(Settings):
    innermost: _Notes | None = None  # Of the loop whose body this thread is recording.


_loops = _Loops()


def while_loop(
    test: Callable[[Tensors], Tensor],
    step: Callable[[Tensors], Sequence[Tensor]],
    init: Tensors,
    changing: Sequence[tuple[int, int]] = (),
) -> Tensors:
    """`changing` has the carries' positions and axes whose sizes are known to vary. Any others are found."""
    frame = current_frame()
    if frame is None:
        while as_predicate(test(init)).array:
            init = list(step(init))
        return init
    notes = _Notes.for_next_loop([x.type for x in init])
    notes.changing += [place for place in changing if place not in notes.changing]
    symbols: dict[tuple[int, int], Size] = {}
    resized: dict[object, TensorType] = {}
    while True:  # A size that the body changes becomes a symbol, and the body is recorded again with it.
        symbols |= {place: frame.program.fresh_symbol() for place in notes.changing if place not in symbols}
        types = [
            TensorType(x.dtype, tuple(symbols.get((k, a), n) for a, n in enumerate(x.sizes)))
            for k, x in enumerate(init)
        ]
        notes.begun = 0
        with _loops.using(innermost=notes):
            body = trace(frame, step, types, resized)
        for position, (type, result) in enumerate(zip(types, body.block.results, strict=False)):
            for axis, (before, after) in enumerate(zip(type.shape, result.type.shape, strict=False)):
                if (position, axis) not in symbols and may_change(before, after, body.block):
                    notes.changing.append((position, axis))
        grown = {cell: x for cell, (x, _) in body.writes.items() if isinstance(x, Resizable) and cell not in resized}
        for cell, x in grown.items():
            resized[cell] = TensorType(x.dtype, (frame.program.fresh_symbol(), *x.sizes[1:]))
        if len(notes.changing) == len(symbols) and not grown and not body.is_stale:
            break
    defines = [*symbols.values(), *(type.shape[0] for type in resized.values())]
    if len(body.block.results) != len(init):
        raise located(ShapeError, f"the body returns {len(body.block.results)} tensors for {len(init)} loop variables")
    condition = trace(frame, lambda carries: [as_predicate(test(carries))], types, resized)
    if condition.writes:  # The op's test can have no effects, so this one runs before the loop and after each step.

        def judged(carries: Sequence[Tensor]) -> Tensors:
            return [*carries, as_predicate(test(list(carries)))]

        return while_loop(lambda state: state[-1], lambda state: judged(step(state[:-1])), judged(init), changing)[:-1]
    verdict, condition.block.results = condition.block.results, []
    assigned, captured = close([condition, body], len(init))
    condition.block.results = verdict
    attrs = {"defines": tuple(defines)} if defines else {}
    results = bind(prim.while_, *init, *assigned, *captured, blocks=[condition.block, body.block], **attrs)
    return _assign(assigned, results, len(init))


def scan(
    step: Callable[[Tensors, Tensors], tuple[Sequence[Tensor], Sequence[Tensor]]],
    init: Sequence[Tensor],
    sequences: Sequence[Tensor],
    *,
    length: Size | None = None,
    reverse: bool = False,
) -> tuple[Tensors, Tensors]:
    """Loop over the rows of `sequences`: `carries, rows_out = step(carries, rows_in)`.

    Returns the last carries, and the output rows stacked in the order of the input rows.
    """
    frame, count = current_frame(), len(init)
    length = sequences[0].sizes[0] if length is None else length
    if frame is None:
        assert isinstance(length, int)
        return _scan_eagerly(step, list(init), sequences, length, reverse)

    def flat_step(params: Tensors) -> Tensors:
        carries, rows = step(params[:count], params[count:])
        return [*carries, *rows]

    body = trace(frame, flat_step, [x.type for x in init] + [TensorType(x.dtype, x.sizes[1:]) for x in sequences])
    assigned, captured = close([body], count)
    carries = count + len(assigned)
    # These are stacked too, for the gradient. Without one, they are dead code.
    history = body.block.params[:carries] + products_by_weights(body.block, carries + len(sequences))
    body.block.results += history
    attrs = {"length": length, "carries": carries, "sequences": len(sequences), "reverse": reverse}
    results = bind(prim.scan, *init, *assigned, *sequences, *captured, blocks=[body.block], **attrs)
    results = _assign(assigned, results[: len(results) - len(history)], count)
    return results[:count], results[count:]


def _multiplies(op: Op) -> bool:
    if isinstance(op.kind, Composite):
        return any(map(_multiplies, op.kind.body([x.type for x in op.inputs], op.attrs).ops))
    return op.kind is prim.contract


def products_by_weights(body: Block, captures: int) -> list[Value]:
    """Those that cost more to repeat than to keep, being no larger than the weight. It is among the captures."""
    weights = {param for param in body.params[captures:] if not param.stop_gradient}
    own, found = {symbol for op in body.walk() for symbol in defined_symbols(op)}, []
    for op in body.ops:
        if op.kind is prim.transpose and op.inputs[0] in weights:
            weights.add(op.results[0])
        elif len(op.results) == 1 and (used := [x.type for x in op.inputs if x in weights]) and _multiplies(op):
            made = op.results[0].type
            if own.isdisjoint(symbols_in(made)) and guess(made.numel) <= max(guess(type.numel) for type in used):
                found.append(op.results[0])
    return found


def scan_with_note(
    step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors, T]], init: Tensors, sequences: Tensors, *, reverse: bool
) -> tuple[Tensors, Tensors, T]:
    """`scan`, whose step also gives a Python value that is the same each time, and so need not store it anywhere."""
    notes: list[T] = []

    def noting(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        *results, note = step(carries, rows)
        notes[:] = [note]
        return results[0], results[1]

    return *scan(noting, init, sequences, reverse=reverse), notes[0]


def _scan_eagerly(
    step: Callable[[Tensors, Tensors], tuple[Sequence[Tensor], Sequence[Tensor]]],
    carries: Tensors,
    sequences: Sequence[Tensor],
    length: int,
    reverse: bool,
) -> tuple[Tensors, Tensors]:
    if length == 0:  # One step on zeros shows the types of the rows that there are none of.
        _, samples = step(carries, [core.full(x.sizes[1:], 0, x.dtype) for x in sequences])
        return carries, [core.full((0, *y.sizes), 0, y.dtype) for y in samples]
    order, rows = -1 if reverse else 1, []
    items = [core.unbind(x, 0) for x in sequences]  # Taken one by one, each would have a gradient as large as all.
    for index in range(length)[::order]:
        stepped, outputs = step(carries, [column[index] for column in items])
        carries = list(stepped)
        rows.append([core.insert_axes(y, [0]) for y in outputs])
    return carries, [core.concat(column, 0) for column in zip(*rows[::order], strict=True)]
