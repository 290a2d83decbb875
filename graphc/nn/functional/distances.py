"""Lengths of vectors, and the distances and angles between them."""

from __future__ import annotations

from graphc.nn.functional.support import as_float
from graphc.ops.api import as_axis, public
from graphc.ops.linalg import norm
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, promote
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widened
from graphc.tracing.tensor import Tensor

__all__ = ["cosine_similarity", "normalize", "pairwise_distance"]


@public(aliases={"eps": "epsilon"})
def normalize(x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """`x / max(norm(x, p), epsilon)` along `axis`."""
    p, epsilon = as_float(p, "p"), as_float(epsilon, "epsilon")
    return _normalize(floating(x), p=p, axis=as_axis(axis, x.ndim), epsilon=epsilon)


@composite("normalize")
@widened
def _normalize(x: Tensor, *, p: float, axis: int, epsilon: float) -> Tensor:
    return x / maximum(norm(x, p, axis, keepdim=True) if x.ndim else abs(x), epsilon)


@public()
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-08) -> Tensor:
    """`dot(x1, x2) / max(|x1| * |x2|, eps)` along `axis`, after broadcasting."""
    x1, x2 = promote(floating(x1, "x1"), floating(x2, "x2"))
    return _cosine_similarity(x1, x2, axis=as_axis(axis, max(x1.ndim, x2.ndim)), eps=as_float(eps, "eps"))


@composite("cosine_similarity")
@widened
def _cosine_similarity(x1: Tensor, x2: Tensor, *, axis: int, eps: float) -> Tensor:
    shape = (x1 * x2).sizes
    axes = [axis] if shape else []
    first, second = (norm(core.broadcast(x, shape), 2, axis) for x in (x1, x2))
    # Dividing above and below by these constants changes nothing, except that the products cannot overflow.
    left, right = (core.detach(maximum(length, 1)) for length in (first, second))
    products = (x1 / core.insert_axes(left, axes)) * (x2 / core.insert_axes(right, axes))
    return core.reduce(products, "add", axes) / maximum((first / left) * (second / right), eps / left / right)


@public(aliases={"x1": "x", "x2": "y", "eps": "epsilon"})
def pairwise_distance(x: Tensor, y: Tensor, p: float = 2.0, epsilon: float = 1e-06, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x - y + epsilon` along the last axis."""
    x, y = promote(floating(x), floating(y, "y"))
    return _pairwise_distance(x, y, p=as_float(p, "p"), epsilon=as_float(epsilon, "epsilon"), keepdim=bool(keepdim))


@composite("pairwise_distance")
@widened
def _pairwise_distance(x: Tensor, y: Tensor, *, p: float, epsilon: float, keepdim: bool) -> Tensor:
    return norm(x - y + epsilon, p, -1, keepdim=keepdim)
