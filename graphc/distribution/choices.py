"""One choice among two or more, and its continuous form."""

from __future__ import annotations

import math

from graphc.distribution.base import Distribution, ExponentialFamily, as_sizes
from graphc.distribution.support import Numbers, Sizes, as_tensor, inside_unit, instance, open_unit, parameters
from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, located
from graphc.graph.sizes import product
from graphc.nn.functional.activation import log_sigmoid
from graphc.ops.math.conversion import to_tensor
from graphc.ops.math.functions import exp, expm1, log, log1p
from graphc.ops.math.sampling import bernoulli, multinomial
from graphc.ops.probabilities import log_softmax, softmax
from graphc.ops.special.common import double, polynomial
from graphc.ops.special.elementary import logit
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.placement import beside
from graphc.tracing.precision import widen
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import Tensor


class Bernoulli(ExponentialFamily):
    """1 with the probability `probs`, else 0. The probabilities are kept an epsilon away from 0 and 1."""

    def __init__(self, probs: Numbers, name: str | None = None) -> None:
        self.probs = inside_unit(*parameters(probs=probs))
        self.name, self.dtype, self.logits = name or "Bernoulli", self.probs.dtype, logit(self.probs)
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, shape: Sizes = ()) -> Tensor:
        return bernoulli(self.probs.detach().expand(self._extend_shape(shape)))

    def rsample(self, shape: Sizes = (), temperature: float = 1.0) -> Tensor:
        """Differentiable logits, whose `sigmoid` tends to a sample as `temperature` tends to 0."""
        noise = logit(open_unit(self._extend_shape(shape), self.probs))
        return core.cast((logit(self.probs) + noise) / temperature, self.dtype)

    def log_prob(self, value: Numbers) -> Tensor:
        x = as_tensor(value, self.dtype)
        return x * log_sigmoid(self.logits) + (1 - x) * log_sigmoid(-self.logits)

    def cdf(self, value: Numbers) -> Tensor:
        """The probability of at most `value`."""
        x = as_tensor(value, self.dtype)
        return select(x < 0, 0, select(x < 1, 1 - self.probs, 1))

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def kl_divergence(self, other: Bernoulli) -> Tensor:
        return self.log_prob(self.probs) - instance(other, Bernoulli, "other").log_prob(self.probs)


def draw_categories(weights: Tensor, shape: Sizes) -> Tensor:
    """Indices into the last axis of `weights`, in `shape` followed by the other axes."""
    sizes, batch = as_shape(as_sizes(shape)), weights.sizes[:-1]
    if 0 in sizes:
        return beside(weights, core.full([*sizes, *batch], 0, DType.int64))
    rows = core.reshape(weights.detach(), [product(batch), weights.sizes[-1]])
    drawn = multinomial(rows, product(sizes), replacement=True)  # type: ignore[arg-type]
    return core.reshape(drawn.t(), [*sizes, *batch])


class Categorical(Distribution):
    """An index into the last axis of `logits`.

    As in Paddle, `sample`, `entropy` and `kl_divergence` take the probabilities to be `softmax(logits)`, but `probs`,
    `prob` and `log_prob` take them to be `logits / sum(logits)`.
    """

    def __init__(self, logits: Numbers, name: str | None = None) -> None:
        (self.logits,) = parameters(logits=logits)
        if not self.logits.ndim:
            raise located(ShapeError, f"logits needs an axis of categories, but it is {self.logits.type}")
        self.name, self.dtype = name or "Categorical", self.logits.dtype
        super().__init__(self.logits.shape[:-1])

    def sample(self, shape: Sizes = ()) -> Tensor:
        return draw_categories(softmax(widen(self.logits)), shape)

    def probs(self, value: Numbers) -> Tensor:
        """The probabilities of these indices. A vector of them is looked up in every row of the batch."""
        index = value if isinstance(value, Tensor) else to_tensor(value)
        shares = self.logits / self.logits.sum(-1, keepdim=True)
        if shares.ndim == 1:
            return shares.take_along_axis(index.flatten(), 0).reshape(index.shape)
        if index.ndim == 1:
            index = core.insert_axes(index, range(shares.ndim - 1))
        return shares.take_along_axis(index, -1)

    def log_prob(self, value: Numbers) -> Tensor:
        return log(self.probs(value))

    def entropy(self) -> Tensor:
        own = log_softmax(self.logits)
        return -self._expected(own, own).sum(-1)

    def kl_divergence(self, other: Categorical) -> Tensor:
        """The Kullback-Leibler divergence from `other`, with a last axis of size 1."""
        own = log_softmax(self.logits)
        return self._expected(own, own - log_softmax(instance(other, Categorical, "other").logits)).sum(
            -1, keepdim=True
        )

    @staticmethod
    def _expected(log_probs: Tensor, terms: Tensor) -> Tensor:
        return exp(log_probs) * select(log_probs == -math.inf, 0, terms)  # A masked category counts for nothing.


class ContinuousBernoulli(Distribution):
    """The density on [0, 1] is proportional to `probs ** x * (1 - probs) ** (1 - x)`.

    For `probs` within `lims`, series around 1/2 stand in for formulas that cancel there. A number counts as a vector.
    """

    def __init__(self, probs: Numbers, lims: tuple[float, float] = (0.499, 0.501)) -> None:
        self.probs = inside_unit(*parameters(probs=[probs] if isinstance(probs, int | float) else probs))
        self.lims, self.dtype = lims, self.probs.dtype
        self._is_central = (self.probs > lims[0]) & (self.probs <= lims[1]) | (self.probs == 0.5)
        self._offset = double(self.probs) - 0.5
        self._slope = logit(select(self._is_central, 0.25, double(self.probs)))  # Of the log density, where it is used.
        super().__init__(self.probs.shape)

    def _either(self, central: Tensor, other: Tensor) -> Tensor:
        return core.cast(select(self._is_central, central, other), self.dtype)

    @property
    def mean(self) -> Tensor:
        series = polynomial([1 / 2, 1 / 3, 0, 16 / 45], self._offset)
        return self._either(series, -1 / expm1(-self._slope) - 1 / self._slope)

    @property
    def variance(self) -> Tensor:
        series = polynomial([1 / 12, -1 / 15, -128 / 945], self._offset.square())
        return self._either(series, 1 / self._slope.square() + 1 / (expm1(self._slope) * expm1(-self._slope)))

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return self.icdf(open_unit(self._extend_shape(shape), self.probs))

    def log_prob(self, value: Numbers) -> Tensor:
        x = as_tensor(value, self.dtype)
        series = polynomial([math.log(2), 4 / 3, 104 / 45], self._offset.square())
        constant = self._either(series, log(self._slope / (self._slope / 2).tanh()))
        return constant + x * log(self.probs) + (1 - x) * log1p(-self.probs)

    def cdf(self, value: Numbers) -> Tensor:
        """The probability of at most `value`."""
        x = as_tensor(value, DType.float64).clip(0, 1)
        return self._either(x - 2 * self._offset * x * (1 - x), expm1(self._slope * x) / expm1(self._slope))

    def icdf(self, value: Numbers) -> Tensor:
        """The inverse of `cdf`."""
        x = as_tensor(value, DType.float64)
        return self._either(x + 2 * self._offset * x * (1 - x), log1p(expm1(self._slope) * x) / self._slope)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)  # The log density is linear.

    def kl_divergence(self, other: ContinuousBernoulli) -> Tensor:
        mean = self.mean
        return self.log_prob(mean) - instance(other, ContinuousBernoulli, "other").log_prob(mean)
