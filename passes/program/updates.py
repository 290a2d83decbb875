"""Leaving updates out of a graph: all that training adds for a test clone, or some groups for a pruned run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.liveness import defined_symbols, live_ops, used_symbols
from graphc.graph.nodes import Block, Literal, Op, Value
from graphc.graph.sizes import Symbol

_NO_KEY = Literal(np.zeros((), np.uint64))


def leave_training(graph: Graph) -> None:
    """Drop every group of updates, stop updating statistics, and switch off the ops that follow the Program's mode.

    An op's `training` is true if it does follow, false if it never trains, and "always" if it always does.
    """
    keys: set[Value] = set()
    for op in graph.block.walk():
        if op.attrs.get("training") is True:
            edit.redefine(op, op.attrs | {"training": False})
            unused = [] if "updated" in op.attrs else [value for value in op.inputs if value.type == _NO_KEY.type]
            edit.replace_operands([op], dict.fromkeys(unused, _NO_KEY))
            keys.update(unused)

    def undone(op: Op) -> Mapping[Value, Value]:
        # What draws no numbers must not advance the generator, or evaluating would change the training run.
        advances_key = op.kind is prim.add and op.inputs[0] in keys
        return {op.results[0]: op.inputs[0]} if advances_key else prim.overwritten(op)

    _drop(graph, undone, lambda op: op.group != 0)


def keep_updates_of(graph: Graph, groups: Collection[int]) -> None:
    """Keep these groups, and the other updates that come with computing them and the Block's results."""

    def is_dropped(op: Op) -> bool:
        return op.group != 0 and op.group not in groups

    _drop(graph, lambda op: prim.overwritten(op) if is_dropped(op) else {}, is_dropped)
    chosen = [op for op in graph.block.ops if any(inner.group in groups for inner in edit.excerpt([op]).walk())]
    needed = set(live_ops(graph.block, [*graph.block.results, *(value for op in chosen for value in op.results)]))
    _drop(
        graph,
        lambda op: {} if op in needed or op.results[0].block is not graph.block else prim.overwritten(op),
        is_dropped,
    )
    read = {op.attrs["name"] for op in needed if op.kind is prim.state}
    graph.updates = {name: value for name, value in graph.updates.items() if value.producer in needed or name in read}


def _drop(graph: Graph, undone: Callable[[Op], Mapping[Value, Value]], is_dropped: Callable[[Op], bool]) -> None:
    """Replace what each op gives by `undone(op)`, and remove the dropped ops that nothing needs any more."""
    _bypass(graph.block, undone)
    graph.updates = {name: value for name, value in graph.updates.items() if not _is_initial(name, value)}
    _sweep(graph.block, [*graph.updates.values()], is_dropped)


def _bypass(block: Block, undone: Callable[[Op], Mapping[Value, Value]]) -> None:
    same: dict[Value, Value] = {}
    for op in block.ops:
        replaced = undone(op) if op.results else {}
        edit.replace_operands([op], same)
        same |= {new: same.get(old, old) for new, old in replaced.items()}
        if op.blocks:
            before = _passed_through(op)
            for inner in op.blocks:
                _bypass(inner, undone)
            same |= {result: operand for result, operand in _passed_through(op).items() if result not in before}
    edit.replace_uses(block, same)


def _passed_through(op: Op) -> dict[Value, Value]:
    """The results of a branch or a loop that are just operands of it."""
    if op.kind is prim.custom_gradient:
        return {}
    if op.kind is prim.cond:
        entering = [prim.captured(op, block) for block in op.blocks]
        given = [[table.get(_held(value)) for value in b.results] for table, b in zip(entering, op.blocks, strict=True)]
        return {result: a for result, a, b in zip(op.results, *given, strict=True) if a is not None and a is b}
    body = op.blocks[-1]
    carries = zip(op.results[: op.attrs.get("carries")], op.inputs, body.params, body.results, strict=False)
    return {result: operand for result, operand, param, stepped in carries if _held(stepped) is param}


def _held(value: Value) -> Value:
    """What a reading of a variable reads."""
    while (op := value.producer) and (op.kind is prim.assign or (op.kind is prim.detach and value.variable)):
        value = op.inputs[0]
    return value


def _is_initial(name: str, value: Value) -> bool:
    op = _held(value).producer
    return op is not None and op.kind is prim.state and op.attrs["name"] == name


def _sweep(block: Block, updates: Sequence[Value], is_dropped: Callable[[Op], bool]) -> set[Value]:
    """Returns the Values that are still used."""
    used, symbols, kept = {*updates, *block.results}, set[Symbol](), set[Op]()
    for op in reversed(block.ops):
        if not is_dropped(op) or not used.isdisjoint(op.results) or not symbols.isdisjoint(defined_symbols(op)):
            if op.blocks:  # A branch that no longer trains must not ask for the gradients, nor so for the labels.
                edit.keep_captures(op, set().union(*(_sweep(inner, (), is_dropped) for inner in op.blocks)))
            kept.add(op)
            used.update(op.inputs)
            symbols |= used_symbols(op)
    edit.keep_only(block, kept)
    return used
