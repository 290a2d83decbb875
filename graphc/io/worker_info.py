"""What a data set can learn about the worker that runs it."""

from __future__ import annotations

from typing import Any, NamedTuple


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    dataset: Any
    seed: int


current: list[WorkerInfo | None] = [None]


def get_worker_info() -> WorkerInfo | None:
    """Inside a DataLoader's worker, its `id`, `num_workers`, `dataset` and this epoch's `seed`; elsewhere None."""
    return current[0]
