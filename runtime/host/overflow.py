"""Telling when a size does not fit in an int64. Wrapped around, it could pass a check or make a buffer too small."""

from __future__ import annotations

from collections.abc import Iterable

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Call, Size, as_atom, atoms_of, terms_of
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val

LARGEST_SIZE = 2**63 - 2**20  # With room for the rounding of the estimate.


def risky_parts(sizes: Iterable[Size]) -> list[Size]:
    """The sums and products among these sizes and inside them."""
    seen, pending = dict[Size, None](), list(sizes)
    while pending:
        size = pending.pop()
        if size not in seen:
            seen[size] = None
            pending += [arg for atom in atoms_of(size) if isinstance(atom, Call) for arg in atom.args]
    return [size for size in seen if (abs(size) > LARGEST_SIZE if isinstance(size, int) else not as_atom(size))]


def exceeds(at: Evaluator, size: Size, limit: int = LARGEST_SIZE) -> Val:
    """Whether the true magnitude is above the limit, as floating point estimates it."""
    estimate = lir.const(0.0, lir.F64)
    for monomial, coefficient in terms_of(size).items():
        term = lir.const(float(coefficient), lir.F64)
        for atom in monomial:
            term = term * at.atom(atom).to(DType.float64)
        estimate = estimate + term
    return ~(abs(estimate) <= float(limit))
