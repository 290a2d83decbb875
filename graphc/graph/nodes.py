"""The SSA graph: Values, the Ops that make them, and the Blocks that order the Ops."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Protocol

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import Location
from graphc.graph.types import Constraints, TensorType

TypeRule = Callable[..., "TensorType | Sequence[TensorType]"]

MAX_NESTING = 32  # Of Blocks inside Blocks.
SERIALS = itertools.count()  # Creation order, which is a topological order of everything ever built.


class OpKind:
    """What an Op does: a primitive, or a composite of primitives."""

    by_name: ClassVar[dict[str, OpKind]] = {}
    providers: ClassVar[tuple[str, ...]] = ()  # The modules that define further ops once they are imported.

    def __init__(self, name: str) -> None:
        if OpKind.by_name.setdefault(name, self) is not self:
            raise ValueError(f"there is already an op named {name!r}")
        self.name = name

    @staticmethod
    def named(name: str) -> OpKind | None:
        """The op that text calls by this name, even if the process has not used it yet."""
        for module in () if name in OpKind.by_name else OpKind.providers:
            importlib.import_module(module)
        return OpKind.by_name.get(name)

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

    __slots__ = ("block", "identity", "index", "name", "producer", "stop_gradient", "type", "variable")

    def __init__(self, type: TensorType, block: Block | None = None) -> None:
        self.type, self.block = type, block
        self.producer: Op | None = None
        self.index = 0
        self.name: str | None = None
        self.stop_gradient = True
        self.identity = next(SERIALS)  # A copy of the graph gives the copy the same one.
        self.variable: str | None = None  # The variable that this is a reading of, whose gradient includes this one's.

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

    __slots__ = ("attrs", "blocks", "inputs", "kind", "location", "results", "serial", "training_only")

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
        self.training_only = False  # Added by an optimizer, and so left out of `clone(for_test=True)`.

    def stops_gradient(self, index: int, dtype: DType) -> bool:
        return stops_gradient(self.kind, self.inputs, self.attrs, index, dtype)

    def __repr__(self) -> str:
        return f"{list(self.results)} = {self.kind}({list(self.inputs)}, {self.attrs})"


class Block:
    """A closed list of Ops: it sees outer Values only through its parameters, and outer size symbols directly."""

    def __init__(self, owner: object = None) -> None:
        self.owner = owner  # The Program, for a top-level Block.
        self.params: list[Value] = []
        self.ops: list[Op] = []
        self.results: list[Value] = []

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
            op.results = ()
            for block in op.blocks:
                block.dismantle()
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

    def copy_into(self, target: Block, copies: dict[Value, Value]) -> Block:
        """Fill `target` with a copy that keeps names and identities, and record each Value's copy."""

        def twin(old: Value, new: Value) -> None:
            new.name, new.identity, new.stop_gradient = old.name, old.identity, old.stop_gradient
            new.variable, copies[old] = old.variable, new

        for param in self.params:
            twin(param, target.add_param(param.type))
        for op in self.ops:
            blocks = [block.copy_into(Block(), copies) for block in op.blocks]
            copy = Op(op.kind, [copies.get(value, value) for value in op.inputs], op.attrs, blocks, op.location)
            copy.training_only = op.training_only
            for old, new in zip(op.results, target.append(copy, [value.type for value in op.results]), strict=True):
                twin(old, new)
        target.results = [copies.get(value, value) for value in self.results]
        return target
