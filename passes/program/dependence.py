"""Which inputs the gradient of each result reaches, as a tape would have it: only along the way that a run takes.

A set of inputs is a mask of bits. Where that depends on a branch or on a loop's length, the graph computes the mask.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, Op, Value
from graphc.graph.types import TensorType
from graphc.tracing.composite import VJP, Composite
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.transforms.recomputation import recomputed

_WORD = np.dtype("<u8")


class Mask(NamedTuple):
    """The union of what is `known` in advance and of what a run finds."""

    known: int = 0
    computed: Value | None = None


_NOTHING = Mask()


def as_bits(words: Array) -> int:
    """What a computed mask is in a run."""
    return int.from_bytes(words.astype(_WORD, copy=False).tobytes(), "little")


def dependence(graph: Graph, sources: Sequence[Sequence[Value]]) -> list[Mask]:
    """The mask of each result, in which bit `i` is for source `i`. The graph gets the ops that compute them."""
    seeds = {value: Mask(1 << bit) for bit, readings in enumerate(sources) for value in readings}
    type = TensorType(DType.uint64, (-(-len(sources) // 64),))
    with using(grad_enabled=False, group=0):
        masks = _Tracker(Frame(graph, graph.block), type).run(seeds)
    graph.reindex()
    return masks


def _carriers(op: Op, index: int) -> Sequence[Value]:
    """The operands that the gradient of a result goes to."""
    dtype, types = op.results[index].type.dtype, [value.type for value in op.inputs]
    if dtype is DType.bool or not op.kind.passes_gradient(types, op.attrs, index):
        return ()
    if op.kind in (prim.check, recomputed):
        operands = op.inputs[:1]
    elif op.kind is prim.assign:
        operands = op.inputs[1:]
    elif op.kind is prim.custom_gradient:
        operands = op.inputs[len(op.results) :][: len(op.blocks[0].results)]
    elif isinstance(op.kind, Composite) and op.kind not in VJP:
        bits = _through(op.kind.body(types, op.attrs))[index]
        operands = [value for position, value in enumerate(op.inputs) if bits >> position & 1]
    else:
        operands = op.inputs
    return [value for value in operands if dtype.is_inexact or not value.type.dtype.is_inexact]


def _is_stopped(value: Value) -> bool:
    return value.stop_gradient and value.has_own_stop


@functools.lru_cache(maxsize=512)
def _through(body: Block) -> list[int]:
    """For each result of a composite, the parameters that it may depend on."""
    bits = {param: 1 << position for position, param in enumerate(body.params)}
    for op in body.ops:
        for index, result in enumerate(op.results):
            if not _is_stopped(result):
                bits[result] = functools.reduce(operator.or_, (bits.get(v, 0) for v in _carriers(op, index)), 0)
    return [bits.get(value, 0) for value in body.results]


class _Tracker:
    """Follows the masks through one Block."""

    def __init__(self, frame: Frame, type: TensorType) -> None:
        self.frame, self.type = frame, type

    def run(self, given: dict[Value, Mask]) -> list[Mask]:
        block, masks = self.frame.block, dict(given)
        for op in edit.take_ops(block):
            operands, results = [masks.get(value, _NOTHING) for value in op.inputs], list(op.results)
            found = [_NOTHING] * len(results)
            if results and any(mask != _NOTHING for mask in operands):
                with using(location=op.location):
                    if op.kind is prim.cond:
                        found = self.branch(op, operands)
                    elif op.kind in (prim.while_, prim.scan):
                        found = self.loop(op, operands)
                    else:
                        carriers = [_carriers(op, index) for index in range(len(results))]
                        found = [self.union(masks.get(value, _NOTHING) for value in group) for group in carriers]
            edit.put_back(block, op)
            for result, mask in zip(results, found, strict=True):
                masks.setdefault(result, _NOTHING if _is_stopped(result) else mask)
        return [masks.get(value, _NOTHING) for value in block.results]

    def union(self, masks: Iterable[Mask]) -> Mask:
        known, computed = 0, None
        for mask in masks:
            known |= mask.known
            if computed is None or mask.computed in (None, computed):
                computed = computed or mask.computed
            elif mask.computed is not None:
                (computed,) = self.frame.emit(prim.or_, [computed, mask.computed], {})
        return Mask(known, computed)

    def value(self, mask: Mask) -> Value:
        if mask.computed is not None and not mask.known:
            return mask.computed
        words = np.frombuffer(mask.known.to_bytes(8 * int(self.type.shape[0]), "little"), _WORD).astype(np.uint64)  # type: ignore[arg-type]
        (known,) = self.frame.emit(prim.constant, (), {"value": words})
        return known if mask.computed is None else self.frame.emit(prim.or_, [known, mask.computed], {})[0]

    def inner(self, block: Block) -> _Tracker:
        return _Tracker(Frame(self.frame.program, block), self.type)

    def entering(self, op: Op, masks: Sequence[Mask]) -> list[list[Mask]]:
        """The masks as each of the op's Blocks sees them."""
        params: dict[Value | None, Sequence[Value | None]] = {None: [None] * len(op.blocks)}
        for _, computed in masks:
            if computed is not None and computed not in params:
                edit.add_capture(op, computed)
                params[computed] = [block.params[-1] for block in op.blocks]
        return [[Mask(known, params[computed][k]) for known, computed in masks] for k in range(len(op.blocks))]

    def branch(self, op: Op, operands: list[Mask]) -> list[Mask]:
        sides, entering = [self.inner(block) for block in op.blocks], self.entering(op, operands[1:])
        given = [dict(zip(block.params, masks, strict=False)) for block, masks in zip(op.blocks, entering, strict=True)]
        found = []
        for a, b in zip(*(side.run(masks) for side, masks in zip(sides, given, strict=True)), strict=True):
            if a == b and a.computed is None:
                found.append(a)
                continue
            for side, mask in zip(sides, (a, b), strict=True):
                side.frame.block.results.append(side.value(mask))
            found.append(Mask(0, edit.add_result(op, self.type, len(op.results))))
        return found

    def loop(self, op: Op, operands: list[Mask]) -> list[Mask]:
        """Each result gets a carry for its mask. That of a stack gathers the masks of its rows."""
        body, count = op.blocks[-1], op.attrs.get("carries", len(op.results))
        inner = self.inner(body)
        given = dict(zip(body.params[count:], self.entering(op, operands[count:])[-1], strict=False))
        found, carried = [_NOTHING] * len(op.results), {}
        for index, result in enumerate(list(op.results)):
            first = operands[index] if index < count else _NOTHING
            if result.type.dtype.is_inexact or first != _NOTHING:
                params, last = edit.add_carry(op, self.value(first))
                found[index], carried[index] = Mask(0, last), params[-1]
        given |= {body.params[index]: Mask(0, param) for index, param in carried.items() if index < count}
        stepped = inner.run(given)
        body.results[count:count] = [
            inner.value(stepped[index] if index < count else inner.union([stepped[index], Mask(0, param)]))
            for index, param in carried.items()
        ]
        if op.kind is prim.scan:  # Its gradient looks for the stack of every carry, though it reads none of these.
            body.results += carried.values()
            stack = TensorType(self.type.dtype, (op.attrs["length"], *self.type.shape))
            for _ in carried:
                edit.add_result(op, stack, len(op.results))
        return found
