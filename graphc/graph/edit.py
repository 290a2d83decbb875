"""Every way of copying ops, and of changing those that a Block already has. Recording only ever appends."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.errors import Location
from graphc.graph.nodes import Block, Op, OpKind, Value
from graphc.graph.types import TensorType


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


def copy_block(block: Block, target: Block, copies: dict[Value, Value]) -> Block:
    """Fill `target` with a copy that keeps all but the objects themselves, and note each Value's copy."""

    def pair(old: Value, new: Value) -> None:
        new.name, new.identity, new.stop_gradient = old.name, old.identity, old.stop_gradient
        new.variable, copies[old] = old.variable, new

    for param in block.params:
        pair(param, target.add_param(param.type))
    for op in block.ops:
        blocks = [copy_block(inner, Block(), copies) for inner in op.blocks]
        copy = append_like(target, op, [copies.get(value, value) for value in op.inputs], blocks)
        copy.training_only = op.training_only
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


def _set_ops(block: Block, ops: list[Op]) -> None:
    block.ops = ops
    if block.owner is not None:
        block.owner.reindex()
