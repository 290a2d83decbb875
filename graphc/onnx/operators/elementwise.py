"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Call, Size, as_atom, is_nonnegative, join
from graphc.nn import functional as F
from graphc.nn.functional.support import one_of
from graphc.onnx.operands import Value, is_constant, scalar
from graphc.onnx.operators.registry import convert_each, converts
from graphc.onnx.tensors import dtype_of
from graphc.ops import math as ops
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select, sign
from graphc.tracing.bind import eagerly
from graphc.tracing.folding import known_elements
from graphc.tracing.precision import widen, widened
from graphc.tracing.tensor import Tensor

# P(X > z) exp(z^2 / 2) in powers of t = 1 / (1 + z / 4), from the ninth to the first: a least-squares fit on [0, 14].
# fmt: off
_NORMAL_TAIL = (
    0.0238534007, -0.144319526, 0.279807246, -0.188495077, 0.190737247,
    0.0372458878, 0.102733265, 0.0986469452, 0.0997904896,
)
# fmt: on


def _is_capped(size: Size, full: Size) -> bool:
    atom = as_atom(size)
    if not (
        isinstance(atom, Call) and atom.function == "min" and any(join(n, full) == full for n in atom.args if n != 1)
    ):
        return False
    return any(isinstance(cap, int) and cap > 1 for cap in atom.args)


def _uncapped(x: Tensor, other: Tensor) -> Tensor:
    """`table[:n]` has min(rows, n) rows, which broadcast against n only by being n. Saying so keeps sizes plain."""
    shape = list(x.sizes)
    for axis in range(-min(x.ndim, other.ndim), 0):
        if _is_capped(shape[axis], other.sizes[axis]):
            shape[axis] = other.sizes[axis]
    return core.broadcast(x, shape)


