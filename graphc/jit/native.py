"""Calling a Program that writes no state on a list of arrays, at little more than the cost of its entry point."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.framework.program import Program
from graphc.graph.dtypes import Array
from graphc.graph.types import TensorType, symbols_in
from graphc.runtime.execution.prepared import GivenWeights
from graphc.static.executor import runner_for
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

_NO_WEIGHTS = GivenWeights()


class NativeFunction:
    """Computes the results of a Program's Block. It takes an argument for each of `names`, needed or not."""

    def __init__(self, program: Program, names: Sequence[str]) -> None:
        results = program.block.results
        self._runner = runner_for(program, [Tensor(value) for value in results])
        self._names = [name for name, _ in self._runner.inputs.feeds]
        positions = {name: position for position, name in enumerate(names)}
        self._positions = [positions[name] for name in self._names]
        self._weights = {name: positions[name] for name in self._runner.inputs.reads}
        self._types: list[TensorType | None] = [None if symbols_in(value.type) else value.type for value in results]

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        try:
            feeds = tuple([arguments[position].value.array for position in self._positions])  # type: ignore[union-attr]
        except AttributeError:  # A variable whose elements are in a Scope.
            feeds = tuple(arguments[position].array for position in self._positions)
        weights = _NO_WEIGHTS
        if self._weights:
            weights = GivenWeights({name: _packed(arguments[k].array) for name, k in self._weights.items()})
        return list(map(Tensor, map(EagerValue, self._run(feeds, weights), self._types)))

    def on_arrays(self, arrays: Sequence[Array]) -> list[Array]:
        return self._run(tuple([arrays[position] for position in self._positions]), _NO_WEIGHTS)

    def _run(self, feeds: tuple[Array, ...], weights: GivenWeights) -> list[Array]:
        code = self._runner.latest  # None while NaNs are looked for, which only the slow path does.
        if code is not None:
            results = code.run(feeds, weights)
            if results is None:
                feeds = tuple([np.asarray(array, order="C") for array in feeds])
                results = code.run(feeds, weights)
            if results is not None:
                return results
        return self._runner.run_slowly(dict(zip(self._names, feeds, strict=True)), weights)


def _packed(array: Array) -> Array:
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
