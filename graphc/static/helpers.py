"""Small conveniences for building Programs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graphc.framework.parameter import create_parameter
from graphc.framework.program import Program
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.graph.nodes import SERIALS, Op
from graphc.tracing.bind import current_frame
from graphc.tracing.mode import using
from graphc.tracing.places import CPUPlace

__all__ = ["CompiledProgram", "cpu_places", "create_parameter", "name_scope", "training_only"]


def CompiledProgram(program_or_graph: Program, build_strategy: None = None) -> Program:
    """The Program itself, since `Executor.run` compiles every Program."""
    if build_strategy is not None:
        raise located(UnsupportedError, "build_strategy is not supported", "hint: graphc.passes chooses the passes")
    if not isinstance(program_or_graph, Program):
        raise located(DTypeError, f"takes a Program, not {type(program_or_graph).__name__}")
    return program_or_graph


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """A list of `device_count` places, by default one. A run uses every thread it is allowed, whatever its place."""
    return [CPUPlace() for _ in range(1 if device_count is None else device_count)]


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Mark a part of a model for its reader. As in Paddle, no value or parameter is renamed."""
    if not isinstance(prefix, str) or not prefix:
        raise located(ArgumentError, f"the prefix must be a non-empty string, not {prefix!r}")
    yield


@contextmanager
def training_only() -> Iterator[list[Op]]:
    """Make what a `with` block records a group of updates, like those of a `minimize`.

    A test clone and an export leave out its assignments to variables. The list that it gives has its ops afterwards,
    and a run with `use_prune` does them only if that list is among its fetches.
    """
    frame, ops = current_frame(), list[Op]()
    if frame is None:
        raise located(ArgumentError, "only a Program has a training mode", "hint: call enable_static() first")
    with using(group=frame.program.fresh_group()):
        start = next(SERIALS)
        yield ops
    ops += [op for op in frame.block.ops if op.serial > start]
