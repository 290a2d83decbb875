"""Random tensors from distributions other than the uniform and the normal one.

The loops here take a number of rounds that does not grow with a rate or a count. They work in float64, and an element's
draw depends only on the key, its position and its own parameters.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.ops.api import public
from graphc.ops.math.common import formula_dtype
from graphc.ops.math.conversion import finfo
from graphc.ops.math.functions import cos, exp, log, log1p, sqrt, tan
from graphc.ops.math.members import overwrite
from graphc.ops.math.sampling import normal, standard_normal
from graphc.ops.special.common import double, real, refusing
from graphc.ops.special.incomplete_gamma import density, log_poisson, shape_slope
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, promote, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.control_flow import Tensors, while_loop
from graphc.tracing.precision import floating
from graphc.tracing.random_bits import next_key, random_bits, random_unit
from graphc.tracing.tensor import IntsLike, Operand, Tensor

__all__ = ["binomial", "cauchy_", "geometric_", "log_normal", "log_normal_", "poisson", "standard_gamma"]

_SMALL_MEAN = 10  # Below this, counting is quick, and the hats of the rejection methods do not hold.
_NEGLIGIBLE = 2.0**-60


def _open_unit(key: Tensor, like: Tensor) -> Tensor:
    """Uniform float64 numbers in the shape of `like` that are neither 0 nor 1."""
    return maximum(random_unit(key, shape=like.sizes, dtype=DType.float64), 2.0**-54)


def _split(key: Tensor, count: int) -> Tensors:
    return core.unbind(random_bits(key, shape=(count,)), 0)


def _by_rejection(attempt: Callable[..., Tensor], drawn: Tensor, *parameters: Tensor) -> Tensor:
    """Replace each negative element of `drawn` by the first result of `attempt` that is not negative."""

    def step(state: Tensors) -> Tensors:
        key, drawn = state
        return [key + 1, select(drawn < 0, attempt(key, *parameters), drawn)]

    first = random_bits(next_key(), shape=())
    return while_loop(lambda state: core.reduce(state[1] < 0, "max"), step, [first, drawn])[1]


def _by_counting(mean: Tensor, first: Tensor, start: Tensor, slope: Tensor) -> Tensor:
    """Invert the distribution with the mass `first` at 0, and `(start - slope * k) / k` times the one before at k.

    An element whose `mean` is too large for that is -1.
    """

    def step(state: Tensors) -> Tensors:
        k, count, mass, rest = state
        return [k + 1, *_count_on(k, count, mass, rest, start, slope)]

    is_small = mean < _SMALL_MEAN
    rest = select(is_small, _open_unit(next_key(), mean) - first, 0)
    init = [core.scalar(1, DType.float64), double(is_small) - 1, first, rest]
    return while_loop(lambda state: core.reduce(state[3] > 0, "max"), step, init)[1]


@composite("count_on")
def _count_on(
    k: Tensor, count: Tensor, mass: Tensor, rest: Tensor, start: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    mass = mass * (start - slope * k) / k
    goes_on = (rest > 0) & (mass > _NEGLIGIBLE)  # Rounding may leave a rest that the masses never use up.
    return select(goes_on, k, count), mass, select(goes_on, rest - mass, 0)


def _under_hat(key: Tensor, centre: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A whole number and a height, of a uniform point under the hat of Hörmann's transformed rejection (1993)."""
    u, v = (_open_unit(part, centre) for part in _split(key, 2))
    margin = minimum(u, 1 - u)
    return apply(prim.floor, (2 * a / margin + b) * (u - 0.5) + centre), v / (a / (margin * margin) + b)


@public()
def poisson(x: Tensor) -> Tensor:
    """Poisson counts at the rates `x`, in its dtype. A negative rate gives 0, and the gradient is 0."""
    is_finite = floating(x) < math.inf
    rate = select(is_finite, maximum(double(core.detach(x)), 0), 0)
    drawn = _by_counting(rate, exp(-rate), rate, core.scalar(0, DType.float64))
    return select(is_finite, core.cast(_by_rejection(_try_poisson, drawn, rate), x.dtype), apply(prim.floor, x))


@composite("try_poisson")
def _try_poisson(key: Tensor, rate: Tensor) -> Tensor:
    b = 0.931 + 2.53 * sqrt(rate)
    k, height = _under_hat(key, rate + 0.43, 0.02483 * b - 0.059, b)
    return select(log(height * (1.1239 + 1.1328 / (b - 3.4))) <= log_poisson(k, rate), k, -1)


