"""Changing the dtype of a whole model."""

from __future__ import annotations

from typing import Any, Self, TypeVar

from graphc.framework.variables import Persistent
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.nn.layer.tree import LayerTree
from graphc.tracing import core
from graphc.tracing.places import require_cpu

Tree = TypeVar("Tree", bound=LayerTree)


class CastableTree(LayerTree):
    """The methods of `Layer` that cast its members in place."""

    def to(
        self,
        device: object = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Cast the floating-point parameters and buffers in place. It is always complete when it returns."""
        if isinstance(device, DType) or (isinstance(device, str) and device in DType.__members__):
            device, dtype = None, device
        require_cpu(device)
        return self if dtype is None else _convert(self, as_dtype(dtype), floats_only=True)

    def astype(self, dtype: DTypeLike) -> Self:
        """Cast all parameters and buffers in place."""
        return _convert(self, as_dtype(dtype), floats_only=False)

    def type(self, dst_type: DTypeLike) -> Self:
        """`astype`."""
        return self.astype(dst_type)

    def cpu(self) -> Self:
        """The layer itself, which is on the CPU."""
        return self

    def double(self) -> Self:
        """Cast to float64."""
        return _convert(self, DType.float64, True)

    def half(self) -> Self:
        """Cast to float16."""
        return _convert(self, DType.float16, True)

    def float(self, excluded_layers: Any = None) -> Self:
        """Cast to float32, leaving out the layers of the classes in `excluded_layers`."""
        return _convert(self, DType.float32, True, excluded_layers)

    def float16(self, excluded_layers: Any = None) -> Self:
        """Cast to float16, leaving out the layers of the classes in `excluded_layers`, by default BatchNorm."""
        return _convert(self, DType.float16, True, _or_batch_norm(excluded_layers))

    def bfloat16(self, excluded_layers: Any = None) -> Self:
        """Cast to bfloat16, leaving out the layers of the classes in `excluded_layers`, by default BatchNorm."""
        return _convert(self, DType.bfloat16, True, _or_batch_norm(excluded_layers))


def _convert(root: Tree, dtype: DType, floats_only: bool, excluded: Any = None) -> Tree:
    kinds = tuple(excluded) if isinstance(excluded, list | tuple) else excluded or ()
    for layer in root.sublayers(include_self=True):
        if isinstance(layer, kinds):
            continue
        layer._dtype = dtype.label
        for name, tensor in (*layer._parameters.items(), *layer._buffers.items()):
            if tensor is None or tensor.dtype is dtype or (floats_only and not tensor.dtype.is_float):
                continue
            if isinstance(tensor, Persistent):
                tensor.convert(dtype)
            else:
                layer._buffers[name] = core.cast(tensor, dtype)
    return root


def _or_batch_norm(excluded_layers: Any) -> Any:
    from graphc.nn.layer.norm import BatchNorm  # That module imports this one.

    return BatchNorm if excluded_layers is None else excluded_layers
