"""Where the time of eager code goes."""

from __future__ import annotations

import json
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from graphc.debug.tables import table
from graphc.eager.observing import OBSERVERS, Event, clock
from graphc.files.disk import PathLike

_TRACED_EVENTS = 100_000


class OpTime(NamedTuple):
    """All `calls` of an op from one line: their `seconds`, their `share` of all ops' time, and how many were native."""

    name: str
    where: str
    seconds: float
    calls: int
    native_calls: int
    share: float


class EagerProfile:
    """`rows` has the ops, stretches of backward passes and optimizers' steps, slowest first."""

    sees_each_op = False

    def __init__(self) -> None:
        self._totals: dict[tuple[str, str], list[int]] = {}
        self._events = deque[tuple[str, str, int, int, int]](maxlen=_TRACED_EVENTS)
        self._began, self._ended = clock(), 0

    def note(self, event: Event) -> None:
        where = f"{Path(event.location.file).name}:{event.location.line}"
        totals = self._totals.setdefault((event.name, where), [0, 0, 0])
        totals[:] = totals[0] + event.ended - event.began, totals[1] + 1, totals[2] + event.is_native
        self._events.append((event.name, where, event.began, event.ended, threading.get_ident()))

    @property
    def seconds(self) -> float:
        """Of the whole `with` block."""
        return ((self._ended or clock()) - self._began) / 1e9

    @property
    def rows(self) -> list[OpTime]:
        totals = sorted(self._totals.items(), key=lambda item: -item[1][0])
        whole = sum(spent for _, (spent, _, _) in totals) or 1
        return [OpTime(*key, spent / 1e9, calls, native, spent / whole) for key, (spent, calls, native) in totals]

    def __repr__(self) -> str:
        rows = self.rows
        cells = [[f"{r.seconds * 1e3:.3f}", f"{r.share:.1%}", r.calls, r.native_calls, r.where, r.name] for r in rows]
        footer = f"{self.seconds * 1e3:.1f} ms in all, {sum(row.seconds for row in rows) * 1e3:.1f} ms in ops"
        return f"{table(['>ms', '>share', '>calls', '>native', 'source', 'op'], cells)}\n{footer}"

    def save_trace(self, path: PathLike) -> None:
        """Write the last 100,000 ops as a Chrome trace, which Perfetto also opens."""
        events = [
            {"name": name, "ph": "X", "pid": 1, "tid": thread, "args": {"source": where}}
            | {"ts": (began - self._began) / 1e3, "dur": (ended - began) / 1e3}
            for name, where, began, ended, thread in list(self._events)
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}))


@contextmanager
def profile() -> Iterator[EagerProfile]:
    """Time the eager ops of a `with` block, in any thread. An op's time includes compiling it, if that falls inside."""
    OBSERVERS.append(found := EagerProfile())
    try:
        yield found
    finally:
        OBSERVERS.remove(found)
        found._ended = clock()
