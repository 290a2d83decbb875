"""QR, singular values and eigenvalues, and the pseudo-inverse that is built on them."""

from __future__ import annotations

from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.nodes import OpKind
from graphc.ops.api import public
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import bind
from graphc.tracing.composite import composite
from graphc.tracing.matrices import (
    adjoint,
    as_column,
    as_matrices,
    as_row,
    hermitian_part,
    skew_part,
    times,
    transposed,
)
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients
from graphc.transforms.linalg_derivatives import orthogonal_to, ratio


def _factors(kind: OpKind, x: Tensor, **attrs: Any) -> list[Tensor]:
    factors = bind(kind, as_matrices(x, square=kind is prim.heevd), **attrs)
    return [core.cast(factor, x.dtype) for factor in factors] if x.dtype.is_half else factors


@public(method=True)
def qr(x: Tensor, mode: str = "reduced") -> Tensor | tuple[Tensor, Tensor]:
    """`Q` with orthonormal columns and an upper triangular `R`, whose product is `x`.

    For m x n matrices, `Q` has min(m, n) columns in the mode "reduced" and m in "complete". "r" returns `R` alone.
    """
    if mode not in ("reduced", "complete", "r"):
        raise located(ArgumentError, f"the mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    q, r = _factors(prim.geqrf, x, full=mode == "complete")
    return r if mode == "r" else (q, r)


@public(aliases={"A": "x"})
def svd(x: Tensor, full_matrices: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, the descending singular values `S`, and `VH`, with `x = U @ diag(S) @ VH`.

    With `full_matrices`, `U` and `VH` are completed to square matrices.
    """
    u, s, vh = _factors(prim.gesdd, x, full=bool(full_matrices))
    return u, s, vh


@public()
def svdvals(x: Tensor) -> Tensor:
    """The singular values of each matrix, in descending order."""
    return svd(x)[1]


@public()
def eigh(x: Tensor, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues of each Hermitian matrix, and its eigenvectors as columns.

    Only the lower ("L") or the upper ("U") triangle is read.
    """
    if UPLO not in ("L", "U"):
        raise located(ArgumentError, f"UPLO must be 'L' or 'U', not {UPLO!r}")
    values, vectors = _factors(prim.heevd, x, **({"upper": True} if UPLO == "U" else {}))
    return values, vectors


@public(method=True)
def eigvalsh(x: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues that `eigh` gives."""
    return eigh(x, UPLO)[0]


@public(method=True)
def eig(x: Tensor) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues of each square matrix, in no set order, and its eigenvectors as columns of length 1."""
    values, vectors = bind(prim.geev, as_matrices(x, square=True))
    return values, vectors


@public(method=True)
def eigvals(x: Tensor) -> Tensor:
    """The eigenvalues that `eig` gives, not always in the same order."""
    return eig(transposed(as_matrices(x)))[0]  # The transpose has them in Paddle's order.


@public(method=True)
def pinv(x: Tensor, rcond: float | Tensor = 1e-15, hermitian: bool = False) -> Tensor:
    """The Moore-Penrose inverse. Singular values of at most `rcond` times the largest count as zero.

    With `hermitian`, only the lower triangle is read.
    """
    # In single precision, a singular value that should be 0 would come out far above the default cutoff.
    a = core.cast(as_matrices(x, square=hermitian), DType.complex128 if x.dtype.is_complex else DType.float64)
    cutoff = core.cast(rcond, a.dtype.real) if isinstance(rcond, Tensor) else core.scalar(rcond, a.dtype.real)
    return core.cast(_pinv(a, cutoff, hermitian=bool(hermitian)), x.dtype)


def _spectrum(a: Tensor, rcond: Tensor, hermitian: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """u, s and v with a = u s v^H, and the reciprocals of s, which are 0 for the values that are cut off."""
    if hermitian:
        values, v = bind(prim.heevd, a)
        u, s = select(as_row(values) < 0, -v, v), abs(values)
    else:
        u, s, vh = bind(prim.gesdd, a, full=False)
        v = adjoint(vh)
    dropped = s <= as_column(rcond) * core.reduce(s, "max", [s.ndim - 1], keepdim=True)
    return u, s, v, select(dropped, 0, 1 / select(dropped, 1, s))


@composite("pinv")
def _pinv(a: Tensor, rcond: Tensor, *, hermitian: bool) -> Tensor:
    u, _, v, reciprocals = _spectrum(a, rcond, hermitian)
    return times(v * as_row(reciprocals), adjoint(u))


@_pinv.vjp
def _pinv_vjp(grad: Tensor, out: Tensor, a: Tensor, rcond: Tensor, *, hermitian: bool) -> Gradients:
    # The derivative of a function f of the singular values, by the divided differences (f[i] - f[j]) / (s[i] - s[j]).
    # Unlike that of the vectors, it exists where values repeat: for f = 1 / s the difference is -f[i] f[j].
    u, s, v, f = _spectrum(a, rcond, hermitian)
    both_kept = (as_column(f) != 0) & (as_row(f) != 0)
    gaps = select(both_kept, 1, as_column(s) - as_row(s))
    differences = select(both_kept, -as_column(f) * as_row(f), ratio(as_column(f) - as_row(f), gaps))
    sums = ratio(as_column(f) + as_row(f), as_column(s) + as_row(s))
    left, right = times(adjoint(grad), v), times(grad, u)
    inside = times(adjoint(u), left)
    middle = differences * hermitian_part(inside) + sums * skew_part(inside)
    result = times(times(u, middle) + orthogonal_to(u, left) * as_row(f * f), adjoint(v))
    result = result + times(u, adjoint(orthogonal_to(v, right) * as_row(f * f)))
    return [hermitian_part(result) if hermitian else result]
