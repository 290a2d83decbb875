"""Comparisons, logical and bitwise ops, and selection by a condition."""

from __future__ import annotations

import math
from typing import cast

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import min_size
from graphc.ops.api import public, write_result
from graphc.ops.manipulation.masks import nonzero
from graphc.ops.math.common import as_scalar
from graphc.tracing import arithmetic, core
from graphc.tracing.arithmetic import inexact, promote, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.tensor import Operand, Tensor

# fmt: off
__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "equal", "equal_all", "greater_equal",
    "greater_than", "is_empty", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "isreal", "less_equal",
    "less_than", "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal", "where", "where_",
]
# fmt: on


@public(method=True, in_place=True, synonyms=["eq"])
def equal(x: Tensor, y: Operand) -> Tensor:
    """`x == y`."""
    return arithmetic.equal(x, y)


@public(method=True, in_place=True, synonyms=["ne"])
def not_equal(x: Tensor, y: Operand) -> Tensor:
    """`x != y`."""
    return arithmetic.not_equal(x, y)


@public(method=True, in_place=True, synonyms=["less", "lt"])
def less_than(x: Tensor, y: Operand) -> Tensor:
    """`x < y`. Complex numbers are ordered by their real part, then by their imaginary part."""
    return arithmetic.less_than(x, y)


@public(method=True, in_place=True, synonyms=["le"])
def less_equal(x: Tensor, y: Operand) -> Tensor:
    """`x <= y`."""
    return arithmetic.less_equal(x, y)


@public(method=True, in_place=True, synonyms=["greater", "gt"])
def greater_than(x: Tensor, y: Operand) -> Tensor:
    """`x > y`."""
    return arithmetic.less_than(y, x)


@public(method=True, in_place=True, synonyms=["ge"])
def greater_equal(x: Tensor, y: Operand) -> Tensor:
    """`x >= y`."""
    return arithmetic.less_equal(y, x)


@public(method=True)
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    """Whether the two have the same shape and the same elements, as a 0-d tensor."""
    return _equal_all(*promote(x, y))


@composite("equal_all")
def _equal_all(x: Tensor, y: Tensor) -> Tensor:
    if x.ndim != y.ndim:
        return core.full((), False, DType.bool)
    verdicts = []
    for axis, (m, n) in enumerate(zip(x.sizes, y.sizes, strict=True)):
        if m != n:  # Run-time sizes may differ, so the elements are compared only as far as both reach.
            verdicts.append(core.scalar(m - n, DType.int64) == 0)
            x, y = (core.slice_axis(operand, axis, 0, min_size(m, n)) for operand in (x, y))
    same = core.reduce(x == y, "min")
    for verdict in verdicts:
        same = same & verdict
    return same


