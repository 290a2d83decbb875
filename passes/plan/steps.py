"""A Plan: the steps that a run takes, in order, over Buffers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import Location
from graphc.graph.nodes import OpKind, Primitive
from graphc.graph.sizes import Expr, Shape, Size, Symbol, interned, product, symbols_of
from graphc.graph.types import TensorType
from graphc.passes.plan.scalars import Buffer, Lookup, Scalar, in_order

# Roughly the instructions that an op takes for one vector; the others take one.
_COSTS: dict[OpKind | str, int] = {"constant": 0, prim.div: 4, prim.sqrt: 5, prim.pow_: 50, prim.atan2: 30}
_COSTS |= dict.fromkeys([prim.floordiv, prim.mod], 40)
_COSTS |= dict.fromkeys([prim.exp, prim.expm1, prim.log, prim.log1p, prim.sin, prim.cos, prim.tanh, prim.erf], 16)
_HUGE_BYTES = 256 << 20


def cost_of(op: OpKind | str) -> int:
    return _COSTS.get(op, 1)


class Axis(Symbol):
    """A loop counter. Those of equal name and extent are one object, so nests over equal domains share theirs."""

    extent: Size

    @property
    def size(self) -> Size:  # type: ignore[override]
        return 0 if self.extent == 1 else Expr({(self,): 1})


def axis(position: int, extent: Size, family: str = "i") -> Axis:
    return interned((family, position, extent), lambda: Axis(f"{family}{position}", extent))


class Access(NamedTuple):
    buffer: Buffer
    offset: Size


class Store(NamedTuple):
    """`buffer[offset] = value`. With `combine`, a reduction over the axes that the offset leaves out."""

    buffer: Buffer
    offset: Size
    value: Scalar
    combine: str | None = None


class Product(NamedTuple):
    """sum over k of left[batch, row, k] * right[batch, k, column], for a nest whose axes are (batch, row, column).

    K is a number of segments, each a run of steps. The left operand may have any layout that is linear within a run.
    The right one is read in panels a few vectors wide, and is linear in `depth`, which counts through all runs.
    """

    dtype: DType
    left: Access  # In terms of batch, row, `segment` and `run`.
    right: Access  # In terms of batch, `panel`, `depth` and `lane`.
    segment: Axis
    run: Axis
    panel: Axis
    depth: Axis
    lane: Axis

    @property
    def width(self) -> int:
        """Of a panel: column = panel * width + lane."""
        assert isinstance(self.lane.extent, int)
        return self.lane.extent


@dataclass(eq=False, frozen=True)
class Nest:
    """For each point of `axes`, outermost first: evaluate all stores' values, then store them."""

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    origins: frozenset[tuple[str, Location]]  # The ops that it computes.
    product: Product | None = None
    scatters: bool = False  # Its store combines with what is there, and may hit an element twice: order matters.
    packs: bool = False  # It lays out the right operand of the product that follows it.
    # For a last panel that the data does not fill: so many points of the last axis are computed, and the rest are zero.
    filled_lanes: Size | None = None

    @cached_property
    def nodes(self) -> list[Scalar]:
        lookups = [s.index for store in self.stores for s in symbols_of(store.offset) if isinstance(s, Lookup)]
        return in_order([*sorted(lookups, key=lambda index: index.serial), *(store.value for store in self.stores)])

    @cached_property
    def loads(self) -> list[Access]:
        operands = [self.product.left, self.product.right] if self.product else []
        return operands + [Access(node.detail, node.offset) for node in self.nodes if node.op == "load"]

    @cached_property
    def points(self) -> Size:
        return product(axis.extent for axis in self.axes)

    @cached_property
    def cost(self) -> Size:
        """Roughly the instructions that one point takes, if it had a vector to itself."""
        depth = self.product.depth.extent if self.product else 0
        return depth + sum(cost_of(node.op) for node in self.nodes) + len(self.stores) * (4 if self.scatters else 1)

    @cached_property
    def reads(self) -> list[Buffer]:
        return [access.buffer for access in self.loads]

    @property
    def writes(self) -> list[Buffer]:
        return [store.buffer for store in self.stores]


@dataclass(eq=False)
class Kernel:
    """Nests that share a division into `rows`: a thread takes a few rows through all of them, in its cache."""

    nests: list[Nest]
    rows: Size | None = None  # None until a nest needs another's rows, or the kernel is partitioned.
    chunk: Size = 1  # Rows at a time.
    tasks: Size = 1
    local: list[Buffer] = field(default_factory=list)  # Those that exist only for the chunk at hand.

    @property
    def reads(self) -> list[Buffer]:
        return [buffer for nest in self.nests for buffer in nest.reads if buffer.root not in self.local]

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for nest in self.nests for buffer in nest.writes if buffer.root not in self.local]


