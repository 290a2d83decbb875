"""Timing each kernel, in a variant of the code that reads the clock. The ordinary code has no trace of it."""

from __future__ import annotations

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphc.debug.kernels import KernelInfo
from graphc.debug.tables import table
from graphc.files.disk import PathLike
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, located
from graphc.runtime.execution.executable import Executable
from graphc.runtime.execution.store import VariableStore

# A kernel's cells: nanoseconds and launches so far, and when it last began and ended.
_CELLS = 4


class KernelTime(NamedTuple):
    """A kernel's median `seconds` and `launches` in a run, its `share` of all kernels' time, and its rates."""

    kernel: KernelInfo
    seconds: float
    launches: int
    share: float
    gflops: float | None
    gbytes: float | None


class _Run(NamedTuple):
    began: int
    ended: int
    cells: Array  # A row for each kernel.
    copies: dict[str, int]


class Profile:
    """Where the time of a run goes. `rows` has the kernels that ran, slowest first; `seconds` is the median run.

    On a GPU, `copies` has the seconds of those to and from the card.
    """

    def __init__(self, kernels: Sequence[KernelInfo], runs: Sequence[_Run]) -> None:
        self._kernels, self._runs = kernels, runs
        self.seconds = statistics.median(run.ended - run.began for run in runs) / 1e9
        self.copies = {way: statistics.median(run.copies[way] for run in runs) / 1e9 for way in runs[0].copies}
        medians = np.median([run.cells[:, :2] for run in runs], axis=0).tolist()
        whole = sum(spent for spent, _ in medians)
        self.rows: list[KernelTime] = []
        for kernel, (spent, launches) in zip(kernels, medians, strict=True):
            if spent:
                flop_rate, byte_rate = (n * launches / spent if n else None for n in (kernel.flops, kernel.bytes))
                self.rows.append(KernelTime(kernel, spent / 1e9, round(launches), spent / whole, flop_rate, byte_rate))
        self.rows.sort(key=lambda row: -row.seconds)

    def by_scope(self, depth: int | None = None) -> dict[str, float]:
        """The seconds of each scope's kernels, slowest first. With a `depth`, of the paths cut to so many names."""
        if depth is not None and depth < 1:
            raise located(ArgumentError, f"depth must be at least 1, not {depth}")
        sums = defaultdict[str, float](float)
        for row in self.rows:
            sums["/".join(row.kernel.scope.split("/")[:depth])] += row.seconds
        return dict(sorted(sums.items(), key=lambda pair: -pair[1]))

    def __repr__(self) -> str:
        rows = [
            [
                *(row.kernel.name, f"{row.seconds * 1e6:.1f}", f"{row.share:.1%}", row.launches),
                *("-" if rate is None else f"{rate:.1f}" for rate in (row.gflops, row.gbytes)),
                *(row.kernel.scope, row.kernel.where, row.kernel.summary),
            ]
            for row in self.rows
        ]
        headings = ["kernel", ">us", ">share", ">calls", ">GFLOP/s", ">GB/s", "scope", "source", "ops"]
        inside = sum(row.seconds for row in self.rows)
        footer = f"{self.seconds * 1e6:.1f} us a run, {inside * 1e6:.1f} us in kernels (medians of {len(self._runs)})"
        copies = (f"{seconds * 1e6:.1f} us in {way}" for way, seconds in self.copies.items())
        return "\n".join([table(headings, rows), *copies, footer])

    def save_trace(self, path: PathLike) -> None:
        """Write a Chrome trace, which Perfetto also opens. A kernel inside a loop shows its last launch of each run."""
        start = self._runs[0].began

        def event(name: str, began: int, ended: int, **args: object) -> dict[str, object]:
            times = {"ts": (began - start) / 1e3, "dur": (ended - began) / 1e3}
            return {"name": name, "ph": "X", "pid": 1, "tid": 1, **times, "args": args}

        events = []
        for run in self._runs:
            events.append(event("run", run.began, run.ended))
            for kernel, (spent, launches, began, ended) in zip(self._kernels, run.cells.tolist(), strict=True):
                if launches:
                    details = {
                        "scope": kernel.scope,
                        "source": kernel.where,
                        "launches": launches,
                        "total us": spent / 1e3,
                    }
                    events.append(event(f"{kernel.name} {kernel.summary}", began, ended, **details))
        Path(path).write_text(json.dumps({"traceEvents": events}))


def measure(
    timed: Executable, kernels: Sequence[KernelInfo], arrays: tuple[Array, ...], store: VariableStore, runs: int
) -> Profile:
    places = np.full((len(kernels), _CELLS), -1)  # A loop that runs inside one kernel has cells for its first alone.
    for cell, kind, *details in timed.code.plan["cells"]:
        if kind == "time":
            places[tuple(details)] = cell
    timed.run(arrays, store)  # The first run allocates memory and packs weights.
    cells, copies, measured = timed.idle[0].cells, timed.idle[0].copies, []
    for _ in range(runs):
        cells[places[places >= 0]] = 0
        copies.clear()
        began = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        timed.run(arrays, store)
        ended = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        measured.append(_Run(began, ended, np.where(places >= 0, cells[places], 0), dict(copies)))
    return Profile(kernels, measured)
