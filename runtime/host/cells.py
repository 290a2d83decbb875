"""The cells of a workspace: one array of int64 that holds every address and size that a run needs.

A cell's key is a size, or a name with its details. `workspace.py` fills those that refer to Python objects.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from graphc.graph.sizes import Atom, Call, Size, Symbol
from graphc.graph.types import MAX_RANK
from graphc.passes.plan.scalars import Buffer, Role, Scalar
from graphc.passes.plan.slots import MemoryPlan
from graphc.passes.plan.steps import THREADS
from graphc.passes.tuning import Tuning
from graphc.runtime.host.journal import exchange
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import WORDS, Val

Item = TypeVar("Item")

_ALIASES: dict[Hashable, tuple[str, ...]] = {THREADS: ("threads",), "scratch": ("region", "scratch")}


class Cells:
    """Numbers the cells as they are first mentioned, and reads and writes them in the function being built."""

    base: Val

    def __init__(self, memory: MemoryPlan, fed: frozenset[Symbol], tuning: Tuning) -> None:
        self.tuning = tuning
        self.memory, self.known_on_entry = memory, fed | {THREADS}
        self.numbers: dict[tuple[Hashable, ...], int] = {("argument", k): k for k in range(MAX_RANK)}
        self.starts = list(itertools.accumulate([0, *memory.arena.slots]))
        self.is_journaling = False  # Whether the code being built may come after an entry of the journal.
        self.derived: set[Atom] | None = None  # While the sizes that follow from the feeds' are computed: those done.

    @contextmanager
    def function(self, name: str, types: Sequence[lir.Type] = ()) -> Iterator[list[Val]]:
        """Build a function of the cells and further parameters, which returns 0 if the run is to end."""
        outer = self.base
        with lir.current_module().function(name, [WORDS, *types], lir.I64) as (self.base, *params):
            yield params
            lir.give(1)
        self.base = outer

    def for_each(self, items: Iterable[Item], build: Callable[[Item], None]) -> None:
        """Build code for each of perhaps thousands of items: the first few in place, the rest in further functions."""
        listed, most = list(items), self.tuning.items_per_function
        for item in listed[:most]:
            build(item)
        for first in range(most, len(listed), most):
            name = f"part{len(lir.current_module().functions)}"
            with self.function(name):
                for item in listed[first : first + most]:
                    build(item)
            with lir.when(lir.call(name, lir.I64, self.base) == 0, rarely=True):
                lir.give(0)

    def index(self, *key: Hashable) -> int:
        return self.numbers.setdefault(key, len(self.numbers))

    def at(self, *key: Hashable) -> Val:
        return self.base + self.index(*key)

    def get(self, *key: Hashable) -> Val:
        return self.at(*key)[0]

    def described(self) -> list[list[Any]]:
        return [[number, *key] for key, number in self.numbers.items() if not isinstance(key[0], Atom)]

    def derived_sizes(self) -> list[Call]:
        """Each after its parts."""
        return sorted((key[0] for key in self.numbers if isinstance(key[0], Call)), key=lambda call: call.calls)

    def locate(self, item: Hashable) -> tuple[int, int]:
        """The cell that holds a size or a base address, and the offset from that address."""
        if not isinstance(item, Buffer):
            return self.index(*_ALIASES.get(item, (item,))), 0
        if item.role is not Role.TEMPORARY:
            return self.index(item.role, item.source), 0
        if item in self.memory.late.slot_of:
            return self.index("region", self.memory.late.slot_of[item]), 0
        if item in self.memory.kept.slot_of:
            return self.index("kept", self.memory.kept.slot_of[item]), 0
        slot = self.memory.arena.slot_of[item]
        start = self.starts[slot]
        return (self.index("region", "arena"), start) if isinstance(start, int) else (self.index("slot", slot), 0)

    def address(self, buffer: Buffer) -> Val:
        if buffer.root.role is Role.CONSTANT:
            return lir.table(buffer.root.source, buffer.dtype)
        cell, offset = self.locate(buffer.root)
        return self.base[cell].view(lir.BYTES) + offset

    def number(self, constant: Scalar) -> Val:
        return lir.const(constant.detail, lir.Type(constant.dtype))

    def provided(self, atom: Atom) -> Val | None:
        is_ready = atom.symbols <= self.known_on_entry if self.derived is None else atom in self.derived
        return self.base[self.locate(atom)[0]] if is_ready or isinstance(atom, Symbol) else None

    def size(self, size: Size) -> Val:
        return Evaluator(self).size(size)

    def reserve(self, region: Hashable, size: Size) -> None:
        """Have a region of at least this many bytes. If it has to grow, its content is lost."""
        if size != 0:
            needed, capacity = self.size(size), self.index("capacity", region)
            self.index("region", region)
            with lir.when(needed > self.get("capacity", region), rarely=True):
                self.call_back("grow", capacity, needed)

    def call_back(self, function: Val | str, *numbers: lir.ValLike) -> Val:
        """Call a Python function of the workspace on a tuple of ints, and end the run if it raises.

        The functions that are not called for a result return None, whose reference is not worth releasing.
        """
        arguments = self.at("argument", 0)
        for position, number in enumerate(numbers):
            arguments[position] = number
        callee = self.get(function) if isinstance(function, str) else function
        if self.is_journaling:  # So Python, a signal's handler too, sees the state from before the run.
            exchange(self.at("journal", 0), self.get("journaled"), backwards=True)
        result: Val = lir.call("graphc_invoke", WORDS, callee, arguments, len(numbers))
        with lir.when(result.view(lir.I64) == 0, rarely=True):
            lir.give(0)
        if self.is_journaling:
            exchange(self.at("journal", 0), self.get("journaled"), backwards=False)
        return result
