"""The `use_codes` pass: computing on the integer codes of dequantized tensors, so that their floats are never made.

A product of two dequantized operands becomes a dequantized int32 product. What follows it, up to the next quantize op,
then becomes one multiplication by a ratio of scales.
"""

from __future__ import annotations

import itertools
from collections import Counter

import numpy as np

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, Op
from graphc.ops.codes import (
    dequantize,
    flip_sign,
    is_known,
    nonzero,
    quantize,
    to_codes,
)
from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.passes.program.coded import (
    LONGEST_CHAIN,
    VIEWS,
    Coded,
    bytes_behind,
    coded,
    is_stored,
    maker,
    operands_of,
    settled,
)
from graphc.passes.program.coded_weights import coded_product, coded_rows
from graphc.passes.rewrite import inline, rewrite
from graphc.tracing import core
from graphc.tracing.bind import apply, current_frame, recording
from graphc.tracing.composite import Composite
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor

# Composites whose bodies show products, views, gathers and maxima.
# fmt: off
_OPENED = {
    "check_at_most", "check_shape", "einsum", "embedding", "first_max", "index_select", "matmul", "max_pool",
    "pad_with_constant", "relu", "split", "stack", "straight_through", "tensordot", "unbind",
}
# fmt: on
_LONGEST_SUM = 4  # Ops between dequantized terms and a quantize op.


def use_codes(program: Graph) -> Graph:
    opened = remove_dead_code(rewrite(program, _open))
    return remove_dead_code(rewrite(opened, _Rules(opened).rule))


def _open(op: Op, inputs: Tensors) -> Tensors | None:
    if op.kind in (prim.cond, prim.while_, prim.scan):
        return _capturing_codes(op, inputs)
    # Other convolutions stay whole, since a back end may have a better way for them.
    is_coded = op.kind.name in ("conv", "conv_transpose") and bytes_behind(inputs[1])
    if isinstance(op.kind, Composite) and (is_coded or op.kind.name in _OPENED):
        return inline(op.kind.body([x.type for x in inputs], op.attrs), inputs, _open)
    return None


def _capturing_codes(op: Op, inputs: Tensors) -> Tensors | None:
    """A branch or a loop that takes the codes of what it captured, and dequantizes them itself."""
    carried = op.attrs["carries"] + op.attrs["sequences"] if op.kind is prim.scan else len(op.results)
    first = 1 if op.kind is prim.cond else carried
    # Positions count from the end, where the operands and the Blocks' parameters agree.
    found = {i - len(inputs): each for i in range(first, len(inputs)) if (each := bytes_behind(inputs[i]))}
    found = {position: each for position, each in found.items() if each.scale.sizes != each.codes.sizes}
    frame = current_frame()
    if not found or frame is None:
        return None
    parts = [x for each in found.values() for x in (each.codes, *each.parameters) if not is_known(x)]
    blocks = []
    for block in op.blocks:
        with recording(frame.program, Block(), frame) as inner:
            params = [Tensor(inner.block.add_param(param.type)) for param in block.params]
            captured = (Tensor(inner.block.add_param(x.type)) for x in parts)
            for position, each in found.items():
                codes, *rest = (x if is_known(x) else next(captured) for x in (each.codes, *each.parameters))
                params[position] = Coded(codes, *rest).floats(params[position].dtype)
            inner.block.results = [inner.read(x) for x in inline(block, params, _open)]
        blocks.append(inner.block)
    operands = [frame.read(x) for x in (*inputs, *parts)]
    return [Tensor(value) for value in edit.append_like(frame.block, op, operands, blocks).results]


