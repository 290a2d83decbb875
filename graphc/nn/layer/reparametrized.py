"""Hooks that compute a layer's weight from other parameters before each call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

from graphc.framework.initializers import Assign
from graphc.graph.errors import ArgumentError, located
from graphc.nn import functional as F
from graphc.nn.functional.support import along
from graphc.nn.layer.common import Linear
from graphc.nn.layer.conv import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from graphc.nn.layer.layers import Layer
from graphc.ops.api import as_axis
from graphc.ops.linalg import matmul
from graphc.ops.math import assign, sqrt, standard_normal
from graphc.tracing import core
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor

AnyLayer = TypeVar("AnyLayer", bound=Layer)


def _parameter(layer: Layer, name: str) -> Tensor:
    parameter = layer._parameters.get(name)
    if parameter is None:
        raise located(ArgumentError, f"{layer.full_name()} has no parameter {name!r}, or it is normalised already")
    return parameter


def _add_copy(layer: Layer, name: str, value: Tensor) -> None:
    layer.add_parameter(name, layer.create_parameter(value.shape, Assign(core.detach(value)), value.dtype))


def _lengths(x: Tensor, axis: int | None) -> Tensor:
    return sqrt(core.reduce(widen(x) * widen(x), "add", [a for a in range(x.ndim) if a != axis]) + 1e-12)


@dataclass
class _WeightNorm:
    name: str
    axis: int | None

    def __call__(self, layer: Layer, inputs: Any = None) -> None:
        v, g = getattr(layer, f"{self.name}_v"), getattr(layer, f"{self.name}_g")
        scales = along(widen(g) / _lengths(v, self.axis), self.axis or 0, v.ndim)
        setattr(layer, self.name, core.cast(widen(v) * scales, v.dtype))


def weight_norm(layer: AnyLayer, name: str = "weight", dim: int | None = 0) -> AnyLayer:
    """Replace a parameter by `name_g * name_v / norm(name_v)`, where the norm is over all axes but `dim`.

    With a `dim` of None or -1, it is over all of them.
    """
    weight = _parameter(layer, name)
    hook = _WeightNorm(name, None if dim in (None, -1) else as_axis(dim, weight.ndim))
    delattr(layer, name)
    _add_copy(layer, f"{name}_v", weight)
    _add_copy(layer, f"{name}_g", core.cast(_lengths(weight, hook.axis), weight.dtype))
    hook(layer)
    layer.register_forward_pre_hook(hook)
    return layer


def remove_weight_norm(layer: AnyLayer, name: str = "weight") -> AnyLayer:
    """Undo `weight_norm`: the weight becomes one parameter again, with its present value."""
    for key, hook in layer._forward_pre_hooks.items():
        if isinstance(hook.function, _WeightNorm) and hook.function.name == name:
            hook.function(layer)
            weight = getattr(layer, name)
            for suffix in ("", "_v", "_g"):
                delattr(layer, name + suffix)
            _add_copy(layer, name, weight)
            del layer._forward_pre_hooks[key]
            return layer
    raise located(ArgumentError, f"{layer.full_name()} has no weight_norm on {name!r}")


@dataclass
class _SpectralNorm:
    name: str
    axis: int
    steps: int
    epsilon: float

    def as_matrix(self, weight: Tensor) -> Tensor:
        return core.flatten_axes(weight, [axis for axis in range(weight.ndim) if axis != self.axis])

    def unit(self, vector: Tensor) -> Tensor:
        return F.normalize(vector, axis=0, epsilon=self.epsilon)

    def __call__(self, layer: Layer, inputs: Any) -> None:
        weight, u, v = (getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v"))
        matrix = self.as_matrix(weight)
        for _ in range(self.steps if layer.training else 0):
            assign(self.unit(matmul(u, core.detach(matrix))), v)
            assign(self.unit(matmul(core.detach(matrix), v)), u)
        setattr(layer, self.name, weight / matmul(u, matmul(matrix, v)))


def spectral_norm(
    layer: AnyLayer, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> AnyLayer:
    """Replace a parameter by `name_orig` over its largest singular value, as a matrix whose rows are the axis `dim`.

    Each call in training mode refines the singular vectors, the buffers `name_u` and `name_v`. By default `dim` is
    the axis of the outputs.
    """
    weight = _parameter(layer, name)
    if n_power_iterations < 1:
        raise located(ArgumentError, f"n_power_iterations must be positive, not {n_power_iterations}")
    if dim is None:
        dim = int(isinstance(layer, Linear | Conv1DTranspose | Conv2DTranspose | Conv3DTranspose))
    hook = _SpectralNorm(name, as_axis(dim, weight.ndim), n_power_iterations, eps)
    delattr(layer, name)
    setattr(layer, f"{name}_orig", weight)
    setattr(layer, name, weight * 1)
    for part, size in zip("uv", hook.as_matrix(weight).shape, strict=True):
        layer.register_buffer(f"{name}_{part}", hook.unit(standard_normal([size], weight.dtype)))
    layer.register_forward_pre_hook(hook)
    return layer
