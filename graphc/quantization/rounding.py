"""Choosing the codes, scales and zero points of weights."""

from __future__ import annotations

import numpy as np

from graphc.graph.dtypes import Array

_PIECE = 1 << 16  # Weights that are searched at a time, which stay in the cache.
_TINY = np.finfo(np.float32).tiny

# The search tries grids that span these shares of the range of a block.
_SHARES = (1.04, 1.0, 0.97, 0.94, 0.91, 0.87)


def by_channel(weight: Array, summed: tuple[int, ...]) -> tuple[Array, Array]:
    """int8 codes without a zero point, and scales that have size 1 along the `summed` axes."""
    wide = weight.astype(np.float32)
    scales = np.maximum(np.abs(wide).max(summed, keepdims=True) / 127, _TINY)
    return np.rint(np.divide(wide, scales, out=wide), out=wide).astype(np.int8), scales


def by_block(matrix: Array, bits: int, block: int) -> tuple[Array, Array, Array]:
    """The codes, scales and zero points that `block_matmul` takes."""
    (rows, depth), top = matrix.shape, (1 << bits) - 1
    blocks = -(-depth // block)
    codes = np.empty((rows, blocks, block * bits // 8), np.uint8)
    scales, zeros = np.empty((rows, blocks), np.float32), np.empty((rows, blocks), np.uint8)
    step = -(-_PIECE // depth)
    for piece in (slice(start, start + step) for start in range(0, rows, step)):
        # With a block in each column, NumPy's loops are long.
        columns = np.pad(matrix[piece], [(0, 0), (0, -depth % block)]).reshape(-1, block).T.astype(np.float32, "C")
        scale, zero = _best_grid(columns, top)
        numbers = (_steps(columns, scale, zero, top) + zero).astype(np.uint8)
        packed = numbers if bits == 8 else numbers[::2] | numbers[1::2] << 4
        codes[piece] = packed.T.reshape(-1, *codes.shape[1:])
        scales[piece], zeros[piece] = scale.reshape(-1, blocks), zero.reshape(-1, blocks)
    return codes, scales, zeros


def _steps(columns: Array, scale: Array | float, zero: Array, top: int) -> Array:
    steps: Array = np.rint(columns / scale)
    np.minimum(np.maximum(steps, -zero, out=steps), top - zero, out=steps)
    return steps


def _best_grid(columns: Array, top: int) -> tuple[Array, Array]:
    """Each column's scale and zero point. Cutting off its extremes a little leaves finer steps for all the rest."""
    low, high = np.minimum(columns.min(0), 0), np.maximum(columns.max(0), 0)
    unit = np.maximum(high / top - low / top, _TINY)
    columns, middle = columns / unit, (low / 2 + high / 2) / unit  # In this unit, no square overflows or vanishes.
    best_scale, best_zero, best_gain = np.ones_like(unit), np.zeros_like(unit), np.zeros_like(unit)
    for share in _SHARES:
        zero = np.clip(np.rint(top / 2 - middle / share), 0, top)
        steps = _steps(columns, share, zero, top)
        product, squares = np.einsum("ij,ij->j", columns, steps), np.einsum("ij,ij->j", steps, steps)
        scale = product / np.maximum(squares, 1)  # The least squares fit, which leaves |column|² - gain as the error.
        is_better = (gain := scale * product) > best_gain
        for best, new in ((best_scale, scale), (best_zero, zero), (best_gain, gain)):
            np.copyto(best, new, where=is_better)
    return best_scale * unit, best_zero