class _Rules:
    def __init__(self, program: Graph) -> None:
        ops = list(program.block.walk())
        self.users = Counter(value for op in ops for value in op.inputs)
        self.users.update(v for block in (program.block, *(b for op in ops for b in op.blocks)) for v in block.results)
        self.shared: set[object] = set()  # Of the new Program: the values that have several users.
        self.unsigned: dict[object, Tensor] = {}  # For int8 codes, the uint8 ones that they are made from.

    def rule(self, op: Op, inputs: Tensors) -> Tensor | None:
        self.shared.update(x.value for x, old in zip(inputs, op.inputs, strict=True) if self.users[old] > 1)
        if op.kind is prim.contract:
            return coded_product(*inputs, **op.attrs)
        if op.kind is prim.gather:
            return coded_rows(inputs[0], inputs[1:])
        if op.kind is prim.add:
            return _with_bias(op, *inputs)
        if op.kind is quantize:
            return self._quantized(*inputs, **op.attrs)
        if op.kind is dequantize and inputs[0].value in self.unsigned:
            codes, scale, *zero = inputs
            return dequantize(self.unsigned[codes.value], scale, _unsigned_zero(*zero))
        return None

    def _quantized(self, x: Tensor, scale: Tensor, zero: Tensor | None = None, *, dtype: DType) -> Tensor | None:
        if scale.ndim or (zero is not None and zero.ndim):
            return None
        if dtype is not DType.int8:
            return self._codes(x, scale, nonzero(zero), dtype)
        # Kernels take uint8 on the left, and the usual zero point after a relu, -128, then vanishes.
        codes = self._codes(x, scale, nonzero(_unsigned_zero(zero)), DType.uint8)
        flipped = flip_sign(codes)
        self.unsigned[flipped.value] = codes
        return flipped

    def _sole_maker(self, x: Tensor) -> Op | None:
        return None if x.value in self.shared else maker(x)

    def _codes(self, x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType, reach: int = LONGEST_CHAIN) -> Tensor:
        """`x` quantized, as early as that gives the same codes: before pooling, and in what computes the floats."""
        source, op = coded(x), self._sole_maker(x)
        if source and (source.codes.dtype, dtype) == (DType.int8, DType.uint8):
            source = Coded(flip_sign(source.codes), source.scale, nonzero(_unsigned_zero(source.zero)))
        if source and source.codes.dtype is dtype and _same(source.scale, scale) and _same(source.zero, zero):
            return source.codes
        if op and reach and not source and _commutes(op, scale):
            count = len(op.inputs) if op.kind in (prim.pad, prim.concat) else 1
            moved = [self._codes(y, scale, zero, dtype, reach - 1) for y in operands_of(op)[:count]]
            return apply(op.kind, *moved, *operands_of(op)[count:], **op.attrs)
        steps = self._steps(x, scale, _LONGEST_SUM) if x.dtype is DType.float32 else None
        if steps is None:
            return quantize(x, scale, *([] if zero is None else [zero]), dtype=dtype)
        return to_codes(steps, zero, dtype=dtype)

    def _steps(self, x: Tensor, scale: Tensor, reach: int) -> Tensor | None:
        """`x / scale`, if the division can be made one of other scales."""
        if source := coded(x):
            return source._replace(scale=source.scale / scale).floats(x.dtype)
        op = self._sole_maker(x)
        kinds = (prim.add, prim.sub, prim.max_, prim.min_) if _is_positive(scale) else (prim.add, prim.sub)
        if not (op and reach and op.kind in kinds):
            return None
        terms = [(y, self._steps(y, scale, reach - 1)) for y in operands_of(op)]
        if all(steps is None for _, steps in terms):
            return None
        return apply(op.kind, *(y / scale if steps is None else steps for y, steps in terms))


def _unsigned_zero(zero: Tensor | None = None) -> Tensor:
    """The zero point of int8 codes once they are made uint8."""
    return flip_sign(core.scalar(0, DType.int8) if zero is None else settled(zero))


def _is_positive(scale: Tensor) -> bool:
    """A variable's sign is unknown, so `graphc.quantize` takes its `abs`."""
    if (op := maker(scale)) and op.kind is prim.abs_:
        return True
    return is_known(scale := settled(scale)) and bool((scale.array > 0).all())


def _commutes(op: Op, scale: Tensor) -> bool:
    """Whether quantizing the result is the op on its quantized operands, at no more cost."""
    if op.kind is prim.reduce:
        return op.attrs["mode"] == "max" and _is_positive(scale)
    return op.kind is prim.concat or op.kind in VIEWS


def _same(first: Tensor | None, second: Tensor | None) -> bool:
    """Whether two scales or zero points are known to be equal, wherever they are broadcast to."""
    if first is None or second is None or first.value is second.value:
        return (first is None) == (second is None)
    first, second = settled(first), settled(second)
    return is_known(first) and is_known(second) and bool(np.all(first.array == second.array))


def _with_bias(op: Op, *terms: Tensor) -> Tensor | None:
    """A bias of int32 codes has the scale of its product, so the two are added exactly."""
    type = op.results[0].type
    found = [each for each in map(coded, terms) if each and each.codes.dtype is DType.int32 and each.zero is None]
    for sums, bias in itertools.permutations(found, 2):
        if sums.codes.sizes == type.shape and is_stored(bias.codes) and _same(sums.scale, bias.scale):
            return sums._replace(codes=sums.codes + bias.codes).floats(type.dtype)
    return None
