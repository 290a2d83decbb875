"""The host function of each step, which queues the step's kernels."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.passes.cuda.grids import Grid, Transposition
from graphc.passes.cuda.rows import Rows
from graphc.passes.cuda.scatters import Segments
from graphc.passes.cuda.schedule import Schedule
from graphc.passes.plan.steps import ExternCall, Kernel
from graphc.runtime.cuda.extern import EXTERN_KERNELS
from graphc.runtime.cuda.launching import Launcher
from graphc.runtime.cuda.nests import emit_grid, emit_rows, emit_transposition
from graphc.runtime.cuda.products import call_cublas, emit_product
from graphc.runtime.cuda.segments import emit_segments
from graphc.runtime.host.arguments import KernelArguments
from graphc.runtime.host.backend import Launch


def emit_kernel(step: Kernel | ExternCall, arguments: KernelArguments) -> Launch:
    """Its work is the words that it appends to the queue."""
    launcher = Launcher(arguments, arguments.argument)
    before = launcher.module.queued_words
    if isinstance(step, Kernel):
        _emit_nests(launcher, step)
    elif step.kind is prim.contract:
        call_cublas(launcher, step)
    else:
        EXTERN_KERNELS[step.kind](launcher, *step.inputs, *step.outputs, **step.attrs)
    return Launch(1, launcher.module.queued_words - before, launcher.scratch_bytes)


def _emit_nests(launcher: Launcher, kernel: Kernel) -> None:
    (schedule,) = kernel.schedules
    assert isinstance(schedule, Schedule)
    form, launcher.is_guarded = schedule
    if isinstance(form, Grid):
        emit_grid(launcher, form)
    elif isinstance(form, Rows):
        emit_rows(launcher, form)
    elif isinstance(form, Transposition):
        emit_transposition(launcher, form)
    elif isinstance(form, Segments):
        emit_segments(launcher, form.sweep)
    else:
        emit_product(launcher, kernel.nests[0], form)
