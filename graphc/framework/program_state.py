"""The values that a Program's variables have in a Scope."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphc.files.trees import Stored
from graphc.framework.scope import Scope, global_scope
from graphc.framework.variables import Persistent
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located, warn_at_user
from graphc.graph.graph import Program
from graphc.graph.types import TensorType
from graphc.tracing import random_bits
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor


def require_program(program: object) -> Program:
    if not isinstance(program, Program):
        raise located(DTypeError, f"expected a Program, not {type(program).__name__}")
    return program


def kept_variables(program: Program) -> dict[str, Tensor]:
    """The variables whose values last from run to run: all but those that Python supplies, like a learning rate."""
    return {name: tensor for name, tensor in program.variables.items() if name not in program.before_run}


def read_state(variables: Mapping[str, Tensor], scope: Scope) -> dict[str, Array]:
    """What the next run would start from."""
    with scope.lock:
        state = scope.read(name for name in variables if name in scope.arrays)
        if RNG_STATE in variables and (scope.seeding is not random_bits.seeding[0] or RNG_STATE not in state):
            state[RNG_STATE] = random_bits.generator.array
    for name, variable in variables.items():
        if name not in state:
            if not variable.is_eager:
                raise located(ArgumentError, f"{name!r} is not in the Scope", "hint: run the startup Program first")
            state[name] = variable.array  # It was made in eager mode.
    return state


def write_state(variables: Mapping[str, Tensor], state: Mapping[str, Any], scope: Scope, source: str) -> None:
    """Set those of the variables that `state` has: all of them, or on an error none."""
    arrays = {name: np.asarray(state[name]) for name in variables if name in state}
    for name, array in arrays.items():
        wanted, found = variables[name].type, TensorType.of(array)
        if found != wanted:
            kind = ShapeError if found.shape != wanted.shape else DTypeError
            raise located(kind, f"{name!r} is {wanted} in the Program, but {found} in {source}")
    with scope.lock:
        scope.write(arrays)
        if RNG_STATE in arrays:
            scope.seeding = random_bits.seeding[0]


def listed_names(names: Iterable[str]) -> str:
    shown = list(names)
    return ", ".join(map(repr, shown[:4])) + (f" and {len(shown) - 4} more" if len(shown) > 4 else "")


def state_dict(self: Program, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
    """Copies of the values that the variables have in the Scope: the parameters ("param"), the rest ("opt") or both."""
    if mode not in ("param", "opt", "all"):
        raise located(ArgumentError, f"mode must be 'param', 'opt' or 'all', not {mode!r}")
    chosen = {
        name: tensor
        for name, tensor in kept_variables(self).items()
        if mode in ("all", "opt" if is_extra(tensor) else "param")
    }
    return {name: Stored(array, name).tensor() for name, array in read_state(chosen, scope or global_scope()).items()}


def is_extra(variable: Tensor) -> bool:
    """Whether only further training needs the variable: an optimizer's state or the random generator's."""
    return not isinstance(variable, Persistent) or variable.state_name == RNG_STATE


def set_state_dict(self: Program, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
    """Copy values into the Scope, by the variables' names. A name that the Program does not use gives a warning."""
    if not isinstance(state_dict, Mapping):
        raise located(DTypeError, f"the state must be a dict, not {type(state_dict).__name__}")
    write_state(kept_variables(self), state_dict, scope or global_scope(), "the dict")
    unused = [name for name in state_dict if name not in self.variables and name != RNG_STATE]
    if unused:
        warn_at_user(f"the Program has no variable named {listed_names(unused)}, so that state is not set")


# The IR is below Tensors and Scopes, so what a Program needs of those is attached here.
for _method in (state_dict, set_state_dict):
    setattr(Program, _method.__name__, _method)
