"""What singular values decide: rank, condition, least squares and approximations of low rank."""

from __future__ import annotations

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Size, max_size, min_size
from graphc.ops.api import as_int, public
from graphc.ops.linalg.decompositions import eigvalsh, pinv, qr, svd, svdvals
from graphc.ops.linalg.norms import matrix_norm
from graphc.ops.linalg.products import matmul
from graphc.ops.linalg.solvers import inverse
from graphc.ops.math import mean, randn
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, promote, select, widest
from graphc.tracing.matrices import adjoint, as_column, as_matrices, real_part, times, with_sizes
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

_USUAL_RANK = 6


def _largest(values: Tensor) -> Tensor:
    return maximum(core.reduce(values, "max", [values.ndim - 1]), 0)


def _count_above(values: Tensor, cutoff: Tensor, dtype: DType) -> Tensor:
    above = core.cast(values > as_column(cutoff), dtype)
    return core.reduce(above, "add", [above.ndim - 1])


def _longer_side(x: Tensor, dtype: DType) -> Tensor:
    return core.scalar(max_size(*x.sizes[-2:]), dtype)


@public()
def matrix_rank(
    x: Tensor,
    tol: float | Tensor | None = None,
    hermitian: bool = False,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
) -> Tensor:
    """How many singular values are above `tol`, or above both `atol` and `rtol` times the largest.

    Unless `atol` is positive, `rtol` is by default the longer side times the dtype's precision. With `hermitian`, only
    the lower triangle is read.
    """
    if tol is not None and (atol is not None or rtol is not None):
        raise located(ArgumentError, "takes either tol, or atol and rtol")
    a = core.detach(as_matrices(x))
    values = abs(eigvalsh(a)) if hermitian else svdvals(a)

    def operand(number: float | Tensor) -> Tensor:
        return core.cast(number, values.dtype) if isinstance(number, Tensor) else core.scalar(number, values.dtype)

    if tol is not None:
        return _count_above(values, operand(tol), DType.int64)
    least = operand(0 if atol is None else atol)
    usual = _longer_side(a, values.dtype) * float(np.finfo(values.dtype.numpy).eps)
    share = select(least > 0, 0, usual) if rtol is None else operand(rtol)
    return _count_above(values, maximum(least, share * _largest(values)), DType.int64)


@public(method=True)
def cond(x: Tensor, p: float | str | None = None) -> Tensor:
    """The `matrix_norm` of each matrix times that of its inverse. For `p` = ±2 (the default is 2), any shape does."""
    a = as_matrices(x)
    if p is None or p in (2, -2):
        values = svdvals(a)
        largest, smallest = _largest(values), core.reduce(values, "min", [values.ndim - 1])
        ratio = smallest / largest if p == -2 else largest / smallest
        return core.cast(select(core.scalar(values.sizes[-1], DType.int64) == 0, 0, ratio), x.dtype.real)
    return core.cast(matrix_norm(a, p) * matrix_norm(inverse(a), p), x.dtype.real)


@public(method=True)
def lstsq(
    x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The shortest least-squares solution of `x @ solution = y`, its squared residuals, the rank and singular values.

    Singular values of at most `rcond` times the largest count as zero, except for the `driver` "gels". The driver says
    which results are not empty: "gelsy", the default, gives the rank, "gels" the residuals, and "gelsd" and "gelss"
    all. Residuals also need every matrix to be tall and of full rank.
    """
    if (driver := "gelsy" if driver is None else driver) not in ("gels", "gelsy", "gelsd", "gelss"):
        raise located(ArgumentError, f"the driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    x, y = promote(x, y)
    dtype, double = x.dtype, widest(x.dtype, DType.float64)
    a, b = (core.cast(as_matrices(operand), double) for operand in (x, y))
    rows, columns = a.sizes[-2:]
    b = with_sizes(b, [*b.sizes[:-2], rows, b.sizes[-1]], "x has {} rows but y has {}")
    usual = _longer_side(a, DType.float64) * (1e-15 if dtype is double else 1e-7)
    cutoff = 0.0 if driver == "gels" else usual if rcond is None else rcond
    solution = matmul(pinv(a, cutoff), b)
    residuals, rank, values = (core.full([0], 0, kind) for kind in (dtype.real, DType.int64, dtype.real))
    is_determined = core.scalar(rows - columns, DType.int64) > 0
    if driver != "gels":
        spectrum = svdvals(a)
        rank = _count_above(spectrum, _largest(spectrum) * cutoff, DType.int32)
        is_determined = is_determined & core.reduce(rank == columns, "min")
        values = values if driver == "gelsy" else spectrum
    if driver != "gelsy" and (count := as_size(core.cast(is_determined, DType.int64) * b.sizes[-1])) != 0:
        errors = matmul(a, solution) - b
        squares = core.reduce(real_part(errors * core.conj(errors)), "add", [errors.ndim - 2])
        residuals = core.slice_axis(squares, squares.ndim - 1, 0, count)
    return core.cast(solution, dtype), core.cast(residuals, dtype.real), rank, core.cast(values, dtype.real)


def _wanted_rank(a: Tensor, q: int | None) -> Size:
    most = min_size(*a.sizes[-2:])
    if q is not None and (as_int(q, "q") < 0 or (isinstance(most, int) and q > most > 0)):
        raise located(ArgumentError, f"q must be between 0 and the shorter side, {most}, but it is {q}")
    return min_size(_USUAL_RANK if q is None else as_int(q), most)


@public(method=True)
def svd_lowrank(
    x: Tensor, q: int | None = None, niter: int = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` of `q` columns, by default 6, with `x - M` close to `U @ diag(S) @ V^H`.

    It projects onto random directions, which `niter` steps of the power method improve.
    """
    if as_int(niter, "niter") < 0:
        raise located(ArgumentError, f"niter must be at least 0, not {niter}")
    a = as_matrices(x) if M is None else as_matrices(x) - core.broadcast(M, x.sizes)
    directions = core.cast(randn([a.sizes[-2], _wanted_rank(a, q)], a.dtype.real), a.dtype)
    basis = qr(matmul(adjoint(a), directions))[0]
    for _ in range(niter):
        basis = qr(times(adjoint(a), qr(times(a, basis))[0]))[0]
    u, s, vh = svd(times(a, basis))
    return core.cast(u, x.dtype), core.cast(s, x.dtype.real), core.cast(times(basis, adjoint(vh)), x.dtype)


@public(method=True)
def pca_lowrank(x: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows of `x`, less their mean with `center`. The columns of `V` are the principal axes."""
    return svd_lowrank(x, q, niter, mean(as_matrices(x), -2, keepdim=True) if center else None)
