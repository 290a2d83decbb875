"""Distributions that are made of gamma variables. Sums of `lgamma` cancel, so they are taken in float64."""

from __future__ import annotations

from graphc.distribution.base import ExponentialFamily
from graphc.distribution.support import (
    Numbers,
    Sizes,
    as_tensor,
    common_shape,
    instance,
    open_unit,
    parameters,
    times_log,
)
from graphc.graph.errors import ShapeError, located
from graphc.ops.manipulation.joining import stack
from graphc.ops.manipulation.repeating import broadcast_tensors
from graphc.ops.math.conversion import finfo
from graphc.ops.math.functions import expm1, log, log1p
from graphc.ops.probabilities import softmax
from graphc.ops.special.common import double, refusing
from graphc.ops.special.gamma import digamma, lgamma
from graphc.ops.special.samplers import standard_gamma
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum
from graphc.tracing.tensor import Tensor


class Exponential(ExponentialFamily):
    """The waiting time for an event that comes at this `rate`."""

    def __init__(self, rate: Numbers) -> None:
        (self.rate,) = parameters(rate=rate)
        self.dtype = self.rate.dtype
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return core.cast(-log(open_unit(self._extend_shape(shape), self.rate)) / self.rate, self.dtype)

    def log_prob(self, value: Numbers) -> Tensor:
        return log(self.rate) - self.rate * as_tensor(value, self.dtype)

    def cdf(self, value: Numbers) -> Tensor:
        """The probability of at most `value`."""
        return -expm1(-self.rate * as_tensor(value, self.dtype))

    def icdf(self, value: Numbers) -> Tensor:
        """The inverse of `cdf`."""
        return -log1p(-as_tensor(value, self.dtype)) / self.rate

    def entropy(self) -> Tensor:
        return 1 - log(self.rate)

    def kl_divergence(self, other: Exponential) -> Tensor:
        ratio = instance(other, Exponential, "other").rate / self.rate
        return ratio - 1 - log(ratio)


class Gamma(ExponentialFamily):
    """The density is proportional to `x ** (concentration - 1) * exp(-rate * x)`."""

    def __init__(self, concentration: Numbers, rate: Numbers) -> None:
        self.concentration, self.rate = parameters(concentration=concentration, rate=rate)
        self.dtype = self.rate.dtype
        super().__init__(common_shape(self.concentration, self.rate))

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, shape: Sizes = ()) -> Tensor:
        drawn = standard_gamma(self.concentration.expand(self._extend_shape(shape))) / self.rate
        return maximum(drawn, finfo(self.dtype).tiny)

    def log_prob(self, value: Numbers) -> Tensor:
        a, rate, x = double(self.concentration), double(self.rate), double(as_tensor(value, self.dtype))
        return core.cast(a * log(rate) + times_log(a - 1, x) - rate * x - lgamma(a), self.dtype)

    def entropy(self) -> Tensor:
        a = double(self.concentration)
        return core.cast(a + lgamma(a) + (1 - a) * digamma(a), self.dtype) - log(self.rate)

    def kl_divergence(self, other: Gamma) -> Tensor:
        a, b = double(self.concentration), double(instance(other, Gamma, "other").concentration)
        ratio = double(other.rate) / double(self.rate)
        return core.cast((a - b) * digamma(a) - lgamma(a) + lgamma(b) - b * log(ratio) + a * (ratio - 1), self.dtype)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    def __init__(self, df: Numbers) -> None:
        (self.df,) = parameters(df=df)
        super().__init__(refusing(self.df, self.df <= 0, "df must be above 0, not {}") / 2, 0.5)


def _log_beta(a: Tensor) -> Tensor:
    return lgamma(a).sum(-1) - lgamma(a.sum(-1))


def _mean_log(a: Tensor) -> Tensor:
    return digamma(a) - digamma(a.sum(-1, keepdim=True))


class Dirichlet(ExponentialFamily):
    """Shares along the last axis that sum to 1, with a density proportional to `prod(x ** (concentration - 1))`."""

    def __init__(self, concentration: Numbers) -> None:
        (self.concentration,) = parameters(concentration=concentration)
        self.dtype, shape = self.concentration.dtype, self.concentration.shape
        if self.concentration.sizes[-1:] in ((), (0,)):
            raise located(ShapeError, f"concentration needs a last axis with elements, but its shape is {shape}")
        super().__init__(shape[:-1], shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, shape: Sizes = ()) -> Tensor:
        # With a small concentration, all gamma numbers of a row may underflow. Their logarithms do not.
        a = double(self.concentration)
        a = refusing(a, a < 0, "a concentration must be at least 0, not {}").expand(self._extend_shape(shape))
        shares = softmax(log(standard_gamma(a + 1)) + log(open_unit(a.shape, a)) / maximum(a, 1e-150))
        limits = finfo(self.dtype)
        return core.cast(shares.clip(limits.tiny, 1 - limits.eps / 2), self.dtype)

    def log_prob(self, value: Numbers) -> Tensor:
        a, x = double(self.concentration), double(as_tensor(value, self.dtype))
        return core.cast(times_log(a - 1, x).sum(-1) - _log_beta(a), self.dtype)

    def entropy(self) -> Tensor:
        a = double(self.concentration)
        return core.cast(_log_beta(a) - ((a - 1) * _mean_log(a)).sum(-1), self.dtype)

    def kl_divergence(self, other: Dirichlet) -> Tensor:
        a, b = double(self.concentration), double(instance(other, Dirichlet, "other").concentration)
        return core.cast(_log_beta(b) - _log_beta(a) + ((a - b) * _mean_log(a)).sum(-1), self.dtype)


class Beta(ExponentialFamily):
    """The density on [0, 1] is proportional to `x ** (alpha - 1) * (1 - x) ** (beta - 1)`."""

    def __init__(self, alpha: Numbers, beta: Numbers) -> None:
        self.alpha, self.beta = broadcast_tensors(parameters(alpha=alpha, beta=beta))
        self.dtype = self.alpha.dtype
        super().__init__(self.alpha.shape)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(stack([self.alpha, self.beta], -1))

    @property
    def mean(self) -> Tensor:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Tensor:
        total = self.alpha + self.beta
        return self.mean * (self.beta / total) / (total + 1)

    def sample(self, shape: Sizes = ()) -> Tensor:
        """Draw numbers without a gradient. As in Paddle, a last axis of size 1 is dropped."""
        drawn = super().sample(shape)
        return drawn.squeeze(-1) if drawn.sizes[-1:] == (1,) else drawn

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return self._dirichlet.rsample(shape)[..., 0].clone()

    def log_prob(self, value: Numbers) -> Tensor:
        x = as_tensor(value, self.dtype)
        return self._dirichlet.log_prob(stack([x, 1 - x], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    def kl_divergence(self, other: Beta) -> Tensor:
        return self._dirichlet.kl_divergence(instance(other, Beta, "other")._dirichlet)
