"""What all distributions have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from graphc.autograd.functional import vjp
from graphc.autograd.grad_mode import no_grad
from graphc.distribution.support import Numbers, Sizes, instance, sum_last
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.tracing.tensor import Tensor


def as_sizes(shape: Any) -> tuple[Any, ...]:
    if not isinstance(shape, list | tuple | range | np.ndarray | Tensor):
        raise located(DTypeError, f"shape must be a sequence of sizes, not {type(shape).__name__}")
    return tuple(shape)


class Distribution:
    """The base class. A sample has the shape that is asked for, then `batch_shape`, then `event_shape`."""

    def __init__(self, batch_shape: Sizes = (), event_shape: Sizes = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)
        super().__init__()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes along which there are independent distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one draw from one of them."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return self.variance.sqrt()

    def sample(self, shape: Sizes = ()) -> Tensor:
        """Draw numbers without a gradient."""
        with no_grad():
            return self.rsample(shape)

    def rsample(self, shape: Sizes = ()) -> Tensor:
        """Draw numbers that are differentiable for the parameters."""
        self._lacks("rsample")

    def log_prob(self, value: Numbers) -> Tensor:
        """The logarithm of the density or the mass at `value`."""
        self._lacks("log_prob")

    def prob(self, value: Numbers) -> Tensor:
        """The density or the mass at `value`."""
        return self.log_prob(value).exp()

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        self._lacks("entropy")

    def kl_divergence(self, other: Any) -> Tensor:
        """The Kullback-Leibler divergence from another distribution of this class."""
        self._lacks("kl_divergence")

    def _lacks(self, what: str) -> NoReturn:
        raise located(UnsupportedError, f"{type(self).__name__} has no {what}")

    def _extend_shape(self, sample_shape: Sizes) -> tuple[int, ...]:
        return as_sizes(sample_shape) + self._batch_shape + self._event_shape


class ExponentialFamily(Distribution):
    """A base class that derives the entropy and the divergence from the gradient of the log normaliser.

    A subclass defines `_natural_parameters`, `_log_normalizer` of those and, for the entropy, `_mean_carrier_measure`.
    """

    _log_normalizer: Callable[..., Tensor]

    @property
    def _natural_parameters(self) -> Sequence[Tensor]:
        self._lacks("_natural_parameters")

    @property
    def _mean_carrier_measure(self) -> Tensor | float:
        self._lacks("_mean_carrier_measure")

    def entropy(self) -> Tensor:
        return self._tangent_at([0.0] * len(self._natural_parameters)) - self._mean_carrier_measure

    def _tangent_at(self, point: Sequence[Tensor | float]) -> Tensor:
        """The value at `point` of the plane that touches the log normaliser at this distribution."""
        own = list(self._natural_parameters)
        normalizer, slopes = vjp(self._log_normalizer, own)
        total: Tensor = normalizer
        for there, here, slope in zip(point, own, slopes, strict=True):
            total = total + sum_last((there - here) * slope, len(self._event_shape))
        return total


class Independent(Distribution):
    """`base`, with its last `reinterpreted_batch_rank` batch axes as part of the event."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        batch = instance(base, Distribution, "base").batch_shape
        if not 0 < reinterpreted_batch_rank <= len(batch):
            message = f"reinterpreted_batch_rank is {reinterpreted_batch_rank}, but the batch shape is {list(batch)}"
            raise located(ArgumentError, message)
        self._base, self._reinterpreted_batch_rank = base, reinterpreted_batch_rank
        super().__init__(batch[:-reinterpreted_batch_rank], batch[-reinterpreted_batch_rank:] + base.event_shape)

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: Sizes = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return self._base.rsample(shape)

    def log_prob(self, value: Numbers) -> Tensor:
        return sum_last(self._base.log_prob(value), self._reinterpreted_batch_rank)

    def entropy(self) -> Tensor:
        return sum_last(self._base.entropy(), self._reinterpreted_batch_rank)
