"""How the threads of a block wait for each other and exchange values. All threads must take part."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph.dtypes import DType
from graphc.passes.cuda.target import WARP
from graphc.runtime.cuda.launching import Inside
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import I32, Val

Combiner = Callable[[Val, Val], Val]
_AT_A_TIME = 4  # Values that go through shared memory together.


def barrier(team: int = 1024) -> None:
    """Wait for a team of so many neighbouring threads, and see what they have stored."""
    if team > WARP:
        lir.call("llvm.nvvm.barrier.cta.sync.aligned.all", None, lir.const(0, I32))
    elif team > 1:
        lir.call("llvm.nvvm.bar.warp.sync", None, lir.const(-1, I32))


def shuffled(x: Val, mode: str, distance: int) -> Val:
    """The `x` of another lane: by "bfly" the one that differs in these bits, by "up" an earlier one, or by "idx"."""
    dtype = x.type.dtype
    if dtype.itemsize == 8:
        bits = x.view(DType.uint64)
        low, high = (shuffled(part.to(DType.uint32), mode, distance).to(DType.uint64) for part in (bits, bits >> 32))
        return (high << 32 | low).view(dtype)
    word = x.view(DType.int32) if dtype.itemsize == 4 else x.to(DType.int32)
    constants = (lir.const(number, I32) for number in (distance, 0 if mode == "up" else WARP - 1))
    moved: Val = lir.call(f"llvm.nvvm.shfl.sync.{mode}.i32", I32, lir.const(-1, I32), word, *constants)
    return moved.view(dtype) if dtype.itemsize == 4 else moved.to(dtype)


class Exchange:
    """Reductions across the threads of one kernel's blocks."""

    def __init__(self, inside: Inside) -> None:
        self.inside = inside
        self._memory: Val | None = None

    def combined(self, values: Sequence[Val], combiners: Sequence[Combiner], pitch: int, count: int) -> list[Val]:
        """Over the groups of `count` threads that are `pitch` apart. Each thread gets its group's results."""
        results = list(values)
        while count > 1 and pitch < WARP:
            results = [combine(x, shuffled(x, "bfly", pitch)) for x, combine in zip(results, combiners, strict=True)]
            pitch, count = 2 * pitch, count // 2
        for first in range(0, len(results) if count > 1 else 0, _AT_A_TIME):
            part = slice(first, first + _AT_A_TIME)
            results[part] = self._across_warps(results[part], combiners[part], pitch, count)
        return results

    def _across_warps(self, values: list[Val], combiners: Sequence[Combiner], pitch: int, count: int) -> list[Val]:
        thread, threads = self.inside.thread, self.inside.threads
        if self._memory is None:
            self._memory = lir.shared(DType.int64, _AT_A_TIME * threads)
        arrays = [(self._memory + k * threads).view(x.type.dtype) for k, x in enumerate(values)]
        for array, x in zip(arrays, values, strict=True):
            array[thread] = x
        barrier()
        leader, results = thread & ~((count - 1) * pitch), []
        for array, combine in zip(arrays, combiners, strict=True):
            parts = [(array + leader)[k * pitch] for k in range(count)]
            while len(parts) > 1:
                parts = list(map(combine, parts[::2], parts[1::2]))
            results += parts
        barrier()
        return results
