"""Every way of copying ops, and of changing those that a Block already has. Recording only ever appends."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.errors import Location
from graphc.graph.nodes import SERIALS, Block, Op, OpKind, Value
from graphc.graph.sizes import Expr, Size
from graphc.graph.types import TensorType, map_sizes


def excerpt(ops: Iterable[Op], results: Iterable[Value] = ()) -> Block:
    """A Block that lists ops of another, for reading them."""
    block = Block()
    block.ops, block.results = list(ops), list(results)
    return block


def append_like(
    block: Block,
    op: Op,
    inputs: Sequence[Value],
    blocks: Sequence[Block],
    *,
    attrs: dict[str, Any] | None = None,
    results: Sequence[Value] | None = None,
    types: Sequence[TensorType] | None = None,
    location: Location | None = None,
) -> Op:
    """Append a copy of `op` on other operands and Blocks. It has those of the `results` given, under their names."""
    copy = Op(op.kind, inputs, op.attrs if attrs is None else attrs, blocks, location or op.location)
    originals = op.results if results is None else results
    for old, new in zip(originals, block.append(copy, types or [value.type for value in originals]), strict=True):
        new.name = old.name
    return copy


def inherit(new: Value, old: Value) -> None:
    """Make `new` what `old` is in another graph."""
    new.name, new.identity, new.stop_gradient, new.variable = old.name, old.identity, old.stop_gradient, old.variable


def copy_block(block: Block, target: Block, copies: dict[Value, Value]) -> Block:
    """Fill `target` with a copy that keeps all but the objects themselves, and note each Value's copy."""

    def pair(old: Value, new: Value) -> None:
        inherit(new, old)
        copies[old] = new

    for param in block.params:
        pair(param, target.add_param(param.type))
    for op in block.ops:
        blocks = [copy_block(inner, Block(), copies) for inner in op.blocks]
        copy = append_like(target, op, [copies.get(value, value) for value in op.inputs], blocks)
        copy.group = op.group
        for old, new in zip(op.results, copy.results, strict=True):
            pair(old, new)
    target.results = [copies.get(value, value) for value in block.results]
    return target


def redefine(op: Op, attrs: dict[str, Any], kind: OpKind | None = None) -> None:
    """Give an op other attributes, or another kind, under which its results keep their types."""
    op.attrs, op.kind = attrs, kind or op.kind


def replace_operands(ops: Iterable[Op], replacements: Mapping[Value, Value]) -> None:
    for op in ops:
        op.inputs = [replacements.get(value, value) for value in op.inputs]


def replace_uses(block: Block, replacements: Mapping[Value, Value]) -> None:
    """In the Block's operands and results, and in its graph's updates."""
    replace_operands(block.ops, replacements)
    block.results = [replacements.get(value, value) for value in block.results]
    if block.owner is not None:
        block.owner.updates = {name: replacements.get(value, value) for name, value in block.owner.updates.items()}
        block.owner.touch()


def insert_after(block: Block, additions: Mapping[Op | None, Sequence[Op]]) -> None:
    """Put ops right after others, or for None at the start. Those that the Block already has are moved."""
    moved = {op for ops in additions.values() for op in ops}
    placed = (new for op in block.ops if op not in moved for new in (op, *additions.get(op, ())))
    _set_ops(block, [*additions.get(None, ()), *placed])


def keep_only(block: Block, kept: Container[Op]) -> None:
    _set_ops(block, [op for op in block.ops if op in kept])


def silence(block: Block, among: Container[Op] | None = None) -> None:
    """Drop the host calls that give nothing from all of a Block's ops, or from some. A derivative's own stay."""
    chosen = [op for op in block.ops if among is None or op in among]
    for op in chosen:
        for inner in prim.blocks_run_by(op):
            silence(inner)
    if calls := {op for op in chosen if op.kind is prim.host_call and not op.results}:
        keep_only(block, set(block.ops) - calls)


def silenced(block: Block) -> Block:
    """The Block, or a copy, for computing its results a second time without printing a second time."""
    if not any(op.kind is prim.host_call for op in block.walk()):
        return block
    silence(copy := copy_block(block, Block(), {}))
    return copy


def take_ops(block: Block) -> list[Op]:
    """Empty a Block, so that others can be recorded between its ops as they are put back."""
    ops, block.ops = block.ops, []
    return ops


def put_back(block: Block, op: Op) -> None:
    op.serial = next(SERIALS)
    block.ops.append(op)


def declare_results(block: Block, op: Op, types: Sequence[TensorType]) -> Sequence[Value]:
    """Give an op its results before it is put into the Block."""
    results = block.append(op, types)
    block.ops.pop()
    return results


def take_place(value: Value, unused: Value) -> None:
    """Have the op that makes `unused` make `value` instead, for all that use that."""
    assert unused.producer is not None
    value.producer, value.index = unused.producer, unused.index
    value.producer.results = [value if result is unused else result for result in value.producer.results]


def add_capture(op: Op, operand: Value) -> None:
    op.inputs = [*op.inputs, operand]
    for block in op.blocks:
        block.add_param(operand.type, operand.stop_gradient)


