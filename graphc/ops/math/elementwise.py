"""Elementwise arithmetic, rounding and clipping. Operands broadcast, and are promoted to one dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.ops.api import as_int, public
from graphc.ops.math.common import as_scalar, formula_operand
from graphc.ops.math.conversion import finfo
from graphc.tracing import arithmetic, core
from graphc.tracing.arithmetic import inexact, promote, promote_in_range, select
from graphc.tracing.bind import apply, rebind
from graphc.tracing.composite import composite
from graphc.tracing.matrices import with_sizes
from graphc.tracing.mode import mode
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Operand, Tensor

# fmt: off
__all__ = [
    "abs", "add", "add_n", "ceil", "clip", "divide", "floor", "floor_divide", "fmax", "fmin", "frac", "heaviside",
    "increment", "lerp", "maximum", "minimum", "multiply", "nan_to_num", "neg", "positive", "pow", "reciprocal",
    "remainder", "round", "scale", "sign", "square", "subtract", "trunc",
]
# fmt: on


def _with_multiple(combine: Callable[[Operand, Operand], Tensor], x: Tensor, y: Any, alpha: float) -> Tensor:
    if alpha == 1:
        return combine(x, y)
    if isinstance(y, Tensor) and y.dtype is x.dtype and x.dtype.is_half:  # The multiple alone may overflow.
        return core.cast(combine(widen(x), widen(y) * alpha), x.dtype)
    return combine(x, y * alpha)


@public(method=True, in_place=np.add)
def add(x: Tensor, y: Operand, *, alpha: float = 1) -> Tensor:
    """`x + alpha * y`."""
    return _with_multiple(arithmetic.add, x, y, alpha)


@public(method=True, in_place=np.subtract, synonyms=["sub"])
def subtract(x: Tensor, y: Operand, *, alpha: float = 1) -> Tensor:
    """`x - alpha * y`."""
    return _with_multiple(arithmetic.subtract, x, y, alpha)


@public(method=True, in_place=np.multiply, synonyms=["mul"])
def multiply(x: Tensor, y: Operand) -> Tensor:
    """`x * y`."""
    return arithmetic.multiply(x, y)


@public(method=True, in_place=np.divide, synonyms=["div", "true_divide"])
def divide(x: Tensor, y: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`x / y`, which for integers is float32, unless `rounding_mode` is "floor" or "trunc"."""
    if rounding_mode not in (None, "floor", "trunc"):
        raise located(ArgumentError, f"rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode != "trunc":
        return arithmetic.divide(x, y) if rounding_mode is None else arithmetic.floor_divide(x, y)
    a, b, dtype = promote_in_range(x, y)
    if dtype.is_inexact:
        return core.cast(trunc(widen(a) / widen(b)), dtype)
    return core.cast(a // b + core.cast((a % b != 0) & ((a < 0) ^ (b < 0)), a.dtype), dtype)


@public(method=True, in_place=True)
def floor_divide(x: Tensor, y: Operand) -> Tensor:
    """`x // y`, rounded down. An integer division by zero raises an error."""
    return arithmetic.floor_divide(x, y)


@public(method=True, in_place=True, synonyms=["mod", "floor_mod"])
def remainder(x: Tensor, y: Operand) -> Tensor:
    """`x % y`, which has the sign of `y`."""
    return arithmetic.remainder(x, y)


@public(method=True, in_place=True, aliases={"exponent": "y"})
def pow(x: Tensor, y: Operand) -> Tensor:
    """`x` to the power `y`. A number as the exponent keeps an integer dtype, and powers that fit it are exact."""
    if x.dtype.is_integer and isinstance(y, float):
        return x ** int(y) if y.is_integer() else core.cast(core.cast(x, DType.float64) ** y, x.dtype)
    return arithmetic.power(x, y)


@public(method=True)
def maximum(x: Tensor, y: Operand) -> Tensor:
    """The larger operand, or NaN if either is. At a tie each gets half of the gradient."""
    return arithmetic.maximum(x, y)


@public(method=True)
def minimum(x: Tensor, y: Operand) -> Tensor:
    """The smaller operand, or NaN if either is. At a tie each gets half of the gradient."""
    return arithmetic.minimum(x, y)


@public(method=True)
def fmax(x: Tensor, y: Operand) -> Tensor:
    """The larger operand, or the other if one is NaN. At a tie `x` gets the gradient."""
    a, b = promote(x, y)
    return select((a >= b) | (b != b), a, b)


@public(method=True)
def fmin(x: Tensor, y: Operand) -> Tensor:
    """The smaller operand, or the other if one is NaN. At a tie `x` gets the gradient."""
    a, b = promote(x, y)
    return select((a <= b) | (b != b), a, b)


@public(method=True)
def add_n(inputs: Tensor | Sequence[Tensor]) -> Tensor:
    """The sum of a list of tensors of one shape. A 0-d one goes with others of one element."""
    terms = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    tensors = [term for term in terms if isinstance(term, Tensor)]
    if not tensors or len(tensors) < len(terms):
        raise located(DTypeError if terms else ArgumentError, "takes a Tensor or a non-empty list of Tensors")
    if (ranked := next((term for term in tensors if term.ndim), None)) is not None and ranked.count == 1:
        tensors = [term if term.ndim else core.reshape(term, ranked.sizes) for term in tensors]
    first = tensors[0]
    for term in tensors:
        if term.ndim != first.ndim or any(-1 != a != b != -1 for a, b in zip(term.shape, first.shape, strict=True)):
            raise located(ShapeError, f"the tensors must have one shape, but there are {first.type} and {term.type}")
    wide = [widen(with_sizes(term, first.sizes, "the tensors have sizes {} and {} on one axis")) for term in tensors]
    total = sum(wide[1:], wide[0])
    return core.cast(total, first.dtype) if all(term.dtype is first.dtype for term in tensors) else total


@public(method=True, in_place=True)
def scale(
    x: Tensor, scale: Operand = 1.0, bias: float = 0.0, bias_after_scale: bool = True, act: str | None = None
) -> Tensor:
    """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`. `act` names a function of `nn.functional`."""
    wide = formula_operand(x) if x.dtype.is_half else x
    factor, shift = as_scalar(scale, wide.dtype, "scale"), as_scalar(bias, wide.dtype, "bias")
    result = core.cast(wide * factor + shift if bias_after_scale else (wide + shift) * factor, x.dtype)
    if act is None:
        return result
    from graphc.nn.layer.activation import activation_named

    return activation_named(act)(result)


@public(method=True, writes=True)
def increment(x: Tensor, value: float = 1.0) -> Tensor:
    """Add `value` to the one-element tensor `x` itself, as for a loop counter, and return `x`."""
    if x.count != 1:
        raise located(ShapeError, f"x must have exactly one element, but it is {x.type}")
    return rebind(x, x + as_scalar(value, x.dtype, "value"))


@public(method=True, in_place=True)
def lerp(x: Tensor, y: Tensor, weight: Operand) -> Tensor:
    """The point at the fraction `weight` of the way from `x` to `y`."""
    x, y = promote(x, y)
    if not x.dtype.is_half or (isinstance(weight, Tensor) and weight.ndim and weight.dtype is not x.dtype):
        return x + (y - x) * weight
    return core.cast(formula_operand(x) + (formula_operand(y) - formula_operand(x)) * weight, x.dtype)


@public(method=True, in_place=True, synonyms=["clamp"])
def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`x` limited to [min, max]; NaN stays. The gradient passes wherever `x` is kept, the bounds included."""
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise located(ArgumentError, f"min is {min} and max is {max}; min must not be greater")
    if not x.dtype.is_inexact and (isinstance(min, float) or isinstance(max, float)):
        x = core.cast(x, mode.default_dtype)
    if min is not None:
        x = _bounded(x, min, lower=True)
    return x if max is None else _bounded(x, max, lower=False)


def _saturated(bound: Any, dtype: DType) -> Any:
    """A bound beyond the range of an integer dtype is as good as its end."""
    least, greatest = core.integer_range(dtype)
    if isinstance(bound, Tensor) and bound.dtype.is_integer and bound.dtype is not dtype:
        own_least, own_greatest = core.integer_range(bound.dtype)
        return minimum(maximum(bound, max(least, own_least)), min(greatest, own_greatest))
    return min(max(int(bound), least), greatest) if type(bound) is int or isinstance(bound, np.integer) else bound


def _bounded(x: Tensor, bound: Any, *, lower: bool) -> Tensor:
    if x.dtype.is_integer:
        bound = _saturated(bound, x.dtype)
    is_many = isinstance(bound, Tensor) and bound.count != 1
    limit = core.cast(bound, x.dtype) if is_many else as_scalar(bound, x.dtype, "a bound")
    return select(x < limit if lower else x > limit, limit, x)


@public(method=True, in_place=True)
def nan_to_num(x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    """Replace NaN and the infinities, the latter by default with the extremes of the dtype."""
    if not x.dtype.is_inexact:
        return x
    largest = finfo(x.dtype).max
    replaced = select(x == math.inf, largest if posinf is None else posinf, select(x != x, nan, x))
    return select(x == -math.inf, -largest if neginf is None else neginf, replaced)


@public(method=True, in_place=True, synonyms=["negative"])
def neg(x: Tensor) -> Tensor:
    """`-x`."""
    return -x


@public()
def positive(x: Tensor) -> Tensor:
    """`+x`."""
    if x.dtype is DType.bool:
        raise located(DTypeError, "takes numbers, not bool")
    return x


@public(method=True, in_place=True)
def abs(x: Tensor) -> Tensor:
    """The absolute value, which for a complex number is real."""
    return apply(prim.abs_, x)


@public(method=True, synonyms=["sgn"])
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1, and NaN for NaN. For a complex number, `x / abs(x)`."""
    return _sign(x) if x.dtype.is_float else arithmetic.sign(x)


@composite("sign")
def _sign(x: Tensor) -> Tensor:
    return select(x == 0, 0, arithmetic.sign(x))


_sign.vjp(lambda grad, out, x: [core.zeros_like(x)])


@public(method=True)
def heaviside(x: Tensor, y: Operand) -> Tensor:
    """1 where `x` is positive, `y` where it is 0, and 0 elsewhere."""
    a, b = promote(x, y)
    return select(a == 0, b, select(a > 0, sign(a), 0))


@public(method=True, in_place=True)
def square(x: Tensor) -> Tensor:
    """`x * x`."""
    return x * x


@public(method=True, in_place=True)
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`."""
    return 1 / inexact(x)


@public(method=True, in_place=True)
def floor(x: Tensor) -> Tensor:
    """The nearest whole number that is not greater."""
    return apply(prim.floor, x) if x.dtype.kind not in "biu" else x


@public(method=True, in_place=True)
def ceil(x: Tensor) -> Tensor:
    """The nearest whole number that is not less."""
    return _ceil(x) if x.dtype.kind not in "biu" else x


@composite("ceil")
def _ceil(x: Tensor) -> Tensor:
    return -apply(prim.floor, -x)


@public(method=True, in_place=True)
def trunc(input: Tensor) -> Tensor:
    """The nearest whole number towards zero."""
    return select(input < 0, ceil(input), floor(input))


@public(method=True, in_place=True)
def frac(x: Tensor) -> Tensor:
    """`x - trunc(x)`."""
    return x - trunc(x)


@public(method=True, in_place=True)
def round(x: Tensor, decimals: int = 0) -> Tensor:
    """The nearest number with that many `decimals`; halves go to the even neighbour. Integers stay as they are."""
    return _round_to(x, decimals=as_int(decimals, "decimals")) if x.dtype.kind not in "biu" else x


@composite("round_to")
def _round_to(x: Tensor, *, decimals: int) -> Tensor:
    if x.dtype.is_complex:
        return apply(prim.complex_, *(_round_to(apply(part, x), decimals=decimals) for part in (prim.real, prim.imag)))
    if decimals == 0:
        return apply(prim.round_, x)
    wide = formula_operand(x)
    factor = 10.0 ** min(math.fabs(decimals), math.floor(math.log10(finfo(wide.dtype).max)))
    if decimals < 0:
        return core.cast(apply(prim.round_, wide / factor) * factor, x.dtype)
    scaled = wide * factor  # Where this overflows, `x` has no such decimals to lose.
    return core.cast(select(abs(scaled) < math.inf, apply(prim.round_, scaled) / factor, wide), x.dtype)
