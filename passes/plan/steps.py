"""A Plan: the steps that a run takes, in order, over Buffers."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import CheckError, Location
from graphc.graph.forking import remembered
from graphc.graph.nodes import SERIALS, OpKind, Primitive
from graphc.graph.sizes import Expr, Shape, Size, Symbol, interned, memoized, product, symbols_of
from graphc.graph.types import TensorType
from graphc.passes.plan.scalars import Buffer, Leaf, Role, Scalar, in_order, lookups_in
from graphc.passes.target import Target

if TYPE_CHECKING:
    from graphc.passes.plan.outline import Outline

# Roughly the instructions that an op takes for one vector; the others take one.
_COSTS: dict[OpKind | Leaf, int] = {Leaf.CONSTANT: 0, prim.div: 4, prim.sqrt: 5, prim.pow_: 50, prim.atan2: 30}
_COSTS |= dict.fromkeys([prim.floordiv, prim.mod], 40)
_COSTS |= dict.fromkeys([prim.exp, prim.expm1, prim.log, prim.log1p, prim.sin, prim.cos, prim.tanh, prim.erf], 16)

THREADS = Symbol("threads")  # How many tasks can run at once, each with scratch of its own.
TASK = Symbol("task")  # Inside a kernel: which of its tasks this is.


Origins: TypeAlias = frozenset[tuple[str, Location]]  # The ops behind a step: each primitive's name, or a Duty.


class Duty(enum.StrEnum):
    """What a step does for an op that it does not compute."""

    VIEW = enum.auto()  # It reads through the op: a view, a constant or a count.
    PACK = enum.auto()  # It lays out an operand.
    PARTS = enum.auto()  # It combines the tasks' parts of a reduction.


def renamed(origins: Origins, name: str, new: str) -> Origins:
    return frozenset((new if own == name else own, where) for own, where in origins)


def cost_of(op: OpKind | Leaf) -> int:
    return _COSTS.get(op, 1)


class Axis(Symbol):
    """A loop counter. Those of equal name and extent are one object, so nests over equal domains share theirs."""

    extent: Size

    @remembered
    def size(self) -> Size:  # type: ignore[override]
        return 0 if self.extent == 1 else Expr({(self,): 1})


@memoized
def axis(position: int, extent: Size, family: str = "i") -> Axis:
    return interned((family, position, extent), lambda: Axis(f"{family}{position}", extent))


class Access(NamedTuple):
    buffer: Buffer
    offset: Size


class Combine(enum.StrEnum):
    ADD = enum.auto()
    MUL = enum.auto()
    MAX = enum.auto()
    MIN = enum.auto()

    @property
    def primitive(self) -> Primitive:
        return {Combine.ADD: prim.add, Combine.MUL: prim.mul, Combine.MAX: prim.max_, Combine.MIN: prim.min_}[self]


class Store(NamedTuple):
    """`buffer[offset] = value`. With `combine`, a reduction over the axes that the offset leaves out."""

    buffer: Buffer
    offset: Size
    value: Scalar
    combine: Combine | None = None


@dataclass(repr=False, frozen=True)
class Matmul:
    """The sum over `summed` of `left * right`, for a nest whose axes are (batch, row, column).

    A back end's subclass may count through the operands in further axes of its own.
    """

    dtype: DType
    left: Access
    right: Access
    summed: tuple[Axis, ...]

    @property
    def depth(self) -> Size:
        return product(axis.extent for axis in self.summed)

    @property
    def products(self) -> Size:
        """For one result. A step may take several."""
        return self.depth

    def term(self, left: str, right: str) -> str:
        return f"{left} * {right}"


def new_lineage() -> frozenset[int]:
    return frozenset([next(SERIALS)])


@dataclass(eq=False, repr=False, frozen=True)
class Nest:
    """For each point of `axes`, outermost first: evaluate all stores' values, then store them."""

    axes: tuple[Axis, ...]
    stores: tuple[Store, ...]
    origins: Origins
    matmul: Matmul | None = None
    scatters: bool = False  # Its store combines with what is there, and may hit an element twice: order matters.
    feeds_matmul: bool = False  # It lays out an operand for the matrix product in the nest that follows it.
    padded_from: Size | None = None  # From this point of the last axis on, it evaluates nothing and stores zeros.
    lineage: frozenset[int] = frozenset()  # A number for each first nest whose work it does, for the verifier.

    @remembered
    def nodes(self) -> list[Scalar]:
        return in_order([*lookups_in(*[store.offset for store in self.stores]), *[s.value for s in self.stores]])

    @remembered
    def loads(self) -> list[Access]:
        operands = [self.matmul.left, self.matmul.right] if self.matmul else []
        return operands + [Access(node.detail, node.offset) for node in self.nodes if node.op is Leaf.LOAD]

    @remembered
    def points(self) -> Size:
        return product(axis.extent for axis in self.axes)

    @remembered
    def cost(self) -> Size:
        """Roughly the instructions that one point takes, if it had a vector to itself."""
        depth = self.matmul.depth if self.matmul else 0
        return depth + sum(cost_of(node.op) for node in self.nodes) + len(self.stores) * (4 if self.scatters else 1)

    @remembered
    def reads(self) -> list[Buffer]:
        return [access.buffer for access in self.loads]

    @remembered
    def writes(self) -> list[Buffer]:
        return [store.buffer for store in self.stores]


