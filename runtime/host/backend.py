"""What a back end is: all that depends on the kind of machine, as one object."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphc.graph.dtypes import Array
from graphc.graph.sizes import Size
from graphc.passes.target import Target

if TYPE_CHECKING:
    from graphc.gpu.cards import Card
    from graphc.passes.pipeline import Pass
    from graphc.passes.plan.steps import ExternCall, Kernel
    from graphc.runtime.host.arguments import KernelArguments
    from graphc.runtime.host.cells import Cells
    from graphc.runtime.host.driver import Driver
    from graphc.runtime.loops.lir import Val


class Launch(NamedTuple):
    """What the driver needs to know to run a kernel."""

    tasks: Size
    work: Size
    scratch_bytes: Size  # For each thread.
    brings_threads: Size = 0  # If not 0, the kernel calls a library that has threads of its own.


class Backend(ABC):
    def __init__(self, target: Target) -> None:
        self.target = self.host_target = target
        self.card: Card | None = None  # The GPU that runs the kernels, if one does.

    @property
    def driver(self) -> type[Driver]:
        from graphc.runtime.host.driver import Driver

        return Driver

    @property
    @abstractmethod
    def passes(self) -> tuple[Pass, ...]:
        """From a graph to a Plan whose steps `emit_kernel` takes."""

    @abstractmethod
    def emit_kernel(self, step: Kernel | ExternCall, arguments: KernelArguments) -> Launch:
        """Build the body of a kernel's function: one of its tasks."""

    @abstractmethod
    def emit_launch(self, function: str, table: Val, launch: Launch, cells: Cells) -> None:
        """Build the driver's code that runs all tasks of a kernel, whose arguments are in `table`."""

    @abstractmethod
    def resource(self, name: str) -> int | None:
        """The value of a cell that `emit_launch` reads, or of "threads". None for any other."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], fence: str = "") -> Array:
        """Memory that kernels can use. With a `fence`, a stray access right "before" or "after" it crashes."""

    def fenced_copy(self, array: Array, fence: str) -> Array:
        copy = self.empty(array.shape, array.dtype, fence)
        copy[...] = array
        return copy
