"""A backward pass that will be differentiated in turn, as one op once it keeps coming back.

The ops on the tape double or triple with each order of a derivative, and on small tensors dispatching them is all the
work. The op takes what the entries have saved, so the values of the forward pass keep their places on the tape.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from graphc.eager.cases import CaseTaping
from graphc.eager.compounds import Compound, CompoundTaping, runs_compounds
from graphc.eager.jobs import JOBS, remember
from graphc.eager.warming import Policy, policy
from graphc.eager.work import elements
from graphc.graph.errors import GraphcError
from graphc.graph.graph import Graph
from graphc.graph.liveness import live_part
from graphc.graph.nodes import Op, Value
from graphc.graph.types import TensorType
from graphc.tracing.bind import read, recording
from graphc.tracing.mode import using
from graphc.tracing.replay import CALLER
from graphc.tracing.tape import EagerValue, TapeEntry, Taping
from graphc.tracing.tensor import Tensor
from graphc.tracing.variants import MAX_FOR_ONE_CAUSE
from graphc.transforms.backprop import Step, Walk
from graphc.transforms.row_gradient import EagerRows, from_parts, parts_of

SIGHTINGS = 8  # Passes that go op by op first, and take about as long as tracing does.
_MOST_ELEMENTS = 1 << 15  # Of a value. Beyond that, computing again what the op does not save costs more than it gains.
_MOST_OPS = 4096


class _Form(NamedTuple):
    """A pass without its arrays. Values are numbered in the order in which the walk meets them."""

    tapings: tuple[Taping, ...]
    numbers: tuple[int | None, ...]  # Of each entry's operands and results. None needs no gradient.
    arrays: tuple[int | None, ...]  # For each of those, which saved array it is.
    seeds: int  # Those of the first values.
    wanted: tuple[int | None, ...]


class _OneOp(NamedTuple):
    compound: Compound
    operands: list[int]  # Of the saved arrays and then the seeds.
    counts: list[int]  # The parts of each gradient.


class WalkAsOneOp(Walk):
    def go_through(self, ops: Iterable[Step]) -> None:
        entries = cast(list[TapeEntry], ops)
        if self.free_tape or not (entries and runs_compounds() and self._took_as_one(entries)):
            super().go_through(entries)

    def _took_as_one(self, entries: list[TapeEntry]) -> bool:
        # With another setting, or on a card, a pass gives the same bits whatever came before it.
        if policy() is not Policy.AUTO or any(isinstance(e.taping, CaseTaping) and e.taping.case.card for e in entries):
            return False
        seeds = [gradient for _, gradient in self.pending.values()]
        if not all(map(_is_plain, entries)) or any(type(seed.value) is EagerRows for seed in seeds):
            return False
        form, saved, wanted = self._described(entries)
        if form not in JOBS:
            mark = _Form, hash(form)  # A long form that never recurs is not kept.
            remember(mark, passes := JOBS.get(mark, 0) + 1)
            if passes > SIGHTINGS:
                remember(form, _one_op(form, entries, [seed.type for seed in seeds]))
        if (op := JOBS.get(form)) is None:
            return False
        given = [*map(Tensor, saved), *seeds]
        parts = op.compound([given[position] for position in op.operands])
        gradients = from_parts(parts, op.counts, [value.type for value in wanted.values()])
        self.pending = {
            key: (value, gradient)
            for (key, value), gradient in zip(wanted.items(), gradients, strict=True)
            if gradient is not None
        }
        return True

    def _described(self, entries: list[TapeEntry]) -> tuple[_Form, list[EagerValue], dict[Hashable, Any]]:
        """Its form, the saved values with their histories, and the wanted ones that it meets."""
        met: dict[Hashable, Any] = {key: value for key, (value, _) in self.pending.items()}
        numbering = {key: number for number, key in enumerate(met)}
        saved: dict[tuple[int | None, int], tuple[int, EagerValue]] = {}
        numbers, arrays = [], []
        for entry in entries:
            keys = [history.identity for history in entry.inputs] + entry.keys
            for key, value, array in zip(keys, [*entry.operands(), *entry.outputs()], entry.saved, strict=True):
                if key in self.needed:
                    met.setdefault(key, value)
                numbers.append(numbering.setdefault(key, len(numbering)) if key in self.needed else None)
                # A parameter keeps its identity when it is written to, and all stopped operands of a case share one.
                name = None if value.stop_gradient else key, id(array)
                arrays.append(None if array is None else saved.setdefault(name, (len(saved), value))[0])
        wanted = {key: met[key] for key in self.wanted if key in met}
        tapings = tuple([entry.taping for entry in entries])
        form = _Form(tapings, tuple(numbers), tuple(arrays), len(self.pending), tuple(map(numbering.get, wanted)))
        return form, [value for _, value in saved.values()], wanted


def _is_plain(entry: TapeEntry) -> bool:
    """Whether no Python of the user's runs when it is passed."""
    return type(entry.taping) in (CaseTaping, CompoundTaping) and not entry.watches and type(entry.saved) is list


