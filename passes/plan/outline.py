"""Recognising kernels that need the same code, before it is written."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from graphc.graph.sizes import Atom, Size, from_terms, substitute, symbol, symbols_of, terms_of
from graphc.passes.plan.scalars import Buffer, Leaf, Lookup, Role, Scalar, in_order, is_plain_number
from graphc.passes.plan.steps import TASK, Access, Axis, Computed, ExternCall, Kernel, Nest, Strided


class Outline(NamedTuple):
    shape: Hashable  # All that a kernel's code depends on.
    parts: list[Hashable]  # The buffers and numbers that it leaves open, in order of appearance.
    origins: dict[Buffer, Size]  # The element of each buffer from which `shape` counts its offsets.


def outline_of(step: Kernel | ExternCall) -> Outline:
    if isinstance(step, ExternCall):
        tensors = [*step.inputs, *step.outputs]
        tracer = _Tracer({x.buffer.root for x in tensors if isinstance(x, Strided)})
        operands = tuple(
            (tracer.buffer(x.buffer), *x[1:]) if isinstance(x, Strided) else tracer.computed(x) for x in tensors
        )
        return Outline((step.kind, repr(step.attrs), operands), list(tracer.parts), tracer.origins)
    if step.outline is None:
        step.outline = _kernel_outline(step)
    return step.outline


def _kernel_outline(step: Kernel) -> Outline:
    sums = (store.buffer.root for nest in step.nests for store in nest.stores if store.combine and not nest.scatters)
    tracer = _Tracer({*step.local, *sums})
    nests = tuple(map(tracer.nest, step.nests))
    shape = (step.rows, step.chunk, step.tasks, nests, frozenset(map(tracer.buffer, step.local)))
    return Outline(shape, list(tracer.parts), tracer.origins)


def _fixed_part(offset: Size) -> Size:
    """The terms that are the same at every point of a kernel."""

    def varies(atom: Atom) -> bool:
        return any(isinstance(symbol, Axis | Lookup) or symbol is TASK for symbol in atom.symbols)

    return from_terms({factors: c for factors, c in terms_of(offset).items() if not any(map(varies, factors))})


class _Tracer:
    def __init__(self, whole: set[Buffer]) -> None:
        self.whole = whole  # The buffers that the code also reaches from their start, to fill them or to place them.
        self.parts: dict[Hashable, int] = {}
        self.nodes: dict[Scalar, int] = {}
        self.origins: dict[Buffer, Size] = {}

    def part(self, item: Hashable) -> int:
        return self.parts.setdefault(item, len(self.parts))

    def buffer(self, buffer: Buffer) -> Hashable:
        root = buffer.root
        return self.part(root), buffer.dtype, buffer.count, root.source if root.role is Role.CONSTANT else None

    def access(self, buffer: Buffer, offset: Size) -> Hashable:
        """Offsets count from the first access, so that the steps of an unrolled loop look alike."""
        root = buffer.root
        if root not in self.origins:
            self.origins[root] = 0 if root in self.whole or root.role is Role.CONSTANT else _fixed_part(offset)
        return self.buffer(buffer), self.offset(offset - self.origins[root])

    def offset(self, offset: Size) -> Hashable:
        lookups = [found for found in symbols_of(offset) if isinstance(found, Lookup)]
        if not lookups:
            return offset
        names: dict[Atom, Size] = {lookup: symbol(f"node {self.nodes[lookup.index]}") for lookup in lookups}
        return substitute(offset, names), frozenset((names[lookup], lookup.extent) for lookup in lookups)

    def node(self, node: Scalar) -> Hashable:
        if node.op is Leaf.CONSTANT:
            return None  # Its users tell whether its value matters.
        detail = self.access(node.detail, node.offset) if node.op is Leaf.LOAD else self.offset(node.offset)
        args = tuple(("number", self.part(arg)) if is_plain_number(node, arg) else self.use(arg) for arg in node.args)
        return node.op, node.dtype, detail, args

    def use(self, node: Scalar) -> Hashable:
        return (node.dtype, repr(node.detail)) if node.op is Leaf.CONSTANT else self.nodes[node]

    def computed(self, operand: Computed) -> Hashable:
        self.nodes = {node: position for position, node in enumerate(in_order([operand.value]))}
        return operand.type, tuple(map(self.node, self.nodes)), self.use(operand.value)

    def nest(self, nest: Nest) -> Hashable:
        self.nodes = {node: position for position, node in enumerate(nest.nodes)}
        stores = tuple((self.access(s.buffer, s.offset), self.use(s.value), s.combine) for s in nest.stores)
        matmul = nest.matmul and tuple(
            self.access(*field) if isinstance(field, Access) else field for field in vars(nest.matmul).values()
        )
        return nest.axes, tuple(map(self.node, nest.nodes)), stores, matmul, nest.scatters, nest.padded_from
