"""What parameters start as."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphc.framework.buffers import recipe_for
from graphc.framework.inverse_erf import inverse_erf, single_precision_inverse_erf
from graphc.framework.variables import Persistent
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.ops.math import standard_normal, uniform
from graphc.tracing import core, random_arrays
from graphc.tracing.arithmetic import maximum, minimum
from graphc.tracing.bind import rebind
from graphc.tracing.mode import using
from graphc.tracing.random_arrays import in_pieces, is_drawn_in_numpy
from graphc.tracing.random_bits import next_key
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

Sizes = tuple[int, ...]


class Initializer:
    """The base of the initializers. A subclass defines `sample`."""

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        """A tensor for a parameter to start as."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(shape, dtype)")

    def __call__(self, param: Tensor, block: object = None) -> None:
        """Initialise `param` again: now, or in static mode when its startup Program runs."""
        if block is not None:
            raise located(UnsupportedError, "block is not supported: a parameter knows its startup Program")
        shape, dtype = tuple(param.shape), param.dtype
        if isinstance(param, Persistent):
            param.restart_as(lambda: self.sample(shape, dtype))
        else:
            with using(grad_enabled=False):
                rebind(param, self.sample(shape, dtype))


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: float = 0.0) -> None:
        if value is None:
            raise located(ArgumentError, "Constant needs a value, not None")
        self._value = value

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        return core.full(shape, self._value, dtype)


class Assign(Initializer):
    """The elements of an array, a list or a tensor."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        if not isinstance(value, np.ndarray | list | tuple | Tensor):
            raise located(DTypeError, f"Assign takes an array, a list or a Tensor, not {type(value).__name__}")
        given = value if isinstance(value, Tensor) else Tensor(EagerValue(np.asarray(value)))
        self._shape, self._recipe = given.shape, recipe_for(given)

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        # Axes of size 1 cannot reorder the elements, and a flat list has no order of its own to lose.
        if [n for n in self._shape if n != 1] not in ([n for n in shape if n != 1], [math.prod(shape)]):
            raise located(ShapeError, f"Assign holds {self._shape} elements for the shape {list(shape)}")
        return core.reshape(core.cast(self._recipe(), dtype), shape)


def _inexact(dtype: DType) -> DType:
    if not dtype.is_inexact:
        raise located(DTypeError, f"a {dtype.name} parameter cannot start at random; give it Constant or Assign")
    return dtype


def _uniform(shape: Sizes, dtype: DType, low: float, high: float) -> Tensor:
    return uniform(shape, _inexact(dtype), low, high)


def _normal(shape: Sizes, dtype: DType, mean: float, std: float) -> Tensor:
    are_numbers = isinstance(mean, int | float) and isinstance(std, int | float)
    if not (is_drawn_in_numpy(shape) and dtype in (DType.float32, DType.float64) and are_numbers):
        return standard_normal(shape, _inexact(dtype)) * std + mean
    key = next_key().array.item()

    def draw(positions: range) -> Array:
        return random_arrays.standard_normal(key, positions, dtype) * float(std) + float(mean)

    return core.constant(in_pieces(shape, dtype, draw))


class Uniform(Initializer):
    """Uniform in [low, high)."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if high < low:
            raise located(ArgumentError, f"Uniform: high={high} is below low={low}")
        self._low, self._high = low, high

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        return _uniform(shape, dtype, self._low, self._high)


class Normal(Initializer):
    """Gaussian."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std_dev = mean, std

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        return _normal(shape, dtype, self._mean, self._std_dev)


class TruncatedNormal(Initializer):
    """Gaussian, restricted to the values in [a, b]."""

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, name: str | None = None
    ) -> None:
        if std <= 0 or b < a:
            raise located(ArgumentError, f"TruncatedNormal needs std > 0 and a <= b, not std={std}, a={a}, b={b}")
        self._mean, self._std_dev, self._a, self._b = mean, std, a, b

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        scale, limit = self._std_dev * math.sqrt(2), 1 - 2.0**-50
        low, high = (min(max(math.erf((end - self._mean) / scale), -limit), limit) for end in (self._a, self._b))
        _inexact(dtype)
        if not is_drawn_in_numpy(shape):
            levels = _uniform(shape, DType.float64, low, high)
            return core.cast(minimum(maximum(inverse_erf(levels) * scale + self._mean, self._a), self._b), dtype)
        key, bounds = next_key().array.item(), (np.array(low), np.array(high))
        is_double = dtype.real is DType.float64

        def draw(positions: range) -> Array:
            levels = random_arrays.uniform(key, positions, *bounds, DType.float64)
            drawn = inverse_erf(core.constant(levels)).array if is_double else single_precision_inverse_erf(levels)
            return np.clip(drawn * float(scale) + float(self._mean), float(self._a), float(self._b))

        return core.constant(in_pieces(shape, dtype, draw))


def _fans(shape: Sizes) -> tuple[int, int]:
    """The inputs and outputs of one unit: a matrix is [in, out], and a convolution's weight [out, in, *kernel]."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    return shape[1] * math.prod(shape[2:]), shape[0] * math.prod(shape[2:])


class _Scaled(Initializer):
    """Centred on zero, with a deviation that follows from the parameter's shape."""

    _is_uniform = False

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        std = self._deviation(*_fans(shape)) if math.prod(shape) else 0.0
        bound = std * math.sqrt(3)
        return _uniform(shape, dtype, -bound, bound) if self._is_uniform else _normal(shape, dtype, 0, std)


class _Xavier(_Scaled):
    def __init__(
        self, fan_in: float | None = None, fan_out: float | None = None, gain: float = 1.0, name: str | None = None
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain * math.sqrt(2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out)))


class XavierNormal(_Xavier):
    """Gaussian with the deviation `gain * sqrt(2 / (fan_in + fan_out))`."""


class XavierUniform(_Xavier):
    """Uniform within `gain * sqrt(6 / (fan_in + fan_out))` of zero."""

    _is_uniform = True


class _Kaiming(_Scaled):
    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu", mode: str = "fan_in"
    ) -> None:
        if mode not in ("fan_in", "fan_out") or (mode == "fan_out" and fan_in is not None):
            raise located(ArgumentError, f"mode must be 'fan_in', or 'fan_out' with no fan_in given, not {mode!r}")
        self._fan_in, self._mode, self._gain = fan_in, mode, calculate_gain(nonlinearity, negative_slope)

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain / math.sqrt(self._fan_in or (fan_in if self._mode == "fan_in" else fan_out))


class KaimingNormal(_Kaiming):
    """Gaussian with the deviation `gain / sqrt(fan)`, where the gain suits `nonlinearity`."""


class KaimingUniform(_Kaiming):
    """Uniform within `gain * sqrt(3 / fan)` of zero, where the gain suits `nonlinearity`."""

    _is_uniform = True


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for this function. `param` is leaky_relu's slope."""
    linear = ["linear", "sigmoid", *(f"conv{n}d{kind}" for n in (1, 2, 3) for kind in ("", "_transpose"))]
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 0.75}
    if nonlinearity not in (*gains, *linear):
        raise located(ArgumentError, f"there is no gain for {nonlinearity!r}; choose from {[*gains, *linear]}")
    return gains.get(nonlinearity, 1.0)
