"""Views, writes and histories as eager mode has them, on the values of a Program.

A view remembers how it is computed from its parent, and is computed again once its root has been written to. A write to
a view is a write to its parent. `graphc.tracing.aliases` has the eager side of each rule.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import SERIALS, Value
from graphc.graph.sizes import Expr
from graphc.jit.python import inputs, numbers
from graphc.jit.python.tracer import refuse, tracer
from graphc.tracing import aliases, core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply, current_frame, read, snapshot
from graphc.tracing.layouts import Layout
from graphc.tracing.mode import mode, using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor, UnknownSize


@dataclass(eq=False)
class View:
    parent: Tensor
    compute: Callable[[Tensor], Tensor]
    layout: Layout | None  # In its root's elements, if that is known.
    is_apart: bool  # Whether it has a history of its own.
    made_at: int


def _is_parameter(x: Tensor) -> bool:
    place = aliases.place_of(x)
    return x.is_parameter if place is None else place.family.is_parameter


def _has_no_history(x: Tensor) -> bool:
    place = aliases.place_of(x)
    return (x.value if place is None else place.family.history).producer is None


def with_history(new: Tensor, old: Tensor) -> Tensor:
    """The elements of `new`, whose gradient goes where that of `old` does."""
    new = snapshot(new) if read(new).stop_gradient else core.detach(new)
    with using(grad_enabled=True):
        return new if read(old).stop_gradient else apply(prim.assign, new, old)


class Sharing:
    """The `EagerRules` of a trace."""

    def __init__(self) -> None:
        self.views: dict[Tensor, View] = {}
        self.written_at: dict[Tensor, int] = {}
        self._before_stop: dict[Value, Value] = {}
        self._start, self._clock = next(SERIALS), itertools.count(1)

    def adopt(self, x: Tensor) -> Tensor:
        """The stand-in for a tensor that graphc's own code brings, such as an optimizer's moment."""
        if x.graph_block is not None or (x.state_name is None and x.value.identity > self._start):
            return x
        if x.state_name in tracer.inputs.program.supplied:
            return x
        return tracer.outside.load_fixed(x, x.name)  # type: ignore[no-any-return]

    def root(self, x: Tensor, *, of_history: bool = False) -> Tensor:
        while x in self.views and not (of_history and self.views[x].is_apart):
            x = self.views[x].parent
        return x

    def read(self, frame: Frame, x: Tensor) -> Value:
        view = self.views.get(x := self.adopt(x))
        if view is None or view.made_at > self.written_at.get(self.root(x), 0):
            return frame.read_handle(x)
        with using(interpreter=frame, grad_enabled=True):
            fresh = view.compute(snapshot(view.parent))
            value = read(with_history(fresh, Tensor(frame.read_handle(x))) if view.is_apart else fresh)
        if x.graph_block is frame.block and frame is current_frame():  # An inner one may be holding back a write.
            x.value, view.made_at = value, next(self._clock)
        return value

    def note_write(self, x: Tensor) -> None:
        self.written_at[x] = next(self._clock)

    def origin(self, frame: Frame, x: Tensor) -> Value:
        value = frame.read(x)
        while value.producer is not None and value.producer.kind is prim.assign:
            value = value.producer.inputs[1]
        return value

    def show_size(self, size: Expr) -> Tensor | UnknownSize:
        """For code that is not converted. In the user's, a -1 could pass unnoticed, but a tensor works or raises."""
        return apply(prim.size, value=size) if tracer.is_unconverted else UnknownSize(size)

    def is_one(self, size: Expr) -> bool | None:
        return bool(numbers.from_size(size) == 1) if tracer.inputs.knows(size) else None

    def creates_variable(self) -> None:
        if not tracer.is_export:
            refuse("it creates a parameter")

    def is_view(self, x: Tensor) -> bool:
        return x in self.views

    def layout(self, x: Tensor) -> Layout | None:
        if x in self.views:
            return self.views[x].layout
        given = tracer.inputs.by_handle.get(x)
        return Layout.packed(x.dtype, x.sizes) if given is None or inputs.is_packed(given.source.value) else None

    def view(
        self, x: Tensor, compute: Callable[[Tensor], Tensor], locate: Callable[[Layout], Layout | None], may_copy: bool
    ) -> Tensor:
        whole = snapshot(x := self.adopt(x))
        result, around = compute(whole), self.layout(x)
        result = apply(prim.identity, whole) if result is whole or result.graph_block is None else result
        if may_copy and (given := tracer.inputs.by_handle.get(self.root(x))):
            given.is_reshaped = True
        try:
            layout = around and locate(around)
            if around is not None and layout is None:
                return result
        except TypeError:  # The answer depends on a free size.
            layout = None
        if layout is None and may_copy and [n for n in x.sizes if n != 1] != [n for n in result.sizes if n != 1]:
            tracer.copies.link(result, [x])
            return result
        is_apart = result.stop_gradient != whole.stop_gradient or result.dtype.real is not x.dtype.real
        self.views[result] = View(x, compute, layout, is_apart, next(self._clock))
        return result

    def detached(self, x: Tensor) -> Tensor:
        result = self.view(x, core.detach, lambda layout: layout, False)
        self.views[result].is_apart = True
        return result

    def rebind(self, frame: Frame, x: Tensor, new: Tensor, cause: Tensor | None = None) -> None:
        """`cause` is what was assigned to a part of `x`, if `new` is the whole of it afterwards."""
        x = self.adopt(x)
        if new.type != x.type and not _may_be_alike(x, new):
            self._leave(x, "changes the shape or the dtype of")
            x.value = frame.read_as_result(new)
            return
        root = self.root(x, of_history=True)
        is_stopped = frame.read(new if cause is None else cause).stop_gradient
        is_tracked = mode.grad_enabled and not (is_stopped and (frame.read(root).stop_gradient or self.is_leaf(root)))
        given = tracer.inputs.by_handle.get(root)
        is_tracked = is_tracked and not (given is not None and given.settle(_is_parameter))
        if is_tracked and tracer.has_converted and not frame.read(root).stop_gradient and self.is_leaf(root):
            refuse("it writes to a leaf, which may or may not get a history, depending on a tensor")
        with using(grad_enabled=True):
            self._store(frame, x, core.reshape(new, x.sizes), is_tracked)

    def _store(self, frame: Frame, x: Tensor, new: Tensor, is_tracked: bool) -> None:
        view = self.views.get(x)
        if view is None or (view.is_apart and is_tracked):
            if is_tracked and frame.read(new).stop_gradient and not frame.read(x).stop_gradient:
                new = select(core.scalar(False, DType.bool), x, new)  # It keeps its place on the tape.
            frame.write(x, frame.read_as_result(apply(prim.identity, new) if is_tracked else with_history(new, x)))
        if view is not None:
            self._store(frame, view.parent, _put_back(view, new), is_tracked and not view.is_apart)
            return
        tracer.copies.note_write(x)
        if (given := tracer.inputs.by_handle.get(x)) is not None:
            given.is_written, given.is_tracked = True, given.is_tracked or is_tracked

    def is_leaf(self, x: Tensor) -> bool:
        """For a tensor that needs a gradient."""
        given, value = tracer.inputs.by_handle.get(x), x.value
        if given is not None:
            return not given.is_tracked and given.settle(_has_no_history)
        while isinstance(value, Value) and value.producer is not None and value.producer.kind is prim.assign:
            value = value.producer.inputs[1]
        return isinstance(value, Value) and value.has_own_stop

    def _leave(self, x: Tensor, action: str, *, even_an_input: bool = False) -> Tensor:
        """Before a handle stands for other elements. Its views go on seeing the old ones, through another handle."""
        _require_local(x, action)
        given, successor = tracer.inputs.by_handle, Tensor(read(x))
        if x in given and not even_an_input:
            refuse(f"it {action} {given[x].source.path}")
        for view in self.views.values():
            view.parent = successor if view.parent is x else view.parent
        for table in (self.views, self.written_at, given):
            if x in table:
                table[successor] = table.pop(x)  # type: ignore[assignment]
        if len(originals := tracer.copies.originals(x)) > 1:
            tracer.copies.link(successor, [original for original in originals.values() if original is not x])
        return successor

    def become(self, x: Tensor, view: Tensor) -> None:
        stays_trainable = not mode.grad_enabled and not read(x).stop_gradient
        self._leave(x, "changes the shape of")
        x.value = read(view)
        if view in self.views:
            self.views[x] = self.views.pop(view)
        if stays_trainable:
            self.set_stop_gradient(x, False)

    def share(self, x: Tensor, other: Tensor) -> None:
        """`x.data = other`."""
        if x.type != other.type:
            refuse("it gives a tensor data of another shape or dtype")
        other, layout = self.detached(other), self.layout(other)
        value = read(with_history(other, x))
        self._leave(x, "replaces the data of", even_an_input=True)
        x.value, self.views[x] = value, View(other, lambda whole: whole, layout, True, next(self._clock))

    def set_stop_gradient(self, x: Tensor, stop: bool) -> None:
        """What has used the tensor keeps what it saw."""
        old, given = read(x), tracer.inputs.by_handle.get(x)
        if old.stop_gradient == stop:
            return
        _require_local(x, "sets stop_gradient of")
        tracer.copies.note_write(x)
        if x in self.views:
            before = self._leave(x, "")
            self.views[x] = View(before, lambda whole: whole, self.layout(before), True, next(self._clock))
        if not stop and old in self._before_stop:
            x.value = self._before_stop[old]
        elif not stop and given is not None:
            if old is not given.first or not given.settle(_has_no_history):
                refuse(f"it clears stop_gradient of {given.source.path}, which has been written to or has a history")
            edit.set_stop_gradient(old, False)
        else:
            x.value = new = read(core.detach(Tensor(old)))
            new.stop_gradient = stop
            self._before_stop.update({new: old} if stop else {})

    def unstopped(self, x: Tensor) -> Tensor:
        """With the history that `stop_gradient` hides."""
        return Tensor(self._before_stop.get(read(x), read(x)))

    def before_gradient(self, sources: list[Tensor]) -> None:
        """Eagerly a gradient would follow an input's history beyond the call, and might find a source there."""
        roots = {self.adopt(x) for x in sources}
        for handle, given in list(tracer.inputs.by_handle.items()):
            others = any(root in tracer.inputs.by_handle for root in roots - {handle})
            if others and not given.stops_at_first and not given.settle(_has_no_history):
                refuse(f"it takes a gradient while {given.source.path} has a history from before the call")


