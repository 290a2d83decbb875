"""Summing a gradient over the steps of a loop, at the cost of what each step contributes."""

from __future__ import annotations

import functools
from collections.abc import Callable

from graphc.graph import primitives as prim
from graphc.graph.liveness import defined_symbols
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.sizes import guess
from graphc.graph.types import symbols_in
from graphc.tracing import core
from graphc.tracing.bind import current_frame
from graphc.tracing.control_flow import Tensors, cond
from graphc.tracing.replay import replay, replay_op
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows
from graphc.transforms.sparse_terms import is_zero, with_rows_added

_DEEPEST = 64  # Ops that a step's gradient is followed back through.


class LoopSum:
    """That of one captured tensor.

    A step that reads a few rows adds to those alone. A step that multiplies by it only sets its two factors aside,
    and all steps' terms are one product after the loop.
    """

    def __init__(self, *, has_stacks: bool = True) -> None:
        self._has_stacks = has_stacks
        self.factors: Tensors = []  # In the body. The loop stacks them.
        self._products: list[tuple[int, Callable[[Tensor], Tensor]]] = []

    def added(self, total: Tensor, term: Tensor) -> Tensor:
        """In the body."""
        return total + term if current_frame() is None else self._added(total, term, lambda x: x, _DEEPEST)

    def finished(self, total: Tensor, stacks: Tensors) -> Tensor:
        """After the loop."""
        for (depth, placed), x, y in zip(self._products, stacks[::2], stacks[1::2], strict=True):
            total = total + placed(core.contract(core.move_axes(x, [0], [x.ndim - depth - 1]), y, 0, depth + 1))
        return total

    def _added(self, total: Tensor, term: Tensor, placed: Callable[[Tensor], Tensor], reach: int) -> Tensor:
        """`placed` makes a tensor of the term's shape a part of the whole sum."""
        op = term.value.producer
        if not isinstance(op, Op) or not reach or total.type != term.type:
            return total + term
        first, rest = Tensor(op.inputs[0]) if op.inputs else term, [Tensor(value) for value in op.inputs[1:]]
        added = functools.partial(self._added, reach=reach - 1)
        if op.kind is prim.broadcast and is_zero(first):
            return total
        if op.kind is prim.identity:
            return added(total, first, placed)
        if op.kind is prim.add and first.type == rest[0].type:
            return added(added(total, first, placed), rest[0], placed)
        if op.kind is prim.reshape and not _has_own_sizes(first):
            shape = term.sizes
            inner = added(core.reshape(total, first.sizes), first, lambda x: placed(core.reshape(x, shape)))
            return core.reshape(inner, shape)
        if op.kind is prim.scatter and op.attrs["mode"] == "add":
            return core.scatter(added(total, first, placed), *rest, mode="add")
        if (rows := as_rows(term)) is not None:
            return core.scatter(total, rows[1], rows[0], mode="add")
        if op.kind is prim.pad and (summed := with_rows_added(total, term)) is not None:
            return summed
        if op.kind is prim.cond and any(_adds_rows(block.results[term.value.index]) for block in op.blocks):
            branches = (functools.partial(_branch, block, total, rest, term.value.index) for block in op.blocks)
            return cond(first, *branches)[0]
        if op.kind is prim.scan and _sums_rows(op, index := term.value.index):
            operands = [total if k == index else Tensor(value) for k, value in enumerate(op.inputs)]
            return replay_op(op, operands, {})[index]
        if op.kind is prim.transpose:
            return self._added_turned(total, term, first, op.attrs["perm"], placed)
        return total if self._sets_aside(op, placed) else total + term

    def _added_turned(
        self, total: Tensor, term: Tensor, source: Tensor, perm: tuple[int, ...], placed: Callable[[Tensor], Tensor]
    ) -> Tensor:
        op = source.value.producer
        if not isinstance(op, Op):
            return total + term
        if op.kind is prim.scatter and op.attrs["mode"] == "add" and len(op.inputs) == 3:
            base, updates, index = map(Tensor, op.inputs)
            axis = perm.index(0)
            if is_zero(base) and perm == (*range(1, axis + 1), 0, *range(axis + 1, len(perm))):  # An `index_select`.
                updates = core.move_axes(updates, range(index.ndim), range(axis, axis + index.ndim))
                leading = [core.positions(updates.sizes[: axis + index.ndim], k) for k in range(axis)]
                return core.scatter(total, updates, *leading, index, mode="add")
        return total if self._sets_aside(op, lambda x: placed(core.transpose(x, perm))) else total + term

    def _sets_aside(self, op: Op, placed: Callable[[Tensor], Tensor]) -> bool:
        if (
            not self._has_stacks
            or op.kind is not prim.contract
            or op.attrs["batch"]
            or op.results[0].type.dtype.is_half
        ):
            return False
        x, y = map(Tensor, op.inputs)
        if _has_own_sizes(x) or _has_own_sizes(y) or guess(x.count + y.count) > guess(op.results[0].type.numel):
            return False
        self.factors += [x, y]
        self._products.append((op.attrs["depth"], placed))
        return True


def _branch(block: Block, total: Tensor, operands: Tensors, position: int) -> Tensors:
    return [LoopSum(has_stacks=False).added(total, replay(block, operands)[position])]


def _scattered_into(value: Value) -> list[Value]:
    """The versions that a value has been, last first, through nothing but additions to rows."""
    versions = [value]
    while (op := value.producer) and (
        op.kind in (prim.identity, prim.reshape) or (op.kind is prim.scatter and op.attrs["mode"] == "add")
    ):
        versions.append(value := op.inputs[0])
    return versions


def _adds_rows(value: Value) -> bool:
    return any(version.producer and version.producer.kind is prim.scatter for version in _scattered_into(value))


def _sums_rows(loop: Op, index: int) -> bool:
    """Whether an inner loop's carry starts as zeros, and is used for nothing but being added to."""
    (body,) = loop.blocks
    if index >= loop.attrs["carries"] or not is_zero(Tensor(loop.inputs[index])):
        return False
    versions = _scattered_into(body.results[index])
    carries = body.results[: loop.attrs["carries"]]
    uses = sum(value in versions for value in (*carries, *(value for op in body.ops for value in op.inputs)))
    return versions[-1] is body.params[index] and uses == len(versions)


def _has_own_sizes(x: Tensor) -> bool:
    """Whether any differs from step to step."""
    frame, used = current_frame(), symbols_in(x.type)
    assert frame is not None
    return bool(used) and any(not used.isdisjoint(defined_symbols(op)) for op in frame.block.walk())
