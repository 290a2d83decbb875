"""The backward pass in stretches: the tape's entries up to a product or a large gather are one kernel.

Repeated layers and the steps of a loop then share their code, whatever their number. A hook or a `PyLayer` only ends a
stretch, and what the tape has saved is freed as the walk goes on.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, cast

from graphc.eager.cases import CaseTaping
from graphc.eager.jobs import JOBS, remember
from graphc.eager.observing import OBSERVERS, Event, clock, each_op_is_seen, report
from graphc.eager.stretches import Stretch
from graphc.graph.errors import user_location
from graphc.tracing.eager import NUMPY
from graphc.tracing.mode import using
from graphc.tracing.tape import EagerValue, TapeEntry
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import Step, Walk
from graphc.transforms.row_gradient import EagerRows, parts_of

_LONGEST = 24  # Entries.
_new = object.__new__


class WalkInStretches(Walk):
    """For a backward pass that will not be differentiated in turn."""

    def go_through(self, ops: Iterable[Step]) -> None:
        entries = cast(list[TapeEntry], ops)
        start, longest = 0, 1 if OBSERVERS and each_op_is_seen() else _LONGEST
        while start < len(entries):
            first = entries[start]
            if type(first.taping) is not CaseTaping:
                self.step(first, [self.finish(key) for key in first.keys])
                start += 1
                continue
            if first.watches or self._is_wanted(first):
                for key in filter(self.pending.__contains__, first.keys):
                    self.pending[key] = (self.pending[key][0], cast(Tensor, self.finish(key)))
            members = self._members(entries[start : start + longest])
            if first.taping.stands_alone:  # Adding to its operands' gradients in its kernel would mean a second kernel.
                self._take_without(members, [x.identity for x in first.inputs])
            else:
                self._take(members)
            start += len(members)

    def _take_without(self, members: list[TapeEntry], keys: Iterable[Hashable]) -> None:
        """The gradients that these values have so far are added afterwards."""
        earlier = [self.pending.pop(key) for key in keys if key in self.pending]
        self._take(members)
        for value, gradient in earlier:
            self.contribute(value, gradient)

    def _is_wanted(self, entry: TapeEntry) -> bool:
        return not self.finished.keys().isdisjoint(entry.keys)

    def _members(self, entries: list[TapeEntry]) -> list[TapeEntry]:
        """Those of the stretch that starts with the first. Nothing may look at the gradients inside it."""
        for count, entry in enumerate(entries):
            taping = entry.taping
            if type(taping) is not CaseTaping:
                return entries[:count]
            if count and taping.case.card is not cast(CaseTaping, entries[0].taping).case.card:
                return entries[:count]
            if count and (entry.watches or taping.stands_alone or (self.wanted and self._is_wanted(entry))):
                return entries[:count]
            if taping.ends_stretch:
                return entries[: count + 1]
        return entries

    def _take(self, members: list[TapeEntry]) -> None:
        pending, needed = self.pending, self.needed
        numbering: dict[Any, int] = {}
        arrays: list[Any] = []
        tapings, numbers, has_gradient, is_dense = [], [], [], True
        for entry in members:
            tapings.append(entry.taping)
            arrays += entry.saved
            for key in entry.keys:
                numbers.append(None if key is None else numbering.setdefault(key, len(numbering)))
            for history in entry.inputs:
                key = history.identity
                numbers.append(numbering.setdefault(key, len(numbering)) if key in needed else None)
        for key in numbering:
            has_gradient.append(key in pending)
            if has_gradient[-1]:
                value: Any = pending[key][1].value
                is_dense = is_dense and type(value) is not EagerRows
                arrays.append(value.array if is_dense else None)
        if not is_dense and (tables := self._with_rows(numbering.keys() - {key for e in members for key in e.keys})):
            return self._take_without(members, sorted(tables, key=numbering.__getitem__))
        signature = (*tapings, *numbers, *has_gradient)
        stretch = JOBS.get(signature)
        if stretch is None:
            remember(signature, stretch := Stretch(members, numbers, has_gradient))
        began = OBSERVERS and clock()
        run = is_dense and (stretch.run or stretch.warm(arrays))
        is_native = bool(run) and self._ran(stretch, run, arrays, members, list(numbering))
        script = is_dense and not is_native and stretch.scripted()
        if not (is_native or (script and self._ran(stretch, script, arrays, members, list(numbering)))):
            arrays = arrays if began else []  # Each is freed after its last use.
            self._on_numpy(members)
        if began:
            operands = [array for array in arrays if array is not None]
            results = [parts_of(pending[key][1])[-1].array for key in numbering if key in pending]
            location = getattr(members[0], "location", None) or user_location()
            report(Event(stretch.name, location, began, clock(), is_native, operands, results))

    def _with_rows(self, keys: Iterable[Hashable]) -> list[Hashable]:
        """Such as a table that is looked up twice. No kernel takes rows."""
        return [key for key in keys if key in self.pending and type(self.pending[key][1].value) is EagerRows]

    def _ran(
        self, stretch: Stretch, run: Any, arrays: list[Any], members: list[TapeEntry], keys: list[Hashable]
    ) -> bool:
        if (results := stretch.attempt(run, arrays)) is None:
            return False
        pending, remaining = self.pending, iter(results)
        for key in keys:
            if key in pending:
                del pending[key]
        for number, count in stretch.notes:
            index, position, type = stretch.places[number]
            gradient = _new(Tensor)
            array = next(remaining)
            gradient.value = EagerValue(array, type) if count == 1 else EagerRows(array, next(remaining), type)
            pending[keys[number]] = (members[index].inputs[position], gradient)
        if self.free_tape:
            for entry in members:
                entry.free()
        return True

    def _on_numpy(self, members: list[TapeEntry]) -> None:
        """The hooks of the first have run, and the others have none."""
        with using(interpreter=NUMPY):
            for entry in members:
                self.step(entry, [self.pending.pop(key, (None, None))[1] for key in entry.keys])
