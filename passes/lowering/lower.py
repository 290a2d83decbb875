"""From a Program of primitives to a first Plan, with one nest for each value that is worth storing.

Every other value stays a Field, and so becomes part of the expressions that use it: this is the first half of fusion.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.edit import excerpt
from graphc.graph.errors import CheckError
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, Literal, Op, Primitive, Value
from graphc.graph.sizes import Shape, Size, Symbol, as_symbol, is_below, partial_sums, product, stride_of, symbols_of
from graphc.graph.types import TensorType
from graphc.passes.lowering import fields
from graphc.passes.lowering.appending import Appended, appended_carries
from graphc.passes.lowering.builder import Builder, point_of, provisional_axes
from graphc.passes.lowering.directives import in_row_major, narrow_contract
from graphc.passes.lowering.fields import VIEWS, Field
from graphc.passes.lowering.overwrites import read_before_overwritten, with_reads_first
from graphc.passes.lowering.scatters import scattered
from graphc.passes.lowering.uses import REPEATED, count_uses
from graphc.passes.optimize.legalize import from_parts, to_parts
from graphc.passes.plan import scalars
from graphc.passes.plan.indexing import estimate, linear, may_exceed, row_major
from graphc.passes.plan.scalars import Buffer, Leaf, Role, storage
from graphc.passes.plan.steps import (
    Combine,
    Computed,
    Control,
    Copy,
    Duty,
    ExternCall,
    Fail,
    Form,
    HostCall,
    Leave,
    Origins,
    Plan,
    SetSizes,
    Strided,
    renamed,
)
from graphc.passes.target import Target
from graphc.passes.tuning import Tuning
from graphc.tracing.composite import Routine
from graphc.tracing.reference import neutral


def lower(program: Graph, target: Target) -> Plan:
    states: dict[str, Buffer] = {}
    for name, value in program.updates.items():
        states[name] = _buffer(value.type, Role.STATE, name)

    top = _BlockLowering(Builder(target), states)
    outputs = [*program.block.results, *program.updates.values()]
    results = top.run(program.block, [], outputs)
    fetches = [(_buffer(v.type, Role.FETCH, k), v.type) for k, v in enumerate(program.block.results)]
    top.deliver(results, [buffer for buffer, _ in fetches] + [states[name] for name in program.updates])
    feeds = [op.attrs["type"] for op in program.block.ops if op.kind is prim.data]
    fed = frozenset().union(*(symbols_of(size) for type in feeds for size in type.shape))
    return Plan(top.builder.steps, fetches, fed, target)


def _real(type: TensorType) -> TensorType:
    """A complex tensor is held as its parts."""
    return TensorType(type.dtype.real, (*type.shape, 2)) if type.dtype.is_complex else type


def _buffer(type: TensorType, role: Role = Role.TEMPORARY, source: object = None) -> Buffer:
    buffer = Buffer(storage(type.dtype.real), _real(type).numel, role, source)
    buffer.shape = _real(type).shape
    return buffer


def _origins(op: Op, *operands: Field) -> Origins:
    return frozenset([(op.kind.name, op.location)]).union(*(x.origins for x in operands))


def _needed_dense(block: Block) -> set[Value]:
    routines = ((op.kind, op.inputs) for op in block.ops if isinstance(op.kind, Routine))
    return {value for kind, inputs in routines for position, value in enumerate(inputs) if position in kind.dense}


class _BlockLowering:
    def __init__(self, builder: Builder, states: dict[str, Buffer]) -> None:
        self.builder, self.states, self.tuning = builder, states, builder.target.tuning
        self.feeds_windows = self.must_be_dense = False  # Of the result of the op being lowered.

    def run(self, block: Block, arguments: Sequence[Field], outputs: Sequence[Value]) -> list[Field]:
        known, uses = dict(zip(block.params, arguments, strict=True)), count_uses(block, outputs)

        def field(value: Value) -> Field:
            if not isinstance(value, Literal):
                return known[value]
            return fields.uniform(scalars.constant(value.array, value.type.dtype), value.type)

        windowed = {op.inputs[0] for op in block.ops if op.kind is prim.window}
        ops, dense = with_reads_first(block), _needed_dense(block)
        overtaken = read_before_overwritten(ops)
        fetched, laid_out = set(block.results if block.owner else ()), dict[Value, Field]()
        for op in ops:
            self.feeds_windows = not windowed.isdisjoint(op.results)
            self.must_be_dense = not dense.isdisjoint(op.results)
            results = self.lower_op(op, [field(value) for value in op.inputs])
            for value, result in zip(op.results, results, strict=True):
                is_stored = value in overtaken or self.worth_storing(op, result, uses[value])
                known[value] = self.builder.realized(result) if is_stored else result
                if op.kind is prim.transpose and value in fetched:  # Now, so that its operand need not last to the end.
                    laid_out[value] = fields.stored(self.builder.dense(result), result.type)
        return [laid_out.get(value) or field(value) for value in outputs]

    def worth_storing(self, op: Op, x: Field, uses: int) -> bool:
        if x.depth > self.tuning.deepest_expression or x.cost > self.tuning.largest_expression:
            return True
        if op.kind in VIEWS or uses <= 1 or all(name is Duty.VIEW for name, _ in x.origins):
            return False
        return x.cost > self.tuning.cheap_cost or (
            x.type.rank > 0 and (x.streams > 1 or (uses >= REPEATED and x.streams > 0))
        )

    def lower_op(self, op: Op, inputs: list[Field]) -> Sequence[Field]:
        origin = _origins(op)
        if op.kind in (to_parts, from_parts):
            return inputs
        if op.kind in VIEWS:
            x = fields.view(op.kind, op.results[0].type, inputs[0], op.attrs)
            return [x._replace(origins=x.origins | {(Duty.VIEW, op.location)})]
        if op.kind is prim.gather and 0 not in inputs[0].shape:
            x = fields.gathered(op.results[0].type, inputs[0], inputs[1:])
            return [x._replace(origins=x.origins | origin)]
        if isinstance(op.kind, Primitive) and op.kind.elementwise:
            x = fields.elementwise(op.kind, op.results[0].type, inputs, op.attrs)
            return [x._replace(origins=x.origins | origin)]
        if op.blocks:
            return self.branch(op, inputs) if op.kind is prim.cond else self.loop(op, inputs)
        if op.kind is prim.host_call:
            return self.host_call(op, inputs, op.attrs)
        if self.builder.target.leaves_to_host(op):
            return self.host_call(op, inputs, {"function": op.kind.name, "attrs": op.attrs})
        method = getattr(self, f"lower_{op.kind.name}", None)
        if method is None:
            return self.extern_call(op, inputs)
        if not op.results:
            return method(op, *inputs) or []
        type = _real(op.results[0].type)
        if 0 in type.shape:
            return [_filled(type, 0)]
        if not inputs and op.kind not in (prim.data, prim.state):
            return [method(type, **op.attrs)._replace(origins=frozenset([(Duty.VIEW, op.location)]))]
        return [method(type, *(x._replace(origins=x.origins | origin) for x in inputs), **op.attrs)]

    def lower_data(self, real: TensorType, *, name: str, type: TensorType, labels: object = ()) -> Field:
        return fields.stored(_buffer(real, Role.FEED, name), real)

    def lower_state(self, real: TensorType, *, name: str, type: TensorType) -> Field:
        return fields.stored(self.states.setdefault(name, _buffer(real, Role.STATE, name)), real)

    def lower_pooled(self, real: TensorType, *, index: int, type: TensorType) -> Field:
        return fields.stored(_buffer(real, Role.POOLED, index), real)

    def lower_constant(self, real: TensorType, *, value: np.ndarray) -> Field:
        return fields.stored(_buffer(real, Role.CONSTANT, value.tobytes()), real)

    def lower_size(self, type: TensorType, *, value: Size) -> Field:
        return fields.uniform(scalars.index(value), type)

    def lower_iota(self, type: TensorType, *, length: Size) -> Field:
        return Field(type, lambda point: scalars.index(point[0]), cost=1)

    def lower_gather(self, type: TensorType, *empty: Field) -> Field:
        return _filled(type, 0)

    def lower_anew(self, type: TensorType, x: Field) -> Field:
        if not self.builder.steps or not isinstance(self.builder.steps[-1], SetSizes):
            self.builder.steps.append(SetSizes({}))  # Or fusion would move what follows to where `x` is made.
        return x._replace(origins=frozenset(origin for origin in x.origins if origin[0] != prim.anew.name))

    def lower_read_size(self, op: Op, x: Field) -> None:
        (symbol,), size = _defined(op), x.at(())
        negative = scalars.node(prim.lt, DType.bool, (size, scalars.index(0)))
        self.builder.steps.append(
            Fail(negative, [size], CheckError.SHAPE, "a size must be at least 0, not {}", op.location)
        )
        self.builder.steps.append(SetSizes({symbol: size}, _origins(op, x)))

    def lower_fail_if(self, op: Op, failed: Field, *culprits: Field) -> None:
        error, numbers = CheckError(op.attrs["error"]), [x.at(()) for x in culprits]
        self.builder.steps.append(
            Fail(failed.at(()), numbers, error, op.attrs["message"], op.location, _origins(op, failed, *culprits))
        )

    def host_call(self, op: Op, operands: Sequence[Field], attrs: dict[str, Any]) -> list[Field]:
        reads, writes = [self.builder.dense(x) for x in operands], [_buffer(value.type) for value in op.results]
        self.builder.steps.append(
            HostCall(attrs, reads, [v.type for v in (*op.inputs, *op.results)], writes, _origins(op))
        )
        return [fields.stored(buffer, _real(value.type)) for buffer, value in zip(writes, op.results, strict=True)]

    def lower_reduce(self, type: TensorType, x: Field, *, mode: str, axes: tuple[int, ...]) -> Field:
        count = product(x.shape[axis] for axis in axes)
        if count == 0:
            return _filled(type, neutral(mode, type.dtype))
        is_stencil = self.is_stencil(x, axes)
        longest = self.tuning.largest_stencil if is_stencil else self.tuning.longest_unrolled
        if self.tuning.coalesces and self.runs_through_memory(x, axes):
            longest = 1
        if isinstance(count, int) and count <= longest and count * x.cost <= self.tuning.largest_expression:
            return fields.unrolled_reduction(type, x, Combine(mode), axes, count)
        last = max(axes, default=0)
        if is_stencil and len(axes) > 1 and not may_exceed(x.shape[last], self.tuning.longest_unrolled):
            rest = TensorType(x.type.dtype, x.shape[:last] + x.shape[last + 1 :])
            x, axes = self.lower_reduce(rest, x, mode=mode, axes=(last,)), tuple(k for k in axes if k != last)
        return self.builder.reduced(type, x, Combine(mode), axes)

    def runs_through_memory(self, x: Field, axes: Sequence[int]) -> bool:
        """Whether one of these axes is the innermost of a large tensor that is read once."""
        if x.is_windowed or estimate(x.type.numel) < self.tuning.smallest_stream * self.tuning.longest_unrolled:
            return False
        counters = provisional_axes(x.shape)
        loads = [node for node in scalars.in_order([x.at(point_of(counters))]) if node.op is Leaf.LOAD]
        whole = [node.offset for node in loads if node.detail.count == x.type.numel]
        return any(stride_of(offset, counters[axis]) == 1 for offset in whole for axis in axes)

    def is_stencil(self, x: Field, axes: Sequence[int]) -> bool:
        """Whether these axes slide over the same memory as others, and a long one that is kept is the innermost."""
        if not x.is_windowed or may_exceed(product(x.shape[k] for k in axes), self.tuning.largest_stencil**2):
            return False
        inner = [axis for axis in self.builder.layout_order(x) if x.shape[axis] != 1][-1:]
        return any(axis not in axes and estimate(x.shape[axis]) >= self.tuning.fewest_channels for axis in inner)

    def lower_contract(self, type: TensorType, x: Field, y: Field, *, batch: int, depth: int) -> Field:
        return _filled(type, 0) if 0 in x.shape else self.builder.contracted(type, x, y, batch, depth)

    def lower_narrow_contract(self, type: TensorType, *factors: Field, batch: int, depth: int, dtype: DType) -> Field:
        x, y = (z._replace(origins=renamed(z.origins, narrow_contract.name, prim.contract.name)) for z in factors)
        return self.lower_contract(type, x, y, batch=batch, depth=depth)

    def lower_row_major(self, type: TensorType, x: Field) -> Field:
        x = x._replace(origins=renamed(x.origins, in_row_major.name, Duty.PACK))
        return fields.stored(self.builder.dense(x), type)

    def lower_pad(
        self, type: TensorType, x: Field, fill: Field, *, starts: Shape, shape: Shape, steps: Sequence[int]
    ) -> Field:
        order = list(range(type.rank)) if self.must_be_dense else self.builder.layout_order(x)
        whole = [axis for axis in order[1:] if x.shape[axis] == shape[axis]]
        if self.feeds_windows and estimate(product(shape[axis] for axis in whole)) >= self.tuning.fewest_channels:
            order = [axis for axis in order if axis not in whole] + whole  # A row of a window is then one run.
        buffer, strides = self.builder.assembled(type, order)
        inner = [axis for axis in order if shape[axis] != 1][-1:]
        cuts_rows = any(x.shape[axis] != shape[axis] for axis in inner)
        if self.tuning.coalesces and cuts_rows and set(steps) == {1} and all(is_below(0, size) for size in x.shape):
            self.builder.write(fields.padded(type, x, fill, starts), buffer, lambda point: linear(point, strides))
            return fields.stored(buffer, type, strides)
        for part, offset, spacing in _padding(x.shape, starts, shape, steps, strides, self.tuning):
            filling = fields.view(prim.broadcast, TensorType(type.dtype, part), fill, {"shape": part})
            self.builder.write(filling, buffer, lambda point, at=offset, by=spacing: at + linear(point, by))  # type: ignore[misc]
        self.builder.write(x, buffer, lambda point: linear(fields.lattice_point(point, starts, steps), strides))
        return fields.stored(buffer, type, strides)

    def lower_concat(self, type: TensorType, *parts: Field, axis: int) -> Field:
        largest = max(parts, key=lambda part: estimate(part.type.numel) * bool(part.streams))
        buffer, strides = self.builder.assembled(type, self.builder.layout_order(largest))
        for part, start in zip(parts, partial_sums([part.shape[axis] for part in parts]), strict=True):
            self.builder.write(part, buffer, lambda point, at=start: linear(point, strides) + at * strides[axis])  # type: ignore[misc]
        return fields.stored(buffer, type, strides)

    def lower_scatter(self, type: TensorType, x: Field, updates: Field, *indices: Field, mode: str) -> Field:
        if 0 in updates.shape:
            return x
        return scattered(self.builder, x, updates, indices, None if mode == "set" else Combine(mode))

    def extern_call(self, op: Op, inputs: list[Field]) -> list[Field]:
        def whole(buffer: Buffer, type: TensorType) -> Strided:
            return Strided(buffer, type, 0, row_major(type.shape))

        def operand(position: int, type: TensorType, x: Field) -> Strided | Computed:
            if isinstance(op.kind, Routine) and position in op.kind.computed:
                return self.builder.computed(x)
            is_dense = type.dtype.is_complex or (isinstance(op.kind, Routine) and position in op.kind.dense)
            return whole(self.builder.dense(x), type) if is_dense else self.builder.strided(x)

        operands = [operand(k, op.inputs[k].type, x) for k, x in enumerate(inputs)]
        outputs = [whole(self.builder.tensor(_real(v.type)), v.type) for v in op.results]
        inside = [x for x, given in zip(inputs, operands, strict=True) if isinstance(given, Computed)]
        views = {origin for x in inputs for origin in x.origins if origin[0] is Duty.VIEW}
        self.builder.steps.append(
            ExternCall(op.kind, op.attrs, operands, outputs, op.location, _origins(op, *inside) | views)
        )
        return [fields.stored(output.buffer, _real(output.type)) for output in outputs]

    def deliver(
        self, results: Sequence[Field], targets: Sequence[Buffer], sizes: dict[Symbol, Size] | None = None
    ) -> None:
        """Assign all results at once. Most of these copies are later found to be needless."""
        sources, assigned = [self.builder.dense(result) for result in results], set(targets)
        for position, (source, target) in enumerate(zip(sources, targets, strict=True)):
            if source in assigned and source is not target:
                sources[position] = self.builder.temporary(source.dtype, source.count)
                self.builder.steps.append(Copy(sources[position], source))
        if sizes:
            self.builder.steps.append(SetSizes({symbol: scalars.index(size) for symbol, size in sizes.items()}))
        self.builder.steps += [Copy(t, s) for s, t in zip(sources, targets, strict=True) if s is not t]

    def branch(self, op: Op, inputs: list[Field]) -> list[Field]:
        targets, bodies = [_buffer(result.type) for result in op.results], []
        for block in op.blocks:
            inner = _BlockLowering(Builder(self.builder.target), self.states)
            results = inner.run(block, inputs[1:], block.results)
            inner.deliver(results, targets, _sizes_taken(op, [x.shape for x in results]))
            bodies.append(inner.builder.steps)
        self.builder.steps.append(Control(Form.BRANCH, bodies, inputs[0].at(()), _origins(op, inputs[0])))
        return [fields.stored(buffer, _real(result.type)) for buffer, result in zip(targets, op.results, strict=True)]

    def loop(self, op: Op, inputs: list[Field]) -> list[Field]:
        test, appended = op.blocks[0], appended_carries(op)
        types = [_real(result.type) for result in op.results]
        targets = [appended[k].buffer if k in appended else _buffer(x.type) for k, x in enumerate(op.results)]
        first = [x._replace(origins=x.origins or frozenset([(Duty.VIEW, op.location)])) for x in inputs[: len(targets)]]
        rooms = {carry.room: inputs[k].shape[0] for k, carry in appended.items()}
        self.deliver(first, targets, _sizes_taken(op, [x.shape for x in inputs]) | rooms)
        carries, builder = list(map(fields.stored, targets, types)), Builder(self.builder.target)
        inner, arguments = _BlockLowering(builder, self.states), carries + inputs[len(targets) :]
        (condition,) = inner.run(test, arguments, test.results)
        builder.steps.append(Leave(condition.at(()), condition.origins))
        inner.step(op, arguments, targets, appended)
        self.builder.steps.append(Control(Form.LOOP, [builder.steps], None, _origins(op)))
        for k in appended:  # Without its spare room, so that it can be handed on.
            self.builder.steps.append(Copy(exact := _buffer(types[k]), targets[k]))
            carries[k] = fields.stored(exact, types[k])
        return carries

    def step(self, op: Op, arguments: list[Field], targets: list[Buffer], appended: dict[int, Appended]) -> None:
        body, whole = op.blocks[1], [k for k in range(len(targets)) if k not in appended]
        concats = [carry.concat for carry in appended.values()]
        outputs = [body.results[k] for k in whole] + [part for concat in concats for part in concat.inputs[1:]]
        rest = excerpt([inner for inner in body.ops if inner not in concats], outputs)
        rest.params, sizes = body.params, _sizes_taken(op, [_real(result.type).shape for result in body.results])
        results, new_rows = self.run(rest, arguments, outputs), []
        parts = iter(results[len(whole) :])
        for carry in appended.values():
            new_rows.append(
                carry.gather_new_rows(self.builder, [_joined(carry, next(parts)) for _ in carry.concat.inputs[1:]])
            )
            sizes[carry.kept] = carry.concat.inputs[0].type.shape[0]
        self.deliver(results[: len(whole)], [targets[k] for k in whole], sizes)
        for carry, new in zip(appended.values(), new_rows, strict=True):
            carry.append(self.builder, new, _origins(carry.concat))


def _joined(carry: Appended, part: Field) -> Field:
    return part._replace(origins=_origins(carry.concat, part))


def _filled(type: TensorType, number: float) -> Field:
    return fields.uniform(scalars.constant(number, type.dtype), type)


def _padding(
    inner: Shape, starts: Shape, outer: Shape, steps: Sequence[int], strides: Shape, tuning: Tuning
) -> Iterator[tuple[Shape, Size, Shape]]:
    """The shape, offset and strides of each part to fill: the borders, or everything if they are most of it."""
    if set(steps) != {1} or estimate(product(inner)) < max(estimate(product(outer)) // 3, tuning.smallest_bordered):
        yield (product(outer),), 0, (1,)
        return
    for axis, (size, start, whole) in enumerate(zip(inner, starts, outer, strict=True)):
        end, rest = start + size, outer[axis + 1 :]
        if start == whole - end:
            yield (2, *outer[:axis], start, *rest), 0, (end * strides[axis], *strides)
        else:
            yield (*outer[:axis], start, *rest), 0, strides
            yield (*outer[:axis], whole - end, *rest), end * strides[axis], strides


def _defined(op: Op) -> list[Symbol]:
    return [symbol for symbol in map(as_symbol, op.attrs.get("defines", ())) if symbol is not None]


def _sizes_taken(op: Op, shapes: Sequence[Shape]) -> dict[Symbol, Size]:
    """The values that the symbols in the op's result types get from tensors of these shapes."""
    pairs = [
        pair
        for result, shape in zip(op.results, shapes, strict=False)
        for pair in zip(result.type.shape, shape, strict=False)
    ]
    return {symbol: next(size for declared, size in pairs if declared == symbol.size) for symbol in _defined(op)}
