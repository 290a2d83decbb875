"""Batch normalisation over the batches of all ranks."""

from __future__ import annotations

from graphc.framework.parameter import Attr
from graphc.nn.functional.sync_norm import sync_batch_norm
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.norm import _BatchNormBase
from graphc.tracing import world
from graphc.tracing.tensor import Tensor

__all__ = ["SyncBatchNorm"]


class SyncBatchNorm(_BatchNormBase):
    """Batch normalisation of any rank from 2 to 5 that trains on the statistics of all ranks' batches together."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, None, name)

    def _normalize(self, x: Tensor, use_global_stats: bool | None) -> Tensor:
        if not self.training or use_global_stats or world.rank_and_size()[1] == 1:
            return super()._normalize(x, use_global_stats)
        self._check_input_dim(x)
        operands = x, self._mean, self._variance, self.weight, self.bias
        return sync_batch_norm(*operands, self._momentum, self._epsilon, self._data_format)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Replace each `BatchNorm1D`, `2D` and `3D` of the tree by a `SyncBatchNorm` with the same parameters."""
        is_of_its_kind = isinstance(layer, _BatchNormBase) and layer._IS_SPARSE == cls._IS_SPARSE
        if is_of_its_kind and not isinstance(layer, cls):
            twin = cls.__new__(cls)
            Layer.__init__(twin)
            vars(twin).update(vars(layer), _full_name=twin.full_name())
            return twin
        converted = {child: cls.convert_sync_batchnorm(child) for child in layer.children()}
        layer._sub_layers.update({name: converted.get(child) for name, child in layer._sub_layers.items()})
        return layer
