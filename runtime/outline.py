"""Recognising kernels that need the same code, before it is written."""

from __future__ import annotations

from collections.abc import Hashable

from graphc.ir.sizes import Atom, Size, substitute, symbol, symbols_of
from graphc.passes.fusion.plan import Access, Kernel, Nest, Opaque
from graphc.passes.fusion.scalars import Buffer, Lookup, Scalar
from graphc.runtime.evaluator import is_plain_number


def outline(step: Kernel | Opaque) -> tuple[Hashable, list[Hashable]]:
    """All that a kernel's code depends on, and the buffers and numbers that it leaves open, in order of appearance."""
    tracer = _Tracer()
    if isinstance(step, Opaque):
        operands = tuple((tracer.buffer(tensor.buffer), *tensor[1:]) for tensor in (*step.inputs, *step.outputs))
        return (step.kind, repr(step.attrs), operands), list(tracer.parts)
    nests = tuple(map(tracer.nest, step.nests))
    return (step.rows, step.chunk, step.tasks, nests, frozenset(map(tracer.buffer, step.local))), list(tracer.parts)


class _Tracer:
    def __init__(self) -> None:
        self.parts: dict[Hashable, int] = {}
        self.nodes: dict[Scalar, int] = {}

    def part(self, item: Hashable) -> int:
        return self.parts.setdefault(item, len(self.parts))

    def buffer(self, buffer: Buffer) -> Hashable:
        root = buffer.root
        return self.part(root), buffer.dtype, buffer.count, root.source if root.role == "constant" else None

    def offset(self, offset: Size) -> Hashable:
        lookups = [found for found in symbols_of(offset) if isinstance(found, Lookup)]
        if not lookups:
            return offset
        names: dict[Atom, Size] = {lookup: symbol(f"node {self.nodes[lookup.index]}") for lookup in lookups}
        return substitute(offset, names), frozenset((names[lookup], lookup.extent) for lookup in lookups)

    def node(self, node: Scalar) -> Hashable:
        if node.op == "constant":
            return None  # Its users tell whether its value matters.
        detail = self.buffer(node.detail) if node.op == "load" else None
        args = tuple(("number", self.part(arg)) if is_plain_number(node, arg) else self.use(arg) for arg in node.args)
        return node.op, node.dtype, detail, self.offset(node.offset), args

    def use(self, node: Scalar) -> Hashable:
        return (node.dtype, repr(node.detail)) if node.op == "constant" else self.nodes[node]

    def nest(self, nest: Nest) -> Hashable:
        self.nodes = {node: position for position, node in enumerate(nest.nodes)}
        stores = tuple(
            (self.buffer(s.buffer), self.offset(s.offset), self.use(s.value), s.combine) for s in nest.stores
        )
        product = nest.product and tuple(
            (self.buffer(field.buffer), field.offset) if isinstance(field, Access) else field for field in nest.product
        )
        return nest.axes, tuple(map(self.node, nest.nodes)), stores, product, nest.scatters, nest.filled_lanes