@dataclass(eq=False, repr=False)
class Kernel:
    """Nests that share a division into `rows`: a thread takes a few rows through all of them at a time."""

    nests: list[Nest]
    rows: Size | None = None  # None until a nest needs another's rows, or the kernel is partitioned.
    chunk: Size = 1  # Rows at a time.
    tasks: Size = 1
    local: list[Buffer] = field(default_factory=list)  # Those that exist only for the chunk at hand.
    schedules: Sequence[object] = ()  # For each nest, how the back end will run its loops. `str` says it.
    outline: Outline | None = None  # Once the nests are final, `outline_of` keeps its answer here.

    @property
    def reads(self) -> list[Buffer]:
        return [buffer for nest in self.nests for buffer in nest.reads if buffer.root not in self.local]

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for nest in self.nests for buffer in nest.writes if buffer.root not in self.local]


class Factor(NamedTuple):
    value: Scalar
    origins: Origins
    dtype: DType  # Which may be narrower than the result's. The value of a half is its bits.

    @property
    def buffers(self) -> list[Buffer]:
        return loaded_by([self.value])


@dataclass(eq=False, repr=False)
class Contraction:
    """`result[batch, rows, columns]` is the sum over `summed` of `left * right`, with `result` dense.

    This is how lowering leaves every matrix product. A pass of the back end turns it into steps that suit the machine.
    """

    result: Buffer
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    summed: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    left: Factor  # In terms of batch, rows and summed.
    right: Factor  # In terms of batch, summed and columns.
    lineage: frozenset[int]

    @property
    def reads(self) -> list[Buffer]:
        return loaded_by([self.left.value, self.right.value])

    @property
    def writes(self) -> list[Buffer]:
        return [self.result]


def loaded_by(roots: Sequence[Scalar]) -> list[Buffer]:
    return [node.detail for node in in_order(roots) if node.op is Leaf.LOAD]


class Strided(NamedTuple):
    """A tensor in a Buffer. The offset and strides count elements of the tensor's dtype."""

    buffer: Buffer
    type: TensorType
    offset: Size
    strides: Shape


class Computed(NamedTuple):
    """A tensor as an expression of its axes."""

    type: TensorType
    axes: tuple[Axis, ...]
    value: Scalar

    @property
    def buffers(self) -> list[Buffer]:
        return loaded_by([self.value])


@dataclass(eq=False, repr=False)
class ExternCall:
    """A primitive or a routine with a kernel of its own."""

    kind: OpKind
    attrs: dict[str, Any]
    inputs: list[Strided | Computed]
    outputs: list[Strided]
    location: Location
    origins: Origins = frozenset()
    lineage: frozenset[int] = frozenset()  # That of a Contraction whose work it does.

    @property
    def is_effectful(self) -> bool:
        return isinstance(self.kind, Primitive) and self.kind.effectful

    @property
    def reads(self) -> list[Buffer]:
        return [buffer for x in self.inputs for buffer in ([x.buffer] if isinstance(x, Strided) else x.buffers)]

    @property
    def writes(self) -> list[Buffer]:
        return [operand.buffer for operand in self.outputs]


@dataclass(eq=False, repr=False)
class HostCall:
    """A `host_call`, which the driver makes between kernels. Each operand and result is dense in its Buffer."""

    attrs: dict[str, Any]
    reads: list[Buffer]
    types: list[TensorType]  # Of the operands, and then of the results.
    writes: Sequence[Buffer] = ()
    origins: Origins = frozenset()


@dataclass(eq=False, repr=False)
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


class JournalEntry(NamedTuple):
    """Runs of `length` elements of a variable, which start at the offsets in `places`, held what is in `old`."""

    variable: Buffer
    places: Buffer
    old: Buffer
    length: Size


@dataclass(eq=False, repr=False)
class Journal:
    """Makes an entry the last of `count` that a failure undoes. With a count of 0 it ends the need for all of them."""

    entries: list[JournalEntry]
    count: int
    writes: Sequence[Buffer] = ()

    @property
    def reads(self) -> list[Buffer]:
        return [buffer for entry in self.entries for buffer in (entry.places, entry.old)]


class _Statement:
    """A step that the entry point carries out itself, on a few scalars that it reads."""

    writes: Sequence[Buffer] = ()

    def scalars(self) -> Sequence[Scalar]:
        raise NotImplementedError

    @property
    def reads(self) -> list[Buffer]:
        return loaded_by(self.scalars())


@dataclass(eq=False, repr=False)
class Fail(_Statement):
    """Ends the run with an error, if `failed`."""

    failed: Scalar
    culprits: list[Scalar]
    error: CheckError
    message: str
    location: Location
    origins: Origins = frozenset()

    def scalars(self) -> Sequence[Scalar]:
        return [self.failed, *self.culprits]


