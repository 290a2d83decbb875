"""Small conveniences for building Programs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graphc.framework.parameter import create_parameter
from graphc.framework.program import Program
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.tracing.places import CPUPlace

__all__ = ["CompiledProgram", "cpu_places", "create_parameter", "name_scope"]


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
