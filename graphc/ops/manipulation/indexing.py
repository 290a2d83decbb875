"""`x[key]` and `x[key] = value`, and the functions that say the same in other words."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, located
from graphc.graph.nodes import Value
from graphc.graph.sizes import Expr, Shape, Size
from graphc.ops.api import as_axes, as_axis, as_int, checked_index, public
from graphc.ops.manipulation.arguments import as_fill, as_integer, as_integers, as_tensors, with_shape
from graphc.ops.manipulation.positions import true_positions, unravel_index
from graphc.ops.manipulation.repeating import common_shape
from graphc.ops.manipulation.scattering import combine_at, combiner
from graphc.ops.manipulation.spans import Span, resolve_slice, single
from graphc.tracing import aliases, core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply, in_dynamic_mode, rebind
from graphc.tracing.layouts import Layout
from graphc.tracing.symbolic import as_size, with_plain_sizes
from graphc.tracing.tensor import IntsLike, Tensor, attach
from graphc.tracing.views import along, assign_part, copied, reshaped, scatter_into, viewed

_BOUNDS = frozenset([int, type(None)])


def _as_entry(item: Any) -> Any:
    """One part of a key as None, Ellipsis, a slice, a Size, or a bool or integer tensor."""
    if item is None or item is Ellipsis or isinstance(item, builtins.slice):
        return item
    if isinstance(item, int | np.integer | Expr) and not isinstance(item, bool):
        return as_size(item)
    if isinstance(item, list | tuple) and any(isinstance(part, Tensor) for part in item):
        item = as_fill(item, next(part.dtype for part in item if isinstance(part, Tensor)))
    elif not isinstance(item, Tensor):
        array = np.asarray(item)
        if array.size == 0 or array.dtype.kind in "biu":
            item = core.constant(array.astype(bool if array.dtype.kind == "b" else np.int64))
    if not isinstance(item, Tensor) or item.dtype.is_inexact:
        found = item.type if isinstance(item, Tensor) else repr(item)
        raise located(OutOfRangeError, f"an index is made of integers, bools, slices, None and ..., not {found}")
    if item.ndim == 0 and item.dtype.is_integer and in_dynamic_mode():
        return as_int(item, "an index")
    return as_integer(item) if item.ndim == 0 and item.dtype.is_integer else item


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Tensor) and entry.dtype is DType.bool


def _entries(key: Any, rank: int) -> list[Any]:
    """The parts of a key, with whole slices in place of the axes that it leaves out."""
    entries = [_as_entry(item) for item in (key if isinstance(key, tuple) else [key])]
    used = sum(e.ndim if _is_mask(e) else e is not None and e is not Ellipsis for e in entries)
    gaps = [position for position, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    if len(gaps) > 1:
        raise located(OutOfRangeError, "an index can hold only one ellipsis")
    if used > rank:
        raise located(OutOfRangeError, f"too many indices: {used} for a tensor of rank {rank}")
    entries[gaps[0] : gaps[0] + 1] = [builtins.slice(None)] * (rank - used)
    return entries


class Selection:
    """The elements of a tensor that a key names.

    Each axis has a Span or an index tensor. The index arrays among them broadcast to one block of the result's axes,
    which stands where they do if they are adjacent, and otherwise first. A single integer only drops its axis.
    """

    def __init__(self, x: Tensor, entries: Sequence[Any]) -> None:
        self.sizes: list[Size] = []  # Those of `x`, with a 1 for each None and each 0-d mask.
        self.picks: list[Span | Tensor] = []
        self.sliced: list[int] = []  # The axes that become one axis of the result.
        self.arrays: list[int] = []  # The axes that become the block.
        remaining = list(x.sizes)
        for entry in entries:
            if _is_mask(entry):
                shape, remaining = remaining[: entry.ndim], remaining[entry.ndim :]
                offsets = true_positions(with_shape(entry, shape, "the mask"))
                for index, size in zip(unravel_index(offsets, shape), shape or [1], strict=True):
                    self._add(size, index, self.arrays)
            elif entry is None:
                self._add(1, Span(0, 1), self.sliced)
            else:
                self._add_plain(entry, remaining.pop(0), x.ndim - len(remaining) - 1)
        self.block: Shape = common_shape([self._index(axis).sizes for axis in self.arrays]) if self.arrays else ()
        between = [axis for axis in self.sliced if self.arrays and axis < self.arrays[-1]]
        self.block_at = len(between) if all(axis < self.arrays[0] for axis in between) else 0
        lengths = [pick.length if isinstance(pick := self.picks[a], Span) else pick.sizes[0] for a in self.sliced]
        self.shape: Shape = (*lengths[: self.block_at], *self.block, *lengths[self.block_at :])

    def _add(self, size: Size, pick: Span | Tensor, role: list[int] | None = None) -> None:
        if role is not None:
            role.append(len(self.picks))
        self.sizes.append(size)
        self.picks.append(pick)

    def _add_plain(self, entry: Any, size: Size, axis: int) -> None:
        if isinstance(entry, builtins.slice):
            self._add(size, resolve_slice(entry.start, entry.stop, entry.step, size), self.sliced)
        elif isinstance(entry, Tensor):
            self._add(size, checked_index(entry, size), self.arrays if entry.ndim else None)
        else:
            self._add(size, single(entry, size, axis))

    def _index(self, axis: int) -> Tensor:
        pick = self.picks[axis]
        return pick.positions(self.sizes[axis]) if isinstance(pick, Span) else pick

    def _indices(self) -> list[Tensor]:
        """Indices for `gather` and `scatter`, which broadcast to the result's shape less the whole axes at its end."""
        whole = 0
        for axis in reversed(self.sliced):
            pick = self.picks[axis]
            if axis != len(self.picks) - 1 - whole or isinstance(pick, Tensor) or pick != Span(0, self.sizes[axis]):
                break
            whole += 1
        rank, indices = len(self.shape) - whole, []
        for axis in range(len(self.picks) - whole):
            index = self._index(axis)
            if axis in self.arrays:
                following = rank - self.block_at - len(self.block)
            elif axis in self.sliced:
                place = self.sliced.index(axis)
                following = rank - 1 - place - (len(self.block) if place >= self.block_at else 0)
            else:
                index, following = self._checked_single(axis, core.reshape(index, ())), 0
            indices.append(core.reshape(index, (*index.sizes, *[1] * following)))
        return indices

    def _checked_single(self, axis: int, index: Tensor) -> Tensor:
        pick, size = self.picks[axis], self.sizes[axis]
        settled = isinstance(pick, Tensor) or (isinstance(pick.start, int) and isinstance(size, int))
        return index if settled else checked_index(index, size, negative=False)

    def read(self, x: Tensor) -> Tensor:
        return self.reader()(x) if self.is_basic else core.gather(core.reshape(x, self.sizes), *self._indices())

    def reader(self) -> Callable[[Tensor], Tensor]:
        """`read`, for a key without index arrays."""
        spans, sizes, result = cast(list[Span], self.picks), tuple(self.sizes), self.shape
        mirrored = [axis for axis, span in enumerate(spans) if span.mirrored]
        starts, shape, steps = (tuple(span[field] for span in spans) for field in range(3))

        def read(x: Tensor) -> Tensor:
            x = core.flip(core.reshape(x, sizes), mirrored)
            return core.reshape(apply(prim.slice_, x, starts=starts, shape=shape, steps=steps), result)

        return read

    @property
    def is_basic(self) -> bool:
        return all(isinstance(pick, Span) for pick in self.picks)

    def locate(self, layout: Layout) -> Layout | None:
        """Where the elements lie, for a key without index arrays."""
        if not self.is_basic:
            raise TypeError("only the run knows the index")
        spread = layout.reshaped(self.sizes)
        return spread and spread.sliced(self.picks).reshaped(self.shape)

    def write_in_place(self, x: Tensor, value: Tensor, mode: str) -> None:
        """In eager mode, at the cost of the elements that it names."""
        updates = _spread(copied(value), self.shape)
        if not self.is_basic:
            scatter_into(reshaped(x, self.sizes), updates, *self._indices(), mode=combiner(mode, x.dtype))
            return
        part = viewed(x, self.read, self.locate)
        rebind(part, updates if mode == "set" else part + updates)

    def write(self, x: Tensor, value: Tensor, mode: str) -> Tensor:
        updates, indices = _spread(value, self.shape), self._indices()
        if not indices:
            return core.reshape(updates, x.sizes) if mode == "set" else x + core.reshape(updates, x.sizes)
        return core.reshape(combine_at(core.reshape(x, self.sizes), updates, *indices, mode=mode), x.sizes)


