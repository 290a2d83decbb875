"""From a Source to LLVM text: the passes, the memory plan and the driver."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from graphc.graph.errors import CompilerError
from graphc.graph.forking import remembered
from graphc.graph.graph import Graph
from graphc.graph.sizes import Atom
from graphc.passes.fusion.memory import plan_memory
from graphc.passes.pipeline import Context, run_passes
from graphc.passes.plan.slots import MemoryPlan
from graphc.passes.plan.steps import Plan
from graphc.passes.program.extract import Inputs, Source
from graphc.runtime.host.caller import Caller
from graphc.runtime.host.driver import Generated
from graphc.runtime.loops.llvm import emit_module
from graphc.runtime.options import Options


@dataclass(eq=False, repr=False, frozen=True)
class Lowered:
    """Everything short of machine code."""

    plan: Plan
    memory: MemoryPlan
    generated: Generated
    exports: Collection[str]
    inputs: Inputs

    @remembered
    def llvm(self) -> str:
        return emit_module(self.generated.module, self.exports)

    @remembered
    def device_llvm(self) -> str:
        """The kernels, if they are not in `llvm`."""
        kernels = self.generated.module.device
        return emit_module(kernels, ()) if kernels and kernels.functions else ""


def lower_source(
    source: Source,
    options: Options,
    sample: Mapping[Atom, int] | None = None,
    observe: Callable[[str, Graph | Plan, float], None] | None = None,
    caller: Caller | None = None,
) -> Lowered:
    context = Context(options.backend.target, sample, observe=observe, verifies=options.verifies)
    plan = run_passes(source.program, options.passes, context)
    assert isinstance(plan, Plan) and context.needed is not None
    inputs = Inputs.of(source.program).only(*context.needed.names())
    memory = plan_memory(plan, separately=bool(options.fence))
    if options.verifies:
        _verify_memory(plan, memory)
    driver = options.backend.driver(plan, memory, options.backend, caller, timed=options.timed)
    generated = driver.generate(inputs.feeds, context.guards, options.is_piece)
    return Lowered(plan, memory, generated, driver.caller.exports, inputs)


def _verify_memory(plan: Plan, memory: MemoryPlan) -> None:
    from graphc.passes.plan.verify import PlanError, verify_memory  # Ordinary compilations do not need it.

    try:
        verify_memory(plan, memory)
    except PlanError as error:
        raise CompilerError(f"the memory plan is invalid: {error}") from error
