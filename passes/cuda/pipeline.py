"""The passes that compile for a GPU, in order."""

from __future__ import annotations

from graphc.passes.cuda.checks import defer_checks
from graphc.passes.cuda.loops import count_on_host, keep_loops_resident
from graphc.passes.cuda.products import choose_products, shape_products
from graphc.passes.cuda.schedule import schedule_grids
from graphc.passes.fusion.group import group_nests
from graphc.passes.fusion.hoist import hoist_invariants
from graphc.passes.fusion.in_place import remove_copies
from graphc.passes.pipeline import DIFFERENTIATION, GRAPH_PASSES, LEGALIZATION, LOWERING, Pass, plain_pass

PIPELINE: tuple[Pass, ...] = (
    *DIFFERENTIATION,
    *GRAPH_PASSES,
    plain_pass(shape_products),  # Before halves are widened.
    LEGALIZATION,
    *LOWERING,
    plain_pass(choose_products, optional=False),
    plain_pass(remove_copies),
    plain_pass(hoist_invariants),
    plain_pass(group_nests),
    plain_pass(defer_checks),
    plain_pass(keep_loops_resident),
    plain_pass(count_on_host),  # After that, since a loop inside a kernel counts there.
    plain_pass(schedule_grids, optional=False),
)
