"""Layers that normalise one sample, or a weight, by itself."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc.framework.initializers import Constant, Normal
from graphc.framework.parameter import Attr, ParamAttr
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ShapeError, located
from graphc.nn import functional as F
from graphc.nn.functional.norm import spectral_norm
from graphc.nn.functional.support import ANY_FORMAT, one_of
from graphc.nn.layer.function import named
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.norm import OfRanks
from graphc.ops.api import as_axis
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor

__all__ = ["InstanceNorm1D", "InstanceNorm2D", "InstanceNorm3D", "SpectralNorm"]


class _InstanceNormBase(OfRanks):
    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=mode.default_dtype)
        self._num_features, self._epsilon, self._momentum, self._name = num_features, epsilon, momentum, name
        self._data_format = one_of(data_format, ANY_FORMAT, "data_format")
        self._weight_attr, self._bias_attr = weight_attr, bias_attr
        self.scale = self.create_parameter([num_features], weight_attr, default_initializer=Constant(1))
        self.bias = self.create_parameter([num_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        out = F.instance_norm(
            input, None, None, self.scale, self.bias, True, self._momentum, self._epsilon, self._data_format
        )
        return named(out, self._name)

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNormBase):
    """Normalises each channel of each sample of [N, C, L]. It keeps no running statistics."""

    _RANKS = (2, 3)

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, momentum, weight_attr, bias_attr, data_format, name)


class InstanceNorm2D(_InstanceNormBase):
    """Normalises each channel of each sample of [N, C, H, W]. It keeps no running statistics."""

    _RANKS = (4,)


class InstanceNorm3D(_InstanceNormBase):
    """Normalises each channel of each sample of [N, C, D, H, W]. It keeps no running statistics."""

    _RANKS = (5,)

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, momentum, weight_attr, bias_attr, data_format, name)


class SpectralNorm(Layer):
    """Divides a weight by its largest singular value, seen as a matrix whose rows are axis `dim`.

    That is estimated by `power_iters` steps from `weight_u` and `weight_v`. As in Paddle, a call does not change them.
    """

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        if min(weight_shape, default=0) < 1:
            raise located(ShapeError, f"the weight's sizes must be known and positive, not {list(weight_shape)}")
        self._dim, self._power_iters, self._eps = as_axis(dim, len(weight_shape)), power_iters, eps
        self._weight_shape = list(weight_shape)
        rows = weight_shape[self._dim]
        self.weight_u, self.weight_v = (
            self.create_parameter([size], ParamAttr(trainable=False), default_initializer=Normal(0, 1))
            for size in (rows, math.prod(weight_shape) // rows)
        )

    def forward(self, x: Tensor) -> Tensor:
        return spectral_norm(x, self.weight_u, self.weight_v, self._dim, self._power_iters, self._eps)
