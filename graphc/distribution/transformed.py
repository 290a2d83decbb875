"""What all transforms have in common, their composition, and their effect on a distribution."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from graphc.distribution import variable
from graphc.distribution.base import Distribution
from graphc.distribution.support import Numbers, Sizes, instance, sum_last
from graphc.graph.errors import DTypeError, ShapeError, UnsupportedError, located
from graphc.ops.math.conversion import to_tensor
from graphc.tracing import core
from graphc.tracing.tensor import Tensor


class Type(enum.Enum):
    """What kind of mapping a transform is."""

    BIJECTION = "bijection"
    INJECTION = "injection"
    SURJECTION = "surjection"
    OTHER = "other"

    @classmethod
    def is_injective(cls, _type: Type) -> bool:
        return _type in (cls.BIJECTION, cls.INJECTION)


def as_list(items: Any, what: str) -> list[Any]:
    if not isinstance(items, list | tuple):
        raise located(DTypeError, f"{what} must be a list or a tuple, not {type(items).__name__}")
    return list(items)


def _event(x: Tensor, space: variable.Variable, what: str) -> Tensor:
    if instance(x, Tensor, what).ndim < space.event_rank:
        raise located(ShapeError, f"{what} needs at least {space.event_rank} axes, but it is {x.type}")
    return x


class Transform:
    """The base class of functions of a random variable.

    A subclass defines `_forward`, `_inverse`, and `_forward_log_det_jacobian` or `_inverse_log_det_jacobian`. If it is
    not elementwise, it also defines `_domain` and `_codomain`, and perhaps `_forward_shape` and `_inverse_shape`.
    """

    _type = Type.INJECTION

    def __call__(self, input: Any) -> Any:
        """Transform a tensor or a distribution. For a transform, give the chain of this one and then that one."""
        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)

    def forward(self, x: Tensor) -> Tensor:
        """The function's value."""
        return self._forward(_event(x, self._domain, "x"))

    def inverse(self, y: Tensor) -> Any:
        """The argument for which the function's value is `y`."""
        return self._inverse(_event(y, self._codomain, "y"))

    def forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        """The logarithm of the factor by which `forward` stretches volumes at `x`."""
        _event(x, self._domain, "x")
        if self._is_injective() and hasattr(self, "_forward_log_det_jacobian"):
            return self._forward_log_det_jacobian(x)  # type: ignore[no-any-return]
        if self._is_injective() and hasattr(self, "_inverse_log_det_jacobian"):
            return -self._inverse_log_det_jacobian(self.forward(x))  # type: ignore[no-any-return]
        raise located(UnsupportedError, f"{type(self).__name__} is not injective, or defines no Jacobian")

    def inverse_log_det_jacobian(self, y: Tensor) -> Any:
        """The logarithm of the factor by which `inverse` stretches volumes at `y`."""
        if hasattr(self, "_inverse_log_det_jacobian"):
            return self._inverse_log_det_jacobian(_event(y, self._codomain, "y"))
        return -self.forward_log_det_jacobian(self.inverse(y))

    def forward_shape(self, shape: Sizes) -> Sizes:
        """The shape of what `forward` gives for this one."""
        as_list(shape, "shape")
        return self._forward_shape(shape)

    def inverse_shape(self, shape: Sizes) -> Sizes:
        """The shape of what `inverse` gives for this one."""
        as_list(shape, "shape")
        return self._inverse_shape(shape)

    def _is_injective(self) -> bool:
        return Type.is_injective(self._type)

    @property
    def _domain(self) -> variable.Variable:
        return variable.real

    @property
    def _codomain(self) -> variable.Variable:
        return variable.real

    def _forward(self, x: Tensor) -> Tensor:
        raise located(UnsupportedError, f"{type(self).__name__} defines no _forward")

    def _inverse(self, y: Tensor) -> Any:
        raise located(UnsupportedError, f"{type(self).__name__} defines no _inverse")

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return shape

    def _inverse_shape(self, shape: Sizes) -> Sizes:
        return shape


