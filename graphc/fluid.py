"""The names of Paddle 1.8. Importing this module changes nothing: the old meanings hold inside `program_guard`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graphc import linalg, static
from graphc.framework.defaults import statically
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ShapeError, located
from graphc.ops.api import public
from graphc.ops.linalg.norms import TOP_LEVEL_NORM, Axes
from graphc.static import Executor, Program, data, default_main_program, default_startup_program
from graphc.tracing.places import CPUPlace
from graphc.tracing.tensor import Tensor

__all__ = [
    "CPUPlace",
    "Executor",
    "Program",
    "data",
    "default_main_program",
    "default_startup_program",
    "program_guard",
]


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


@contextmanager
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
