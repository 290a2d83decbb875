"""Finding a Program's weights: the operands of its products, convolutions and lookups that no run changes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from graphc.framework.program import Program
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.liveness import is_effectful, used_symbols
from graphc.graph.nodes import Block, Literal, Op, Value
from graphc.passes.program.rules import rewrite_ops
from graphc.tracing import core
from graphc.tracing.bind import on_numpy
from graphc.tracing.composite import Composite
from graphc.tracing.replay import replay, replay_op
from graphc.tracing.tensor import Tensor

_CONVOLUTIONS = ("conv", "conv_transpose")


class Use(NamedTuple):
    """An op's use of a weight. Uses that differ only in `operand` can share their codes."""

    weight: Value  # The operand, from before any casts and transpositions of a matrix.
    summed: tuple[int, ...]  # The axes of `weight` that one result is a sum over, or that one row spans.
    operand: int


class Weights:
    def __init__(self, program: Program, is_chosen: Callable[[Value], bool]) -> None:
        self.program, self._is_chosen = program, is_chosen
        self.sources: dict[Value, tuple[Value, ...]] = {}  # For each fixed Value, the stored ones that it is made of.
        self.uses: dict[Op, Use] = {}
        self.hiding: set[Op] = set()  # The composites that have uses inside them.
        self._outer: dict[Value, Value] = {}
        program.name_values()
        self._search(program.block)

    @classmethod
    def laid_open(cls, program: Program, is_chosen: Callable[[Value], bool]) -> Weights:
        """Those of a copy in which the composites that use weights, such as `matmul` and `einsum`, are expanded."""
        weights = cls(program, is_chosen)
        while weights.hiding:
            weights = cls(rewrite_ops(weights.program, weights._expanded), is_chosen)
        return weights

    def _expanded(self, op: Op, inputs: list[Tensor]) -> list[Tensor] | None:
        return replay(_body(op), inputs) if op in self.hiding else None

    def _search(self, block: Block, within: Op | None = None) -> None:
        for op in block.ops:
            for inner in prim.blocks_run_by(op):
                self._enter(inner, prim.captured(op, inner), within)
            if self._is_fixed(op):
                sources = tuple(dict.fromkeys(source for x in op.inputs for source in self.sources.get(x, ())))
                self.sources |= {y: (y,) if self._is_stored(op) else sources for y in op.results if not _is_codes(y)}
            elif op.kind in (prim.contract, prim.gather) or op.kind.name in _CONVOLUTIONS:
                if (use := self._use(op)) and within:
                    self.hiding.add(within)
                elif use:
                    self.uses[op] = use
            elif isinstance(op.kind, Composite) and any(self.sources.get(x) for x in op.inputs):
                # Equal ops share one body, and what is noted of it holds for this op alone.
                body = edit.copy_block(_body(op), Block(), {})
                self._enter(body, dict(zip(body.params, op.inputs, strict=True)), within or op)

    def _enter(self, block: Block, operands: Mapping[Value, Value], within: Op | None) -> None:
        self._outer |= operands
        self.sources |= {param: self.sources.get(x, ()) for param, x in operands.items() if self._is_known(x)}
        self._search(block, within)

    def _is_known(self, value: Value) -> bool:
        return value in self.sources or isinstance(value, Literal)

    def _is_fixed(self, op: Op) -> bool:
        if op.kind is prim.state:
            return op.attrs["name"] not in self.program.updates and op.attrs["name"] not in self.program.supplied
        is_plain = not (op.kind is prim.data or op.blocks or is_effectful(op))
        return is_plain and all(map(self._is_known, op.inputs)) and not used_symbols(op)

    def _is_stored(self, op: Op) -> bool:
        is_parameter = op.kind is prim.state and self.program.variables[op.attrs["name"]].is_parameter
        return (is_parameter or op.kind is prim.constant) and op.results[0].type.dtype.is_float

    def _use(self, op: Op) -> Use | None:
        operand = 0 if op.kind is prim.gather or (op.kind is prim.contract and self._is_known(op.inputs[0])) else 1
        weight = op.inputs[operand]
        if not self._is_weight(weight):
            return None
        rank = weight.type.rank
        if op.kind is prim.contract:
            first = op.attrs["batch"] if operand else rank - op.attrs["depth"]
            summed = tuple(range(first, first + op.attrs["depth"]))
        else:
            summed = (0, *range(2, rank)) if op.kind.name == "conv_transpose" else tuple(range(1, rank))
        if op.kind is prim.gather:  # A constant table, as of sines, is no embedding.
            is_learned = any(x.producer and x.producer.kind is prim.state for x in self.sources[weight])
            if (rank, len(op.inputs)) != (2, 2) or not is_learned:
                return None
        return Use(*self._origin(weight, summed), operand) if 0 < len(summed) < rank else None

    def stored(self, value: Value) -> list[Value]:
        """The parameters and constants, other than vectors, that a Value is made of if it is fixed."""
        return [source for source in self.sources.get(value, ()) if source.type.rank > 1]

    def _is_weight(self, value: Value) -> bool:
        stored = self.stored(value)
        if not (stored and value.type.dtype.is_float and 0 < _count(value) <= sum(map(_count, stored))):
            return False  # What is larger than its sources, like a broadcast, is cheapest as it is.
        return all([self._is_chosen(source) for source in stored])  # noqa: C419 (Each is to be asked.)

    def _origin(self, value: Value, summed: tuple[int, ...]) -> tuple[Value, tuple[int, ...]]:
        while True:
            op = value.producer
            if op is None:
                value = self._outer[value]
            elif op.kind is prim.transpose and op.attrs["perm"] == (1, 0):
                value, summed = op.inputs[0], tuple(1 - axis for axis in summed)
            elif op.kind in (prim.identity, prim.detach, prim.cast) and op.inputs[0].type.dtype.is_float:
                value = op.inputs[0]
            else:
                return value, summed

    def array(self, value: Value) -> Array:
        """What a fixed Value holds."""
        known: dict[Value, Tensor] = {}

        def computed(value: Value) -> Tensor:
            if isinstance(value, Literal):
                return core.constant(value.array)
            if (op := value.producer) is None:
                return computed(self._outer[value])
            if op.kind is prim.state:
                return Tensor(self.program.variables[op.attrs["name"]].value)
            if value not in known:
                known.update(zip(op.results, replay_op(op, list(map(computed, op.inputs)), {}), strict=True))
            return known[value]

        with on_numpy():
            return computed(value).host_array

    def drop_unused(self, program: Program) -> None:
        """Take from a rewritten Program the fixed Values that had a use here and have none there."""
        used = {x.identity for op in self.program.block.walk() for x in op.inputs if x in self.sources}
        _prune(program.block, {x.identity for x in self.sources}, used, set(program.updates.values()))
        read = {op.attrs["name"] for op in program.block.ops if op.kind is prim.state}
        program.variables = {name: x for name, x in program.variables.items() if name in read | program.updates.keys()}


def _prune(block: Block, fixed: set[int], used: set[int], needed: set[Value]) -> None:
    needed.update(block.results)
    kept = set()
    for op in reversed(block.ops):
        identities = {value.identity for value in op.results}
        if not (identities <= fixed and identities & used and needed.isdisjoint(op.results)):
            for inner in op.blocks:
                _prune(inner, fixed, used, needed)
            if op.blocks:
                edit.keep_captures(op, needed)
            kept.add(op)
            needed.update(op.inputs)
    edit.keep_only(block, kept)


def _body(op: Op) -> Block:
    assert isinstance(op.kind, Composite)
    return op.kind.body([x.type for x in op.inputs], op.attrs)


def _is_codes(value: Value) -> bool:
    """What is computed from bytes is quantized already."""
    return value.type.dtype in (DType.int8, DType.uint8)


def _count(value: Value) -> int:
    return count if isinstance(count := value.type.numel, int) else 0
