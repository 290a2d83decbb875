"""Linear systems: inverses, general and triangular solves, Cholesky factors and matrix powers."""

from __future__ import annotations

import functools
from collections.abc import Callable

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, located
from graphc.graph.sizes import join, product
from graphc.ops.api import as_int, public
from graphc.tracing import core
from graphc.tracing.arithmetic import promote, select
from graphc.tracing.bind import apply, bind
from graphc.tracing.composite import composite
from graphc.tracing.matrices import (
    adjoint,
    any_in_matrix,
    as_column,
    as_matrices,
    as_row,
    identity_like,
    lower,
    on_diagonal,
    solve_upper,
    times,
    transposed,
    with_sizes,
)
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients


def _unless(failed: Tensor, x: Tensor, complaint: str) -> Tensor:
    """`x`, or an error that names the first matrix of the batch that has `failed`."""
    if not failed.ndim:
        return core.check(x, failed, "value", f"the matrix is {complaint}")
    count = failed.count
    first = core.reduce(select(core.reshape(failed, [count]), core.iota(count), count), "min")
    return core.check(x, first < count, "value", f"matrix {{}} of the batch is {complaint}", first)


def _solve_regular(a: Tensor, b: Tensor) -> Tensor:
    solution, pivots = bind(prim.solve, a, b)
    return _unless(any_in_matrix(as_row(pivots) == 0), solution, "singular")


def _broadcasting(solver: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """Call a solver that takes equal batch shapes."""
    b = with_sizes(
        b, [*b.sizes[:-2], a.sizes[-1], b.sizes[-1]], "the matrix has {} rows but the right-hand side has {}"
    )
    rank = max(a.ndim, b.ndim)
    a, b = (core.insert_axes(x, range(rank - x.ndim)) for x in (a, b))
    if rank > 2 and product(a.sizes[:-2]) == 1:  # One factorisation serves all the right-hand sides, as columns.
        b = core.move_axes(b, [rank - 2], [0])
        solution = solver(core.reshape(a, a.sizes[-2:]), core.flatten_axes(b, range(1, rank)))
        return core.move_axes(core.reshape(solution, b.sizes), [0], [rank - 2])
    batch = [join(m, n) for m, n in zip(a.sizes[:-2], b.sizes[:-2], strict=True)]
    return solver(*(core.broadcast(x, [*batch, *x.sizes[-2:]]) for x in (a, b)))


def _system(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, DType]:
    x, y = promote(x, y)
    return as_matrices(x, square=True), as_matrices(y), x.dtype


@composite("invert")
def invert(a: Tensor, *, check: bool) -> Tensor:
    """The inverse. Without `check`, a singular matrix gives infinities or NaN rather than an error."""
    return _solve_regular(a, identity_like(a)) if check else apply(prim.solve, a, identity_like(a))


@invert.vjp
def _invert_vjp(grad: Tensor, out: Tensor, a: Tensor, *, check: bool) -> Gradients:
    return [-times(adjoint(out), grad, adjoint(out))]


@public(method=True, aliases={"A": "x"})
def inverse(x: Tensor) -> Tensor:
    """The inverse of each square matrix. A singular one raises ValueError."""
    return core.cast(invert(as_matrices(x, square=True), check=True), x.dtype)


def _holds_vectors(x: Tensor, y: Tensor) -> bool:
    """Whether `y` has one vector for each matrix of `x`, rather than being matrices itself."""
    if y.ndim < 2 or y.ndim != x.ndim - 1:
        return y.ndim == 1
    alike = (m == n or not (isinstance(m, int) or isinstance(n, int)) for m, n in zip(x.sizes, y.sizes, strict=False))
    return all(alike)


@public(method=True, aliases={"A": "x", "B": "y"})
def solve(x: Tensor, y: Tensor, left: bool = True) -> Tensor:
    """The solution of `x @ result = y`, or of `result @ x = y` if not `left`. A singular `x` raises ValueError.

    `y` holds vectors if it is 1-d or has the shape `x.shape[:-1]`, and otherwise matrices. Batch axes broadcast.
    """
    if not left and y.ndim < 2:
        raise located(ShapeError, f"with left=False, y must be a matrix or a batch of matrices, not {y.type}")
    vectors = left and _holds_vectors(x, y)
    a, b, dtype = _system(x, as_column(y) if vectors else y)
    solution = _linear_solve(a, b) if left else transposed(_linear_solve(transposed(a), transposed(b)))
    return core.cast(core.reshape(solution, solution.sizes[:-1]) if vectors else solution, dtype)


@composite("linear_solve")
def _linear_solve(a: Tensor, b: Tensor) -> Tensor:
    return _broadcasting(_solve_regular, a, b)


@public()
def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """The solution of `x @ result = y`, reading only the upper or lower triangle of `x`. Batch axes broadcast.

    `transpose` solves with the transpose of that triangle, and `unitriangular` takes its diagonal to be ones.
    """
    a, b, dtype = _system(x, y)
    a = transposed(a) if transpose else a
    return core.cast(_triangular_solve(a, b, upper=bool(upper) != bool(transpose), unit=bool(unitriangular)), dtype)


@composite("triangular_solve")
def _triangular_solve(a: Tensor, b: Tensor, *, upper: bool, unit: bool) -> Tensor:
    solver = solve_upper if upper else functools.partial(apply, prim.solve_lower)
    return _broadcasting(solver, select(on_diagonal(a), 1, a) if unit else a, b)


@public(method=True)
def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L @ L^H = x`, or with `upper` its conjugate transpose.

    Only that triangle of `x` is read. A matrix that is not positive definite raises ValueError.
    """
    a = as_matrices(x, square=True)
    return core.cast(adjoint(_cholesky(adjoint(a))) if upper else _cholesky(a), x.dtype)


@composite("cholesky")
def _cholesky(a: Tensor) -> Tensor:
    factor, given = apply(prim.potrf, a), lower(a)
    return _unless(any_in_matrix(factor != factor) & ~any_in_matrix(given != given), factor, "not positive definite")


@public(method=True)
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False) -> Tensor:
    """The solution of `A @ result = x`, where `y` is the lower (or `upper`) Cholesky factor of `A`."""
    factor, b, dtype = _system(y, x)
    factor = adjoint(factor) if upper else factor
    halfway = _triangular_solve(factor, b, upper=False, unit=False)
    return core.cast(_triangular_solve(adjoint(factor), halfway, upper=True, unit=False), dtype)


@public(method=True)
def cholesky_inverse(x: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose lower (or `upper`) Cholesky factor is `x`."""
    factor = as_matrices(x, square=True)
    return core.cast(cholesky_solve(identity_like(factor), factor, upper), x.dtype)


@public(method=True)
def matrix_power(x: Tensor, n: int) -> Tensor:
    """Each square matrix multiplied by itself `n` times; for a negative `n`, its inverse `-n` times."""
    return core.cast(_matrix_power(as_matrices(x, square=True), n=as_int(n, "n")), x.dtype)


@composite("matrix_power")
def _matrix_power(a: Tensor, *, n: int) -> Tensor:
    if n == 0:  # Selecting, rather than leaving `a` out, gives it a gradient of zero.
        return select(core.scalar(True, DType.bool), identity_like(a), a)
    result = base = a if n > 0 else invert(a, check=True)
    for bit in f"{abs(n):b}"[1:]:
        result = times(result, result, base) if bit == "1" else times(result, result)
    return result
