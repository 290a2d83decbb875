"""What the layers that are functions share."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.framework.initializers import Initializer
from graphc.framework.parameter import Attr, new_parameter
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import product
from graphc.nn.layer.activation import activation_named
from graphc.tracing.precision import floating
from graphc.tracing.tensor import Tensor
from graphc.utils import unique_name


class Owner:
    """Makes one layer's parameters under Paddle's names: `conv2d_0.w_0`, or with a `name`, `name.w_0`."""

    def __init__(self, kind: str, name: str | None, dtype: DType) -> None:
        self.name, self.dtype = name or unique_name.generate(kind), dtype

    def weight(self, shape: Sequence[int], attr: Attr, default: Initializer | None = None) -> Tensor:
        if attr is False:
            raise located(ArgumentError, "this layer needs its weight, so the weight's attribute cannot be False")
        weight: Tensor = new_parameter(self.name, shape, self.dtype, attr, False, default)
        return weight

    def bias(self, shape: Sequence[int], attr: Attr) -> Tensor | None:
        return None if attr is False else new_parameter(self.name, shape, self.dtype, attr, True, None)


def float_input(x: object, least_rank: int = 0) -> Tensor:
    if not isinstance(x, Tensor):
        raise located(DTypeError, f"the input must be a Tensor, not {type(x).__name__}")
    if floating(x, "the input").ndim < least_rank:
        raise located(ShapeError, f"the input must have a rank of at least {least_rank}, but it is {x.type}")
    return x


def known_size(x: Tensor, *axes: int) -> int:
    """The product of these sizes, which a parameter's shape depends on."""
    size = product(x.sizes[axis] for axis in axes)
    if not isinstance(size, int):
        raise located(ShapeError, f"the sizes of {x.type} must be known on the axes {list(axes)}")
    return size


def channels_of(x: Tensor, data_format: str) -> int:
    return known_size(x, 1 if data_format[1:2] == "C" else x.ndim - 1)


def activated(x: Tensor, act: str | None) -> Tensor:
    return x if act is None else activation_named(act)(x)
