"""Paddle's profiler, which times steps and, through `debug.profile`, the eager ops in them."""

from __future__ import annotations

import contextlib
import enum
import os
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Self, TypeAlias

from graphc.debug.eager_profiler import EagerProfile, profile
from graphc.graph.errors import ArgumentError, UnsupportedError, located

__all__ = ["Profiler", "ProfilerState", "ProfilerTarget", "export_chrome_tracing", "make_scheduler"]


class ProfilerTarget(enum.Enum):
    """What to time. Only the CPU does any work."""

    CPU = 0
    GPU = 1


class ProfilerState(enum.Enum):
    """What a scheduler says of a step."""

    CLOSED = 0
    READY = 1
    RECORD = 2
    RECORD_AND_RETURN = 3


Scheduler: TypeAlias = Callable[[int], ProfilerState]


def make_scheduler(*, closed: int, ready: int, record: int, repeat: int = 0, skip_first: int = 0) -> Scheduler:
    """After `skip_first` steps, `repeat` cycles (0: no end) of so many steps in each state."""
    if min(closed, ready, repeat, skip_first) < 0 or record < 1:
        raise located(ArgumentError, "record must be positive, and no count may be negative")

    def state(step: int) -> ProfilerState:
        cycle, position = divmod(step - skip_first, closed + ready + record)
        if cycle < 0 or 0 < repeat <= cycle:
            return ProfilerState.CLOSED
        return ProfilerState(sum(position >= start for start in (closed, closed + ready, closed + ready + record - 1)))

    return state


def export_chrome_tracing(dir_name: str, worker_name: str | None = None) -> Callable[[Profiler], None]:
    """An `on_trace_ready` that writes each record into a folder."""

    def export(profiler: Profiler) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = os.path.basename(worker_name or f"pid_{os.getpid()}")
        profiler.export(os.path.join(dir_name, f"{name}_step_{profiler.step_num}.paddle_trace.json"))

    return export


class Profiler:
    """Records the steps that `scheduler` picks, which may be a range `(start, end)`. With `timer_only`, no ops."""

    def __init__(
        self,
        *,
        targets: Iterable[ProfilerTarget] | None = None,
        scheduler: Scheduler | tuple[int, int] | None = None,
        on_trace_ready: Callable[[Profiler], None] | None = None,
        timer_only: bool = False,
    ) -> None:
        if isinstance(scheduler, tuple | list):
            scheduler = make_scheduler(closed=scheduler[0], ready=0, record=scheduler[1] - scheduler[0], repeat=1)
        self._scheduler = scheduler or (lambda step: ProfilerState.RECORD)
        self._on_trace_ready = on_trace_ready or export_chrome_tracing("profiler_log")
        self._records_ops = not timer_only and (targets is None or ProfilerTarget.CPU in targets)
        self._recording: contextlib.ExitStack | None = None
        self.step_num, self._steps, self._ops = 0, list[tuple[float, int | None]](), EagerProfile()

    def start(self) -> None:
        self._began, state = time.perf_counter(), self._scheduler(self.step_num)
        if self._records_ops and self._recording is None and state.value >= ProfilerState.RECORD.value:
            self._recording = contextlib.ExitStack()
            self._ops = self._recording.enter_context(profile())

    def step(self, num_samples: int | None = None) -> None:
        """End a step, and start the next."""
        self._steps.append((time.perf_counter() - self._began, num_samples))
        if self._scheduler(self.step_num) is ProfilerState.RECORD_AND_RETURN:
            self.stop()
        self.step_num += 1
        self.start()

    def stop(self) -> None:
        if self._recording is not None:
            self._recording.close()
            self._recording = None
            self._on_trace_ready(self)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def step_info(self, unit: str | None = None) -> str:
        """The mean time and the rate of the steps since the last call."""
        steps, self._steps = self._steps, []
        if not steps:
            return ""
        seconds = statistics.fmean(spent for spent, _ in steps)
        rate = statistics.fmean(1 if count is None else count for _, count in steps) / seconds
        return f"batch_cost: {seconds:.5f} s ips: {rate:.3f} {unit or 'samples' if steps[0][1] else 'steps'}/s"

    def summary(self, *, op_detail: bool = True, thread_sep: bool = False, time_unit: str = "ms") -> None:
        """Print the latest record's ops, slowest first, for all threads and in milliseconds."""
        if thread_sep or time_unit != "ms":
            raise located(UnsupportedError, "only thread_sep=False and time_unit='ms' are supported")
        print(self._ops if op_detail else repr(self._ops).rpartition("\n")[2])

    def export(self, path: str = "", format: str = "json") -> None:
        """Write the latest record as a Chrome trace."""
        if format != "json":
            raise located(UnsupportedError, f"format={format!r} is not supported; use 'json'")
        self._ops.save_trace(path)