def as_transforms(transforms: Sequence[Transform]) -> Sequence[Transform]:
    for transform in as_list(transforms, "transforms"):
        instance(transform, Transform, "each of transforms")
    return transforms


def spread_log_det(transform: Transform, x: Tensor) -> Tensor:
    """`forward_log_det_jacobian` for each event of `x`, even where all have the same."""
    found = transform.forward_log_det_jacobian(x)
    return found + core.full(x.sizes[: x.ndim - transform._domain.event_rank], 0, found.dtype)


def _event_log_det(transform: Transform, x: Tensor, rank: int) -> Tensor:
    """The same for events of `rank` axes."""
    further = rank - transform._domain.event_rank
    return sum_last(spread_log_det(transform, x), further) if further else transform.forward_log_det_jacobian(x)


def _growth(transform: Transform) -> int:
    return transform._codomain.event_rank - transform._domain.event_rank


class ChainTransform(Transform):
    """The `transforms`, one after the other."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = as_transforms(transforms)

    def _is_injective(self) -> bool:
        return all(transform._is_injective() for transform in self.transforms)

    def _event_ranks(self) -> list[int]:
        """Before each transform and after the last: the least that give each all the axes that it needs."""
        ranks = [0]
        for transform in self.transforms:
            missing = max(transform._domain.event_rank - ranks[-1], 0)
            ranks = [rank + missing for rank in [*ranks, ranks[-1] + _growth(transform)]]
        return ranks

    @property
    def _domain(self) -> variable.Variable:
        first = self.transforms[0]._domain if self.transforms else variable.real
        return variable.Independent(first, self._event_ranks()[0] - first.event_rank)

    @property
    def _codomain(self) -> variable.Variable:
        last = self.transforms[-1]._codomain if self.transforms else variable.real
        return variable.Independent(last, self._event_ranks()[-1] - last.event_rank)

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform.forward(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for transform in reversed(self.transforms):
            y = transform.inverse(y)
        return y

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total = core.full((), 0, x.dtype)
        for transform, rank in zip(self.transforms, self._event_ranks()[:-1], strict=True):
            total, x = total + _event_log_det(transform, x, rank), transform.forward(x)
        return total

    def _forward_shape(self, shape: Sizes) -> Sizes:
        for transform in self.transforms:
            shape = transform.forward_shape(shape)
        return shape

    def _inverse_shape(self, shape: Sizes) -> Sizes:
        for transform in reversed(self.transforms):
            shape = transform.inverse_shape(shape)
        return shape


class TransformedDistribution(Distribution):
    """The distribution of samples of `base` that went through the `transforms`."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        self._base, self._transforms = instance(base, Distribution, "base"), transforms
        self._chain = ChainTransform(transforms)
        given, ranks = base.batch_shape + base.event_shape, self._chain._event_ranks()
        if len(given) < ranks[0]:
            raise located(ShapeError, f"the transforms need {ranks[0]} axes, but a sample's shape is {list(given)}")
        shape = self._chain.forward_shape(given)
        split = len(shape) - ranks[-1] - max(len(base.event_shape) - ranks[0], 0)
        super().__init__(shape[:split], shape[split:])

    def sample(self, shape: Sizes = ()) -> Tensor:
        return self._chain.forward(self._base.sample(shape))

    def rsample(self, shape: Sizes = ()) -> Tensor:
        return self._chain.forward(self._base.rsample(shape))

    def log_prob(self, value: Numbers) -> Tensor:
        x, rank = value if isinstance(value, Tensor) else to_tensor(value), len(self._event_shape)
        stretch: Tensor | float = 0.0
        for transform in reversed(self._transforms):
            x, rank = transform.inverse(x), rank - _growth(transform)
            stretch = stretch + _event_log_det(transform, x, rank)
        return sum_last(self._base.log_prob(x), rank - len(self._base.event_shape)) - stretch
