"""Activations."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, DivisionByZeroError, ShapeError, located
from graphc.nn.functional.support import along, as_float, channel_axis, one_of, shaped
from graphc.ops.api import public
from graphc.ops.probabilities import sigmoid
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import apply, rebind
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widened
from graphc.tracing.random_bits import next_key, random_unit
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

__all__ = [
    "celu",
    "elu",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "log_sigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "rrelu",
    "selu",
    "silu",
    "softplus",
    "swish",
]

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@public(in_place=True)
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`. NaN stays NaN."""
    return _relu(floating(x))


@composite("relu")
def _relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@_relu.vjp
def _relu_vjp(grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    return [select(out > 0, grad, 0)]  # The next layer keeps `out` anyway, so `x` need never be stored.


def _clamp(x: Tensor, high: float) -> Tensor:
    """Clamp into [0, high], with no gradient at either end."""
    return select(x <= 0, 0, select(x >= high, high, x))


@public()
def relu6(x: Tensor) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return _relu6(floating(x))


@composite("relu6")
def _relu6(x: Tensor) -> Tensor:
    return _clamp(x, 6)


@public(in_place=True)
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return _leaky_relu(floating(x), slope=as_float(negative_slope, "negative_slope"))


@composite("leaky_relu")
@widened
def _leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    return select(x < 0, x * slope, x)


@public()
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW") -> Tensor:
    """`x` where it is positive, and `weight * x` elsewhere. `weight` has one slope, or one for each channel."""
    if floating(weight, "weight").ndim > 1:
        raise located(ShapeError, f"weight must have rank 0 or 1, but it is {weight.type}")
    if weight.count == 1:
        return with_slope(floating(x), core.reshape(weight, ()))
    axis = channel_axis(x, data_format)
    return with_slope(x, along(shaped(weight, [x.sizes[axis]], "weight"), axis, x.ndim))


@composite("prelu")
@widened
def with_slope(x: Tensor, slope: Tensor) -> Tensor:
    return select(x > 0, x, x * core.cast(slope, x.dtype))


@public()
def rrelu(x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True) -> Tensor:
    """`leaky_relu` whose slope is drawn from [lower, upper] for each element, or outside training is their mean."""
    if not 0 <= as_float(lower, "lower") <= as_float(upper, "upper") <= 1:
        raise located(ArgumentError, f"the slopes need 0 <= lower <= upper <= 1, not {lower} and {upper}")
    if not training:
        return leaky_relu(x, (lower + upper) / 2)
    return _rrelu(floating(x), next_key(), lower=float(lower), upper=float(upper), training=True)


@composite("rrelu")
@widened
def _rrelu(x: Tensor, key: Tensor, *, lower: float, upper: float, training: bool) -> Tensor:
    share = random_unit(key, shape=x.sizes, dtype=x.dtype) if training else 0.5
    return select(x < 0, x * (lower + (upper - lower) * share), x)


@public(in_place=True)
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _elu(floating(x), alpha=as_float(alpha, "alpha"))


@composite("elu")
@widened
def _elu(x: Tensor, *, alpha: float) -> Tensor:
    # The inner select keeps an overflow on the unused side out of the gradient.
    return select(x > 0, x, alpha * apply(prim.expm1, select(x > 0, 0, x)))


@public()
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if as_float(alpha, "alpha") == 0:
        raise located(DivisionByZeroError, "alpha must not be zero")
    return _celu(floating(x), alpha=float(alpha))


@composite("celu")
@widened
def _celu(x: Tensor, *, alpha: float) -> Tensor:
    return select(x > 0, x, alpha * apply(prim.expm1, select(x > 0, 0, x) / alpha))


@public()
def selu(x: Tensor, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA) -> Tensor:
    """`scale * elu(x, alpha)`. With the defaults, it keeps a mean of 0 and a variance of 1."""
    if as_float(scale, "scale") <= 1 or as_float(alpha, "alpha") < 0:
        raise located(ArgumentError, f"scale must be above 1 and alpha at least 0, not {scale} and {alpha}")
    return _selu(floating(x), scale=float(scale), alpha=float(alpha))


@composite("selu")
@widened
def _selu(x: Tensor, *, scale: float, alpha: float) -> Tensor:
    return scale * _elu(x, alpha=alpha)


@public()
def hardsigmoid(x: Tensor, slope: float = 0.1666667, offset: float = 0.5) -> Tensor:
    """`slope * x + offset`, clamped into [0, 1]."""
    return _hardsigmoid(floating(x), slope=as_float(slope, "slope"), offset=as_float(offset, "offset"))


@composite("hardsigmoid")
@widened
def _hardsigmoid(x: Tensor, *, slope: float, offset: float) -> Tensor:
    return _clamp(x * slope + offset, 1)


@public()
def hardswish(x: Tensor) -> Tensor:
    """`x * relu6(x + 3) / 6`."""
    return _hardswish(floating(x))


@composite("hardswish")
@widened
def _hardswish(x: Tensor) -> Tensor:
    return x * (_clamp(x + 3, 6) / 6)


@public()
def silu(x: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`. With `inplace`, `x` itself becomes the result."""
    result = _silu(floating(x, or_complex=True))
    return rebind(x, result) if inplace else result


@public()
def swish(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`, the same as `silu`."""
    return silu(x)


@composite("silu")
@widened
def _silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@_silu.vjp
@widened
def _silu_vjp(grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    gate = sigmoid(x)
    return [grad * core.conj(gate * (1 + x * (1 - gate)))]


@public(synonyms=["logsigmoid"])
def log_sigmoid(x: Tensor) -> Tensor:
    """`log(sigmoid(x))`, accurate for arguments of any size."""
    return _log_sigmoid(floating(x, or_complex=True))


@composite("log_sigmoid")
@widened
def _log_sigmoid(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return -apply(prim.log1p, apply(prim.exp, -x))
    return minimum(x, 0) - apply(prim.log1p, apply(prim.exp, -abs(x)))


@_log_sigmoid.vjp
@widened
def _log_sigmoid_vjp(grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    return [grad * core.conj(sigmoid(-x))]


@public()
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` exceeds `threshold`."""
    return _softplus(
        floating(x, or_complex=True), beta=as_float(beta, "beta"), threshold=as_float(threshold, "threshold")
    )


@composite("softplus")
@widened
def _softplus(x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return select(core.cast(x * beta, x.dtype.real) > threshold, x, _log_sigmoid(-(x * beta)) / -beta)


@_softplus.vjp
@widened
def _softplus_vjp(grad: Tensor, out: Tensor, x: Tensor, *, beta: float, threshold: float) -> Gradients:
    return [select(core.cast(x * beta, x.dtype.real) > threshold, grad, grad * core.conj(sigmoid(x * beta)))]


@public()
def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _mish(floating(x))


@composite("mish")
@widened
def _mish(x: Tensor) -> Tensor:
    _, n = _mish_terms(x)
    return x * (n / (n + 2))


def _mish_terms(x: Tensor) -> tuple[Tensor, Tensor]:
    """`exp(x)`, and the `n` for which `tanh(softplus(x))` is `n / (n + 2)`. Beyond 20 that is 1 in any dtype."""
    e = apply(prim.exp, minimum(x, 20))
    return e, e * (e + 2)


@_mish.vjp
@widened
def _mish_vjp(grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    e, n = _mish_terms(x)
    slope = select(x < 20, 4 * e * (e + 1) / (n + 2) / (n + 2), 0)
    return [grad * (n / (n + 2) + x * slope)]


@public()
def gelu(x: Tensor, approximate: bool | str = False) -> Tensor:
    """`x` times the standard normal CDF at `x`. With `approximate` (True or "tanh"), a tanh stands in for the CDF."""
    if isinstance(approximate, str):
        approximate = one_of(approximate, ("none", "tanh"), "approximate") == "tanh"
    return _gelu(floating(x), approximate=bool(approximate))


def _normal_cdf(x: Tensor, approximate: bool) -> Tensor:
    if approximate:
        return 0.5 + 0.5 * apply(prim.tanh, x * (_GELU_SLOPE + _GELU_SLOPE * _GELU_CUBIC * (x * x)))
    return 0.5 + 0.5 * apply(prim.erf, x * math.sqrt(0.5))


@composite("gelu")
@widened
def _gelu(x: Tensor, *, approximate: bool) -> Tensor:
    return x * _normal_cdf(x, approximate)


@_gelu.vjp
@widened
def _gelu_vjp(grad: Tensor, out: Tensor, x: Tensor, *, approximate: bool) -> Gradients:
    cdf = _normal_cdf(x, approximate)
    if approximate:
        square = minimum(x * x, 1e4)  # Far out the other factor is 0, which an overflow would turn into NaN.
        density = cdf * (1 - cdf) * (2 * _GELU_SLOPE + 6 * _GELU_SLOPE * _GELU_CUBIC * square)
    else:
        density = apply(prim.exp, -0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return [grad * (cdf + x * density)]


saves(_relu, results=True)
saves(_silu, _log_sigmoid, _softplus, _gelu, operands=[0])
