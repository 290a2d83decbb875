"""The derivatives of some consecutive entries of the tape, as one job."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, cast

from graphc.eager.cases import CaseTaping, typed, without_sizes
from graphc.eager.jobs import Declare, Job, family_of
from graphc.eager.orders import Order
from graphc.eager.warming import Policy
from graphc.eager.work import Work
from graphc.graph.nodes import Op, Value
from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.tracing.bind import read
from graphc.tracing.replay import CALLER
from graphc.tracing.tape import TapeEntry
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import Walk
from graphc.transforms.row_gradient import parts_of


class Stretch(Job):
    """Its values are numbered in the order in which the walk meets them. None is one that needs no gradient."""

    def __init__(
        self, entries: Sequence[TapeEntry], numbers: Sequence[int | None], has_gradient: Sequence[bool]
    ) -> None:
        """`numbers` are those of each entry's results and operands. `has_gradient` says which have one so far."""
        self._cases = [cast(CaseTaping, entry.taping).case for entry in entries]
        self._numbers, self._has_gradient = numbers, has_gradient
        self.name = f"gradient of {', '.join(case.name for case in reversed(self._cases))}"
        sizes: list[int] = []
        self._result_outlines = []
        for case in self._cases:
            sizes += case.sizes
            self._result_outlines.append([TensorType(t.dtype, without_sizes(t.shape, sizes)) for t in case.results])
        parts = [
            (case.family.key, case.tracked, *outlines, *case.result_orders)
            for case, outlines in zip(self._cases, self._result_outlines, strict=True)
        ]
        self.sizes, self.card = tuple(sizes), self._cases[0].card
        self.family = family_of((*parts, *numbers, tuple(has_gradient)), self.card)
        self.work = Work.of_derivatives([case.work for case in self._cases])
        self._has_to_trace = any(entry.taping.derivative for entry in entries)
        self.is_worth_compiling = self.family.policy is Policy.NATIVE or self.work.gain > 0
        if (weight := self._cases[-1].weight) in entries[-1].taping.reads:
            self.weight = sum(len(entry.saved) for entry in entries[:-1]) + weight
        # For each value: the entry and the position at which it is an operand, and its type.
        self.places: dict[int, tuple[int, int, TensorType]] = {}
        remaining = iter(numbers)
        for index, case in enumerate(self._cases):
            for position, number in enumerate(itertools.islice(remaining, len(case.results) + len(case.types))):
                if number is not None and (operand := position - len(case.results)) >= 0:
                    self.places.setdefault(number, (index, operand, case.types[operand]))

    def record(self, sizes: Sequence[Size], declare: Declare) -> tuple[list[tuple[Tensor, Order]], Any]:
        """The arrays of a call are what each entry has saved, and then the gradients so far.

        A gradient has the order of its value. The notes are the numbers of the values that get one, and its parts.
        """
        remaining, numbers = iter(sizes), iter(self._numbers)
        ops: list[Op] = []
        number_of: dict[Value, int | None] = {}
        models: dict[int | None, tuple[Value, Order]] = {}
        for case, outlines in zip(self._cases, self._result_outlines, strict=True):
            types, attrs = case.with_sizes(remaining)
            described = zip([*types, *typed(outlines, remaining)], [*case.orders, *case.result_orders], strict=True)
            values = [(read(declare(type, order)), order) for type, order in described]
            for value, order in values[len(types) :] + values[: len(types)]:
                number_of[value] = number = next(numbers)
                models.setdefault(number, (value, order.fitted(value.type.shape)))
            ops.append(op := Op(case.kind, [value for value, _ in values[: len(types)]], attrs, (), CALLER))
            op.results = [value for value, _ in values[len(types) :]]
        walk = Walk(range(len(self._has_gradient)), key_of=number_of.get)
        for number in itertools.compress(itertools.count(), self._has_gradient):
            value, order = models[number]
            walk.pending[number] = (value, declare(value.type, order))
        for op in ops:
            walk.step(op, [walk.finish(number_of[value]) for value in op.results])
        results, notes = [], []
        for key, (_, gradient) in walk.pending.items():
            parts = parts_of(gradient)
            results += [(x, models[cast(int, key)][1] if len(parts) == 1 else Order.row_major(x.ndim)) for x in parts]
            notes.append((key, len(parts)))
        return results, notes

    def counted_call(self) -> Work:
        is_traced, self._has_to_trace = self._has_to_trace, False
        return self.work.the_first_time() if is_traced else self.work
