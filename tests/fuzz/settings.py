"""The ways of compiling a Program that must all give its results."""

import contextlib
import os
import random
from typing import NamedTuple
from unittest import mock

from graphc.passes.pipeline import PIPELINE
from graphc.passes.target import Target

# Values for tuning constants that take a small Program down the paths of a large one.
THRESHOLDS = {
    "passes.cpu.contraction._SHORTEST_SPLIT": [2, 8],
    "passes.plan.indexing._TYPICAL_SIZE": [3, 4096],
    "passes.fusion.group._LARGEST_SLAB": [256, 4096],
    "passes.fusion.group._SMALLEST_STREAM": [1],
    "passes.lowering.lower._CHEAP": [0, 100],
    "passes.lowering.lower._LARGEST_EXPRESSION": [1, 8],
    "passes.lowering.lower._LONGEST_UNROLLED": [1],
    "passes.lowering.lower._SMALLEST_BORDERED": [1],
    "passes.fusion.merge._BAND_HEIGHTS": [(2, 3, 8)],
    "passes.fusion.merge._FEWEST_MATRIX_ROWS": [1, 4],
    "passes.fusion.merge._FEWEST_ROWS": [2],
    "passes.cpu.partition.TASK_WORK": [16, 512],
    "passes.cpu.partition._CHUNK_POINTS": [4, 64],
    "passes.cpu.partition._GROUP_BYTES": [32],
    "passes.cpu.partition._MOST_ROWS": [24],
    "passes.plan.steps._HUGE_BYTES": [0],
    "passes.optimize.long_sums.LONGEST_FLOAT32_CHAIN": [4],
    "passes.optimize.long_sums._DEEPEST_PRODUCT": [8, 28],
    "runtime.host.cells._ITEMS_PER_FUNCTION": [1, 3],
    "runtime.cpu.kernels._PREFETCHED_BYTES": [0],
    "runtime.cpu.matmul.DEPTH_BLOCK": [4, 20],
    "runtime.cpu.matmul._BYTES_BESIDE_A_PRODUCT": [0],
    "runtime.host.launches._WORK_FOR_THREADS": [0],
    "passes.cpu.schedule._FEWEST_TRANSPOSED": [1],
    "runtime.cpu.vectorizer._BLOCK_STEPS": [2],
}
# The width and number of other processors' vector registers. LLVM makes them out of the host's.
REGISTERS = {"AVX-512": (64, 32), "NEON": (16, 32)}


class Setting(NamedTuple):
    fence: str = ""
    without: tuple[str, ...] = ()  # Optional passes.
    cpu: str = ""  # A baseline, or a key of REGISTERS.
    thresholds: tuple[tuple[str, object], ...] = ()

    @contextlib.contextmanager
    def applied(self):
        with contextlib.ExitStack() as patches:
            for name, value in self.thresholds:
                patches.enter_context(mock.patch(f"graphc.{name}", value))
            if self.cpu in REGISTERS:
                width, count = REGISTERS[self.cpu]
                patches.enter_context(mock.patch.multiple(Target, vector_bytes=width, vector_registers=count))
            patches.enter_context(mock.patch.dict(os.environ, GRAPHC_CPU="" if self.cpu in REGISTERS else self.cpu))
            # The cache's key knows nothing of these patches.
            patches.enter_context(mock.patch("graphc.runtime.cache._own_code", lambda: repr(self)))
            yield


def settings_for(seed):
    """The compiler as users get it, and as it is with some of its switches thrown."""
    rng = random.Random(seed)
    optional = [each.name for each in PIPELINE if each.optional]
    without = rng.choice([[], [], [], optional, rng.sample(optional, 1), rng.sample(optional, 3)])
    cpu = rng.choice(["", "", "", *REGISTERS, "x86-64" if os.uname().machine == "x86_64" else ""])
    share = rng.choice([0, 0.4, 0.8, 0.8])
    thresholds = tuple((name, rng.choice(values)) for name, values in THRESHOLDS.items() if rng.random() < share)
    return [Setting(), Setting(rng.choice(["before", "after", "after"]), tuple(without), cpu, thresholds)]
