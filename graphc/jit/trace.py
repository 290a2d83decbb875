"""Recording eager code as a Program, with the guards and the effects that make a call of it the same as the code."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.errors import UnsupportedError
from graphc.graph.liveness import is_effectful
from graphc.jit.attempts import Attempts, run
from graphc.jit.compiled import CompiledFunction
from graphc.jit.python.effects import Effects, require_apart
from graphc.jit.python.guards import Miss
from graphc.jit.python.inputs import as_tensor
from graphc.jit.python.loops import EVERY_LOOP_SCANS
from graphc.jit.python.tracer import Uncompilable, learn, tracer
from graphc.static.input_spec import InputSpec
from graphc.tracing.host_calls import held_output
from graphc.tracing.tensor import Tensor
from graphc.tracing.variants import Variation
from graphc.utils.structures import leaves

T = TypeVar("T")


@dataclass(eq=False)
class Trace:
    call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]  # Gives the function's result, or a Miss.
    is_general: bool  # Whether a size or a number has become an input.
    program: Program | None = None
    failure: BaseException | None = None  # Why the calls that the guards admit run eagerly.
    has_free_arguments: bool = False  # Whether a number among them is an input.
    arguments: Any = None  # Those of a call, for `jit.save`.
    outputs: Sequence[Tensor] = ()  # The tensors that the function has returned into the Program.


def traced(attempts: Attempts, declared: Mapping[int, InputSpec], variation: Variation) -> Trace:
    """If it fails with free sizes and numbers, it is tried with their values."""
    failed: list[Trace] = []

    def attempt(program: Program) -> Trace:
        try:
            return _compiled(program)
        except (Exception, Uncompilable):
            is_general = tracer.inputs.has_free_sizes or tracer.has_free_numbers
            failed.append(Trace(tracer.guards.function(effects=["return Miss(0, '')"]), is_general))
            raise

    for chosen in (variation, None):
        if (trace := attempts.repeat(attempt, declared, chosen)) is not None:
            return trace
        if not (failed and failed[0].is_general):
            break
    trace = failed[0] if failed else Trace(lambda *_: Miss(0, ""), False)
    trace.failure = attempts.failure
    return trace


def _compiled(program: Program) -> Trace:
    effects, guards, inputs = Effects(), tracer.guards, tracer.inputs
    statements = effects.statements(result := run())
    outputs = [x for x in leaves(result) if isinstance(x, Tensor)]
    require_apart()
    tracer.outside.require_distinct()
    thawed = {
        given.first for given in inputs.by_handle.values() if given.stops_at_first and not given.first.stop_gradient
    }
    feeds = {
        value: f"{guards.constant(_unfrozen)}({name})" if value in thawed else name
        for name, value in inputs.feeds.items()
    }
    for label, variable in program.variables.items():
        if (supply := program.supplied.get(variable.name)) and (value := program.named(label)):
            feeds[value] = f"{guards.constant(as_tensor)}({guards.constant(supply)}(), 'float64')"
    code: Any = None
    if effects.outputs or any(map(is_effectful, program.block.ops)):
        code = CompiledFunction(program, [Tensor(value) for value in feeds], effects.outputs)
        _require_gradients(code)
    if any(op.kind is prim.host_call for op in program.block.walk()):
        code = _printing(code, tracer.flushes)
    call = guards.function(code and f"{guards.constant(code)}([{', '.join(feeds.values())}])", statements)
    is_general = inputs.has_free_sizes or tracer.has_free_numbers
    return Trace(call, is_general, program, None, tracer.has_free_arguments, outputs=outputs)


def _require_gradients(function: CompiledFunction) -> None:
    try:
        function.prepare()
    except UnsupportedError:
        if EVERY_LOOP_SCANS not in tracer.lessons:
            learn(EVERY_LOOP_SCANS)
        raise


def _unfrozen(x: Tensor) -> Tensor:
    x.stop_gradient = False
    return x


def _printing(run: Callable[[list[Tensor]], T], flushes: bool) -> Callable[[list[Tensor]], T]:
    """A run that fails is repeated eagerly, so it must have printed nothing."""

    def run_and_print(arguments: list[Tensor]) -> T:
        with held_output():
            results = run(arguments)
        print(end="", flush=flushes)
        return results

    return run_and_print
