"""Functions of a random variable, with their inverses and the determinants of their Jacobians."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from graphc.distribution import constraint, variable
from graphc.distribution.support import Sizes, common_shape, instance
from graphc.distribution.transformed import ChainTransform, Transform, as_list, as_transforms, spread_log_det
from graphc.distribution.transformed import Type as Type
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.nn.functional.activation import log_sigmoid
from graphc.ops.api import as_axis
from graphc.ops.manipulation.joining import stack, unstack
from graphc.ops.math.creation import arange, zeros
from graphc.ops.math.functions import atanh, exp, log, tanh
from graphc.ops.probabilities import sigmoid, softmax
from graphc.ops.special.elementary import logit
from graphc.tracing import core
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "AbsTransform", "AffineTransform", "ChainTransform", "ExpTransform", "IndependentTransform", "PowerTransform",
    "ReshapeTransform", "SigmoidTransform", "SoftmaxTransform", "StackTransform", "StickBreakingTransform",
    "TanhTransform", "Transform",
]
# fmt: on

_VECTORS = variable.Independent(variable.real, 1)
_SHARES = variable.Variable(False, 1, constraint.simplex)


def _broadcast_with(shape: Sizes, *parameters: Tensor) -> Sizes:
    return tuple(common_shape(zeros([]).expand(shape), *parameters))


def _resized(shape: Sizes, change: int) -> Sizes:
    if not shape:
        raise located(ShapeError, "the shape needs at least one axis")
    return (*shape[:-1], shape[-1] + change) if change else shape


class AbsTransform(Transform):
    """`abs(x)`. The inverse and its Jacobian are pairs, for `-y` and for `y`."""

    _type, _codomain = Type.SURJECTION, variable.positive

    def _forward(self, x: Tensor) -> Tensor:
        return abs(x)

    def _inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return -y, y

    def _inverse_log_det_jacobian(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return zeros([], y.dtype), zeros([], y.dtype)


class AffineTransform(Transform):
    """`loc + scale * x`. Its `forward_log_det_jacobian` has the shape of `scale`."""

    _type = Type.BIJECTION

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        self.loc, self.scale = instance(loc, Tensor, "loc"), instance(scale, Tensor, "scale")

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return log(abs(self.scale))

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return _broadcast_with(shape, self.loc, self.scale)

    _inverse_shape = _forward_shape


class ExpTransform(Transform):
    """`exp(x)`."""

    _type, _codomain = Type.BIJECTION, variable.positive

    def _forward(self, x: Tensor) -> Tensor:
        return exp(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return log(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return x


class PowerTransform(Transform):
    """`x ** power`."""

    _type, _codomain = Type.BIJECTION, variable.positive

    def __init__(self, power: Tensor) -> None:
        self.power = instance(power, Tensor, "power")

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return log(abs(self.power * x ** (self.power - 1)))

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return _broadcast_with(shape, self.power)

    _inverse_shape = _forward_shape


class SigmoidTransform(Transform):
    """`sigmoid(x)`."""

    _codomain = variable.Variable(False, 0, constraint.Range(0.0, 1.0))

    def _forward(self, x: Tensor) -> Tensor:
        return sigmoid(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return logit(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return log_sigmoid(x) + log_sigmoid(-x)


class TanhTransform(Transform):
    """`tanh(x)`."""

    _type, _codomain = Type.BIJECTION, variable.Variable(False, 0, constraint.Range(-1.0, 1.0))

    def _forward(self, x: Tensor) -> Tensor:
        return tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return atanh(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return math.log(4) + log_sigmoid(2 * x) + log_sigmoid(-2 * x)


class SoftmaxTransform(Transform):
    """`softmax(x)` along the last axis. It is not injective, and `inverse` is the logarithm."""

    _type, _domain, _codomain = Type.OTHER, _VECTORS, _SHARES

    def _forward(self, x: Tensor) -> Tensor:
        return softmax(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return log(y)

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return _resized(shape, 0)

    _inverse_shape = _forward_shape


class StickBreakingTransform(Transform):
    """From k numbers to k + 1 shares that sum to 1. Each number breaks a part off what the earlier ones have left."""

    _type, _domain, _codomain = Type.BIJECTION, _VECTORS, _SHARES

    @staticmethod
    def _offsets(x: Tensor) -> Tensor:
        """They make zeros give equal shares."""
        return log(arange(x.shape[-1], 0, -1, x.dtype))

    def _log_shares(self, x: Tensor) -> Tensor:
        logits, axis, size = x - self._offsets(x), x.ndim - 1, x.sizes[-1] + 1
        left = core.pad_axis(log_sigmoid(-logits).cumsum(-1), axis, 1, size)
        return left + core.pad_axis(log_sigmoid(logits), axis, 0, size)

    def _forward(self, x: Tensor) -> Tensor:
        return exp(self._log_shares(x))

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1)
        return log(y[..., :-1]) - log(left) + self._offsets(left)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._log_shares(x).sum(-1)

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return _resized(shape, 1)

    def _inverse_shape(self, shape: Sizes) -> Sizes:
        return _resized(shape, -1)


class ReshapeTransform(Transform):
    """Reshape the last axes from `in_event_shape` to `out_event_shape`."""

    _type = Type.BIJECTION

    def __init__(self, in_event_shape: Sizes, out_event_shape: Sizes) -> None:
        self.in_event_shape = tuple(as_list(in_event_shape, "in_event_shape"))
        self.out_event_shape = tuple(as_list(out_event_shape, "out_event_shape"))
        if math.prod(in_event_shape) != math.prod(out_event_shape):
            raise located(ShapeError, f"{in_event_shape} and {out_event_shape} differ in their number of elements")

    @property
    def _domain(self) -> variable.Variable:
        return variable.Independent(variable.real, len(self.in_event_shape))

    @property
    def _codomain(self) -> variable.Variable:
        return variable.Independent(variable.real, len(self.out_event_shape))

    def _forward(self, x: Tensor) -> Tensor:
        return x.reshape([*x.shape[: x.ndim - len(self.in_event_shape)], *self.out_event_shape])

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape([*y.shape[: y.ndim - len(self.out_event_shape)], *self.in_event_shape])

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return zeros(x.shape[: x.ndim - len(self.in_event_shape)], x.dtype)

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return self._without(shape, self.in_event_shape) + self.out_event_shape

    def _inverse_shape(self, shape: Sizes) -> Sizes:
        return self._without(shape, self.out_event_shape) + self.in_event_shape

    @staticmethod
    def _without(shape: Sizes, end: tuple[int, ...]) -> tuple[int, ...]:
        kept = len(shape) - len(end)
        if kept < 0 or tuple(shape[kept:]) != end:
            raise located(ShapeError, f"the shape {list(shape)} does not end in {list(end)}")
        return tuple(shape[:kept])


class IndependentTransform(ChainTransform):
    """`base`, with `reinterpreted_batch_rank` further axes as part of the event. Its Jacobian is summed over them."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        super().__init__([instance(base, Transform, "base")])
        if reinterpreted_batch_rank < 1:
            raise located(ArgumentError, f"reinterpreted_batch_rank must be at least 1, not {reinterpreted_batch_rank}")
        self._base, self._reinterpreted_batch_rank = base, reinterpreted_batch_rank

    def _event_ranks(self) -> list[int]:
        return [rank + self._reinterpreted_batch_rank for rank in super()._event_ranks()]


