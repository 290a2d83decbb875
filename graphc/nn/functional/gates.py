"""Activations in which some elements gate or outbid the others along an axis."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.nn.functional.activation import silu
from graphc.nn.functional.maxima import first_max
from graphc.nn.functional.support import as_float, require_rank, shaped, split_axis
from graphc.ops.api import as_axis, as_int, public
from graphc.ops.manipulation.ordering import argmax
from graphc.ops.probabilities import sigmoid, softmax
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import floating, widened
from graphc.tracing.random_bits import next_key, random_unit
from graphc.tracing.tensor import Tensor

__all__ = ["glu", "gumbel_softmax", "maxout", "swiglu"]


def _halves(x: Tensor, axis: int) -> list[Tensor]:
    if not floating(x).ndim:
        raise located(ArgumentError, f"x needs an axis to be cut in halves, but it is {x.type}")
    axis = as_axis(axis, x.ndim)
    return core.unbind(core.move_axes(split_axis(x, axis, 2, "the axis"), [axis], [0]), 0)


@public()
@whole
def glu(x: Tensor, axis: int = -1) -> Tensor:
    """`a * sigmoid(b)`, where `a` and `b` are the halves of `x` along `axis`."""
    return _glu(*_halves(x, axis))


@composite("glu")
@widened
def _glu(x: Tensor, gate: Tensor) -> Tensor:
    return x * sigmoid(gate)


@public()
@whole
def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    """`silu(x) * y`. Without `y`, the two are the halves of `x` along its last axis."""
    return _swiglu(*(_halves(x, -1) if y is None else (floating(x), shaped(floating(y, "y"), x.sizes, "y"))))


@composite("swiglu")
@widened
def _swiglu(gate: Tensor, x: Tensor) -> Tensor:
    return silu(gate) * x


@public()
@whole
def maxout(x: Tensor, groups: int, axis: int = 1) -> Tensor:
    """The maximum of each run of `groups` adjacent channels of images, whose channel axis is 1 or the last."""
    require_rank(floating(x), 4)
    if (axis := as_axis(axis, 4)) not in (1, 3):
        raise located(ArgumentError, f"axis must be 1, 3 or -1, not {axis}")
    if (groups := as_int(groups, "groups")) < 2:
        raise located(ArgumentError, f"groups must be at least 2, not {groups}")
    runs = split_axis(x, axis, groups, "the channels", leading=False)
    return first_max(runs, axes=(axis + 1,))


@public()
def gumbel_softmax(x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Tensor:
    """A differentiable sample from the categorical distribution with the logits `x`, along `axis`.

    It is `softmax((x + noise) / temperature)`. With `hard` the result is one-hot, and has that softmax's gradient.
    """
    if not as_float(temperature, "temperature") > 0:
        raise located(ArgumentError, f"temperature must be positive, not {temperature}")
    axis = as_axis(axis, floating(x).ndim)
    return _gumbel_softmax(x, next_key(), temperature=float(temperature), hard=bool(hard), axis=axis)


@composite("gumbel_softmax")
@widened
def _gumbel_softmax(x: Tensor, key: Tensor, *, temperature: float, hard: bool, axis: int) -> Tensor:
    unit = maximum(random_unit(key, shape=x.sizes, dtype=x.dtype), 2.0**-54 if x.dtype is DType.float64 else 2.0**-25)
    soft = softmax((x - apply(prim.log, -apply(prim.log, unit))) / temperature, axis)
    if not hard or not x.ndim:
        return soft
    chosen = core.positions(x.sizes, axis) == argmax(soft, axis, keepdim=True)
    return core.cast(chosen, x.dtype) + (soft - core.detach(soft))
