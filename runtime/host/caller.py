"""Who calls a compiled Program, and so hands it its feeds, takes its fetches and answers when it calls back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphc.graph.sizes import Atom, Call, Size, Symbol, as_symbol, symbols_of
from graphc.graph.types import Relation, TensorType
from graphc.passes.optimize.shapes import Guard
from graphc.passes.plan.scalars import Role
from graphc.passes.plan.steps import Plan
from graphc.runtime.host.cells import Cells
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val


class Interface(NamedTuple):
    plan: Plan
    feeds: Sequence[tuple[str, TensorType]]
    guards: Sequence[Guard]
    faults: list[Any]  # What each failed check reports. It is complete once the run is built.


class Caller(ABC):
    exports: Sequence[str]

    @abstractmethod
    def define_entry(self, module: lir.Module, cells: Cells, interface: Interface, run: Callable[[], None]) -> None:
        """`run` builds all that happens between accepting the feeds and returning."""

    @abstractmethod
    def make_fetch(self, cells: Cells, position: int, type: TensorType, size: Size, is_late: bool) -> Val:
        """The address of a fetch of so many bytes."""

    @abstractmethod
    def before_long_work(self, cells: Cells) -> None: ...

    @abstractmethod
    def feed(self, cells: Cells, position: int, name: str, type: TensorType) -> tuple[Val, Val]:
        """The addresses of a feed's elements and of its shape. It returns 0 from the function if there are none."""

    @abstractmethod
    def refuse(self, cells: Cells, *reason: str | Val) -> None:
        """Before the function returns 0, for feeds that the code cannot take."""

    def take_feeds(self, cells: Cells, interface: Interface) -> None:
        """Built last, when it is known which sizes the rest uses."""
        derived = cells.derived = set[Atom]()
        known: set[Symbol] = set()
        formulas: list[tuple[int, int, Size]] = []  # The sizes that may need those of a later feed.

        def require(condition: Val, *reason: str | Val) -> None:
            with lir.when(~condition, rarely=True):
                self.refuse(cells, *reason)
                lir.give(0)

        def compare(name: str, axis: int, actual: Val, size: Size) -> None:
            wanted = cells.size(size)
            require(actual == wanted, f"the input {name!r} has size ", actual, f" on axis {axis}, not ", wanted)

        def take(position: int) -> None:
            name, type = interface.feeds[position]
            cells.at(Role.FEED, name)[0], shape = self.feed(cells, position, name, type)
            for axis, size in enumerate(type.shape):
                if symbols_of(size) <= known:
                    compare(name, axis, shape[axis], size)
                elif (symbol := as_symbol(size)) is None:
                    formulas.append((position, axis, size))
                else:
                    known.add(symbol)
                    cells.at(symbol)[0] = shape[axis]

        def check(guard: Guard) -> None:
            left, right, is_equal = cells.size(guard.left), cells.size(guard.right), guard.relation is Relation.EQUAL
            rule = (
                f"the inputs' sizes must have {guard.left} {'==' if is_equal else '<='} {guard.right}, but those are "
            )
            require(left == right if is_equal else left <= right, rule, left, " and ", right)

        def derive(atom: Call) -> None:
            cells.at(atom)[0] = Evaluator(cells).atom(atom)
            derived.add(atom)

        cells.for_each(range(len(interface.feeds)), take)
        for position, axis, size in formulas:
            name, type = interface.feeds[position]
            compare(name, axis, self.feed(cells, position, name, type)[1][axis], size)
        cells.for_each(interface.guards, check)
        cells.for_each(cells.derived_sizes(), derive)
