"""A loop's carry that keeps its first rows and gets new ones after them. A step then costs those, and not all.

Its buffer has room for more rows than it holds, and doubles when that runs out.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import Op, Value
from graphc.graph.sizes import Size, Symbol, as_symbol, partial_sums, product, symbol
from graphc.graph.types import TensorType
from graphc.passes.lowering import fields
from graphc.passes.lowering.builder import Builder
from graphc.passes.lowering.fields import Field
from graphc.passes.plan import scalars
from graphc.passes.plan.indexing import linear, row_major
from graphc.passes.plan.scalars import Buffer, storage
from graphc.passes.plan.steps import Control, Copy, Form, Origins, SetSizes


def _keeps_first_rows(first: Value, param: Value) -> bool:
    op = first.producer
    if op is None or op.kind is not prim.slice_ or op.inputs[0] is not param:
        return first is param
    is_prefix = set(op.attrs["starts"]) == {0} and set(op.attrs["steps"]) == {1}
    return is_prefix and first.type.shape[1:] == param.type.shape[1:]


def appended_carries(loop: Op) -> dict[int, Appended]:
    """By their positions: those whose next value is a `concat` that nothing else in the step uses."""
    body, defined = loop.blocks[1], loop.attrs.get("defines", ())
    if not defined:
        return {}
    uses = Counter([*body.results, *(value for op in body.ops for value in op.inputs)])
    sizes = Counter(size for result in loop.results for size in result.type.shape)
    return {
        position: Appended(op, param.type)
        for position, (param, result) in enumerate(zip(body.params, body.results, strict=False))
        if (op := result.producer) and op.kind is prim.concat and op.attrs["axis"] == 0 and uses[result] == 1
        if [size for size in param.type.shape if size in defined] == [param.type.shape[0]]
        if sizes[param.type.shape[0]] == 1 and _keeps_first_rows(op.inputs[0], param)
    }


def _beside(size: Size, name: str) -> Symbol:
    made = as_symbol(symbol(f"{size}_{name}"))
    assert made is not None
    return made


class Appended:
    def __init__(self, concat: Op, type: TensorType) -> None:
        self.concat, self.type, self.rows, self.row = concat, type, type.shape[0], product(type.shape[1:])
        self.room, self.kept = _beside(self.rows, "room"), _beside(self.rows, "kept")  # Both count rows.
        self.buffer = Buffer(storage(type.dtype), self.room.size * self.row)

    def gather_new_rows(self, builder: Builder, parts: Sequence[Field]) -> Buffer:
        """Before the sizes change, and the rows that they may read."""
        *starts, total = partial_sums([*(part.type.numel for part in parts), 0])
        new = builder.temporary(self.type.dtype, total)
        for part, start in zip(parts, starts, strict=True):
            builder.write(part, new, lambda point, at=start, shape=part.shape: at + linear(point, row_major(shape)))  # type: ignore[misc]
        return new

    def append(self, builder: Builder, new: Buffer, origins: Origins) -> None:
        """Once `rows` and `kept` have their next values."""
        old, growing = self.kept.size * self.row, Builder(builder.target)
        saved = growing.temporary(self.type.dtype, old)
        growing.steps += [Copy(saved, self.buffer), SetSizes({self.room: scalars.index(2 * self.rows)})]
        self._fill(growing, saved, 0, old, origins)
        is_full = scalars.node(prim.lt, DType.bool, (scalars.index(self.room.size), scalars.index(self.rows)))
        builder.steps.append(Control(Form.BRANCH, [growing.steps, []], is_full, origins))
        self._fill(builder, new, old, self.rows * self.row - old, origins)

    def _fill(self, builder: Builder, source: Buffer, start: Size, count: Size, origins: Origins) -> None:
        elements = fields.stored(source, TensorType(self.type.dtype, (count,)))._replace(origins=origins)
        builder.write(elements, self.buffer, lambda point: start + point[0])
