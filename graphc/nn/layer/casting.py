"""Changing the dtype or the device of a whole model."""

from __future__ import annotations

from typing import Any, Self, TypeVar

from graphc.framework.variables import Persistent
from graphc.gpu.cards import Card
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.nn.layer.tree import LayerTree
from graphc.ops.math.devices import moved
from graphc.tracing import core
from graphc.tracing.placement import named_card
from graphc.tracing.places import CUDAPlace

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
        """Move the parameters and buffers, and cast the floating-point ones, in place. Later ops wait for that."""
        if isinstance(device, DType) or (isinstance(device, str) and device in DType.__members__):
            device, dtype = None, device
        if device is not None:
            _move(self, named_card(device))
        return self if dtype is None else _convert(self, as_dtype(dtype), floats_only=True)

    def astype(self, dtype: DTypeLike) -> Self:
        """Cast all parameters and buffers in place."""
        return _convert(self, as_dtype(dtype), floats_only=False)

    def type(self, dst_type: DTypeLike) -> Self:
        """`astype`."""
        return self.astype(dst_type)

    def cpu(self) -> Self:
        """Move the parameters and buffers to the CPU."""
        return self.to("cpu")

    def cuda(self, device: object = None) -> Self:
        """Move the parameters and buffers to a GPU."""
        return self.to(CUDAPlace(device) if isinstance(device, int) else device or "gpu")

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


def _move(root: LayerTree, card: Card | None) -> None:
    for layer in root.sublayers(include_self=True):
        for name, tensor in (*layer._parameters.items(), *layer._buffers.items()):
            if isinstance(tensor, Persistent):
                tensor.move_to(card)
            elif tensor is not None:
                layer._buffers[name] = moved(tensor, card)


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
