"""Products of casts of narrow numbers, computed from the narrow numbers.

A Program says what it means with casts. This pass finds them behind views and padding, and leaves them to the kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op, Value
from graphc.graph.sizes import Size, ceil_div, product
from graphc.passes.cpu.contraction import outlasts, shaped
from graphc.passes.cpu.dots import Dot, byte_dot, dot_for
from graphc.passes.cpu.target import as_cpu
from graphc.passes.lowering.directives import in_row_major, narrow_contract
from graphc.passes.lowering.fields import VIEWS
from graphc.passes.lowering.widened import BYTES, narrow_dtype, narrowed
from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.passes.optimize.simplify import merge_common_ops
from graphc.passes.plan.indexing import exact_quotient
from graphc.passes.rewrite import rewrite
from graphc.passes.target import Target
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor


def narrow_products(program: Graph, target: Target) -> Graph:
    found = {op for op in program.block.walk() if op.kind is prim.contract and _is_narrow(op)}

    def rule(op: Op, inputs: Tensors) -> Tensor | None:
        if op not in found:
            return None
        dtype, batch, depth = inputs[0].dtype, op.attrs["batch"], op.attrs["depth"]
        x, y = (core.cast(operand, DType.float32) if dtype.is_half else operand for operand in inputs)
        multiply = functools.partial(_product, target)
        if dtype.is_half or narrow_dtype(op.inputs[1]):
            result = shaped(x, y, batch, depth, outlasts(op.inputs[1], program), as_cpu(target).tuning, multiply)
        else:  # Only the right operand is decoded, so the two change places.
            rows, columns = x.ndim - batch - depth, y.ndim - batch - depth
            x, y, fixed = _turned(y, batch, depth), _turned(x, batch, rows), outlasts(op.inputs[0], program)
            result = _turned(shaped(x, y, batch, depth, fixed, as_cpu(target).tuning, multiply), batch, columns)
        return core.cast(result, dtype)

    return merge_common_ops(remove_dead_code(rewrite(program, rule))) if found else program


def _is_narrow(op: Op) -> bool:
    dtype, (left, right) = op.results[0].type.dtype, map(narrow_dtype, op.inputs)
    if any(value.type.numel == 0 for value in op.inputs):
        return False
    if dtype is DType.int32:
        return bool(left and right)
    return dtype.is_half or bool(right) or (bool(left) and not _is_windowed(op.inputs[0]))


def _turned(x: Tensor, batch: int, count: int) -> Tensor:
    """With the first `count` axes after the batch last."""
    return core.transpose(x, [*range(batch), *range(batch + count, x.ndim), *range(batch, batch + count)])


def _product(target: Target, x: Tensor, y: Tensor, batch: int, depth: int) -> Tensor:
    left, right = narrow_dtype(x.graph_value), narrow_dtype(y.graph_value)
    if right is None:
        return core.contract(x, y, batch, depth)
    y = narrowed(y.graph_value)
    if x.dtype is DType.int32:
        return _integer_product(byte_dot(target), narrowed(x.graph_value), y, batch, depth)
    dot, last = left and dot_for(target, left, right), x.sizes[-1]
    if dot and dot.total is x.dtype and isinstance(last, int) and last % dot.group == 0:
        x = _grouped(narrowed(x.graph_value), x.ndim - 1, last, lambda z: z)
    return narrow_contract(x, y, batch=batch, depth=depth, dtype=DType.float32)


def _shifted(x: Tensor, dtype: DType) -> Tensor:
    """Bytes of the other signedness, 128 more or less."""
    return core.bitcast(core.bitcast(x, DType.uint8) ^ 0x80, dtype)


def _integer_product(dot: Dot, x: Tensor, y: Tensor, batch: int, depth: int) -> Tensor:
    """An operand whose signedness the instruction does not take is shifted, which the other's sums make up for."""
    rows, columns = x.ndim - batch - depth, y.ndim - batch - depth
    if y.dtype is not dot.right:
        sums = core.reduce(core.cast(x, dot.total), "add", range(batch + rows, x.ndim))
        shifted = _integer_product(dot, x, _shifted(y, dot.right), batch, depth)
        return shifted + core.reshape(sums * 128, (*sums.sizes, *[1] * columns))
    is_shifted = dot.left in BYTES and x.dtype is not dot.left
    convert = functools.partial(_shifted if is_shifted else core.cast, dtype=dot.left)
    length = ceil_div(x.sizes[-1], dot.group) * dot.group
    left, right = _grouped(x, x.ndim - 1, length, convert), core.pad_axis(y, batch + depth - 1, 0, length)
    result = narrow_contract(left, right, batch=batch, depth=depth, dtype=dot.total)
    if not is_shifted:
        return result
    sums = core.reduce(core.cast(y, dot.total), "add", range(batch, batch + depth))
    return result + core.insert_axes(sums * (128 if x.dtype is DType.uint8 else -128), range(batch, batch + rows))


def _is_windowed(value: Value) -> bool:
    while value.producer is not None and value.producer.kind in VIEWS:
        if value.producer.kind is prim.window:
            return True
        value = value.producer.inputs[0]
    return False


def _source_axis(op: Op, axis: int, is_padded: bool) -> int | None:
    """The axis of a view's operand that this one of its result runs along, if the view leaves that alone."""
    old, new = op.inputs[0].type.shape, op.results[0].type.shape
    if op.kind is prim.transpose:
        return int(op.attrs["perm"][axis])
    if op.kind is prim.window:
        first = op.attrs["axis"]
        return None if axis in (first, first + 1) else axis - (axis > first)
    if op.kind is prim.reshape:  # The channels of one group are a part of an axis, which cannot be padded.
        matches = (k for k, size in enumerate(old) if size != 1 and product(old[k + 1 :]) == product(new[axis + 1 :]))
        parts = (k for k in matches if exact_quotient(old[k], new[axis]) is not None)
        return next((k for k in parts if old[k] == new[axis] or not is_padded), None)
    return axis if op.kind is prim.slice_ and old[axis] == new[axis] else None


def _grouped(x: Tensor, axis: int, length: Size, convert: Callable[[Tensor], Tensor]) -> Tensor:
    """`convert(x)`, padded with any numbers to `length` along an axis that is innermost in memory.

    For a convolution, that is done to the image and not to its windows, and along with the image's own padding.
    """
    op, is_padded = x.graph_value.producer, length != x.sizes[axis]
    if op is not None and _is_windowed(x.graph_value) and (inner := _source_axis(op, axis, is_padded)) is not None:
        source = Tensor(op.inputs[0])
        source = _grouped(source, inner, length if is_padded else source.sizes[inner], convert)
        shape = {"shape": core.on_axis(op.attrs["shape"], axis, length)} if "shape" in op.attrs else {}
        return apply(op.kind, source, **op.attrs | shape)
    order = [*(k for k in range(x.ndim) if k != axis), axis]
    inside, fill = x, core.scalar(0, x.dtype)
    placing: dict[str, Any] = {"starts": (0,) * x.ndim, "shape": x.sizes, "steps": (1,) * x.ndim}
    if op is not None and op.kind is prim.pad:
        (inside, fill), placing = map(Tensor, op.inputs), op.attrs
    starts, sizes, steps = ([placing[name][k] for k in order] for name in ("starts", "shape", "steps"))
    padded = core.pad(core.transpose(convert(inside), order), starts, (*sizes[:-1], length), steps, convert(fill))
    return core.move_axes(in_row_major(padded), [x.ndim - 1], [axis])
