"""Which forward values a backward pass is given, and which it computes again: a minimum cut between the two costs."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.nodes import Op, Value
from graphc.passes.plan.indexing import estimate

# Costs are for each element, in units of which saving one byte takes `_BYTE`.
_BYTE, _ARITHMETIC, _FUNCTION = 16, 3, 24
_FUNCTIONS = {
    prim.exp,
    prim.expm1,
    prim.log,
    prim.log1p,
    prim.sin,
    prim.cos,
    prim.tanh,
    prim.erf,
    prim.atan2,
    prim.pow_,
}
_VIEWS = {prim.reshape, prim.transpose, prim.broadcast, prim.flip, prim.slice_, prim.window}
_COPIES = {prim.pad, prim.concat, prim.gather}
_FREE = {prim.data, prim.constant, prim.size, prim.iota}

_WINDOW = 256  # The most values in one cut, which keeps the time linear.
_WORTH_A_CUT = _BYTE << 20  # Importing networkx takes longer than most compilations.


class _Node(NamedTuple):
    saving: int
    repeating: int | None  # None if its op is not one to repeat.
    operands: tuple[int, ...]  # As places in the window.
    is_wanted: bool


def choose_saved(
    ops: Sequence[Op], wanted: Iterable[Value], results: Container[Value], unstored: Container[Value] = ()
) -> list[Value]:
    """The results of these primitives from which, with the feeds, the `wanted` ones follow most cheaply.

    Saving one of the `results` of the forward pass costs less, since it is stored anyway. The `unstored` are only
    evaluated in pieces, like the masks of attention, and so are always repeated.
    """
    needed = set(wanted)
    reached, pending = set(needed), []
    for op in reversed(ops):
        if op.kind not in _FREE and not reached.isdisjoint(op.results):
            pending += [value for value in op.results[::-1] if value in reached]
            reached.update(op.inputs if _repeating(op) is not None else ())
    candidates, saved = set(pending), []
    for start in range(0, len(pending), _WINDOW):  # From the last on. What a window leaves open is wanted of the next.
        own = pending[start : start + _WINDOW]
        operands = {value: [x for x in _operands(value) if x in candidates] for value in own}
        values = list(dict.fromkeys([*own, *(x for group in operands.values() for x in group)]))
        places = {value: place for place, value in enumerate(values)}
        nodes = tuple(
            _Node(
                0 if value in needed and value not in operands else _saving(value) // (2 if value in results else 1),
                _cost(value, value in unstored) if value in operands else None,
                tuple(places[x] for x in operands.get(value, ())),
                value in needed and value in operands,
            )
            for value in values
        )
        repeated = _repeated(nodes)
        for place, value in enumerate(own):
            if value in needed and place in repeated:
                needed.update(operands[value])
            elif value in needed:
                saved.append(value)
    return saved[::-1]


def _operands(value: Value) -> Sequence[Value]:
    op = value.producer
    return () if op is None or _repeating(op) is None else op.inputs


def _saving(value: Value) -> int:
    return _BYTE * (estimate(value.type.numel) * value.type.dtype.itemsize + 1024)  # An array has a cost of its own.


def _cost(value: Value, is_unstored: bool) -> int | None:
    cost = None if value.producer is None else _repeating(value.producer)
    return 0 if cost and is_unstored else cost


def _repeating(op: Op) -> int | None:
    if op.kind in _VIEWS:
        return 0
    if op.kind not in _COPIES and not getattr(op.kind, "elementwise", False):
        return None
    type = op.results[0].type
    cost = _FUNCTION if op.kind in _FUNCTIONS or op.kind in _COPIES else _ARITHMETIC
    return estimate(type.numel) * cost * max(type.dtype.itemsize // 4, 1)


@functools.lru_cache(maxsize=16)
def _repeated(nodes: tuple[_Node, ...]) -> set[int]:
    """The places of the values to compute again, if they are needed. Users come before their operands."""
    needed, repeated = {place for place, node in enumerate(nodes) if node.is_wanted}, set()
    for place, node in enumerate(nodes):  # Greedily at first, looking one op back.
        more = sum(nodes[x].saving for x in set(node.operands) - needed)
        if place in needed and node.repeating is not None and node.repeating + more <= node.saving:
            repeated.add(place)
            needed.update(node.operands)
    at_stake = sum(nodes[place].saving for place in needed - repeated if nodes[place].repeating is not None)
    return _minimum_cut(nodes) if at_stake >= _WORTH_A_CUT else repeated


def _minimum_cut(nodes: Sequence[_Node]) -> set[int]:
    """Each value is an edge from its op to its uses. Edges without a capacity cannot be cut."""
    import networkx

    network = networkx.DiGraph()
    for place, node in enumerate(nodes):
        op, uses = 2 * place, 2 * place + 1
        network.add_edge("forward", op, **({} if node.repeating is None else {"capacity": node.repeating}))
        network.add_edge(op, uses, capacity=node.saving)
        network.add_edges_from((2 * operand + 1, op) for operand in node.operands)
        if node.is_wanted:
            network.add_edge(uses, "backward")
    flow = networkx.algorithms.flow.boykov_kolmogorov
    backward = networkx.minimum_cut(network, "forward", "backward", flow_func=flow)[1][1]
    return {place for place in range(len(nodes)) if 2 * place in backward}
