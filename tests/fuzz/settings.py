"""The ways of compiling a Program that must all give its results."""

import dataclasses
import random
from typing import NamedTuple

from targets import RUNNABLE

from graphc.passes.cpu.pipeline import PIPELINE
from graphc.passes.selection import Disabled
from graphc.runtime.cpu.backend import CpuBackend
from graphc.runtime.cpu.machine import target_for
from graphc.runtime.options import Options

# Values that take a small Program down the paths of a large one: for fields of Tuning, and of AccuracyLimits.
TUNING = {
    "attended_bytes": [16],
    "attended_keys": [24],
    "band_heights": [(2, 3, 8)],
    "bytes_beside_matmul": [0],
    "cheap_cost": [0, 100],
    "chunk_points": [4, 64],
    "depth_block": [4, 20],
    "few_keys": [0],
    "few_queries": [0],
    "fewest_channels": [2],
    "fewest_held": [2],
    "fewest_matrix_rows": [1, 4],
    "fewest_merged": [2],
    "fewest_reuses": [1],
    "fewest_rows": [2],
    "fewest_transposed": [1],
    "fewest_winograd_channels": [1],
    "group_bytes": [32],
    "huge_bytes": [0],
    "items_per_function": [1, 3],
    "largest_expression": [1, 8],
    "largest_lane_system": [1],
    "largest_slab": [256, 4096, 1 << 24],
    "largest_stencil": [4],
    "largest_unshared_work": [0, 1 << 40],
    "longest_unrolled": [1],
    "most_rows": [24],
    "prefetched_bytes": [0],
    "resident_pages": [1],
    "routines": [()],
    "shortest_split": [2, 8],
    "smallest_bordered": [1],
    "smallest_journaled": [0],
    "smallest_recipe": [0],
    "smallest_stream": [1],
    "sorted_whole": [1],
    "spare_candidates": [1],
    "sum_block_steps": [2],
    "task_work": [16, 512],
    "winograd_block": [6],
    "winograd_channels": [16],
    "winograd_depth": [8],
    "winograd_share": [100],
    "winograd_tiles": [(2,), (4,)],
    "work_for_threads": [0],
}
ACCURACY = {"longest_chain": [4], "deepest_product": [8, 28]}
# The width and number of other processors' vector registers. LLVM makes them out of the host's.
REGISTERS = {
    "AVX-512": {"vector_bytes": 64, "vector_registers": 32, "folds_masked_loads": True},
    "NEON": {"vector_bytes": 16, "vector_registers": 32},
}


class Setting(NamedTuple):
    fence: str = ""
    without: tuple[str, ...] = ()  # Optional passes.
    cpu: str = ""  # A baseline, or a key of REGISTERS.
    tuning: tuple[tuple[str, object], ...] = ()
    accuracy: tuple[tuple[str, object], ...] = ()

    def options(self):
        usual = target_for("" if self.cpu in REGISTERS else self.cpu)
        target = dataclasses.replace(
            usual,
            tuning=dataclasses.replace(usual.tuning, **dict(self.tuning)),
            accuracy=usual.accuracy._replace(**dict(self.accuracy)),
            **REGISTERS.get(self.cpu, {}),
        )
        return Options(CpuBackend(target), (Disabled(self.without),), fence=self.fence, verifies=True)


def settings_for(seed):
    """The compiler as users get it, and as it is with some of its switches thrown."""
    rng = random.Random(seed)
    optional = [each.name for each in PIPELINE if each.optional]
    without = rng.choice([[], [], [], optional, rng.sample(optional, 1), rng.sample(optional, 3)])
    cpu = rng.choice(["", "", "", *REGISTERS, rng.choice(RUNNABLE or [""])])
    share = rng.choice([0, 0.4, 0.8, 0.8])
    tuning, accuracy = (
        tuple((name, rng.choice(values)) for name, values in table.items() if rng.random() < share)
        for table in (TUNING, ACCURACY)
    )
    return [Setting(), Setting(rng.choice(["before", "after", "after"]), tuple(without), cpu, tuning, accuracy)]
