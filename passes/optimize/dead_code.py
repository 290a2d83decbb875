"""Dead code removal, including the results, carries and captures that a branch or loop does not need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.liveness import defined_symbols, is_effectful
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.sizes import Symbol
from graphc.graph.types import symbols_in
from graphc.passes.rewrite import GraphT


class _Kept(NamedTuple):
    """What is needed of an op: positions of its results and inputs, and of each Block's parameters and results."""

    results: Sequence[int]
    inputs: Sequence[int]
    blocks: Sequence[tuple[Sequence[int], Sequence[int]]] = ()


def remove_dead_code(program: GraphT) -> GraphT:
    """Keep what the fetches and the updates depend on. Feeds stay, since their sizes may be needed."""
    kept: dict[Op, _Kept | None] = {}  # None for one without Blocks, which is needed whole.
    _mark(program.block, [*program.block.results, *program.updates.values()], kept, set())
    kept.update({op: None for op in program.block.ops if op.kind is prim.data})
    if program.is_disposable and not any(kept.values()):
        dead = [op for op in program.block.ops if op not in kept]
        edit.keep_only(program.block, kept)
        for op in dead:
            op.dismantle()
        return program
    result, values = program.empty_like(), dict[Value, Value]()
    _sweep(program.block, result.block, [], range(len(program.block.results)), kept, values)
    result.updates = {name: values.get(value, value) for name, value in program.updates.items()}
    return result


def _mark(block: Block, results: Sequence[Value], kept: dict[Op, _Kept | None], symbols: set[Symbol]) -> set[int]:
    """Note what these results need, and return the positions of the parameters among it."""
    live = set(results)
    for op in reversed(block.ops):
        sized = symbols.intersection(defined_symbols(op)) if "defines" in op.attrs else set()
        if live.isdisjoint(op.results) and not sized and not is_effectful(op):
            continue
        if op.blocks:
            wanted = {k for k, result in enumerate(op.results) if result in live or sized & symbols_in(result.type)}
            kept[op] = keep = _mark_control(op, wanted, kept, symbols)
            live.update(op.inputs[index] for index in keep.inputs)
        else:
            kept[op] = None
            live.update(op.inputs)
        if op.attrs:
            symbols |= symbols_in(op.attrs).difference(defined_symbols(op))
    return {index for index, param in enumerate(block.params) if param in live}


def _mark_control(op: Op, wanted: set[int], kept: dict[Op, _Kept | None], symbols: set[Symbol]) -> _Kept:
    def needs(block: Block, positions: set[int]) -> set[int]:
        return _mark(block, [block.results[index] for index in positions], kept, symbols)

    if op.kind is prim.custom_gradient:  # An exported model may be trained further.
        (backward,) = op.blocks
        needs(backward, set(range(len(backward.results))))
        whole = range(len(op.inputs))
        return _Kept(range(len(op.results)), whole, [(whole, range(len(backward.results)))])
    if op.kind is prim.cond:
        params = sorted(needs(op.blocks[0], wanted) | needs(op.blocks[1], wanted))
        return _Kept(sorted(wanted), [0, *(index + 1 for index in params)], [(params, sorted(wanted))] * 2)
    carries = set(range(op.attrs.get("carries", len(op.results))))
    if earlier := kept.get(op):  # Going on from an outer loop's last round keeps deep nests from exponential time.
        wanted = wanted.union(earlier.results)
    if op.attrs.get("defines"):
        wanted = wanted | {index for index in carries if symbols_in(op.results[index].type) & {*defined_symbols(op)}}
    tested = needs(op.blocks[0], {0}) if op.kind is prim.while_ else set()
    while True:  # A carry is needed if a needed one reads it.
        used = tested | needs(op.blocks[-1], wanted)
        if used & carries <= wanted:
            break
        wanted = wanted | used & carries
    params, results = sorted(used | wanted & carries), sorted(wanted)
    return _Kept(results, params, [(params, [0]), (params, results)][-len(op.blocks) :])


def _sweep(
    block: Block,
    target: Block,
    params: Sequence[int],
    results: Sequence[int],
    kept: dict[Op, _Kept | None],
    values: dict[Value, Value],
) -> Block:
    for index in params:
        values[block.params[index]] = target.add_param(block.params[index].type)
        edit.inherit(target.params[-1], block.params[index])
    for op in block.ops:
        if op in kept:
            keep = kept[op] or _Kept(range(len(op.results)), range(len(op.inputs)))
            blocks = [_sweep(b, Block(), *io, kept, values) for b, io in zip(op.blocks, keep.blocks, strict=True)]
            inputs = [values.get(op.inputs[index], op.inputs[index]) for index in keep.inputs]
            attrs, originals = _narrowed_attrs(op, keep) if blocks else op.attrs, [op.results[i] for i in keep.results]
            copy = edit.append_like(target, op, inputs, blocks, attrs=attrs, results=originals)
            copy.group = op.group
            for old, new in zip(originals, copy.results, strict=True):
                edit.inherit(new, old)
                values[old] = new
    target.results = [values.get(block.results[index], block.results[index]) for index in results]
    return target


def _narrowed_attrs(op: Op, keep: _Kept) -> dict[str, object]:
    if op.kind is prim.cond:
        types = tuple(op.attrs["types"][index] for index in keep.results)
        defines = tuple(size for size in op.attrs.get("defines", ()) if any(size in type.shape for type in types))
        return {"types": types} | ({"defines": defines} if defines else {})
    if op.kind is prim.scan:
        carries = sum(index < op.attrs["carries"] for index in keep.inputs)
        end = sum(index < op.attrs["carries"] + op.attrs["sequences"] for index in keep.inputs)
        return op.attrs | {"carries": carries, "sequences": end - carries}
    return op.attrs
