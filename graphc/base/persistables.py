"""Saving and loading chosen variables of a Program, as one file in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from graphc import files
from graphc.files.disk import PathLike
from graphc.framework.defaults import default_main_program
from graphc.framework.program import Program
from graphc.framework.program_state import kept_variables, listed_names, read_state, write_state
from graphc.framework.scope import global_scope
from graphc.graph.errors import ArgumentError, located
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor

__all__ = ["is_parameter", "is_persistable", "load_vars", "save_vars"]

_FILE = "__variables__"


def is_parameter(var: Tensor) -> bool:
    return var.is_parameter


def is_persistable(var: Tensor) -> bool:
    """Whether it keeps its value between runs, as parameters, statistics and an optimizer's state do."""
    return var.state_name is not None


def _chosen(
    program: Program | None, given: Sequence[Tensor] | None, predicate: Callable[[Tensor], bool] | None
) -> dict[str, Tensor]:
    if given is not None:
        return {x.name: x for x in given}
    kept = kept_variables(program or default_main_program())
    return {name: x for name, x in kept.items() if name != RNG_STATE and (predicate is None or predicate(x))}


def save_vars(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Tensor] | None = None,
    predicate: Callable[[Tensor], bool] | None = None,
    filename: str | None = None,
) -> None:
    """Write `vars`, or else the Program's variables that `predicate` picks, to one file in a folder.

    Without a `filename`, those that were saved to the folder before stay, as if each had a file of its own.
    """
    path = os.path.join(dirname, filename or _FILE)
    earlier = files.load(path, return_numpy=True) if filename is None and os.path.exists(path) else {}
    files.save(earlier | read_state(_chosen(main_program, vars, predicate), global_scope()), path)


def load_vars(
    executor: object,
    dirname: PathLike,
    main_program: Program | None = None,
    vars: Sequence[Tensor] | None = None,
    predicate: Callable[[Tensor], bool] | None = None,
    filename: str | None = None,
) -> None:
    """Set the variables that `save_vars` would write from its file: all of them, or on an error none."""
    path, variables = os.path.join(dirname, filename or _FILE), _chosen(main_program, vars, predicate)
    state = files.load(path, return_numpy=True)
    if absent := [name for name in variables if name not in state]:
        raise located(ArgumentError, f"{path} has no {listed_names(absent)}", f"it has {listed_names(state)}")
    write_state(variables, state, global_scope(), path)
