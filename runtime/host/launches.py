"""A function for each distinct kernel, and the code that starts one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.passes.plan.outline import Outline, outline_of
from graphc.passes.plan.scalars import Buffer
from graphc.passes.plan.steps import ExternCall, Kernel, Step
from graphc.runtime.host.arguments import KERNEL_SIGNATURE, KernelArguments, argument_table
from graphc.runtime.host.backend import Backend, Launch
from graphc.runtime.host.cells import Cells
from graphc.runtime.loops import lir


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


def define_kernels(
    steps: Iterable[Kernel | ExternCall], module: lir.Module, cells: Cells, backend: Backend
) -> dict[Step, Defined]:
    kernels: dict[Step, Defined] = {}
    built: dict[Hashable, _Built] = {}
    for step in steps:
        own = outline_of(step)
        if (function := built.get(own.shape)) is None:
            name = f"kernel{len(built)}"
            with module.function(name, KERNEL_SIGNATURE) as params:
                arguments = KernelArguments(params, cells.known_on_entry)
                launch = backend.emit_kernel(step, arguments)
            function = built[own.shape] = _Built(name, list(arguments.arguments), launch, own)
        kernels[step] = _bound(len(kernels), function, own, cells)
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


def start(kernel: Defined, cells: Cells, backend: Backend) -> None:
    """Run a kernel to its end."""
    for position, (buffer, shift) in enumerate(kernel.moved):
        cells.at("moved", position)[0] = (cells.address(buffer) + cells.size(shift)).view(lir.I64)
    backend.emit_launch(kernel.function, lir.table(kernel.table, DType.int64), kernel.launch, cells)
