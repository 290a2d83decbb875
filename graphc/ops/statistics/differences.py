"""Differences of neighbours, and integrals by the trapezoidal rule."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.sizes import max_size, min_size
from graphc.ops.api import as_axis, as_int, public
from graphc.ops.manipulation import concat
from graphc.tracing import core
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor


def _axis_of(x: Tensor, axis: int) -> int:
    if not x.ndim:
        raise located(ShapeError, f"needs at least one axis, but the tensor is {x.type}")
    return as_axis(axis, x.ndim)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    count = max_size(x.sizes[axis] - 1, 0)
    return core.slice_axis(x, axis, 0, count), core.slice_axis(x, axis, min_size(x.sizes[axis], 1), count)


@composite("diff")
def _diff(x: Tensor, *, axis: int) -> Tensor:
    earlier, later = _neighbours(x, axis)
    return later != earlier if x.dtype is DType.bool else later - earlier


@public(method=True)
def diff(x: Tensor, n: int = 1, axis: int = -1, prepend: Tensor | None = None, append: Tensor | None = None) -> Tensor:
    """Each element minus the one before it, `n` times over, after joining `prepend` and `append` to `x`."""
    if as_int(n, "n") < 1:
        raise located(ArgumentError, f"n must be at least 1, not {n}")
    axis = _axis_of(x, axis)
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(n):
        x = _diff(x, axis=axis)
    return x


def _trapezoids(y: Tensor, x: Tensor | None, dx: float | Tensor | None, axis: int) -> tuple[Tensor, int]:
    """Their areas, and the axis counted from the front of those."""
    if x is not None and dx is not None:
        raise located(ArgumentError, "takes the positions x or the spacing dx, not both")
    if isinstance(dx, Tensor) and dx.ndim > 1:
        raise located(ShapeError, f"dx must be a number, not {dx.type}")
    own = _axis_of(floating(y, "y", or_complex=True), axis)
    if x is not None and floating(x).ndim == 1:
        dx = core.insert_axes(diff(widen(x)), range(1, y.ndim - own))
    elif x is not None:
        dx = diff(widen(x), axis=own - y.ndim)
    earlier, later = _neighbours(widen(y), own)
    areas = (earlier + later) * 0.5 * (1.0 if dx is None else dx)
    return areas, own + areas.ndim - y.ndim


def _rounded(integral: Tensor, y: Tensor) -> Tensor:
    return core.cast(integral, y.dtype) if y.dtype.is_half else integral


@public(method=True, usual_aliases=False)
def trapezoid(y: Tensor, x: Tensor | None = None, dx: float | Tensor | None = None, axis: int = -1) -> Tensor:
    """The integral of the samples `y` along an axis. They lie at the positions `x`, or `dx` apart, by default 1."""
    areas, axis = _trapezoids(y, x, dx, axis)
    return _rounded(core.reduce(areas, "add", [axis]), y)


@public(method=True, usual_aliases=False)
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dx: float | Tensor | None = None, axis: int = -1
) -> Tensor:
    """`trapezoid` from the first sample to each later one."""
    areas, axis = _trapezoids(y, x, dx, axis)
    return _rounded(core.cumulate(areas, "add", axis), y)
