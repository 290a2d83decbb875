"""Products and gathers that read codes in place of their floats. Each gives None if it cannot."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.nodes import Op
from graphc.graph.sizes import ceil_div, product
from graphc.ops.codes import (
    Axes,
    integer_contract,
    signed,
)
from graphc.passes.program.coded import (
    Coded,
    bytes_behind,
    coded,
    gathered,
    is_stored,
    maker,
    operands_of,
    settled,
)
from graphc.routines.block_weights import block_dequantize, block_matmul
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor

_DEEPEST = 2**15  # So many products of steps up to 255 have a sum that fits in int32.


def coded_rows(table: Tensor, indices: Sequence[Tensor]) -> Tensor | None:
    """A `gather` that decodes only the rows that it picks."""
    if source := coded(table):
        return gathered(source, indices).floats(table.dtype)
    op = _blocks_behind(table, turned=False)
    if op is None or len(indices) != 1:
        return None
    rows = apply(op.kind, *(core.gather(x, *indices) if x.ndim else x for x in operands_of(op)), **op.attrs)
    return core.cast(core.slice_axis(rows, rows.ndim - 1, 0, table.sizes[1]), table.dtype)


def _blocks_behind(x: Tensor, turned: bool) -> Op | None:
    """The `block_dequantize` of a matrix whose rows `x` has, or if `turned` whose columns, without their padding."""
    op = maker(x)
    if op is None or x.ndim != 2 or not x.dtype.is_float:
        return None
    if op.kind is block_dequantize:
        return None if turned else op
    if op.kind is prim.slice_:
        (source,), (rows, columns) = operands_of(op), x.sizes
        blocks = None if turned else _blocks_behind(source, turned)
        is_whole = op.attrs["starts"] == (0, 0) and op.attrs["steps"] == (1, 1) and rows == source.sizes[0]
        if blocks is None or not is_whole:
            return None
        count = blocks.inputs[0].type.shape[1]
        return blocks if ceil_div(columns, blocks.results[0].type.shape[1] // count) == count else None
    if op.kind in (prim.cast, prim.transpose):
        return _blocks_behind(Tensor(op.inputs[0]), turned ^ (op.attrs.get("perm") == (1, 0)))
    return None


def coded_product(x: Tensor, y: Tensor, *, batch: int, depth: int) -> Tensor | None:
    """A `contract` of integers, or else one whose right operand stays narrow."""
    if (batch, depth) == (0, 1) and (blocks := _blocks_behind(y, turned=True)):
        return block_matmul(x, *operands_of(blocks), **blocks.attrs, rounds_x=False)
    axes = Axes.of(x, y, batch, depth)
    left, right = _factor(x, axes.left_depth), _factor(y, axes.right_depth)
    length = product(y.sizes[batch : batch + depth])
    if left and right and isinstance(length, int) and length <= _DEEPEST:
        sums = integer_contract(left.codes, right.codes, left.zero, right.zero, batch, depth)
        return Coded(sums, axes.from_left(left.scale) * axes.from_right(right.scale)).floats(x.dtype)
    if right:
        return _times_codes(x, right, axes)
    if left and is_stored(left.codes):  # A weight stays narrow only on the right.
        turned = coded_product(*_swapped(x, y, axes), batch=batch, depth=depth)
        return None if turned is None else _last(turned, range(batch, batch + axes.columns))
    # A scale for each summed row, as in the gradient of a product's input, goes to the other operand.
    rows = bytes_behind(y) if y.ndim == 2 and (batch, depth) == (0, 1) else None
    if rows and rows.zero is None and not rows.varies([1]):
        scaled = widen(x) * core.reshape(rows.scale, [rows.scale.count])
        return core.cast(core.contract(scaled, core.cast(rows.codes, scaled.dtype), 0, 1), x.dtype)
    return None


def _factor(x: Tensor, summed: range) -> Coded | None:
    """The 8-bit codes of an operand, if its parameters can be taken out of the sum."""
    found = bytes_behind(x)
    if found is None or found.varies(summed):
        return None
    return found if found.zero is None else found._replace(zero=settled(found.zero))


def _times_codes(x: Tensor, y: Coded, axes: Axes) -> Tensor:
    (codes, zero), wide = signed(y.codes, y.zero), widen(x)
    sums = core.contract(wide, core.cast(codes, wide.dtype), axes.batch, axes.depth)
    if zero is not None:
        totals = core.reduce(wide, "add", axes.left_depth, keepdim=True)
        sums = sums - axes.from_left(totals) * axes.from_right(core.cast(zero, wide.dtype))
    return core.cast(sums * axes.from_right(y.scale), x.dtype)


def _last(x: Tensor, axes: range) -> Tensor:
    return core.move_axes(x, axes, range(x.ndim - len(axes), x.ndim))


def _swapped(x: Tensor, y: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The operands of the transposed product."""
    return _last(y, axes.right_depth), _last(x, range(axes.batch, axes.batch + axes.rows))
