"""The CPU's part of code that runs outside Python: its own thread pool, and a check of the processor."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.passes.cpu.target import cpu_target
from graphc.runtime.cpu import pool
from graphc.runtime.cpu.backend import CpuBackend
from graphc.runtime.cpu.machine import BASELINES, host_target
from graphc.runtime.host.cells import Cells
from graphc.runtime.host.standalone import StandaloneBackend
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import BYTES, I32, WORDS, Val
from graphc.utils.threads import MOST_THREADS

_CLOBBERS = "=r,~{eax},~{ebx},~{ecx},~{edx},~{flags}"


class Level(NamedTuple):
    """One of the x86-64 ABI's, with the bits that must be set in what each of `_QUERIES` gives."""

    features: str
    bits: tuple[tuple[int, ...], ...]


# In order: the first says whether the system allows the second, which says which registers it saves.
_QUERIES = (
    "movl $$1, %eax; cpuid; movl %ecx, $0",
    "xorl %ecx, %ecx; xgetbv; movl %eax, $0",
    "movl $$7, %eax; xorl %ecx, %ecx; cpuid; movl %ebx, $0",
    "movl $$0x80000001, %eax; cpuid; movl %ecx, $0",
)
_UP_TO_AVX = (0, 9, 12, 13, 19, 20, 22, 23, 27, 28, 29)
LEVELS = {
    "x86-64": Level("", ()),
    "x86-64-v3": Level(",".join(BASELINES["x86-64-v3"]), (_UP_TO_AVX, (1, 2), (3, 5, 8), (0, 5))),
    "x86-64-v4": Level(
        ",".join(BASELINES["x86-64-v4"]),
        (_UP_TO_AVX, (1, 2, 5, 6, 7), (3, 5, 8, 16, 17, 28, 30, 31), (0, 5)),
    ),
}


def standalone_backend(processor: str | None) -> StandaloneCpu:
    """By default for the highest level of this processor. Its exact model would rule out its equals."""
    host = host_target()
    levels = LEVELS if host.triple.startswith("x86_64") else {"generic": Level("", ())}
    own = [name for name, level in levels.items() if set(level.features.split(",")) <= {"", *host.features.split(",")}]
    if (name := processor or own[-1]) not in levels:
        raise ValueError(f"--cpu must be one of {', '.join(levels)}, not {name!r}")
    return StandaloneCpu(cpu_target(host.triple, name, levels[name].features, host.tuning.caches))


class StandaloneCpu(CpuBackend, StandaloneBackend):
    def emit_check(self, refuse: Callable[[str], None]) -> None:
        name = self.target.processor
        for query, bits in zip(_QUERIES, LEVELS[name].bits if name in LEVELS else (), strict=False):
            wanted = sum(1 << bit for bit in bits)
            with lir.when((lir.machine_code(query, _CLOBBERS) & wanted) != wanted):
                refuse(f"the model was built for {name}, which this processor cannot run; build it with another --cpu")

    def emit_start(self, cells: Cells, threads: Val, allocate: Callable[[Val], Val]) -> None:
        pool.define_pool(lir.current_module())
        count = lir.Var(threads)
        with lir.when(threads <= 0):
            mask, count.value = lir.scratch(DType.uint8, MOST_THREADS // 8), 0
            with lir.when(lir.call("sched_getaffinity", I32, lir.const(0, I32), MOST_THREADS // 8, mask) == 0):
                for cpu in lir.loop(MOST_THREADS):
                    count.value += (mask[cpu // 8].to(DType.int64) >> cpu % 8) & 1
        threads = lir.minimum(lir.maximum(count.value, 1), MOST_THREADS)
        size = 8 * pool.pool_words(threads)
        cells.at("pool")[0] = words = allocate(size)
        lir.call("memset", BYTES, words.view(BYTES), lir.const(0, I32), size)
        words.view(WORDS)[pool.THREADS] = cells.at("threads")[0] = threads

    def emit_stop(self, cells: Cells) -> None:
        with lir.when((words := cells.get("pool")) != 0):
            pool.end_workers(words.view(WORDS))
            lir.call("free", None, words.view(BYTES))
