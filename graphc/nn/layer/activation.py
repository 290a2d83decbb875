"""Activation functions as layers."""

from __future__ import annotations

from collections.abc import Callable

from graphc.framework.initializers import Constant
from graphc.framework.parameter import Attr
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.nn import functional as F
from graphc.nn.functional.activation import SELU_ALPHA, SELU_SCALE
from graphc.nn.layer.function import DeclaredLayer, named
from graphc.nn.layer.layers import Layer
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Maxout",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softmax2D",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Swish",
    "Tanh",
    "Tanhshrink",
    "ThresholdedReLU",
]


class ReLU(DeclaredLayer, function=F.relu, private=True):
    """`max(x, 0)`."""

    name: str | None = None


class ReLU6(DeclaredLayer, function=F.relu6, private=True):
    """`min(max(x, 0), 6)`."""

    name: str | None = None


class LeakyReLU(DeclaredLayer, function=F.leaky_relu, private=True):
    """`x` where it is positive, else `negative_slope * x`."""

    negative_slope: float = 0.01
    name: str | None = None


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
        self._num_parameters, self._init, self._weight_attr = num_parameters, init, weight_attr
        self._data_format, self._name = data_format, name
        self._weight = self.create_parameter([num_parameters], weight_attr, default_initializer=Constant(init))

    def forward(self, x: Tensor) -> Tensor:
        return named(F.prelu(x, self._weight, self._data_format), self._name)

    def extra_repr(self) -> str:
        return f"num_parameters={self._weight.shape[0]}, data_format={self._data_format}"


class RReLU(DeclaredLayer, function=F.rrelu, private=True):
    """A leaky ReLU whose slopes are drawn from [lower, upper] while training, and else are their mean."""

    lower: float = 1 / 8
    upper: float = 1 / 3
    name: str | None = None

    def forward(self, x: Tensor) -> Tensor:
        return self._apply(x, training=self.training)


class ELU(DeclaredLayer, function=F.elu, private=True):
    """`x` where it is positive, else `alpha * (exp(x) - 1)`."""

    alpha: float = 1.0
    name: str | None = None


class CELU(DeclaredLayer, function=F.celu, private=True):
    """`x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""

    alpha: float = 1.0
    name: str | None = None


class SELU(DeclaredLayer, function=F.selu, private=True):
    """`scale * elu(x, alpha)`."""

    scale: float = SELU_SCALE
    alpha: float = SELU_ALPHA
    name: str | None = None


class GELU(DeclaredLayer, function=F.gelu, private=True):
    """`x` times the Gaussian distribution function of `x`, or its `approximate` form by tanh."""

    approximate: bool | str = False
    name: str | None = None


class Silu(DeclaredLayer, function=F.silu, private=True):
    """`x * sigmoid(x)`."""

    inplace: bool = False
    name: str | None = None


SiLU = Silu


class Swish(DeclaredLayer, function=F.swish, private=True):
    """`x * sigmoid(x)`."""

    name: str | None = None


class Mish(DeclaredLayer, function=F.mish, private=True):
    """`x * tanh(softplus(x))`."""

    name: str | None = None


class Hardswish(DeclaredLayer, function=F.hardswish, private=True):
    """`x * relu6(x + 3) / 6`."""

    name: str | None = None


class Hardsigmoid(DeclaredLayer, function=F.hardsigmoid):
    """`relu6(x + 3) / 6`."""

    name: str | None = None


class Sigmoid(DeclaredLayer, function=F.sigmoid):
    """`1 / (1 + exp(-x))`."""

    name: str | None = None


class LogSigmoid(DeclaredLayer, function=F.log_sigmoid, private=True):
    """`log(sigmoid(x))`, without overflow."""

    name: str | None = None


class Tanh(DeclaredLayer, function=F.tanh, private=True):
    """The hyperbolic tangent."""

    name: str | None = None


class Hardtanh(DeclaredLayer, function=F.hardtanh, private=True):
    """`x` clamped into [min, max]."""

    min: float = -1.0
    max: float = 1.0
    name: str | None = None


class Softsign(DeclaredLayer, function=F.softsign, private=True):
    """`x / (1 + |x|)`."""

    name: str | None = None


class Tanhshrink(DeclaredLayer, function=F.tanhshrink, private=True):
    """`x - tanh(x)`."""

    name: str | None = None


class Hardshrink(DeclaredLayer, function=F.hardshrink, private=True, lambd="threshold"):
    """0 where `|x|` is at most `threshold`, else `x`."""

    threshold: float = 0.5
    name: str | None = None


class Softshrink(DeclaredLayer, function=F.softshrink, private=True, lambd="threshold"):
    """`x` moved towards 0 by `threshold`, and no further than to 0."""

    threshold: float = 0.5
    name: str | None = None


class ThresholdedReLU(DeclaredLayer, function=F.thresholded_relu, private=True):
    """`x` where it exceeds `threshold`, else `value`."""

    threshold: float = 1.0
    value: float = 0.0
    name: str | None = None


class Softplus(DeclaredLayer, function=F.softplus, private=True):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""

    beta: float = 1
    threshold: float = 20
    name: str | None = None


class GLU(DeclaredLayer, function=F.glu, private=True, dim="axis"):
    """`a * sigmoid(b)`, where `a` and `b` are the halves of `x` along `axis`."""

    axis: int = -1
    name: str | None = None


class Maxout(DeclaredLayer, function=F.maxout, private=True):
    """The maximum of each run of `groups` adjacent channels."""

    groups: int
    axis: int = 1
    name: str | None = None


class Softmax(DeclaredLayer, function=F.softmax, private=True):
    """Exponentials that sum to 1 along `axis`."""

    axis: int = -1
    name: str | None = None


class Softmax2D(DeclaredLayer, function=F.softmax, private=True):
    """The softmax over the channels of [C, H, W] or [N, C, H, W]."""

    name: str | None = None

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise located(ShapeError, f"Softmax2D takes rank 3 or 4, not {x.type}")
        return self._apply(x, axis=-3)


class LogSoftmax(DeclaredLayer, function=F.log_softmax, private=True):
    """The logarithm of the softmax along `axis`, without overflow."""

    axis: int = -1
    name: str | None = None


def activation_named(name: str) -> Callable[[Tensor], Tensor]:
    """The function of `nn.functional` that an `act=` or `activation=` argument names."""
    name = "hardswish" if name == "hard_swish" else name  # Its name in Paddle 1.
    if name not in F.__all__:
        raise located(ArgumentError, f"the activation {name!r} is not a function of nn.functional")
    function: Callable[[Tensor], Tensor] = getattr(F, name)
    return function
