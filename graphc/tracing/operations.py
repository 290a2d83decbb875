"""A Program's ops as users read them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphc.graph import edit
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.graph.nodes import Block, Op, OpKind, Value
from graphc.tracing.bind import bind, current_frame
from graphc.tracing.tensor import Tensor


class Attributes(Mapping[str, Any]):
    """An op's attributes, for reading. In Paddle they are what a method gives, so a call gives them too."""

    def __init__(self, attrs: Mapping[str, Any]) -> None:
        self._attrs = attrs

    def __getitem__(self, name: str) -> Any:
        return self._attrs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._attrs)

    def __len__(self) -> int:
        return len(self._attrs)

    def __call__(self) -> dict[str, Any]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(self())


@dataclass(frozen=True, repr=False)
class Operation:
    """One op of a Program. It can be read and emitted again, but not changed. Two views of one op are equal."""

    _op: Op

    @property
    def name(self) -> str:
        """What the IR text calls it, such as "matmul"."""
        return self._op.kind.name

    @property
    def kind(self) -> OpKind:
        """What it does. Equal for ops of one name, apart from composites of your own."""
        return self._op.kind

    @property
    def attrs(self) -> Attributes:
        """Its attributes, such as an axis."""
        return Attributes(self._op.attrs)

    @property
    def inputs(self) -> list[Tensor]:
        """Its operands. A number among them is a 0-d tensor with a value."""
        return list(map(Tensor, self._op.inputs))

    @property
    def results(self) -> list[Tensor]:
        """What it computes."""
        return list(map(Tensor, self._op.results))

    @property
    def blocks(self) -> list[OperationBlock]:
        """The two sides of a `cond`, the test and the body of a `while`, or the body of a `scan`."""
        return list(map(OperationBlock, self._op.blocks))

    @property
    def file(self) -> str:
        """The file of the user's line that made it."""
        return self._op.location.file

    @property
    def line(self) -> int:
        """The number of that line."""
        return self._op.location.line

    @property
    def scope(self) -> str:
        """The `name_scope`s and Layers that it was made in, joined by "/"."""
        return self._op.location.scope

    @property
    def users(self) -> list[Operation]:
        """The ops that take any of its results, in order."""
        return users_of(self._op.results)

    def emit(self, *inputs: Tensor, **attrs: Any) -> Any:
        """Do the op again on other operands, with these attributes changed. Gives a Tensor, or several as a list."""
        op = self._op
        if not all(isinstance(x, Tensor) for x in inputs):
            raise located(DTypeError, f"{self.name} takes Tensors, not {[type(x).__name__ for x in inputs]}")
        if unknown := [key for key in attrs if key not in op.attrs]:
            raise located(ArgumentError, f"{self.name} has the attributes {list(op.attrs)}, and not {unknown}")
        if op.blocks and current_frame() is None:
            raise located(ArgumentError, f"{self.name} holds blocks, so it can only be emitted into a Program")
        changed = {key: tuple(item) if isinstance(item, list) else item for key, item in attrs.items()}
        blocks = [edit.copy_block(block, Block(), {}) for block in op.blocks]
        results = bind(op.kind, *inputs, blocks=blocks, **op.attrs | changed)
        return results[0] if len(results) == 1 else results

    def __repr__(self) -> str:
        from graphc.graph.text.printer import attribute_text  # Eager code never needs the printer.

        op = self._op
        settings = [f"{key}={attribute_text(item)}" for key, item in op.attrs.items() if key != "value"]
        given, made = ([str(value.type) for value in values] for values in (op.inputs, op.results))
        return f"{self.name}({', '.join(given + settings)}) -> {', '.join(made) or 'nothing'}"


@dataclass(frozen=True, repr=False)
class OperationBlock:
    """The ops inside a branch or a loop. They see outer values only as `params`."""

    _block: Block

    @property
    def ops(self) -> list[Operation]:
        """In the order in which they run."""
        return list(map(Operation, self._block.ops))

    @property
    def params(self) -> list[Tensor]:
        """A loop's carries come first, and then what is captured."""
        return list(map(Tensor, self._block.params))

    @property
    def results(self) -> list[Tensor]:
        """What it returns to the op that holds it."""
        return list(map(Tensor, self._block.results))


def users_of(values: Sequence[Value]) -> list[Operation]:
    block = values[0].block if values else None
    if block is None:
        return []
    stamp = (len(block.ops), block.owner and block.owner.version)
    if block.uses is None or block.uses[0] != stamp:  # Found once for all values, or a walk would be quadratic.
        uses: dict[Value, list[int]] = {}
        for position, op in enumerate(block.ops):
            for value in op.inputs:
                uses.setdefault(value, []).append(position)
        block.uses = stamp, uses
    positions = {position for value in values for position in block.uses[1].get(value, ())}
    return [Operation(block.ops[position]) for position in sorted(positions)]
