"""Laying out weights that are quantized by blocks in panels, for a kernel that decodes them in registers.

A lane of a panel is one row of the weight, and takes a word of 32 bits at a step. Each byte of the word has a code of
the first four positions in its lowest bits, then of the next four, so that one shift and one mask give a dot's operand.
"""

from __future__ import annotations

import functools
import operator
from typing import cast

from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op
from graphc.graph.sizes import product
from graphc.graph.types import Constraints, TensorType
from graphc.passes.cpu.dots import code_dot
from graphc.passes.cpu.panels import panel_width
from graphc.passes.cpu.target import as_cpu
from graphc.passes.rewrite import rewrite
from graphc.passes.target import Target
from graphc.routines.block_weights import block_matmul, in_blocks, round_blocks, rounded_blocks
from graphc.tracing import core
from graphc.tracing.composite import routine
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor

_LONGEST_BLOCK = 1 << 16  # Whose integer sum cannot overflow.
_DECODED = (DType.float32, DType.float16, DType.bfloat16, DType.uint8, DType.int8)


def _type(
    sizes: Constraints,
    words: TensorType,
    scales: TensorType,
    zeros: TensorType,
    x: TensorType,
    *notes: TensorType,
    bits: int,
) -> list[TensorType]:
    if words.rank == 4 and x.rank == 3 and bits in (2, 4, 8) and all(isinstance(size, int) for size in words.shape):
        (panels, blocks, steps, width), rows = words.shape, x.shape[0]
        expected = [TensorType(DType.int8 if notes else DType.float32, (rows, blocks, steps * 32 // bits))]
        expected += [TensorType(DType.float32, (rows, blocks))] * (2 * bool(notes))
        has_factors = scales.shape == (panels, blocks, width) and zeros.shape in ((), scales.shape)
        if (
            [x, *notes] == expected
            and words.dtype is DType.int32
            and has_factors
            and {scales.dtype, zeros.dtype} <= {*_DECODED}
        ):
            return [TensorType(DType.float32, (rows, panels * width))]
    raise ShapeError(f"{words}, {scales} and {zeros} are not panels of {bits} bits for {x}")


def _shifts(bits: int) -> Tensor:
    """[field, byte]."""
    return core.cast(core.positions((8 // bits, 4), 0) * bits + core.iota(4) * 8, DType.int32)


@routine("block_product", _type, dense=range(6))
def block_product(words: Tensor, scales: Tensor, zeros: Tensor, x: Tensor, *notes: Tensor, bits: int) -> Tensor:
    """`x` is [row, block, position]. If it is rounded, the notes are each block's step and the sum of its numbers."""
    panels, blocks, _, width = words.sizes
    fields = core.insert_axes(core.move_axes(words, [3], [2]), [4, 5]) >> _shifts(bits)
    codes = core.reshape(fields & ((1 << bits) - 1), (panels, blocks, width, x.sizes[2]))
    scales, zeros = (core.insert_axes(core.cast(y, DType.float32), [y.ndim]) for y in (scales, zeros))
    weights = core.transpose((core.cast(codes, DType.float32) - zeros) * scales, [1, 3, 0, 2])
    x = core.cast(x, DType.float32) * core.insert_axes(notes[0], [2]) if notes else x
    return core.reshape(core.contract(x, weights, 0, 2), (x.sizes[0], panels * width))


block_product.takes_halves = True


def pack_blocks(program: Graph, target: Target) -> Graph:
    found = {op for op in program.block.walk() if op.kind is block_matmul and _has_kernel(op)}

    def rule(op: Op, inputs: Tensors) -> Tensor | None:
        return _multiplied(target, *inputs, **op.attrs) if op in found else None

    return rewrite(program, rule) if found and block_product.name in as_cpu(target).tuning.routines else program


def _has_kernel(op: Op) -> bool:
    x, codes, scales, zeros = (value.type for value in op.inputs)
    if not isinstance(codes.numel, int) or not codes.numel or not {x.dtype, scales.dtype, zeros.dtype} <= {*_DECODED}:
        return False
    length = cast(int, codes.shape[2])
    return length % 4 == 0 and length * 8 // op.attrs["bits"] <= _LONGEST_BLOCK


def _in_panels(x: Tensor, width: int) -> Tensor:
    """[row, ...] as [panel, ..., lane]."""
    panels = -(-x.sizes[0] // width)
    x = core.reshape(core.pad_axis(x, 0, 0, panels * width), (panels, width, *x.sizes[1:]))
    return core.move_axes(x, [1], [x.ndim - 1])


def _words(codes: Tensor, bits: int) -> Tensor:
    """[row, block, byte] as [row, block, step]."""
    steps, numbers = codes.sizes[2] // 4, 32 // bits

    def part(position: int) -> Tensor:
        byte = core.cast(core.slice_axis(codes, 2, position * bits // 8, steps, 4), DType.int32)
        return (byte >> position * bits % 8 & (1 << bits) - 1) << position % 4 * 8 + position // 4 * bits

    return functools.reduce(operator.or_, map(part, range(numbers)))


def _multiplied(
    target: Target, x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor, *, bits: int, rounds_x: bool
) -> Tensor:
    columns, width = codes.sizes[0], panel_width(target, DType.float32, codes.sizes[0])
    blocks, notes = in_blocks(x, codes, bits), []
    blocks = core.reshape(blocks, (product(x.sizes[:-1]), *blocks.sizes[-2:]))
    if rounds_x and code_dot(target, bits):
        numbers, steps = rounded_blocks(blocks)
        notes = [core.reshape(steps, blocks.sizes[:2]), core.reduce(numbers, "add", [2])]
        blocks = core.cast(numbers, DType.int8)
    elif rounds_x:
        blocks = round_blocks(blocks)
    factors = [_in_panels(core.broadcast(y, codes.sizes[:2]), width) if y.ndim else y for y in (scales, zeros)]
    result = block_product(_in_panels(_words(codes, bits), width), *factors, blocks, *notes, bits=bits)
    return core.cast(core.reshape(core.slice_axis(result, 1, 0, columns), (*x.sizes[:-1], columns)), x.dtype)
