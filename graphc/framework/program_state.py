"""The values that a Program's variables have in a Scope."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.framework.scope import Scope
from graphc.graph.dtypes import Array, as_tensor_data
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.types import TensorType
from graphc.runtime.execution.store import STARTUP_HINTS
from graphc.tracing import random_bits
from graphc.tracing.device_arrays import on_host
from graphc.tracing.random_bits import RNG_STATE, ProgramSeed
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:
    from graphc.framework.program import Program


def kept_variables(program: Program) -> dict[str, Tensor]:
    """The variables whose values last from run to run: all but those that Python supplies, like a learning rate."""
    return {name: tensor for name, tensor in program.variables.items() if name not in program.supplied}


def held_state(variables: Mapping[str, Tensor], scope: Scope) -> dict[str, Array]:
    """What the next run would start from, on whichever device it is."""
    with scope.lock:
        state = scope.values(variables)
        if RNG_STATE in variables and (scope.seeding is not random_bits.seeding[0] or RNG_STATE not in state):
            state[RNG_STATE] = random_bits.generator.array
    for name in variables:
        if name not in state:
            raise located(ArgumentError, f"{name!r} is not in the Scope", *STARTUP_HINTS)
    return state


def read_state(variables: Mapping[str, Tensor], scope: Scope) -> dict[str, Array]:
    """`held_state`, on the host."""
    return {name: on_host(array) for name, array in held_state(variables, scope).items()}


def checkpoint_state(program: Program, variables: Mapping[str, Tensor], scope: Scope) -> dict[str, Array]:
    """`read_state`, where the random position is followed by the seeds that it descends from."""
    scope.take_seed(program.seed)
    state = read_state(variables, scope)
    if RNG_STATE in state:
        state[RNG_STATE] = np.array([int(state[RNG_STATE]), *_seed_marks(program.seed)], np.uint64)
    return state


def _seed_marks(seed: ProgramSeed | None) -> list[int]:
    """For the process and for the Program: 0 if it has no seed, and otherwise an odd number that stands for it."""
    numbers = [random_bits.latest_seed[0], None if seed is None else seed.number]
    return [0 if number is None else (2 * number + 1) % 2**64 for number in numbers]


def write_state(
    variables: Mapping[str, Tensor],
    state: Mapping[str, Any],
    scope: Scope,
    source: str,
    seed: ProgramSeed | None = None,
    takes: bool = False,
) -> None:
    """Set those of the variables that `state` has: all of them, or on an error none.

    A random position among them counts unless the process or the Program has a seed, `seed` for the latter, that it
    does not descend from. With `takes`, no one else has the arrays.
    """
    arrays = {name: elements_for(variable, state[name]) for name, variable in variables.items() if name in state}
    if RNG_STATE in arrays and arrays[RNG_STATE].shape == (3,):
        stored = on_host(arrays.pop(RNG_STATE))
        if all(own in (0, mark) for own, mark in zip(_seed_marks(seed), stored[1:].tolist(), strict=True)):
            arrays[RNG_STATE] = stored[0, ...]
    for name, array in arrays.items():
        wanted, found = variables[name].type, TensorType.of(array)
        if found != wanted:
            kind = ShapeError if found.shape != wanted.shape else DTypeError
            raise located(kind, f"{name!r} is {wanted} in the Program, but {found} in {source}")
    with scope.lock:
        scope.assign(variables, arrays, *scope.steps_to_position(seed) * (RNG_STATE in arrays), takes=takes)


def elements_for(variable: Tensor, value: Any) -> Array:
    """`value` as an array. An integer variable takes uint16 as numbers."""
    if isinstance(value, Tensor):
        return value.array
    return as_tensor_data(np.asarray(value)) if variable.dtype.is_inexact else np.asarray(value)


def listed_names(names: Iterable[str]) -> str:
    shown = list(names)
    return ", ".join(map(repr, shown[:4])) + (f" and {len(shown) - 4} more" if len(shown) > 4 else "")


def is_extra(variable: Tensor) -> bool:
    """Whether only further training needs the variable: an optimizer's state or the random generator's."""
    return not type(variable).persistable or variable.state_name == RNG_STATE
