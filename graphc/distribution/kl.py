"""The Kullback-Leibler divergence, by the classes of its two distributions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from graphc.distribution.base import Distribution, ExponentialFamily
from graphc.distribution.choices import Bernoulli, Categorical, ContinuousBernoulli
from graphc.distribution.counts import Binomial, Geometric, Poisson
from graphc.distribution.gamma_family import Beta, Dirichlet, Exponential, Gamma
from graphc.distribution.location_scale import Cauchy, Laplace, LogNormal, Normal, Uniform
from graphc.distribution.multivariate import MultivariateNormal
from graphc.graph.errors import DTypeError, GraphcError, UnsupportedError, located, warn_at_user
from graphc.tracing.tensor import Tensor

Rule = TypeVar("Rule", bound=Callable[..., Any])

_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` under `p`, by the rule for their nearest classes."""
    first, second = type(p).__mro__, type(q).__mro__
    by_first = [_RULES[a, b] for a in first for b in second if (a, b) in _RULES]
    by_second = [_RULES[a, b] for b in second for a in first if (a, b) in _RULES]
    if not by_first:
        raise _no_rule(p, q)
    if by_first[0] is not by_second[0]:
        warn_at_user(f"two rules of kl_divergence suit {type(p).__name__} and {type(q).__name__} equally well")
    return by_first[0](p, q)


def register_kl(cls_p: type[Distribution], cls_q: type[Distribution]) -> Callable[[Rule], Rule]:
    """Make the decorated function of `p` and `q` the rule of `kl_divergence` for these classes and their subclasses."""
    if not (issubclass(cls_p, Distribution) and issubclass(cls_q, Distribution)):
        raise located(DTypeError, f"takes subclasses of Distribution, not {cls_p.__name__} and {cls_q.__name__}")

    def register(rule: Rule) -> Rule:
        _RULES[cls_p, cls_q] = rule
        return rule

    return register


def _no_rule(p: object, q: object) -> GraphcError:
    message = f"there is no rule for {type(p).__name__} and {type(q).__name__}"
    return located(UnsupportedError, message, "hint: add one with register_kl")


@register_kl(ExponentialFamily, ExponentialFamily)
def _by_log_normalizer(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _no_rule(p, q)
    point = q._natural_parameters
    return q._log_normalizer(*point) - p._tangent_at(point)


def _by_method(p: Distribution, q: Distribution) -> Tensor:
    return p.kl_divergence(q)


# fmt: off
for _kind in (
    Bernoulli, Beta, Binomial, Categorical, Cauchy, ContinuousBernoulli, Dirichlet, Exponential, Gamma, Geometric,
    Laplace, LogNormal, MultivariateNormal, Normal, Poisson, Uniform,
):
    _RULES[_kind, _kind] = _by_method
# fmt: on
