"""The threads that load batches ahead of their use."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from graphc.tracing.bind import eagerly

EXHAUSTED = object()  # What a task returns once its worker's stream has ended.

Task = Callable[[], Any]


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    dataset: Any


class _Current(threading.local):
    worker: WorkerInfo | None = None


_current = _Current()


def get_worker_info() -> WorkerInfo | None:
    """Inside a DataLoader's worker, its `id`, `num_workers` and `dataset`; elsewhere None."""
    return _current.worker


def _run_as(worker: WorkerInfo, task: Task) -> Any:
    _current.worker = worker
    with eagerly():
        return task()


def prefetched(
    workers: list[WorkerInfo],
    start: Callable[[int], object] | None,
    next_task: Callable[[WorkerInfo], Task | None],
    depth: int,
    timeout: float | None,
) -> Iterator[Any]:
    """The tasks' results, taken from the workers in turn, so that their order never depends on timing."""
    from concurrent.futures import Future, ThreadPoolExecutor

    threads = [ThreadPoolExecutor(1, "graphc-loader") for _ in workers]
    pending: collections.deque[tuple[WorkerInfo, Future[Any]]] = collections.deque()

    def submit(worker: WorkerInfo, task: Task | None) -> None:
        if task is not None:
            pending.append((worker, threads[worker.id].submit(_run_as, worker, task)))

    try:
        for worker in workers:
            if start is not None:
                submit(worker, functools.partial(start, worker.id))
                pending.pop()[1].result(timeout)
        for worker in workers * depth:
            submit(worker, next_task(worker))
        while pending:
            worker, future = pending.popleft()
            if (result := future.result(timeout)) is not EXHAUSTED:
                submit(worker, next_task(worker))
                yield result
    finally:
        for thread in threads:
            thread.shutdown(wait=False, cancel_futures=True)
