"""Linear algebra: norms, determinants, linear systems and decompositions, each over batches of matrices."""

from graphc.ops.linalg.decompositions import eigh, eigvalsh, pinv, qr, svd, svdvals
from graphc.ops.linalg.determinants import det, slogdet
from graphc.ops.linalg.norms import matrix_norm, norm, vector_norm
from graphc.ops.linalg.products import cross, matmul, vecdot
from graphc.ops.linalg.solvers import cholesky, cholesky_solve, matrix_power, solve, triangular_solve
from graphc.ops.linalg.solvers import inverse as inv

# fmt: off
__all__ = [
    "cholesky", "cholesky_solve", "cross", "det", "eigh", "eigvalsh", "inv", "matmul", "matrix_norm", "matrix_power",
    "norm", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "triangular_solve", "vecdot", "vector_norm",
]
# fmt: on
