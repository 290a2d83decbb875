"""Undoing what a branch or a loop's body does to variables and containers, so that the other paths can be traced."""

from __future__ import annotations

import contextlib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from types import CellType
from typing import Any, TypeVar

from graphc.jit.python.guards import ABSENT
from graphc.jit.python.tracer import refuse

T = TypeVar("T")
CONTAINERS = (OrderedDict, defaultdict, dict, list, set, deque)
Changes = dict[int, tuple[Any, Any]]  # Cells and containers by their ids, each with a content.


def base_of(container: object) -> Any:
    """The built-in class whose methods do not run any of the user's code."""
    return next(base for base in CONTAINERS if isinstance(container, base))


def content_of(holder: Any) -> Any:
    """A cell's value, or a plain copy of a container."""
    if isinstance(holder, CellType):
        try:
            return holder.cell_contents
        except ValueError:
            return ABSENT
    base = base_of(holder)
    if isinstance(holder, dict):
        return {key: dict.__getitem__(holder, key) for key in base.__iter__(holder)}
    return list(base.__iter__(holder))


def refill(holder: Any, content: Any) -> None:
    if not isinstance(holder, CellType):
        base = base_of(holder)
        base.clear(holder)
        if isinstance(holder, dict):
            for key, item in content.items():
                base.__setitem__(holder, key, item)
        else:
            (set.update if base is set else base.extend)(holder, content)
    elif content is not ABSENT:
        holder.cell_contents = content
    elif content_of(holder) is not ABSENT:
        del holder.cell_contents


def is_unchanged(holder: object, before: Any, after: Any) -> bool:
    if isinstance(holder, CellType):
        return before is after
    parts = [[*content, *content.values()] if isinstance(content, dict) else content for content in (before, after)]
    return list(map(id, parts[0])) == list(map(id, parts[1]))


class Journal:
    """A region is a branch or a body that is being traced. What is born inside one needs no undoing there."""

    def __init__(self) -> None:
        self._births: dict[int, tuple[int, object]] = {}
        self._regions: list[tuple[int, Changes]] = []
        self._count = 0
        self._recent: list[int] = []
        self.names: dict[int, str] = {}  # Of the variables whose cells were touched.

    @property
    def is_in_region(self) -> bool:
        return bool(self._regions)

    def born(self, new: T) -> T:
        self._births.setdefault(id(new), (self._count, new))
        self._count += 1
        return new

    def is_local(self, thing: object) -> bool:
        return id(thing) in self._births

    def forget(self, thing: object) -> None:
        """It is no longer what the code would expect."""
        del self._births[id(thing)]

    @contextlib.contextmanager
    def recent(self) -> Iterator[None]:
        """Inside it, `is_recent` tells what has been born since it began."""
        self._recent.append(self._count)
        try:
            yield
        finally:
            self._recent.pop()

    def is_recent(self, thing: object) -> bool:
        return bool(self._recent) and self._births.get(id(thing), (-1,))[0] >= self._recent[-1]

    def is_older(self, thing: object) -> bool:
        """Whether it may have been there before the innermost region began."""
        return bool(self._regions) and self._births.get(id(thing), (-1,))[0] < self._regions[-1][0]

    def touch(self, holder: object) -> None:
        """Before it is changed."""
        if self.is_older(holder) and id(holder) not in self._regions[-1][1]:
            self._regions[-1][1][id(holder)] = holder, content_of(holder)

    def touch_variables(self, function: Any) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self.names[id(cell)] = name
            self.touch(cell)

    def require_own(self, thing: object, action: str) -> None:
        """For a change that cannot be undone."""
        if self.is_older(thing):
            refuse(f"{action} inside a branch or a loop that depends on a tensor")

    @contextlib.contextmanager
    def region(self) -> Iterator[Changes]:
        """On leaving it, all is as before, and what it gave holds the contents that the region had left."""
        before, after = Changes(), Changes()
        self._regions.append((self._count, before))
        try:
            yield after
        finally:
            self._regions.pop()
            for key, (holder, old) in before.items():
                if not is_unchanged(holder, old, new := content_of(holder)):
                    after[key] = holder, new
                    refill(holder, old)
