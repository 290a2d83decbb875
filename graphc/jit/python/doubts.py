"""What is left when the paths through a branch or a loop disagree on more than a tensor's elements.

Nothing goes wrong until the code uses such a thing, and most are temporaries that it never does.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from graphc.jit.python.numbers import Number, fail_if
from graphc.jit.python.tracer import learn, refuse, tracer
from graphc.tracing.tensor import Tensor


@dataclass(eq=False)
class Unknown:
    reason: str
    lesson: Hashable = None  # With which another attempt would know it.


@dataclass(eq=False)
class Maybe:
    """A variable or an entry that only some paths set."""

    value: Any
    is_absent: Number


@dataclass(eq=False)
class Rows:
    """Among a list's items: as many more as the tensor has rows."""

    tensor: Tensor | None  # None while a loop that only appends is being traced.
    kind: type  # Of the items: Tensor, or a Python number's.
    most: int | None = None
    lengths: Tensor | None = None  # Of the items' first axes, if those vary. The tensor is then their concatenation.


class Copies:
    """What paths merge into is a copy, where eagerly it is one of the originals. A write to either shows that."""

    def __init__(self) -> None:
        self._originals: dict[int, dict[int, object]] = {}
        self._copies: dict[int, list[object]] = {}
        self._spoiled: dict[int, object] = {}

    def originals(self, thing: object) -> dict[int, object]:
        thing = tracer.sharing.root(thing) if isinstance(thing, Tensor) else thing
        return self._originals.get(id(thing), {}) | {id(thing): thing}

    def link(self, copy: object, sides: Iterable[object]) -> None:
        self._originals[id(copy)] = {key: item for side in sides for key, item in self.originals(side).items()}
        for key in (*self._originals[id(copy)], id(copy)):
            self._copies.setdefault(key, []).append(copy)

    def may_be_same(self, a: object, b: object) -> bool:
        return bool(self._originals.keys() & {id(a), id(b)} and self.originals(a).keys() & self.originals(b).keys())

    def note_write(self, thing: object) -> None:
        for key, original in self.originals(thing).items() if id(thing) in self._copies else ():
            for other in (original, *self._copies[key]):
                if other is not thing:
                    if id(other) in tracer.outside.sources or (
                        isinstance(other, Tensor) and other in tracer.inputs.by_handle
                    ):
                        refuse("it writes to what may or may not be an input, depending on a tensor")
                    self._spoiled[id(other)] = other

    def is_spoiled(self, thing: object) -> bool:
        return (
            bool(self._spoiled)
            and id(tracer.sharing.root(thing) if isinstance(thing, Tensor) else thing) in self._spoiled
        )


def resolved(thing: Any) -> Any:
    """A value that the code is about to use."""
    if type(thing) is Unknown:
        if thing.lesson is not None and thing.lesson not in tracer.lessons:
            learn(thing.lesson)
        refuse(thing.reason)
    if type(thing) is Maybe:
        fail_if(thing.is_absent, "the path that was taken does not set a variable that is read")
        return resolved(thing.value)
    if tracer.copies.is_spoiled(thing):
        refuse("it reads what an earlier write may or may not have changed, depending on a tensor")
    return thing
