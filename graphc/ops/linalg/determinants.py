"""Determinants, from the pivots of an LU factorisation.

The value and the gradient each `solve` with the same matrix, so the compiler factorises it once for both.
"""

from __future__ import annotations

import math

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.ops.api import public
from graphc.ops.linalg.solvers import invert
from graphc.tracing import core
from graphc.tracing.arithmetic import select, sign, widest
from graphc.tracing.bind import apply, bind
from graphc.tracing.composite import composite
from graphc.tracing.control_flow import cond
from graphc.tracing.matrices import (
    adjoint,
    any_in_matrix,
    as_matrices,
    as_row,
    on_diagonal,
    per_matrix,
    real_part,
    times,
    transposed,
)
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients


def _double(x: Tensor) -> Tensor:
    return core.cast(x, widest(x.dtype, DType.float64))


def _factorisable(x: Tensor) -> Tensor:
    # In single precision, the small part of a complex gradient drowns in the rounding errors of the large one.
    a = as_matrices(x, square=True)
    return _double(a) if a.dtype.is_complex else a


def _pivots(a: Tensor) -> Tensor:
    return bind(prim.solve, a, core.full([*a.sizes[:-1], 0], 0, a.dtype))[1]


def _sign_and_log(factors: Tensor) -> tuple[Tensor, Tensor]:
    """The sign and the log of the magnitude of the product along the last axis."""
    last = [factors.ndim - 1]
    return core.reduce(sign(factors), "mul", last), core.reduce(apply(prim.log, abs(factors)), "add", last)


def _product(factors: Tensor) -> Tensor:
    """The product along the last axis, in double precision, also where a partial product is out of range."""
    factors = _double(factors)
    direction, logarithm = _sign_and_log(factors)
    # Logarithms stay in range but cost a few digits, so they serve only where the plain product disagrees.
    estimate, plain = direction * apply(prim.exp, logarithm), core.reduce(factors, "mul", [factors.ndim - 1])
    return select(abs(plain - estimate) < 1e-12 * abs(estimate), plain, estimate)


@public(aliases={"A": "x"})
def det(x: Tensor) -> Tensor:
    """The determinant of each square matrix. Its gradient is the cofactor matrix, at a singular matrix too."""
    return core.cast(_det(_factorisable(x)), x.dtype)


@composite("det")
def _det(a: Tensor) -> Tensor:
    return core.cast(_product(_pivots(a)), a.dtype)


def _cofactors_by_svd(a: Tensor) -> Tensor:
    """For a = u s v^H, they are det(u v^H) conj(u c v^H), with c[i] the product of the other singular values."""
    u, s, vh = bind(prim.gesdd, _double(core.detach(a)), full=False)
    others = _product(select(on_diagonal(u), 1, as_row(s)))
    return core.cast(per_matrix(_det(times(u, vh))) * core.conj(times(u * as_row(others), vh)), a.dtype)


@_det.vjp
def _det_vjp(grad: Tensor, out: Tensor, a: Tensor) -> Gradients:
    usual = per_matrix(out) * transposed(invert(a, check=False))
    # That fails where the matrix is singular, and where only the determinant or the inverse is out of range.
    failed = any_in_matrix(~(abs(usual) < math.inf)) | (abs(out) < float(np.finfo(a.dtype.numpy).tiny))
    (cofactors,) = cond(
        core.reduce(failed, "max"), lambda: [select(per_matrix(failed), _cofactors_by_svd(a), usual)], lambda: [usual]
    )
    return [per_matrix(grad) * core.conj(cofactors)]


@public(method=True, aliases={"A": "x"})
def slogdet(x: Tensor) -> Tensor:
    """The sign and the log of the magnitude of each determinant, stacked on a new first axis.

    It is finite where the determinant itself is out of range. A singular matrix gives 0 and -inf.
    """
    return core.cast(_slogdet(_factorisable(x)), x.dtype)


@composite("slogdet")
def _slogdet(a: Tensor) -> Tensor:
    return core.concat([core.insert_axes(core.cast(part, a.dtype), [0]) for part in _sign_and_log(_pivots(a))], 0)


@_slogdet.vjp
def _slogdet_vjp(grad: Tensor, out: Tensor, a: Tensor) -> Gradients:
    log_grad = core.reshape(core.slice_axis(grad, 0, 1, 1), [*a.sizes[:-2], 1, 1])
    return [real_part(log_grad) * adjoint(invert(a, check=False))]
