"""Making a sum of padded slices one concatenation, as for the gradient of a tensor that was cut into pieces.

Each piece would otherwise cost as much as the whole. No result changes, since each element has one piece among zeros.
"""

from __future__ import annotations

import bisect
import math
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.nodes import Literal, Op, Value
from graphc.passes.optimize.products import count_users
from graphc.passes.rewrite import rewrite
from graphc.tracing import core
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor


class _Piece(NamedTuple):
    start: int
    stop: int
    axis: int
    pad: Op


class _Sum(NamedTuple):
    pieces: list[_Piece]  # Along one axis, in order and apart.
    rest: tuple[Op, int] | None = None  # The add and the position of its one term that is something else.


def merge_pads(program: Graph) -> Graph:
    ops = list(program.block.walk())
    pads = {op.results[0]: piece for op in ops if op.kind is prim.pad and (piece := _as_piece(op))}
    if len(pads) < 2:
        return program
    users = count_users(program)
    sums = {value: _Sum([piece]) for value, piece in pads.items()}
    for op in (op for op in ops if op.kind is prim.add and op.inputs[0].type == op.inputs[1].type):
        _extend(op, sums, {value for value in op.inputs if value in sums and users[value] == 1})
    merged = {value.producer: found for value, found in sums.items() if len(found.pieces) > 1}
    operands: dict[Op, Tensors] = {}

    def rule(op: Op, inputs: Tensors) -> Tensor | None:
        if op.kind in (prim.pad, prim.add):
            operands[op] = inputs
        if op not in merged:
            return None
        pieces, rest = merged[op]
        whole = _joined(pieces, [operands[piece.pad][0] for piece in pieces])
        return whole if rest is None else operands[rest[0]][rest[1]] + whole

    return rewrite(program, rule) if merged else program


def _as_piece(pad: Op) -> _Piece | None:
    (x, fill), starts, whole = pad.inputs, pad.attrs["starts"], pad.results[0].type
    axes = [axis for axis, size in enumerate(x.type.shape) if size != whole.shape[axis]]
    is_zero = (
        isinstance(fill, Literal) and whole.dtype.is_float and fill.array == 0 and math.copysign(1, fill.array) > 0
    )
    if not is_zero or len(axes) != 1 or set(pad.attrs["steps"]) != {1}:
        return None
    start, length = starts[axes[0]], x.type.shape[axes[0]]
    is_known = isinstance(start, int) and isinstance(length, int) and isinstance(whole.shape[axes[0]], int)
    return _Piece(start, start + length, axes[0], pad) if is_known else None


def _extend(add: Op, sums: dict[Value, _Sum], private: set[Value]) -> None:
    """Note what an add gives, if a term that nothing else uses is a single piece."""
    for position in (1, 0):
        term, other = add.inputs[position], add.inputs[1 - position]
        if term in private and sums[term].rest is None and len(sums[term].pieces) == 1:
            (piece,) = sums[term].pieces
            if other in private and _insert(sums[other].pieces, piece):
                sums[add.results[0]] = sums.pop(other)
            else:
                sums[add.results[0]] = _Sum([piece], (add, 1 - position))
            return


def _insert(pieces: list[_Piece], new: _Piece) -> bool:
    place = bisect.bisect(pieces, new.start, key=lambda piece: piece.start)
    is_apart = all(new.stop <= old.start or old.stop <= new.start for old in pieces[max(place - 1, 0) : place + 1])
    if fits := is_apart and new.axis == pieces[0].axis and new.start < new.stop:
        pieces.insert(place, new)
    return fits


def _joined(pieces: list[_Piece], contents: Tensors) -> Tensor:
    axis, whole = pieces[0].axis, pieces[0].pad.results[0].type
    ends, starts = [0, *(piece.stop for piece in pieces)], [*(piece.start for piece in pieces), whole.shape[axis]]
    parts = []
    for end, start, content in zip(ends, starts, [*contents, None], strict=True):
        if start != end:
            parts.append(core.full((*whole.shape[:axis], start - end, *whole.shape[axis + 1 :]), 0, whole.dtype))
        if content is not None:
            parts.append(content + 0.0)  # As the zeros of the other pieces did, this turns -0.0 into 0.0.
    return core.concat(parts, axis)
