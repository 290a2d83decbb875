"""Vector and matrix norms."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import is_nonnegative, product
from graphc.ops.api import as_axes, public
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select, sign
from graphc.tracing.bind import apply, bind
from graphc.tracing.composite import composite
from graphc.tracing.interpreter import describe
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

Axes: TypeAlias = "int | Sequence[int] | None"

# Scaling by a power of two is exact and needs no division. It leaves the largest magnitude between one unit in the
# last place and 4, whose powers stay in range only for these orders.
_SMALL_ORDERS = (2, 3, 4, 5)


def _power_of_two_near(x: Tensor) -> tuple[Tensor, Tensor]:
    """A power of two close to a magnitude, and its reciprocal. Both are normal numbers, whatever `x` is."""
    info = np.finfo(x.dtype.numpy)
    integer, top = DType[f"int{info.bits}"], 2 * (info.maxexp - 1) << info.nmant
    bits = core.bitcast(x, integer) & (((1 << info.nexp) - 1) << info.nmant)
    bits = minimum(maximum(bits, 1 << info.nmant), top - (1 << info.nmant))
    return core.bitcast(bits, x.dtype), core.bitcast(top - bits, x.dtype)


def _reduced(x: Tensor, p: float, axes: tuple[int, ...]) -> Tensor:
    def total(terms: Tensor) -> Tensor:
        return core.reduce(terms, "add", axes, keepdim=True)

    magnitudes = abs(x)
    if p in (0, 1):
        return total(magnitudes if p else core.cast(x != 0, x.dtype))
    if abs(p) < 1:  # These powers are closer to 1 than the elements are.
        return total(magnitudes**p) ** (1 / p)
    extreme = core.reduce(magnitudes, "max" if p > 0 else "min", axes, keepdim=True)
    if math.isinf(p):
        return extreme
    if p in _SMALL_ORDERS:
        unit, scale = _power_of_two_near(extreme)
        scaled = magnitudes * scale
    else:
        unit = select((extreme > 0) & (extreme < math.inf), extreme, 1)
        scaled = magnitudes / unit
    powers = total(scaled**p)
    return unit * (apply(prim.sqrt, powers) if p == 2 else powers ** (1 / p))


@composite("p_norm")
def _p_norm(x: Tensor, *, p: float, axes: tuple[int, ...]) -> Tensor:
    """The norm of real vectors, with `axes` kept. That of no elements is 0 for every `p`."""
    result, count = _reduced(x, p, axes), product(x.sizes[axis] for axis in axes)
    return result if is_nonnegative(count - 1) else select(core.scalar(count, DType.int64) == 0, 0, result)


@_p_norm.vjp
def _p_norm_vjp(grad: Tensor, out: Tensor, x: Tensor, *, p: float, axes: tuple[int, ...]) -> Gradients:
    # sign(x) (|x| / norm) ** (p - 1), and 0 where an element or the norm is 0.
    if p in (0, 1):
        return [grad * sign(x) if p else core.zeros_like(x)]
    if math.isinf(p):
        return [select(abs(x) == out, grad * sign(x), 0)]
    divisor = select(out == 0, 1, out)
    if p in _SMALL_ORDERS:
        _, scale = _power_of_two_near(divisor)  # The reciprocal of a subnormal norm would overflow.
        share = x * scale * (1 / (divisor * scale))
        return [grad * math.prod([share] * (int(p) - 2), start=abs(share) if p % 2 else share)]
    flat = (x == 0) | (out == 0)
    return [select(flat, 0, grad * sign(x) * select(flat, 1, abs(x) / divisor) ** (p - 1))]


def _operand(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    x = x if dtype is None else core.cast(x, as_dtype(dtype))
    if not x.dtype.is_inexact:
        raise located(DTypeError, f"takes floating-point or complex tensors, not {describe(x.value)}")
    return x


def _real(x: Tensor) -> Tensor:
    return abs(x) if x.dtype.is_complex else widen(x)


def _finished(result: Tensor, x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.sizes) if keepdim or axis not in axes]
    return core.cast(core.reshape(result, shape), x.dtype.real)


@public(aliases={"ord": "p"})
def vector_norm(
    x: Tensor, p: float = 2.0, axis: Axes = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """`sum(abs(x) ** p) ** (1 / p)` over any axes, by default all, after a cast to `dtype`.

    `p=0` counts the elements that are not zero; `inf` and `-inf` give the largest and the smallest magnitude. The
    result is right wherever it fits its dtype, even if the powers do not, and its gradient at zero is zero.
    """
    if not isinstance(p, numbers.Real) or math.isnan(p):
        raise located(ArgumentError, f"the order p of a vector norm must be a number, not {p!r}")
    x, axes = _operand(x, dtype), tuple(sorted(as_axes(axis, x.ndim)))
    return _finished(_p_norm(_real(x), p=float(p), axes=axes), x, axes, keepdim)


@public(aliases={"ord": "p", "A": "x"})
def matrix_norm(x: Tensor, p: float | str = "fro", axis: Sequence[int] = (-2, -1), keepdim: bool = False) -> Tensor:
    """A norm of the matrices whose rows and columns are the two axes.

    `p` is "fro" (Frobenius), "nuc" (the sum of the singular values), 2 (the largest of them), 1 (the largest column
    sum of magnitudes) or inf (the largest row sum). -2, -1 and -inf take the smallest instead.
    """
    if not isinstance(p, str | numbers.Real) or p not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise located(ArgumentError, f"the order p of a matrix norm must be 'fro', 'nuc', ±1, ±2 or ±inf, not {p!r}")
    if not isinstance(axis, list | tuple) or len(axis) != 2 or x.ndim < 2:
        raise located(ShapeError, f"a matrix norm needs two axes, not axis={axis} of {describe(x.value)}")
    x, axes = _operand(x), as_axes(axis, x.ndim)
    if p == "fro":
        return vector_norm(x, 2, axes, keepdim)
    order = 1.0 if isinstance(p, str) else math.copysign(math.inf, p)
    if p in ("nuc", 2, -2):
        values = bind(prim.gesdd, core.move_axes(widen(x), axes, [x.ndim - 2, x.ndim - 1]), full=False)[1]
        return _finished(_p_norm(values, p=order, axes=(x.ndim - 2,)), x, axes, keepdim)
    summed, compared = axes[::-1] if math.isinf(float(p)) else axes
    return _finished(_p_norm(_p_norm(_real(x), p=1.0, axes=(summed,)), p=order, axes=(compared,)), x, axes, keepdim)


@public(method=True, aliases={"ord": "p", "A": "x"})
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """`matrix_norm` if `axis` names two axes or `p` is "nuc", and otherwise `vector_norm`.

    `p` is 2 by default, which over two axes is the largest singular value. "fro" over one axis or all is the 2-norm.
    """
    x, count = _operand(x, dtype), len(axis) if isinstance(axis, list | tuple) else 1
    if isinstance(p, str) and p == "fro" and count == 1:
        return vector_norm(x, 2, axis, keepdim)
    if isinstance(p, str) or count == 2:
        axes: Any = list(range(x.ndim)) if axis is None else axis
        return matrix_norm(x, 2 if p is None else p, axes, keepdim)
    return vector_norm(x, 2 if p is None else p, axis, keepdim)


# What `graphc.norm` means at the moment: `fluid.program_guard` gives it another meaning for a while.
TOP_LEVEL_NORM: ContextVar[Callable[..., Tensor]] = ContextVar("norm", default=norm)


@functools.wraps(norm)
def _top_level_norm(*args: Any, **kwargs: Any) -> Tensor:
    return TOP_LEVEL_NORM.get()(*args, **kwargs)


@public(method=True)
def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    """The vector norm of all of `x - y`."""
    return vector_norm(x - y, p)
