"""Choosing the codes, scales and zero points of weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.graph.dtypes import Array, DType

_PIECE = 1 << 16  # Weights that are searched at a time, which stay in the cache.
_TINY = np.finfo(np.float32).tiny
_SCALE = DType.bfloat16.numpy  # Of a block. Its codes are chosen after it is rounded.
_FAINTEST_COLUMN = 1e-4

# The search tries grids that span these shares of the range of a block.
_SHARES = (1.04, 1.0, 0.97, 0.94, 0.91, 0.87)


def by_channel(weight: Array, summed: tuple[int, ...]) -> tuple[Array, Array]:
    """int8 codes without a zero point, and scales that have size 1 along the `summed` axes."""
    wide = weight.astype(np.float32)
    scales = np.maximum(np.abs(wide).max(summed, keepdims=True) / 127, _TINY)
    return np.rint(np.divide(wide, scales, out=wide), out=wide).astype(np.int8), scales


def by_block(matrix: Array, bits: int, block: int) -> tuple[Array, Array, Array, Array]:
    """The codes, scales and zero points that `block_matmul` takes, and a further scale for each column."""
    (rows, depth), top = matrix.shape, (1 << bits) - 1
    shape, step = (rows, -(-depth // block)), -(-_PIECE // depth)
    pieces = [slice(start, start + step) for start in range(0, rows, step)]
    columns = _column_scales([matrix[piece] for piece in pieces])
    codes = np.empty((*shape, block * bits // 8), np.uint8)
    scales, zeros = np.empty(shape, _SCALE), np.empty(shape, np.uint8)
    for piece in pieces:
        even = np.pad(matrix[piece].astype(np.float32) / columns, [(0, 0), (0, -depth % block)])
        blocks = even.reshape(-1, block).T.copy()  # With a block in each column, NumPy's loops are long.
        scale, zero = _best_grid(blocks, top)
        numbers = (_steps(blocks, scale.astype(np.float32), zero, top) + zero).astype(np.uint8)
        packed = numbers if bits == 8 else numbers[::2] | numbers[1::2] << 4
        codes[piece] = packed.T.reshape(-1, *codes.shape[1:])
        scales[piece], zeros[piece] = scale.reshape(-1, shape[1]), zero.reshape(-1, shape[1])
    return codes, scales, zeros, columns


def _column_scales(pieces: Sequence[Array]) -> Array:
    """A column of small weights tends to meet large inputs, so it must not get the errors of its larger neighbours.

    One that is large only by its mean, as in a tied output layer, meets large inputs too, and counts as a usual one.
    """
    sums, squares, count = 0.0, 0.0, sum(map(len, pieces))
    for piece in pieces:
        rows = piece.astype(np.float64)
        rows /= np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), _TINY)[:, None]  # Each has the same say.
        sums, squares = sums + rows.sum(0), squares + np.einsum("ij,ij->j", rows, rows)
    scales = np.sqrt(np.maximum(squares - sums * sums / count, np.minimum(squares, np.median(squares))))
    return np.asarray(np.maximum(scales / max(scales.max(), _TINY), _FAINTEST_COLUMN), np.float32)


def _steps(blocks: Array, scale: Array | float, zero: Array, top: int) -> Array:
    steps: Array = np.rint(blocks / scale)
    np.minimum(np.maximum(steps, -zero, out=steps), top - zero, out=steps)
    return steps


def _best_grid(blocks: Array, top: int) -> tuple[Array, Array]:
    """Each block's scale and zero point. Cutting off its extremes a little leaves finer steps for all the rest."""
    low, high = np.minimum(blocks.min(0), 0), np.maximum(blocks.max(0), 0)
    unit = np.maximum(high / top - low / top, _TINY)
    blocks, middle = blocks / unit, (low / 2 + high / 2) / unit  # In this unit, no square overflows or vanishes.
    best_scale, best_zero, best_gain = np.ones_like(unit), np.zeros_like(unit), np.zeros_like(unit)
    for share in _SHARES if top < 255 else [1.0]:
        zero = np.clip(np.rint(top / 2 - middle / share), 0, top)
        steps = _steps(blocks, share, zero, top)
        product, squares = np.einsum("ij,ij->j", blocks, steps), np.einsum("ij,ij->j", steps, steps)
        scale = product / np.maximum(squares, 1)  # The least squares fit, which leaves |block|² - gain as the error.
        is_better = (gain := scale * product) > best_gain
        for best, new in ((best_scale, scale), (best_zero, zero), (best_gain, gain)):
            np.copyto(best, new, where=is_better)
    return (best_scale * unit).astype(_SCALE), best_zero
