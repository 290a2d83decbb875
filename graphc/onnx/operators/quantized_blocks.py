"""Tensors with a scale and a zero point for each block along an axis."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.sizes import Size, ceil_div
from graphc.nn.functional.quantized import dequantize_linear
from graphc.nn.functional.support import positive, shaped
from graphc.onnx.operators.fused import biased
from graphc.onnx.operators.fused_attention import refuse
from graphc.onnx.operators.registry import converts
from graphc.ops.api import as_axis, checked_index
from graphc.ops.linalg import matmul
from graphc.ops.manipulation.gathering import take_on_axis
from graphc.routines.block_weights import block_dequantize, block_matmul, unpacked
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor


def _per_block(parameter: Tensor, x: Tensor, axis: int, block: int) -> Tensor:
    shape = [ceil_div(size, positive(block, "block_size")) if i == axis else size for i, size in enumerate(x.sizes)]
    return shaped(parameter, shape, f"a scale or a zero point, for blocks of {block} in {x.type},")


def repeated(parameter: Tensor, x: Tensor, axis: int, block: int) -> Tensor:
    """A scale or a zero point for each element of `x`."""
    axis = as_axis(axis, x.ndim)
    parameter = _per_block(parameter, x, axis, block)
    before, blocks, after = x.sizes[:axis], parameter.sizes[axis], x.sizes[axis + 1 :]
    spread = core.broadcast(core.insert_axes(parameter, [axis + 1]), (*before, blocks, block, *after))
    return core.slice_axis(core.reshape(spread, (*before, blocks * block, *after)), axis, 0, x.sizes[axis])


def _by_elements(codes: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, block: int) -> Tensor:
    zeros = None if zeros is None else repeated(zeros, codes, axis, block)
    return dequantize_linear(codes, repeated(widen(scales), codes, axis, block), zeros)


def dequantized_blocks(codes: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, block: int, bits: int) -> Tensor:
    """A matrix takes the form of `block_dequantize`, which a product or a gather can use without decoding all of it."""
    axis = as_axis(axis, codes.ndim)
    is_narrow = codes.dtype in (DType.int8, DType.uint8) and (zeros is None or zeros.dtype is codes.dtype)
    if codes.ndim != 2 or not is_narrow or block * bits % 8:
        return _by_elements(codes, scales, zeros, axis, block)

    def by_rows(x: Tensor) -> Tensor:
        return core.move_axes(x, [axis], [1])

    def unsigned(x: Tensor) -> Tensor:
        return core.bitcast(x, DType.uint8) + (1 << bits - 1 if codes.dtype is DType.int8 else 0)

    scales = by_rows(_per_block(scales, codes, axis, block))
    zeros = core.scalar(0, codes.dtype) if zeros is None else by_rows(_per_block(zeros, codes, axis, block))
    whole = core.pad_axis(unsigned(by_rows(codes)), 1, 0, scales.sizes[1] * block)
    packed = core.reshape(whole, (*scales.sizes, block))
    if bits == 4:
        low, high = (core.slice_axis(packed, 2, first, block // 2, 2) for first in range(2))
        packed = low | (high << 4)
    weights = block_dequantize(packed, scales, unsigned(zeros), bits=bits)
    return by_rows(core.slice_axis(weights, 1, 0, codes.sizes[axis]))


def _fields(packed: Tensor, bits: int, count: Size | None = None) -> Tensor:
    """The first `count` numbers in the bytes along the last axis."""
    fields = core.reshape(
        unpacked(core.insert_axes(packed, [0]), bits), (*packed.sizes[:-1], packed.sizes[-1] * 8 // bits)
    )
    return fields if count is None else core.slice_axis(fields, fields.ndim - 1, 0, count)


def _require_bits(bits: int) -> None:
    if bits not in (2, 4, 8):
        raise located(UnsupportedError, f"bits must be 2, 4 or 8, not {bits}")


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    refuse(weight_prepacked=weight_prepacked)
    _require_bits(bits)
    x, blocks = shaped(x, (*x.sizes[:-1], K), "A"), -(-K // positive(block_size, "block_size"))
    codes, scales = core.reshape(codes, (N, blocks, block_size * bits // 8)), core.reshape(scales, (N, blocks))
    if zeros is None:
        zeros = core.scalar(1 << bits - 1, DType.uint8)
    elif zeros.dtype is DType.uint8:
        zeros = _fields(core.reshape(zeros, (N, -(-blocks * bits // 8))), bits, blocks)
    else:
        zeros = core.reshape(zeros, (N, blocks))
    if g_idx is None:
        return biased(block_matmul(x, codes, scales, zeros, bits=bits, rounds_x=accuracy_level == 4), bias)
    # Each column names its own block, which no kernel allows.
    groups = checked_index(core.slice_axis(g_idx, 0, 0, K), blocks, "g_idx", negative=False)
    scales, zeros = (
        take_on_axis(core.broadcast(core.cast(p, x.dtype), (N, blocks)), groups, 1) for p in (scales, zeros)
    )
    steps = core.cast(_fields(core.flatten_axes(codes, [1, 2]), bits, K), x.dtype) - zeros
    return biased(matmul(x, steps * scales, transpose_y=True), bias)


@converts("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    four_bit: Sequence[int],
) -> Tensor:
    """An index that is out of range gives zeros."""
    _require_bits(bits)
    axis, blocked = as_axis(gather_axis, table.ndim), as_axis(quantize_axis, table.ndim)
    indices, height = core.cast(indices, DType.int64), table.sizes[axis]
    indices = select(indices < 0, indices + height, indices)
    places = indices // positive(block_size, "block_size") if axis == blocked else indices
    codes, scales = take_on_axis(table, indices, axis), take_on_axis(scales, places, axis)
    zeros = None if zeros is None else take_on_axis(zeros, places, axis)
    if 0 not in four_bit:  # Bytes, which hold several codes along the last axis.
        codes, middle = _fields(codes, bits), core.full(scales.sizes, 1 << bits - 1, DType.uint8)
        zeros = middle if zeros is None else _fields(zeros, bits, scales.sizes[-1])
    if axis == blocked:
        rows = dequantize_linear(codes, scales, zeros)
    else:
        rows = _by_elements(codes, scales, zeros, blocked if blocked < axis else blocked + indices.ndim - 1, block_size)
    is_inside = (indices >= 0) & (indices < height)
    return select(core.insert_axes(is_inside, range(indices.ndim, rows.ndim - axis)), rows, 0)