def _spread(value: Tensor, shape: Shape) -> Tensor:
    while value.ndim > len(shape) and value.sizes[0] == 1:
        value = core.reshape(value, value.sizes[1:])
    return core.broadcast(value, shape)


def assigned(x: Tensor, key: Any, value: Any, mode: str, in_place: bool = False) -> Tensor:
    entries, value = _entries(key, x.ndim), as_fill(value, x.dtype)
    mask = entries[0] if entries else None
    only_mask = _is_mask(mask) and all(isinstance(e, builtins.slice) and e == builtins.slice(None) for e in entries[1:])
    is_part = not (mask is not None and only_mask and mode == "set" and value.ndim <= x.ndim - mask.ndim)
    if mask is not None and not is_part:
        # Every selected slice gets the same value, so there is no need to count them.
        mask = core.insert_axes(with_shape(mask, x.sizes[: mask.ndim], "the mask"), range(mask.ndim, x.ndim))
        result = select(mask, core.broadcast(value, x.sizes[x.ndim - value.ndim :]), x)
    elif in_place and in_dynamic_mode():
        Selection(x, entries).write_in_place(x, value, mode)
        return x
    else:
        result = Selection(x, entries).write(x, value, mode)
    return (assign_part(x, result, value) if is_part else rebind(x, result)) if in_place else result


