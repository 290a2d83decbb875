"""The passes, in order."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from graphc.graph.errors import CompilerError, GraphcError
from graphc.graph.graph import Program
from graphc.graph.sizes import Atom
from graphc.graph.verifier import VerificationError, verify
from graphc.passes.cpu.contraction import shape_contractions
from graphc.passes.cpu.partition import partition_kernels
from graphc.passes.fusion.group import group_nests
from graphc.passes.fusion.hoist import hoist_invariants
from graphc.passes.fusion.in_place import remove_copies
from graphc.passes.lowering.lower import lower
from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.passes.optimize.decompose import decompose, detach_checks, lower_scans
from graphc.passes.optimize.legalize import legalize
from graphc.passes.optimize.shapes import Guard, infer_shapes
from graphc.passes.optimize.simplify import fold_constants, merge_common_ops, share_factorizations, simplify
from graphc.passes.plan.steps import Plan
from graphc.passes.target import Target


@dataclass
class Context:
    """What one compilation knows beside its Program."""

    target: Target
    sample: Mapping[Atom, int] | None = None  # Feed sizes for which the default assumptions failed.
    guards: list[Guard] = field(default_factory=list)
    observe: Callable[[str, Program | Plan, float], None] | None = None  # Called after each pass, with its seconds.
    verifies: bool = False  # Whether each Program that a pass gives is verified.


class Pass(NamedTuple):
    name: str
    run: Callable[..., Program | Plan | None]  # Of the Program or Plan, and the Context. A Plan is changed in place.
    optional: bool = True


def _infer_shapes(program: Program, context: Context) -> Program:
    program, guards = infer_shapes(program, context.sample)
    context.guards += [guard for guard in guards if guard not in context.guards]
    return program


def _plain(function: Callable[..., Program | None], optional: bool = True, name: str | None = None) -> Pass:
    return Pass(name or function.__name__, lambda subject, context: function(subject), optional)


PIPELINE: tuple[Pass, ...] = (
    _plain(decompose, optional=False),
    # Before any check becomes a statement, and any constraint a guard: what is not needed must not fail.
    _plain(remove_dead_code, optional=False, name="prune"),
    Pass("infer_shapes", _infer_shapes, optional=False),
    _plain(lower_scans, optional=False),
    _plain(detach_checks, optional=False),
    _plain(fold_constants),
    _plain(simplify),
    _plain(merge_common_ops),
    _plain(share_factorizations),  # After merging, which makes the two matrices one value.
    _plain(legalize, optional=False),  # After folding, which would make complex literals again.
    _plain(shape_contractions, optional=False),
    _plain(remove_dead_code),  # Lowering counts uses, so it must not see dead ones.
    Pass("lower", lambda program, context: lower(program, context.target), optional=False),
    _plain(remove_copies),
    _plain(hoist_invariants),  # After that, which tells the buffers that are only filled from those that are changed.
    _plain(group_nests),
    Pass("partition_kernels", lambda plan, context: partition_kernels(plan, context.target), optional=False),
)


def run_passes(subject: Program | Plan, passes: tuple[Pass, ...], context: Context) -> Program | Plan:
    given, is_private = subject, context.observe is None and set(passes) <= set(PIPELINE)
    for each in passes:
        start, before = time.perf_counter(), subject
        try:
            subject = each.run(subject, context) or subject
        except (GraphcError, CompilerError, MemoryError):
            raise
        except Exception as error:
            raise CompilerError(f"the pass {each.name} failed: {error!r}") from error
        if is_private and isinstance(before, Program) and before is not given and before is not subject:
            before.block.dismantle()
        if context.observe:
            context.observe(each.name, subject, time.perf_counter() - start)
        if context.verifies and isinstance(subject, Program):
            verify_after(each.name, subject)
    return subject


def verify_after(name: str, program: Program) -> None:
    try:
        verify(program)
    except VerificationError as error:
        raise CompilerError(f"the pass {name} gave an invalid Program: {error}") from error
