"""Elements on a GPU. Wherever graphc holds an `Array`, it may hold one of these.

It has the members of a NumPy array that describe, view, copy and read elements, and none that compute: ops do that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from graphc.gpu import driver
from graphc.gpu.cards import Card, card
from graphc.gpu.pool import Memory
from graphc.graph.arrays import aligned_empty
from graphc.graph.dtypes import Array, DType, as_dtype
from graphc.tracing.layouts import Layout
from graphc.tracing.places import GPU_IS_USED, CPUPlace, CUDAPlace, Place
from graphc.utils.signals import Step, uninterrupted

KERNEL_ALIGNMENT = 16  # In bytes, of what a kernel is given.


_strided_copier: list[Callable[[DeviceArray, DeviceArray], Step]] = []


def set_strided_copier(step_to_copy: Callable[[DeviceArray, DeviceArray], Step]) -> None:
    """That takes a kernel, so `graphc.eager` chooses it, which lies above the compiler."""
    _strided_copier[:] = [step_to_copy]


class _Flags(NamedTuple):
    c_contiguous: bool
    aligned: bool = True


@functools.lru_cache(maxsize=4096)
def _packed(dtype: DType, shape: tuple[int, ...]) -> Layout:
    return Layout.packed(dtype, shape)


class DeviceArray:
    __slots__ = ("__weakref__", "address", "card", "dtype", "is_packed", "layout", "memory", "shape", "strides")

    def __init__(self, card: Card, memory: Memory, layout: Layout, is_packed: bool | None = None) -> None:
        self.card, self.memory, self.layout = card, memory, layout
        self.address, self.shape, self.strides = memory.address + layout.offset, layout.shape, layout.strides
        self.dtype: np.dtype[Any] = layout.dtype.numpy
        self.is_packed = layout.is_packed if is_packed is None else is_packed

    @staticmethod
    def empty(card: Card, shape: tuple[int, ...], dtype: DType, *, exactly: bool = False) -> DeviceArray:
        memory = card.pool.allocate(math.prod(shape) * dtype.itemsize, exactly=exactly)
        return DeviceArray(card, memory, _packed(dtype, shape), True)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> _Flags:
        return _Flags(self.is_packed)

    @property
    def base(self) -> object:
        """What has lent the memory, if anything."""
        return self.memory.owner

    def laid_out(self, layout: Layout) -> DeviceArray:
        """A view, whose offset counts from the start of the memory, as that of `layout` does."""
        return DeviceArray(self.card, self.memory, layout)

    def transpose(self, axes: Sequence[int]) -> DeviceArray:
        return self.laid_out(self.layout.transposed(axes))

    def reshape(self, shape: Sequence[int] | int) -> DeviceArray:
        """Only a lone size may be -1."""
        shape = (self.size if shape == -1 else shape,) if isinstance(shape, int) else tuple(shape)
        layout = self.layout.reshaped(shape)
        return self.copy().reshape(shape) if layout is None else self.laid_out(layout)

    def view(self, dtype: Any) -> DeviceArray:
        """With another width, the last axis must be packed."""
        new, old = as_dtype(np.dtype(dtype)), self.layout
        if new.itemsize == self.itemsize:
            return self.laid_out(old._replace(dtype=new))
        shape = (*old.shape[:-1], old.shape[-1] * self.itemsize // new.itemsize)
        return self.laid_out(Layout(new, shape, (*old.strides[:-1], new.itemsize), old.offset))

    def broadcast(self, shape: tuple[int, ...]) -> DeviceArray:
        own = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.laid_out(self.layout._replace(shape=shape, strides=(*[0] * (len(shape) - self.ndim), *own)))

    def copy(self) -> DeviceArray:
        """In row-major order."""
        copy = DeviceArray.empty(self.card, self.shape, self.layout.dtype)
        copy[...] = self
        return copy

    def for_kernels(self) -> DeviceArray:
        return self if self.is_packed and self.address % KERNEL_ALIGNMENT == 0 else self.copy()

    def __setitem__(self, everything: Any, source: Any) -> None:
        assert everything is ...
        uninterrupted(*self.steps_to_assign(source))

    def steps_to_assign(self, source: Array | DeviceArray) -> list[Step]:
        """The source broadcasts. It is on any device, and if that is this one, it has this dtype and lies apart."""
        if not self.size:
            return []
        if not isinstance(source, DeviceArray) or source.card is not self.card:
            source = uploaded(self.card, np.asarray(source, self.dtype))
        self.card.enter()
        if self.is_packed and source.is_packed and source.size == self.size:
            copy = driver.built_in("cuMemcpyDtoDAsync", 4)
            step: Step = functools.partial(copy, self.address, source.address, self.nbytes, self.card.stream)
        else:
            step = _strided_copier[0](self, source.broadcast(self.shape))
        return [*self.card.steps_to_enter, step, functools.partial(id, source)]  # Its memory must last until then.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the elements are on a GPU, so NumPy needs a copy of them")
        return np.asarray(downloaded([self])[0], dtype)

    def item(self, *position: Any) -> Any:
        return np.asarray(self).item(*position)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def tobytes(self) -> bytes:
        return np.asarray(self).tobytes()

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def __repr__(self) -> str:
        return f"<{self.layout.type} on gpu:{self.card.number}>"


def uploaded(card: Card, array: Array) -> DeviceArray:
    dtype = as_dtype(array.dtype)
    copy = DeviceArray.empty(card, array.shape, dtype)
    card.upload(copy.address, np.asarray(array, dtype.numpy, order="C"))
    return copy


def downloaded(arrays: Sequence[DeviceArray]) -> list[Array]:
    """Copies of some arrays of one card."""
    sources = [array if array.is_packed else array.copy() for array in arrays]
    copies = [np.empty(array.shape, array.dtype) for array in arrays]
    arrays[0].card.download([source.address for source in sources], copies)
    return copies


def card_at(place: Place) -> Card | None:
    if not place.is_gpu_place():
        return None
    found = card(place.get_device_id())
    GPU_IS_USED[:] = [True]
    return found


def card_of(array: object) -> Card | None:
    return array.card if isinstance(array, DeviceArray) else None


def place_of_card(card: Card | None) -> Place:
    return CPUPlace() if card is None else CUDAPlace(card.number)


def empty_on(card: Card | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """As compiled code wants it."""
    return aligned_empty(shape, dtype) if card is None else cast(Array, DeviceArray.empty(card, shape, as_dtype(dtype)))


def zeros_on(card: Card, size: int) -> Array:
    """So many bytes."""
    data = DeviceArray.empty(card, (size,), DType.uint8)
    card.call("cuMemsetD8Async", data.address, 0, size, card.stream)
    return cast(Array, data)


def copied_to(card: Card | None, array: Array) -> Array:
    """As compiled code wants it."""
    if card is not None and not isinstance(array, DeviceArray):
        return cast(Array, uploaded(card, array))
    copy = empty_on(card, array.shape, array.dtype)
    copy[...] = array
    return copy


def moved_to(card: Card | None, array: Array) -> Array:
    """The array itself, if it is there."""
    return array if card_of(array) is card else copied_to(card, array)


def on_host(array: Array) -> Array:
    return downloaded([array])[0] if isinstance(array, DeviceArray) else array


def address_of(array: Array) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data


def steps_to_assign(target: Array, source: Array) -> list[Step]:
    """`target[...] = source`, between any devices. Whatever can fail is done before they are returned."""
    if isinstance(target, DeviceArray):
        return target.steps_to_assign(source)
    return [functools.partial(target.__setitem__, ..., np.asarray(source))]
