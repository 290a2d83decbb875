"""The ways of compiling a Program that must all give its results."""

import dataclasses
import random
from typing import NamedTuple

from targets import RUNNABLE

from graphc.gpu.cards import card
from graphc.passes.cpu.pipeline import PIPELINE
from graphc.passes.cuda.pipeline import PIPELINE as GPU_PIPELINE
from graphc.passes.cuda.target import GpuTuning
from graphc.passes.selection import Disabled
from graphc.runtime.cpu.backend import CpuBackend
from graphc.runtime.cpu.machine import target_for
from graphc.runtime.cuda.backend import GpuBackend, gpu_backend
from graphc.runtime.options import Options

# Values that take a small Program down the paths of a large one: for fields of Tuning, and of AccuracyLimits.
TUNING = {
    "attended_bytes": [16],
    "attended_keys": [24],
    "band_heights": [(2, 3, 8)],
    "byte_depth": [3],
    "bytes_beside_matmul": [0],
    "cheap_cost": [0, 100],
    "chunk_points": [4, 64],
    "depth_block": [4, 20],
    "few_keys": [0],
    "few_queries": [0],
    "fewest_byte_rows": [1],
    "fewest_channels": [2],
    "fewest_held": [2],
    "fewest_inlined": [0],
    "fewest_matrix_rows": [1, 4],
    "fewest_merged": [2],
    "fewest_reuses": [0, 1],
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
    "largest_transposed": [0],
    "largest_unshared_work": [0, 1 << 40],
    "longest_inlined": [60],
    "longest_unrolled": [1],
    "most_held": [1],
    "most_reloaded": [1],
    "most_rows": [24],
    "most_split": [0, 100],
    "narrowest_strip": [1],
    "prefetched_bytes": [0],
    "resident_pages": [1],
    "routines": [()],
    "shortest_piece": [1],
    "shortest_split": [2, 8],
    "smallest_bordered": [1],
    "smallest_journaled": [0],
    "smallest_recipe": [0],
    "smallest_stream": [1],
    "sorted_whole": [1],
    "spare_candidates": [1],
    "sum_block_steps": [2],
    "task_work": [16, 512],
    "weight_check": [0],
    "winograd_block": [6],
    "winograd_channels": [16],
    "winograd_depth": [8],
    "winograd_share": [100],
    "winograd_tiles": [(2,), (4,)],
    "work_for_threads": [0],
}
GPU_TUNING = {
    "block_threads": [32, 64],
    "fewest_packing_rows": [1],
    "fewest_splits": [2],
    "fewest_summed_rows": [2],
    "fewest_terms": [1],
    "held_cost": [1],
    "held_elements": [1, 4],
    "largest_resident_loop": [0],
    "largest_small_matrix": [2],
    "largest_team": [2, 32, 64],
    "largest_unrolled_matrix": [0],
    "least_for_cublas": [0],
    "local_bytes": [0],
    "longest_chain": [0],
    "most_in_order": [0, 1],
    "product_blocks": [1, 4096],
    "queued_words": [0],
    "resident_steps": [2],
    "scanned_piece": [32],
    "segment_piece": [2],
    "sorted_tile": [64],
    "wanted_blocks": [1, 8],
} | {name: TUNING[name] for name in TUNING if hasattr(GpuTuning(), name)}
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
    on_gpu: bool = False

    def options(self):
        if self.on_gpu:
            usual = gpu_backend(card(0))
            backend = GpuBackend(self._tuned(usual.target), usual.card)
            return Options(backend, (Disabled(self.without),), fence=self.fence, verifies=True, downloads=True)
        usual = target_for("" if self.cpu in REGISTERS else self.cpu)
        target = dataclasses.replace(self._tuned(usual), **REGISTERS.get(self.cpu, {}))
        return Options(CpuBackend(target), (Disabled(self.without),), fence=self.fence, verifies=True)

    def _tuned(self, usual):
        tuning = dataclasses.replace(usual.tuning, **dict(self.tuning))
        return dataclasses.replace(usual, tuning=tuning, accuracy=usual.accuracy._replace(**dict(self.accuracy)))


def settings_for(seed, on_gpu=False):
    """The compiler as users get it, and as it is with some of its switches thrown."""
    rng = random.Random(seed)
    optional = [each.name for each in (GPU_PIPELINE if on_gpu else PIPELINE) if each.optional]
    without = rng.choice([[], [], [], optional, rng.sample(optional, 1), rng.sample(optional, 3)])
    cpu = rng.choice(["", "", "", *REGISTERS, rng.choice(RUNNABLE or [""])])
    share = rng.choice([0, 0.4, 0.8, 0.8])
    tuning, accuracy = (
        tuple((name, rng.choice(values)) for name, values in table.items() if rng.random() < share)
        for table in (GPU_TUNING if on_gpu else TUNING, ACCURACY)
    )
    fence = rng.choice(["before", "after", "after"])
    return [Setting(on_gpu=on_gpu), Setting(fence, tuple(without), "" if on_gpu else cpu, tuning, accuracy, on_gpu)]
