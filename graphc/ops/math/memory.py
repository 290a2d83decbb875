"""The members of `Tensor` that show or replace its memory, with the private ones that Paddle programs call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array, DType, DTypeLike
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.ops.api import as_axis
from graphc.ops.manipulation.strides import as_strided, layout_of
from graphc.ops.math.common import tensor_members
from graphc.ops.math.conversion import to_tensor
from graphc.tracing import aliases, core, views
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.device_arrays import address_of
from graphc.tracing.layouts import Layout
from graphc.tracing.storage import Storage
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


class DenseTensor:
    """What `Tensor.get_tensor` gives: `np.array` copies the elements out, and `set` copies others in."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def set(self, array: Any, place: object = None) -> None:
        new = to_tensor(np.asarray(array), place=place)
        self._holder().data = new if new.type != self._tensor.type else new.array

    def _share_data_with(self, other: DenseTensor) -> DenseTensor:
        self._holder().data = other._tensor
        return self

    def _clear(self) -> None:
        self._holder()._clear()

    def _holder(self) -> Tensor:
        if isinstance(self._tensor, _Reading):
            raise located(UnsupportedError, "this tensor cannot be written to through value()", "hint: leave that out")
        return self._tensor

    def _is_initialized(self) -> bool:
        return self._tensor._is_initialized()

    def _dtype(self) -> DType:
        return self._tensor.dtype

    def _numel(self) -> int:
        return self._tensor._numel()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._tensor.numpy(), dtype)

    _get_dims = shape


class _Reading(Tensor):
    """The elements of a tensor that is not known itself."""


def _holder_of(value: EagerValue) -> Tensor:
    """Paddle's `x.value()` is `x`. Here `value` is an attribute, and knows its tensor only if that is a leaf."""
    leaf = None if value.leaf is None else value.leaf()
    return leaf if leaf is not None and leaf.value is value else _Reading(value)


EagerValue.__call__ = _holder_of  # type: ignore[method-assign]


def _storage(x: Tensor) -> Storage:
    if not in_dynamic_mode() or not (x := x.resident()).is_eager:
        raise located(UnsupportedError, "a tensor has memory of its own only in eager mode")
    return aliases.placed(x).family.storage


@tensor_members
class _Memory(Tensor):
    def stride(self, dim: int | None = None) -> Any:
        """How many elements apart in memory the neighbours along each axis are, or along one."""
        strides = [stride // self.dtype.itemsize for stride in layout_of(self).strides]
        return strides if dim is None else strides[as_axis(dim, self.ndim)]

    get_strides = stride
    strides = property(stride)

    @property
    def offset(self) -> int:
        """The bytes in its memory before the first element."""
        return layout_of(self).offset

    @property
    def inplace_version(self) -> int:
        """How many eager in-place ops have changed this tensor, or one that shares its memory."""
        return _storage(self).version

    @property
    def layout(self) -> str:
        """Paddle's name for the order of a dense tensor's axes, whatever they are."""
        return "NCHW"

    def is_contiguous(self) -> bool:
        """Whether the elements lie in row-major order, without gaps."""
        return layout_of(self).is_packed

    def data_ptr(self) -> int:
        """The address of the first element, until the next write. To let other code write there, use DLPack."""
        storage = _storage(self)
        with storage.locked():
            if not storage.is_own:  # A copy shares its original's array until one is written to.
                storage.recall()
            return address_of(storage.array) + self.offset

    def set_(
        self,
        source: Tensor | None = None,
        shape: Sequence[int] | None = None,
        stride: Sequence[int] | None = None,
        offset: int = 0,
        name: str | None = None,
    ) -> Tensor:
        """Share the memory of `source`, seen as `as_strided` does. Without a source, become empty."""
        if source is None:
            source = core.full([0], 0, self.dtype)
        elif not isinstance(source, Tensor):
            raise located(ArgumentError, f"source must be a Tensor, not {type(source).__name__}")
        elif shape is not None or stride is not None or offset:
            if stride is None:
                stride = source.strides if shape is None else Layout.packed(DType.uint8, shape).strides
            source = as_strided(source, source.shape if shape is None else shape, stride, offset)
        _storage(self)
        self.data = source
        return self

    def resize_(self, shape: Sequence[int], fill_zero: bool = False, name: str | None = None) -> Tensor:
        """Take another shape, and keep the first elements. New ones are zeros, with or without `fill_zero`."""
        sizes: Any = as_shape(shape)
        count, elements = math.prod(sizes), views.reshaped(self.detach(), [self.count])
        kept = elements[:count] if count <= self.size else core.pad_axis(elements, 0, 0, count)
        return self.set_(views.reshaped(kept, sizes))

    def get_tensor(self) -> DenseTensor:
        """The elements, as an object that `np.array` reads and whose `set` replaces them."""
        return DenseTensor(self)

    def pin_memory(self, blocking: bool = True) -> Tensor:
        """The tensor itself: copies to a GPU go through its driver's own pinned memory."""
        return self

    def _copy_to(self, place: object, blocking: bool = True) -> Tensor:
        return to_tensor(self, place=place)

    def _to(self, device: object = None, dtype: DTypeLike | None = None, blocking: bool | None = None) -> Tensor:
        x = self if device is None else self.to(device)
        return x if dtype is None else x.astype(dtype)

    def _clear(self) -> None:
        (self if self.is_leaf else self.detach_()).set_()

    _clear_data = _clear_dataptr = _clear

    def _is_initialized(self) -> bool:
        return self.sizes != (0,)

    def _share_buffer_to(self, other: Tensor) -> None:
        other.data = self.reshape(other.shape) if self.count == other.count else self

    def _share_underline_tensor_to(self, other: Tensor) -> None:
        other.data = self

    def _is_shared_buffer_with(self, other: Tensor) -> bool:
        return _storage(self) is _storage(other)

    def _slice(self, start: int, end: int) -> Tensor:
        return self.detach()[start:end]

    def _numel(self) -> int:
        return int(self.size)

    def _md5sum(self) -> str:
        import hashlib  # It takes 4 ms.

        return hashlib.md5(self.numpy().tobytes(), usedforsecurity=False).hexdigest()

    def _grad_ivar(self) -> Tensor | None:
        return self.grad

    def _set_grad_ivar(self, gradient: Tensor | None) -> None:
        self.grad = gradient

    def _grad_name(self) -> str:
        return f"{self.name}@GRAD"
