"""Calling a Program that writes no state on a list of arrays, at little more than the cost of its entry point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from graphc.framework.program import Program
from graphc.gpu.cards import Card
from graphc.graph.dtypes import Array
from graphc.graph.types import TensorType, symbols_in
from graphc.runtime.execution.prepared import GivenWeights
from graphc.runtime.execution.runner import Runner
from graphc.static.executor import runner_for
from graphc.tracing.device_arrays import DeviceArray, moved_to
from graphc.tracing.placement import common_card, named_card
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

_NO_WEIGHTS = GivenWeights()


class NativeFunction:
    """Computes the results of a Program's Block. It takes an argument for each of `names`, needed or not."""

    def __init__(self, program: Program, names: Sequence[str]) -> None:
        results = program.block.results
        self._program, self._fetches = program, [Tensor(value) for value in results]
        self._runner = runner_for(program, self._fetches)
        self._names = [name for name, _ in self._runner.inputs.feeds]
        positions = {name: position for position, name in enumerate(names)}
        self._positions = [positions[name] for name in self._names]
        self._weights = {name: positions[name] for name in self._runner.inputs.reads}
        self._types: list[TensorType | None] = [None if symbols_in(value.type) else value.type for value in results]
        self._on_cards: dict[Card, Runner] = {}

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        try:
            feeds = tuple([arguments[position].value.array for position in self._positions])  # type: ignore[union-attr]
        except AttributeError:  # A variable whose elements are in a Scope.
            feeds = tuple(arguments[position].array for position in self._positions)
        weights, card = _NO_WEIGHTS, card_for_call(arguments) if GPU_IS_USED else None
        if self._weights:
            weights = GivenWeights({name: _packed(arguments[k].array, card) for name, k in self._weights.items()})
        return list(map(Tensor, map(EagerValue, self._run(feeds, weights, card), self._types)))

    def on_arrays(self, arrays: Sequence[Array], card: Card | None) -> list[Array]:
        return self._run(tuple([arrays[position] for position in self._positions]), _NO_WEIGHTS, card)

    def _run(self, feeds: tuple[Array, ...], weights: GivenWeights, card: Card | None) -> list[Array]:
        runner = self._runner if card is None else self._on_cards.get(card) or self._runner_on(card)
        code = runner.latest  # None while NaNs are looked for, which only the slow path does.
        if code is not None:
            results = code.run(feeds, weights)
            if results is None and card is None:
                feeds = tuple([np.asarray(array, order="C") for array in feeds])
                results = code.run(feeds, weights)
            if results is not None:
                return results
        return runner.run_slowly(dict(zip(self._names, feeds, strict=True)), weights)

    def _runner_on(self, card: Card) -> Runner:
        self._on_cards[card] = runner_for(self._program, self._fetches, card=card, return_numpy=False)
        return self._on_cards[card]


def card_for_call(arguments: Sequence[Tensor]) -> Card | None:
    """A function of numbers alone runs on the current device."""
    return common_card(arguments) or (None if any(x.ndim for x in arguments) else named_card(None))


def _packed(array: Array, card: Card | None) -> Array:
    if card is not None:
        return cast(Array, cast(DeviceArray, moved_to(card, array)).for_kernels())
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
