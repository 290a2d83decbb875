"""Covariance and correlation matrices."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.errors import ShapeError, located
from graphc.ops.api import public
from graphc.ops.manipulation import diagonal
from graphc.ops.manipulation.arguments import with_shape
from graphc.ops.math import clip
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum
from graphc.tracing.bind import apply
from graphc.tracing.composite import whole
from graphc.tracing.matrices import adjoint, as_column, real_part, times, transposed
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor


def _variables(x: Tensor, rowvar: bool) -> Tensor:
    """One in each row."""
    if floating(x, or_complex=True).ndim not in (1, 2):
        raise located(ShapeError, f"takes a vector or a matrix, not {x.type}")
    rows = core.insert_axes(widen(x), range(2 - x.ndim))
    return rows if rowvar or rows.sizes[0] == 1 else transposed(rows)


def _weights(given: Tensor, rows: Tensor, what: str) -> Tensor:
    weights = core.cast(with_shape(given, rows.sizes[1:], what), rows.dtype.real)
    least = core.reduce(weights, "min")
    return core.check(weights, least < 0, "value", what + " must not be negative, but one is {}", least)


def _covariance(rows: Tensor, ddof: int, fweights: Tensor | None = None, aweights: Tensor | None = None) -> Tensor:
    weights = core.full(rows.sizes[1:], 1, rows.dtype.real)
    if fweights is not None:
        weights = _weights(fweights, rows, "fweights")
        is_broken = core.reduce(weights != apply(prim.floor, weights), "max")
        weights = core.check(weights, is_broken, "value", "fweights must be whole numbers")
    if aweights is not None:
        aweights = _weights(aweights, rows, "aweights")
        weights = weights * aweights
    total = core.reduce(weights, "add")
    if fweights is not None or aweights is not None:
        total = core.check(total, total == 0, "value", "the weights must not all be zero")
    lost = ddof if aweights is None else ddof * core.reduce(weights * aweights, "add") / total
    centred = rows - core.reduce(rows * weights, "add", [1], keepdim=True) / total
    return times(centred, adjoint(centred * weights)) / maximum(total - lost, 0)


def _finished(matrix: Tensor, x: Tensor) -> Tensor:
    return core.cast(core.reshape(matrix, ()) if matrix.sizes[0] == 1 else matrix, x.dtype)


@public(method=True)
@whole
def cov(
    x: Tensor, rowvar: bool = True, ddof: bool = True, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariances of the rows, or without `rowvar` the columns; with `ddof`, the unbiased ones.

    `fweights` says how often each observation occurs, and `aweights` how much it matters. A single variable gives a
    0-d tensor.
    """
    return _finished(_covariance(_variables(x, rowvar), int(ddof), fweights, aweights), x)


@public(method=True)
@whole
def corrcoef(x: Tensor, rowvar: bool = True) -> Tensor:
    """Pearson's correlation coefficients of the rows, or without `rowvar` the columns."""
    covariances = _covariance(_variables(x, rowvar), 1)
    deviations = apply(prim.sqrt, real_part(diagonal(covariances)))
    shares = covariances / as_column(deviations) / deviations
    if not x.dtype.is_complex:
        return _finished(clip(shares, -1, 1), x)
    return _finished(apply(prim.complex_, *(clip(apply(part, shares), -1, 1) for part in (prim.real, prim.imag))), x)
