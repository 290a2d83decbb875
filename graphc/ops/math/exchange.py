"""Tensors by the names of NumPy and PyTorch, and memory that is shared with other libraries."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from graphc.gpu import dlpack as capsules
from graphc.gpu.cards import card as card_number
from graphc.gpu.pool import Memory
from graphc.graph.dtypes import Array, DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.ops.math.common import require_unpinned, tensor_members
from graphc.ops.math.conversion import to_tensor
from graphc.ops.math.creation import empty, full, ones, zeros
from graphc.tracing import aliases, core, views
from graphc.tracing.bind import current_frame
from graphc.tracing.device_arrays import (
    DeviceArray,
    card_at,
    card_of,
    copied_to,
    place_of_card,
)
from graphc.tracing.layouts import Layout
from graphc.tracing.placement import card_of_tensor, named_card
from graphc.tracing.places import GPU_IS_USED, CUDAPlace
from graphc.tracing.storage import Storage
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "as_tensor", "asarray", "from_dlpack", "from_numpy", "to_dlpack",
]
# fmt: on


def as_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    device: object = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`to_tensor`, with PyTorch's arguments. It copies."""
    require_unpinned(pin_memory)
    return to_tensor(data, dtype, device, not requires_grad)


def asarray(
    obj: Any,
    *,
    dtype: DTypeLike | None = None,
    device: object = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`as_tensor`. Only with `copy=False` does it share the memory of an array or a tensor."""
    if copy is not False:
        return as_tensor(obj, dtype, device, requires_grad)
    shared = from_dlpack(obj, device=device, copy=False)
    if dtype is not None and as_dtype(dtype) is not shared.dtype:
        raise located(ArgumentError, f"{shared.dtype.label} cannot become {as_dtype(dtype).label} without a copy")
    return shared.requires_grad_(requires_grad)


def from_numpy(ndarray: Array) -> Tensor:
    """A tensor with a copy of the array."""
    if not isinstance(ndarray, np.ndarray):
        raise located(DTypeError, f"takes an array, not {type(ndarray).__name__}")
    return to_tensor(ndarray)


def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule of the memory of `x`, which one consumer may take."""
    if not isinstance(x, Tensor):
        raise located(DTypeError, f"takes a Tensor, not {type(x).__name__}")
    return x.__dlpack__()


def _opened(capsule: Any) -> Array:
    array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))
    if "versioned" in repr(capsule):
        return array
    # The older kind cannot say that it is read-only, so NumPy assumes that. No other library does.
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def _elements(source: Any, is_capsule: bool) -> tuple[Array, bool]:
    """Another library's, and whether they may be written to."""
    if not is_capsule:
        kind, number = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else (capsules.HOST, 0)
        if kind != capsules.CUDA:
            return (array := np.from_dlpack(source)), array.flags.writeable
        source = source.__dlpack__(stream=card_number(number).stream)  # It then waits for the other library's work.
    elif not capsules.is_of_a_card(source):
        return (array := _opened(source)), array.flags.writeable
    found = capsules.imported(source)
    home, memory = card_at(CUDAPlace(found.number)), Memory(found.address, found.owner)
    assert home is not None
    return cast(Array, DeviceArray(home, memory, Layout(found.dtype, found.shape, found.strides))), found.is_writable


def _capsule(array: DeviceArray, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None) -> Any:
    if dl_device not in (None, (capsules.CUDA, array.card.number)):
        raise BufferError(f"the tensor is on {place_of_card(array.card)}, so the device {dl_device} needs copy=True")
    if stream not in (-1, array.card.stream):
        array.card.synchronize()
    layout = array.layout
    elements = capsules.Foreign(
        array.card.number, array.address, layout.dtype, layout.shape, layout.strides, True, array
    )
    return capsules.exported(elements, max_version)


def from_dlpack(dlpack: Any, *, device: object = None, copy: bool | None = None) -> Tensor:
    """A tensor of the memory of a capsule or an object with `__dlpack__`, so that each sees what the other writes.

    It is a copy if `copy` is true, or if the memory is read-only or not contiguous, which `copy=False` refuses.
    """
    is_capsule = type(dlpack).__name__ == "PyCapsule"
    if not is_capsule and not hasattr(dlpack, "__dlpack__"):
        raise located(DTypeError, f"needs a capsule or an object with a __dlpack__ method, not {type(dlpack).__name__}")
    array, is_writable = (dlpack.array, True) if isinstance(dlpack, Tensor) else _elements(dlpack, is_capsule)
    card = card_of(array) if device is None else named_card(device)
    if card is not card_of(array) and copy is False:
        raise BufferError(f"from_dlpack: the memory is on {place_of_card(card_of(array))}, so {device!r} needs a copy")
    if isinstance(dlpack, Tensor):
        return views.detached(dlpack) if not copy and card is card_of(array) else to_tensor(dlpack, place=device)
    can_share = current_frame() is None and is_writable and array.flags.c_contiguous and array.flags.aligned
    if copy or card is not card_of(array) or not can_share:
        if copy is False:
            raise BufferError("from_dlpack: copy=False needs eager mode, and memory that is contiguous and writable")
        return core.constant(copied_to(card if current_frame() is None else None, array))
    storage = Storage(array, is_own=True)
    storage.is_exposed = True
    return aliases.join(aliases.new_tensor(), storage, Layout.packed(as_dtype(array.dtype), array.shape))


def _typed(name: str, dtype: DType) -> Callable[..., Tensor]:
    def make(*data: Any) -> Tensor:
        is_shape = all(isinstance(size, int) for size in data)
        return zeros(data or (0,), dtype) if is_shape else to_tensor(data[0], dtype)

    make.__name__ = make.__qualname__ = name
    make.__doc__ = f"A {dtype.label} tensor with a copy of the data, or of zeros if sizes are given."
    return make


BFloat16Tensor = _typed("BFloat16Tensor", DType.bfloat16)
BoolTensor = _typed("BoolTensor", DType.bool)
ByteTensor = _typed("ByteTensor", DType.uint8)
CharTensor = _typed("CharTensor", DType.int8)
DoubleTensor = _typed("DoubleTensor", DType.float64)
FloatTensor = _typed("FloatTensor", DType.float32)
HalfTensor = _typed("HalfTensor", DType.float16)
IntTensor = _typed("IntTensor", DType.int32)
LongTensor = _typed("LongTensor", DType.int64)
ShortTensor = _typed("ShortTensor", DType.int16)


def _new(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def new(self: Tensor, *size: Any, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
        options = {"device": self.place} | options if GPU_IS_USED else options
        return make(*size, dtype=self.dtype if dtype is None else dtype, **options)

    new.__doc__ = f"`{make.__name__}`, by default of this tensor's dtype."
    return new


@tensor_members
class _Making(Tensor):
    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        x = self.resident()
        is_on_card = x.is_eager and card_of_tensor(x) and not (copy and options.get("dl_device") == (capsules.HOST, 0))
        if not is_on_card and (copy or self.dtype is DType.bfloat16 or not x.is_eager):
            return np.array(self.array, order="C").__dlpack__(copy=copy, **options)
        place = aliases.placed(x)
        elements = x.array.copy() if copy else place.family.storage.expose(place.layout)
        if isinstance(elements, DeviceArray):
            return _capsule(elements, **options)
        return elements.__dlpack__(copy=copy, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (capsules.HOST, 0) if (home := card_of_tensor(self)) is None else (capsules.CUDA, home.number)

    new_empty, new_full, new_ones, new_zeros = map(_new, (empty, full, ones, zeros))
