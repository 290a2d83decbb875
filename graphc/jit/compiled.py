"""A Program as a pure function of eager tensors: one native call forward, one step on the tape, one call back."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from graphc.eager.cases import LEAST_PACKED
from graphc.eager.warming import BUDGET
from graphc.framework.program import Program
from graphc.framework.variables import Parameter
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.forking import COMPILING, remembered
from graphc.graph.types import TensorType
from graphc.jit.native import NativeFunction, card_for_call
from graphc.passes.program.autodiff import expanded, has_gradients
from graphc.passes.program.dependence import as_bits, dependence
from graphc.passes.program.pullbacks import Pullback, Request, joined, repeating, sources_of, unrepeatable
from graphc.runtime.execution.runner import Runner
from graphc.static.fetches import resolve_fetch
from graphc.tracing.bind import snapshot
from graphc.tracing.device_arrays import on_host
from graphc.tracing.mode import mode
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import name_in
from graphc.transforms.backprop import Apart, tape_step
from graphc.transforms.row_gradient import from_parts
from graphc.utils.signals import collector_paused


class CompiledFunction:
    """Computes the `outputs` of a Program from its `inputs`, which are its feeds and variables.

    Variables are fed like any other input and the Program's updates are dropped, so no Scope holds a second copy.
    """

    def __init__(self, program: Program, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.program, self.inputs, self.outputs = program, list(inputs), list(outputs)
        self._names = [name_in(program, x) if x.state_name else x.name for x in inputs]
        self._may_flow = not all(y.stop_gradient for y in outputs)

    @staticmethod
    def _of(pure: Program, names: list[str]) -> CompiledFunction:
        function = CompiledFunction(pure, [], [Tensor(value) for value in pure.block.results])
        function._names = names
        return function

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        if self._may_flow and mode.grad_enabled:
            for x in arguments:
                if not x.value.stop_gradient:
                    return self._differentiable(arguments)
        return self._plain(arguments)

    def prepare(self) -> None:
        """Raise now if a gradient that may be asked for cannot be built. Nothing is compiled."""
        if self._may_flow:
            self._differentiable.prepare()

    @remembered
    def _plain(self) -> NativeFunction:
        return NativeFunction(self._pure(packs_weights=True), self._names)

    @remembered
    def _differentiable(self) -> _Differentiable:
        return _Differentiable(self._pure(), self._names)

    def _pure(self, packs_weights: bool = False) -> Program:
        """A copy without updates and without `gradient` ops, whose Block's results are the outputs.

        With `packs_weights` the large variables stay state, which the code packs once for as long as it gets the same.
        """
        program = self.program.clone()
        program.block.results = [resolve_fetch(program, y) for y in self.outputs]
        program = expanded(_fused(program)) if has_gradients(program) else program
        program.updates, program.variables, program.supplied = {}, {}, {}
        for op in program.block.ops:
            if op.kind is prim.state and not (packs_weights and _is_weight(op.results[0].type)):
                edit.turn_into_feed(op.results[0])
        return program


def _is_weight(type: TensorType) -> bool:
    return type.rank > 1 and isinstance(type.numel, int) and type.numel >= LEAST_PACKED


def _fused(program: Program) -> Program:
    """For a Program that is differentiated before the passes see it."""
    from graphc.passes.program.attention import fuse_attention  # Without gradients, cached code needs no pass.

    return fuse_attention(program, trains=True)


class _Differentiable:
    """A pure function as a step of the tape. Its Program gets more results, for the backward pass."""

    def __init__(self, program: Program, names: list[str]) -> None:
        results, sources = list(program.block.results), sources_of(program, names)
        masks = dependence(program, sources)
        self._program, self._names, self._count = program, names, len(results)
        # For each result with a gradient: the inputs that it always depends on, and which result tells of more.
        self._reaches: dict[int, tuple[int, int | None]] = {}
        for position, (known, computed) in enumerate(masks):
            if (known or computed) and not results[position].stop_gradient:
                self._reaches[position] = (known, len(results) if computed else None)
                results += [computed] if computed else []
        effects = [value for op in unrepeatable(program) for value in op.results]
        self._effects = slice(len(results), len(results) + len(effects))
        program.block.results = results + effects
        self._whole = Request(tuple(self._reaches), tuple(k for k, readings in enumerate(sources) if readings))
        self._joint: Pullback[Program] | None = None
        self._saving: _Saving | None = None
        self._repeating: dict[Request, tuple[CompiledFunction, list[int]]] = {}

    def prepare(self) -> None:
        with COMPILING, collector_paused():
            if self._saving is None and self._joint is None and self._reaches:
                self._joint = joined(self._fused, self._names, self._whole)

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        BUDGET.note_compiled_function()
        held = [snapshot(x) for x in arguments]  # Later assignments must not reach the backward pass.
        # The search for NaNs must see composites whole, since inside one an infinity may be intended.
        saving = None if Runner.finds_nans else self._saving or self._start_saving()
        card = card_for_call(arguments) if GPU_IS_USED else None
        arrays = (saving.forward if saving else self._forward).on_arrays([x.array for x in held], card)
        needed = [k for k in self._whole.needed if not held[k].value.stop_gradient]
        unstopped = sum(1 << k for k in needed)
        reaches = {
            position: bits
            for position, (known, more) in self._reaches.items()
            if (bits := (known if more is None else known | as_bits(on_host(arrays[more]))) & unstopped)
        }
        reached = functools.reduce(operator.or_, reaches.values(), 0)
        operands = [k for k in needed if reached >> k & 1]
        for k in operands:
            if isinstance(x := arguments[k], Parameter):
                x.has_compiled_gradient = True
        effects, saved = arrays[self._effects], [[arrays[k] for k in saving.passed]] if saving else []

        def backward(gradients: list[Tensor | None], needs: list[bool]) -> list[Tensor | None]:
            seeds = {position: seed for position, seed in zip(reaches, gradients, strict=True) if seed is not None}
            # What only this run's branches leave out stays in the request, so that one Program serves all runs.
            bits = functools.reduce(operator.or_, (reaches[position] for position in seeds))
            left_out = {k for k, need in zip(operands, needs, strict=True) if not need and bits >> k & 1}
            request = Request(tuple(seeds), tuple(k for k in needed if k not in left_out))
            if saving is None or not saved or mode.grad_enabled or Runner.finds_nans:
                function, counts = self._repeated(request)  # Whose results depend on the arguments alone.
                parts = function([*held, *(Tensor(EagerValue(array)) for array in effects), *seeds.values()])
            else:
                native, counts = saving.backward(request)
                given = [*(x.array for x in held), *saved[0], *(seed.array for seed in seeds.values())]
                parts = [Tensor(EagerValue(array)) for array in native.on_arrays(given, card)]
            types = [held[k].type for k in request.needed]
            found = dict(zip(request.needed, from_parts(parts, counts, types), strict=True))
            return [found.get(k) if bits >> k & 1 else None for k in operands]

        flowing = [arrays[position] for position in reaches]
        attrs: dict[str, object] = {}
        if len(reaches) > 1:
            attrs["apart"] = Apart(
                [[i for i, k in enumerate(operands) if bits >> k & 1] for bits in reaches.values()], saved
            )
        results = tape_step([held[k] for k in operands], flowing, backward, **attrs)
        taped = dict(zip(reaches, results, strict=True))
        return [taped[k] if k in taped else Tensor(EagerValue(arrays[k])) for k in range(self._count)]

    @remembered
    def _fused(self) -> Program:
        return _fused(self._program)

    @remembered
    def _forward(self) -> NativeFunction:
        return NativeFunction(self._program, self._names)

    def _start_saving(self) -> _Saving | None:
        with COMPILING, collector_paused():
            self.prepare()
            if self._joint is not None:
                self._saving, self._joint = _Saving(self._fused, self._names, self._whole, self._joint), None
        return self._saving

    def _repeated(self, request: Request) -> tuple[CompiledFunction, list[int]]:
        if request not in self._repeating:
            program, names, counts = repeating(self._program, self._names, request)
            self._repeating[request] = CompiledFunction._of(program, self._names + names), counts
        return self._repeating[request]


class _Saving:
    """A forward pass that saves values, and the backward passes that take them."""

    def __init__(self, program: Program, names: list[str], whole: Request, joint: Pullback[Program]) -> None:
        from graphc.passes.program.halves import Halves  # Without gradients, cached code needs no pass.

        self._halves, self._names = Halves(program, names, whole, joint), names
        self.forward, self.passed = NativeFunction(self._halves.forward, names), self._halves.passed
        self._backward: dict[Request, tuple[NativeFunction, list[int]]] = {}

    def backward(self, request: Request) -> tuple[NativeFunction, list[int]]:
        if request not in self._backward:
            with COMPILING, collector_paused():
                program, names, counts = self._halves.backward(request)
            self._backward[request] = NativeFunction(program, self._names + names), counts
        return self._backward[request]
