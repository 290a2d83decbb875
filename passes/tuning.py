"""The thresholds of the passes and of the driver that all back ends share. They decide speed, never meaning."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)  # A back end's subclass has those.
class Tuning:
    """Costs and work count instructions for one lane. A back end adds its own fields, and sets the required ones."""

    # Routines.
    routines: tuple[str, ...] = ()  # Those that the back end has kernels for, by name.
    few_queries: int = 15  # Up to these lengths, attention does better as nests that fuse with their neighbours.
    few_keys: int = 192
    narrow_scores: int = 32  # The same for the keys of more queries than that, whose scores nests may have to store.

    # Products.
    shallow_depth: int = 128  # Of those that are merged if they are summed,
    fewest_merged: int = 4  # and there are so many.

    # Lowering.
    cheap_cost: int = 6  # An expression up to this cost is computed again rather than stored.
    largest_expression: int = 160
    deepest_expression: int = 48
    longest_unrolled: int = 9  # Terms of a reduction that becomes an elementwise expression.
    largest_stencil: int = 25  # The same, where the terms are whole rows apart.
    fewest_channels: int = 8  # For which a padded image is laid out with its channels last.
    smallest_bordered: int = 1 << 15  # Elements of a padded tensor of which only the borders are filled.
    coalesces: bool = False  # Whether neighbouring threads must go through neighbouring elements.

    # Fusion.
    largest_slab: int  # Bytes that the nests of a kernel may hand on within one row.
    most_nodes: int = 320  # Of a nest.
    most_stores: int = 8  # Of a nest.
    most_nests: int = 24  # Of a kernel.
    most_buffers: int = 96  # Of a kernel. Their addresses are all live at once, which makes register allocation slow.
    most_candidates: int = 4  # Kernels that a nest tries to join.
    most_pulled: int = 24  # Steps that it may move ahead of one in order to.
    smallest_stream: int = 128  # Elements of an input that is worth sharing between two readers.
    most_reloaded: int = 9  # Weights of a stencil that fusion may have loaded again for each pixel.
    fewest_rows: int = 16  # Fewer could not be shared out evenly among the threads.
    groups_products: bool = True  # Whether a matrix product may share a kernel with other nests, beyond its epilogue.
    fewest_matrix_rows: int = 48  # For which it pays to go through a matrix product's whole right operand.
    band_heights: tuple[int, ...] = (48, 50, 64)  # Rows of a batch's matrices that may be taken at a time.
    largest_unshared_work: int = 1 << 20  # Of a row, where there may turn out to be only one.

    # Memory.
    alignment: int  # Of slots and of each thread's scratch, in bytes.
    slot_skew: int  # Bytes of padding after a slot of over `skewed_from` bytes.
    skewed_from: int
    prepares: bool = True  # Whether what follows from unwritten variables alone is kept from run to run.
    smallest_recipe: int = 64 << 10  # Bytes that are prepared from a weight, and are worth keeping track of apart.
    smallest_journaled: int = 64 << 10  # Bytes of a variable that is not copied to write a few of its rows.
    recent_slots: int = 32  # Free slots that are considered for a buffer.
    sizes_per_slot: int = 8  # Symbolic sizes that may share one, and so make up its formula.
    huge_bytes: int = 256 << 20  # From here on, what a branch writes gets its memory only once it is reached.
    large_fetch: int = 128 << 10  # From here on, malloc would map fresh pages for each run.

    # The driver.
    items_per_function: int = 64  # LLVM's time grows faster than the length of a function.
    work_of_a_step: int = 256
    work_without_gil: int = 1 << 20
    work_between_clocks: int = 1 << 20  # In a loop, which looks for Ctrl-C every so often.