class StackTransform(Transform):
    """One of the `transforms` for each slice along `axis`."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        self.transforms, self.axis = as_transforms(transforms), instance(axis, int, "axis")
        if not transforms:
            raise located(DTypeError, "transforms must not be empty")

    def _is_injective(self) -> bool:
        return all(transform._is_injective() for transform in self.transforms)

    @property
    def _domain(self) -> variable.Variable:
        return variable.Stack([transform._domain for transform in self.transforms], self.axis)

    @property
    def _codomain(self) -> variable.Variable:
        return variable.Stack([transform._codomain for transform in self.transforms], self.axis)

    def _by_slices(self, x: Tensor, function: Callable[[Transform, Tensor], Tensor]) -> Tensor:
        axis, count = as_axis(self.axis, x.ndim), len(self.transforms)
        if not x.ndim or (isinstance(x.sizes[axis], int) and x.sizes[axis] != count):
            raise located(ShapeError, f"there are {count} transforms for axis {self.axis} of {x.type}")
        return stack([function(*pair) for pair in zip(self.transforms, unstack(x, axis, count), strict=True)], axis)

    def _forward(self, x: Tensor) -> Tensor:
        return self._by_slices(x, lambda transform, part: transform.forward(part))

    def _inverse(self, y: Tensor) -> Tensor:
        return self._by_slices(y, lambda transform, part: transform.inverse(part))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._by_slices(x, spread_log_det)
