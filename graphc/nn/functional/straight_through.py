"""Differentiating as if nothing were rounded, so that the layers before a quantized one can learn."""

from __future__ import annotations

from graphc.tracing.composite import composite
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients


@composite("straight_through")
def straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    """`rounded`, whose gradient goes to `x`."""
    return rounded


@straight_through.vjp
def _straight_through_vjp(grad: Tensor, out: Tensor, x: Tensor, rounded: Tensor) -> Gradients:
    return [grad]
