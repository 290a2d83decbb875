"""For the tests that need a GPU, or a simulator of its driver that counts what it is asked to do."""

import ctypes
from typing import NamedTuple

import numpy as np
import pytest
from fuzz.settings import Setting
from harness import assert_close, build, run_eagerly

import graphc
from graphc.gpu import driver
from graphc.passes.cuda.target import gpu_target
from graphc.passes.program.extract import extract
from graphc.runtime import jit
from graphc.runtime.cuda.backend import GpuBackend
from graphc.runtime.execution.runner import Runner
from graphc.runtime.execution.store import VariableStore
from graphc.runtime.options import Options
from graphc.runtime.stages import lower_source

HAS_GPU = driver.card_count() > 0
_count = getattr(ctypes.CDLL("libcuda.so.1"), "cudasimTotals", None) if HAS_GPU else None
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
needs_simulator = pytest.mark.skipif(_count is None, reason="the driver is no simulator")
TARGET = gpu_target(jit.host_processor()[0], has_cublas=True)


class Totals(NamedTuple):
    launches: int
    graphs: int
    waits: int
    allocations: int
    live_bytes: int
    uploaded: int
    downloaded: int
    copied: int
    peak_bytes: int
    kernels: int
    instructions: int


def counted(work):
    """What the simulator has done for it. The wait that ends it is not counted."""

    def totals():
        graphc.device.synchronize()
        _count(numbers := (ctypes.c_uint64 * len(Totals._fields))(), len(numbers))
        return np.array(numbers[:])

    before = totals()
    work()
    done = Totals(*(totals() - before).tolist())
    return done._replace(waits=done.waits - 1)


def lowered(function, *arrays, unknown=()):
    """This needs no GPU."""
    program, _, outputs = build(function, *arrays, unknown=unknown)
    source = extract(program, [output.value for output in outputs], program.updates)
    return lower_source(source, Options(GpuBackend(TARGET), verifies=True))


def run_on_gpu(function, *arrays, unknown=(), **tuning):
    """Each buffer is an allocation of its exact size."""
    main, _, outputs = build(function, *arrays, unknown=unknown)
    options = Setting("after", tuning=tuple(tuning.items()), on_gpu=True).options()
    runner, store = Runner(main, [y.value for y in outputs], main.updates, options), VariableStore()
    runner.set_up(store)
    return runner.run_slowly({f"x{position}": array for position, array in enumerate(arrays)}, store)


def on_the_host(function, *arrays):
    with graphc.base.dygraph.guard("cpu"):
        return run_eagerly(function, *arrays)


def check_on_gpu(function, *arrays, unknown=(), tolerance=None, **tuning):
    results = run_on_gpu(function, *arrays, unknown=unknown, **tuning)
    for got, want in zip(results, on_the_host(function, *arrays), strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, tolerance)
    return results
