"""Making tensors from data, copying and casting them, and asking what they are."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Shape
from graphc.ops.api import public
from graphc.tracing import core, views
from graphc.tracing.bind import acts_eagerly, apply, rebind
from graphc.tracing.composite import composite
from graphc.tracing.float8 import converted
from graphc.tracing.mode import mode
from graphc.tracing.placement import named_card, sent_to
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.reference import REFERENCE
from graphc.tracing.shapes import Size
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor, UnknownSize

# fmt: off
__all__ = [
    "Size", "assign", "cast", "clone", "finfo", "iinfo", "is_complex", "is_floating_point", "is_integer", "is_tensor",
    "numel", "rank", "shape", "to_tensor", "tolist",
]
# fmt: on


def _holds_tensors(data: object) -> bool:
    if not isinstance(data, list | tuple):
        return isinstance(data, Tensor | UnknownSize)
    return not set(map(type, data)) <= {bool, int, float, complex} and any(map(_holds_tensors, data))


def _stacked(data: Any, dtype: DType | None) -> Tensor:
    """Nested lists in which some entries are tensors or run-time sizes."""
    if not isinstance(data, list | tuple):
        return converted(data if isinstance(data, Tensor) else core.scalar(data, DType.int64), dtype or _dtype_of(data))
    dtype = dtype or _dtype_of(data)
    parts = [_stacked(item, dtype) if _holds_tensors(item) else core.constant(_as_array(item, dtype)) for item in data]
    return core.concat([core.insert_axes(part, [0]) for part in parts], 0)


def _dtype_of(data: Any) -> DType:
    if isinstance(data, Tensor):
        return data.dtype
    if isinstance(data, list | tuple) and data:
        return max(map(_dtype_of, data), key=lambda dtype: ("buiVfc".index(dtype.kind), dtype.itemsize))
    return as_dtype(_as_array(data, None).dtype)


def _as_array(data: Any, dtype: DType | None) -> Array:
    """A new array. Data that has no dtype of its own gets the default one, and uint16 holds bfloat16's bits."""
    try:
        array = np.array(data, order="C")
    except ValueError:
        raise located(ShapeError, "the nested lists have different lengths") from None
    if array.dtype.kind not in "biufc" and array.dtype.name not in DType.__members__:
        kind = ArgumentError if isinstance(data, list | tuple) else DTypeError
        raise located(kind, f"cannot make a tensor of this {type(data).__name__}: it must hold numbers of some dtype")
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if array.dtype == np.uint16 and dtype in (None, DType.bfloat16):
        return array.view(DType.bfloat16.numpy)
    if dtype is None and not hasattr(data, "dtype"):
        dtype = {"f": mode.default_dtype, "c": mode.default_dtype.complex, "i": DType.int64}.get(array.dtype.kind)
    if dtype is None or array.dtype == dtype.numpy:
        return array
    if dtype in (DType.int64, DType.uint64) and array.dtype.kind == "f" and isinstance(data, list | tuple):
        with contextlib.suppress(OverflowError, ValueError, FloatingPointError), np.errstate(all="raise"):
            return np.array(data, dtype.numpy, order="C")  # As floats, large integers have lost digits.
    with np.errstate(all="ignore"):
        return np.asarray(REFERENCE[prim.cast](array, dtype=dtype))


def to_tensor(data: Any, dtype: DTypeLike | None = None, place: object = None, stop_gradient: bool = True) -> Tensor:
    """A tensor with a copy of `data`: a number, nested lists, an array or a tensor.

    Python floats get the default dtype, and arrays keep theirs. A uint16 array is read as the bits of bfloat16.
    """
    card = named_card(place)
    wanted = None if dtype is None else as_dtype(dtype)
    if wanted is DType.uint16 and dtype is not DType.uint16:
        wanted = DType.bfloat16
    if _holds_tensors(data):
        result = _stacked(data, wanted)
        result = views.copied(apply(prim.detach if stop_gradient or acts_eagerly() else prim.identity, result))
    elif wanted is not None and wanted.is_float8:
        result = converted(core.constant(_as_array(data, None)), wanted)
    else:
        result = core.constant(_as_array(data, wanted))
    if GPU_IS_USED and result.is_eager and (place is not None or not isinstance(data, Tensor)):
        result = Tensor(EagerValue(sent_to(card, result.array), result.type))
    result.stop_gradient = stop_gradient
    return result