def _broadcasting(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """A converter for two or more operands."""
    return lambda *operands: functools.reduce(lambda x, y: function(_uncapped(x, y), _uncapped(y, x)), operands)


def _never_negative(x: Tensor) -> bool:
    elements = known_elements(x)
    return x.dtype.kind == "u" or (elements is not None and all(map(is_nonnegative, elements)))


def _divide(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_inexact:
        return x / y
    if _never_negative(x) and _never_negative(y):  # Sizes are among these, and their quotient must stay a size.
        return x // y
    return x // y + core.cast((x % y != 0) & ((x < 0) ^ (y < 0)), x.dtype)


def _power(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_inexact == y.dtype.is_inexact and x.dtype.itemsize >= y.dtype.itemsize:
        return x ** core.cast(y, x.dtype)
    wide = DType.float64 if y.dtype.is_float else widen(x).dtype if x.dtype.is_float else DType.int64
    return core.cast(core.cast(x, wide) ** core.cast(y, wide), x.dtype)


_sum = _broadcasting(operator.add)

convert_each(
    Add=_sum,
    Sum=_sum,
    Mean=widened(lambda *operands: _sum(*operands) / len(operands)),
    Sub=_broadcasting(operator.sub),
    Mul=_broadcasting(operator.mul),
    Div=_broadcasting(_divide),
    Pow=_power,
    Max=_broadcasting(maximum),
    Min=_broadcasting(minimum),
    Equal=_broadcasting(operator.eq),
    Less=_broadcasting(operator.lt),
    LessOrEqual=_broadcasting(operator.le),
    Greater=_broadcasting(operator.gt),
    GreaterOrEqual=_broadcasting(operator.ge),
    Where=select,
)
convert_each(And=operator.and_, Or=operator.or_, Xor=operator.xor, Not=operator.invert)
convert_each(BitwiseAnd=operator.and_, BitwiseOr=operator.or_, BitwiseXor=operator.xor, BitwiseNot=operator.invert)
convert_each(Neg=operator.neg, Abs=operator.abs, Sign=sign, Reciprocal=ops.reciprocal)
convert_each(Floor=ops.floor, Ceil=ops.ceil, Round=ops.round, IsNaN=ops.isnan, Sqrt=ops.sqrt)
convert_each(Exp=ops.exp, Expm1=ops.expm1, Log1p=ops.log1p, Erf=lambda x: core.cast(ops.erf(x), x.dtype))
convert_each(Sin=ops.sin, Cos=ops.cos, Tan=ops.tan, Asin=ops.asin, Acos=ops.acos, Atan=ops.atan)
convert_each(Sinh=ops.sinh, Cosh=ops.cosh, Tanh=ops.tanh, Asinh=ops.asinh, Acosh=ops.acosh, Atanh=ops.atanh)
convert_each(
    Relu=lambda x: F.relu(x) if x.dtype.is_float else maximum(x, 0),
    Sigmoid=F.sigmoid,
    Softplus=lambda x: -F.log_sigmoid(-x),
    Softsign=widened(lambda x: x / (1 + abs(x))),
    Elu=F.elu,
    Selu=widened(lambda x, alpha, gamma: F.elu(x, alpha) * gamma),
    Celu=widened(lambda x, alpha: select(x > 0, x, ops.expm1(minimum(x, 0) / alpha) * alpha)),
    LeakyRelu=lambda x, alpha: F.leaky_relu(x, alpha),
    PRelu=lambda x, slope: select(x < 0, x * slope, x),
    ThresholdedRelu=lambda x, alpha: select(x > alpha, x, 0),
    HardSigmoid=lambda x, alpha, beta: F.hardsigmoid(x, alpha, beta),
    HardSwish=F.hardswish,
)


@converts("Identity")
def identity(x: Value) -> Value:
    return x


@converts("Gelu")
@widened
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    """In float32, `1 + erf` keeps only three digits at x = -4, so the tail of the distribution is computed directly."""
    if one_of(approximate, ("none", "tanh"), "approximate") == "tanh" or x.dtype is DType.float64:
        return F.gelu(x, approximate == "tanh")
    t = 1 / (1 + select(x < 0, -x, x) * 0.25)
    tail = functools.reduce(lambda total, c: (total + c) * t, _NORMAL_TAIL[1:], t * _NORMAL_TAIL[0]) * ops.exp(
        x * x * -0.5
    )
    return x * select(x < 0, tail, 1 - tail)


@converts("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    return core.cast(select(x < -lambd, x + bias, select(x > lambd, x - bias, 0)), x.dtype)


@converts("Clip", constants=(1, 2))
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    """A bound that is left out is the type's largest finite number, so it still clips an infinity."""
    if x.dtype in (DType.float32, DType.float64):
        largest = float(np.finfo(x.dtype.numpy).max)
        min, max = -largest if min is None else min, largest if max is None else max
    for bound, limit in ((min, maximum), (max, minimum)):
        if bound is not None:
            x = limit(x, scalar(bound) if isinstance(bound, Tensor) else bound)
    return x


@converts("Mod")
def mod(x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    if not fmod:
        return x % y
    if x.dtype.is_integer:
        return x - _divide(x, y) * y
    magnitude = abs(x) % abs(y)
    return select(x == 0, magnitude * x, select(x < 0, -magnitude, magnitude))


@converts("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    return x << count if one_of(direction, ("LEFT", "RIGHT"), "direction") == "LEFT" else x >> count


@converts("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


# `saturate` and `round_mode` apply only to 8-bit floats, which `dtype_of` refuses.


@converts("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return core.cast(x, dtype_of(to))


@converts("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if is_constant(x) and x.ndim == 0:  # It stays a literal, although `like` is no constant.
        with eagerly():
            return core.cast(x, like.dtype)
    return core.cast(x, like.dtype)


@converts("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    bits = core.cast(x, DType.uint8) if x.dtype is DType.bool else x
    return core.bitcast(bits, DType.uint8) != 0 if dtype is DType.bool else core.bitcast(bits, dtype)
