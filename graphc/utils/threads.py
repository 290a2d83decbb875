"""How many threads this process may keep busy."""

from __future__ import annotations

import os

_MOST_THREADS = 1024


def requested_threads() -> int | None:
    """By GRAPHC_NUM_THREADS, or else by OMP_NUM_THREADS, whose first number is for the outermost level."""
    setting = os.environ.get("GRAPHC_NUM_THREADS")
    if not setting:
        usual = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(int(usual), _MOST_THREADS) or None if usual.isdecimal() else None
    if not (setting.strip().isdecimal() and 1 <= int(setting) <= _MOST_THREADS):
        raise ValueError(f"GRAPHC_NUM_THREADS must be a whole number from 1 to {_MOST_THREADS}, not {setting!r}")
    return int(setting)


def usable_cpus() -> int:
    """Within the process's affinity and its container's quota."""
    try:
        from loky import cpu_count
    except RuntimeError:  # Once the main thread has ended, Python refuses the exit hook that this import registers.
        return os.cpu_count() or 1
    return int(cpu_count())


def thread_count() -> int:
    return requested_threads() or usable_cpus()


def limit_blas(threads: int, *, numpys_too: bool) -> None:
    """Lower the count of each BLAS that is loaded. One that the user has set lower stays so."""
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        if library.num_threads > threads and (numpys_too or "numpy.libs" not in library.filepath):
            library.set_num_threads(threads)
