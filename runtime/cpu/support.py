"""The native code that all Programs share: the thread pool, and the calls from generated code into Python."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from graphc.graph.arrays import aligned_empty
from graphc.graph.dtypes import Array
from graphc.graph.forking import COMPILING, around_fork
from graphc.runtime import cache, jit
from graphc.runtime.cpu import pool
from graphc.runtime.cpu.machine import host_target
from graphc.runtime.host.python_calls import PYTHON_CALLS, define_python_calls
from graphc.runtime.loops import lir
from graphc.runtime.loops.llvm import emit_module
from graphc.utils.threads import thread_count

_EXPORTS = ("graphc_parallel", *PYTHON_CALLS)


def _compile() -> cache.Entry:
    module = lir.Module(host_target())
    pool.define_pool(module)
    define_python_calls(module)
    text = emit_module(module, _EXPORTS)
    code = jit.object_code(text, module.target, level=0)  # Its time goes into atomics and calls at any level.
    return cache.Entry({"imports": jit.outside_symbols(text)}, code)


def _immortal(item: Any) -> Any:
    """Workers may still run this code, and read this memory, while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


@functools.cache
def library() -> Any:
    entry = cache.cached(("support",), host_target(), _compile)
    return _immortal(jit.link(entry.code, entry.plan["imports"], _EXPORTS))


@functools.cache
def _shared_routine(symbol: str) -> int:
    def compile() -> cache.Entry:
        from graphc.runtime.cpu.microkernel import define_shared

        define_shared(module := lir.Module(host_target()), symbol)
        return cache.Entry({}, jit.object_code(emit_module(module, [symbol]), module.target))

    return int(_immortal(jit.link(cache.cached((symbol,), host_target(), compile).code, [], [symbol]))[symbol])


def _extern_address(symbol: str) -> int:
    from graphc.runtime.cpu.extern import collectives, lapack  # Most Programs need neither.

    return collectives.address_of(symbol) if symbol.lower().startswith("mpi_") else lapack.address_of(symbol)


jit.RESOLVERS["graphc_"] = lambda symbol: int(library()[symbol])
jit.RESOLVERS["shared_"] = _shared_routine
jit.RESOLVERS.update(dict.fromkeys(("lapack_", "blas_", "MPI_", "mpi_"), _extern_address))


_POOLS: dict[int, Array] = {}


def thread_pool() -> Array:
    """The words of the pool that has `thread_count()` threads. They start when it first gets work."""
    with COMPILING:  # The first call imports a library.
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


around_fork(after_in_child=_after_fork)
