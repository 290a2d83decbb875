"""Eager tensors that share a Storage: what a write changes, and what it does to their histories.

A tensor gets a Place when it is first viewed, detached or partly written to. Its `value` is then only what it last read
from there. A write reaches every tensor of the Storage, and its gradient those of one Family.
"""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.gpu.cards import Card
from graphc.graph import primitives as prim
from graphc.graph.arrays import aligned_empty, quiet
from graphc.graph.dtypes import Array, DType
from graphc.graph.types import TensorType
from graphc.tracing.device_arrays import (
    card_of,
    zeros_on,
)
from graphc.tracing.layouts import Layout
from graphc.tracing.mode import mode
from graphc.tracing.placement import card_of_tensor, sent_to
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.storage import Storage, unborrowed
from graphc.tracing.tape import OPAQUE, EagerValue, History, step_history
from graphc.tracing.tensor import Tensor
from graphc.utils.signals import Step, uninterrupted


class Family:
    """A tensor, its root, and the views of it through which gradients reach it. `detach` starts another."""

    __slots__ = ("history", "is_parameter", "layout", "storage")

    def __init__(self, storage: Storage, layout: Layout, root: Tensor, history: History) -> None:
        self.storage, self.layout, self.history, self.is_parameter = storage, layout, history, root.is_parameter


class Place:
    __slots__ = ("__weakref__", "_history", "_holder", "_root_history", "family", "is_root", "layout", "value")

    def __init__(self, holder: Tensor, family: Family, layout: Layout, history: History | None, is_root: bool) -> None:
        """Without a history, the holder's value is what lies here."""
        self.family, self.layout, self.is_root, self._holder = family, layout, is_root, weakref.ref(holder)
        self._history, self._root_history = history, family.history
        self.value: EagerValue | None = None
        if history is None:
            self.value = holder.value  # type: ignore[assignment]
            family.storage.watch(self)
        holder.place_in_storage = self
        if history is not None:
            vars(holder).pop("value", None)

    @property
    def is_whole(self) -> bool:
        layout = self.layout
        return layout.is_packed and len(layout.extent) == self.family.storage.array.nbytes

    def forget(self) -> None:
        holder, value = self._holder(), self.value
        if holder is not None and value is not None and place_of(holder) is self:
            self._history = value.history
            del holder.value
        self.value = None

    @property
    def history(self) -> History:
        """A view's is found again from the root's once that has changed, or a backward pass has freed its own."""
        family, own = self.family, self._history if self.value is None else self.value.history
        if self.is_root:
            return family.history
        assert own is not None
        if self._root_history is family.history and (own.producer is None or own.producer.results):
            return own
        self._root_history = family.history
        self._history = _moved(family.history.holding(None), family.layout, self.layout)
        return self._history

    def read(self, holder: Tensor) -> EagerValue:
        storage, layout = self.family.storage, self.layout
        with storage.locked():
            history = self.history
            value = _Exposed(storage, layout) if storage.is_exposed else EagerValue(storage.read(layout), history.type)
            storage.watch(self)
            holder.value = self.value = history.given_to(value)
        return value

    def stop_apart(self, holder: Tensor) -> None:
        """A view whose `stop_gradient` is changed no longer follows its root's gradient."""
        if not self.is_root and place_of(holder) is self:
            join(holder, self.family.storage, self.layout, holder.value.history)  # type: ignore[union-attr]


class _Exposed(EagerValue):
    """Memory that others may write to at any time, so each use gets a copy."""

    __slots__ = ("_layout", "_storage")

    def __init__(self, storage: Storage, layout: Layout) -> None:
        self._storage, self._layout, self.type = storage, layout, layout.type

    @property
    def array(self) -> Array:  # type: ignore[override]
        with self._storage.locked():
            return self._storage.read(self._layout)

    def frozen(self) -> EagerValue:
        return self.history.holding(self.array)


def place_of(x: Tensor) -> Place | None:
    """A tensor that was given another value directly has left its Place."""
    place = x.place_in_storage
    return place if place is not None and vars(x).get("value") is place.value else None


