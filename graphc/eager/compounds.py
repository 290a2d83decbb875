"""A Block of many small ops as one eager op, whose derivative is another such op."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.eager.interpreter import EAGER
from graphc.eager.jobs import JOBS, Declare, Job, family_of, remember
from graphc.eager.observing import OBSERVERS, Event, clock, each_op_is_seen, report
from graphc.eager.orders import Order
from graphc.eager.pullbacks import Flags, Pullback, trace_pullback
from graphc.eager.scripts import Script, can_script
from graphc.eager.warming import BUDGET, Policy
from graphc.eager.work import Work
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import GraphcError, user_location
from graphc.graph.forking import remembered
from graphc.graph.graph import Graph
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import Block, OpKind
from graphc.graph.sizes import Size
from graphc.passes.optimize.decompose import decompose
from graphc.passes.optimize.simplify import fold_constants, merge_common_ops, simplify
from graphc.passes.rewrite import revise
from graphc.tracing.bind import current_interpreter, on_numpy, read, recording
from graphc.tracing.eager import values_of
from graphc.tracing.mode import mode, using
from graphc.tracing.replay import CALLER, replay
from graphc.tracing.tape import EagerValue, TapeEntry, Taping
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import Apart, sources_of
from graphc.transforms.row_gradient import from_parts


def runs_compounds() -> bool:
    """Otherwise something has to see each op: a recorder, a hook for saved tensors or a debugging tool."""
    return current_interpreter() is EAGER and not (OBSERVERS and each_op_is_seen())


def _merged(block: Block) -> Graph:
    """Replaying turns each stop of a gradient into an op, so equal ops then have equal derivatives too."""
    graph = Graph()
    with recording(graph), using(grad_enabled=True, location=CALLER, group=0):
        params = [Tensor(graph.block.add_param(x.type, False)) for x in block.params]
        graph.block.results = [read(y) for y in replay(block, params)]
    graph.is_disposable = True  # In place, values keep their `stop_gradient`.
    graph = revise(graph, lambda op, inputs: inputs, lambda op: op.kind is prim.identity)
    graph.is_disposable = True
    return _pruned(merge_common_ops(graph))


def _pruned(graph: Graph) -> Graph:
    edit.keep_only(graph.block, set(live_ops(graph.block, graph.block.results)))
    return graph


class Compound(OpKind):
    """It saves its operands alone. No Program holds one, so its name is not registered."""

    def __init__(self, name: str, block: Block) -> None:
        self.name, self.graph = name, _merged(block)
        self.types = [x.type for x in block.params]
        self._tapings: dict[Flags, CompoundTaping] = {}
        self._derivatives: dict[tuple[Flags, Flags], tuple[Compound, list[int]]] = {}

    @remembered
    def primitives(self) -> Block:
        with on_numpy():
            return _pruned(merge_common_ops(simplify(fold_constants(decompose(self.graph))))).block

    @remembered
    def _script(self) -> Script | None:
        return Script(self.primitives) if can_script(self.primitives) else None

    @remembered
    def _sources(self) -> list[list[int]]:
        return [sources_of(y, self.graph.block.params) for y in self.graph.block.results]

    def expand(self, operands: Sequence[Tensor]) -> list[Tensor]:
        return replay(self.graph.block, operands)

    def __call__(self, operands: Sequence[Tensor]) -> list[Tensor]:
        if not runs_compounds():
            return self.expand(operands)
        values, began = values_of(operands), OBSERVERS and clock()
        arrays = [value.array for value in values]
        results, is_native = self._computed(operands, arrays)
        if began:
            report(Event(self.name, user_location(), began, clock(), is_native, arrays, results))
        made = [EagerValue(array, y.type) for array, y in zip(results, self.graph.block.results, strict=True)]
        if mode.grad_enabled and any(tracked := tuple([not value.stop_gradient for value in values])):
            if tracked not in self._tapings:
                self._tapings[tracked] = CompoundTaping(self, values, self._sources)
            self._tapings[tracked].record(values, made)
        return list(map(Tensor, made))

    def _computed(self, operands: Sequence[Tensor], arrays: list[Array]) -> tuple[list[Array], bool]:
        key = (self, *[array.strides for array in arrays])
        if (job := JOBS.get(key)) is None:
            remember(key, job := _Call(self, arrays))
        if run := job.run or job.warm(arrays):
            try:
                results = run(arrays)
            except GraphcError:
                pass  # NumPy raises it again, at the line of this call.
            else:
                if results is not None:
                    BUDGET.credit += job.earnings
                    return results, True
                job.note_refusal()
        if self._script:
            return self._script(arrays), False
        with using(grad_enabled=False):
            return [y.array for y in self.expand(operands)], False

    def derivative(
        self, operands: list[Tensor], gradients: list[Tensor | None], needs: list[bool]
    ) -> list[Tensor | None]:
        key = tuple([gradient is not None for gradient in gradients]), tuple(needs)
        if key not in self._derivatives:
            block, counts, _ = trace_pullback(Pullback(self.expand, self.types, key[1]), *key)
            self._derivatives[key] = Compound(f"gradient of {self.name}", block), counts
        compound, counts = self._derivatives[key]
        parts = compound([*operands, *(gradient for gradient in gradients if gradient is not None)])
        return from_parts(parts, counts, self.types)


class CompoundTaping(Taping):
    """A result depends on what it would if each op were on the tape, so the same parts of that are freed."""

    __slots__ = ("_sources",)
    kind: Compound

    def __init__(self, compound: Compound, values: list[EagerValue], sources: list[list[int]]) -> None:
        self._sources = [[position for position in found if not values[position].stop_gradient] for found in sources]
        results = [y.type for y in compound.graph.block.results]
        super().__init__(compound, values, {}, results, list(map(bool, self._sources)), [True] * len(values))
        self.derivative = compound.derivative

    def record(self, values: list[EagerValue], results: list[EagerValue]) -> None:
        entry = TapeEntry(self, values, results)
        entry.attrs = {"apart": Apart(self._sources, [])}
        if OBSERVERS:
            entry.location = user_location()


class _Call(Job):
    """A compound on operands of given orders. Its sizes are fixed."""

    sizes = ()

    def __init__(self, compound: Compound, arrays: Sequence[Array]) -> None:
        self._compound, self._orders = compound, list(map(Order.of, arrays))
        self.name = compound.name
        self.family = family_of((compound, *self._orders))
        self.is_worth_compiling = can_script(compound.primitives)
        if self.is_worth_compiling:
            self.work = Work.of_script(compound.primitives)
            self.is_worth_compiling = self.family.policy is Policy.NATIVE or self.work.gain > 0

    def record(self, sizes: Sequence[Size], declare: Declare) -> tuple[list[tuple[Tensor, Order]], None]:
        results = replay(self._compound.primitives, list(map(declare, self._compound.types, self._orders)))
        return [(y, Order.row_major(y.ndim)) for y in results], None
