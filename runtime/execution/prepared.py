"""What code derives from weights alone, such as packed matrices. It exists once, for all runs that derive the same."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from graphc.graph.dtypes import Array
from graphc.runtime.execution import collector
from graphc.runtime.execution.blocks import pooled_empty
from graphc.runtime.execution.parking import is_parkable, park

if TYPE_CHECKING:
    from graphc.runtime.execution.executable import Code

_WORTH_PARKING = 48 << 20  # A smaller model is better served without a write to the disk.
_BYTE = np.dtype(np.uint8)
_CALL_BACK = 2  # In the cell of a stale recipe: the code calls `park_sources` when it has made that.


class Prepared:
    """The results of one recipe for some arrays. It is fresh while `made` is the `version` of their content."""

    memory: Array

    def __init__(self, key: Hashable, sources: Sequence[Array]) -> None:
        self.key, self.sources = key, list(map(weakref.ref, sources))
        self.version, self.made = 0, -1

    def is_of(self, sources: Sequence[Array]) -> bool:
        return all(known() is source for known, source in zip(self.sources, sources, strict=True))


Registry: TypeAlias = "weakref.WeakValueDictionary[Hashable, Prepared]"
Pending: TypeAlias = list[tuple[int, Prepared, int]]  # The cell that the code clears once it has made this version.


class Preparations:
    """Those of one workspace."""

    def __init__(self, cells: Array, code: Code) -> None:
        self._cells, self._code, self._recipes = cells, code, code.plan["recipes"]
        self._numbers: dict[tuple[Any, ...], int] = {}
        if self._recipes:
            self._numbers = {tuple(key): number for number, *key in code.plan["cells"]}
        self.held: list[Prepared] = []
        self._spent: dict[int, list[weakref.ref[Array]]] = {}

    def bind(self, arrays: Mapping[str, Array], registry: Registry | None, *, are_fixed: bool = False) -> None:
        """Take what the registry has, and memory for the rest. The caller holds the registry's lock, or else the arrays
        `are_fixed`; then the registry has only what is finished."""
        held, new = [], dict[Prepared, int]()
        for recipe in self._recipes:
            sources = [arrays[name] if isinstance(name, str) else self._code.pooled[name] for name in recipe["sources"]]
            key = (recipe["digest"], *map(id, sources))
            prepared = registry.get(key) if registry is not None and recipe["slots"] else None
            if prepared is None or not prepared.is_of(sources):
                new[prepared := Prepared(key, sources)] = sum(recipe["bytes"])
            held.append(prepared)
        for prepared, memory in zip(new, self._memories(list(new.values()), are_fixed), strict=True):
            prepared.memory = memory
            if registry is not None and not are_fixed:
                registry[prepared.key] = prepared
        for recipe, prepared in zip(self._recipes, held, strict=True):
            for slot, start in zip(recipe["slots"], itertools.accumulate([0, *recipe["bytes"]]), strict=False):
                self._cells[self._numbers["kept", slot]] = prepared.memory.ctypes.data + start
        self.held = held

    def _memories(self, sizes: list[int], may_be_brief: bool) -> list[Array]:
        """Those that last are parts of one array, which gets huge pages. A model then streams a quarter faster."""
        if may_be_brief or not sizes:
            return [(pooled_empty(_BYTE, (size,)) if size else np.empty(0, _BYTE)) for size in sizes]
        collector.note_buffer(sum(sizes))
        return np.split(self._code.backend.empty((sum(sizes),), _BYTE), list(itertools.accumulate(sizes[:-1])))

    def request(self, exposed: Container[int] = ()) -> Pending:
        """Have the next call make all that is not fresh. Others may write to the `exposed` arrays at any time."""
        pending = []
        for position, prepared in enumerate(self.held):
            self._cells[cell := self._numbers["stale", position]] = prepared.made != prepared.version
            if prepared.made != prepared.version:
                pending.append((cell, prepared, prepared.version))
        if self.held:
            self._cells[self._numbers["stale",]] = bool(pending)
        self._spent = self._find_spent(exposed) if any(prepared.made < 0 for _, prepared, _ in pending) else {}
        for position in self._spent:
            self._cells[self._numbers["stale", position]] = _CALL_BACK
        return pending

    def _find_spent(self, exposed: Container[int]) -> dict[int, list[weakref.ref[Array]]]:
        """The loaded weights that are about to be copied, by the last recipe that reads each."""
        last, copied = {}, set[int]()
        for position, prepared in enumerate(self.held):
            sources = [source for source in map(operator.call, prepared.sources) if source is not None]
            if prepared.made < 0:
                last.update({id(x): (position, x) for x in sources if is_parkable(x) and id(x) not in exposed})
                if 2 * prepared.memory.nbytes >= sum(source.nbytes for source in sources):
                    copied.update(map(id, sources))
        found, spent = [last[key] for key in last.keys() & copied], dict[int, list[weakref.ref[Array]]]()
        for position, source in found if sum(x.nbytes for _, x in found) >= _WORTH_PARKING else ():
            spent.setdefault(position, []).append(weakref.ref(source))
        return spent

    def park_sources(self, recipe: tuple[int]) -> None:
        """The code calls this between two recipes, so that no more than one weight is ever in memory twice."""
        for source in map(operator.call, self._spent.pop(recipe[0], ())):
            if source is not None:
                park(source)

    def settle(self, pending: Pending) -> bool:
        """After the call, which may have ended early. Returns whether it made all."""
        for cell, prepared, version in pending:
            if not self._cells[cell]:
                prepared.made = version
        return all(prepared.made == prepared.version for _, prepared, _ in pending)


class Watchers:
    """For a store, whose arrays change in place: what was prepared from each, by its id."""

    def __init__(self) -> None:
        self.registry: Registry = weakref.WeakValueDictionary()
        self.by_source: dict[int, weakref.WeakSet[Prepared]] = {}
        self.changes = 0  # While this stays, so does all that is fresh.

    def watch(self, pending: Pending) -> None:
        for key in [key for key, found in self.by_source.items() if not found] if pending else ():
            del self.by_source[key]
        for _, prepared, _ in pending:
            for source in map(operator.call, prepared.sources):
                self.by_source.setdefault(id(source), weakref.WeakSet()).add(prepared)

    def changing(self, sources: set[int]) -> None:
        for source in self.by_source.keys() & sources:
            self.changes += 1
            for prepared in self.by_source[source]:
                prepared.version += 1
            del self.by_source[source]


class GivenWeights(dict[str, Array]):
    """In place of a store: the variables of one call, as arrays that never change."""

    registry: ClassVar[Registry] = weakref.WeakValueDictionary()
