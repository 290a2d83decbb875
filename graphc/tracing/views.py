"""Eager views: a write to a tensor also reaches those that are reshaped, transposed or sliced from the same data.

Values never change, so nothing is really shared. An assignment makes a new Value for the whole, and each living view
is read from it again. A tensor that is rebound in any other way stops being a view.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.nodes import Value
from graphc.tracing import core
from graphc.tracing.bind import apply, current_frame, rebind
from graphc.tracing.mode import mode, using
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

Step = Callable[[Tensor], Tensor]


class _Storage:
    def __init__(self, whole: EagerValue | Value) -> None:
        self.whole = whole
        self.views: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


class _View(NamedTuple):
    storage: _Storage
    steps: tuple[Step, ...]
    value: EagerValue | Value  # What the tensor stood for when it was last read from the storage.

    def read(self, whole: Tensor) -> Tensor:
        for step in self.steps:
            whole = step(whole)
        return whole

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()  # A copy of a tensor is a view of nothing.


def _view_of(x: Tensor) -> _View | None:
    view: _View | None = vars(x).get("_view")
    return view if view and view.value is x.value else None


def _link(x: Tensor, storage: _Storage, steps: tuple[Step, ...]) -> _View:
    view = vars(x)["_view"] = _View(storage, steps, x.value)
    storage.views[id(x)] = x
    return view


def viewed(x: Tensor, step: Step) -> Tensor:
    """`step(x)`, which only rearranges or selects elements, as a view of `x` in eager mode."""
    result = step(x)
    if current_frame() is None:
        result = apply(prim.identity, x) if result is x else result
        source = _view_of(x) or _link(x, _Storage(x.value), ())
        _link(result, source.storage, (*source.steps, step))
        if x.origin is not None or "_base" in vars(x):
            vars(result)["_base"] = x  # `w.detach()[0].add_(1)` reaches `w` only while the detached tensor lives.
    return result


def assign(x: Tensor, new: Tensor) -> Tensor:
    """Rebind `x` to `new` and, if that keeps its type, bring the other views of its data up to date."""
    own = _view_of(x) if current_frame() is None and x.type == new.type else None
    rebind(x, new)
    if own is None:
        return x
    storage, whole = own.storage, x
    if own.steps:
        old = Tensor(storage.whole)
        offsets = own.read(core.reshape(core.iota(old.count), old.sizes))
        whole = core.reshape(core.scatter(core.reshape(old, [old.count]), new, offsets, mode="set"), old.sizes)
    _link(x, storage, own.steps)
    storage.whole = whole.value
    others = [(other, view) for other in storage.views.values() if other is not x and (view := _view_of(other))]
    for other, view in sorted(others, key=lambda pair: len(pair[1].steps)):
        if view.storage is storage:
            _refresh(other, view)
    return x


def _refresh(x: Tensor, view: _View) -> None:
    # A leaf that wants a gradient stays one, and a view that had a history gets one again, even under `no_grad`.
    tracked = mode.grad_enabled if x.stop_gradient else bool(view.steps) and x.value.producer is not None
    with using(grad_enabled=tracked or (mode.grad_enabled and x.value.producer is not None)):
        rebind(x, view.read(Tensor(view.storage.whole)))
    _link(x, view.storage, view.steps)
    if not view.steps:
        view.storage.whole = x.value
