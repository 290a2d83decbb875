"""How many threads this process may keep busy."""

from __future__ import annotations

import functools
import os
from contextvars import ContextVar
from typing import Any

MOST_THREADS = 1024
THREAD_LIMIT = ContextVar[int | None]("thread_limit", default=None)  # A predictor's, while it runs.


def requested_threads() -> int | None:
    """By GRAPHC_NUM_THREADS, or else by OMP_NUM_THREADS, whose first number is for the outermost level."""
    setting = os.environ.get("GRAPHC_NUM_THREADS")
    if not setting:
        usual = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(int(usual), MOST_THREADS) or None if usual.isdecimal() else None
    if not (setting.strip().isdecimal() and 1 <= int(setting) <= MOST_THREADS):
        raise ValueError(f"GRAPHC_NUM_THREADS must be a whole number from 1 to {MOST_THREADS}, not {setting!r}")
    return int(setting)


def usable_cpus() -> int:
    """Within the process's affinity and its container's quota."""
    try:
        from loky import cpu_count
    except RuntimeError:  # Once the main thread has ended, Python refuses the exit hook that this import registers.
        return os.cpu_count() or 1
    return int(cpu_count())


def thread_count() -> int:
    limit = THREAD_LIMIT.get() or MOST_THREADS
    return min(limit, requested_threads() or usable_cpus())


def limit_blas(threads: int, *, numpys_too: bool) -> None:
    """Lower the count of each BLAS that is loaded. One that the user has set lower stays so."""
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        if library.num_threads > threads and (numpys_too or "numpy.libs" not in library.filepath):
            library.set_num_threads(threads)


@functools.cache
def _numpys_blas() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


_products: list[list[int]] = []  # For each that is running, the counts from before the first of them.


def product_on_one_thread(x: Any, y: Any) -> Any:
    """`x @ y`. BLAS would give other bits on other numbers of threads, which would also spin beside graphc's own."""
    libraries = _numpys_blas()
    counts = next(iter(_products), None) or [library.num_threads for library in libraries]
    _products.append(counts)
    try:
        for library in libraries:
            library.set_num_threads(1)
        return x @ y
    finally:
        _products.pop()
        for library, count in zip(libraries, () if _products else counts, strict=False):
            library.set_num_threads(count)
