"""The native code that all Programs share: the thread pool, and the calls from generated code into Python."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.runtime import cache, jit
from graphc.runtime.cpu import pool
from graphc.runtime.cpu.pool import WORDS
from graphc.runtime.execution.store import aligned_empty
from graphc.runtime.loops import lir
from graphc.runtime.loops.llvm import emit_module

_EXPORTS = ("graphc_parallel", "graphc_invoke", "graphc_accepts")
_MOST_THREADS = 1024

# Positions, in words, of the fields of a Python object and of a NumPy array. They are part of the stable ABIs.
OBJECT_TYPE, ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_DTYPE, ARRAY_FLAGS = 1, 2, 3, 4, 7, 8
_CONTIGUOUS_AND_ALIGNED = 0x101


def _define_python_calls(module: lir.Module) -> None:
    with module.function("graphc_invoke", [lir.I64, WORDS, lir.I64], WORDS) as (function, numbers, count):
        # Call a Python function on a tuple of ints, whether or not this thread holds the GIL. Null is an exception.
        gil, result = lir.call("PyGILState_Ensure", lir.I32), lir.Var(lir.const(0, WORDS))
        items = lir.call("PyTuple_New", WORDS, count)
        with lir.when(items.view(lir.I64) != 0):
            for k in lir.loop(count):
                lir.call("PyTuple_SetItem", lir.I32, items, k, lir.call("PyLong_FromLongLong", WORDS, numbers[k]))
            result.value = lir.call("PyObject_CallOneArg", WORDS, function.view(WORDS), items)
            lir.call("Py_DecRef", None, items)
        lir.call("PyGILState_Release", None, gil)
        lir.give(result.value)
    with module.function("graphc_accepts", [WORDS, lir.I64, lir.I64, lir.I64], lir.I64) as (
        array,
        ndarray,
        dtype,
        rank,
    ):
        with lir.when(array[OBJECT_TYPE] != ndarray):
            lir.give(0)
        flags, own_rank = ((array + field).view(DType.int32)[0].to(DType.int64) for field in (ARRAY_FLAGS, ARRAY_RANK))
        is_dense = (flags & _CONTIGUOUS_AND_ALIGNED) == _CONTIGUOUS_AND_ALIGNED
        lir.give((is_dense & (own_rank == rank) & (array[ARRAY_DTYPE] == dtype)).to(DType.int64))


def _compile() -> cache.Entry:
    module = lir.Module(jit.host_target())
    pool.define_pool(module)
    _define_python_calls(module)
    text = emit_module(module, _EXPORTS)
    return cache.Entry({"imports": jit.outside_symbols(text)}, jit.object_code(text, module.target))


def _immortal(item: Any) -> Any:
    """Workers may still run this code, and read this memory, while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


@functools.cache
def library() -> Any:
    entry = cache.cached(("support",), _compile)
    return _immortal(jit.link(entry.code, entry.plan["imports"], _EXPORTS))


jit.RESOLVERS["graphc_"] = lambda symbol: int(library()[symbol])


def thread_count() -> int:
    setting = os.environ.get("GRAPHC_NUM_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not (setting.strip().isdecimal() and 1 <= int(setting) <= _MOST_THREADS):
        raise ValueError(f"GRAPHC_NUM_THREADS must be a whole number from 1 to {_MOST_THREADS}, not {setting!r}")
    return int(setting)


_POOLS: dict[int, Array] = {}


def thread_pool() -> Array:
    """The words of the pool that has `thread_count()` threads. They start when it first gets work."""
    threads = thread_count()
    if threads not in _POOLS:
        words = aligned_empty((pool.pool_words(threads),), np.dtype(np.int64))
        _reset(words, threads)
        _POOLS.setdefault(threads, _immortal(words))
    return _POOLS[threads]


def _reset(words: Array, threads: int) -> None:
    words[:] = 0
    words[pool.THREADS] = threads


def _after_fork() -> None:
    for threads, words in _POOLS.items():  # The child has none of the workers, and will start its own.
        _reset(words, threads)


os.register_at_fork(after_in_child=_after_fork)
