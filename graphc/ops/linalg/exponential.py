"""The matrix exponential, by scaling and squaring (Higham, 2005)."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.ops.api import public
from graphc.ops.linalg.norms import matrix_norm
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select, widest
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.control_flow import while_loop
from graphc.tracing.matrices import as_matrices, identity_like, times
from graphc.tracing.precision import floating
from graphc.tracing.tensor import Tensor

_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_LARGEST_NORM = 5.37  # Up to here, that approximant is exact in double precision.


@composite("pade_exp")
def _pade(a: Tensor) -> Tensor:
    square = times(a, a)
    powers = [identity_like(a), square, fourth := times(square, square), times(fourth, square)]

    def polynomial(c: list[float]) -> Tensor:
        low = sum((c[k] * powers[k] for k in (1, 2, 3)), c[0] * powers[0])
        return low + times(powers[3], c[4] * powers[1] + c[5] * powers[2] + c[6] * powers[3])

    even, odd = polynomial(_PADE[::2]), times(a, polynomial(_PADE[1::2]))
    return apply(prim.solve, even - odd, even + odd)


@public()
def matrix_exp(x: Tensor) -> Tensor:
    """The sum of `matrix_power(x, k) / k!` over all k, for each square matrix. It computes in double precision."""
    if not x.ndim:
        return apply(prim.exp, floating(x, or_complex=True))
    a = core.cast(as_matrices(x, square=True), widest(x.dtype, DType.float64))
    norms = maximum(matrix_norm(core.detach(a), 1, keepdim=True), _LARGEST_NORM)
    squarings = select(norms < math.inf, -apply(prim.floor, apply(prim.log, _LARGEST_NORM / norms) / math.log(2)), 0)

    def step(carries: list[Tensor]) -> list[Tensor]:
        left, power = carries
        factor = select(left > 0, power, 0)  # A matrix that is done must not overflow, or its gradient is NaN.
        return [left - 1, select(left > 0, times(factor, factor), power)]

    start = [squarings, _pade(a * 0.5**squarings)]
    return core.cast(while_loop(lambda carries: core.reduce(carries[0] > 0, "max"), step, start)[1], x.dtype)
