"""Paddle's tensor arrays: lists, until a Program writes to one at a computed index, or in a branch or a loop."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import DTypeError, OutOfRangeError, UnsupportedError, located
from graphc.graph.liveness import defined_symbols
from graphc.graph.sizes import Size, Symbol
from graphc.graph.types import symbols_in
from graphc.nn.layer.function import named
from graphc.ops.manipulation.arguments import as_integer, at_least_1d
from graphc.ops.manipulation.joining import array_to_tensor
from graphc.ops.manipulation.packed import Packed
from graphc.tracing import core
from graphc.tracing.bind import apply, current_frame, in_dynamic_mode, read, rebind, snapshot
from graphc.tracing.folding import size_vector
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame, Resizable
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import Undivided

__all__ = ["array_length", "array_read", "array_write", "create_array", "tensor_array_to_tensor"]


class TensorArray(list[Tensor], Undivided):
    """A Program's array: it converts what is written to `dtype`, and is fetched as one list."""

    def __init__(self, dtype: DType, home: Frame | None = None) -> None:
        self.dtype, self._home = dtype, home or current_frame()
        self._cells: Packed | None = None  # Handles of the home Block, which inner ones capture and assign to.

    @property
    def packed(self) -> Packed | None:
        """What it holds here and now, unless that is still the list's items."""
        if (cells := self._cells) is None:
            return None
        return dataclasses.replace(cells, rows=snapshot(cells.rows), bounds=snapshot(cells.bounds))

    @property
    def components(self) -> list[Tensor]:
        return list(self) if self._cells is None else [self._cells.rows, self._cells.bounds]

    def fetched(self, components: list[Any]) -> list[Any]:
        """Its elements, from the arrays that a run has given for its `components`."""
        if self._cells is None:
            return components
        rows, bounds = components[0], components[1].tolist()
        return [rows[a:b] if self._cells.rank else rows[a, ...] for a, b in itertools.pairwise(bounds)]

    def _inner_frames(self) -> Iterator[Frame]:
        """The branches and loops that have begun since it was made, and are still being recorded."""
        frame = current_frame()
        while frame and frame.parent and frame is not self._home:
            yield frame
            frame = frame.parent

    def is_list_here(self) -> bool:
        return self._cells is None and not any(self._inner_frames())

    def store(self, change: Callable[[Packed], Packed], sample: Tensor, rank: int, height: Size | None) -> None:
        """Replace its content by `change` of that, with elements of this rank and first size, and rows like these."""
        if self._cells is None:
            self._pack(sample, rank, height)
        assert self._cells is not None
        if self._cells.height not in (None, height):
            self._cells = dataclasses.replace(self._cells, height=None)
            for frame in self._inner_frames():
                frame.is_stale = True
        changed = change(self.packed or self._cells)
        rebind(self._cells.rows, changed.rows)
        rebind(self._cells.bounds, changed.bounds)

    def _pack(self, sample: Tensor, rank: int, height: Size | None) -> None:
        with using(interpreter=self._home):
            first = _with_height(self) if self else self._blank(sample, rank, height)
            rows, bounds = (Resizable(read(apply(prim.identity, x))) for x in (first.rows, first.bounds))
        rows.stop_gradient = not self.dtype.is_inexact  # A later step reads what an earlier one has written.
        self._cells = dataclasses.replace(first, rows=rows, bounds=bounds)

    def _blank(self, sample: Tensor, rank: int, height: Size | None) -> Packed:
        visible = _visible_symbols(self._home)
        if not symbols_in(sample.sizes[1:]) <= visible:
            raise located(UnsupportedError, f"only the first size of an array's elements may vary: {sample.type}")
        height = height if symbols_in(height) <= visible else None
        return Packed(core.full([0, *sample.sizes[1:]], 0, self.dtype), size_vector([0]), rank, height)

    def fill_from(self, other: TensorArray) -> None:
        """Make a new array a copy of `other`, in the branch that is being recorded."""
        if new := _content(other):
            self.store(lambda _: new, new.rows, new.rank, new.height)


def _while_a_list(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(list, name))
    def method(self: TensorArray, *args: Any) -> Any:
        if self._cells is not None:
            hint = "hint: use array_read, array_length, concat or stack"
            raise located(UnsupportedError, "this array's length shows only at run time, so it is no list", hint)
        return getattr(list, name)(self, *args)

    return method


