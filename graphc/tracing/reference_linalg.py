"""The NumPy meaning of the factorisation primitives. None raises: a failure shows as NaN or an infinity."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.nodes import OpKind
from graphc.graph.types import Constraints, TensorType
from graphc.tracing.reference import REFERENCE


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


def _decompose(kind: OpKind, factorise: Callable[[Any, Array], Any], a: Array, **attrs: bool) -> list[Array]:
    """`factorise(scipy.linalg, matrix)` for the finite matrices, and NaN for the others.

    NumPy's own decompositions compute in double precision, and so choose other signs than the compiled code.
    """
    import scipy.linalg

    types = kind.infer(Constraints(), [TensorType.of(a)], attrs, ())
    results = [np.full(cast(tuple[int, ...], type.shape), np.nan, type.dtype.numpy) for type in types]
    for index in np.ndindex(a.shape[:-2]):
        if np.isfinite(a[index]).all():
            with contextlib.suppress(np.linalg.LinAlgError):
                for result, factor in zip(results, factorise(scipy.linalg, a[index]), strict=True):
                    result[index] = factor
    return results


def _geqrf(a: Array, *, full: bool) -> list[Array]:
    return _decompose(prim.geqrf, lambda linalg, x: linalg.qr(x, mode="full" if full else "economic"), a, full=full)


def _gesdd(a: Array, *, full: bool) -> list[Array]:
    return _decompose(prim.gesdd, lambda linalg, x: linalg.svd(x, full), a, full=full)


def _heevd(a: Array, *, upper: bool = False) -> list[Array]:
    triangle = np.triu(a) if upper else np.tril(a)
    return _decompose(prim.heevd, lambda linalg, x: linalg.eigh(x, lower=not upper, driver="evd"), triangle)


def _geev(a: Array) -> list[Array]:
    return _decompose(prim.geev, lambda linalg, x: linalg.eig(x), a)


def _getrf(a: Array) -> list[Array]:
    from scipy.linalg import get_lapack_funcs

    getrf = get_lapack_funcs("getrf", dtype=a.dtype)
    factors, swaps = np.empty_like(a), np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    for index in _each_matrix(a):
        factors[index], swaps[index], _ = getrf(a[index])
    return [factors, swaps + 1]


REFERENCE.update(
    {
        prim.solve: _solve,
        prim.solve_lower: _solve_lower,
        prim.potrf: _potrf,
        prim.geqrf: _geqrf,
        prim.gesdd: _gesdd,
        prim.heevd: _heevd,
        prim.geev: _geev,
        prim.getrf: _getrf,
    }
)
