"""The narrow forms of a weight, each with the ops that read it. Their results are float32.

A matrix has a row for each result of its product, so that a table and a tied output layer are the same.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from graphc.graph.dtypes import DType
from graphc.nn.functional.quantized import dequantize_linear
from graphc.ops.linalg import matmul
from graphc.routines.block_weights import block_dequantize, block_matmul
from graphc.tracing import core
from graphc.tracing.tensor import Tensor


class Plain(NamedTuple):
    """Halves, or int8 codes with a scale for each channel."""

    codes: Tensor
    scales: Tensor | None = None

    def whole(self) -> Tensor:
        if self.scales is None:
            return core.cast(self.codes, DType.float32)
        return dequantize_linear(self.codes, self.scales)

    def rows(self, ids: Tensor) -> Tensor:
        return Plain(*(core.gather(part, ids) for part in self if part is not None)).whole()

    def times(self, x: Tensor) -> Tensor:
        return matmul(x, self.whole(), transpose_y=True)


class Blocks(NamedTuple):
    """A matrix with a scale and a zero point for each block of a row, and a further scale for each column."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor
    columns: Tensor
    bits: int
    rounds_x: bool

    def rows(self, ids: Tensor) -> Tensor:
        padded = block_dequantize(*(core.gather(part, ids) for part in self[:3]), bits=self.bits)
        return core.slice_axis(padded, ids.ndim, 0, self.columns.count) * self.columns

    def times(self, x: Tensor) -> Tensor:
        return block_matmul(x * self.columns, *self[:3], bits=self.bits, rounds_x=self.rounds_x)


Narrow: TypeAlias = Plain | Blocks