def _require_local(x: Tensor, action: str) -> None:
    frame = current_frame()
    if frame is None or x.graph_block not in (None, frame.block):
        refuse(f"it {action} a tensor inside a branch or a loop that depends on a tensor")


def _may_be_alike(x: Tensor, y: Tensor) -> bool:
    pairs = zip(x.sizes, y.sizes, strict=False)
    return (x.dtype, x.ndim) == (y.dtype, y.ndim) and not any(isinstance(a - b, int) and a != b for a, b in pairs)


def _put_back(view: View, new: Tensor) -> Tensor:
    """The parent, with `new` where the view lies. The view of each element's position tells where that is."""
    parent = snapshot(view.parent)
    if new.dtype is not parent.dtype:
        refuse("it writes through a view of another dtype")
    numbered = core.reshape(core.iota(parent.count), parent.sizes)
    positions = view.compute(numbered)
    op = positions.graph_value.producer
    if positions is numbered or (op and op.kind in (prim.reshape, prim.detach) and op.inputs[0] is numbered.value):
        return core.reshape(new, parent.sizes)
    flat = core.reshape(parent, [parent.count])
    updates, indices = (core.reshape(part, [new.count]) for part in (new, positions))
    return core.reshape(core.scatter(flat, updates, indices, mode="set"), parent.sizes)
