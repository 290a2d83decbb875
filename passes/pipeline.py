"""The passes that all back ends share, in order, and the loop that runs passes."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from graphc.graph.errors import CompilerError, GraphcError
from graphc.graph.graph import Graph
from graphc.graph.sizes import Atom
from graphc.passes.fusion.group import group_nests
from graphc.passes.fusion.hoist import hoist_invariants
from graphc.passes.fusion.in_place import remove_copies
from graphc.passes.fusion.journal import journal_updates
from graphc.passes.lowering.lower import lower
from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.passes.optimize.decompose import decompose, detach_checks, lower_scans
from graphc.passes.optimize.legalize import legalize
from graphc.passes.optimize.pads import merge_pads
from graphc.passes.optimize.parts import compute_parts
from graphc.passes.optimize.products import merge_products
from graphc.passes.optimize.shapes import Guard, infer_shapes
from graphc.passes.optimize.simplify import fold_constants, merge_common_ops, share_factorizations, simplify
from graphc.passes.plan.steps import Plan
from graphc.passes.program.attention import fuse_attention
from graphc.passes.program.autodiff import autodiff
from graphc.passes.program.extract import Inputs
from graphc.passes.target import Target
from graphc.tracing.mode import using

if TYPE_CHECKING:
    from graphc.passes.plan.verify import Dependencies


@dataclass(eq=False, repr=False)
class Context:
    """What one compilation knows beside its Program."""

    target: Target
    sample: Mapping[Atom, int] | None = None  # Feed sizes for which the default assumptions failed.
    guards: list[Guard] = field(default_factory=list)
    needed: Inputs | None = None  # Known after `autodiff`: a gradient may need less than its target does.
    observe: Callable[[str, Graph | Plan, float], None] | None = None  # Called after each pass, with its seconds.
    verifies: bool = False  # Whether what each pass gives is verified.


class Pass(NamedTuple):
    name: str
    run: Callable[..., Graph | Plan | None]  # Of the Program or Plan, and the Context. A Plan is changed in place.
    optional: bool = True
    is_custom: bool = False  # A user's.


def _autodiff(program: Graph, context: Context) -> Graph:
    program = autodiff(program)
    context.needed = context.needed or Inputs.of(program)
    return program


def _use_codes(program: Graph, context: Context) -> Graph:
    if not any(op.kind.name in ("dequantize_linear", "block_dequantize") for op in program.block.walk()):
        return program
    from graphc.passes.program.quantized import use_codes

    return use_codes(program)


def _infer_shapes(program: Graph, context: Context) -> Graph:
    program, guards = infer_shapes(program, context.sample, context.target.accuracy)
    context.guards += [guard for guard in guards if guard not in context.guards]
    return program


def plain_pass(function: Callable[..., Graph | None], optional: bool = True, name: str | None = None) -> Pass:
    return Pass(name or function.__name__, lambda subject, context: function(subject), optional)


DIFFERENTIATION: tuple[Pass, ...] = (
    Pass("fuse_attention", lambda program, context: fuse_attention(program, context.target.tuning)),
    Pass("autodiff", _autodiff, optional=False),
    Pass("use_codes", _use_codes),  # After autodiff, so that any dequantized tensor can be a source or a stop.
)
GRAPH_PASSES: tuple[Pass, ...] = (
    Pass("decompose", lambda program, context: decompose(program, context.target.tuning.routines), optional=False),
    # Before any check becomes a statement, and any constraint a guard: what is not needed must not fail.
    plain_pass(remove_dead_code, optional=False, name="prune"),
    Pass("infer_shapes", _infer_shapes, optional=False),
    plain_pass(lower_scans, optional=False),
    plain_pass(detach_checks, optional=False),
    plain_pass(fold_constants),
    plain_pass(simplify),
    plain_pass(merge_common_ops),
    Pass("merge_products", lambda program, context: merge_products(program, context.target.tuning)),
    plain_pass(merge_pads),
    plain_pass(compute_parts),
    plain_pass(share_factorizations),  # After merging, which makes the two matrices one value.
)
LEGALIZATION = plain_pass(legalize, optional=False)  # After folding, which would make complex literals again.
LOWERING: tuple[Pass, ...] = (
    plain_pass(remove_dead_code),  # Lowering counts uses, so it must not see dead ones.
    Pass("lower", lambda program, context: lower(program, context.target), optional=False),
)
FUSION: tuple[Pass, ...] = (
    plain_pass(journal_updates),
    plain_pass(remove_copies),
    plain_pass(
        hoist_invariants
    ),  # After that, which tells the buffers that are only filled from those that are changed.
    plain_pass(group_nests),
)


def up_to(name: str, passes: tuple[Pass, ...]) -> tuple[Pass, ...]:
    return passes[: [each.name for each in passes].index(name) + 1]


def run_passes(subject: Graph | Plan, passes: tuple[Pass, ...], context: Context) -> Graph | Plan:
    given, is_private = subject, context.observe is None and not any(each.is_custom for each in passes)
    dependencies, is_verified = None, False
    for each in passes:
        start, before = time.perf_counter(), subject
        version = before.version if isinstance(before, Graph) else None
        if isinstance(before, Graph) and is_private and before is not given:
            before.is_disposable = True
        try:
            with using(device=(None,)):  # An eager op on a GPU may be what is compiled.
                subject = each.run(subject, context) or subject
        except (GraphcError, CompilerError, MemoryError):
            raise
        except Exception as error:
            raise CompilerError(f"the pass {each.name} failed: {error!r}") from error
        if isinstance(before, Graph) and is_private and before is not given:
            before.is_disposable = False
            if before is not subject:
                before.block.dismantle()
        if context.observe:
            context.observe(each.name, subject, time.perf_counter() - start)
        if context.verifies and not (is_verified and isinstance(subject, Graph) and subject.version == version):
            is_verified = True
            dependencies = verify_after(each.name, subject, dependencies)
    return subject


def verify_after(name: str, subject: Graph | Plan, before: Dependencies | None = None) -> Dependencies | None:
    """A Plan must also keep the dependencies from `before` the pass, and its new ones are returned."""
    from graphc.graph.verifier import VerificationError, verify  # Ordinary compilations need neither verifier.
    from graphc.passes.plan.verify import PlanError, verify_plan

    try:
        if isinstance(subject, Plan):
            return verify_plan(subject, before)
        verify(subject)
    except (VerificationError, PlanError) as error:
        what = "Plan" if isinstance(subject, Plan) else "Program"
        raise CompilerError(f"the pass {name} gave an invalid {what}: {error}") from error
    return None
