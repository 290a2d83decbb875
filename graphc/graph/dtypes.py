"""Element types."""

from __future__ import annotations

import enum
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from graphc.graph.errors import DTypeError, located
from graphc.graph.forking import remembered

Array: TypeAlias = NDArray[Any]


class DType(enum.Enum):
    """An element type: its name in IR text, its kind (as in NumPy) and its width in bytes.

    As in Paddle, the 8-bit floats are for storage: they are moved and cast, and no other op takes them.
    """

    bool = ("bool", "b", 1)
    uint8 = ("u8", "u", 1)
    uint16 = ("u16", "u", 2)
    uint32 = ("u32", "u", 4)
    uint64 = ("u64", "u", 8)
    int8 = ("i8", "i", 1)
    int16 = ("i16", "i", 2)
    int32 = ("i32", "i", 4)
    int64 = ("i64", "i", 8)
    float16 = ("f16", "f", 2)
    bfloat16 = ("bf16", "f", 2)
    float32 = ("f32", "f", 4)
    float64 = ("f64", "f", 8)
    complex64 = ("c64", "c", 8)
    complex128 = ("c128", "c", 16)
    float8_e4m3fn = ("f8_e4m3", "V", 1)
    float8_e5m2 = ("f8_e5m2", "V", 1)

    def __init__(self, short: str, kind: str, itemsize: int) -> None:
        self.short, self.kind, self.itemsize = short, kind, itemsize
        self.label = self._name_
        self.is_integer = kind in "iu"
        self.is_float = kind == "f"
        self.is_complex = kind == "c"
        self.is_inexact = kind in "fc"
        self.is_half = kind == "f" and itemsize == 2
        self.is_float8 = kind == "V"

    __hash__ = object.__hash__

    @property
    def name(self) -> str:
        """The name in capitals, as Paddle's is."""
        return self.label.upper()

    @remembered
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bfloat16 or self.is_float8:
            import ml_dtypes  # Loaded on first use, to keep `import graphc` short.

            return cast("np.dtype[Any]", np.dtype(getattr(ml_dtypes, self.label)))
        return np.dtype(self.label)

    @property
    def real(self) -> DType:
        """The type of a complex number's parts; any other type is its own."""
        return {DType.complex64: DType.float32, DType.complex128: DType.float64}.get(self, self)

    @property
    def complex(self) -> DType:
        """The narrowest complex type that holds this one."""
        return DType.complex128 if self.real is DType.float64 else DType.complex64

    def __repr__(self) -> str:
        return f"graphc.{self.label}"

    def __str__(self) -> str:
        return f"paddle.{self.label}"  # Programs compare this text, and cut the name from it.


DTypeLike: TypeAlias = "DType | str | np.dtype[Any] | type"

BY_NUMPY = {dtype.numpy: dtype for dtype in DType if dtype is not DType.bfloat16 and not dtype.is_float8}


def as_dtype(dtype: DTypeLike) -> DType:
    """Convert a name, a NumPy dtype or a Python type. As in Paddle, "uint16" and `np.uint16` name bfloat16."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, np.dtype) and dtype in BY_NUMPY:
        return BY_NUMPY[dtype]
    if dtype is np.uint16 or (isinstance(dtype, str) and dtype == "uint16"):
        return DType.bfloat16
    if isinstance(dtype, str) and dtype.lower() in DType.__members__:
        return DType[dtype.lower()]
    try:
        return DType[np.dtype(dtype if dtype is not None else "").name]
    except (KeyError, TypeError):
        raise located(DTypeError, f"{dtype!r} is not a dtype; choose from {', '.join(DType.__members__)}") from None


def as_tensor_data(array: Array) -> Array:
    """As in Paddle, an array of uint16 is the bits of bfloat16, which is what `Tensor.numpy` gives."""
    return array.view(DType.bfloat16.numpy) if array.dtype == np.uint16 else array
