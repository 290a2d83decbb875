"""Distributions of counts."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.distribution.base import Distribution, as_sizes
from graphc.distribution.choices import draw_categories
from graphc.distribution.support import (
    Numbers,
    Sizes,
    as_tensor,
    inside_unit,
    instance,
    open_unit,
    parameters,
    times_log,
)
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.ops.manipulation.repeating import broadcast_tensors
from graphc.ops.math.functions import exp, expm1, log, log1p
from graphc.ops.special.common import double
from graphc.ops.special.gamma import lgamma
from graphc.ops.special.incomplete_gamma import log_poisson
from graphc.ops.special.samplers import binomial, log_split, poisson
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.tensor import Tensor

_NODES = 96


def _expected(
    mean: Tensor, variance: Tensor, log_mass: Callable[[Tensor], Tensor], term: Callable[..., Tensor]
) -> Tensor:
    """The mean of `term(k, log_mass(k))` for Poisson or binomial counts `k`, in float64.

    It takes whole counts up to half a deviation apart. The masses are so smooth that this loses nothing.
    """
    stride = maximum((double(variance.detach()).sqrt() / 2).floor(), 1)
    first = maximum(double(mean.detach()).floor() - _NODES // 2 * stride, 0)
    k = first + stride * double(core.positions([_NODES, *mean.sizes], 0))
    logarithm = log_mass(k)
    return stride * (exp(logarithm) * select(logarithm == -math.inf, 0, term(k, logarithm))).sum(0)


def _log_binomial(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    return log_split(k, n, p) - log_poisson(n, n)


class Poisson(Distribution):
    """The number of events that come at this `rate`. A number counts as a vector."""

    def __init__(self, rate: Numbers) -> None:
        (self.rate,) = parameters(rate=[rate] if isinstance(rate, int | float) else rate)
        self.dtype = self.rate.dtype
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, shape: Sizes = ()) -> Tensor:
        return poisson(self.rate.detach().expand(self._extend_shape(shape)))

    def log_prob(self, value: Numbers) -> Tensor:
        return core.cast(self._log_mass(as_tensor(value, DType.float64)), self.dtype)

    def _log_mass(self, k: Tensor) -> Tensor:
        return log_poisson(k, double(self.rate))

    def entropy(self) -> Tensor:
        return core.cast(_expected(self.rate, self.rate, self._log_mass, lambda k, own: -own), self.dtype)

    def kl_divergence(self, other: Poisson) -> Tensor:
        a, b = double(self.rate), double(instance(other, Poisson, "other").rate)
        return core.cast(times_log(a, a) - times_log(a, b) + b - a, self.dtype)


class Binomial(Distribution):
    """The number of successes in `total_count` trials. For masses, `probs` is kept an epsilon away from 0 and 1."""

    def __init__(self, total_count: Numbers, probs: Numbers) -> None:
        (chance,) = parameters(probs=probs)
        self._trials, self.probs = broadcast_tensors([as_tensor(total_count, DType.float64, "total_count"), chance])
        self.total_count, self.dtype = core.cast(self._trials, chance.dtype), chance.dtype
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sizes = ()) -> Tensor:
        return core.cast(binomial(self._trials, self.probs.expand(self._extend_shape(shape))), self.dtype)

    def log_prob(self, value: Numbers) -> Tensor:
        return core.cast(self._log_mass(as_tensor(value, DType.float64)), self.dtype)

    def _log_mass(self, k: Tensor) -> Tensor:
        return _log_binomial(k, self._trials, double(inside_unit(self.probs)))

    def entropy(self) -> Tensor:
        return core.cast(_expected(self.mean, self.variance, self._log_mass, lambda k, own: -own), self.dtype)

    def kl_divergence(self, other: Binomial) -> Tensor:
        mean = broadcast_tensors([self.mean, instance(other, Binomial, "other").probs])[0]
        # Only a far count may be impossible for the other one, so that case is taken apart.
        within = Binomial(maximum(other._trials, self._trials), other.probs)
        found = _expected(mean, self.variance, self._log_mass, lambda k, own: own - within._log_mass(k))
        return core.cast(select(self._trials > other._trials, math.inf, found), self.dtype)


class Multinomial(Distribution):
    """How often each category of the last axis is drawn in `total_count` trials, in proportion to `probs`."""

    def __init__(self, total_count: int, probs: Numbers) -> None:
        if not isinstance(total_count, int) or total_count < 1:
            raise located(ArgumentError, f"total_count must be an int of at least 1, not {total_count!r}")
        (weights,) = parameters(probs=probs)
        if not weights.ndim:
            raise located(ShapeError, f"probs needs an axis of categories, but it is {weights.type}")
        self.total_count, self.probs, self.dtype = total_count, weights / weights.sum(-1, keepdim=True), weights.dtype
        super().__init__(weights.shape[:-1], weights.shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sizes = ()) -> Tensor:
        drawn = draw_categories(self.probs, (self.total_count, *as_sizes(shape))).moveaxis(0, -1)
        counts = core.full([*drawn.sizes[:-1], self.probs.sizes[-1]], 0, DType.int64)
        return core.cast(counts.put_along_axis(drawn, 1, -1, "add", broadcast=False), self.dtype)

    def log_prob(self, value: Numbers) -> Tensor:
        k, p = broadcast_tensors([as_tensor(value, DType.float64), double(self.probs)])
        return core.cast(lgamma(k.sum(-1) + 1) + (times_log(k, p) - lgamma(k + 1)).sum(-1), self.dtype)

    def entropy(self) -> Tensor:
        # The counts are Poisson ones, given their sum, and each alone is binomial.
        p, n = double(self.probs), as_tensor(self.total_count, DType.float64)
        p = p / p.sum(-1, keepdim=True)
        each = _expected(n * p, n * p * (1 - p), lambda k: _log_binomial(k, n, p), lambda k, _: log_poisson(k, n * p))
        return core.cast(log_poisson(n, n) - each.sum(-1), self.dtype)


class Geometric(Distribution):
    """The number of failures before the first success, which has the probability `probs`."""

    def __init__(self, probs: Numbers) -> None:
        (self.probs,) = parameters(probs=probs)
        self.dtype = self.probs.dtype
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Tensor:
        return (1 - self.probs) / self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def rsample(self, shape: Sizes = ()) -> Tensor:
        """Draw counts, whose gradient is 0."""
        waits = log(open_unit(self._extend_shape(shape), double(self.probs))) / log1p(-double(self.probs))
        return core.cast(waits.floor(), self.dtype)

    def _log_failures(self, k: Tensor) -> Tensor:
        return k * log1p(-select((k == 0) & (self.probs == 1), 0, self.probs))

    def log_prob(self, value: Numbers) -> Tensor:
        return self._log_failures(as_tensor(value, self.dtype)) + log(self.probs)

    def log_pmf(self, k: Numbers) -> Tensor:
        """The same as `log_prob`."""
        return self.log_prob(k)

    def pmf(self, k: Numbers) -> Tensor:
        """The same as `prob`."""
        return self.prob(k)

    def cdf(self, k: Numbers) -> Tensor:
        """The probability of at most `k` failures."""
        return -expm1(self._log_failures(maximum(as_tensor(k, self.dtype).floor() + 1, 0)))

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)  # The logarithm of the mass is linear.

    def kl_divergence(self, other: Geometric) -> Tensor:
        return self.log_prob(self.mean) - instance(other, Geometric, "other").log_prob(self.mean)
