"""Probability distributions, their transforms and their divergences."""

# ruff: noqa: F403

from graphc.distribution import constraint, transform, variable  # noqa: F401
from graphc.distribution.base import Distribution, ExponentialFamily, Independent
from graphc.distribution.choices import Bernoulli, Categorical, ContinuousBernoulli
from graphc.distribution.counts import Binomial, Geometric, Multinomial, Poisson
from graphc.distribution.gamma_family import Beta, Chi2, Dirichlet, Exponential, Gamma
from graphc.distribution.kl import kl_divergence, register_kl
from graphc.distribution.location_scale import Cauchy, Gumbel, Laplace, LogNormal, Normal, StudentT, Uniform
from graphc.distribution.multivariate import LKJCholesky, MultivariateNormal
from graphc.distribution.transform import *
from graphc.distribution.transformed import TransformedDistribution

# fmt: off
__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "ContinuousBernoulli", "Dirichlet",
    "Distribution", "Exponential", "ExponentialFamily", "Gamma", "Geometric", "Gumbel", "Independent", "LKJCholesky",
    "Laplace", "LogNormal", "Multinomial", "MultivariateNormal", "Normal", "Poisson", "StudentT",
    "TransformedDistribution", "Uniform", "kl_divergence", "register_kl",
]
# fmt: on
__all__ += transform.__all__
