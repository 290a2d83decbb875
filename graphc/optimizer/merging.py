"""Summing the gradients of several runs of a Program for one step."""

from __future__ import annotations

import functools

from graphc.framework.backward import frame_of
from graphc.framework.program import Program
from graphc.framework.variables import State, create_variable, fresh_name
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.graph.nodes import Op
from graphc.graph.types import TensorType
from graphc.optimizer.distributed import OptimizerWrapper
from graphc.optimizer.optimizer import Optimizer
from graphc.optimizer.recording import Pairs, is_eager, recording_updates
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import rebind
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor

__all__ = ["GradientMergeOptimizer"]


def _zeros(key: str, type: TensorType) -> Tensor:
    name = fresh_name(key, may_share=True)
    return create_variable(State, name, type, functools.partial(core.full, type.shape, 0, type.dtype))


class GradientMergeOptimizer(OptimizerWrapper):
    """Lets `inner_optimizer` step in every `k_steps`-th run, by the mean of those runs' gradients or else their sum."""

    k_steps: int
    avg: bool

    def __init__(self, inner_optimizer: Optimizer | OptimizerWrapper, k_steps: int = 1, avg: bool = True) -> None:
        if not isinstance(k_steps, int) or k_steps < 1:
            raise located(ArgumentError, f"k_steps must be a positive integer, not {k_steps!r}")
        super().__init__(inner_optimizer, k_steps=k_steps, avg=avg)

    def step(self) -> None:
        raise located(UnsupportedError, "this optimizer is for Programs", "hint: call backward several times")

    def _changed(self, pairs: Pairs, startup: Program | None) -> Pairs:
        return pairs

    def _apply(self, pairs: Pairs, startup: Program | None) -> list[Op]:
        if not pairs:
            return []
        if is_eager(pairs[0][1]):
            self.step()
        frame, merged = frame_of(pairs[0][1]), []
        start = len(frame.block.ops)
        with recording_updates(frame, startup):
            runs = _zeros("gradient_merge_step", TensorType(DType.int64, ()))
            rebind(runs, (runs + 1) % self.k_steps)
            is_due = runs == 0
            for parameter, gradient in pairs:
                kept = _zeros(f"{parameter.name}_merged", TensorType(working_dtype(gradient.dtype), parameter.sizes))
                total = kept + core.cast(gradient, kept.dtype)
                rebind(kept, select(is_due, 0, total))
                merged.append((parameter, core.cast(total / self.k_steps if self.avg else total, gradient.dtype)))
        self._apply_if(is_due, merged, startup)
        return frame.block.ops[start:]
