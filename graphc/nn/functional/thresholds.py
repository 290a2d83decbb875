"""Activations that cut off or shrink a part of their range."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, located
from graphc.nn.functional.support import as_float
from graphc.ops.api import public
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widened
from graphc.tracing.tensor import Tensor

__all__ = ["hardshrink", "hardtanh", "softshrink", "softsign", "tanhshrink", "thresholded_relu"]


@public(in_place=True)
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0) -> Tensor:
    """`x` clamped into [min, max], with no gradient at either end. Where the two cross, `max` wins."""
    low, high = as_float(min, "min"), as_float(max, "max")
    return _hardtanh(floating(x), low=high if high < low else low, high=high)


@composite("hardtanh")
@widened
def _hardtanh(x: Tensor, *, low: float, high: float) -> Tensor:
    return select(x <= low, low, select(x >= high, high, x))


@public(in_place=True)
def thresholded_relu(x: Tensor, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    """`x` where it exceeds `threshold`, and `value` elsewhere."""
    return _thresholded_relu(floating(x), threshold=as_float(threshold, "threshold"), value=as_float(value, "value"))


@composite("thresholded_relu")
@widened
def _thresholded_relu(x: Tensor, *, threshold: float, value: float) -> Tensor:
    return select(x <= threshold, value, x)


@public(aliases={"lambd": "threshold"})
def hardshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    """0 where `|x|` is at most `threshold`, and `x` elsewhere."""
    return _hardshrink(floating(x), threshold=as_float(threshold, "threshold"))


@composite("hardshrink")
@widened
def _hardshrink(x: Tensor, *, threshold: float) -> Tensor:
    return select(abs(x) <= threshold, 0, x)


@public(aliases={"lambd": "threshold"})
def softshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    """`x` moved towards 0 by `threshold`, and no further than to 0."""
    if as_float(threshold, "threshold") < 0:
        raise located(ArgumentError, f"threshold must be at least 0, not {threshold}")
    return _softshrink(floating(x), threshold=float(threshold))


@composite("softshrink")
@widened
def _softshrink(x: Tensor, *, threshold: float) -> Tensor:
    return select(abs(x) <= threshold, 0, select(x > 0, x - threshold, x + threshold))


@public()
def tanhshrink(x: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return _tanhshrink(floating(x))


@composite("tanhshrink")
@widened
def _tanhshrink(x: Tensor) -> Tensor:
    return x - apply(prim.tanh, x)


@public()
def softsign(x: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    return _softsign(floating(x, or_complex=True))


@composite("softsign")
@widened
def _softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))