def numbers(x: Tensor) -> Array:
    """The elements of an eager tensor in a dtype that NumPy knows."""
    return x.host_array.astype(np.float32) if x.dtype is DType.bfloat16 or x.dtype.is_float8 else x.host_array


@public(method=True)
def tolist(x: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return numbers(x).tolist()


def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy of the tensor, array, list or number `x`. If `output` is given, it becomes that copy."""
    if output is not None and not isinstance(output, Tensor):
        raise located(DTypeError, f"output must be a Tensor, not {type(output).__name__}")
    if not isinstance(x, Tensor):
        x = [x] if np.isscalar(x) else x
        dtype = output.dtype if output is not None and output.state_name is not None else None
        x = to_tensor(np.array(x) if isinstance(x, list | tuple) and not _holds_tensors(x) else x, dtype)
    copy = views.copied(apply(prim.identity, x))
    if output is None:
        return copy
    return rebind(output, copy)


@public(method=True)
def clone(x: Tensor) -> Tensor:
    """A copy of `x` through which gradients flow."""
    return apply(prim.identity, x)


@public(method=True, in_place=True)
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` converted to `dtype`. Floats become integers by truncation; complex numbers lose their imaginary part."""
    return converted(x, as_dtype(dtype))


@public()
def shape(input: Tensor) -> Tensor:
    """The sizes of `input` as an int64 vector, including those that are known only at run time."""
    return _shape(sizes=input.sizes)


@composite("shape")
def _shape(*, sizes: Shape) -> Tensor:
    if all(isinstance(size, int) for size in sizes):
        return core.constant(np.array(sizes, np.int64))
    return core.concat([core.full([1], size, DType.int64) for size in sizes], 0)


@public(method=True)
def numel(x: Tensor) -> Tensor:
    """The number of elements, as a 0-d int64 tensor."""
    return core.scalar(x.count, DType.int64)


@public(method=True)
def rank(input: Tensor) -> Tensor:
    """The number of axes, as a 0-d int32 tensor."""
    return core.scalar(input.ndim, DType.int32)


@public(method=True, aliases={"obj": "x"})
def is_tensor(x: object) -> bool:
    """Whether `x` is a Tensor."""
    return isinstance(x, Tensor)


@public(method=True)
def is_floating_point(x: Tensor) -> bool:
    """Whether `x` has a real floating-point dtype."""
    return x.dtype.is_float


@public(method=True)
def is_complex(x: Tensor) -> bool:
    """Whether `x` has a complex dtype."""
    return x.dtype.is_complex


@public(method=True)
def is_integer(x: Tensor) -> bool:
    """Whether `x` has an integer dtype."""
    return x.dtype.is_integer


class FloatLimits(NamedTuple):
    min: float
    max: float
    eps: float
    resolution: float
    smallest_normal: float
    tiny: float
    bits: int
    dtype: str


class IntegerLimits(NamedTuple):
    min: int
    max: int
    bits: int
    dtype: str


def finfo(dtype: DTypeLike) -> FloatLimits:
    """The range and precision of a floating-point dtype, or of the parts of a complex one."""
    import ml_dtypes

    real = as_dtype(dtype).real
    if not real.is_float and not real.is_float8:
        raise located(ArgumentError, f"takes a floating-point or complex dtype, not {real.label}")
    info = ml_dtypes.finfo(real.numpy)  # type: ignore[no-untyped-call]
    tiny, resolution = float(info.tiny), 10.0**-info.precision
    return FloatLimits(float(info.min), float(info.max), float(info.eps), resolution, tiny, tiny, info.bits, real.label)


def iinfo(dtype: DTypeLike) -> IntegerLimits:
    """The range of an integer dtype."""
    integer = as_dtype(dtype)
    if not integer.is_integer:
        raise located(ArgumentError, f"takes an integer dtype, not {integer.label}")
    info = np.iinfo(integer.numpy)
    return IntegerLimits(info.min, info.max, info.bits, integer.label)
