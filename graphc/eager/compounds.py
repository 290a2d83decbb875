"""A Block of many small ops as one eager op, whose derivative is another such op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from graphc.eager.interpreter import EAGER
from graphc.eager.jobs import JOBS, Declare, Job, family_of, remember
from graphc.eager.observing import OBSERVERS, Event, clock, each_op_is_seen, report
from graphc.eager.orders import Order
from graphc.eager.pullbacks import Flags, Pullback, trace_pullback
from graphc.eager.work import Work
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import UnsupportedError, user_location
from graphc.graph.forking import remembered
from graphc.graph.graph import Graph
from graphc.graph.liveness import pruned
from graphc.graph.nodes import Block, OpKind
from graphc.graph.sizes import Size
from graphc.passes.rewrite import revise
from graphc.tracing.bind import current_interpreter, read, recording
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


def _merged(block: Block) -> Block:
    """Replaying turns each stop of a gradient into an op, so equal ops then have equal derivatives too."""
    from graphc.passes.optimize.simplify import merge_common_ops  # The passes are loaded on first use.

    graph = Graph()
    with recording(graph), using(grad_enabled=True, location=CALLER, group=0):
        params = [Tensor(graph.block.add_param(x.type, False)) for x in block.params]
        graph.block.results = [read(y) for y in replay(block, params)]
    graph.is_disposable = True  # In place, values keep their `stop_gradient`.
    graph = revise(graph, lambda op, inputs: inputs, lambda op: op.kind is prim.identity)
    graph.is_disposable = True
    return pruned(merge_common_ops(graph).block)


class Compound(OpKind):
    """It saves its operands alone. No Program holds one, so its name is not registered."""

    def __init__(self, name: str, block: Block) -> None:
        self.name, self.block = name, _merged(block)
        self.types = [x.type for x in block.params]
        self._tapings: dict[Flags, CompoundTaping] = {}
        self._derivatives: dict[tuple[Flags, Flags], tuple[Compound, list[int]]] = {}

    @remembered
    def _sources(self) -> list[list[int]]:
        return [sources_of(y, self.block.params) for y in self.block.results]

    def expand(self, operands: Sequence[Tensor]) -> list[Tensor]:
        return replay(self.block, operands)

    def __call__(self, operands: Sequence[Tensor]) -> list[Tensor]:
        if not runs_compounds():
            return self.expand(operands)
        values, began = values_of(operands), OBSERVERS and clock()
        arrays = [value.array for value in values]
        results, is_native = self._computed(operands, arrays)
        if began:
            report(Event(self.name, user_location(), began, clock(), is_native, arrays, results))
        made = [EagerValue(array, y.type) for array, y in zip(results, self.block.results, strict=True)]
        if mode.grad_enabled and any(tracked := tuple([not value.stop_gradient for value in values])):
            if tracked not in self._tapings:
                self._tapings[tracked] = CompoundTaping(self, values, self._sources)
            _Entry(self._tapings[tracked], values, made)
        return list(map(Tensor, made))

    def _computed(self, operands: Sequence[Tensor], arrays: list[Array]) -> tuple[list[Array], bool]:
        key = (self, *[array.strides for array in arrays])
        if (job := JOBS.get(key)) is None:
            remember(key, job := _Call(self, arrays))
        if (run := job.run or job.warm(arrays)) and (results := job.attempt(run, arrays)) is not None:
            return results, True
        if script := job.scripted():
            return cast("list[Array]", script(arrays)), False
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

    __slots__ = ("sources",)
    kind: Compound

    def __init__(self, compound: Compound, values: list[EagerValue], sources: list[list[int]]) -> None:
        self.sources = [[position for position in found if not values[position].stop_gradient] for found in sources]
        results = [y.type for y in compound.block.results]
        super().__init__(compound, values, {}, results, list(map(bool, self.sources)), [True] * len(values))
        self.derivative = compound.derivative


class _Entry(TapeEntry):
    __slots__ = ()

    def __init__(self, taping: CompoundTaping, inputs: list[EagerValue], results: list[EagerValue]) -> None:
        super().__init__(taping, inputs, results)
        self.attrs = {"apart": Apart(taping.sources, [])}


class _Call(Job):
    """A compound on operands of given orders. Its sizes are fixed."""

    sizes, _until_script = (), 1

    def __init__(self, compound: Compound, arrays: Sequence[Array]) -> None:
        self._compound, self._orders = compound, list(map(Order.of, arrays))
        self.name = compound.name
        self.family = family_of((compound, *self._orders))
        try:
            self.work = Work.of_script(compound.block)
        except UnsupportedError:  # Its sizes depend on values.
            self.is_worth_compiling = False

    @property
    def gains_by_script(self) -> bool:
        return True

    def record(self, sizes: Sequence[Size], declare: Declare) -> tuple[list[tuple[Tensor, Order]], None]:
        results = self._compound.expand(list(map(declare, self._compound.types, self._orders)))
        return [(y, Order.row_major(y.ndim)) for y in results], None
