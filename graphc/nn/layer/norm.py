"""Normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

from graphc.framework.initializers import Constant
from graphc.framework.parameter import Attr, ParamAttr
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ShapeError, located
from graphc.nn import functional as F
from graphc.nn.functional.support import ANY_FORMAT, one_of
from graphc.nn.layer.activation import activation_named
from graphc.nn.layer.function import DeclaredLayer, alias, named
from graphc.nn.layer.layers import Layer
from graphc.ops.api import as_int
from graphc.tracing.mode import mode
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import Tensor

__all__ = ["BatchNorm", "BatchNorm1D", "BatchNorm2D", "BatchNorm3D", "GroupNorm", "LayerNorm", "LocalResponseNorm"]


class _Norm(Layer):
    def _create_affine(self, size: int, weight_attr: Attr, bias_attr: Attr, dtype: DTypeLike | None) -> None:
        self._weight_attr, self._bias_attr = weight_attr, bias_attr
        self.weight = self.create_parameter([size], weight_attr, dtype, default_initializer=Constant(1))
        self.bias = self.create_parameter([size], bias_attr, dtype, is_bias=True)


class OfRanks(Layer):
    _RANKS: ClassVar[tuple[int, ...]] = (2, 3, 4, 5)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._RANKS:
            raise located(ShapeError, f"{type(self).__name__} takes a rank in {self._RANKS}, not {input.type}")


class _BatchNorm(_Norm, OfRanks):
    _momentum: float
    _epsilon: float
    _data_format: str

    def _create(
        self,
        size: int,
        attrs: tuple[Attr, Attr],
        dtype: DType,
        names: tuple[str | None, str | None] = (None, None),
        averaged: bool = True,
    ) -> None:
        dtype = DType.float32 if dtype.is_half else dtype  # Running averages need the precision.
        self._num_features = size
        self._create_affine(size, *attrs, dtype)
        # As in Paddle, these count among the parameters, though no optimizer trains them.
        self._mean, self._variance = (
            self.create_parameter(
                [size], ParamAttr(name, Constant(start), trainable=False, do_model_average=averaged), dtype
            )
            for start, name in enumerate(names)
        )

    def _normalize(self, x: Tensor, use_global_stats: bool | None) -> Tensor:
        self._check_input_dim(x)
        settings = self.training, self._momentum, self._epsilon, self._data_format, use_global_stats
        return F.batch_norm(x, self._mean, self._variance, self.weight, self.bias, *settings)

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}"


class BatchNorm(_BatchNorm):
    """Batch normalisation of any rank from 2 to 5, followed by the activation named `act`: Paddle's older form."""

    _param_attr, _data_layout = alias("_weight_attr"), alias("_data_format")

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: Attr = None,
        bias_attr: Attr = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__(dtype=dtype)
        if act is not None:
            activation_named(act)
        self._momentum, self._epsilon, self._data_format = momentum, epsilon, data_layout
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics
        self._act, self._is_test, self.training = act, is_test, not is_test
        names = moving_mean_name, moving_variance_name
        self._create(num_channels, (param_attr, bias_attr), as_dtype(dtype), names, do_model_average_for_mean_and_var)

    def forward(self, input: Tensor) -> Tensor:
        out = self._normalize(input, True if self._use_global_stats else False if self._trainable_statistics else None)
        return out if self._act is None else activation_named(self._act)(out)


class _BatchNormBase(_BatchNorm):
    _FORMATS: ClassVar[tuple[str, ...]] = ANY_FORMAT
    _IS_SPARSE: ClassVar[bool] = False

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=mode.default_dtype)
        one_of(data_format, self._FORMATS, "data_format")
        self._momentum, self._epsilon, self._data_format = momentum, epsilon, data_format
        self._use_global_stats, self._name = use_global_stats, name
        names = (None, None) if name is None else (f"{name}_mean", f"{name}_variance")
        self._create(num_features, (weight_attr, bias_attr), mode.default_dtype, names)

    def forward(self, input: Tensor) -> Tensor:
        return named(self._normalize(input, self._use_global_stats), self._name)


class BatchNorm1D(_BatchNormBase):
    """Normalises each channel of [N, C] or [N, C, L]: by the batch while training, else by running statistics."""

    _RANKS, _FORMATS = (2, 3), ("NCL", "NLC", "NC", "NCHW", "NHWC")

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCL",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats, name)


class BatchNorm2D(_BatchNormBase):
    """Normalises each channel of [N, C, H, W]: by the batch while training, else by running statistics."""

    _RANKS, _FORMATS = (4,), ("NCHW", "NHWC")


class BatchNorm3D(_BatchNormBase):
    """Normalises each channel of [N, C, D, H, W]: by the batch while training, else by running statistics."""

    _RANKS, _FORMATS = (5,), ("NCDHW", "NDHWC", "NCHW", "NHWC")

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCDHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats, name)


class LayerNorm(_Norm):
    """Normalises each sample over its last axes, which have `normalized_shape`. The parameters are flat."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: object = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__()
        self._normalized_shape = [as_int(size, "normalized_shape") for size in as_shape(normalized_shape)]
        self._epsilon, self._name = epsilon if eps is None else eps, name
        attrs = elementwise_affine and weight_attr, elementwise_affine and bias and bias_attr
        self._create_affine(math.prod(self._normalized_shape), *attrs, dtype)
        self.to(device)

    def forward(self, input: Tensor) -> Tensor:
        return named(F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon), self._name)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"


class GroupNorm(_Norm):
    """Normalises each sample over each of `num_groups` groups of channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        device: object = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__()
        one_of(data_format, ANY_FORMAT, "data_format")
        self._num_groups, self._num_channels, self._data_format = num_groups, num_channels, data_format
        self._epsilon, self._name = epsilon if eps is None else eps, name
        self._create_affine(num_channels, affine and weight_attr, affine and bias_attr, dtype)
        self.to(device)

    def forward(self, input: Tensor) -> Tensor:
        settings = self._epsilon, self.weight, self.bias, self._data_format
        return named(F.group_norm(input, self._num_groups, *settings), self._name)

    def extra_repr(self) -> str:
        return f"num_groups={self._num_groups}, num_channels={self._num_channels}, epsilon={self._epsilon}"


class LocalResponseNorm(DeclaredLayer, function=F.local_response_norm):
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square of `size` adjacent channels."""

    size: int
    alpha: float = 0.0001
    beta: float = 0.75
    k: float = 1.0
    data_format: str = "NCHW"
    name: str | None = None
