"""A function for each distinct kernel, and the code that starts one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.passes.cpu.partition import TASK_WORK
from graphc.passes.plan.outline import Outline, outline
from graphc.passes.plan.scalars import Buffer
from graphc.passes.plan.steps import Kernel, Opaque, Plan, Step, walk
from graphc.runtime.cpu import pool
from graphc.runtime.cpu.kernels import Launch, emit_kernel
from graphc.runtime.host.arguments import KERNEL_SIGNATURE, KernelPlaces, argument_table
from graphc.runtime.host.cells import Cells
from graphc.runtime.loops import lir

_WORK_FOR_THREADS = 2 * TASK_WORK


class Defined(NamedTuple):
    """One step's use of a function."""

    number: int
    function: str
    table: bytes
    launch: Launch
    moved: list[tuple[Buffer, Size]]  # The buffers that it sees shifted by a number of bytes that only the run knows.


class _Built(NamedTuple):
    name: str
    arguments: list[Hashable]
    launch: Launch
    model: Outline  # Of the step that the code was written for.


def define_kernels(plan: Plan, module: lir.Module, cells: Cells) -> dict[Step, Defined]:
    kernels: dict[Step, Defined] = {}
    built: dict[Hashable, _Built] = {}
    for step in walk(plan.steps):
        if isinstance(step, Kernel | Opaque):
            own = outline(step)
            if own.shape not in built:
                name = f"kernel{len(built)}"
                with module.function(name, KERNEL_SIGNATURE) as params:
                    places = KernelPlaces(params, cells.known_on_entry)
                    launch = emit_kernel(step, places)
                built[own.shape] = _Built(name, list(places.arguments), launch, own)
            kernels[step] = _bound(len(kernels), built[own.shape], own, cells)
    return kernels


def _bound(number: int, function: _Built, own: Outline, cells: Cells) -> Defined:
    """Give the function this step's buffers and numbers in place of its model's."""
    counterparts, moved = dict(zip(function.model.parts, own.parts, strict=True)), list[tuple[Buffer, Size]]()
    shifts: dict[Hashable, tuple[Buffer, Size]] = {
        new: (new, (own.origins[new] - function.model.origins[old]) * new.dtype.itemsize)
        for old, new in zip(function.model.origins, own.origins, strict=True)
    }

    def locate(item: Hashable) -> tuple[int, int]:
        shift = shifts[item][1] if item in shifts else 0
        if isinstance(shift, int):
            cell, offset = cells.locate(item)
            return cell, offset + shift
        moved.append(shifts[item])
        return cells.index("moved", len(moved) - 1), 0

    table = argument_table([counterparts.get(key, key) for key in function.arguments], locate)
    return Defined(number, function.name, table, function.launch, moved)


def start(kernel: Defined, cells: Cells) -> None:
    """Run a kernel to its end. All but one call is shared between a function's uses, which may be thousands."""
    for position, (buffer, shift) in enumerate(kernel.moved):
        cells.at("moved", position)[0] = (cells.address(buffer) + cells.size(shift)).view(lir.I64)
    launch, name, table = kernel.launch, f"start_{kernel.function}", lir.table(kernel.table, DType.int64)
    if launch.tasks == 1 and launch.brings_threads == 0:
        lir.call(kernel.function, None, cells.base, table, 0, 0)
        return
    if name not in lir.current_module().functions:
        with cells.function(name, [table.type]) as (arguments,):
            threads, worthwhile = cells.get("pool").view(pool.WORDS), cells.size(launch.work) >= _WORK_FOR_THREADS
            if launch.brings_threads != 0:
                threads[pool.PARKED] = (cells.size(launch.brings_threads) != 0).to(DType.int64)
                worthwhile &= cells.size(launch.brings_threads) == 0
            job = (lir.address_of(kernel.function), cells.base, arguments, cells.size(launch.tasks))
            lir.call("graphc_parallel", None, threads, *job, worthwhile.to(DType.int64))
    lir.call(name, lir.I64, cells.base, table)
