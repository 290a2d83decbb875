"""The SSA graph: Values, the Ops that make them, and the Blocks that order the Ops."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import Location
from graphc.graph.types import Constraints, TensorType

if TYPE_CHECKING:
    from graphc.graph.graph import Graph

TypeRule = Callable[..., "TensorType | Sequence[TensorType]"]

MAX_NESTING = 32  # Of Blocks inside Blocks.
SERIALS = itertools.count()  # Creation order, which is a topological order of everything ever built.


def _running_module() -> dict[str, Any]:
    """The globals of the innermost module whose top level is running."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals


class OpKind:
    """What an Op does: a primitive, or a composite of primitives."""

    by_name: ClassVar[dict[str, OpKind]] = {}

    def __init__(self, name: str) -> None:
        self.name, self._module, earlier = name, _running_module(), OpKind.by_name.get(name)
        # A module whose import was interrupted runs again, with new globals.
        if earlier and (earlier._module is self._module or earlier._module["__name__"] != self._module["__name__"]):
            raise ValueError(f"there is already an op named {name!r}")
        OpKind.by_name[name] = self

    @property
    def module(self) -> str:
        return str(self._module["__name__"])

    def infer(
        self, sizes: Constraints, inputs: Sequence[TensorType], attrs: dict[str, Any], blocks: Sequence[Block]
    ) -> Sequence[TensorType]:
        """The result types. Raises a `GraphcError` without a location if the operands do not fit."""
        raise NotImplementedError

    def passes_gradient(self, inputs: Sequence[TensorType], attrs: dict[str, Any], index: int) -> bool:
        """Whether result `index` can carry a gradient back to the inputs."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.name


class Primitive(OpKind):
    """A member of the closed set of ops that the interpreter and the code generator implement.

    Its type rule is called as `rule(constraints, *input_types, **attrs)`, with `blocks=` if it holds any.
    """

    def __init__(
        self,
        name: str,
        type_rule: TypeRule,
        *,
        elementwise: bool = False,
        differentiable: bool = True,
        effectful: bool = False,
    ) -> None:
        super().__init__(name)
        self.type_rule = type_rule
        self.elementwise = elementwise
        self.differentiable = differentiable
        self.effectful = effectful  # Never removed, merged or reordered against another effectful op.

    def infer(
        self, sizes: Constraints, inputs: Sequence[TensorType], attrs: dict[str, Any], blocks: Sequence[Block]
    ) -> Sequence[TensorType]:
        types = self.type_rule(sizes, *inputs, **(attrs | {"blocks": blocks} if blocks else attrs))
        return (types,) if isinstance(types, TensorType) else types

    def passes_gradient(self, inputs: Sequence[TensorType], attrs: dict[str, Any], index: int) -> bool:
        return self.differentiable


def primitive(
    name: str, *, elementwise: bool = False, differentiable: bool = True, effectful: bool = False
) -> Callable[[TypeRule], Primitive]:
    """Declare a primitive by decorating its type rule."""
    return lambda rule: Primitive(
        name, rule, elementwise=elementwise, differentiable=differentiable, effectful=effectful
    )


class Value:
    """An immutable tensor of a graph: an Op's result or a Block's parameter."""

    __slots__ = ("block", "identity", "index", "name", "producer", "stop_gradient", "stopped_at", "type", "variable")

    def __init__(self, type: TensorType, block: Block | None = None) -> None:
        self.type, self.block = type, block
        self.producer: Op | None = None
        self.index = 0
        self.name: str | None = None
        self.stop_gradient = True
        self.stopped_at = -1  # The serial from which on it has had `stop_gradient`, if it has.
        self.identity = next(SERIALS)  # A copy of the graph gives the copy the same one.
        self.variable: str | None = None  # The variable that this is a reading of, whose gradient includes this one's.

    @property
    def has_own_stop(self) -> bool:
        """Whether `stop_gradient` is not what the op would give it: the user set it, or had gradients off."""
        op = self.producer
        return op is not None and self.stop_gradient != op.stops_gradient(self.index, self.type.dtype)

    def __repr__(self) -> str:
        return f"%{self.name or '_'}: {self.type}"


class Literal(Value):
    """A number that is an operand by itself. It belongs to no Block, so any may use it."""

    __slots__ = ("array",)

    def __init__(self, array: Array, type: TensorType | None = None) -> None:
        super().__init__(type or TensorType.of(array))
        self.array = array


class Differentiable(Protocol):
    """What the rule for `stop_gradient` needs to know of an operand."""

    type: TensorType
    stop_gradient: bool


def stops_gradient(
    kind: OpKind, inputs: Sequence[Differentiable], attrs: dict[str, Any], index: int, dtype: DType
) -> bool:
    """The `stop_gradient` that result `index` has unless the user sets it."""
    if dtype is DType.bool or all(value.stop_gradient for value in inputs):
        return True
    if not dtype.is_inexact and all(v.stop_gradient or v.type.dtype.is_inexact for v in inputs):
        return True
    return not kind.passes_gradient([value.type for value in inputs], attrs, index)


class Op:
    """One application of an OpKind. An attribute named `defines` lists the size symbols that it gives values to."""

    __slots__ = ("attrs", "blocks", "group", "inputs", "kind", "location", "results", "serial")

    def __init__(
        self,
        kind: OpKind,
        inputs: Sequence[Value],
        attrs: dict[str, Any],
        blocks: Sequence[Block],
        location: Location,
    ) -> None:
        self.kind, self.inputs, self.attrs, self.blocks, self.location = kind, inputs, attrs, blocks, location
        self.results: Sequence[Value] = ()
        self.serial = next(SERIALS)
        self.group = 0  # If not 0, the `minimize` or other group of updates that it is only there for.

    def stops_gradient(self, index: int, dtype: DType) -> bool:
        return stops_gradient(self.kind, self.inputs, self.attrs, index, dtype)

    def dismantle(self) -> None:
        """Break the cycles of an op that nothing will look at again, so that it is freed at once."""
        self.results = ()
        for block in self.blocks:
            block.dismantle()

    def __repr__(self) -> str:
        return f"{list(self.results)} = {self.kind}({list(self.inputs)}, {self.attrs})"


class Block:
    """A closed list of Ops: it sees outer Values only through its parameters, and outer size symbols directly."""

    def __init__(self, owner: Graph | None = None) -> None:
        self.owner = owner  # The graph, for a top-level Block.
        self.params: list[Value] = []
        self.ops: list[Op] = []
        self.results: list[Value] = []
        self.uses: tuple[object, dict[Value, list[int]]] | None = None  # What `users_of` found, and when.

    def add_param(self, type: TensorType, stop_gradient: bool = True) -> Value:
        param = Value(type, self)
        param.stop_gradient = stop_gradient
        self.params.append(param)
        return param

    def append(self, op: Op, types: Sequence[TensorType]) -> Sequence[Value]:
        op.results = [Value(type, self) for type in types]
        for index, result in enumerate(op.results):
            result.producer, result.index = op, index
        self.ops.append(op)
        return op.results

    def dismantle(self) -> None:
        """Break the cycles of a Block that nothing will look at again, so that it is freed at once."""
        for op in self.ops:
            op.dismantle()
        self.owner, self.params, self.ops, self.results = None, [], [], []

    def walk(self) -> Iterator[Op]:
        """Every Op, each before those of its own Blocks."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()

    def values(self) -> Iterator[Value]:
        """Every Value that is defined in here, in the order of the text."""
        yield from self.params
        for op in self.ops:
            yield from op.results
            for block in op.blocks:
                yield from block.values()