def _as_plain(key: Any) -> tuple[Any, ...] | None:
    """A key of Python's ints, slices of those, None and Ellipsis, with tuples for the slices, which have no hash."""
    plain = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is builtins.slice:
            item = (item.start, item.stop, item.step)
            if not _BOUNDS.issuperset(map(type, item)):
                return None
        elif not (type(item) is int or item is None or item is Ellipsis):
            return None
        plain.append(item)
    return tuple(plain)


@functools.lru_cache(maxsize=4096)
def _located(layout: Layout, plain: tuple[Any, ...]) -> tuple[Callable[[Tensor], Tensor], Layout | None]:
    """A loop takes the same slices at each step, and working one out takes ten times as long as taking it."""
    key = tuple(builtins.slice(*item) if type(item) is tuple else item for item in plain)
    selection = Selection(Tensor(Value(layout.type)), _entries(key, len(layout.shape)))
    return selection.reader(), selection.locate(layout)


def __getitem__(self: Tensor, key: Any) -> Tensor:
    """NumPy's indexing. In eager mode the result is a view, unless the key holds index arrays or masks."""
    if in_dynamic_mode() and (plain := _as_plain(key)) is not None and (x := self.resident()).is_eager:
        read, layout = _located(aliases.placed(x).layout, plain)
        return viewed(x, read, lambda _: layout)
    selection = Selection(self, _entries(key, self.ndim))
    return with_plain_sizes(
        selection.read(self) if selection.arrays else viewed(self, selection.read, selection.locate)
    )


def __setitem__(self: Tensor, key: Any, value: Any) -> None:
    """NumPy's assignment. Of several values for one element, the last stays."""
    if in_dynamic_mode() and (plain := _as_plain(key)) is not None and (x := self.resident()).is_eager:
        read, layout = _located(aliases.placed(x).layout, plain)
        if layout is not None:
            updates = _spread(copied(as_fill(value, x.dtype)), layout.shape)
            rebind(viewed(x, read, lambda _: layout), updates)
            return
    assigned(self, key, value, "set", in_place=True)


def __iter__(self: Tensor) -> Iterator[Tensor]:
    """The slices along the first axis."""
    if self.ndim == 0 or not isinstance(self.sizes[0], int):
        raise located(DTypeError, f"cannot iterate over {self.type}, which has no first axis of fixed size")
    return (self[position] for position in range(self.sizes[0]))


for _method in (__getitem__, __setitem__, __iter__):
    attach(_method.__name__, _method)


@public(method=True)
def index_put(x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool = False) -> Tensor:
    """A copy of `x` with `value` assigned to `x[indices]`, or with `accumulate` added to it."""
    return assigned(x, tuple(as_tensors(indices)), value, "add" if accumulate else "set")


@public(method=True, view=True)
def strided_slice(x: Tensor, axes: Sequence[int], starts: IntsLike, ends: IntsLike, strides: IntsLike) -> Tensor:
    """`x[start:end:stride]` along each of `axes`."""
    return x[slice_key(x.ndim, axes, starts, ends, strides)]


@public(method=True, view=True)
def slice(input: Tensor, axes: Sequence[int], starts: IntsLike, ends: IntsLike) -> Tensor:
    """`input[start:end]` along each of `axes`."""
    return input[slice_key(input.ndim, axes, starts, ends)]


def slice_key(rank: int, axes: Any, *bounds: Any) -> tuple[builtins.slice, ...]:
    """A slice for every axis, from lists of starts, ends and perhaps strides for `axes`."""
    if any(isinstance(argument, int) for argument in (axes, *bounds)):
        raise located(ArgumentError, "axes and their bounds must be lists, tuples or tensors, not single integers")
    named, columns = as_integers(axes), [as_integers(bound) for bound in bounds]
    if any(len(column) != len(named) for column in columns) or (named and not rank):
        raise located(ShapeError, f"{[len(c) for c in columns]} bounds do not fit the axes {named} of rank {rank}")
    slices = {axis: builtins.slice(*parts) for axis, *parts in zip(as_axes(named, rank), *columns, strict=False)}
    return tuple(slices.get(axis, builtins.slice(None)) for axis in range(rank))


@public(method=True, view=True)
def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """`length` elements along an axis, from `start` on."""
    if input.ndim == 0:
        raise located(ShapeError, "a 0-d tensor has no axis to narrow")
    axis, first = as_axis(dim, input.ndim), as_size(start)
    negative = isinstance(first, int) and first < 0
    first, count = first + input.sizes[axis] if negative else first, as_size(length)
    return viewed(input, lambda x: core.slice_axis(x, axis, first, count), lambda at: along(at, axis, first, count))