for _name in [
    "__add__",
    "__getitem__",
    "__iter__",
    "__len__",
    "__reversed__",
    "__setitem__",
    "append",
    "copy",
    "extend",
    "insert",
    "pop",
]:
    setattr(TensorArray, _name, _while_a_list(_name))


def _with_height(items: Sequence[Tensor]) -> Packed:
    heights = {at_least_1d(x).sizes[0] for x in items}
    return dataclasses.replace(Packed.of(items), height=heights.pop() if len(heights) == 1 else None)


def _content(array: list[Tensor]) -> Packed | None:
    """None if nothing has been written to it."""
    return _packed(array) or (_with_height(array) if array else None)


def _visible_symbols(frame: Frame | None) -> set[Symbol]:
    if frame is None:
        return set()
    ops = frame.block.ops
    types = tuple(x.type for x in (*frame.block.params, *(result for op in ops for result in op.results)))
    return _visible_symbols(frame.parent).union(symbols_in(types), *map(defined_symbols, ops))


def _require_list(array: object) -> None:
    if not isinstance(array, list):
        raise located(DTypeError, f"array must be a list or a result of create_array, not {type(array).__name__}")


def _packed(array: object) -> Packed | None:
    _require_list(array)
    return array.packed if isinstance(array, TensorArray) else None


def _within(position: int, array: list[Tensor], room: int = 0) -> int:
    if not -len(array) <= position < len(array) + room:
        raise located(OutOfRangeError, f"index {position} is out of range for an array of {len(array)} tensors")
    return position


def create_array(dtype: DTypeLike, initialized_list: Sequence[Tensor] | None = None) -> list[Tensor]:
    """A new list of these tensors. In a Program its elements are converted to `dtype`."""
    array = [] if in_dynamic_mode() else TensorArray(as_dtype(dtype))
    for position, x in enumerate(() if initialized_list is None else initialized_list):
        array_write(x, position, array)
    return array


def array_length(array: list[Tensor]) -> int | Tensor:
    """The number of tensors in `array`; in a Program, as a tensor of shape [1]."""
    length = packed.length if (packed := _packed(array)) else len(array)
    return len(array) if in_dynamic_mode() else size_vector([length])


def array_read(array: list[Tensor], i: Tensor | int) -> Tensor:
    """The tensor at position `i`."""
    position = as_integer(i)
    if _packed(array) is None and isinstance(position, int):
        x = array[_within(position, array)]
        return x if in_dynamic_mode() else snapshot(x)
    if (content := _content(array)) is None:
        raise located(UnsupportedError, "nothing has been written to the array yet, so its elements have no type")
    return content.item(position)


def array_write(x: Tensor, i: Tensor | int, array: list[Tensor] | None = None) -> list[Tensor]:
    """Put `x` at position `i` of `array`, by default a new one, and return that. `i` may be its length."""
    if not isinstance(x, Tensor):
        raise located(DTypeError, f"an array holds Tensors, not {type(x).__name__}")
    array = create_array(x.dtype) if array is None else array
    position = as_integer(i)
    _require_list(array)
    if isinstance(array, TensorArray):
        x = snapshot(core.cast(x, array.dtype))
        if not (isinstance(position, int) and array.is_list_here()):
            rows = at_least_1d(x)
            array.store(lambda old: old.written(position, x), rows, x.ndim, rows.sizes[0])
            return array
    elif not isinstance(position, int) or ((frame := current_frame()) and frame.parent):
        raise located(UnsupportedError, "a Program cannot write to a Python list as it runs", "hint: use create_array")
    assert isinstance(position, int)
    if _within(position, array, room=1) == len(array):
        array.append(x)
    else:
        array[position] = x
    return array


def tensor_array_to_tensor(
    input: list[Tensor], axis: int = 1, use_stack: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The array's tensors concatenated or stacked along an axis, and the size of each along that."""
    whole, sizes = array_to_tensor(_packed(input) or input, axis, use_stack)
    return named(whole, name), core.cast(sizes, DType.int64 if in_dynamic_mode() else DType.int32)
