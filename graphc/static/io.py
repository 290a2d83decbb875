"""Checkpoints: the state of a Program, from which training continues."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.framework.program import Program, require_program
from graphc.framework.program_state import checkpoint_state, is_extra, kept_variables, listed_names, write_state
from graphc.framework.scope import global_scope
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.tracing import world
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import name_in

if TYPE_CHECKING:  # The file formats are loaded on first use.
    from graphc.files.disk import PathLike

__all__ = ["load", "load_program_state", "save", "set_program_state"]


def save(program: Program, model_path: PathLike, protocol: int = 4, **configs: Any) -> None:
    """Write the Program's state in the global Scope as a checkpoint.

    Parameters and buffers go to `model_path.pdparams`, the optimizer's state and the position of the random numbers
    to `model_path.pdopt`. The two replace an earlier checkpoint as one, and Paddle can open them. In a distributed
    job no rank waits for another to call this, and a path that several save one step to has the lowest one's state.
    """
    import hashlib

    from graphc.files import objects, pairs
    from graphc.graph.text.syntax import digest

    objects.check_protocol(protocol, configs)
    objects.check_options(configs)
    variables = kept_variables(require_program(program))
    state = checkpoint_state(program, variables, global_scope())
    extras = {name: state.pop(name) for name, variable in variables.items() if is_extra(variable)}
    # Paddle looks for each learning rate, which here is Python's to supply.
    extras |= {name: np.array(supply(), np.float32) for name, supply in program.supplied.items() if name[0] != "@"}
    job, writer = world.joined(), None
    if job is not None and job.size > 1:
        trained = "".join(digest(array) for name, array in state.items() if not variables[name].stop_gradient)
        writer = pairs.Writer(hashlib.sha256(f"{job.token}{trained}".encode()).hexdigest(), job.rank)
    pairs.write_checkpoint(model_path, state, extras, writer)


def load(
    program: Program, model_path: PathLike, executor: object = None, var_list: Sequence[Tensor] | None = None
) -> None:
    """Set the Program's variables, or those in `var_list`, from a checkpoint of graphc's or Paddle's, by name.

    No startup run and no `executor` is needed. After an error, the Scope is as it was.
    """
    from graphc.files import pairs

    variables = kept_variables(require_program(program)) if var_list is None else _by_name(var_list, program)
    state = pairs.read_checkpoint(model_path)
    _require_names([name for name in variables if name != RNG_STATE], state, model_path)
    write_state(variables, state, global_scope(), f"the checkpoint {os.fspath(model_path)}", program.seed, takes=True)


def load_program_state(model_path: PathLike, var_list: Sequence[Tensor] | None = None) -> dict[str, Array]:
    """The arrays in a checkpoint by name: all of them, or those of the variables in `var_list`."""
    from graphc.files import pairs

    state = pairs.read_checkpoint(model_path)
    names = list(state if var_list is None else _by_name(var_list))
    _require_names(names, state, model_path)
    return {name: state[name] for name in names}


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Set those of the Program's variables that `state_dict` names, in the global Scope."""
    require_program(program).set_state_dict(state_dict)


def tensor_list(given: Tensor | Sequence[Tensor], what: str) -> list[Tensor]:
    tensors = list(given) if isinstance(given, list | tuple) else [given]
    for item in tensors:
        if not isinstance(item, Tensor):
            raise located(DTypeError, f"{what} must be a Tensor or a list of Tensors, but has a {type(item).__name__}")
    return tensors  # type: ignore[return-value]


def _by_name(var_list: Sequence[Tensor], program: Program | None = None) -> dict[str, Tensor]:
    return {name_in(program or Program(), variable): variable for variable in tensor_list(var_list, "var_list")}


def _require_names(names: Sequence[str], state: Mapping[str, Array], path: PathLike) -> None:
    missing = [name for name in names if name not in state]
    if missing:
        raise located(
            ArgumentError,
            f"the checkpoint {os.fspath(path)} has no {listed_names(missing)}",
            f"it has {listed_names(state) or 'nothing'}",
            "hint: variables are matched by name; to get the same names again, build under utils.unique_name.guard()",
        )
