"""The CPU as a back end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph.arrays import aligned_empty
from graphc.graph.dtypes import Array, DType
from graphc.passes.cpu.target import CpuTarget
from graphc.runtime.cpu import pool, support
from graphc.runtime.cpu.fences import fenced_empty
from graphc.runtime.cpu.machine import host_target
from graphc.runtime.host.backend import Backend, Launch
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import WORDS, Val

if TYPE_CHECKING:
    from graphc.passes.pipeline import Pass
    from graphc.passes.plan.steps import ExternCall, Kernel
    from graphc.runtime.host.arguments import KernelArguments
    from graphc.runtime.host.cells import Cells


class CpuBackend(Backend):
    target: CpuTarget

    @property
    def passes(self) -> tuple[Pass, ...]:
        from graphc.passes.cpu.pipeline import PIPELINE  # Cached code needs neither passes nor emitters.

        return PIPELINE

    def emit_kernel(self, step: Kernel | ExternCall, arguments: KernelArguments) -> Launch:
        from graphc.runtime.cpu.kernels import emit_kernel

        return emit_kernel(step, arguments, self.target)

    def emit_launch(self, function: str, table: Val, launch: Launch, cells: Cells) -> None:
        """All but one call is shared between a function's uses, which may be thousands."""
        if launch.tasks == 1 and launch.brings_threads == 0:
            lir.call(function, None, cells.base, table, 0, 0)
            return
        name = f"start_{function}"
        if name not in lir.current_module().functions:
            with cells.function(name, [table.type]) as (arguments,):
                threads = cells.get("pool").view(WORDS)
                worthwhile = cells.size(launch.work) >= self.target.tuning.work_for_threads
                if launch.brings_threads != 0:
                    threads[pool.PARKED] = (cells.size(launch.brings_threads) != 0).to(DType.int64)
                    worthwhile &= cells.size(launch.brings_threads) == 0
                job = (lir.address_of(function), cells.base, arguments, cells.size(launch.tasks))
                lir.call("graphc_parallel", None, threads, *job, worthwhile.to(DType.int64))
        lir.call(name, lir.I64, cells.base, table)

    def resource(self, name: str) -> int | None:
        if name not in ("pool", "threads"):
            return None
        words = support.thread_pool()
        return int(words.ctypes.data if name == "pool" else words[pool.THREADS])

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], fence: str = "") -> Array:
        return fenced_empty(shape, dtype, fence) if fence else aligned_empty(shape, dtype)


def host_backend() -> CpuBackend:
    return CpuBackend(host_target())
