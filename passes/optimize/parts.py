"""Computing only the part of a tensor that is used, such as the last token's row of a model's last layer.

The part is computed where it was taken, and so behind the checks of its bounds. What made the whole is then dead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op, Primitive, Value
from graphc.graph.sizes import Size, product
from graphc.passes.plan.indexing import estimate
from graphc.passes.rewrite import disposable, revise
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor

_SUMS = (prim.contract, prim.reduce)  # Lowering leaves the other ops to be computed where they are read.


class _Part(NamedTuple):
    """So many positions along an axis: evenly spaced from a start, or wherever an index says."""

    axis: int
    length: Size
    start: Size | Value
    step: int = 1

    def of(self, x: Tensor, index: Tensor) -> Tensor:
        if not isinstance(self.start, Value):
            return core.slice_axis(x, self.axis, self.start, self.length, self.step)
        rows = core.gather(core.move_axes(x, [self.axis], [0]), core.reshape(index, [self.length]))
        return core.move_axes(rows, [0], [self.axis])


class _Reduced(NamedTuple):
    """An op of which only a part is computed, and the axis of each operand that is cut with it, if any."""

    position: int
    part: _Part
    axes: Sequence[int | None]


def compute_parts(program: Graph) -> Graph:
    program = disposable(program)
    reduced, takers = _choose(program)
    made: dict[Op, Tensor] = {}

    def rule(taker: Op, inputs: Tensors) -> Tensor:
        for op in sorted(_not_made(taker, reduced, made), key=lambda op: reduced[op].position):
            _, part, axes = reduced[op]
            operands = [
                x if axis is None else made[source] if source in made else part._replace(axis=axis).of(x, inputs[-1])
                for x, source, axis in zip(map(Tensor, op.inputs), (y.producer for y in op.inputs), axes, strict=True)
            ]
            made[op] = apply(op.kind, *operands, **_with(op, part.axis, shape=part.length))
        x = made[taker.inputs[0].producer]  # type: ignore[index]
        if taker.kind is prim.gather:
            return core.reshape(x, taker.results[0].type.shape)
        return apply(prim.slice_, x, **_with(taker, takers[taker].axis, starts=0, steps=1))

    return revise(program, rule, takers.__contains__) if takers else program


def _with(op: Op, axis: int, **items: Size) -> dict[str, object]:
    """Its attributes, with other items for one axis."""
    return {name: core.on_axis(old, axis, items[name]) if name in items else old for name, old in op.attrs.items()}


def _not_made(taker: Op, reduced: dict[Op, _Reduced], made: dict[Op, Tensor]) -> set[Op]:
    found, pending = set[Op](), [taker.inputs[0].producer]
    while pending:
        if (op := pending.pop()) in reduced and op not in made and op not in found:
            found.add(op)
            pending += (x.producer for x in op.inputs)
    return found


def _choose(program: Graph) -> tuple[dict[Op, _Reduced], dict[Op, _Part]]:
    """The ops whose users all want the same part, as far back as that saves sums, and those that take such parts."""
    ops = list(program.block.walk())
    blocks = (program.block, *(block for op in ops for block in op.blocks))
    wanted: dict[Value, _Part | None] = dict.fromkeys(program.updates.values())  # None for the whole.
    wanted |= {x: None for block in blocks for x in block.results}
    possible, taken = dict[Op, _Reduced](), dict[Op, _Part]()
    for position, op in reversed(list(enumerate(ops))):
        if op.results and wanted.keys().isdisjoint(op.results):
            continue
        parts: list[_Part | None] = [None] * len(op.inputs)
        if len(op.results) == 1 and (part := wanted.get(op.results[0])) and (axes := _operand_axes(op, part.axis)):
            possible[op] = _Reduced(position, part, axes)
            parts = [None if axis is None else part._replace(axis=axis) for axis in axes]
        elif part := _part_taken(op):
            taken[op] = parts[0] = part
        for x, part in zip(op.inputs, parts, strict=True):
            wanted[x] = part if wanted.get(x, part) == part else None
    reduced, varying = dict[Op, _Reduced](), _varying(ops) if possible else set()
    for op in reversed(possible):
        if op.results[0] in varying and (op.kind in _SUMS or any(x.producer in reduced for x in op.inputs)):
            reduced[op] = possible[op]
    return reduced, {op: part for op, part in taken.items() if op.inputs[0].producer in reduced}


def _varying(ops: list[Op]) -> set[Value]:
    """The rest follows from weights alone, or is the same in all steps of its loop, and so is computed only once."""
    varying = set[Value]()
    for op in ops:
        for block in op.blocks:
            if op.kind is prim.while_:
                varying.update(block.params[: len(op.results)])
            else:
                varying.update(param for param, x in zip(block.params, op.inputs[1:], strict=True) if x in varying)
        if op.kind is prim.data or not varying.isdisjoint(op.inputs):
            varying.update(op.results)
    return varying


def _part_taken(op: Op) -> _Part | None:
    """If it is at most half, and can never be more than the whole."""
    if op.kind not in (prim.slice_, prim.gather) or 0 in (whole := op.inputs[0].type.shape) or not whole:
        return None
    if op.kind is prim.slice_:
        parts = map(_Part, range(len(whole)), op.attrs["shape"], op.attrs["starts"], op.attrs["steps"])
        part = min(parts, key=lambda part: estimate(part.length) / max(estimate(whole[part.axis]), 1))
    else:
        part = _Part(0, op.inputs[1].type.numel, op.inputs[1])
        if op.inputs[2:] or not (part.length == 1 or isinstance(part.length * whole[0], int)):
            return None
    return part if 0 < 2 * estimate(part.length) <= estimate(whole[part.axis]) else None


def _operand_axes(op: Op, axis: int) -> Sequence[int | None]:
    """Where each operand has this axis of the result. Empty if a position there depends on others."""
    shapes, result = [x.type.shape for x in op.inputs], op.results[0].type.shape
    if op.kind is prim.broadcast or (isinstance(op.kind, Primitive) and op.kind.elementwise):
        places = (axis - len(result) + len(shape) for shape in shapes)
        return [k if k >= 0 and shape[k] != 1 else None for k, shape in zip(places, shapes, strict=True)]
    if op.kind is prim.transpose:
        return [op.attrs["perm"][axis]]
    if op.kind is prim.reshape:
        place = (product(result[:axis]), result[axis])
        return [k for k, size in enumerate(shapes[0]) if (product(shapes[0][:k]), size) == place][:1]
    if op.kind is prim.slice_:
        return [axis] if shapes[0][axis] == result[axis] else []
    if op.kind is prim.reduce:
        return [[k for k in range(len(shapes[0])) if k not in op.attrs["axes"]][axis]]
    if op.kind is prim.contract:
        is_left, right = axis < len(shapes[0]) - op.attrs["depth"], axis - len(result) + len(shapes[1])
        return [axis, axis if axis < op.attrs["batch"] else None] if is_left else [None, right]
    return []
