"""An NVIDIA GPU as a back end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from graphc.gpu.cards import Card
from graphc.graph.dtypes import Array, as_dtype
from graphc.passes.cuda.target import GpuTarget, gpu_target
from graphc.runtime import jit
from graphc.runtime.cuda import cublas
from graphc.runtime.host.backend import Backend, Launch
from graphc.runtime.loops import lir
from graphc.tracing.device_arrays import DeviceArray
from graphc.utils.switches import is_on

if TYPE_CHECKING:
    from graphc.passes.pipeline import Pass
    from graphc.passes.plan.steps import ExternCall, Kernel
    from graphc.runtime.host.arguments import KernelArguments
    from graphc.runtime.host.cells import Cells
    from graphc.runtime.host.driver import Driver


class GpuBackend(Backend):
    """A step's function is host code, which queues the step's kernels. Without a card, it can only compile."""

    target: GpuTarget

    def __init__(self, target: GpuTarget, card: Card | None = None) -> None:
        super().__init__(target)
        self.host_target, self.card = target.host, card

    @property
    def passes(self) -> tuple[Pass, ...]:
        from graphc.passes.cuda.pipeline import PIPELINE  # Cached code needs neither passes nor emitters.

        return PIPELINE

    @property
    def driver(self) -> type[Driver]:
        from graphc.runtime.cuda.driver import GpuDriver

        return GpuDriver

    def emit_kernel(self, step: Kernel | ExternCall, arguments: KernelArguments) -> Launch:
        from graphc.runtime.cuda.kernels import emit_kernel

        return emit_kernel(step, arguments)

    def emit_launch(self, function: str, table: lir.Val, launch: Launch, cells: Cells) -> None:
        lir.call(function, None, cells.base, table, 0, 0)

    def resource(self, name: str) -> int | None:
        return 1 if name == "threads" else None

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], fence: str = "") -> Array:
        """A fence is an allocation of the exact size, which a checker such as compute-sanitizer then guards."""
        assert self.card is not None
        return cast(Array, DeviceArray.empty(self.card, shape, as_dtype(dtype), exactly=bool(fence)))


def gpu_backend(card: Card) -> GpuBackend:
    has_cublas = not is_on("GRAPHC_NO_CUBLAS") and cublas.library() is not None
    target = gpu_target(jit.host_processor()[0], has_cublas=has_cublas, allows_tf32=is_on("GRAPHC_TF32"))
    return GpuBackend(target, card)
