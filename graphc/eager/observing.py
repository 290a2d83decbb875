"""How debugging tools see eager work. Without one, ops take no notice of this."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from graphc.gpu.cards import started_cards
from graphc.graph.dtypes import Array
from graphc.graph.errors import Location


class Event(NamedTuple):
    """An op, a stretch of a backward pass or an optimizer's step that has just ended."""

    name: str
    location: Location
    began: int  # In nanoseconds.
    ended: int
    is_native: bool
    operands: Sequence[Array] = ()
    results: Sequence[Array] = ()
    attrs: dict[str, Any] | None = None


class Observer(Protocol):
    sees_each_op: bool  # Of a backward pass or a step too, and before anything is written.

    def note(self, event: Event) -> None:
        """It may raise."""


OBSERVERS: list[Observer] = []
clock: Callable[[], int] = time.perf_counter_ns


def each_op_is_seen() -> bool:
    return any(observer.sees_each_op for observer in OBSERVERS)


def report(event: Event) -> None:
    if cards := started_cards():  # An op there has only been queued.
        for card in cards:
            card.synchronize()
        event = event._replace(ended=clock())
    for observer in OBSERVERS.copy():
        observer.note(event)
