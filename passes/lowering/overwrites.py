"""Taking small parts of a tensor before a scatter writes into it, so that the scatter can work in place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.types import symbols_in
from graphc.passes.plan.indexing import estimate


def _origin(value: Value) -> Value:
    while value.producer is not None and value.producer.kind is prim.reshape:
        value = value.producer.inputs[0]
    return value


def _takes_small_part(op: Op) -> bool:
    return op.kind in (prim.gather, prim.slice_) and 4 * estimate(op.results[0].type.numel) <= estimate(
        op.inputs[0].type.numel
    )


def with_reads_first(block: Block) -> Sequence[Op]:
    """The Block's ops, with each gather ahead of a scatter into the same tensor, if its operands are there by then."""
    places, scatters, ahead = (
        {op: place for place, op in enumerate(block.ops)},
        dict[Value, Op](),
        defaultdict[Op, list[Op]](list),
    )
    for op in block.ops:
        if op.kind is prim.scatter:
            scatters.setdefault(_origin(op.inputs[0]), op)
        elif op.kind is prim.gather and (scatter := scatters.get(_origin(op.inputs[0]))) and _takes_small_part(op):
            is_ready = all(places.get(value.producer, -1) < places[scatter] for value in op.inputs if value.producer)
            has_known_sizes = symbols_in(op.results[0].type) <= symbols_in(scatter.inputs[1].type)
            ahead[scatter] += [op] if is_ready and has_known_sizes else []
    moved = {op for ops in ahead.values() for op in ops}
    return [new for op in block.ops if op not in moved for new in (*ahead.get(op, ()), op)] if moved else block.ops


def read_before_overwritten(ops: Sequence[Op]) -> set[Value]:
    """The parts to store at once."""
    found, targets = set[Value](), set[Value]()
    for op in reversed(ops):
        if op.kind is prim.scatter:
            targets.add(_origin(op.inputs[0]))
        elif targets and _takes_small_part(op) and _origin(op.inputs[0]) in targets:
            found.update(op.results)
    return found
