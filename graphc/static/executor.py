"""Running Programs."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.ir.program import Program
from graphc.ops import random_bits
from graphc.ops.interpreter import interpret
from graphc.ops.mode import mode
from graphc.ops.places import require_cpu
from graphc.ops.tracing import read, recording
from graphc.static.scope import Scope, current


def _flat(items: Any) -> list[Any]:
    return [leaf for item in items for leaf in _flat(item)] if isinstance(items, list | tuple) else [items]


class Executor:
    """Runs Programs. Until the code generator lands, it does so on the interpreter."""

    def __init__(self, place: object = None) -> None:
        require_cpu(place)

    def run(
        self, program: Program | None = None, feed: Any = None, fetch_list: Any = None, scope: Scope | None = None
    ) -> list[Any]:
        program, scope = program or mode.main_program, scope or current.scope
        fetches: list[Any] = []
        for item in _flat(fetch_list if fetch_list is not None else []):
            with recording(program):
                fetches.append(program.find(item) if isinstance(item, str) else read(item))
        state = scope.read(scope.arrays)
        if scope.seeding is not random_bits.seeding[0]:
            state[random_bits.RNG_STATE], scope.seeding = random_bits.generator.array, random_bits.seeding[0]
        for name, variable in program.variables.items():
            if name not in state and variable.value.array is not None:
                state[name] = variable.array
        state |= {
            name: np.asarray(supply(), program.variables[name].dtype.numpy)
            for name, supply in program.before_run.items()
        }
        results = interpret(program, {k: np.asarray(v) for k, v in (feed or {}).items()}, fetches, state)
        scope.write(state)
        return results
