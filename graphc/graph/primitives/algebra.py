"""Reductions, contraction, sorting, the Fourier transform and matrix factorisations."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError
from graphc.graph.nodes import primitive
from graphc.graph.primitives.elementwise import common_dtype
from graphc.graph.primitives.movement import valid_axes
from graphc.graph.sizes import Shape, Size, min_size
from graphc.graph.types import Constraints, TensorType

_COMBINERS = {"add": "iufc", "mul": "iufc", "max": "biuf", "min": "biuf"}


def _combines(x: TensorType, mode: str) -> None:
    if mode not in _COMBINERS:
        raise ArgumentError(f"the mode must be one of {', '.join(_COMBINERS)}, not {mode!r}")
    common_dtype(_COMBINERS[mode], x)


@primitive("reduce")
def reduce(sizes: Constraints, x: TensorType, *, mode: str, axes: tuple[int, ...]) -> TensorType:
    """Combine along `axes`, which are dropped. No elements give the mode's neutral element."""
    _combines(x, mode)
    valid_axes(x, axes)
    return TensorType(x.dtype, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


@primitive("cumulate")
def cumulate(sizes: Constraints, x: TensorType, *, mode: str, axis: int) -> TensorType:
    """The inclusive running sum, product, maximum or minimum."""
    _combines(x, mode)
    valid_axes(x, [axis])
    return x


@primitive("recur")
def recur(sizes: Constraints, x: TensorType, factors: TensorType, *, axis: int) -> TensorType:
    """The running sum that decays: `y[i] = x[i] + factors[i] * y[i - 1]`, and `y[0] = x[0]`. The factors are finite."""
    if x.dtype is not DType.float64 or factors.dtype is not DType.float64:
        raise DTypeError(f"takes float64, not {x.dtype.label} and {factors.dtype.label}")
    valid_axes(x, [axis])
    return TensorType(x.dtype, _same_batch(sizes, x.shape, factors.shape))


@primitive("fft")
def fft(sizes: Constraints, x: TensorType, *, axis: int, inverse: bool) -> TensorType:
    """The sum over j of `x[j] * exp(-2 pi i j k / n)` for each k. `inverse` changes the sign, and does not divide."""
    common_dtype("c", x)
    valid_axes(x, [axis])
    return x


@primitive("argsort", differentiable=False)
def argsort(sizes: Constraints, x: TensorType) -> TensorType:
    """The stable ascending order along the last axis, with NaN last."""
    common_dtype("biuf", x)
    valid_axes(x, [0])
    return TensorType(DType.int64, x.shape)


def _same_batch(sizes: Constraints, a: Shape, b: Shape) -> Shape:
    if len(a) != len(b):
        raise ShapeError(f"the batch shapes {list(a)} and {list(b)} differ")
    return tuple(sizes.equal(m, n, "the batch sizes {} and {} differ") for m, n in zip(a, b, strict=True))


@primitive("contract")
def contract(sizes: Constraints, x: TensorType, y: TensorType, *, batch: int, depth: int) -> TensorType:
    """[B..., M..., K...] times [B..., K..., N...] gives [B..., M..., N...], with `batch` B axes and `depth` K axes.

    With `transpose` and `window` for its operands, this is every matrix product, einsum and convolution.
    """
    if min(batch, depth) < 0 or batch + depth > min(x.rank, y.rank):
        raise ShapeError(f"ranks {x.rank} and {y.rank} cannot hold {batch} batch axes and {depth} summed axes")
    for left, right in zip(x.shape[x.rank - depth :], y.shape[batch : batch + depth], strict=True):
        sizes.equal(left, right, "x has {} columns but y has {} rows; they must be equal")
    shape = _same_batch(sizes, x.shape[:batch], y.shape[:batch])
    return TensorType(common_dtype("iufc", x, y), shape + x.shape[batch : x.rank - depth] + y.shape[batch + depth :])


def _matrices(x: TensorType) -> tuple[Shape, Size, Size]:
    if x.dtype.is_half or not x.dtype.is_inexact:
        raise DTypeError(f"takes float32, float64 or complex matrices, not {x.dtype.label}")
    if x.rank < 2:
        raise ShapeError(f"needs a matrix or a batch of matrices, not a tensor of rank {x.rank}")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def _square(sizes: Constraints, x: TensorType) -> tuple[Shape, Size]:
    batch, rows, columns = _matrices(x)
    return batch, sizes.equal(rows, columns, "the matrix has {} rows and {} columns; it must be square")


def _system(sizes: Constraints, a: TensorType, b: TensorType) -> tuple[Shape, Size]:
    common_dtype("fc", a, b)
    batch, order = _square(sizes, a)
    b_batch, rows, _ = _matrices(b)
    sizes.equal(order, rows, "the matrix has {} rows but the right-hand side has {}")
    return _same_batch(sizes, batch, b_batch), order


# The factorisations never fault: a singular system gives infinities or NaN, and a failed factorisation gives NaN.


@primitive("solve")
def solve(sizes: Constraints, a: TensorType, b: TensorType) -> list[TensorType]:
    """The solution of `a @ x = b` by LU with partial pivoting, and pivots whose product is det(a).

    The pivots are U's diagonal, each negated if its step swapped rows. They carry no gradient.
    """
    batch, order = _system(sizes, a, b)
    return [b, TensorType(a.dtype, (*batch, order))]


@primitive("solve_lower")
def solve_lower(sizes: Constraints, a: TensorType, b: TensorType) -> TensorType:
    """The solution of `tril(a) @ x = b`. Flipping and transposing give the other triangular systems."""
    _system(sizes, a, b)
    return b


@primitive("potrf")
def potrf(sizes: Constraints, a: TensorType) -> TensorType:
    """The lower Cholesky factor, from the lower triangle of `a`."""
    _square(sizes, a)
    return a


@primitive("geqrf")
def geqrf(sizes: Constraints, a: TensorType, *, full: bool) -> list[TensorType]:
    """Q and R."""
    batch, rows, columns = _matrices(a)
    inner = rows if full else min_size(rows, columns)
    return [TensorType(a.dtype, (*batch, rows, inner)), TensorType(a.dtype, (*batch, inner, columns))]


@primitive("gesdd")
def gesdd(sizes: Constraints, a: TensorType, *, full: bool) -> list[TensorType]:
    """U, the singular values in descending order, and V^H."""
    batch, rows, columns = _matrices(a)
    count = min_size(rows, columns)
    return [
        TensorType(a.dtype, (*batch, rows, rows if full else count)),
        TensorType(a.dtype.real, (*batch, count)),
        TensorType(a.dtype, (*batch, columns if full else count, columns)),
    ]


@primitive("heevd")
def heevd(sizes: Constraints, a: TensorType, *, upper: bool = False) -> list[TensorType]:
    """The ascending eigenvalues, and the eigenvectors as columns, from one triangle of a Hermitian `a`."""
    batch, order = _square(sizes, a)
    return [TensorType(a.dtype.real, (*batch, order)), a]


@primitive("geev")
def geev(sizes: Constraints, a: TensorType) -> list[TensorType]:
    """The eigenvalues of any square matrix, and its eigenvectors as columns of length 1 whose largest entry is real."""
    batch, order = _square(sizes, a)
    return [TensorType(a.dtype.complex, (*batch, order)), TensorType(a.dtype.complex, a.shape)]


@primitive("getrf")
def getrf(sizes: Constraints, a: TensorType) -> list[TensorType]:
    """L below the diagonal and U from it on, and the row, counted from 1, with which each step swapped its own."""
    batch, rows, columns = _matrices(a)
    return [a, TensorType(DType.int32, (*batch, min_size(rows, columns)))]


SPECTRA = (gesdd, heevd, geev)
FACTORISATIONS = (solve, solve_lower, potrf, getrf, geqrf, *SPECTRA)
