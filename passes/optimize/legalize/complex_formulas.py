"""The elementwise functions of complex numbers, written over their parts. Branch cuts follow the sign of zero."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import OpKind
from graphc.passes.optimize.powers import multiplied_out
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import apply
from graphc.tracing.tensor import Operand, Tensor

_LONGEST_PRODUCT = 99  # NumPy multiplies out whole exponents up to this one too.


class Parts(NamedTuple):
    real: Tensor
    imag: Tensor


def _choose(condition: Tensor, x: tuple[Operand, Operand], y: tuple[Operand, Operand]) -> Parts:
    return Parts(select(condition, x[0], y[0]), select(condition, x[1], y[1]))


def _with_sign_of(magnitude: Tensor, x: Tensor) -> Tensor:
    return select(core.bitcast(x, DType[f"int{8 * x.dtype.itemsize}"]) < 0, -magnitude, magnitude)


def _stretched(wave: Tensor, growth: Tensor) -> Tensor:
    """The product, in which a zero sine stays zero although `growth` has overflowed."""
    return wave * select((wave == 0) & ~(abs(growth) < math.inf), 1.0, growth)


def multiply(x: Parts, y: Parts, times: Callable[[Tensor, Tensor], Tensor] = operator.mul) -> Parts:
    return Parts(times(x.real, y.real) - times(x.imag, y.imag), times(x.real, y.imag) + times(x.imag, y.real))


def _divide(x: Parts, y: Parts) -> Parts:
    """Smith's method: cancel the divisor's larger part, so that nothing is squared."""
    upright = abs(y.real) >= abs(y.imag)
    (a, b), (large, small) = _choose(upright, x, (x.imag, -x.real)), _choose(upright, y, (y.imag, -y.real))
    ratio = select(large == 0, 0.0, small / large)
    near_overflow = maximum(maximum(abs(a), abs(b)), abs(large)) > float(np.finfo(a.dtype.numpy).max) / 2
    scale = select(near_overflow, 0.5, core.scalar(1, a.dtype))
    a, b = a * scale, b * scale
    divisor = select(large == 0, 0.0, large * scale + small * scale * ratio)
    return Parts((a + b * ratio) / divisor, (b - a * ratio) / divisor)


def _scaled_modulus(x: Parts) -> tuple[Tensor, Tensor]:
    """`|x| * scale`, and the even power of two `scale` that keeps the squares in range."""
    largest, span = maximum(abs(x.real), abs(x.imag)), np.finfo(x.real.dtype.numpy).maxexp
    limit, step = 2.0 ** (span * 3 // 8), 2.0 ** (span * 5 // 8)
    scale = select(largest > limit, 1 / step, select(largest < 1 / limit, step, core.scalar(1, largest.dtype)))
    a, b = x.real * scale, x.imag * scale
    is_infinite = (abs(a) == math.inf) | (abs(b) == math.inf)  # Even if the other part is NaN.
    return select(is_infinite, math.inf, apply(prim.sqrt, a * a + b * b)), scale


def _abs(x: Parts) -> Tensor:
    modulus, scale = _scaled_modulus(x)
    return modulus / scale


def _sqrt(x: Parts) -> Parts:
    modulus, scale = _scaled_modulus(x)
    large = apply(prim.sqrt, (abs(x.real) * scale + modulus) * 0.5) / apply(prim.sqrt, scale)
    small = select(large == 0, 0.0, abs(x.imag) / (large * 2))
    real, imag = _choose(x.real < 0, (small, large), (large, small))
    return _choose(abs(x.imag) == math.inf, (math.inf, x.imag), (real, _with_sign_of(imag, x.imag)))


def _exp(x: Parts) -> Parts:
    # A part may be finite although the modulus is not, so a large one is applied in two halves.
    is_large = x.real > 64
    first = apply(prim.exp, select(is_large, x.real * 0.5, x.real))
    second, angle = select(is_large, first, 1.0), select(x.real == -math.inf, 0.0, x.imag)
    sine = apply(prim.sin, angle)
    return Parts(apply(prim.cos, angle) * first * second, select(sine == 0, sine, sine * first * second))


def _expm1(x: Parts) -> Parts:
    whole, half_sine = _exp(x), apply(prim.sin, x.imag * 0.5)
    near_zero = apply(prim.expm1, x.real) * apply(prim.cos, x.imag) - half_sine * half_sine * 2
    return Parts(select(abs(x.real) < 1, near_zero, whole.real - 1), whole.imag)


def _logarithm(x: Parts, excess: Tensor) -> Parts:
    """`excess` is an accurate `|x|**2 - 1`, for use near the unit circle."""
    modulus, scale = _scaled_modulus(x)
    far = apply(prim.log, modulus) - apply(prim.log, scale)
    return Parts(select(abs(excess) < 0.5, apply(prim.log1p, excess) * 0.5, far), apply(prim.atan2, x.imag, x.real))


def _log(x: Parts) -> Parts:
    large, small = maximum(abs(x.real), abs(x.imag)), minimum(abs(x.real), abs(x.imag))
    return _logarithm(x, (large - 1) * (large + 1) + small * small)


def _log1p(x: Parts) -> Parts:
    return _logarithm(Parts(x.real + 1, x.imag), x.real * (x.real + 2) + x.imag * x.imag)


def _cosh_and_sinh(x: Tensor) -> tuple[Tensor, Tensor]:
    grown = apply(prim.expm1, abs(x))
    shrunk = 0.5 / (grown + 1)
    return (grown + 1) * 0.5 + shrunk, _with_sign_of(grown * (shrunk + 0.5), x)


def _sin(x: Parts) -> Parts:
    cosh, sinh = _cosh_and_sinh(x.imag)
    return Parts(_stretched(apply(prim.sin, x.real), cosh), apply(prim.cos, x.real) * sinh)


def _cos(x: Parts) -> Parts:
    cosh, sinh = _cosh_and_sinh(x.imag)
    return Parts(apply(prim.cos, x.real) * cosh, -_stretched(apply(prim.sin, x.real), sinh))


def _tanh(x: Parts) -> Parts:
    # (sinh a cosh a + i sin b cos b) / (sinh(a)**2 + cos(b)**2), with cosh(a)**2 cancelled so that nothing overflows.
    cosh, tanh = _cosh_and_sinh(x.real)[0], apply(prim.tanh, x.real)
    cosine, sine = apply(prim.cos, x.imag) / cosh, apply(prim.sin, x.imag) / cosh
    divisor = tanh * tanh + cosine * cosine
    return Parts(tanh / divisor, sine * cosine / divisor)


def _pow(x: Parts, y: Parts) -> Parts:
    one = Parts(core.scalar(1, x.real.dtype), core.scalar(0, x.real.dtype))
    is_literal = y.real.is_eager and y.imag.is_eager
    if is_literal and y.imag.array == 0 and abs(float(y.real.array)) in range(1, _LONGEST_PRODUCT + 1):
        power = multiplied_out(x, abs(int(y.real.array)), multiply)
        power = power if y.real.array > 0 else _divide(one, power)
    else:
        power = _exp(multiply(y, _log(x)))
    of_zero = select(y.real > 0, one.imag, math.nan)
    power = _choose((x.real == 0) & (x.imag == 0), (of_zero, of_zero), power)
    return _choose((y.real == 0) & (y.imag == 0), one, power)


FORMULAS: dict[OpKind, Callable[..., Tensor | Parts]] = {
    prim.real: lambda x: x.real,
    prim.imag: lambda x: x.imag,
    prim.eq: lambda x, y: (x.real == y.real) & (x.imag == y.imag),
    prim.mul: multiply,
    prim.div: _divide,
    prim.abs_: _abs,
    prim.sqrt: _sqrt,
    prim.exp: _exp,
    prim.expm1: _expm1,
    prim.log: _log,
    prim.log1p: _log1p,
    prim.sin: _sin,
    prim.cos: _cos,
    prim.tanh: _tanh,
    prim.pow_: _pow,
}
