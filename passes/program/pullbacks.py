"""Appending to a pure function the ops that map the gradients of its results to those of its inputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Generic, NamedTuple

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.types import TensorType
from graphc.passes.program.autodiff import backward_pass
from graphc.passes.program.gradients import gradient_request
from graphc.passes.rewrite import GraphT
from graphc.tracing import control_flow, core
from graphc.tracing.bind import apply, bind, read, recording
from graphc.tracing.composite import VJP
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor
from graphc.transforms import paths
from graphc.transforms.row_gradient import add_gradients, as_rows


class Request(NamedTuple):
    seeded: tuple[int, ...]  # The positions of the results that have gradients.
    needed: tuple[int, ...]  # Those of the inputs that get some.


class Pullback(NamedTuple, Generic[GraphT]):
    graph: GraphT
    names: list[str]  # Of the feeds that it takes after the function's own, seeds last.
    counts: list[int]  # For each needed input, its gradient's results: none, a dense one, or ids and rows.


def sources_of(graph: Graph, names: Sequence[str]) -> list[list[Value]]:
    """For each input, the Values at which its gradient is taken. A variable has one for each assignment."""
    found: dict[str, list[Value]] = {name: [] for name in names}
    for op in graph.block.ops:
        for value in op.results:
            name = op.attrs["name"] if op.kind is prim.data else value.variable
            if name in found and not value.stop_gradient:
                found[name].append(value)
    return [found[name] for name in names]


def _effects(op: Op) -> list[Op]:
    """Those in the op, or the op itself, that running it does. A `custom_gradient` does not run its Block."""
    if getattr(op.kind, "effectful", False):
        return [op]
    blocks = () if op.kind is prim.custom_gradient else op.blocks
    return [effect for block in blocks for inner in block.ops for effect in _effects(inner)]


def unrepeatable(graph: Graph) -> list[Op]:
    """The ops whose results come of an effect, such as a collective's. A pullback has to be given those."""
    return [op for op in graph.block.ops if any(effect.results for effect in _effects(op))]


def _drop_statements(block: Block) -> None:
    """The effects that give nothing."""
    for op in block.ops:
        for inner in op.blocks if op.kind is not prim.custom_gradient else ():
            _drop_statements(inner)
    edit.keep_only(block, {op for op in block.ops if op.results or op.blocks or not _effects(op)})


def joined(function: GraphT, names: Sequence[str], request: Request) -> Pullback[GraphT]:
    """A copy whose ops go on, from the first seed's feed, to the gradients. Its Blocks have lost their statements."""
    graph = function.copy()
    for op in graph.block.ops:
        for block in op.blocks if op.kind is not prim.custom_gradient else ():
            _drop_statements(block)
    with recording(graph) as frame, using(grad_enabled=True, group=0):
        targets = [graph.block.results[position] for position in request.seeded]
        feeds = [_feed(graph, value.type) for value in targets]
        counts = _differentiate(frame, names, request, [Tensor(feed) for feed in feeds])
    return Pullback(graph, [str(feed.name) for feed in feeds], counts)


def repeating(function: GraphT, names: Sequence[str], request: Request) -> Pullback[GraphT]:
    """A pullback that computes all forward values again, except the `unrepeatable`. It can be differentiated too."""
    graph = function.copy()
    _drop_statements(graph.block)
    given = unrepeatable(graph)
    feeds: list[Value] = []

    def fed(type: TensorType, stop_gradient: bool) -> Tensor:
        """Its sizes may be known only in mid-run, which no feed can declare."""
        shape = tuple(size if isinstance(size, int) else graph.fresh_symbol() for size in type.shape)
        feeds.append(_feed(graph, TensorType(type.dtype, shape)))
        feeds[-1].stop_gradient = stop_gradient
        return core.reshape(Tensor(feeds[-1]), type.shape)

    with recording(graph) as frame, using(grad_enabled=True, group=0):
        _require_derivable(graph, names, request)
        for op in edit.take_ops(graph.block):
            if op in given:
                for value in list(op.results):
                    edit.take_place(value, read(_as_result_of(frame, op, fed(value.type, True))))
            else:
                edit.put_back(graph.block, op)
        graph.reindex()
        seeds = [fed(graph.block.results[position].type, False) for position in request.seeded]
        counts = _differentiate(frame, names, request, seeds)
    return Pullback(graph, [str(feed.name) for feed in feeds], counts)


def _feed(graph: Graph, type: TensorType) -> Value:
    name = next(name for k in range(len(graph.block.ops), 2**62) if graph.named(name := f"@feed{k}") is None)
    value = read(apply(prim.data, name=name, type=type))
    graph.set_name(value, name)
    return value


def _as_result_of(frame: Frame, op: Op, x: Tensor) -> Tensor:
    """`x`, with the derivative that the op has. Those of the collectives are linear."""
    if op.blocks or op.kind not in VJP or x.dtype.is_integer:
        return apply(prim.identity, x)
    operands = [x, *map(Tensor, op.inputs)]
    body = control_flow.trace(
        frame, lambda given: VJP[op.kind](given[0], *given, **op.attrs), [y.type for y in operands]
    )
    return bind(prim.custom_gradient, *operands, blocks=[body.block], outputs=1)[0]


def _require_derivable(graph: Graph, names: Sequence[str], request: Request) -> None:
    """The derivative of a branch or a loop runs its Block again."""
    holders = [op for op in unrepeatable(graph) if op.blocks]
    if holders:
        targets = [graph.block.results[position] for position in request.seeded]
        sources = [value for group in sources_of(graph, names) for value in group]
        passed = set(paths.flow(paths.ancestors(targets, {}), {}, sources, ())[0])
        for op in holders:
            if op in passed or "defines" in op.attrs:
                effect = next(effect for effect in _effects(op) if effect.results)
                message = f"the gradient of a compiled branch or loop would do this {effect.kind.name} again"
                raise located(UnsupportedError, message, at=effect.location)


def _differentiate(frame: Frame, names: Sequence[str], request: Request, seeds: Sequence[Tensor]) -> list[int]:
    """Make the gradients the results of the frame's graph, and return how many each needed input has."""
    graph = frame.program
    _require_derivable(graph, names, request)
    targets = [Tensor(graph.block.results[position]) for position in request.seeded]
    sources = sources_of(graph, [names[position] for position in request.needed])
    readings = [Tensor(value) for group in sources for value in group]
    found, parts = iter(backward_pass(frame, gradient_request(frame, targets, readings, seeds))), []
    for group in sources:
        terms = [term for _ in group if (term := next(found)) is not None]
        gradient = functools.reduce(add_gradients, terms[::-1]) if terms else None
        parts.append(() if gradient is None else as_rows(gradient) or (gradient,))
    graph.block.results = [read(apply(prim.identity, part)) for group in parts for part in group]
    return [len(group) for group in parts]
