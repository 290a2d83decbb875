"""From a Source to object code, through the disk cache."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from graphc.graph.graph import Program
from graphc.graph.sizes import Atom
from graphc.graph.text.printer import fingerprint
from graphc.passes.fusion.memory import MemoryPlan, plan_memory
from graphc.passes.optimize.shapes import Guard
from graphc.passes.pipeline import PIPELINE, Context, Pass, run_passes
from graphc.passes.plan.steps import Plan
from graphc.passes.program.extract import Source
from graphc.passes.selection import without
from graphc.passes.target import Target
from graphc.runtime import cache, jit
from graphc.runtime.host.driver import Generated, generate
from graphc.runtime.host.entry import ENTRY
from graphc.runtime.loops.llvm import emit_module


class Options(NamedTuple):
    passes: tuple[Pass, ...] = PIPELINE
    timed: bool = False
    fence: str = ""  # "before" or "after": a test mode, with an inaccessible page at that end of every buffer.
    verifies: bool = False

    @staticmethod
    def from_environment(passes: tuple[Pass, ...] | None = None) -> Options:
        fence = os.environ.get("GRAPHC_FENCE", "")
        if fence not in ("", "before", "after"):
            raise ValueError(f"GRAPHC_FENCE must be 'before' or 'after', not {fence!r}")
        passes = without(passes or PIPELINE, os.environ.get("GRAPHC_DISABLE_PASSES", "").replace(",", " ").split())
        return Options(passes, fence=fence, verifies=is_on("GRAPHC_VERIFY") or not set(passes) <= set(PIPELINE))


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
    target: Target,
    sample: Mapping[Atom, int] | None = None,
    observe: Callable[[str, Program | Plan, float], None] | None = None,
) -> Lowered:
    context = Context(target, sample, observe=observe, verifies=options.verifies)
    plan = run_passes(source.program, options.passes, context)
    assert isinstance(plan, Plan)
    memory = plan_memory(plan, separately=bool(options.fence))
    generated = generate(plan, memory, source.feeds, context.guards, target, timed=options.timed)
    return Lowered(plan, memory, generated, emit_module(generated.module, [ENTRY]))


def guards_for(source: Source, options: Options, sample: Mapping[Atom, int] | None) -> list[Guard]:
    """What a variant for these feed sizes may assume. Raises at the user's line if the Program cannot take them."""
    context = Context(jit.host_target(), sample)
    names = [each.name for each in options.passes]
    run_passes(source.program, options.passes[: names.index("infer_shapes") + 1], context)
    return context.guards


def compile_source(source: Source, options: Options, sample: Mapping[Atom, int] | None = None) -> cache.Entry:
    def compile() -> cache.Entry:
        start, target = time.perf_counter(), jit.host_target()
        lowered = lower_source(source, options, target, sample)
        code = jit.object_code(lowered.llvm, target)
        count, seconds = len(lowered.generated.functions), time.perf_counter() - start
        cache.logger.info("no cached code could be used: compiled %d kernels in %.2f s", count, seconds)
        return cache.Entry(lowered.generated.plan | {"imports": jit.outside_symbols(lowered.llvm)}, code)

    # Nothing tells when the code of a user's own pass changes, and only passes that run can be verified.
    if options.verifies or not set(options.passes) <= set(PIPELINE):
        return compile()
    variant = None if sample is None else guards_for(source, options, sample)
    names = [each.name for each in options.passes]
    return cache.cached((fingerprint(source.program), variant, names, options.timed, bool(options.fence)), compile)
