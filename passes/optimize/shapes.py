"""Shape inference over a whole Program: unify sizes, and settle what the type rules left undecided.

A constraint on the feeds' sizes alone becomes a guard, tested once on entry: the code is compiled on the assumption
that it holds, and that unknown sizes which meet are equal. A feed that fails a guard is given as the `sample` to
another inference, which assumes only what holds for it, or reports the op that cannot take it. A constraint on a
data-dependent size becomes a check at its op.

Afterwards an operand is broadcast along an axis if and only if its size there is the constant 1.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.accuracy import AccuracyLimits
from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, located
from graphc.graph.graph import Graph
from graphc.graph.liveness import defined_symbols
from graphc.graph.nodes import Block, Op, Primitive, Value
from graphc.graph.sizes import (
    FUNCTIONS,
    Atom,
    Call,
    Expr,
    Shape,
    Size,
    Symbol,
    as_atom,
    as_symbol,
    atoms_of,
    max_size,
    repeats,
    substitute,
    symbols_of,
)
from graphc.graph.types import Constraints, Relation, TensorType, map_sizes, symbols_in
from graphc.passes.optimize.long_sums import accurate_sum, may_be_long_sum
from graphc.passes.rewrite import copy_op, disposable, revise
from graphc.tracing import core
from graphc.tracing.bind import bind, current_frame, read, recording
from graphc.tracing.control_flow import Tensors
from graphc.tracing.mode import mode
from graphc.tracing.reference import check_message
from graphc.tracing.tensor import Tensor


class Guard(NamedTuple):
    relation: Relation
    left: Size
    right: Size


class _Recorded(Constraints):
    def __init__(self) -> None:
        self.open: list[tuple[Relation, Size, Size, str]] = []

    def undecided(self, relation: Relation, a: Size, b: Size, message: str) -> None:
        self.open.append((relation, a, b, message))


def infer_shapes(
    program: Graph, sample: Mapping[Atom, int] | None = None, accuracy: AccuracyLimits | None = None
) -> tuple[Graph, list[Guard]]:
    """Return the Program with unified sizes, and the guards under which it means the same."""
    program = disposable(program)
    inference = _Inference(program, sample, accuracy or AccuracyLimits())
    inference.unify_labelled(program.block)
    inference.unify_block(program.block)
    unsettled = set(filter(_needs_settling, program.block.ops))  # Now, since an operand's sizes may become numbers.
    settled = revise(program, inference.settle, unsettled.__contains__, inference.resolve)
    inference.require_allocatable(settled.block.results)
    return settled, list(inference.guards)


def _needs_settling(op: Op) -> bool:
    return bool(op.blocks) or may_be_long_sum(op) or _has_symbols(op)


def _has_symbols(op: Op) -> bool:
    for value in op.inputs:
        if Expr in map(type, value.type.shape):
            return True
    return bool(op.attrs and symbols_in(op.attrs))


class _Inference:
    def __init__(self, program: Graph, sample: Mapping[Atom, int] | None, accuracy: AccuracyLimits) -> None:
        self.sample, self.accuracy = sample, accuracy
        self.feeds = {op.attrs["name"]: op.attrs["type"] for op in program.block.ops if op.kind is prim.data}
        self.fed = frozenset().union(*(symbols_of(size) for type in self.feeds.values() for size in type.shape))
        self.equals: dict[Expr, Size] = {}
        self.resolved: dict[Expr, Size] = {}
        self.resolved_to: defaultdict[Symbol, list[Expr]] = defaultdict(list)  # The keys whose value has the symbol.
        self.guards: dict[Guard, None] = {}
        self.left_to_run: Exception | None = None  # The first mismatch, if a check in the run says it better.
        self.definers = {size: op.blocks for op in program.block.walk() for size in op.attrs.get("defines", ())}

    def resolve(self, size: Size) -> Size:
        """The representative of the sizes that are assumed equal to `size`."""
        if isinstance(size, int):
            return size
        if size not in self.resolved:
            parts: dict[Atom, Size] = {}
            for atom in atoms_of(size):
                part = FUNCTIONS[atom.function](*map(self.resolve, atom.args)) if isinstance(atom, Call) else atom.size
                parts[atom] = (
                    self.resolve(self.equals[part]) if isinstance(part, Expr) and part in self.equals else part
                )
            whole = substitute(size, parts)
            self.resolved[size] = self.resolve(self.equals[whole]) if whole in self.equals else whole
            for symbol in symbols_of(self.resolved[size]):
                self.resolved_to[symbol].append(size)
        return self.resolved[size]

    def value(self, size: Size) -> int:
        number = substitute(size, self.sample or {})
        assert isinstance(number, int)
        return number

    def on_entry(self, *sizes: Size) -> bool:
        return all(symbols_of(size) <= self.fed for size in sizes)

    def holds(self, relation: Relation, a: Size, b: Size) -> bool:
        if self.sample is None:
            return True
        return self.value(a) <= self.value(b) if relation is Relation.AT_MOST else self.value(a) == self.value(b)

    def assume_equal(self, a: Size, b: Size) -> None:
        a, b = self.resolve(a), self.resolve(b)
        if isinstance(a - b, int) or not self.on_entry(a, b) or not self.holds(Relation.EQUAL, a, b):
            return
        self.guards[Guard(Relation.EQUAL, a, b)] = None
        # The replacement has fewer symbols or is simpler, so that resolving terminates.
        if as_symbol(a) and as_symbol(b):  # The older name stays, so that it is the same in every stage.
            a, b = sorted((a, b), key=lambda size: (len(str(size)), str(size)))
        for old, new in ((b, a), (a, b)):
            if isinstance(old, Expr) and as_symbol(old) and as_symbol(old) not in symbols_of(new):
                return self.replace(old, new)
        new, old = sorted((a, b), key=lambda size: (isinstance(size, Expr), len(str(size)), str(size)))
        if isinstance(old, Expr) and (isinstance(new, int) or symbols_of(old).isdisjoint(symbols_of(new))):
            self.replace(old, new)

    def replace(self, old: Expr, new: Size) -> None:
        self.equals[old] = new
        for symbol in symbols_of(old):
            for size in self.resolved_to.pop(symbol, ()):
                self.resolved.pop(size, None)

    def constraints(self, op: Op, inputs: Sequence[TensorType], blocks: Sequence[Block]) -> _Recorded:
        recorded = _Recorded()
        op.kind.infer(recorded, inputs, map_sizes(op.attrs, self.resolve), blocks)
        return recorded

    def unify_labelled(self, block: Block) -> None:
        distinct: defaultdict[str, list[Size]] = defaultdict(list)
        for op in (op for op in block.ops if op.kind is prim.data):
            for size, label in zip(op.attrs["type"].shape, op.attrs.get("labels", ()), strict=False):
                equal = next((other for other in distinct[label] if self.holds(Relation.EQUAL, other, size)), None)
                if equal is not None:
                    self.assume_equal(equal, size)
                elif label:
                    distinct[label].append(size)

    def unify_block(self, block: Block) -> None:
        for op in block.ops:
            for inner in op.blocks:
                self.unify_block(inner)
            if op.kind is prim.cond:
                self.unify_branches(op)
            if not self.fed or not _needs_settling(op):
                continue
            types = [map_sizes(value.type, self.resolve) for value in op.inputs]
            try:
                found = self.constraints(op, types, [self.signature(inner) for inner in op.blocks]).open
            except ShapeError:
                continue  # `settle` meets it again.
            for relation, a, b, _ in found:
                if relation is Relation.EQUAL:
                    self.assume_equal(a, b)
                elif relation is Relation.FILLS:
                    self.unify_broadcast(a, b)

    def signature(self, block: Block) -> Block:
        """A Block with only the resolved types of the parameters and results."""
        outline = Block()
        outline.results = [Block().add_param(map_sizes(value.type, self.resolve)) for value in block.results]
        for param in block.params:
            outline.add_param(map_sizes(param.type, self.resolve))
        return outline

    def unify_broadcast(self, part: Size, whole: Size) -> None:
        atom = as_atom(whole)
        sizes = [part, *(atom.args if isinstance(atom, Call) and atom.function == "join" else [whole])]
        sizes = [size for size in sizes if self.on_entry(size)]
        if self.sample is not None and any(self.value(size) != 1 for size in sizes):
            for size in [size for size in sizes if self.value(size) == 1]:
                self.assume_equal(size, 1)
            sizes = [size for size in sizes if self.value(size) != 1]
        for size in sizes[1:]:
            self.assume_equal(sizes[0], size)

    def unify_branches(self, op: Op) -> None:
        for position, type in enumerate(op.attrs["types"]):
            for axis, size in enumerate(type.shape):
                if size in op.attrs.get("defines", ()):
                    a, b = (self.resolve(branch.results[position].type.shape[axis]) for branch in op.blocks)
                    if a == b:
                        self.replace(size, a)

    def settle(self, op: Op, inputs: Tensors) -> Tensors | None:
        """Rebuild an op on resolved sizes, behind the guards and checks that it needs."""
        if not self.equals and not _needs_settling(op):
            return None
        try:
            found = self.constraints(op, [x.type for x in inputs], [self.signature(inner) for inner in op.blocks]).open
        except ShapeError as error:
            self.require(Relation.EQUAL, 0, 1, str(error), inputs)
            return self.placeholders(op)
        if op.blocks:
            return self.settle_control(op, inputs, found)
        for constraint in found:
            self.require(*constraint, inputs)
        if op.kind is prim.broadcast:
            inputs = [_stretched(inputs[0], op.attrs["shape"])]
        elif isinstance(op.kind, Primitive) and (op.kind.elementwise or op.kind in (prim.gather, prim.scatter)):
            first = 0 if op.kind.elementwise else 1 + (op.kind is prim.scatter)
            shape = Constraints().broadcast([x.sizes for x in inputs[first:]])
            inputs = inputs[:first] + [_stretched(x, shape) for x in inputs[first:]]
        accurate = accurate_sum(op, inputs, self.exceeds, self.accuracy) if may_be_long_sum(op) else None
        results = bind(op.kind, *inputs, **op.attrs) if accurate is None else [accurate]
        for new, old in zip(results, op.results, strict=True):
            read(new).name = old.name
        return [core.reshape(new, old.type.shape) for new, old in zip(results, op.results, strict=True)]

    def exceeds(self, size: Size, limit: int) -> bool | None:
        """Whether to compile for a size above the limit. The usual code assumes that a fed size is not."""
        if isinstance(size, int):
            return size > limit
        if not self.on_entry(size):
            return None
        is_within = self.holds(Relation.AT_MOST, size, limit)
        self.guards[Guard(Relation.AT_MOST, size, limit) if is_within else Guard(Relation.AT_MOST, limit + 1, size)] = (
            None
        )
        return not is_within

    def placeholders(self, op: Op) -> Tensors:
        """Stand-ins for the results of an op that is never reached, because the check before it always fails."""
        for symbol in op.attrs.get("defines", ()):
            if symbol in self.defined(op):
                bind(prim.read_size, core.scalar(0, DType.int64), defines=(symbol,))
        shapes = [[max_size(size, 0) for size in result.type.shape] for result in op.results]
        return [core.full(shape, 0, result.type.dtype) for shape, result in zip(shapes, op.results, strict=True)]

    def defined(self, op: Op) -> Shape:
        """The symbols that the op still defines, now that some have turned out to be other sizes."""
        return tuple(size for size in op.attrs.get("defines", ()) if self.definers.get(size) is op.blocks)

    def settle_control(self, op: Op, inputs: Tensors, found: list[tuple[Relation, Size, Size, str]]) -> Tensors:
        frame, defines = current_frame(), self.defined(op)
        assert frame is not None
        others = {key: item for key, item in op.attrs.items() if key != "defines"}
        edit.redefine(op, others | ({"defines": defines} if defines else {}))
        inside = {symbol for block in op.blocks for inner in block.walk() for symbol in defined_symbols(inner)}
        inside.update(defined_symbols(op))
        late = [c for c in found if not inside.isdisjoint(symbols_of(c[1]) | symbols_of(c[2]))]
        for constraint in found:
            if constraint not in late:
                self.require(*constraint, inputs)
        results = copy_op(op, list(map(frame.read, inputs)), frame, self.settle, self.resolve)
        with recording(frame.program, frame.block.ops[-1].blocks[-1], frame):  # What only the body's end can tell.
            for constraint in late:
                self.require(*constraint, ())
        return [Tensor(result) for result in results]

    def require(self, relation: Relation, a: Size, b: Size, message: str, operands: Sequence[Tensor]) -> None:
        frame = current_frame()
        assert frame is not None
        if self.on_entry(a, b):
            if relation is Relation.FILLS and self.sample is not None and self.value(a) == 1:
                self.guards[Guard(Relation.EQUAL, a, 1)] = None
                return
            if self.holds(relation, a, b):
                self.guards[Guard(Relation.AT_MOST if relation is Relation.AT_MOST else Relation.EQUAL, a, b)] = None
                return
            if frame.parent is None and self.left_to_run is None:
                self.left_to_run = self.mismatch(check_message(message, [self.value(a), self.value(b)]), operands)
                if not any(map(_has_checked_shape, operands)):
                    raise self.left_to_run
        left, right = core.scalar(a, DType.int64), core.scalar(b, DType.int64)
        failed = left > right if relation is Relation.AT_MOST else left != right
        failed = failed & (left != 1) if relation is Relation.FILLS else failed
        bind(prim.fail_if, failed, left, right, error="shape", message=message)

    def require_allocatable(self, results: Sequence[Value]) -> None:
        """A run allocates its results first, so with a negative size it would not get as far as its checks."""
        if self.left_to_run is None:
            return
        for size in (size for result in results for size in result.type.shape if self.on_entry(size)):
            if self.value(size) < 0:
                raise self.left_to_run
            self.guards[Guard(Relation.AT_MOST, 0, size)] = None

    def mismatch(self, message: str, operands: Sequence[Tensor]) -> Exception:
        details = [
            f"operand {k}: {map_sizes(x.type, self.value)}" for k, x in enumerate(operands) if self.on_entry(*x.sizes)
        ]
        details += [f"feed {name!r}: {map_sizes(t, self.value)}" for name, t in self.feeds.items() if symbols_in(t)]
        return located(ShapeError, message, *details, at=mode.location)


def _has_checked_shape(x: Tensor) -> bool:
    """Such a check has the better message, so the run must get as far as making it."""
    op = x.value.producer
    return op is not None and op.kind is prim.check and op.attrs["error"] == "shape"


def _stretched(x: Tensor, shape: Shape) -> Tensor:
    """Broadcast explicitly along the axes on which only the run can tell whether `x` has size 1 or the full size."""
    for axis, whole in zip(range(x.ndim)[::-1], shape[::-1], strict=False):
        size, before, after = x.sizes[axis], x.sizes[:axis], x.sizes[axis + 1 :]
        if size != 1 and size != whole:
            repeated = core.broadcast(core.insert_axes(x, [axis]), (*before, repeats(whole, size), size, *after))
            x = core.reshape(repeated, (*before, whole, *after))
    return x
