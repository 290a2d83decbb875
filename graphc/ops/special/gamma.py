"""The logarithm of the gamma function, and its derivatives."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, located
from graphc.ops.api import as_int, public
from graphc.ops.math.functions import log, log1p
from graphc.ops.special.coefficients import BERNOULLI, DIGAMMA, DIGAMMA_ROOT, LGAMMA
from graphc.ops.special.common import double, polynomial, real, sin_cos_pi
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.precision import widened
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Tensor

__all__ = ["digamma", "lgamma", "multigammaln", "polygamma"]

LARGE = 10  # From here on, the asymptotic series reach float64's precision.
HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


@public(method=True, in_place=True, synonyms=["gammaln"])
def lgamma(x: Tensor) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
    return _lgamma(real(x))


@public(method=True, in_place=True)
def digamma(x: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return _polygamma(real(x), order=0)


@public(method=True, in_place=True)
def polygamma(x: Tensor, n: int) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    if (order := as_int(n, "n")) < 0:
        raise located(ArgumentError, f"n must be at least 0, not {order}")
    return _polygamma(real(x), order=order)


@public(method=True, in_place=True)
def multigammaln(x: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of dimension `p`, for `x` above `(p - 1) / 2`."""
    if (dimension := as_int(p, "p")) < 1:
        raise located(ArgumentError, f"p must be at least 1, not {dimension}")
    return _multigammaln(real(x), dimension=dimension)


@composite("multigammaln")
def _multigammaln(x: Tensor, *, dimension: int) -> Tensor:
    terms = _lgamma(core.insert_axes(double(x), [x.ndim]) - double(core.iota(dimension)) / 2)
    constant = dimension * (dimension - 1) / 4 * math.log(math.pi)
    return core.cast(core.reduce(terms, "add", [x.ndim]) + constant, x.dtype)


def stirling_error(x: Tensor) -> Tensor:
    """`lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2`, from `LARGE` on."""
    return polynomial([b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)], 1 / (x * x)) / x


def lgamma1p(x: Tensor) -> Tensor:
    """`lgamma(1 + x)` for a float64 `x` of at least 0, accurate near 0."""
    small = select(x < 0.5, x, 0)
    return select(x < 0.5, small * polynomial(LGAMMA, small) - log1p(small), _lgamma(1 + x))


@composite("lgamma")
def _lgamma(given: Tensor) -> Tensor:
    x = double(given)
    is_reflected = x < -0.5
    z = select(is_reflected, 1 - x, x)
    # Gamma(z + 1) = z Gamma(z) leads to the whole number 2, around which there is a polynomial.
    nearest = apply(prim.round_, z)
    rest = z - nearest
    factor = select(nearest == 0, abs(z) * (1 + z), select(nearest == 1, z, 1))
    for k in range(2, LARGE):
        factor = select(nearest > k, factor * (rest + k), factor)
    logarithm = log(select(z < LARGE, factor, z))
    near = rest * polynomial(LGAMMA, rest) + select(nearest < 2, -logarithm, logarithm)
    far = (z - 0.5) * (logarithm - 1) + (HALF_LOG_TWO_PI - 0.5 + stirling_error(z))
    direct = select(z < LARGE, near, far)
    result = select(is_reflected, log(math.pi / abs(sin_cos_pi(x)[0])) - direct, direct)
    is_pole = (x <= 0) & (x == apply(prim.floor, x))
    return core.cast(select(is_pole, math.inf, result), given.dtype)


@composite("polygamma")
def _polygamma(given: Tensor, *, order: int) -> Tensor:
    x = double(given)
    z = select(x < 0, 1 - x, x)
    direct = _positive_polygamma(z, order) if order else _positive_digamma(z)
    sine, cosine = sin_cos_pi(x)
    # At a pole, digamma has no sign. Its derivatives take the one that they have just above it, as in SciPy.
    cotangent = select(sine == 0, math.inf if order else math.nan, cosine / sine)
    reflected = (-1) ** order * direct - polynomial(_cotangent_derivative(order), cotangent)
    return core.cast(select(x < 0, reflected, direct), given.dtype)


def _cotangent_derivative(order: int) -> list[float]:
    """That derivative of `pi cot(pi x)`, as a polynomial in `cot(pi x)`."""
    terms = [0.0, math.pi]
    for _ in range(order):
        slopes = [-math.pi * k * term for k, term in enumerate(terms)][1:]
        terms = [low + high for low, high in zip([*slopes, 0, 0], [0, 0, *slopes], strict=True)]
    return terms


def _positive_digamma(x: Tensor) -> Tensor:
    # digamma(x + 1) = digamma(x) + 1 / x leads to [1, 2], where the root is a factor of the approximation.
    whole = apply(prim.floor, x)
    base = x - whole + 1
    steps = select(x < 1, -1 / x, 0)
    for k in range(1, LARGE - 1):
        steps = select(whole > k, steps + 1 / (x - k), steps)
    near = (base - DIGAMMA_ROOT[0] - DIGAMMA_ROOT[1]) / base * polynomial(DIGAMMA, base - 1.5) + steps
    series = polynomial([0, *(b / (2 * k) for k, b in enumerate(BERNOULLI, 1))], 1 / (x * x))
    return select(x < LARGE, near, log(x) - (0.5 / x + series))


def _positive_polygamma(x: Tensor, order: int) -> Tensor:
    """`order!` times the sum of `(x + k) ** -(order + 1)`: the first terms, then Euler and Maclaurin's formula."""
    z = x + LARGE
    weights = [b * math.comb(2 * k + order - 1, 2 * k) for k, b in enumerate(BERNOULLI, 1)]
    total = _factorial_over_power(z, order - 1) * (polynomial([1, *weights], 1 / (z * z)) + order / 2 / z)
    for k in reversed(range(LARGE)):
        total = total + _factorial_over_power(x + k, order)
    return total if order % 2 else -total


def _factorial_over_power(x: Tensor, n: int) -> Tensor:
    """`n! / x ** (n + 1)`, although neither may fit in a float."""
    return (math.exp(math.lgamma(n + 1) / (n + 1)) / x) ** (n + 1)


_lgamma.vjp(widened(lambda grad, out, x: [grad * _polygamma(x, order=0)]))
_polygamma.vjp(widened(lambda grad, out, x, *, order: [grad * _polygamma(x, order=order + 1)]))
saves(_lgamma, _polygamma, operands=[0])
