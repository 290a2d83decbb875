"""Remove complex and half-precision arithmetic, so that no kernel has to know either."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.graph import Graph
from graphc.passes.optimize.legalize.complex_numbers import from_parts, split_complex, to_parts
from graphc.passes.optimize.legalize.half import widen_halves

__all__ = ["from_parts", "legalize", "to_parts"]


def legalize(program: Graph) -> Graph:
    """Rewrite a Program of primitives into float32, float64 and integer arithmetic. It leaves dead code behind."""
    dtypes = _dtypes(program)
    if any(dtype.is_complex for dtype in dtypes):
        program = split_complex(program)  # First, because it keeps the casts from and to half precision.
    if any(dtype.is_half for dtype in dtypes):
        program = widen_halves(program)
    return program


def _dtypes(program: Graph) -> set[DType]:
    values = [*program.block.results, *program.updates.values()]
    for op in program.block.walk():
        values += (*op.inputs, *op.results)
    return {value.type.dtype for value in values}