class Strided(NamedTuple):
    """A tensor in a Buffer. The offset and strides count elements of the tensor's dtype."""

    buffer: Buffer
    type: TensorType
    offset: Size
    strides: Shape


@dataclass(eq=False)
class Opaque:
    """A primitive with a kernel of its own."""

    kind: OpKind
    attrs: dict[str, Any]
    inputs: list[Strided]
    outputs: list[Strided]
    location: Location

    @property
    def is_effectful(self) -> bool:
        return isinstance(self.kind, Primitive) and self.kind.effectful

    @property
    def reads(self) -> list[Buffer]:
        return [operand.buffer for operand in self.inputs]

    @property
    def writes(self) -> list[Buffer]:
        return [operand.buffer for operand in self.outputs]


@dataclass(eq=False)
class Copy:
    """Fill all of `target` from the start of `source`."""

    target: Buffer
    source: Buffer

    @property
    def reads(self) -> list[Buffer]:
        return [self.source]

    @property
    def writes(self) -> list[Buffer]:
        return [self.target]


class _Statement:
    """A step that the entry point carries out itself, on a few scalars that it reads."""

    writes: Sequence[Buffer] = ()

    def scalars(self) -> Sequence[Scalar]:
        raise NotImplementedError

    @property
    def reads(self) -> list[Buffer]:
        return [node.detail for node in in_order(self.scalars()) if node.op == "load"]


@dataclass(eq=False)
class Fail(_Statement):
    failed: Scalar
    culprits: list[Scalar]
    error: str
    message: str
    location: Location

    def scalars(self) -> Sequence[Scalar]:
        return [self.failed, *self.culprits]


@dataclass(eq=False)
class SetSizes(_Statement):
    """Assign to size symbols, all at once."""

    values: dict[Symbol, Scalar]

    def scalars(self) -> Sequence[Scalar]:
        return list(self.values.values())


@dataclass(eq=False)
class Leave(_Statement):
    """Leave the enclosing Loop unless the condition holds."""

    condition: Scalar

    def scalars(self) -> Sequence[Scalar]:
        return [self.condition]


@dataclass(eq=False)
class Control:
    """A "loop" of one body; a "branch" between two; or "prepare", whose body runs only after the state changed."""

    form: str
    bodies: list[list[Step]]
    condition: Scalar | None = None

    @property
    def reads(self) -> list[Buffer]:
        own = [node.detail for node in in_order([self.condition] if self.condition else []) if node.op == "load"]
        return own + [buffer for body in self.bodies for step in body for buffer in step.reads]

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for body in self.bodies for step in body for buffer in step.writes]


Step: TypeAlias = Nest | Kernel | Opaque | Copy | Fail | SetSizes | Leave | Control


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in step.bodies if isinstance(step, Control) else ():
            yield from walk(body)


@dataclass
class Plan:
    steps: list[Step]
    fetches: list[tuple[Buffer, TensorType]]
    fed: frozenset[Symbol]  # The symbols that are known on entry.

    def is_late(self, size: Size) -> bool:
        """Whether a size becomes known only during the run."""
        return not isinstance(size, int) and not symbols_of(size) <= self.fed

    def can_fail(self, step: Step) -> bool:
        """Whether the run may end at this step: by a check, by Ctrl-C in a loop, or for want of memory.

        Temporaries of a late size get their memory right after the barrier before them, and a fetch at its copy.
        """
        if self.has_late_sizes and (
            is_barrier(step) or any(self.is_late(b.count) for b in step.writes if b.role == "fetch")
        ):
            return True
        if isinstance(step, Control):
            inside = (inner for body in step.bodies for inner in body)
            return (
                step.form == "loop" or not self.conditional.isdisjoint(step.writes) or any(map(self.can_fail, inside))
            )
        return isinstance(step, Fail)

    @cached_property
    def conditional(self) -> frozenset[Buffer]:
        """What branches fill that may be huge. It gets its memory once it is reached: the condition may guard it."""
        branches = (step for step in walk(self.steps) if isinstance(step, Control) and step.form == "branch")
        written = (buffer for step in branches for buffer in step.writes)
        return frozenset(b for b in written if not isinstance(b.bytes, int) or b.bytes > _HUGE_BYTES)

    @cached_property
    def has_late_sizes(self) -> bool:
        return any(isinstance(step, SetSizes) for step in walk(self.steps))


def is_barrier(step: Step) -> bool:
    """Whether later steps may rely on this one in a way that no Buffer shows: for a size, or for its being valid."""
    if isinstance(step, Opaque):
        return step.is_effectful
    return isinstance(step, SetSizes | Leave | Control) or (isinstance(step, Fail) and step.error == "shape")


def stretches(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """Cut the steps after each barrier."""
    ends = [position + 1 for position, step in enumerate(steps) if is_barrier(step)]
    return (steps[start:end] for start, end in itertools.pairwise([0, *ends, len(steps)]) if start < end)