def _one_op(form: _Form, entries: list[TapeEntry], seeds: list[TensorType]) -> _OneOp | None:
    """None if the pass is better left op by op."""
    types = [type for entry in entries for type in (*(x.type for x in entry.inputs), *entry.results)]
    size = sum(len(t.kind.block.ops) if isinstance(t, CompoundTaping) else 1 for t in form.tapings)
    if size > _MOST_OPS or any(elements([type]) > _MOST_ELEMENTS for type in types):
        return None
    outline = (*(entry.kind.name for entry in entries), *form[1:])
    remember(outline, variants := JOBS.get(outline, 0) + 1)
    if variants > MAX_FOR_ONE_CAUSE:  # Its sizes keep changing.
        return None
    try:
        return _traced(form, types, seeds)
    except (GraphcError, TypeError):  # The second is Python's, if a derivative needs the value of a tensor.
        return None


class _TracingWalk(Walk):
    tapings: dict[Step, Taping]

    def go_through(self, ops: Iterable[Step]) -> None:
        for op in ops:
            self.step(op, [self.finish(self.key_of(value)) for value in op.results])

    def differentiate(self, op: Step, gradients: list[Tensor | None], needs: list[bool]) -> Sequence[Any]:
        if derivative := self.tapings[op].derivative:
            return derivative([Tensor(value) for value in cast(Op, op).inputs], gradients, needs)
        return super().differentiate(op, gradients, needs)


def _traced(form: _Form, types: list[TensorType], seed_types: list[TensorType]) -> _OneOp:
    graph, saved = Graph(), dict[int | None, Value]()
    with recording(graph), using(grad_enabled=True, location=CALLER, group=0):
        values = [graph.block.add_param(type, False) for type in types]
        values = [x if k is None else saved.setdefault(k, x) for x, k in zip(values, form.arrays, strict=True)]
        number_of = dict(zip(values, form.numbers, strict=True))
        seeds = [graph.block.add_param(type, False) for type in seed_types]
        number_of.update({seed: number for number, seed in enumerate(seeds)})
        model = {number: value for value, number in number_of.items()}
        walk = _TracingWalk(model.keys() - {None}, [model[number] for number in form.wanted], key_of=number_of.get)
        walk.tapings, remaining = {}, iter(values)
        for taping in form.tapings:
            op = Op(taping.kind, list(itertools.islice(remaining, len(taping.stopped))), taping.attrs, (), CALLER)
            op.results = list(itertools.islice(remaining, len(taping.results)))
            walk.tapings[op] = taping
        parts = list(map(parts_of, walk.run(walk.tapings, seeds, list(map(Tensor, seeds)))))
        block = live_part(graph.block, [read(part) for group in parts for part in group])
    given, used = [*saved.values(), *seeds], {x for op in block.ops for x in op.inputs}.union(block.results)
    operands = [position for position, value in enumerate(given) if value in used]
    block.params = [given[position] for position in operands]
    return _OneOp(Compound("grad", block), operands, list(map(len, parts)))
