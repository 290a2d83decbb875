"""Activation functions as layers."""

from __future__ import annotations

from collections.abc import Callable

from graphc.framework.initializers import Constant
from graphc.framework.parameter import Attr
from graphc.graph.errors import ArgumentError, located
from graphc.nn import functional as F
from graphc.nn.layer.function import FunctionLayer, named
from graphc.nn.layer.layers import Layer
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor

__all__ = [
    "ELU",
    "GELU",
    "Hardsigmoid",
    "Hardswish",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "PReLU",
    "ReLU",
    "ReLU6",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softplus",
    "Swish",
    "Tanh",
]


class ReLU(FunctionLayer):
    """`max(x, 0)`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.relu, name=name)


class ReLU6(FunctionLayer):
    """`min(max(x, 0), 6)`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.relu6, name=name)


class LeakyReLU(FunctionLayer):
    """`x` where it is positive, else `negative_slope * x`."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(F.leaky_relu, negative_slope=negative_slope, name=name)


class PReLU(Layer):
    """`x` where it is positive, and elsewhere `x` times a learnt slope: one for all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=mode.default_dtype)
        self._data_format, self._name = data_format, name
        self._weight = self.create_parameter([num_parameters], weight_attr, default_initializer=Constant(init))

    def forward(self, x: Tensor) -> Tensor:
        return named(F.prelu(x, self._weight, self._data_format), self._name)

    def extra_repr(self) -> str:
        return f"num_parameters={self._weight.shape[0]}, data_format={self._data_format}"


class ELU(FunctionLayer):
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.elu, alpha=alpha, name=name)


class GELU(FunctionLayer):
    """`x` times the Gaussian distribution function of `x`, or its `approximate` form by tanh."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(F.gelu, approximate=approximate, name=name)


class Silu(FunctionLayer):
    """`x * sigmoid(x)`."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(F.silu, inplace=inplace, name=name)


class Swish(FunctionLayer):
    """`x * sigmoid(x)`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.swish, name=name)


class Hardswish(FunctionLayer):
    """`x * relu6(x + 3) / 6`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.hardswish, name=name)


class Hardsigmoid(FunctionLayer):
    """`relu6(x + 3) / 6`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.hardsigmoid, name=name)


class Sigmoid(FunctionLayer):
    """`1 / (1 + exp(-x))`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.sigmoid, name=name)


class LogSigmoid(FunctionLayer):
    """`log(sigmoid(x))`, without overflow."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.log_sigmoid, name=name)


class Tanh(FunctionLayer):
    """The hyperbolic tangent."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.tanh, name=name)


class Softplus(FunctionLayer):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(F.softplus, beta=beta, threshold=threshold, name=name)


class Softmax(FunctionLayer):
    """Exponentials that sum to 1 along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.softmax, axis=axis, name=name)


class LogSoftmax(FunctionLayer):
    """The logarithm of the softmax along `axis`, without overflow."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.log_softmax, axis=axis, name=name)


def activation_named(name: str) -> Callable[[Tensor], Tensor]:
    """The function of `nn.functional` that an `act=` or `activation=` argument names."""
    if name not in F.__all__:
        raise located(ArgumentError, f"the activation {name!r} is not a function of nn.functional")
    function: Callable[[Tensor], Tensor] = getattr(F, name)
    return function
