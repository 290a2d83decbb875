"""The names of Paddle 1.8. Importing this changes nothing: a placeholder turns static mode on, as it then was."""

# ruff: noqa: F403, F405

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graphc import base, linalg, static
from graphc.base import *
from graphc.fluid import clip, initializer, io, layers, nets, optimizer, regularizer
from graphc.fluid.layers.networks import placeholder as data
from graphc.fluid.parallel import ParallelExecutor
from graphc.framework.defaults import statically
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ShapeError, located
from graphc.nn.functional import one_hot
from graphc.ops.api import public
from graphc.ops.linalg.norms import TOP_LEVEL_NORM, Axes
from graphc.static import ExecutionStrategy, load, load_program_state, save, set_program_state
from graphc.static.nn import embedding
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "ExecutionStrategy", "ParallelExecutor", "clip", "data", "embedding", "initializer", "io", "layers", "load",
    "load_program_state", "memory_optimize", "nets", "one_hot", "optimizer", "regularizer", "save", "set_program_state",
]
# fmt: on
__all__ += base.__all__


@public(aliases={"ord": "p", "A": "x"})
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """What `graphc.norm` calls inside `program_guard`."""
    if isinstance(axis, list | tuple) and len(axis) > 2:
        raise located(ShapeError, f"takes one axis or two inside fluid.program_guard, not {axis}")
    p = "fro" if p is None else p
    if axis is None:
        axis = [-2, -1] if isinstance(p, str) and x.ndim > 1 else -1
    return linalg.norm(x, p, axis, keepdim, dtype=dtype)


def memory_optimize(input_program: Program, *args: object, **kwargs: object) -> None:
    """Does nothing, as in Paddle 1.8. Every Program's memory is planned when it is compiled."""


@contextmanager  # type: ignore[no-redef]
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """`static.program_guard`, with static mode on and `graphc.norm` as it was in Paddle 1.8.

    That is, `axis=None` means the last two axes for `p="fro"`, the default, and the last axis for a number.
    """
    previous = TOP_LEVEL_NORM.set(norm)
    try:
        with statically(), static.program_guard(main_program, startup_program):
            yield
    finally:
        TOP_LEVEL_NORM.reset(previous)
