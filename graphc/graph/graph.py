"""A Graph: one top-level Block, with its feeds and the variables that it reads and writes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Protocol, Self

from graphc.graph import edit
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.sizes import Expr, symbol
from graphc.graph.types import TensorType

_VERSIONS = itertools.count()


class Declaration(Protocol):
    """What the IR says of a variable."""

    @property
    def type(self) -> TensorType: ...

    @property
    def is_parameter(self) -> bool: ...

    @property
    def stop_gradient(self) -> bool: ...


class Graph:
    """What passes work on, and what IR text holds. Users have it as a `Program`."""

    def __init__(self) -> None:
        self.block = Block(self)
        self.variables: dict[str, Declaration] = {}
        self.updates: dict[str, Value] = {}  # What a run leaves in each variable that it writes.
        self.supplied: dict[str, Callable[[], Any]] = {}  # The variables that Python sets before each run.
        self.reads: dict[tuple[str, bool], Value] = {}  # What the next use of a variable sees, by its `stop_gradient`.
        self.named_sizes: dict[tuple[Block, Expr], Expr] = {}  # The symbols that stand for intricate sizes.
        self.version = next(_VERSIONS)  # Unique in the process; renewed by every change.
        self.symbol_count = 0
        self.symbol_prefix = "n"
        self.group_count = 0
        self.is_of_paddle_1 = False  # Whether it has a placeholder of `fluid`.
        self.is_disposable = False  # Between two passes: nothing else has it, so the next may take it apart.
        self._names: dict[str, Value] = {}
        self._identities: dict[int, Value] = {}
        self._indexed_ops = 0
        self._next_number = 0

    def touch(self) -> None:
        """Note a change."""
        self.version = next(_VERSIONS)

    def reindex(self) -> None:
        """Note that ops were moved or removed, and not just appended."""
        remaining = set(self.block.values() if self._names else ())
        self._names = {name: value for name, value in self._names.items() if value in remaining}
        self._identities, self._indexed_ops = {}, 0
        self.touch()

    def fresh_symbol(self) -> Expr:
        self.symbol_count += 1
        return symbol(f"{self.symbol_prefix}{self.symbol_count - 1}")

    def fresh_group(self) -> int:
        self.group_count += 1
        return self.group_count

    def set_name(self, value: Value, name: str, *, exact: bool = False) -> None:
        """Name a Value. If the name is taken, `exact` renames the holder; otherwise a number is appended."""
        holder = self._names.get(name)
        if holder is value:
            return
        if value.name is not None and self._names.get(value.name) is value:
            del self._names[value.name]
        if holder is not None and not exact:
            name = next(text for k in itertools.count(1) if (text := f"{name}_{k}") not in self._names)
        value.name, self._names[name] = name, value
        if holder is not None and exact:
            self.set_name(holder, name)

    def name_values(self) -> None:
        """Number the Values that have no name yet. Numbers follow the order of the text and never change."""
        fresh = edit.excerpt(self.block.ops[self._indexed_ops :])
        self._indexed_ops = len(self.block.ops)
        values = list(fresh.values())
        for value in values:
            self._identities[value.identity] = value
            if value.name is not None:
                self.set_name(value, value.name)
        for value in values:
            while value.name is None:
                if str(self._next_number) not in self._names:
                    self.set_name(value, str(self._next_number))
                self._next_number += 1

    def named(self, name: str) -> Value | None:
        """The Value that was explicitly given this name, without numbering the others."""
        return self._names.get(name)

    def find(self, wanted: str | Value) -> Value | None:
        """The top-level Value with this name, or this graph's copy of a Value of its original."""
        if isinstance(wanted, Value) and wanted.block is self.block:
            return wanted
        self.name_values()
        value = self._names.get(wanted) if isinstance(wanted, str) else self._identities.get(wanted.identity)
        return value if value is not None and value.block is self.block else None

    def has_copy_of(self, op: Op) -> bool:
        """Whether the op, in whichever Block, is this graph's or its original's."""
        self.name_values()
        return any(value.identity in self._identities for value in op.results)

    def empty_like(self) -> Self:
        """A graph without ops whose fresh symbols do not collide with this one's."""
        graph = type(self)()
        graph.symbol_count, graph.symbol_prefix = self.symbol_count, self.symbol_prefix
        graph.variables, graph.supplied, graph.group_count = dict(self.variables), dict(self.supplied), self.group_count
        return graph

    def copy(self) -> Self:
        """The same ops and names. `find` leads from this graph's Values to the copy's."""
        self.name_values()
        graph, copies = self.empty_like(), dict[Value, Value]()
        edit.copy_block(self.block, graph.block, copies)
        graph.updates = {name: copies.get(value, value) for name, value in self.updates.items()}
        graph.name_values()
        return graph

    def to_text(self) -> str:
        """The Program as versioned IR text that leaves nothing out. `graphc.ir.parse` reads it back."""
        from graphc.graph.text.printer import lossless_text  # Eager code never needs the printer.

        return lossless_text(self)

    def __str__(self) -> str:
        from graphc.graph.text.printer import print_graph

        return print_graph(self)
