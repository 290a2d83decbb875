"""The thread pool, as generated code over pthreads.

Each thread has a range of the tasks, the same one from kernel to kernel so that it finds its rows in its own cache,
and takes from the others' ranges when it is done. The caller waits only for workers that have joined the job, so one
that is asleep or descheduled delays nothing.
"""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.runtime import loopir as ir
from graphc.runtime.loopir import Val

WORDS = ir.pointer(DType.int64)
_LINE = 16  # Words between things that different threads write.

# The pool is an array of int64 words. GATE is 1 while a job may be joined, plus 2 for each worker inside it.
THREADS, STARTED, BUSY, NUMBERED = 0, 1, 2, 3
EPOCH, FUNCTION, CELLS, TABLE, PARKED = range(_LINE, _LINE + 5)
GATE, SLEEPERS, MUTEX, CONDITION, RANGES = (k * _LINE for k in range(2, 7))

_SPINS = 1 << 14  # About half a millisecond: longer than Python takes between two runs.
_SPINS_PER_YIELD = 1 << 9


def pool_words(threads: int) -> int:
    return RANGES + threads * _LINE


def _relax(spins: Val) -> None:
    ir.pause()
    with ir.when(spins % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1, rarely=True):
        ir.call("sched_yield", ir.I32)  # The thread that is waited for may need this processor.


def _work(pool: Val, thread: Val) -> None:
    threads, function = pool[THREADS], pool[FUNCTION].view(ir.BYTES)
    cells, table = pool[CELLS].view(WORDS), pool[TABLE].view(WORDS)
    for turn in ir.loop(threads):
        owner = ir.select(thread + turn < threads, thread + turn, thread + turn - threads)
        counter = pool + (RANGES + owner * _LINE)
        with ir.forever():
            task = ir.atomic("add", counter, 1)
            ir.leave_if(task >= counter[1])
            ir.call(function, None, cells, table, task, thread)


def _worker(pool: Val) -> None:
    thread, seen = ir.atomic("add", pool + NUMBERED, 1) + 1, ir.Var(0)
    with ir.forever():
        for spins in ir.loop(_SPINS):
            ir.leave_if((ir.atomic("load", pool + EPOCH) != seen.value) | (ir.atomic("load", pool + PARKED) != 0))
            _relax(spins)
        with ir.when(ir.atomic("load", pool + EPOCH) == seen.value):
            ir.call("pthread_mutex_lock", ir.I32, pool + MUTEX)
            ir.atomic("add", pool + SLEEPERS, 1)
            with ir.forever():
                ir.leave_if(ir.atomic("load", pool + EPOCH) != seen.value)
                ir.call("pthread_cond_wait", ir.I32, pool + CONDITION, pool + MUTEX)
            ir.atomic("add", pool + SLEEPERS, -1)
            ir.call("pthread_mutex_unlock", ir.I32, pool + MUTEX)
        seen.value = ir.atomic("load", pool + EPOCH)
        with ir.when((ir.atomic("add", pool + GATE, 2) & 1) == 1):
            ir.subroutine("pool_work", _work, None, pool, thread)
        ir.atomic("add", pool + GATE, -2)


def _start(pool: Val) -> None:
    """A worker that cannot be started is not missed: the others take its range."""
    null, handle, attributes = ir.const(0, ir.BYTES), ir.scratch(DType.int64, 1), ir.scratch(DType.int64, 32)
    ir.call("pthread_mutex_init", ir.I32, pool + MUTEX, null)
    ir.call("pthread_cond_init", ir.I32, pool + CONDITION, null)
    ir.call("pthread_attr_init", ir.I32, attributes)
    ir.call("pthread_attr_setstacksize", ir.I32, attributes, 8 << 20)
    for _ in ir.loop(pool[THREADS] - 1):
        ir.call("pthread_create", ir.I32, handle, attributes, ir.address_of("pool_worker"), pool)
    pool[STARTED] = 1


def define_pool(module: ir.Module) -> None:
    with module.function("pool_worker", [WORDS]) as (pool,):
        _worker(pool)
    with module.function("graphc_parallel", [WORDS, ir.BYTES, WORDS, WORDS, ir.I64, ir.I64]) as params:
        pool, function, cells, table, tasks, worthwhile = params
        threads = pool[THREADS]
        with ir.when((worthwhile != 0) & (tasks > 1) & (threads > 1)), ir.when(ir.atomic("xchg", pool + BUSY, 1) == 0):
            with ir.when(pool[STARTED] == 0, rarely=True):
                _start(pool)
            for thread in ir.loop(threads):
                pool[RANGES + thread * _LINE] = (tasks * thread + threads - 1) // threads
                pool[RANGES + thread * _LINE + 1] = (tasks * (thread + 1) + threads - 1) // threads
            pool[FUNCTION], pool[CELLS], pool[TABLE] = (address.view(ir.I64) for address in (function, cells, table))
            pool[PARKED] = 0
            ir.atomic("or", pool + GATE, 1)
            ir.atomic("add", pool + EPOCH, 1)
            with ir.when(ir.atomic("load", pool + SLEEPERS) != 0):
                ir.call("pthread_mutex_lock", ir.I32, pool + MUTEX)
                ir.call("pthread_mutex_unlock", ir.I32, pool + MUTEX)
                ir.call("pthread_cond_broadcast", ir.I32, pool + CONDITION)
            ir.subroutine("pool_work", _work, None, pool, 0)
            ir.atomic("and", pool + GATE, -2)
            for spins in ir.loop(1 << 62):
                ir.leave_if(ir.atomic("load", pool + GATE) == 0)
                _relax(spins)
            ir.atomic("xchg", pool + BUSY, 0)
            ir.give()
        for task in ir.loop(tasks):  # Too small to share, or another caller has the pool.
            ir.call(function, None, cells, table, task, 0)
