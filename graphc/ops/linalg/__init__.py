"""Products, norms and factorisations. `__all__` holds the top-level names; `graphc.linalg` lists the others."""

from graphc.ops.api import other_forms
from graphc.ops.linalg.contraction import einsum, tensordot
from graphc.ops.linalg.decompositions import eigvalsh
from graphc.ops.linalg.norms import _top_level_norm as norm
from graphc.ops.linalg.norms import dist
from graphc.ops.linalg.products import (
    addmm,
    baddbmm,
    bmm,
    cross,
    dot,
    ger,
    inner,
    kron,
    matmul,
    mm,
    mv,
    outer,
    trace,
    vecdot,
)
from graphc.ops.linalg.solvers import cholesky, inverse

# fmt: off
__all__ = [
    "addmm", "baddbmm", "bmm", "cholesky", "cross", "dist", "dot", "eigvalsh", "einsum", "ger", "inner",
    "inverse", "kron", "matmul", "mm", "mv", "norm", "outer", "tensordot", "trace", "vecdot",
]
# fmt: on
__all__ += other_forms(globals())
