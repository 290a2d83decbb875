"""Eager writes that take effect all at once, so that neither an error nor a signal finds half of a step or a load.

Outside `all_at_once`, and in a Program, each function here acts directly.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from graphc.tracing import aliases, core
from graphc.tracing.bind import rebind, require_assignable
from graphc.tracing.mode import Settings, using
from graphc.tracing.placement import card_of_tensor, sent_to
from graphc.tracing.storage import Home, Storage, unborrowed
from graphc.tracing.tensor import Tensor
from graphc.utils.signals import Step, uninterrupted


class _Rows(NamedTuple):
    ids: Tensor
    rows: Tensor
    mode: str


class _Stage(Settings):
    writes: dict[Tensor, Tensor | _Rows] | None = None
    writers: dict[Storage, list[Tensor]]


_stage = _Stage()


def all_at_once(work: Callable[[], object]) -> None:
    """Call `work`, then do what it passed to `assign` and `assign_rows`. The writes are untracked."""
    with _stage.using(writes={}, writers={}), using(grad_enabled=False):
        work()
        _commit()


def assign_all(values: Mapping[Tensor, Tensor], *also: Step) -> None:
    with _stage.using(writes={}, writers={}):
        for x, new in values.items():
            current(x)
            assign(x, new)
        _commit(*also)


def current(x: Tensor) -> Tensor:
    """`x` as it will be."""
    writes = _stage.writes
    if writes is None:
        return x
    x = x.resident()
    pending = writes.get(x)
    if pending is None and (place := aliases.place_of(x)) is not None:
        others = _stage.writers.get(place.family.storage, ())
        if any(aliases.placed(other).layout.may_overlap(place.layout) for other in others):
            _commit()  # Weights that share memory each see the other's update.
    if isinstance(pending, _Rows):
        pending = writes[x] = core.scatter(x, pending.rows, pending.ids, mode=pending.mode)
    return x if pending is None else pending


def assign(x: Tensor, new: Tensor) -> None:
    if _stage.writes is None:
        rebind(x, new)
    else:
        require_assignable(x, new)
        _note(x.resident(), new)


def assign_rows(table: Tensor, ids: Tensor, rows: Tensor, mode: str) -> None:
    """`assign` of a `scatter` that sets or adds, at the cost of the rows. It needs `all_at_once`."""
    table, before = table.resident(), current(table)
    _note(table, _Rows(ids, rows, mode) if before is table else core.scatter(before, rows, ids, mode=mode))


def _note(x: Tensor, new: Tensor | _Rows) -> None:
    assert _stage.writes is not None
    _stage.writes[x] = new
    place = aliases.placed(x) if isinstance(new, _Rows) else aliases.place_of(x)
    if place is not None:
        _stage.writers.setdefault(place.family.storage, []).append(x)


def _commit(*also: Step) -> None:
    homes = {storage.home for storage in _stage.writers}
    _commit_within(sorted(filter(None, homes), key=id), also)
    _stage.writers.clear()


def _commit_within(homes: list[Home], also: tuple[Step, ...]) -> None:
    if homes:
        with homes[0].lock:
            return _commit_within(homes[1:], also)
    assert _stage.writes is not None
    steps = [step for x, new in _stage.writes.items() for step in _steps(x, new)]
    with np.errstate(all="ignore"):
        uninterrupted(*steps, *also, _stage.writes.clear)


def _steps(x: Tensor, new: Tensor | _Rows) -> list[Step]:
    place = aliases.place_of(x)
    if place is None:
        assert isinstance(new, Tensor)
        array = sent_to(card_of_tensor(x), unborrowed(new.array))
        return [functools.partial(setattr, x, "value", x.value.history.holding(array))]  # type: ignore[union-attr]
    if isinstance(new, Tensor):
        return place.family.storage.steps_to_write(place.layout, new.array)
    return [aliases.scatter_step(place, (new.ids.array,), new.rows.array, new.mode)]
