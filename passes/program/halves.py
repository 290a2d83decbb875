"""A pure function and its gradient as two graphs, the first of which gives the second what is worth saving.

The cut is made among primitives, routines and convolutions, after equal ops are merged, since a derivative repeats much
of a composite's body. Whatever follows them, the function's own ops then come out the same, so a place in their list
names a value in all the graphs that are made here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, cast

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.liveness import defined_symbols, live_ops, makers, used_symbols
from graphc.graph.nodes import Op, OpKind, Value
from graphc.graph.sizes import Shape, Symbol
from graphc.graph.types import TensorType, symbols_in
from graphc.passes.lowering.uses import count_uses
from graphc.passes.optimize.decompose import decompose
from graphc.passes.optimize.simplify import merge_common_ops
from graphc.passes.program.axis_order import CONVOLUTIONS, axis_orders
from graphc.passes.program.pullbacks import Pullback, Request, joined
from graphc.passes.program.saving import choose_saved
from graphc.passes.rewrite import GraphT
from graphc.tracing import core
from graphc.tracing.bind import apply, read, recording
from graphc.tracing.composite import Routine
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor


class Halves(Generic[GraphT]):
    """`forward` gives the function's results, then more. A `backward` takes those at the positions `passed`."""

    def __init__(self, function: GraphT, names: Sequence[str], whole: Request, joint: Pullback[GraphT]) -> None:
        """`joint` is for the `whole` request, of which any other is a part."""
        self._function, self._names = function, names
        self.forward = graph = _flattened(function)
        ops, outputs = list(graph.block.ops), set(graph.block.results)
        self._length, values, orders = len(ops), _values(ops), axis_orders(ops)
        flat, first, second = self._parts(joint)
        places = {value: place for place, value in enumerate(_values(first))}
        wanted = [*(value for op in second for value in op.inputs), *flat.block.results]
        stored = {value for value, place in places.items() if values[place] in outputs}
        uses = count_uses(edit.excerpt([*first, *second]), [*flat.block.results, *stored])
        saved = choose_saved(first, wanted, stored, {value for value in places if not uses[value]})
        self._saved = {
            k: None if values[k] in outputs else orders.get(values[k]) for k in map(places.__getitem__, saved)
        }
        kept = set(saved)
        used = symbols_in(tuple(value.type for value in saved)).union(
            *map(used_symbols, [*second, *makers(wanted, lambda value: value in places and value not in kept)])
        )
        self._sizes = [place for place, symbol in enumerate(_symbols(first)) if symbol in used]
        with recording(graph) as frame, using(grad_enabled=False, group=0):
            symbols = _symbols(ops)
            passed = [read(core.full((0, symbols[place].size), False, DType.bool)) for place in self._sizes]
            passed += [read(core.transpose(Tensor(values[k]), o)) if o else values[k] for k, o in self._saved.items()]
            results = [*graph.block.results, *(value for value in passed if value not in outputs)]
            graph.block.results = [frame.read_as_result(Tensor(value)) for value in results]
        positions = {value: position for position, value in enumerate(results)}
        self.passed = [positions[value] for value in passed]
        self._ready = {whole: self._cut(joint, flat, first, second)}

    def backward(self, request: Request) -> Pullback[GraphT]:
        if request in self._ready:
            return self._ready.pop(request)
        joint = joined(self._function, self._names, request)
        return self._cut(joint, *self._parts(joint))

    def _parts(self, joint: Pullback[GraphT]) -> tuple[GraphT, list[Op], list[Op]]:
        """The graph in primitives, the function's own ops, and those of the others that the gradients need."""
        flat, checked = _flattened(joint.graph), dict[Value, Value]()
        first, rest = flat.block.ops[: self._length], flat.block.ops[self._length :]
        for op in first:
            if op.kind is prim.check:  # It will have passed.
                checked[op.results[0]] = checked.get(op.inputs[0], op.inputs[0])
        edit.replace_uses(flat.block, checked)
        return flat, first, live_ops(edit.excerpt(rest), flat.block.results)

    def _cut(self, joint: Pullback[GraphT], flat: GraphT, first: list[Op], second: list[Op]) -> Pullback[GraphT]:
        graph, copies = flat.empty_like(), dict[Value, Value]()
        values, symbols, names = _values(first), _symbols(first), list[str]()

        def fed(dtype: DType, shape: Shape) -> Tensor:
            names.append(f"@saved{len(names)}")
            return apply(prim.data, name=names[-1], type=TensorType(dtype, shape))

        def copy(ops: list[Op]) -> None:
            edit.copy_block(edit.excerpt(ops), graph.block, copies)

        with recording(graph) as frame, using(grad_enabled=False, group=0):
            for place in self._sizes:  # An empty array brings a size that depends on data.
                fed(DType.bool, (0, symbols[place].size))
            copy([op for op in first if op.kind is prim.data])
            for place, order in self._saved.items():
                dtype, shape = values[place].type
                axes = order or range(len(shape))
                x = fed(dtype, tuple(shape[axis] for axis in axes))
                copies[values[place]] = read(core.move_axes(x, range(x.ndim), axes))
            for op in second:  # Each value is computed again as late as it can be.
                copy([*makers(op.inputs, lambda value: value not in copies), op])
            copy(makers(flat.block.results, lambda value: value not in copies))
            graph.block.results = [frame.read_as_result(Tensor(copies.get(v, v))) for v in flat.block.results]
        return Pullback(graph, names + joint.names, joint.counts)


def _flattened(graph: GraphT) -> GraphT:
    primitives = decompose(
        graph, [name for name, kind in OpKind.by_name.items() if isinstance(kind, Routine)] + CONVOLUTIONS
    )
    merged = merge_common_ops(primitives)
    primitives.block.dismantle()
    return cast(GraphT, merged)


def _values(ops: Sequence[Op]) -> list[Value]:
    return [value for op in ops for value in op.results]


def _symbols(ops: Sequence[Op]) -> list[Symbol]:
    """The sizes that depend on data."""
    return [symbol for op in ops if op.kind is not prim.data for symbol in defined_symbols(op)]
