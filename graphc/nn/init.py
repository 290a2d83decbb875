"""Initializers as functions that fill a tensor in place, and return it."""

from __future__ import annotations

from graphc.framework import initializers
from graphc.framework.initializers import calculate_gain
from graphc.graph.errors import ShapeError, located
from graphc.ops.math import eye
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]
# fmt: on

_calculate_fan_in_and_fan_out = initializers.Initializer()._compute_fans


def _filled(tensor: Tensor, initializer: initializers.Initializer) -> Tensor:
    initializer(tensor)
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with `val`."""
    return _filled(tensor, initializers.Constant(val))


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with 1."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Make a matrix 1 on its diagonal, and 0 elsewhere."""
    if tensor.ndim != 2:
        raise located(ShapeError, f"the tensor must be a matrix, but it is {tensor.type}")
    return _filled(tensor, initializers.Assign(eye(tensor.shape[0], tensor.shape[1])))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill as `initializer.Uniform(a, b)` does."""
    return _filled(tensor, initializers.Uniform(a, b))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill as `initializer.Normal` does."""
    return _filled(tensor, initializers.Normal(mean, std))


def trunc_normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Tensor:
    """Fill as `initializer.TruncatedNormal` does."""
    return _filled(tensor, initializers.TruncatedNormal(mean, std, a, b))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """Fill as `initializer.XavierUniform` does."""
    return _filled(tensor, initializers.XavierUniform(fan_in, fan_out, gain))


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """Fill as `initializer.XavierNormal` does."""
    return _filled(tensor, initializers.XavierNormal(fan_in, fan_out, gain))


def kaiming_uniform_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Fill as `initializer.KaimingUniform` does, with the negative slope `a`."""
    return _filled(tensor, initializers.KaimingUniform(None, a, nonlinearity, mode))


def kaiming_normal_(tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Tensor:
    """Fill as `initializer.KaimingNormal` does, with the negative slope `a`."""
    return _filled(tensor, initializers.KaimingNormal(None, a, nonlinearity, mode))


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Fill as `initializer.Orthogonal` does."""
    return _filled(tensor, initializers.Orthogonal(gain))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill as `initializer.Dirac` does."""
    return _filled(tensor, initializers.Dirac(groups))