@public(method=True)
def isclose(x: Tensor, y: Tensor, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself."""
    tolerances = as_scalar(rtol, DType.float64, "rtol"), as_scalar(atol, DType.float64, "atol")
    return _isclose(*promote(x, y), *tolerances, equal_nan=bool(equal_nan))


@composite("isclose")
def _isclose(x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool) -> Tensor:
    a, b = (core.cast(v, DType.complex128 if v.dtype.is_complex else DType.float64) for v in (x, y))
    distance = abs(a - b)
    close = (x == y) | ((distance <= atol + rtol * abs(b)) & (distance < math.inf))
    return close | ((x != x) & (y != y)) if equal_nan else close


@public(method=True)
def allclose(x: Tensor, y: Tensor, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds for every element of two tensors of one shape, as a 0-d tensor."""
    if x.count != y.count and -1 not in x.shape + y.shape:
        raise located(ShapeError, f"x is {x.type} and y is {y.type}; they must have one shape")
    if x.count != y.count:
        counts = core.scalar(x.count, DType.int64), core.scalar(y.count, DType.int64)
        x = core.check(x, counts[0] != counts[1], "shape", "x has {} elements and y has {}", *counts)
    return core.reduce(isclose(x, y, rtol, atol, equal_nan), "min")


@public(method=True)
def isnan(x: Tensor) -> Tensor:
    """Whether an element, or either part of a complex one, is NaN."""
    return x != x


def _part_sizes(x: Tensor) -> list[Tensor]:
    return [abs(apply(part, x)) for part in (prim.real, prim.imag)] if x.dtype.is_complex else [abs(inexact(x))]


@public(method=True)
def isinf(x: Tensor) -> Tensor:
    """Whether an element, or either part of a complex one, is infinite."""
    first, *second = (size == math.inf for size in _part_sizes(x))
    return first | second[0] if second else first


@public(method=True)
def isfinite(x: Tensor) -> Tensor:
    """Whether an element is neither infinite nor NaN."""
    first, *second = (size < math.inf for size in _part_sizes(x))
    return first & second[0] if second else first


def _is_infinity(x: Tensor, infinity: float) -> Tensor:
    if x.dtype.is_complex:
        raise located(DTypeError, f"takes real numbers, not {x.dtype.label}")
    return inexact(x) == infinity


@public(method=True)
def isposinf(x: Tensor) -> Tensor:
    """Whether an element is +inf."""
    return _is_infinity(x, math.inf)


@public(method=True)
def isneginf(x: Tensor) -> Tensor:
    """Whether an element is -inf."""
    return _is_infinity(x, -math.inf)


@public(method=True)
def isreal(x: Tensor) -> Tensor:
    """Whether an element has no imaginary part."""
    return apply(prim.imag, x) == 0 if x.dtype.is_complex else core.full(x.sizes, True, DType.bool)


@public(method=True)
def is_empty(x: Tensor) -> Tensor:
    """Whether `x` has no elements, as a 0-d tensor."""
    return core.scalar(x.count, DType.int64) == 0


def _truth(x: Tensor) -> Tensor:
    return core.cast(x, DType.bool)


@public(method=True, in_place=True)
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    """Whether both are true or non-zero."""
    return _truth(x) & _truth(y)


@public(method=True, in_place=True)
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    """Whether either is true or non-zero."""
    return _truth(x) | _truth(y)


@public(method=True, in_place=True)
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    """Whether exactly one is true or non-zero."""
    return _truth(x) ^ _truth(y)


@public(method=True, in_place=True)
def logical_not(x: Tensor) -> Tensor:
    """Whether an element is false or zero."""
    return ~_truth(x)


@public(method=True, in_place=True)
def bitwise_and(x: Tensor, y: Tensor, out: Tensor | None = None) -> Tensor:
    """`x & y`, for integers and bools."""
    return x & y


@public(method=True, in_place=True)
def bitwise_or(x: Tensor, y: Tensor, out: Tensor | None = None) -> Tensor:
    """`x | y`, for integers and bools."""
    return x | y


@public(method=True, in_place=True)
def bitwise_xor(x: Tensor, y: Tensor, out: Tensor | None = None) -> Tensor:
    """`x ^ y`, for integers and bools."""
    return x ^ y


@public(method=True, in_place=True, synonyms=["bitwise_invert"])
def bitwise_not(x: Tensor, out: Tensor | None = None) -> Tensor:
    """`~x`, for integers and bools."""
    return ~x


@public(method=True)
def where(condition: Tensor, x: Operand | None = None, y: Operand | None = None) -> Tensor | tuple[Tensor, ...]:
    """`x` where `condition` holds, else `y`. Without them: the indices at which it holds, one tensor for each axis."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise located(ArgumentError, "pass both x and y, or neither")
    if condition.dtype is not DType.bool:
        raise located(DTypeError, f"the condition must be bool, not {condition.dtype.label}")
    return select(condition, x, y)


@public(method=True, writes=True)
def where_(condition: Tensor, x: Tensor, y: Operand) -> Tensor:
    """`where`, with the result assigned to `x`."""
    return write_result(x, cast(Tensor, where(condition, x, y)))
