"""The CPU's thresholds. Those that depend on the size of a cache are derived from it here, and nowhere else."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from graphc.passes.cpu.dots import Dot
from graphc.passes.tuning import Tuning

CACHE_LINE = 64
LINE_WORDS = CACHE_LINE // 4  # Floats, or other numbers of 32 bits.
LOW_TILE = 2  # Up to so many rows, a product waits for memory and not for its arithmetic.
PAGE = 4096
STREAMED_AHEAD = PAGE  # The bytes by which prefetches lead a row's pass through block weights.


class Caches(NamedTuple):
    """The bytes of one core's data caches."""

    l1: int = 32 << 10
    l2: int = 512 << 10


@dataclass(frozen=True, kw_only=True, eq=False)
class CpuTuning(Tuning):
    """The fields without a default come from `tuning_for`."""

    caches: Caches

    # Matrix products.
    few_results: int = 16384  # Below this, a product has too few tiles to keep the threads busy.
    shortest_split: int = 128  # Steps of K in one piece, where such a product is split along K.
    depth_block: int  # Steps of K at a time: so much of a panel stays in L1 while the rows pass by.
    resident_pages: int  # That an operand may touch and still stay in L2.
    most_rows: int = 120  # That a product collects at a time: a multiple of every tile's height.
    group_bytes: int = 512  # Of a row of results that it collects before its epilogue runs.
    bytes_beside_matmul: int  # A buffer up to this size stays in L2 while a product runs.
    most_streams: int = 4  # Buffers that a product prefetches for its epilogue.
    deepest_inlined: int = 256  # Steps of a product that gets code of its own, with its epilogue in the registers.
    fewest_inlined: int = 1 << 15  # Its results, for that code to be worth compiling.
    longest_inlined: int = 10  # Instructions of its epilogue, which is repeated for each register of a tile.
    byte_depth: int = 128  # Steps of K at a time for `pmaddubsw`, whose left operand is copied to the stack.
    most_split: int = 30  # Percent of its rows that may be too large for narrow sums, and be taken in two parts.
    weight_check: int = 8  # The rows for which small weights save as much time as it takes to find that they are.
    fewest_byte_rows: int = 5  # That are worth that copy.

    # Winograd's convolution.
    fewest_winograd_channels: int = 32
    winograd_share: float = 0.8  # Of the direct sum's estimated time, below which it is used.
    winograd_tiles: tuple[int, ...] = (2, 4)
    winograd_block: int = 24  # Tiles of 4 x 4 at a time.
    winograd_channels: int = 64  # That a task of the filters' gradient has.
    winograd_depth: int = 32  # Channels that are summed in turn. Interpolating magnifies that sum's error.

    # Threads.
    task_work: int = 1 << 16  # Some microseconds, against a fraction of one to claim a task.
    work_for_threads: int = 1 << 17
    most_tasks: int = 64
    shortest_piece: int = 16  # Terms of a sum that is cut up, because it has few rows.
    scatter_tasks: int = 8  # That a scatter's columns are cut up for. Each goes through all the indices,
    narrowest_strip: int = 128  # and takes at least so many elements for each.
    chunk_points: int  # That go through all of a kernel's nests together.

    # Vectors.
    prefetched_bytes: int  # Smaller buffers are taken to be cached.
    largest_transposed: int = 10  # Nodes of a turned nest that are repeated for each row of a square. More get a loop.
    fewest_transposed: int = 2048  # Points of a nest that is turned.
    fewest_reuses: int = 8  # Of each element of an operand that is transposed for the sake of its reader.
    longest_joined: int = 40  # An innermost axis that is joined to the next by repeating small operands.
    largest_stencil: int = 49
    fewest_held: int = 6  # Vectors that are the same in all rows, for which the rows become the inner loop.
    most_held: int = 32  # From so many on, or as many as there are registers, several rows share each load of one.
    narrow_row: int = 64  # Up to here, sums down the columns are always held in registers,
    widest_held: int = 512  # and up to here, if there are no more than `cached_points`.
    cached_points: int
    column_registers: int = 8  # That one such sum may take.
    sum_block_steps: int = 128  # A long sum starts afresh after so many vectors, and the blocks' sums are added up.

    # Extern kernels.
    ranked_row: int = 384  # Up to here, comparing all pairs without a branch is the fastest sort.
    wide_digit_row: int = 2048  # From here on, fewer passes of a radix sort are worth more counters.
    routines: tuple[str, ...] = (
        "ranked",
        "insertion_points",
        "true_positions",
        "attention",
        "attention_gradient",
        "capped_attention",
        "block_product",
        "winograd",
        "winograd_gradient",
    )
    attended_keys: int = 72  # At a time: a multiple of 24, and so of every tile's height.
    attended_bytes: int = 256  # Of a row of scores, for the queries that attend together.
    spare_candidates: int = 96  # That a selection collects beyond twice its count, before it drops the worse.
    sorted_whole: int = 64  # Up to here, sorting all candidates is faster than selecting among them.
    sorted_per_task: int = 2048
    cumulated_columns: int  # Running totals that advance together. They stay in L1.
    cumulated_per_task: int = 8192
    fourier_points: int  # Of the lines that are transformed together. They stay in L2.
    largest_lane_system: int = 16  # The order up to which linear systems are solved one in each lane.
    unrolled_system_work: int = 6 * 6 * 12  # Up to the inverse of a 6 x 6 matrix, that is straight-line code.
    lapack_task_work: int = 1 << 14
    threaded_order: int = 96  # OpenBLAS keeps smaller factorisations on the calling thread.

    def usual_block(self, dot: Dot) -> int:
        return min(self.depth_block, self.byte_depth) if dot.saturates else self.depth_block

    def deepest_block(self, dot: Dot) -> int:
        """Whole runs of K may go a little past the usual block."""
        return self.usual_block(dot) * 5 // 4


def tuning_for(caches: Caches) -> CpuTuning:
    l1, l2 = (1 << (size.bit_length() - 1) for size in caches)  # What is left over holds everything else.
    return CpuTuning(
        caches=caches,
        alignment=CACHE_LINE,
        # Large tensors tend to be a power of two apart, which would put equal positions into one cache set.
        slot_skew=9 * CACHE_LINE,
        skewed_from=l1,
        depth_block=l1 * 5 // 8 // CACHE_LINE,
        chunk_points=l1 // 8,
        cumulated_columns=l1 // 64,
        fourier_points=l2 // 32,
        largest_slab=l2 // 2,
        resident_pages=l2 // 2 // PAGE,
        bytes_beside_matmul=l2 // 4,
        cached_points=l2 // 8,
        prefetched_bytes=2 * l2,
    )
