"""Paddle's tensor arrays. They are lists, so in a Program what they hold is settled while it is built."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import DTypeError, OutOfRangeError, UnsupportedError, located
from graphc.tracing import core
from graphc.tracing.bind import current_frame, in_dynamic_mode, snapshot
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

__all__ = ["array_length", "array_read", "array_write", "create_array"]

_HINT = "hint: carry a tensor through the loop, or append to a list under to_static"


class TensorArray(list[Tensor]):
    """A Program's array: it converts what is written to `dtype`, and is fetched as one list."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.block = dtype, _current_block()

    @property
    def components(self) -> list[Tensor]:
        return self


def _current_block() -> object:
    """That of the branch or loop which is being recorded, if any."""
    frame = current_frame()
    return frame.block if frame and frame.parent else None


def _length(array: object) -> int:
    if not isinstance(array, list):
        raise located(DTypeError, f"array must be a list or a result of create_array, not {type(array).__name__}")
    return len(array)


def _position(i: Tensor | int, array: list[Tensor], room: int = 0) -> int:
    position, length = as_size(i), _length(array)
    if not isinstance(position, int):
        raise located(UnsupportedError, "an array's index must be known when the Program is built", _HINT)
    if not -length <= position < length + room:
        raise located(OutOfRangeError, f"index {position} is out of range for an array of {length} tensors")
    return position


def create_array(dtype: DTypeLike, initialized_list: Sequence[Tensor] | None = None) -> list[Tensor]:
    """A new list of these tensors. In a Program its elements are converted to `dtype`."""
    array = [] if in_dynamic_mode() else TensorArray(as_dtype(dtype))
    for position, x in enumerate(() if initialized_list is None else initialized_list):
        array_write(x, position, array)
    return array


def array_length(array: list[Tensor]) -> int | Tensor:
    """The number of tensors in `array`; in a Program, as a tensor of shape [1]."""
    return _length(array) if in_dynamic_mode() else core.full([1], _length(array), DType.int64)


def array_read(array: list[Tensor], i: Tensor | int) -> Tensor:
    """The tensor at position `i`."""
    x = array[_position(i, array)]
    return x if in_dynamic_mode() else snapshot(x)


def array_write(x: Tensor, i: Tensor | int, array: list[Tensor] | None = None) -> list[Tensor]:
    """Put `x` at position `i` of `array`, by default a new one, and return that. `i` may be its length."""
    if not isinstance(x, Tensor):
        raise located(DTypeError, f"an array holds Tensors, not {type(x).__name__}")
    array = create_array(x.dtype) if array is None else array
    position = _position(i, array, room=1)
    if _current_block() is not getattr(array, "block", None):
        raise located(UnsupportedError, "a branch or a loop of a Program cannot write to an outer array", _HINT)
    x = snapshot(core.cast(x, array.dtype)) if isinstance(array, TensorArray) else x
    if position == len(array):
        array.append(x)
    else:
        array[position] = x
    return array
