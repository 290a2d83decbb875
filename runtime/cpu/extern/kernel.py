"""How a primitive that does not fuse describes its kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc.graph.nodes import OpKind
from graphc.graph.sizes import Size
from graphc.runtime.cpu.extern.computed import Expression
from graphc.runtime.loops.lir import Val


class StridedArray(NamedTuple):
    """Element (i, j, ...) is at `address + i * strides[0] + j * strides[1] + ...`. A stride may be 0 or negative."""

    address: Val  # A pointer to the tensor's dtype. View a complex one as its real dtype, and double the offsets.
    shape: list[Val]
    strides: list[Val]


class Task(NamedTuple):
    """What the body of an ExternKernel works on. A size that is fixed arrives as a constant: see `Val.literal`."""

    inputs: list[StridedArray]  # Read-only.
    outputs: list[StridedArray]  # Dense, row-major and uninitialised; no input overlaps them.
    task: Val  # Which of the ExternKernel's tasks to do.
    scratch: Val  # This thread's `scratch_bytes`, cache-line aligned.
    size: Callable[[Size], Val]
    computed: Sequence[Expression] = ()  # The operands that a routine takes as expressions. `inputs` has the others.


class ExternKernel(NamedTuple):
    body: Callable[[Task], None]
    tasks: Size  # Independent pieces of work, each worth at least some microseconds.
    work: Size  # Roughly the number of operations, which decides whether threads are worth waking.
    scratch_bytes: Size = 0
    brings_threads: Size = 0  # If not 0, it calls a threaded library: the tasks run in turn, with the pool asleep.


# `EXTERN_KERNELS[primitive](target, input_types, output_types, **attrs)`. It is not run when all outputs are empty.
EXTERN_KERNELS: dict[OpKind, Callable[..., ExternKernel]] = {}
