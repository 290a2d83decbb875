"""The thread pool, as generated code over pthreads.

Each thread has a range of the tasks, the same one from kernel to kernel so that it finds its rows in its own cache,
and takes from the others' ranges when it is done. The caller waits only for workers that have joined the job, so one
that is asleep or descheduled delays nothing.
"""

from __future__ import annotations

from typing import TypeVar

from graphc.graph.dtypes import DType
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import WORDS, Val

Count = TypeVar("Count", int, Val)

_LINE = 16  # Words between things that different threads write.

# The pool is an array of int64 words. GATE is 1 while a job may be joined, plus 2 for each worker inside it.
THREADS, STARTED, BUSY, NUMBERED, LIVING, ENDING = range(6)
EPOCH, FUNCTION, CELLS, TABLE, PARKED = range(_LINE, _LINE + 5)
GATE, SLEEPERS, MUTEX, CONDITION, RANGES = (k * _LINE for k in range(2, 7))

_SPINS = 1 << 14  # About half a millisecond: longer than Python takes between two runs.
_SPINS_PER_YIELD = 1 << 9


def pool_words(threads: Count) -> Count:
    return RANGES + threads * _LINE


def _relax(spins: Val) -> None:
    lir.pause()
    with lir.when(spins % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1, rarely=True):
        lir.call("sched_yield", lir.I32)  # The thread that is waited for may need this processor.


def _work(pool: Val, thread: Val) -> None:
    threads, function = pool[THREADS], pool[FUNCTION].view(lir.BYTES)
    cells, table = pool[CELLS].view(WORDS), pool[TABLE].view(WORDS)
    for turn in lir.loop(threads):
        owner = lir.select(thread + turn < threads, thread + turn, thread + turn - threads)
        counter = pool + (RANGES + owner * _LINE)
        with lir.forever():
            task = lir.atomic("add", counter, 1)
            lir.leave_if(task >= counter[1])
            lir.call(function, None, cells, table, task, thread)


def _worker(pool: Val) -> None:
    thread, seen = lir.atomic("add", pool + NUMBERED, 1) + 1, lir.Var(0)
    with lir.forever():
        for spins in lir.loop(_SPINS):
            lir.leave_if((lir.atomic("load", pool + EPOCH) != seen.value) | (lir.atomic("load", pool + PARKED) != 0))
            _relax(spins)
        with lir.when(lir.atomic("load", pool + EPOCH) == seen.value):
            lir.call("pthread_mutex_lock", lir.I32, pool + MUTEX)
            lir.atomic("add", pool + SLEEPERS, 1)
            with lir.forever():
                lir.leave_if(lir.atomic("load", pool + EPOCH) != seen.value)
                lir.call("pthread_cond_wait", lir.I32, pool + CONDITION, pool + MUTEX)
            lir.atomic("add", pool + SLEEPERS, -1)
            lir.call("pthread_mutex_unlock", lir.I32, pool + MUTEX)
        seen.value = lir.atomic("load", pool + EPOCH)
        with lir.when(lir.atomic("load", pool + ENDING) != 0, rarely=True):
            lir.atomic("add", pool + LIVING, -1)
            lir.give()
        with lir.when((lir.atomic("add", pool + GATE, 2) & 1) == 1):
            lir.subroutine("pool_work", _work, None, pool, thread)
        lir.atomic("add", pool + GATE, -2)


def _start(pool: Val) -> None:
    """A worker that cannot be started is not missed: the others take its range."""
    null, handle, attributes = lir.const(0, lir.BYTES), lir.scratch(DType.int64, 1), lir.scratch(DType.int64, 32)
    lir.call("pthread_mutex_init", lir.I32, pool + MUTEX, null)
    lir.call("pthread_cond_init", lir.I32, pool + CONDITION, null)
    lir.call("pthread_attr_init", lir.I32, attributes)
    lir.call("pthread_attr_setstacksize", lir.I32, attributes, 8 << 20)
    for _ in lir.loop(pool[THREADS] - 1):
        with lir.when(
            lir.call("pthread_create", lir.I32, handle, attributes, lir.address_of("pool_worker"), pool) == 0
        ):
            lir.call("pthread_detach", lir.I32, handle[0])
            lir.atomic("add", pool + LIVING, 1)
    lir.call("pthread_attr_destroy", lir.I32, attributes)
    pool[STARTED] = 1


def _wake(pool: Val) -> None:
    lir.atomic("add", pool + EPOCH, 1)
    with lir.when(lir.atomic("load", pool + SLEEPERS) != 0):
        lir.call("pthread_mutex_lock", lir.I32, pool + MUTEX)
        lir.call("pthread_mutex_unlock", lir.I32, pool + MUTEX)
        lir.call("pthread_cond_broadcast", lir.I32, pool + CONDITION)


def end_workers(pool: Val) -> None:
    """Afterwards none touches the pool's memory."""
    lir.atomic("xchg", pool + ENDING, 1)
    _wake(pool)
    with lir.forever():
        lir.leave_if(lir.atomic("load", pool + LIVING) == 0)
        lir.call("sched_yield", lir.I32)


def define_pool(module: lir.Module) -> None:
    with module.function("pool_worker", [WORDS]) as (pool,):
        _worker(pool)
    with module.function("graphc_parallel", [WORDS, lir.BYTES, WORDS, WORDS, lir.I64, lir.I64]) as params:
        pool, function, cells, table, tasks, worthwhile = params
        threads = pool[THREADS]
        with (
            lir.when((worthwhile != 0) & (tasks > 1) & (threads > 1)),
            lir.when(lir.atomic("xchg", pool + BUSY, 1) == 0),
        ):
            with lir.when(pool[STARTED] == 0, rarely=True):
                _start(pool)
            for thread in lir.loop(threads):
                pool[RANGES + thread * _LINE] = (tasks * thread + threads - 1) // threads
                pool[RANGES + thread * _LINE + 1] = (tasks * (thread + 1) + threads - 1) // threads
            pool[FUNCTION], pool[CELLS], pool[TABLE] = (address.view(lir.I64) for address in (function, cells, table))
            pool[PARKED] = 0
            lir.atomic("or", pool + GATE, 1)
            _wake(pool)
            lir.subroutine("pool_work", _work, None, pool, 0)
            lir.atomic("and", pool + GATE, -2)
            for spins in lir.loop(1 << 62):
                lir.leave_if(lir.atomic("load", pool + GATE) == 0)
                _relax(spins)
            lir.atomic("xchg", pool + BUSY, 0)
            lir.give()
        for task in lir.loop(tasks):  # Too small to share, or another caller has the pool.
            lir.call(function, None, cells, table, task, 0)
