"""From a Source to object code, through the disk cache. A hit loads none of the passes and emitters."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from graphc.graph.forking import COMPILING
from graphc.graph.graph import Graph
from graphc.graph.sizes import Atom
from graphc.graph.text.printer import fingerprint
from graphc.passes.program.definitions import without_definitions
from graphc.passes.program.extract import Source
from graphc.passes.selection import Disabled
from graphc.runtime import cache, jit
from graphc.runtime.options import Options
from graphc.utils.threads import thread_count

if TYPE_CHECKING:
    from graphc.passes.optimize.shapes import Guard

_MOST_UNITS = 8  # Each takes memory of its own in LLVM, and by then the passes are what takes the time.


def guards_for(source: Source, options: Options, sample: Mapping[Atom, int] | None) -> list[Guard]:
    """What a variant for these feed sizes may assume. Raises at the user's line if the Program cannot take them."""
    with COMPILING:
        from graphc.passes.pipeline import Context, run_passes, up_to

        context = Context(options.backend.target, sample)
        run_passes(source.program, up_to("infer_shapes", options.passes), context)
    return context.guards


def differentiated(program: Graph, options: Options) -> Graph:
    """What the Program means: it after the user's passes and `autodiff`, before anything is optimised."""
    from graphc.passes.pipeline import Context, run_passes, up_to

    passes = tuple(each for each in up_to("autodiff", options.passes) if each.is_custom or not each.optional)
    result = run_passes(program, passes, Context(options.backend.target))
    assert isinstance(result, Graph)
    return result


def compile_source(source: Source, options: Options, sample: Mapping[Atom, int] | None = None) -> cache.Entry:
    target = options.backend.target

    def compile() -> cache.Entry:
        from graphc.runtime.loops.llvm import emit_units
        from graphc.runtime.stages import lower_source

        start = time.perf_counter()
        lowered = lower_source(source, options, sample)
        units = emit_units(lowered.generated.module, lowered.exports, min(thread_count(), _MOST_UNITS))
        objects = jit.objects(units, options.backend.host_target)
        ptx = {"ptx": jit.assembly(kernels, target)} if (kernels := lowered.device_llvm) else {}
        count, seconds = len(lowered.generated.functions), time.perf_counter() - start
        cache.logger.info("no cached code could be used: compiled %d kernels in %.2f s", count, seconds)
        linking = {"imports": jit.outside_symbols(*units), "objects": list(map(len, objects))}
        return cache.Entry(
            lowered.generated.plan | linking | ptx | {"inputs": lowered.inputs.names()}, b"".join(objects)
        )

    if (key := _key(source, options)) is None:
        return compile()
    return cache.cached((key, None if sample is None else variant_name(source, options, sample)), target, compile)


def variant_name(source: Source, options: Options, sample: Mapping[Atom, int]) -> str:
    """What tells the code for these feed sizes from other variants. It takes the passes to find that, so it is kept."""

    def find() -> cache.Entry:
        return cache.Entry({"guards": repr(guards_for(source, options, sample))}, b"")

    key, sizes = _key(source, options), sorted(map(repr, sample.items()))
    return str((find() if key is None else cache.cached((key, sizes), options.backend.target, find)).plan["guards"])


def _key(source: Source, options: Options) -> tuple[object, ...] | None:
    # Nothing tells when the code of a user's own pass changes, and only passes that run can be verified.
    # Nor can the cache hold a Python function.
    plain = without_definitions(source.program)
    if options.verifies or options.has_custom_passes or any("target" in op.attrs for op in plain.block.walk()):
        return None
    disabled = sorted({name for change in options.selection if isinstance(change, Disabled) for name in change.names})
    return fingerprint(plain), type(options.backend), disabled, options.timed, bool(options.fence), options.is_piece
