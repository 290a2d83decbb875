"""Products, norms and factorisations."""

from graphc.ops.linalg.contraction import einsum
from graphc.ops.linalg.products import addmm, bmm, cross, dot, ger, inner, kron, matmul, mm, mv, outer, trace, vecdot

__all__ = [
    "addmm",
    "bmm",
    "cross",
    "dot",
    "einsum",
    "ger",
    "inner",
    "kron",
    "matmul",
    "mm",
    "mv",
    "outer",
    "trace",
    "vecdot",
]
