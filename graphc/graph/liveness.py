"""Which ops a set of Values depends on, through operands and through size symbols."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set

from graphc.graph import primitives as prim
from graphc.graph.edit import excerpt, keep_only
from graphc.graph.nodes import Block, Op, Primitive, Value
from graphc.graph.sizes import Symbol, as_symbol
from graphc.graph.types import symbols_in


def defined_symbols(op: Op) -> list[Symbol]:
    """The size symbols to which `op` gives a value."""
    sizes = op.results[0].type.shape if op.kind is prim.data else op.attrs.get("defines", ())
    return [symbol for symbol in map(as_symbol, sizes) if symbol is not None]


def used_symbols(op: Op) -> set[Symbol]:
    """The symbols that the attributes of `op`, or of an op inside it, mention."""
    used = symbols_in(op.attrs) if op.attrs else set()
    for block in op.blocks:
        for inner in block.ops:
            used |= used_symbols(inner)
    return used


def is_effectful(op: Op) -> bool:
    if isinstance(op.kind, Primitive) and op.kind.effectful:
        return True
    return bool(op.blocks) and any(is_effectful(inner) for block in prim.blocks_run_by(op) for inner in block.ops)


def live_ops(
    block: Block, results: Sequence[Value], given: Set[Symbol] = frozenset(), *, effects: bool = True
) -> list[Op]:
    """The ops of `block` that must run for these results and its `effects`, in their order.

    None is needed to define a `given` size.
    """
    values, symbols, fed = set(results), set[Symbol](), set[Symbol]()
    live: set[Op] = set()
    for op in reversed(block.ops):
        defines = () if op.kind is prim.data else defined_symbols(op)
        if not values.isdisjoint(op.results) or not symbols.isdisjoint(defines) or (effects and is_effectful(op)):
            live.add(op)
            values.update(op.inputs)
            symbols |= used_symbols(op) - given
            if op.kind is prim.data:
                fed.update(defined_symbols(op))
    # Several feeds may carry one symbol. A feed is needed for its shape only if no other needed feed does.
    for op in block.ops:
        if op.kind is prim.data and not (symbols - fed).isdisjoint(defined_symbols(op)):
            live.add(op)
            fed.update(defined_symbols(op))
    return [op for op in block.ops if op in live]


def makers(values: Iterable[Value], follows: Callable[[Value], bool]) -> list[Op]:
    """The ops that make these Values, their operands and so on, as far as each Value is one to follow. In order."""
    found: set[Op] = set()
    stack = list(values)
    while stack:
        op = (value := stack.pop()).producer
        if op is not None and op not in found and follows(value):
            found.add(op)
            stack.extend(op.inputs)
    return sorted(found, key=lambda op: op.serial)


def last_users(block: Block) -> dict[Value, Op | None]:
    """For each Value that is used, the op after which it can be dropped. None for a result."""
    return {**{x: op for op in block.ops for x in op.inputs}, **dict.fromkeys(block.results)}


def pruned(block: Block) -> Block:
    """The Block, changed to have only its `live_ops`. Its parameters stay."""
    keep_only(block, set(live_ops(block, block.results)))
    return block


def live_part(block: Block, results: Sequence[Value]) -> Block:
    """`live_ops` as a Block with these results, for reading."""
    return excerpt(live_ops(block, results), results)