@functools.lru_cache(maxsize=1024)
def _packed(type: TensorType) -> Layout:
    return Layout.packed(type.dtype, type.shape)


def placed(x: Tensor) -> Place:
    """The Place of an eager tensor, which gets a Storage if it has none."""
    place = place_of(x)
    if place is None:
        value = x.value
        assert isinstance(value, EagerValue)
        layout = _packed(value.type)
        place = Place(x, Family(Storage(value.array), layout, x, value.history), layout, None, True)
        place.family.storage.version = x.writes_apart
    return place


def alone(x: Tensor) -> Place:
    """The Place of a variable that compiled code is about to use. A part of a Storage moves to one of its own."""
    place = placed(x)
    if place.is_whole:
        return place
    value = x.value
    assert isinstance(value, EagerValue)
    return placed(join(x, Storage(value.array), Layout.packed(value.type.dtype, value.type.shape), value.history))


def move(x: Tensor, card: Card | None) -> None:
    """Take a variable to another device. A Scope that shares it, and its views, go along."""
    if card_of_tensor(x) is not card:
        storage = (place := alone(x)).family.storage
        if storage.is_exposed:  # Those who see its memory keep that.
            storage = Storage(storage.read(place.layout))
            leave(x)
            join(x, storage, _packed(place.layout.type), place.history)
        with storage.locked():
            storage.move_to(card)


def join(x: Tensor, storage: Storage, layout: Layout, history: History | None = None) -> Tensor:
    """Make `x` these elements of the Storage, as the root of a Family. By default it has no history."""
    history = history or History(layout.type)
    Place(x, Family(storage, layout, x, history), layout, history, True)
    return x


def own(x: Tensor, array: Array) -> Tensor:
    """Give `x` a contiguous, writable array that nothing else has, so that no write need copy it."""
    type = TensorType.of(array)
    return join(x, Storage(array, is_own=True), Layout.packed(type.dtype, type.shape))


def new_tensor() -> Tensor:
    """One that is about to get a Place."""
    return Tensor.__new__(Tensor)


def view_of(x: Tensor, compute: Callable[[Tensor], Tensor], layout: Layout) -> Tensor:
    """`compute(x)`, which selects or rearranges elements, as the part of the Storage of `x` that it is."""
    place = placed(x)
    family, storage = place.family, place.family.storage
    if storage.is_exposed:  # Computing it would copy all of `x`.
        is_tracked = mode.grad_enabled and layout.dtype.real is place.layout.dtype.real
        parent = place.history if is_tracked else History(place.layout.type)
        result, history = new_tensor(), _moved(parent.holding(None), place.layout, layout)
        is_apart = history.stop_gradient != place.history.stop_gradient
    else:
        result, history = compute(x), None
        if result is x:
            result = Tensor(_copy_of(x.value))  # type: ignore[arg-type]
        is_apart = result.value.stop_gradient != x.value.stop_gradient
    is_apart |= layout.dtype is not family.layout.dtype and layout.dtype.real is not family.layout.dtype.real
    if is_apart:
        family = Family(storage, layout, result, history or result.value.history)  # type: ignore[union-attr]
    Place(result, family, layout, history, is_apart)
    return result


def view_at(x: Tensor, layout: Layout, is_detached: bool) -> Tensor:
    """The view at this layout, whose offset counts from the first element of `x`."""
    place = placed(x.resident())
    layout = layout._replace(offset=layout.offset + place.layout.offset)
    if is_detached:
        return join(new_tensor(), place.family.storage, layout)
    Place(view := new_tensor(), place.family, layout, _moved(place.history.holding(None), place.layout, layout), False)
    return view


