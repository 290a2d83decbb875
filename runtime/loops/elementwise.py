"""The loop IR of each elementwise primitive: `LOWERINGS[primitive](*operands, **attrs)`.

Operands have one lane count, and are bool, integer, float32 or float64. No lane can trap, whatever it holds.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import OpKind
from graphc.passes.plan.scalars import multiply_add, storage
from graphc.runtime.loops import vector_math
from graphc.runtime.loops.lir import (
    Val,
    Var,
    any_lane,
    const,
    current_module,
    fma,
    forever,
    intrinsic,
    leave_if,
    maximum,
    minimum,
    select,
    when,
)


def _known(x: Val) -> Any:
    """The number in all lanes of a constant; otherwise None."""
    return None if isinstance(x.literal, tuple) else x.literal


def _extremum(name: str, pick: Callable[[Val, Val], Val], a: Val, b: Val) -> Val:
    if not a.type.dtype.is_float:
        return pick(a, b)
    if current_module().target.has_nan_extrema:
        return intrinsic(name, a, b)
    # `pick` passes on a NaN in its second operand only.
    for first, second in ((a, b), (b, a)):
        if _known(first) is not None and not math.isnan(_known(first)):
            return pick(first, second)
    return select(a != a, a, pick(a, b))


def _divmod(a: Val, b: Val) -> tuple[Val, Val]:
    """Integer division that rounds down. A zero divisor gives zeros."""
    is_signed, divisor = a.type.dtype.kind == "i", int(_known(b) or 0)
    if divisor > 0 and divisor.bit_count() == 1:
        return a >> (divisor.bit_length() - 1), a & (divisor - 1)
    if divisor > 0:
        quotient = a // b
    else:
        traps = (b == 0) | (b == -1) if is_signed else b == 0
        quotient = select(traps, a * b, a // select(traps, 1, b))
        a = select(traps, quotient * b, a)
    remainder = a - quotient * b
    if not is_signed:
        return quotient, remainder
    rounded_up = remainder < 0 if divisor > 0 else (remainder != 0) & ((remainder ^ b) < 0)
    return quotient - rounded_up.to(a.type.dtype), remainder + select(rounded_up, b, 0)


def _remainder(a: Val, b: Val) -> Val:
    """C's `fmod` of scalars, by long division, in which every step is exact."""
    divisor, is_valid = abs(b), (abs(a) < math.inf) & (abs(b) > 0.0)
    rest, multiple = Var(select(is_valid, abs(a), math.nan)), Var(divisor)
    with when(divisor <= rest.value):
        with forever():
            leave_if(~(multiple.value * 2.0 <= rest.value))
            multiple.value = multiple.value * 2.0
        with forever():
            rest.value = select(multiple.value <= rest.value, rest.value - multiple.value, rest.value)
            leave_if(multiple.value == divisor)
            multiple.value = multiple.value * 0.5
    return intrinsic("copysign", rest.value, a)


def _mod(a: Val, b: Val) -> Val:
    if a.type.dtype.is_integer:
        return _divmod(a, b)[1]
    remainder = a % b if current_module().target.has_libm else _remainder(a, b)
    shifted = select((remainder < 0.0) ^ (b < 0.0), remainder + b, remainder)
    return select(remainder == 0.0, intrinsic("copysign", 0.0, b), shifted)


def _integer_pow(x: Val, y: Val) -> Val:
    power, square, bits = Var(const(1, x.type)), Var(x), Var(select(y < 0, y & 1, y))
    with forever():
        leave_if(~any_lane(bits.value != 0))
        power.value = select((bits.value & 1) != 0, power.value * square.value, power.value)
        square.value = square.value * square.value
        bits.value = bits.value >> 1
    return select((y < 0) & (abs(x) != 1), 0, power.value)


def _pow(x: Val, y: Val) -> Val:
    return _integer_pow(x, y) if x.type.dtype.is_integer else vector_math.power(x, y)


def _cast(x: Val, *, dtype: DType) -> Val:
    if not (x.type.dtype.is_float and dtype.is_integer):
        return x.to(dtype)
    # Most processors have a vector conversion to int32 only.
    result = Var(x.to(DType.int32).to(dtype))
    with when(any_lane(~(abs(x) < 2.0**31 - 128)), rarely=True):
        if dtype is DType.uint64:  # The upper half of its range has the bits of negative int64.
            x = select((x >= 2.0**63) & (x < 2.0**64), x - 2.0**64, x)
        whole = select(abs(x) < 2.0**63, x, 0.0).to(DType.int64)
        result.value = select(x >= 2.0**63, 2**63 - 1, select(x <= -(2.0**63), -(2**63), whole)).to(dtype)
    return result.value


def _shift(shift: Callable[[Val, Val], Val], x: Val, count: Val) -> Val:
    last = 8 * x.type.dtype.itemsize - 1
    if _known(count) is not None and 0 <= _known(count) <= last:
        return shift(x, count)
    within = (count & last) == count  # LLVM leaves the other counts undefined.
    if shift is operator.rshift and x.type.dtype.kind == "i":
        return x >> select(within, count, last)
    return select(within, shift(x, count & last), 0)


LOWERINGS: dict[OpKind, Callable[..., Val]] = {
    multiply_add: fma,
    prim.identity: lambda x: x,
    prim.detach: lambda x: x,
    prim.neg: operator.neg,
    prim.abs_: abs,
    prim.floor: partial(intrinsic, "floor"),
    prim.round_: partial(intrinsic, "rint"),
    prim.sqrt: partial(intrinsic, "sqrt"),
    prim.exp: vector_math.exp,
    prim.expm1: vector_math.expm1,
    prim.log: vector_math.log,
    prim.log1p: vector_math.log1p,
    prim.sin: vector_math.sin,
    prim.cos: vector_math.cos,
    prim.tanh: vector_math.tanh,
    prim.erf: vector_math.erf,
    prim.add: operator.add,
    prim.sub: operator.sub,
    prim.mul: operator.mul,
    prim.div: operator.truediv,
    prim.floordiv: lambda a, b: _divmod(a, b)[0],
    prim.mod: _mod,
    prim.pow_: _pow,
    prim.atan2: vector_math.atan2,
    prim.max_: partial(_extremum, "maximum", maximum),
    prim.min_: partial(_extremum, "minimum", minimum),
    prim.not_: operator.invert,
    prim.and_: operator.and_,
    prim.or_: operator.or_,
    prim.xor: operator.xor,
    prim.shl: partial(_shift, operator.lshift),
    prim.shr: partial(_shift, operator.rshift),
    prim.eq: operator.eq,
    prim.lt: operator.lt,
    prim.le: operator.le,
    prim.select: select,
    prim.cast: _cast,
    prim.bitcast: lambda x, *, dtype: x.view(storage(dtype)),
}
