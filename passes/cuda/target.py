"""What the passes know of a GPU, and its thresholds."""

from __future__ import annotations

import dataclasses
import sys
from dataclasses import dataclass

from graphc.graph import primitives as prim
from graphc.graph.nodes import Op, Primitive
from graphc.passes.plan.indexing import may_exceed
from graphc.passes.target import Target
from graphc.passes.tuning import Tuning

WARP = 32
VECTOR_BYTES = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class GpuTuning(Tuning):
    largest_slab: int = 128 << 10
    alignment: int = 256
    slot_skew: int = 0
    skewed_from: int = 0
    coalesces: bool = True
    most_reloaded: int = sys.maxsize  # A thread has one pixel.
    groups_products: bool = False
    prepares: bool = False
    routines: tuple[str, ...] = ()

    # Grids.
    block_threads: int = 256
    wanted_blocks: int = 1024  # Several for each multiprocessor. It is no fact of the card, so that bits are not.
    fewest_splits: int = 4  # For which a sum's second stage is worth its launch.
    fewest_terms: int = 8  # That a thread gets of a sum that is split.
    loads_in_flight: int = 4  # Elements that a thread asks for before it waits.
    fewest_transposed: int = 1024  # Points of a nest that goes through shared memory.

    # Rows.
    largest_team: int = 512
    held_elements: int = 16  # Of a row, in each thread's registers.
    held_cost: int = 2048  # The instructions for all of those.
    held_values: int = 112  # Those elements of all the buffers together. More would spill.
    fewest_summed_rows: int = 8  # That a team takes in turn, if it also sums their columns.
    local_bytes: int = 32 << 10  # Of shared memory for a block's local buffers.

    # Products.
    least_for_cublas: int = 1 << 24  # Multiply-adds. Below, an epilogue saves more than cuBLAS does.
    product_blocks: int = 256  # For fewer, a product takes smaller tiles, or is split along K.
    fewest_packing_rows: int = 256  # For which a scattered right operand is copied into order first.
    shortest_split: int = 256
    longest_chain: int = 4096  # Terms that a thread adds in turn.

    # The rest.
    most_in_order: int = 32  # Updates of a scatter that may meet and that one thread applies. More are sorted.
    segment_piece: int = 64  # Of sorted updates that one thread sums.
    sorted_tile: int = 1024
    scanned_piece: int = 1024
    largest_small_matrix: int = 32
    largest_rotated_matrix: int = 8  # Finding a spectrum takes a hundred times the arithmetic of an LU.
    largest_unrolled_matrix: int = 6
    largest_resident_loop: int = 4096  # Points of a nest in a loop that runs inside one kernel.
    resident_steps: int = 1 << 16  # After so many steps, such a loop lets the host look for Ctrl-C.
    queued_words: int = 1 << 16  # Of commands that a loop collects before they are sent.


@dataclass(frozen=True, kw_only=True, eq=False)
class GpuTarget(Target):
    tuning: GpuTuning
    host_triple: str
    has_cublas: bool = False
    allows_tf32: bool = False

    @property
    def host(self) -> Target:
        """For the code that queues kernels, which gains nothing from knowing its processor."""
        plain = {"processor": "generic", "features": "", "has_libm": True, "has_nan_extrema": False}
        return dataclasses.replace(self, triple=self.host_triple, **plain)  # type: ignore[arg-type]

    def leaves_to_host(self, op: Op) -> bool:
        if op.kind in prim.FACTORISATIONS:
            tuning, sizes = self.tuning, op.inputs[0].type.shape[-2:]
            largest = tuning.largest_rotated_matrix if op.kind in prim.SPECTRA else tuning.largest_small_matrix
            return any(may_exceed(size, largest) for size in sizes)
        return isinstance(op.kind, Primitive) and op.kind.effectful and "ranks" in op.attrs


def gpu_target(host_triple: str, *, has_cublas: bool = False, allows_tf32: bool = False) -> GpuTarget:
    """The driver compiles PTX for sm_80 to any later card."""
    return GpuTarget(
        triple="nvptx64-nvidia-cuda",
        processor="sm_80",
        features="+ptx78",
        vector_bytes=VECTOR_BYTES,
        vector_registers=255,
        has_fma=True,
        has_libm=False,
        has_nan_extrema=True,
        tuning=GpuTuning(),
        host_triple=host_triple,
        has_cublas=has_cublas,
        allows_tf32=allows_tf32,
    )


def as_gpu(target: Target) -> GpuTarget:
    assert isinstance(target, GpuTarget)
    return target


def power_of_two(count: int, least: int = 1, most: int = 1 << 62) -> int:
    """The next one from `count` on, within the bounds."""
    return min(max(1 << (max(count, 1) - 1).bit_length(), least), most)
