"""Products of Householder reflections, in the packed form of LAPACK's QR factorisation."""

from __future__ import annotations

from graphc.graph.errors import ShapeError, located
from graphc.graph.sizes import min_size
from graphc.ops.api import public
from graphc.ops.linalg.products import matmul
from graphc.tracing import core
from graphc.tracing.arithmetic import promote
from graphc.tracing.composite import composite
from graphc.tracing.matrices import (
    adjoint,
    as_column,
    as_matrices,
    identity_like,
    leading,
    solve_upper,
    times,
    unit_lower,
    upper,
    with_sizes,
)
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor


@public(method=True)
def householder_product(x: Tensor, tau: Tensor) -> Tensor:
    """As many columns as `x` has of the product of the reflections `I - tau[i] * v @ v^H`.

    Each `v` is column i of `x` below the diagonal, after a 1 on it.
    """
    x, tau = promote(x, tau)
    a = as_matrices(x)
    if tau.ndim != a.ndim - 1:
        raise located(ShapeError, f"tau must have one vector for each matrix of {x.type}, but it is {tau.type}")
    rows, columns = a.sizes[-2:]
    a = with_sizes(a, [*a.sizes[:-1], min_size(rows, columns)], "x has {} rows, and so cannot have {} columns")
    wanted = [*a.sizes[:-2], min_size(columns, tau.sizes[-1])]
    return core.cast(
        _householder_product(a, with_sizes(widen(tau), wanted, "tau needs a size of {} for x, not {}")), x.dtype
    )


@composite("householder_product")
def _householder_product(a: Tensor, tau: Tensor) -> Tensor:
    # The product is I - V T V^H, where the triangular T solves (I + diag(tau) triu(V^H V, 1)) T = diag(tau).
    count = tau.sizes[-1]
    vectors = unit_lower(leading(a, a.sizes[-2], count))
    overlaps = as_column(tau) * upper(times(adjoint(vectors), vectors), strict=True)
    scaled = as_column(tau) * adjoint(leading(vectors, a.sizes[-1], count))
    return identity_like(a) - times(vectors, solve_upper(identity_like(overlaps) + overlaps, scaled))


@public(method=True)
def ormqr(x: Tensor, tau: Tensor, y: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """`Q @ y`, or `y @ Q` if not `left`, for `Q = householder_product(x, tau)` or with `transpose` its adjoint."""
    q = householder_product(x, tau)
    q = adjoint(q) if transpose else q
    return matmul(q, y) if left else matmul(y, q)
