"""Distributions that shift and stretch a standard one."""

from __future__ import annotations

import math

import numpy as np

from graphc.distribution.base import Distribution
from graphc.distribution.support import Numbers, Sizes, as_tensor, common_shape, instance, open_unit, parameters
from graphc.distribution.transform import ExpTransform
from graphc.distribution.transformed import TransformedDistribution
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.ops.manipulation.repeating import broadcast_tensors
from graphc.ops.math.conversion import to_tensor
from graphc.ops.math.functions import atan2, exp, expm1, log, log1p, tan
from graphc.ops.math.sampling import standard_normal, uniform
from graphc.ops.special.common import double, refusing
from graphc.ops.special.gamma import HALF_LOG_TWO_PI, digamma, lgamma
from graphc.ops.special.inverse_erf import erfinv
from graphc.ops.special.samplers import standard_gamma
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.tensor import Tensor


class _LocationScale(Distribution):
    """That of `loc + scale * z`. A subclass describes `z`."""

    def __init__(self, loc: Numbers, scale: Numbers) -> None:
        self.loc, self.scale = broadcast_tensors(parameters(loc=loc, scale=scale))
        self.dtype = self.loc.dtype
        super().__init__(self.loc.shape)

    def _placed(self, z: Tensor) -> Tensor:
        return core.cast(self.loc + self.scale * z, self.dtype)

    def _standardized(self, value: Numbers) -> Tensor:
        return (as_tensor(value, self.dtype) - self.loc) / self.scale


class Normal(Distribution):
    """The normal distribution. With a complex `loc`, each part has half of the variance `scale ** 2`."""

    def __init__(self, loc: Numbers | complex, scale: Numbers, name: str | None = None) -> None:
        if loc.dtype.is_complex if isinstance(loc, Tensor) else np.iscomplexobj(loc):
            self.loc = loc if isinstance(loc, Tensor) else to_tensor(loc)
            self.scale = as_tensor(scale, self.loc.dtype.real, "scale")
        else:
            self.loc, self.scale = parameters(loc=loc, scale=scale)
        self.name, self.dtype = name or "Normal", self.loc.dtype
        super().__init__(common_shape(self.loc, self.scale))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def sample(self, shape: Sizes = (), seed: int = 0) -> Tensor:
        """As `rsample`, with its gradient. A `seed` other than 0 gives the same numbers on every call."""
        if not seed:
            return self.rsample(shape)
        real, imag = erfinv(uniform((2, *self._extend_shape(shape)), DType.float64, -1, 1, seed)).unbind()
        noise = real + 1j * imag if self.dtype.is_complex else math.sqrt(2) * real
        return self.loc + self.scale * core.cast(noise, self.dtype)

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return self.loc + self.scale * standard_normal(self._extend_shape(shape), self.dtype)

    def log_prob(self, value: Numbers) -> Tensor:
        z = (as_tensor(value, self.dtype) - self.loc) / self.scale
        return -self._energy(z) - self._log_normalizer()

    def probs(self, value: Numbers) -> Tensor:
        """The same as `prob`."""
        return self.prob(value)

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + (1 if self.dtype.is_complex else 0.5)).expand(self._batch_shape)

    def kl_divergence(self, other: Normal) -> Tensor:
        if instance(other, Normal, "other").dtype.is_complex != self.dtype.is_complex:
            raise located(
                ArgumentError, f"the means are {self.dtype.label} and {other.dtype.label}; only one is complex"
            )
        ratio = self.scale / other.scale
        spread = (ratio - 1) * (ratio + 1) - 2 * log(ratio)
        return self._energy((self.loc - other.loc) / other.scale) + (spread if self.dtype.is_complex else spread / 2)

    def _energy(self, z: Tensor) -> Tensor:
        return z.conj() * z if self.dtype.is_complex else z * z / 2

    def _log_normalizer(self) -> Tensor:
        return 2 * log(self.scale) + math.log(math.pi) if self.dtype.is_complex else log(self.scale) + HALF_LOG_TWO_PI


class LogNormal(TransformedDistribution):
    """The distribution whose logarithm is `Normal(loc, scale)`."""

    def __init__(self, loc: Numbers, scale: Numbers) -> None:
        normal = Normal(loc, scale)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, [ExpTransform()])

    @property
    def mean(self) -> Tensor:
        return exp(self.loc + self._base.variance / 2)

    @property
    def variance(self) -> Tensor:
        return expm1(self._base.variance) * self.mean.square()

    def probs(self, value: Numbers) -> Tensor:
        """The same as `prob`."""
        return self.prob(value)

    def entropy(self) -> Tensor:
        return self._base.entropy() + self.loc

    def kl_divergence(self, other: LogNormal) -> Tensor:
        return self._base.kl_divergence(instance(other, LogNormal, "other")._base)


class Uniform(Distribution):
    """The uniform distribution on [low, high)."""

    def __init__(self, low: Numbers, high: Numbers, name: str | None = None) -> None:
        self.low, self.high = parameters(low=low, high=high)
        self.name, self.dtype = name or "Uniform", self.low.dtype
        super().__init__(common_shape(self.low, self.high))

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def sample(self, shape: Sizes = (), seed: int = 0) -> Tensor:
        """As `rsample`, with its gradient. A `seed` other than 0 gives the same numbers on every call."""
        drawn = self.low + (self.high - self.low) * uniform(self._extend_shape(shape), self.dtype, seed=seed)
        return select(drawn == self.high, self.low, drawn)  # It rounded up.

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return self.sample(shape)

    def log_prob(self, value: Numbers) -> Tensor:
        x = as_tensor(value, self.dtype)
        return select((self.low <= x) & (x < self.high), -self.entropy(), -math.inf)

    def probs(self, value: Numbers) -> Tensor:
        """The same as `prob`."""
        return self.prob(value)

    def entropy(self) -> Tensor:
        return log(self.high - self.low)

    def kl_divergence(self, other: Uniform) -> Tensor:
        is_inside = (instance(other, Uniform, "other").low <= self.low) & (self.high <= other.high)
        return select(is_inside, other.entropy() - self.entropy(), math.inf)


