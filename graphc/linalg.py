"""Linear algebra: norms, determinants, linear systems and decompositions, each over batches of matrices."""

from graphc.ops.linalg.chains import fp8_fp8_half_gemm_fused, multi_dot
from graphc.ops.linalg.covariances import corrcoef, cov
from graphc.ops.linalg.decompositions import eig, eigh, eigvals, eigvalsh, pinv, qr, svd, svdvals
from graphc.ops.linalg.determinants import det, slogdet
from graphc.ops.linalg.exponential import matrix_exp
from graphc.ops.linalg.norms import matrix_norm, norm, vector_norm
from graphc.ops.linalg.pivoting import lu, lu_solve, lu_unpack
from graphc.ops.linalg.products import cross, matmul, vecdot
from graphc.ops.linalg.ranks import cond, lstsq, matrix_rank, pca_lowrank, svd_lowrank
from graphc.ops.linalg.reflections import householder_product, ormqr
from graphc.ops.linalg.solvers import cholesky, cholesky_inverse, cholesky_solve, matrix_power, solve, triangular_solve
from graphc.ops.linalg.solvers import inverse as inv
from graphc.ops.manipulation import diagonal, matrix_transpose

# fmt: off
__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "cond", "corrcoef", "cov", "cross", "det", "diagonal", "eig",
    "eigh", "eigvals", "eigvalsh", "fp8_fp8_half_gemm_fused", "householder_product", "inv", "lstsq", "lu", "lu_solve",
    "lu_unpack", "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot",
    "norm", "ormqr", "pca_lowrank", "pinv", "qr", "slogdet", "solve", "svd", "svd_lowrank", "svdvals",
    "triangular_solve", "vecdot", "vector_norm",
]
# fmt: on
