"""Linear, Embedding, the dropouts, the distances and the layers that reshape."""

from __future__ import annotations

from typing import Any

from graphc.framework.initializers import Assign
from graphc.framework.parameter import Attr
from graphc.framework.variables import Parameter
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.nn import functional as F
from graphc.nn.layer.function import DeclaredLayer, alias, named
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.tree import with_aliases
from graphc.ops.manipulation import unflatten
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.mode import get_default_dtype, mode
from graphc.tracing.tensor import Tensor

__all__ = [
    "AlphaDropout",
    "Bilinear",
    "CosineSimilarity",
    "Dropout",
    "Dropout2D",
    "Dropout3D",
    "Embedding",
    "FeatureAlphaDropout",
    "Flatten",
    "Identity",
    "Linear",
    "PairwiseDistance",
    "Unflatten",
]


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    """`input @ weight + bias`, where `weight` is [in_features, out_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name

    def forward(self, input: Tensor) -> Tensor:
        return named(F.linear(input, self.weight, self.bias), self.name)

    def extra_repr(self) -> str:
        return f"in_features={self.weight.shape[0]}, out_features={self.weight.shape[1]}, dtype={self._dtype}"


class Bilinear(Layer):
    """`x1[n] @ weight[k] @ x2[n] + bias[0, k]`, where `weight` is [out_features, in1_features, in2_features]."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)
        self._in1_features, self._in2_features, self._out_features = in1_features, in2_features, out_features
        self._weight_attr, self._bias_attr, self._name = weight_attr, bias_attr, name

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return named(F.bilinear(x1, x2, self.weight, self.bias), self._name)

    def extra_repr(self) -> str:
        return "out_features={}, in1_features={}, in2_features={}".format(*self.weight.shape)


class Embedding(Layer):
    """A table of `num_embeddings` rows, looked up by id.

    `padding_idx` embeds to zeros and is not trained. Rows that are looked up are first shrunk to `max_norm`. With
    `sparse`, the gradient holds only the rows that were used.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: object = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or get_default_dtype())
        if num_embeddings <= 0 or embedding_dim <= 0:
            raise located(ShapeError, f"an Embedding's sizes must be positive, not [{num_embeddings}, {embedding_dim}]")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise located(ArgumentError, f"padding_idx={padding_idx} is out of range for {num_embeddings} rows")
        self._num_embeddings, self._embedding_dim, self._padding_idx = num_embeddings, embedding_dim, padding_idx
        self._max_norm, self._norm_type, self._scale_grad_by_freq = max_norm, norm_type, scale_grad_by_freq
        self._sparse, self._weight_attr, self._name = sparse, weight_attr, name
        self._size = [num_embeddings, embedding_dim]
        given = None if _weight is None else Assign(_weight)
        dtype = dtype or (None if _weight is None else _weight.dtype)
        if isinstance(_weight, Parameter) and _weight.shape == self._size:
            self.weight: Any = _weight
        else:
            self.weight = self.create_parameter(self._size, weight_attr, dtype, False, given, device)
        if _freeze:
            self.weight.stop_gradient = True
        if padding_idx is not None and _weight is None and not mode.static:
            row = padding_idx % num_embeddings
            self.weight.restart_as(lambda: select(core.positions(self.weight.sizes, 0) == row, 0, self.weight))

    padding_idx = alias("_padding_idx")

    @with_aliases(input="x")
    def forward(self, x: Tensor) -> Tensor:
        settings = self._padding_idx, self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq
        return named(F.embedding(x, self.weight, *settings), self._name)

    def extra_repr(self) -> str:
        padding = "" if self._padding_idx is None else f", padding_idx={self._padding_idx}"
        return f"{self._num_embeddings}, {self._embedding_dim}{padding}, sparse={self._sparse}"


class Flatten(Layer):
    """Merges the axes from `start_axis` to `stop_axis`, both included."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_axis, self.stop_axis)


class Unflatten(DeclaredLayer, function=unflatten):
    """Splits `axis` into axes of `shape`, in which one size may be -1."""

    axis: int
    shape: Any
    name: str | None = None


class _Dropout(DeclaredLayer):
    p: float = 0.5

    def forward(self, input: Tensor) -> Tensor:
        return self._apply(input, training=self.training)


class Dropout(_Dropout, function=F.dropout):
    """While training, zeroes each element with probability `p`, or with `axis` whole slices."""

    inplace: bool = False
    axis: Any = None
    mode: str = "upscale_in_train"
    name: str | None = None


class Dropout2D(_Dropout, function=F.dropout2d):
    """While training, zeroes each channel of each image with probability `p`."""

    data_format: str = "NCHW"
    name: str | None = None


class Dropout3D(_Dropout, function=F.dropout3d):
    """While training, zeroes each channel of each volume with probability `p`."""

    data_format: str = "NCDHW"
    name: str | None = None


class AlphaDropout(_Dropout, function=F.alpha_dropout):
    """The dropout for `SELU`, which keeps a mean of 0 and a variance of 1."""

    name: str | None = None


class FeatureAlphaDropout(_Dropout, function=F.feature_alpha_dropout):
    """`AlphaDropout` of whole channels."""

    name: str | None = None


class CosineSimilarity(DeclaredLayer, function=F.cosine_similarity, private=True, dim="axis"):
    """The cosine of the angle between `x1` and `x2` along `axis`."""

    axis: int = 1
    eps: float = 1e-8

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return self._apply(x1, x2)


class PairwiseDistance(DeclaredLayer, function=F.pairwise_distance, eps="epsilon", norm="p"):
    """The `p`-norm of `x - y + epsilon` along the last axis."""

    p: float = 2.0
    epsilon: float = 1e-6
    keepdim: bool = False
    name: str | None = None

    @with_aliases(x1="x", x2="y")
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self._apply(x, y)
