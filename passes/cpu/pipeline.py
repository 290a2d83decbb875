"""The passes that compile for the CPU, in order."""

from __future__ import annotations

from graphc.passes.cpu.blocks import pack_blocks
from graphc.passes.cpu.contraction import shape_contractions
from graphc.passes.cpu.factors import pack_factors
from graphc.passes.cpu.narrow import narrow_products
from graphc.passes.cpu.panels import pack_panels
from graphc.passes.cpu.partition import partition_kernels
from graphc.passes.cpu.short_rows import join_short_rows
from graphc.passes.cpu.vectorize import vectorize
from graphc.passes.cpu.winograd import use_winograd
from graphc.passes.pipeline import DIFFERENTIATION, FUSION, GRAPH_PASSES, LEGALIZATION, LOWERING, Pass, plain_pass

PIPELINE: tuple[Pass, ...] = (
    *DIFFERENTIATION,
    Pass("winograd", lambda graph, context: use_winograd(graph, context.target)),
    Pass("pack_blocks", lambda graph, context: pack_blocks(graph, context.target)),
    *GRAPH_PASSES,
    Pass("narrow_products", lambda graph, context: narrow_products(graph, context.target)),
    LEGALIZATION,
    Pass("shape_contractions", lambda graph, context: shape_contractions(graph, context.target), optional=False),
    *LOWERING,
    plain_pass(join_short_rows),
    plain_pass(pack_factors),
    plain_pass(pack_panels, optional=False),  # Before hoisting, which is what packs a weight only once.
    *FUSION,
    plain_pass(partition_kernels, optional=False),
    plain_pass(vectorize, optional=False),  # Last, since a schedule depends on the length of a chunk.
)
