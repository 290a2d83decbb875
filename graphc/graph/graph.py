"""A Program: one top-level Block, with its feeds and the state that it reads and writes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, ClassVar

from graphc.graph.nodes import Block, Value
from graphc.graph.sizes import Expr, symbol
from graphc.graph.text import printer
from graphc.graph.types import TensorType

_VERSIONS = itertools.count()
_MAX_DRAWN_OPS = 2000


class Program:
    """A static computation graph. Build it under `program_guard` and run it with an `Executor`."""

    # Makes the Tensor for a state name, type and whether it is a parameter. The layer that knows Tensors sets it.
    make_variable: ClassVar[Callable[[str, TensorType, bool], Any]]

    def __init__(self) -> None:
        self.block = Block(self)
        self.updates: dict[str, Value] = {}  # State that a run writes at its end, by name.
        self.variables: dict[str, Any] = {}  # The Tensor behind each state name, where there is one.
        self.reads: dict[str, Value] = {}  # What the next op that uses a state name will see.
        self.before_run: dict[str, Callable[[], Any]] = {}  # State that Python supplies, like a learning rate.
        self.version = next(_VERSIONS)  # Unique in the process; renewed by every change.
        self.compiled: dict[Any, Any] = {}  # The Executor's code for the current version.
        self.startup: Program | None = None  # The Program that initialises this one's variables.
        self.passes: tuple[Any, ...] | None = None  # Those chosen through `graphc.passes`, if not the usual ones.
        self.named_sizes: dict[tuple[Block, Expr], Expr] = {}  # The symbols that stand for intricate sizes.
        self.symbol_count = 0
        self.symbol_prefix = "n"
        self._names: dict[str, Value] = {}
        self._identities: dict[int, Value] = {}
        self._indexed_ops = 0
        self._next_number = 0

    def touch(self) -> None:
        """Note a change, so that code compiled for the Program so far is not used again."""
        self.version = next(_VERSIONS)
        self.compiled = {}

    def fresh_symbol(self) -> Expr:
        self.symbol_count += 1
        return symbol(f"{self.symbol_prefix}{self.symbol_count - 1}")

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
        fresh = Block()
        fresh.ops = self.block.ops[self._indexed_ops :]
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
        """The top-level Value with this name, or this Program's copy of a Value of the Program it shares it with."""
        if isinstance(wanted, Value) and wanted.block is self.block:
            return wanted
        self.name_values()
        value = self._names.get(wanted) if isinstance(wanted, str) else self._identities.get(wanted.identity)
        return value if value is not None and value.block is self.block else None

    def empty_like(self) -> Program:
        """A Program without ops whose fresh symbols do not collide with this one's."""
        program = type(self)()
        program.symbol_count, program.symbol_prefix = self.symbol_count, self.symbol_prefix
        program.variables, program.before_run = dict(self.variables), dict(self.before_run)
        program.startup, program.passes = self.startup, self.passes
        return program

    def clone(self, for_test: bool = False) -> Program:
        """Copy the Program. The copy shares parameters by name, and this Program's values can be fetched from it.

        With `for_test`, what optimizers added is left out, dropout is off, and batch normalisation uses its running
        statistics without updating them.
        """
        self.name_values()
        program = self.empty_like()
        copies: dict[Value, Value] = {}
        self.block.copy_into(program.block, copies)
        program.updates = {name: copies.get(value, value) for name, value in self.updates.items()}
        if for_test:
            program._leave_training()
        program.name_values()
        return program

    def __deepcopy__(self, memo: dict[int, Any]) -> Program:
        return self.clone()

    def _leave_training(self) -> None:
        for op in self.block.walk():
            if op.attrs.get("training") is True:
                op.attrs = op.attrs | {"training": False}
        before: dict[Value, Value] = {}  # What a result stands for once its op no longer trains.
        for op in self.block.ops:
            op.inputs = [before.get(value, value) for value in op.inputs]
            if "training" in op.attrs:
                # By convention, such an op's last `updated` results are new values of its last `updated` inputs.
                count = op.attrs.get("updated", 0)
                before.update(zip(op.results[::-1][:count], op.inputs[::-1][:count], strict=True))
        self.block.results = [before.get(value, value) for value in self.block.results]
        updates = {name: before.get(value, value) for name, value in self.updates.items()}
        self.updates = {
            name: value
            for name, value in updates.items()
            if value.producer is None or (value.producer.kind.name, value.producer.attrs.get("name")) != ("state", name)
        }
        needed = {*self.updates.values(), *self.block.results}
        kept = []
        for op in reversed(self.block.ops):
            if not op.training_only or not needed.isdisjoint(op.results):
                kept.append(op)
                needed.update(op.inputs)
        self.block.ops = kept[::-1]

    def all_parameters(self) -> list[Any]:
        """The parameters that the Program uses, in the order of their first use."""
        return [variable for variable in self.variables.values() if variable.is_parameter]

    def global_block(self) -> Program:
        """Paddle keeps variables on a block; here the Program answers for it."""
        return self

    def list_vars(self) -> list[Any]:
        """The parameters, buffers and optimizer state that the Program uses."""
        return list(self.variables.values())

    def to_text(self) -> str:
        """The Program as versioned IR text that leaves nothing out. `graphc.ir.parse` reads it back."""
        return printer.lossless_text(self)

    def to_networkx(self) -> Any:
        """A `networkx.MultiDiGraph` with a node for each op, numbered as in the text, and an edge for each operand.

        A node has `op`, `results` (name to type), `location` and `parent` (the op whose block it is in, or None).
        An edge has the value's `name` and `type`, and its key is the operand's position.
        """
        from graphc.debug import drawing

        return drawing.to_networkx(self)

    def to_dot(self) -> str:
        """The graph of the ops in Graphviz's DOT language."""
        from graphc.debug import drawing

        return drawing.to_dot(self)

    def _repr_svg_(self) -> str | None:
        """How a notebook shows the Program, unless it is too large to take in."""
        from graphc.debug.picture import program_graph, to_svg

        return to_svg(*program_graph(self)) if sum(1 for _ in self.block.walk()) <= _MAX_DRAWN_OPS else None

    def _repr_pretty_(self, output: Any, cycle: bool) -> None:
        """How IPython shows it where there is no picture."""
        output.text(str(self))

    def __str__(self) -> str:
        return printer.print_program(self)
