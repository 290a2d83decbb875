"""The values that a Program's variables have in a Scope."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.framework.scope import Scope
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.types import TensorType
from graphc.runtime.execution.store import STARTUP_HINTS
from graphc.tracing import random_bits
from graphc.tracing.random_bits import RNG_STATE, ProgramSeed
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:
    from graphc.framework.program import Program


def kept_variables(program: Program) -> dict[str, Tensor]:
    """The variables whose values last from run to run: all but those that Python supplies, like a learning rate."""
    return {name: tensor for name, tensor in program.variables.items() if name not in program.supplied}


def read_state(variables: Mapping[str, Tensor], scope: Scope) -> dict[str, Array]:
    """What the next run would start from."""
    with scope.lock:
        state = scope.read(name for name in variables if name in scope.arrays)
        if RNG_STATE in variables and (scope.seeding is not random_bits.seeding[0] or RNG_STATE not in state):
            state[RNG_STATE] = random_bits.generator.array
    for name, variable in variables.items():
        if name not in state:
            if not variable.is_eager:
                raise located(ArgumentError, f"{name!r} is not in the Scope", *STARTUP_HINTS)
            state[name] = variable.array  # It was made in eager mode.
    return state


def write_state(
    variables: Mapping[str, Tensor],
    state: Mapping[str, Any],
    scope: Scope,
    source: str,
    seed: ProgramSeed | None = None,
) -> None:
    """Set those of the variables that `state` has: all of them, or on an error none.

    A random position among them takes the place of the Program's `seed`.
    """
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
            scope.seeds_taken.update(filter(None, [seed]))


def listed_names(names: Iterable[str]) -> str:
    shown = list(names)
    return ", ".join(map(repr, shown[:4])) + (f" and {len(shown) - 4} more" if len(shown) > 4 else "")


def is_extra(variable: Tensor) -> bool:
    """Whether only further training needs the variable: an optimizer's state or the random generator's."""
    return not type(variable).persistable or variable.state_name == RNG_STATE
