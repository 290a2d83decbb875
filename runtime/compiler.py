"""From a Source to object code, through the disk cache."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from graphc.graph.errors import CompilerError
from graphc.graph.graph import Graph
from graphc.graph.sizes import Atom
from graphc.graph.text.printer import fingerprint
from graphc.passes.fusion.memory import plan_memory
from graphc.passes.optimize.shapes import Guard
from graphc.passes.pipeline import Context, Pass, run_passes
from graphc.passes.plan.slots import MemoryPlan
from graphc.passes.plan.steps import Plan
from graphc.passes.program.extract import Source
from graphc.passes.selection import Disabled, PassSelection, selected
from graphc.runtime import cache, jit
from graphc.runtime.cpu.backend import host_backend
from graphc.runtime.host.backend import Backend
from graphc.runtime.host.driver import Generated, generate
from graphc.runtime.host.entry import ENTRY
from graphc.runtime.loops.llvm import emit_module


@dataclass(frozen=True)
class Options:
    backend: Backend = field(default_factory=host_backend)
    selection: PassSelection = ()
    timed: bool = False
    fence: str = ""  # "before" or "after": a test mode, with an inaccessible page at that end of every buffer.
    verifies: bool = False

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        return selected(self.selection, self.backend.passes)

    @staticmethod
    def from_environment(selection: PassSelection = ()) -> Options:
        fence = os.environ.get("GRAPHC_FENCE", "")
        if fence not in ("", "before", "after"):
            raise ValueError(f"GRAPHC_FENCE must be 'before' or 'after', not {fence!r}")
        unwanted = Disabled(tuple(os.environ.get("GRAPHC_DISABLE_PASSES", "").replace(",", " ").split()))
        options = Options(selection=(*selection, unwanted), fence=fence)
        return replace(options, verifies=is_on("GRAPHC_VERIFY") or any(each.is_custom for each in options.passes))


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


class Lowered(NamedTuple):
    """Everything short of machine code."""

    plan: Plan
    memory: MemoryPlan
    generated: Generated
    llvm: str


def lower_source(
    source: Source,
    options: Options,
    sample: Mapping[Atom, int] | None = None,
    observe: Callable[[str, Graph | Plan, float], None] | None = None,
) -> Lowered:
    context = Context(options.backend.target, sample, observe=observe, verifies=options.verifies)
    plan = run_passes(source.program, options.passes, context)
    assert isinstance(plan, Plan)
    memory = plan_memory(plan, separately=bool(options.fence))
    if options.verifies:
        _verify_memory(plan, memory)
    generated = generate(plan, memory, source.feeds, context.guards, options.backend, timed=options.timed)
    return Lowered(plan, memory, generated, emit_module(generated.module, [ENTRY]))


def _verify_memory(plan: Plan, memory: MemoryPlan) -> None:
    from graphc.passes.plan.verify import PlanError, verify_memory  # Ordinary compilations do not need it.

    try:
        verify_memory(plan, memory)
    except PlanError as error:
        raise CompilerError(f"the memory plan is invalid: {error}") from error


def guards_for(source: Source, options: Options, sample: Mapping[Atom, int] | None) -> list[Guard]:
    """What a variant for these feed sizes may assume. Raises at the user's line if the Program cannot take them."""
    context = Context(options.backend.target, sample)
    names = [each.name for each in options.passes]
    run_passes(source.program, options.passes[: names.index("infer_shapes") + 1], context)
    return context.guards


def compile_source(source: Source, options: Options, sample: Mapping[Atom, int] | None = None) -> cache.Entry:
    target = options.backend.target

    def compile() -> cache.Entry:
        start = time.perf_counter()
        lowered = lower_source(source, options, sample)
        code = jit.object_code(lowered.llvm, target)
        count, seconds = len(lowered.generated.functions), time.perf_counter() - start
        cache.logger.info("no cached code could be used: compiled %d kernels in %.2f s", count, seconds)
        return cache.Entry(lowered.generated.plan | {"imports": jit.outside_symbols(lowered.llvm)}, code)

    # Nothing tells when the code of a user's own pass changes, and only passes that run can be verified.
    if options.verifies or any(each.is_custom for each in options.passes):
        return compile()
    variant = None if sample is None else guards_for(source, options, sample)
    names = [each.name for each in options.passes]
    key = (fingerprint(source.program), variant, names, options.timed, bool(options.fence))
    return cache.cached(key, target, compile)
