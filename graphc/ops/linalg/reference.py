"""The NumPy meaning of the factorisation primitives. None raises: a failure shows as NaN or an infinity."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphc.ir import primitives as prim
from graphc.ir.dtypes import Array
from graphc.ops.tracing import REFERENCE


def _each_matrix(x: Array) -> Iterator[tuple[int, ...]]:
    """The batch indices of `x`, or none if it is empty, which LAPACK's wrappers refuse."""
    return np.ndindex(x.shape[:-2] if x.size else (0,))


def _solve(a: Array, b: Array) -> list[Array]:
    from scipy.linalg import get_lapack_funcs

    getrf, getrs = get_lapack_funcs(("getrf", "getrs"), dtype=a.dtype)
    solution, pivots, unswapped = np.empty_like(b), np.empty(a.shape[:-1], a.dtype), np.arange(a.shape[-1])
    for index in _each_matrix(a):
        factors, swaps, _ = getrf(a[index])
        pivots[index] = np.where(swaps == unswapped, factors.diagonal(), -factors.diagonal())
        if b.size:
            solution[index] = getrs(factors, swaps, b[index])[0]
    return [solution, pivots]


def _solve_lower(a: Array, b: Array) -> Array:
    from scipy.linalg import get_blas_funcs

    trsm, solution = get_blas_funcs("trsm", dtype=a.dtype), np.empty_like(b)
    for index in _each_matrix(b):
        solution[index] = trsm(1, a[index], b[index], lower=True)
    return solution


def _potrf(a: Array) -> Array:
    from scipy.linalg import get_lapack_funcs

    potrf, factors = get_lapack_funcs("potrf", dtype=a.dtype), np.empty_like(a)
    for index in _each_matrix(a):
        factor, failure = potrf(a[index], lower=True)
        factors[index] = np.nan if failure else factor
    return factors


def _where_finite(factorise: Callable[[Array], Any], a: Array) -> list[Array]:
    """Factorise the finite matrices, and give NaN for the others, on which LAPACK's iterations need not end."""
    finite = np.isfinite(a).all(axis=(-2, -1))
    factors = [np.array(factor) for factor in factorise(np.where(finite[..., None, None], a, 0))]
    for factor in factors:
        factor[~finite] = np.nan
    return factors


REFERENCE.update(
    {
        prim.solve: _solve,
        prim.solve_lower: _solve_lower,
        prim.potrf: _potrf,
        prim.geqrf: lambda a, *, full: _where_finite(lambda a: np.linalg.qr(a, "complete" if full else "reduced"), a),
        prim.gesdd: lambda a, *, full: _where_finite(lambda a: np.linalg.svd(a, full), a),
        prim.heevd: lambda a: _where_finite(np.linalg.eigh, np.tril(a)),
    }
)