class Laplace(_LocationScale):
    """The density is proportional to `exp(-abs(x - loc) / scale)`."""

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return self._quantile(open_unit(self._extend_shape(shape), self.loc))

    def log_prob(self, value: Numbers) -> Tensor:
        return -abs(self._standardized(value)) - log(2 * self.scale)

    def cdf(self, value: Numbers) -> Tensor:
        """The probability of at most `value`."""
        z = self._standardized(value)
        tail = exp(select(z < 0, z, -z)) / 2
        return select(z < 0, tail, 1 - tail)

    def icdf(self, value: Numbers) -> Tensor:
        """The inverse of `cdf`."""
        return self._quantile(as_tensor(value, self.dtype))

    def _quantile(self, level: Tensor) -> Tensor:
        below = log(2 * select(level < 0.5, level, 1 - level))
        return self._placed(select(level < 0.5, below, -below))

    def entropy(self) -> Tensor:
        return 1 + log(2 * self.scale)

    def kl_divergence(self, other: Laplace) -> Tensor:
        ratio, gap = self.scale / instance(other, Laplace, "other").scale, abs(self.loc - other.loc)
        return ratio * exp(-gap / self.scale) + gap / other.scale - log(ratio) - 1


class Cauchy(_LocationScale):
    """The density is proportional to `1 / (scale ** 2 + (x - loc) ** 2)`. It has no mean and no variance."""

    def __init__(self, loc: Numbers, scale: Numbers, name: str | None = None) -> None:
        super().__init__(loc, scale)
        self.name = name or "Cauchy"

    @property
    def mean(self) -> Tensor:
        raise located(ArgumentError, "a Cauchy distribution has no mean")

    @property
    def variance(self) -> Tensor:
        raise located(ArgumentError, "a Cauchy distribution has no variance")

    def sample(self, shape: Sizes = (), name: str | None = None) -> Tensor:
        return super().sample(shape)

    def rsample(self, shape: Sizes = (), name: str | None = None) -> Tensor:
        unit = uniform(self._extend_shape(shape), DType.float64)  # In float32, pi / 2 lies beyond the pole.
        return self._placed(core.cast(tan(math.pi * (unit - 0.5)), self.dtype))

    def log_prob(self, value: Numbers) -> Tensor:
        return -log1p(self._standardized(value).square()) - log(math.pi * self.scale)

    def cdf(self, value: Numbers) -> Tensor:
        """The probability of at most `value`."""
        return atan2(core.scalar(1, self.dtype), -self._standardized(value)) / math.pi

    def entropy(self) -> Tensor:
        return log(4 * math.pi * self.scale)

    def kl_divergence(self, other: Cauchy) -> Tensor:
        distance = (self.scale - instance(other, Cauchy, "other").scale).square() + (self.loc - other.loc).square()
        return log1p(distance / (4 * self.scale * other.scale))


class Gumbel(_LocationScale):
    """The distribution of maxima, whose `cdf` is `exp(-exp(-(x - loc) / scale))`."""

    @property
    def mean(self) -> Tensor:
        return self.loc + np.euler_gamma * self.scale

    @property
    def variance(self) -> Tensor:
        return math.pi**2 / 6 * self.scale.square()

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return self._placed(-log(-log(open_unit(self._extend_shape(shape), self.loc))))

    def log_prob(self, value: Numbers) -> Tensor:
        z = self._standardized(value)
        return -z - exp(-z) - log(self.scale)

    def cdf(self, value: Numbers) -> Tensor:
        """The probability of at most `value`."""
        return exp(-exp(-self._standardized(value)))

    def entropy(self) -> Tensor:
        return log(self.scale) + (1 + np.euler_gamma)


class StudentT(_LocationScale):
    """Student's distribution with `df` degrees of freedom. A moment that it lacks is NaN or infinite."""

    def __init__(self, df: Numbers, loc: Numbers, scale: Numbers, name: str | None = None) -> None:
        df, loc, scale = broadcast_tensors(parameters(df=df, loc=loc, scale=scale))
        self.name, self.df = name or "StudentT", refusing(df, df < 0, "df must be at least 0, not {}")
        super().__init__(loc, refusing(scale, scale < 0, "scale must be at least 0, not {}"))

    @property
    def mean(self) -> Tensor:
        return select(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / select(self.df > 2, self.df - 2, 1)
        return select(self.df > 1, select(self.df > 2, finite, math.inf), math.nan)

    def sample(self, shape: Sizes = ()) -> Tensor:
        """The same as `rsample`, with its gradient."""
        return self.rsample(shape)

    def rsample(self, shape: Sizes = ()) -> Tensor:
        half = (self.df / 2).expand(self._extend_shape(shape))
        return self._placed(standard_normal(half.shape, self.dtype) * (standard_gamma(half) / half).rsqrt())

    def log_prob(self, value: Numbers) -> Tensor:
        return -(self.df + 1) / 2 * log1p(self._standardized(value).square() / self.df) - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = double(self.df) / 2
        return core.cast((half + 0.5) * (digamma(half + 0.5) - digamma(half)), self.dtype) + self._log_normalizer()

    def _log_normalizer(self) -> Tensor:
        half = double(self.df) / 2  # These terms cancel.
        return core.cast(lgamma(half) - lgamma(half + 0.5) + log(2 * math.pi * half) / 2, self.dtype) + log(self.scale)