@public()
def binomial(count: Tensor, prob: Tensor) -> Tensor:
    """The int64 numbers of successes in `count` trials of probability `prob`, which is clipped to [0, 1]."""
    trials, chance = double(core.detach(count)), double(core.detach(real(prob)))
    trials = refusing(trials, ~(trials <= 2**53), "a count must be at most 2**53, not {}")
    chance = refusing(chance, chance != chance, "a probability is {}")
    n, p = apply(prim.floor, maximum(trials, 0)), maximum(minimum(chance, 1 - chance), 0)
    odds = p / (1 - p)
    drawn = _by_counting(n * p, exp(n * log1p(-p)), odds * (n + 1), odds)
    drawn = _by_rejection(_try_binomial, drawn, n, p, log_split(apply(prim.floor, (n + 1) * p), n, p))
    return core.cast(select(chance > 0.5, n - drawn, drawn), DType.int64)


@composite("try_binomial")
def _try_binomial(key: Tensor, n: Tensor, p: Tensor, peak: Tensor) -> Tensor:
    deviation = sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    k, height = _under_hat(key, n * p + 0.5, 0.0248 * b - 0.0873 + 0.01 * p, b)
    return select(log(height * (2.83 + 5.1 / b) * deviation) <= log_split(k, n, p) - peak, k, -1)


def log_split(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    """The log mass of two Poisson counts that sum to `n`. It is the binomial one, plus `log_poisson(n, n)`."""
    return log_poisson(k, n * p) + log_poisson(n - k, n * (1 - p))


@public()
def standard_gamma(x: Tensor) -> Tensor:
    """Gamma numbers of rate 1 with the shapes `x`, differentiable for them. None is below the least normal float."""
    shape = double(core.detach(floating(x)))
    shape = refusing(shape, ~((shape >= 0) & (shape < math.inf)), "a shape must be finite and at least 0, not {}")
    drawn = _by_rejection(_try_gamma, core.full(x.sizes, -1, DType.float64), shape)
    return core.cast(_following(double(x), maximum(drawn, finfo(x.dtype).tiny)), x.dtype)


@composite("try_gamma")
def _try_gamma(key: Tensor, shape: Tensor) -> Tensor:
    """Marsaglia and Tsang's method (2000). A shape below 1 is raised by 1, which a uniform number's power undoes."""
    radius, angle, height, shrinking = (_open_unit(part, shape) for part in _split(key, 4))
    z = sqrt(-2 * log(radius)) * cos(2 * math.pi * angle)
    d = select(shape < 1, shape + 1, shape) - 1 / 3
    t = z / (3 * sqrt(d))
    # The usual z²/2 + d (1 - v + log(v)) with v = (1 + t)³ cancels for a large d, so its low powers are taken out.
    bound = d * (3 * select(abs(t) < 1e-4, t**4 * (t / 5 - 0.25), log1p(t) - t * (1 - t * (0.5 - t / 3))))
    return select(log(height) < bound, d * (1 + t) ** 3 * select(shape < 1, exp(log(shrinking) / shape), 1), -1)


@composite("gamma_draw")
def _following(shape: Tensor, drawn: Tensor) -> Tensor:
    """`drawn`, which moves with `shape` so as to stay the same quantile."""
    return apply(prim.identity, drawn)


_following.vjp(lambda grad, out, shape, drawn: [-grad * shape_slope(shape, out) / density(shape, out)])


@public()
def log_normal(mean: Operand = 1.0, std: Operand = 2.0, shape: IntsLike | None = None) -> Tensor:
    """The exponential of `normal(mean, std, shape)`."""
    return exp(normal(mean, std, shape))


def _refill(x: Tensor, drawn: Tensor) -> Tensor:
    return overwrite(floating(x), core.broadcast(core.cast(drawn, x.dtype), x.sizes))


@public(method=True, writes=True)
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0) -> Tensor:
    """Refill `x` with the exponentials of normal numbers."""
    return _refill(x, exp(standard_normal(x.sizes, formula_dtype(x.dtype)) * std + mean))


@public(method=True, writes=True)
def cauchy_(x: Tensor, loc: Operand = 0, scale: Operand = 1) -> Tensor:
    """Refill `x` with Cauchy numbers."""
    return _refill(x, tan(math.pi * (_open_unit(next_key(), x) - 0.5)) * scale + loc)


@public(method=True, writes=True)
def geometric_(x: Tensor, probs: Operand) -> Tensor:
    """Refill `x` with waiting times whose whole parts count the failures before a success of probability `probs`."""
    unit, chance = promote(_open_unit(next_key(), x), probs)
    chance = refusing(chance, ~((chance > 0) & (chance <= 1)), "probs must be above 0 and at most 1, not {}")
    return _refill(x, log(unit) / log1p(-chance))