def memory_of(place: Place) -> Tensor:
    """All the Storage that a tensor lies in, as a vector."""
    family, dtype = place.family, place.layout.dtype
    layout = Layout.packed(dtype, [family.storage.array.nbytes // dtype.itemsize])
    Place(view := new_tensor(), family, layout, _moved(family.history.holding(None), family.layout, layout), False)
    return view


def overlap(written: Sequence[Tensor], tensors: Sequence[Tensor]) -> bool:
    """Whether a write to one of the first may show in another of the second."""
    places: dict[Storage, list[Place]] = {}
    for place in filter(None, map(place_of, written)):
        places.setdefault(place.family.storage, []).append(place)
    return bool(places) and any(
        other is not place and other.layout.may_overlap(place.layout)
        for place in filter(None, map(place_of, tensors))
        for other in places.get(place.family.storage, ())
    )


def _copy_of(value: EagerValue) -> EagerValue:
    if value.stop_gradient or not mode.grad_enabled:
        return EagerValue(value.array, value.type)
    return step_history(prim.identity, [value], {}, value.type).holding(value.array)


def write(x: Tensor, new: EagerValue) -> None:
    """Give an eager tensor these elements, and with gradients on, their history.

    A parameter takes no history, and nor does a leaf that is given data without any. An untracked write leaves the
    gradient's path as it was. With another shape or dtype, the tensor leaves the Storage that it had.
    """
    place = place_of(x)
    if place is not None and place.layout.type == new.type:
        family = place.family
        history = _after_write(family.history, family.is_parameter, new, family.layout, place.layout)
        with family.storage.locked():
            steps = family.storage.steps_to_write(place.layout, new.array)
            uninterrupted(*steps, functools.partial(setattr, family, "history", history))
        return
    old = x.value
    if isinstance(old, EagerValue) and old.type == new.type:
        history = _after_write(old.history, x.is_parameter, new, None, None)
    elif mode.grad_enabled and not new.stop_gradient and not x.is_parameter:
        history = _copy_of(new).history
    else:
        history = History(new.type)
        history.stop_gradient = old.stop_gradient or (mode.grad_enabled and x.state_name is None)
        history.leaf = weakref.ref(x)
    array = unborrowed(new.array)
    if GPU_IS_USED and (old.type == new.type or card_of(array) is None):  # Like a Storage, it stays where it is.
        array = sent_to(card_of_tensor(x), array)
    x.writes_apart = (x.writes_apart if place is None else place.family.storage.version) + 1
    leave(x)
    x.value = history.holding(array)


def combine_in_place(x: Tensor, function: np.ufunc, y: Array) -> bool:
    """An untracked `write` of `function(x, y)`, which has the type of `x`. Returns False to leave it to `write`.

    An array that `x` was made with may be shared, so the first result goes to memory that later ones can reuse.
    """
    place = place_of(x)
    if GPU_IS_USED and (card_of_tensor(x) or card_of(y)):
        return False
    if place is None or not place.family.storage.is_own:
        is_reordered = not x.array.flags.c_contiguous and 0 not in x.array.strides  # Its order is worth keeping.
        if is_reordered or not (place := placed(x)).is_whole:
            return False
        result = quiet().run(function, x.array, y, aligned_empty(place.layout.shape, place.layout.dtype.numpy))
        uninterrupted(*place.family.storage.steps_to_write(place.layout, result, is_own=True))
        return True
    with place.family.storage.locked():
        elements = place.family.storage.writable(place.layout)
        quiet().run(function, elements, y, elements)
    return True


def leave(x: Tensor) -> None:
    """Before a tensor is given other storage."""
    place = place_of(x)
    if place is not None and x.state_name is not None and (home := place.family.storage.home) is not None:
        home.release(place.family.storage)


def scatter_into(x: Tensor, updates: EagerValue, indices: Sequence[EagerValue], combine: str) -> None:
    """`write` of a `scatter` that sets or adds, at the cost of the updates. The indices must be in range."""
    place = placed(x)
    family, history = place.family, place.family.history
    if mode.grad_enabled and not (updates.stop_gradient and history.producer is None):
        operands = [place.history.holding(None), updates, *indices]
        new = step_history(prim.scatter, operands, {"mode": combine}, place.layout.type).holding(None)
        history = _after_write(history, family.is_parameter, new, family.layout, place.layout)
    at = tuple(index.array for index in indices)
    with family.storage.locked(), np.errstate(all="ignore"):
        step = scatter_step(place, at, updates.array, combine)
        uninterrupted(step, functools.partial(setattr, family, "history", history))


_scatter_on_card: list[Callable[..., Step]] = []


def set_scatter_on_card(step: Callable[..., Step]) -> None:
    """That takes a kernel, so `graphc.eager` chooses it."""
    _scatter_on_card[:] = [step]


def scatter_step(place: Place, at: tuple[Array, ...], updates: Array, combine: str) -> Step:
    if card := card_of(place.family.storage.array):
        return _scatter_on_card[0](card, place.family.storage.writable(place.layout), at, updates, combine)
    write: Callable[..., object] = operator.setitem if combine == "set" else np.add.at
    return functools.partial(write, place.family.storage.writable(place.layout), at, np.asarray(updates, order="C"))


def _after_write(
    root: History, is_parameter: bool, new: EagerValue, whole: Layout | None, part: Layout | None
) -> History:
    if not mode.grad_enabled or is_parameter or (new.stop_gradient and (root.producer is None or root.stop_gradient)):
        return root
    if whole == part and not new.stop_gradient:
        return step_history(prim.identity, [new], {}, new.type)
    if whole is None or part is None:
        whole = part = Layout.packed(new.type.dtype, new.type.shape)
    backward = functools.partial(_write_backward, whole, part)
    return step_history(OPAQUE, [root.holding(None), new], {"backward": backward}, root.type)


def _write_backward(whole: Layout, part: Layout, gradients: list[Any], needs: list[bool]) -> list[Tensor | None]:
    (gradient,) = gradients
    return [
        _relaid(gradient, whole, whole, part) if needs[0] else None,
        _relaid(gradient, whole, part) if needs[1] else None,
    ]


def _moved(value: EagerValue, source: Layout, target: Layout, cleared: Layout | None = None) -> History:
    """The history of `_relaid`. That is linear, and its transpose is the same with the two layouts exchanged."""

    def backward(gradients: list[Any], needs: list[bool]) -> list[Tensor]:
        return [_relaid(gradients[0], target, source, cleared)]

    return step_history(OPAQUE, [value], {"backward": backward}, target.type)


def _relaid(x: Tensor, source: Layout, target: Layout, cleared: Layout | None = None) -> Tensor:
    """What lies at `target`, if zeros were written with `x` at `source`, and then with zeros again at `cleared`."""
    if not x.is_eager and source.dtype is target.dtype is (cleared or source).dtype:
        return _gathered(x, source, target, cleared)
    array = _relaid_array(x.array, source, target, cleared)
    history = _moved(x.value, source, target, cleared) if mode.grad_enabled else History(target.type)  # type: ignore[arg-type]
    return Tensor(history.holding(array))


def _relaid_array(array: Array, source: Layout, target: Layout, cleared: Layout | None) -> Array:
    extents = [layout.extent for layout in (source, target) if layout.extent]
    start, stop = min((e.start for e in extents), default=0), max((e.stop for e in extents), default=0)
    data = np.zeros(stop - start, np.uint8) if (card := card_of(array)) is None else zeros_on(card, stop - start)
    source.over(data, start)[...] = array
    if cleared is not None:
        cleared.over(data, start)[...] = 0
    return target.over(data, start)


def _gathered(x: Tensor, source: Layout, target: Layout, cleared: Layout | None) -> Tensor:
    """`_relaid` as ops, for a backward pass that `vmap` records. The elements' numbers, from 1, show where they go."""
    from graphc.tracing import core  # It needs this module.

    def of_numbers(layout: Layout) -> Layout:
        offset, *strides = (step // x.dtype.itemsize * 8 for step in (layout.offset, *layout.strides))
        return Layout(DType.int64, layout.shape, tuple(strides), offset)

    count = math.prod(source.shape)
    numbers = np.arange(1, count + 1).reshape(source.shape)
    taken = _relaid_array(numbers, of_numbers(source), of_numbers(target), cleared and of_numbers(cleared))
    return core.gather(core.pad_axis(core.reshape(x, [count]), 0, 1, count + 1), core.constant(taken.copy()))