def add_carry(op: Op, first: Value) -> tuple[list[Value], Value]:
    """Give a loop a last carry. Returns its parameter in each Block, and its result. The body must yet step it."""
    position = op.attrs.get("carries", len(op.results))
    op.inputs = [*op.inputs[:position], first, *op.inputs[position:]]
    for block in op.blocks:
        block.params.insert(position, Value(first.type, block))
    if op.kind is prim.scan:
        op.attrs = op.attrs | {"carries": position + 1}
    return [block.params[position] for block in op.blocks], add_result(op, first.type, position)


def add_result(op: Op, type: TensorType, position: int) -> Value:
    """For a branch or a loop that has results, and whose Blocks are given one more."""
    result = Value(type, op.results[0].block)
    op.results = [*op.results[:position], result, *op.results[position:]]
    for index, value in enumerate(op.results):
        value.producer, value.index = op, index
    if op.kind is prim.cond:
        op.attrs = op.attrs | {"types": tuple(value.type for value in op.results)}
    return result


def keep_captures(op: Op, used: Container[Value]) -> None:
    """Drop the operands that a branch or a loop only hands to parameters that are not `used`."""
    if op.kind is prim.custom_gradient:  # Its operands also say where the gradients go.
        return
    columns = list(zip(*(prim.captured(op, block) for block in op.blocks), strict=True))
    needed = [any(param in used for param in params) for params in columns]

    def narrowed(values: Sequence[Value]) -> list[Value]:
        start = len(values) - len(needed)
        return [*values[:start], *itertools.compress(values[start:], needed)]

    op.inputs = narrowed(op.inputs)
    for block in op.blocks:
        block.params = narrowed(block.params)


def detach_uses(value: Value, ops: Iterable[Op]) -> None:
    """Keep the gradients of these ops, the last of the Value's Block, from reaching it."""
    block, users = value.block, [op for op in ops if value in op.inputs]
    if block is not None and users:
        detach = Op(prim.detach, [value], {}, [], users[0].location._replace(call="stop_gradient"))
        detach.serial = users[0].serial
        (stopped,) = declare_results(block, detach, [value.type])
        block.ops.insert(block.ops.index(users[0]), detach)
        replace_operands(users, {value: stopped})
        if block.owner is not None:
            block.owner.touch()


def set_stop_gradient(value: Value, stop: bool) -> None:
    """What used a Value while it was stopped stays stopped."""
    if stop and not value.stop_gradient:
        value.stopped_at = next(SERIALS)
    elif value.stop_gradient and not stop and value.block is not None:
        since = max(value.stopped_at, value.producer.serial if value.producer else -1)
        later = itertools.takewhile(lambda op: op.serial > since, reversed(value.block.ops))
        detach_uses(value, [op for op in later if op.kind not in (prim.gradient, prim.detach)][::-1])
    value.stop_gradient = stop


def reopen(value: Value) -> None:
    """Undo `detach_uses` in the one call that made a Value, for the operands that no longer have `stop_gradient`."""
    if value.block is None or value.producer is None:
        return
    ops, pending = {value.producer}, [value.producer]
    while pending:
        made = {x.producer for x in pending.pop().inputs if x.producer and x.stop_gradient and not x.has_own_stop}
        pending += [op for op in made - ops if op.location == value.producer.location]
        ops.update(pending)
    plain = {op: [y for y in op.results if y.stop_gradient and not y.has_own_stop] for op in ops}
    for op in sorted(ops, key=lambda op: op.serial):
        cuts = [x.producer for x in op.inputs if x.producer and x.producer.location.call == "stop_gradient"]
        replace_operands([op], {cut.results[0]: cut.inputs[0] for cut in cuts if not cut.inputs[0].stop_gradient})
        for y in plain[op]:
            y.stop_gradient = op.stops_gradient(y.index, y.type.dtype)
    if value.block.owner is not None:
        value.block.owner.touch()


def resize(block: Block, resized: Callable[[Expr], Size]) -> None:
    """Replace every symbolic size, in inner Blocks too."""
    for op in block.walk():
        op.attrs = map_sizes(op.attrs, resized)
    for value in block.values():
        value.type = map_sizes(value.type, resized)


def turn_into_feed(value: Value) -> Op:
    """Have a top-level Value fed under its name, which cuts it off from what made it. Returns its `data` op."""
    producer, block = value.producer, value.block
    assert producer is not None and block is not None
    if producer.kind in (prim.data, prim.state):
        redefine(producer, producer.attrs, prim.data)
        return producer
    unused = Value(value.type, block)
    unused.producer, unused.index = producer, value.index
    producer.results = [unused if result is value else result for result in producer.results]
    feed = Op(prim.data, [], {"name": value.name, "type": value.type}, [], producer.location)
    feed.results, value.producer, value.index = [value], feed, 0
    insert_after(block, {producer: [feed]})
    return feed


def turn_into_state(reading: Op) -> None:
    """Have a reading of a variable see what the Scope holds, and not what was assigned."""
    (value,) = reading.results
    reading.kind, reading.inputs, reading.attrs = prim.state, [], {"name": value.variable, "type": value.type}


def _set_ops(block: Block, ops: list[Op]) -> None:
    block.ops = ops
    if block.owner is not None:
        block.owner.reindex()
