"""The inverse of the error function, which turns uniform numbers into truncated normal ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.tracing.arithmetic import maximum, sign
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.tensor import Tensor

# With w = -log(1 - y²), these interpolate erfinv(y) / y at Chebyshev's nodes, highest power first: in w from 0 to 5,
# and in its root from there to 5.9.
_TAIL_START = 5.0
# fmt: off
_MIDDLE = (
    1.23465747833252e-10, -2.96124545931816e-09, 2.07280247608821e-08, 6.46632422848295e-08, -1.51759612994113e-06,
    3.33110552422295e-06, 4.45691569553916e-05, -0.000126117828728324, -0.00233614442732029, 0.0115496287715394,
    0.23201363604904, 0.886226925983424,
)
_TAIL = (
    1.32943564654304e-08, -6.69818988215805e-07, 1.47725089497863e-05, -0.000182053878713333, 0.00126787770720546,
    -0.00316724385024888, -0.0290940055177568, 0.377741254371065, -2.2431238559649, 8.51479979967321,
    -21.9674960578064, 38.3505211877903, -43.0933063669069, 28.6280816167258, -7.52396274630288,
)
# fmt: on


@composite("inverse_erf")
def inverse_erf(y: Tensor) -> Tensor:
    # Winitzki's approximation is within 0.2%, and each Newton step doubles the correct digits.
    log = apply(prim.log, (1 - y) * (1 + y))
    middle = 2 / (math.pi * 0.147) + log / 2
    x = sign(y) * apply(prim.sqrt, maximum(apply(prim.sqrt, middle * middle - log / 0.147) - middle, 0))
    for _ in range(2):
        x = x - (apply(prim.erf, x) - y) * apply(prim.exp, x * x) * (math.sqrt(math.pi) / 2)
    return x


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """`np.polyval` without its temporaries."""
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


def single_precision_inverse_erf(y: Array) -> Array:
    """Within a tenth of float32's last place, for a float64 vector up to 1 - 2⁻⁵⁰. It needs no `erf`, which is slow."""
    w = -np.log((1 - y) * (1 + y))
    x = _polynomial(_MIDDLE, w)
    if len(tail := np.flatnonzero(w > _TAIL_START)):
        x[tail] = _polynomial(_TAIL, np.sqrt(w[tail]))
    x *= y
    return x