@dataclass(eq=False, repr=False)
class SetSizes(_Statement):
    """Assign to size symbols, all at once. Without any, it is only a barrier."""

    values: dict[Symbol, Scalar]
    origins: Origins = frozenset()

    def scalars(self) -> Sequence[Scalar]:
        return list(self.values.values())


class SetCounters(SetSizes):
    """Assign to symbols that no size depends on: the counters of loops, which the host keeps for a GPU."""


@dataclass(eq=False, repr=False)
class Leave(_Statement):
    """Leave the enclosing Loop unless the condition holds."""

    condition: Scalar
    origins: Origins = frozenset()

    def scalars(self) -> Sequence[Scalar]:
        return [self.condition]


class Form(enum.StrEnum):
    LOOP = enum.auto()  # Repeat one body until it leaves.
    BRANCH = enum.auto()  # Take the first body if the condition holds, else the second.
    PREPARE = enum.auto()  # Take each body only if a variable that it reads has changed.


@dataclass(eq=False, repr=False)
class Control:
    """Steps that run on a condition, repeatedly, or once for many runs."""

    form: Form
    bodies: list[list[Step]]
    condition: Scalar | None = None
    origins: Origins = frozenset()

    @property
    def tested(self) -> list[Buffer]:
        return loaded_by([self.condition] if self.condition else [])

    @property
    def reads(self) -> list[Buffer]:
        return self.tested + [buffer for body in self.bodies for step in body for buffer in step.reads]

    @property
    def writes(self) -> list[Buffer]:
        return [buffer for body in self.bodies for step in body for buffer in step.writes]


Step: TypeAlias = (
    Nest | Kernel | Contraction | ExternCall | HostCall | Copy | Journal | Fail | SetSizes | Leave | Control
)


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in step.bodies if isinstance(step, Control) else ():
            yield from walk(body)


def replace_nests(steps: list[Step], rule: Callable[[Nest], Sequence[Nest]]) -> None:
    """Put what the rule gives in the place of each nest, inside loops and branches too."""
    for body in (body for step in steps if isinstance(step, Control) for body in step.bodies):
        replace_nests(body, rule)
    steps[:] = [new for step in steps for new in (rule(step) if isinstance(step, Nest) else [step])]


@dataclass(eq=False, repr=False)
class Plan:
    """All that one run does, in order."""

    steps: list[Step]
    fetches: list[tuple[Buffer, TensorType]]
    fed: frozenset[Symbol]  # The symbols that are known on entry.
    target: Target

    @property
    def preparations(self) -> list[list[Step]]:
        first = self.steps[0] if self.steps else None
        return first.bodies if isinstance(first, Control) and first.form is Form.PREPARE else []

    def is_late(self, size: Size) -> bool:
        """Whether a size becomes known only during the run."""
        return not isinstance(size, int) and not symbols_of(size) <= self.fed

    def can_fail(self, step: Step) -> bool:
        """Whether the run may end at this step: by a check, in Python, by Ctrl-C in a loop, or for want of memory.

        Temporaries of a late size get their memory right after the barrier before them, and a fetch at its copy.
        """
        if isinstance(step, Journal) and not step.count:
            return False
        if self.has_late_sizes and (
            is_barrier(step) or any(self.is_late(b.count) for b in step.writes if b.role is Role.FETCH)
        ):
            return True
        if isinstance(step, Control):
            inside = (inner for body in step.bodies for inner in body)
            return (
                step.form is Form.LOOP
                or not self.conditional.isdisjoint(step.writes)
                or any(map(self.can_fail, inside))
            )
        return isinstance(step, Fail | HostCall)

    @remembered
    def conditional(self) -> frozenset[Buffer]:
        """What branches fill that may be huge. It gets its memory once it is reached: the condition may guard it."""
        branches = (step for step in walk(self.steps) if isinstance(step, Control) and step.form is Form.BRANCH)
        written = (buffer for step in branches for buffer in step.writes)
        return frozenset(b for b in written if not isinstance(b.bytes, int) or b.bytes > self.target.tuning.huge_bytes)

    @remembered
    def has_late_sizes(self) -> bool:
        return any(type(step) is SetSizes and step.values for step in walk(self.steps))


def has_effect(step: Step) -> bool:
    return isinstance(step, HostCall) or (isinstance(step, ExternCall) and step.is_effectful)


def is_barrier(step: Step) -> bool:
    """Whether later steps may rely on this one in a way that no Buffer shows: for a size, or for its being valid."""
    if has_effect(step):
        return True
    return isinstance(step, SetSizes | Leave | Control | Journal) or (
        isinstance(step, Fail) and step.error is CheckError.SHAPE
    )


def stretches(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """Cut the steps after each barrier."""
    ends = [position + 1 for position, step in enumerate(steps) if is_barrier(step)]
    return (steps[start:end] for start, end in itertools.pairwise([0, *ends, len(steps)]) if start < end)
