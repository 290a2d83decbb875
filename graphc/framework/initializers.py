"""What parameters start as."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from graphc.framework.buffers import recipe_for
from graphc.framework.variables import Persistent
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.ops.linalg.decompositions import qr
from graphc.ops.manipulation import diagonal
from graphc.ops.math import standard_normal, uniform
from graphc.ops.special.inverse_erf import erfinv, erfinv_of_array
from graphc.tracing import core, random_arrays
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import rebind
from graphc.tracing.mode import using
from graphc.tracing.precision import working_dtype
from graphc.tracing.random_arrays import in_pieces, is_drawn_in_numpy
from graphc.tracing.random_bits import next_key
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

Sizes = tuple[int, ...]


class Initializer:
    """The base of the initializers. A subclass defines `sample`, or else `forward` or `__call__`."""

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        """A tensor for a parameter to start as."""
        raise NotImplementedError(f"{type(self).__name__} must define sample(shape, dtype) or forward(param, block)")

    def forward(self, param: Tensor, block: object = None) -> Any:
        """Initialise `param` again: now, or in static mode when its startup Program runs, whatever `block` is."""
        initial = functools.partial(self.sample, tuple(param.shape), param.dtype)
        if isinstance(param, Persistent):
            param.restart_as(initial)
        else:
            with using(grad_enabled=False):
                rebind(param, initial())

    def __call__(self, param: Tensor, block: object = None) -> Any:
        return self.forward(param, block)

    def _compute_fans(self, var: Tensor) -> tuple[int, int]:
        return _fans(tuple(var.shape))


def first_value(initializer: Initializer, shape: Sizes, dtype: DType) -> Tensor:
    """What a new parameter starts as. One of Paddle's subclasses fills a tensor, or returns one."""
    kind = type(initializer)
    if kind.forward is Initializer.forward and kind.__call__ is Initializer.__call__:
        return initializer.sample(shape, dtype)
    draft = core.full(shape, 0, dtype)
    returned = initializer(draft, None)
    return core.cast(returned if isinstance(returned, Tensor) else draft, dtype)


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: float = 0.0) -> None:
        if value is None:
            raise located(ArgumentError, "Constant needs a value, not None")
        self._value = value

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        return core.full(shape, self._value, dtype)


class Assign(Initializer):
    """The elements of an array, a list or a tensor. A new parameter takes its shape too."""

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
        raise located(DTypeError, f"a {dtype.label} parameter cannot start at random; give it Constant or Assign")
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
            return core.cast(minimum(maximum(erfinv(levels) * scale + self._mean, self._a), self._b), dtype)
        key, bounds = next_key().array.item(), (np.array(low), np.array(high))

        def draw(positions: range) -> Array:
            levels = random_arrays.uniform(key, positions, *bounds, DType.float64)
            drawn = erfinv_of_array(levels, dtype.real)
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


class Orthogonal(Initializer):
    """`gain` times a random matrix of `shape[0]` rows, whose rows or columns, whichever are fewer, are orthonormal."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        if len(shape) < 2:
            raise located(ShapeError, f"Orthogonal needs at least two axes, not the shape {list(shape)}")
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = qr(_normal((max(rows, columns), min(rows, columns)), working_dtype(dtype), 0, 1))
        q = select(diagonal(r) < 0, -q, q) * self._gain  # The factorisation's own signs are not evenly spread.
        return core.cast(core.reshape(core.transpose(q, [1, 0]) if rows < columns else q, shape), dtype)


class Dirac(Initializer):
    """The weight of a convolution in which each of `groups` groups passes its first input channels through."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        if not isinstance(groups, int) or groups < 1:
            raise located(ArgumentError, f"groups must be a positive integer, not {groups!r}")
        self._groups = groups

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        if not 3 <= len(shape) <= 5 or shape[0] % self._groups:
            raise located(ShapeError, f"{list(shape)} is not the weight of a convolution in {self._groups} groups")
        chosen = core.positions(shape, 0) % (shape[0] // self._groups) == core.positions(shape, 1)
        for axis in range(2, len(shape)):
            chosen = chosen & (core.positions(shape, axis) == shape[axis] // 2)
        return core.cast(chosen, dtype)


class Bilinear(Initializer):
    """Paddle's tent-shaped kernel, for a transposed convolution that upsamples."""

    def sample(self, shape: Sizes, dtype: DType) -> Tensor:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise located(ShapeError, f"Bilinear needs a shape [out, in, size, size], not {list(shape)}")
        size, half = shape[3], math.ceil(shape[3] / 2)
        centre = half - (1 + half % 2) / 2
        x, y = (core.cast(core.positions(shape, axis), DType.float64) for axis in (3, 2))
        y = y + x / size  # As in Paddle, which does not round the row down.
        return core.broadcast(core.cast((1 - abs(x - centre) / half) * (1 - abs(y - centre) / half), dtype), shape)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for this function. `param` is leaky_relu's slope."""
    convolutions = ("conv{}d", "conv{}d_transpose", "conv_transpose{}d")
    linear = ["linear", "sigmoid", *(kind.format(n) for kind in convolutions for n in (1, 2, 3))]
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2)), "selu": 0.75}
    if nonlinearity not in (*gains, *linear):
        raise located(ArgumentError, f"there is no gain for {nonlinearity!r}; choose from {[*gains, *linear]}")
    return gains.get(nonlinearity, 1.0)
