"""Distributions that are described by a Cholesky factor, or draw one."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.distribution.base import Distribution
from graphc.distribution.gamma_family import Beta
from graphc.distribution.support import Numbers, Sizes, as_tensor, instance, parameters
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.ops.linalg.products import matmul
from graphc.ops.linalg.solvers import cholesky, triangular_solve
from graphc.ops.manipulation.arguments import with_shape
from graphc.ops.manipulation.repeating import broadcast_tensors
from graphc.ops.math.creation import arange, eye
from graphc.ops.math.functions import log, sqrt
from graphc.ops.math.sampling import standard_normal
from graphc.ops.special.common import double, refusing
from graphc.ops.special.gamma import HALF_LOG_TWO_PI, lgamma, multigammaln
from graphc.ops.special.samplers import standard_gamma
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.tensor import Tensor


def _diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(axis1=-2, axis2=-1)


def _divided(factor: Tensor, columns: Tensor) -> Tensor:
    return triangular_solve(factor, columns, upper=False)


def _for_vectors(function: Callable[[Tensor, Tensor], Tensor], factor: Tensor, vectors: Tensor) -> Tensor:
    """Vectors that share a factor become the columns of one matrix, so that the factor is not repeated."""
    shared = vectors.ndim - 1 - (factor.ndim - 2)
    result = function(factor, core.flatten_axes(vectors, range(shared)))
    return core.reshape(result.moveaxis(-1, 0), vectors.sizes)


class MultivariateNormal(Distribution):
    """Normal vectors, given one of their covariance, its inverse and its lower Cholesky factor. The others are None."""

    def __init__(
        self,
        loc: Numbers,
        covariance_matrix: Numbers | None = None,
        precision_matrix: Numbers | None = None,
        scale_tril: Numbers | None = None,
    ) -> None:
        given = [matrix for matrix in (covariance_matrix, precision_matrix, scale_tril) if matrix is not None]
        if len(given) != 1:
            raise located(ArgumentError, "takes exactly one of covariance_matrix, precision_matrix and scale_tril")
        (mean,) = parameters(loc=loc)
        mean, matrix = mean if mean.ndim else mean.unsqueeze(0), as_tensor(given[0], mean.dtype, "the matrix")
        if matrix.ndim < 2:
            raise located(ShapeError, f"the matrix needs at least 2 axes, but it is {matrix.type}")
        matrix = with_shape(matrix, [*matrix.sizes[:-1], matrix.sizes[-2]], "the matrix")
        self.loc, self.dtype = broadcast_tensors([mean, _diagonal(matrix)])[0], mean.dtype
        if precision_matrix is not None:  # Reversing both axes turns the factor of the inverse into a lower one.
            inverse = cholesky(matrix.flip([-2, -1]), upper=True).flip([-2, -1])
            self._factor = _divided(inverse, eye(matrix.shape[-1], dtype=self.dtype))
        else:
            self._factor = matrix if covariance_matrix is None else cholesky(matrix)
        matrix = core.broadcast(matrix, [*self.loc.sizes, matrix.sizes[-1]])
        self.covariance_matrix = None if covariance_matrix is None else matrix
        self.precision_matrix = None if precision_matrix is None else matrix
        self.scale_tril = None if scale_tril is None else matrix
        super().__init__(self.loc.shape[:-1], self.loc.shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand_as(self.loc)

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return self.loc + _for_vectors(matmul, self._factor, standard_normal(self._extend_shape(shape), self.dtype))

    def log_prob(self, value: Numbers) -> Tensor:
        z = _for_vectors(_divided, self._factor, as_tensor(value, self.dtype) - self.loc)
        return -z.square().sum(-1) / 2 - (log(_diagonal(self._factor)) + HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (log(_diagonal(self._factor)) + (HALF_LOG_TWO_PI + 0.5)).expand_as(self.loc).sum(-1)

    def kl_divergence(self, other: MultivariateNormal) -> Tensor:
        ratio = _divided(instance(other, MultivariateNormal, "other")._factor, self._factor)
        gap = _for_vectors(_divided, other._factor, self.loc - other.loc)
        return ((ratio.square().sum(-1) + gap.square() - 1) / 2 - log(_diagonal(ratio))).sum(-1)


class LKJCholesky(Distribution):
    """The lower Cholesky factor of a correlation matrix whose density is proportional to `det ** (concentration - 1)`.

    `sample_method` is "onion" or "cvine". They draw from the same distribution.
    """

    def __init__(self, dim: int = 2, concentration: Numbers = 1.0, sample_method: str = "onion") -> None:
        if instance(dim, int, "dim") < 2:
            raise located(ArgumentError, f"dim must be at least 2, not {dim}")
        if sample_method not in ("onion", "cvine"):
            raise located(ArgumentError, f"sample_method must be 'onion' or 'cvine', not {sample_method!r}")
        (given,) = parameters(concentration=concentration)
        self.concentration = refusing(given, given <= 0, "concentration must be above 0, not {}")
        self.dim, self.sample_method, self.dtype = dim, sample_method, given.dtype
        super().__init__(given.shape, (dim, dim))

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        shape = self._extend_shape(sample_shape)
        weights = double(self.concentration.detach()).unsqueeze(-1) + arange(self.dim - 1, -1, -1, DType.float64) / 2
        factor = self._by_onion(weights, shape) if self.sample_method == "onion" else self._by_vine(weights, shape)
        return core.cast(factor, self.dtype)

    def _by_onion(self, weights: Tensor, shape: Sizes) -> Tensor:
        """Each row is the direction of normal numbers and, on the diagonal, the root of a chi-squared one."""
        diagonal = sqrt(2 * standard_gamma(weights.expand(shape[:-1]))).unsqueeze(-1)
        rows = select(eye(self.dim, dtype=DType.bool), diagonal, standard_normal(shape, DType.float64).tril())
        return rows / rows.norm(axis=-1, keepdim=True)

    def _by_vine(self, weights: Tensor, shape: Sizes) -> Tensor:
        """Each partial correlation takes its share of the length that its row has left."""
        columns = (weights[..., :-1] - 0.5).unsqueeze(-2).expand([*shape[:-1], self.dim - 1])
        partial = (2 * Beta(columns, columns).rsample() - 1).tril(-1)
        left = core.pad_axis(sqrt(1 - partial.square()).cumprod(-1), partial.ndim - 1, 1, self.dim, fill=1)
        return left * (core.pad_axis(partial, partial.ndim - 1, 0, self.dim) + eye(self.dim, dtype=DType.float64))

    def log_prob(self, value: Numbers) -> Tensor:
        concentration, rows = double(self.concentration), self.dim - 1
        powers = 2 * concentration.unsqueeze(-1) + arange(rows - 3, -3, -1, DType.float64)
        centre = concentration + rows / 2
        normalizer = rows / 2 * math.log(math.pi) + multigammaln(centre - 0.5, rows) - rows * lgamma(centre)
        diagonal = _diagonal(as_tensor(value, DType.float64))[..., 1:]
        return core.cast((powers * log(diagonal)).sum(-1) - normalizer, self.dtype)
