"""Weights of 2, 4 or 8 bits, with a scale and a zero point for each block of a row.

`codes` is uint8 `[rows, blocks, bytes]`, with the lowest bits of a byte first. `scales` is `[rows, blocks]`, and
`zeros` is that or 0-d. A weight is `(code - zero) * scale`.
"""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.precision import widen, working_dtype
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

_SMALLEST_PEAK = 1e-35  # 127 over it is still a float32.


def block_length(codes: Tensor, bits: int) -> int:
    if codes.dtype is not DType.uint8 or bits not in (2, 4, 8):
        raise located(DTypeError, f"takes codes of 2, 4 or 8 bits in uint8, not of {bits} in {codes.dtype.label}")
    if codes.ndim < 2 or not isinstance(codes.sizes[-1], int) or not codes.sizes[-1]:
        raise located(ShapeError, f"the codes must be [..., blocks, bytes], with some fixed bytes, not {codes.type}")
    return codes.sizes[-1] * 8 // bits


def unpacked(codes: Tensor, bits: int) -> Tensor:
    """`[..., blocks, bytes]` as `[..., blocks, block]`."""
    if bits == 8:
        return codes
    shifts = core.cast(core.iota(8 // bits) * bits, DType.uint8)
    fields = (core.insert_axes(codes, [codes.ndim]) >> shifts) & ((1 << bits) - 1)
    return core.reshape(fields, (*codes.sizes[:-1], block_length(codes, bits)))


@composite("block_dequantize")
def block_dequantize(codes: Tensor, scales: Tensor, zeros: Tensor, *, bits: int) -> Tensor:
    """The weights as `[..., blocks * block]`, in float32 or float64."""
    block, dtype = block_length(codes, bits), working_dtype(scales.dtype)
    if not scales.dtype.is_float:
        raise located(DTypeError, f"the scales must be floats, not {scales.dtype.label}")
    if scales.ndim != codes.ndim - 1 or zeros.ndim not in (0, scales.ndim):
        raise located(
            ShapeError, f"{codes.type} needs a scale and zero for each block, not {scales.type}, {zeros.type}"
        )
    scales, zeros = (core.broadcast(core.cast(x, dtype), codes.sizes[:-1]) for x in (scales, zeros))
    scales, zeros = (core.insert_axes(x, [x.ndim]) for x in (scales, zeros))
    weights = (core.cast(unpacked(codes, bits), dtype) - zeros) * scales
    return core.reshape(weights, (*codes.sizes[:-2], codes.sizes[-2] * block))


def in_blocks(x: Tensor, codes: Tensor, bits: int) -> Tensor:
    """`[..., K]` as `[..., blocks, block]`, with zeros to fill the last block."""
    blocks, block = codes.sizes[1], block_length(codes, bits)
    if codes.ndim != 3 or not x.ndim or not x.dtype.is_float:
        raise located(ShapeError, f"takes floats [..., K] and codes [N, blocks, bytes], not {x.type} and {codes.type}")
    depth = x.sizes[-1]
    if isinstance(depth, int) and isinstance(blocks, int) and depth != blocks * block:
        if -(-depth // block) != blocks:
            raise located(ShapeError, f"x has {depth} columns, but the weight has {blocks} blocks of {block}")
        x = core.pad_axis(x, x.ndim - 1, 0, blocks * block)
    return core.reshape(widen(x), (*x.sizes[:-1], blocks, block))


def rounded_blocks(x: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers up to 127, and each block's step. A block that is not finite has NaN for a step."""
    peak = maximum(core.reduce(abs(x), "max", [x.ndim - 1], keepdim=True), _SMALLEST_PEAK)
    return apply(prim.round_, x * (127 / peak)), peak / 127 + (peak - peak)


@composite("round_blocks")
def round_blocks(x: Tensor) -> Tensor:
    numbers, steps = rounded_blocks(x)
    return numbers * steps


@round_blocks.vjp
def _round_blocks_vjp(grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    return [grad]  # As if nothing were rounded, so that the layers before a quantized one can learn.


@composite("block_matmul")
def block_matmul(x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor, *, bits: int, rounds_x: bool) -> Tensor:
    """`x @ weights.T`. With `rounds_x`, each block of `x` is first rounded to 8 bits, which allows integer sums."""
    blocks, weights = in_blocks(x, codes, bits), block_dequantize(codes, scales, zeros, bits=bits)
    rows = core.reshape(round_blocks(blocks) if rounds_x else blocks, (*x.sizes[:-1], weights.sizes[1]))
    return core.cast(core.contract(rows, core.transpose(core.cast(weights, rows.dtype), [1, 0]), 0, 1), x.dtype)
