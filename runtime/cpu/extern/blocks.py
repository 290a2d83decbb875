"""The product with panels of block-quantized weights. A row's sums are the same in a tile of any height."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, cast

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError
from graphc.graph.sizes import ceil_div, max_size, min_size
from graphc.graph.types import TensorType
from graphc.passes.cpu.blocks import block_product
from graphc.passes.cpu.dots import Dot, code_dot
from graphc.passes.cpu.target import CpuTarget
from graphc.passes.cpu.tuning import CACHE_LINE, STREAMED_AHEAD
from graphc.passes.plan.scalars import storage
from graphc.passes.plan.steps import THREADS
from graphc.runtime.cpu.dots import added_pairs, multiply_add, pair_sums, regrouped, widened, with_signs_of
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, Task
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Type, Val, Var


class _Format(NamedTuple):
    """All that the code of a tile depends on."""

    bits: int
    steps: int  # In a block.
    lanes: int
    width: int
    scales: DType
    zeros: DType
    shares_zero: bool
    dot: Dot | None  # For a rounded left operand.

    @property
    def block(self) -> int:
        return self.steps * 32 // self.bits

    @property
    def columns(self) -> range:
        return range(0, self.width, self.lanes)

    @property
    def sum_dtype(self) -> DType:
        """Of one block. `pmaddubsw` gives 16 bits for each half of the products, and those may hold them all."""
        if self.dot is None:
            return DType.float32
        fits = self.block // 2 * ((1 << self.bits) - 1) * 128 < 1 << 15
        return DType.int16 if self.dot.saturates and fits else DType.int32

    @property
    def is_centred(self) -> bool:
        """Whether codes are taken less 128, as magnitudes: two such times numbers of at most 127 cannot saturate."""
        return self.bits == 8 and self.dot is not None and self.dot.saturates

    def name(self, height: int) -> str:
        left, zeros = "i8" if self.dot else "f32", self.zeros.short + "_shared" * self.shares_zero
        return f"blocks_{left}_{self.block}x{self.bits}_{self.scales.short}_{zeros}_{height}x{self.width}"


def _floats(address: Val, dtype: DType, lanes: int) -> Val:
    return widened(lir.load(address.view(storage(dtype)), lanes), dtype)


def _add_rounded(form: _Format, words: list[Val], rows: list[Val], sums: list[list[Var]]) -> None:
    assert form.dot is not None
    mask = ((1 << form.bits) - 1) * 0x01010101
    for field in range(8 // form.bits):
        shifted = [word >> field * form.bits if field else word for word in words]
        codes = [regrouped(word & mask if form.bits < 8 else word, form.dot.left) for word in shifted]
        for row, totals in zip(rows, sums, strict=True):
            numbers = regrouped(lir.lift(row.view(DType.int32)[field], words[0].type), DType.int8)
            for total, code in zip(totals, codes, strict=True):
                if form.is_centred:
                    signed = (code ^ 0x80).view(DType.int8)
                    factors = abs(signed).view(DType.uint8), with_signs_of(numbers, signed)
                    total.value = multiply_add(form.dot, *factors, total.value)
                elif form.sum_dtype is DType.int16:
                    total.value += pair_sums(form.dot, code, numbers)
                else:
                    total.value = multiply_add(form.dot, code, numbers, total.value)


def _add_floats(form: _Format, words: list[Val], zeros: list[Val], rows: list[Val], sums: list[list[Var]]) -> None:
    for position in range(32 // form.bits):
        shift = position % 4 * 8 + position // 4 * form.bits
        codes = [(word >> shift if shift else word) & (1 << form.bits) - 1 for word in words]
        weights = [code.to(DType.float32) - zero for code, zero in zip(codes, zeros, strict=True)]
        for row, totals in zip(rows, sums, strict=True):
            number = row[position]
            for total, weight in zip(totals, weights, strict=True):
                total.value = lir.fma(number, weight, total.value)


def _tile(form: _Format, height: int, out: Val, spacing: Val, blocks: Val, *operands: Val) -> None:
    """The sums of one block fill the registers, so those of the blocks collect in the results."""
    (words, scales, zeros, x, *notes), floats = operands, Type(DType.float32, form.lanes)
    results = [out + row * spacing for row in range(height)]
    for start in results:
        for column in form.columns:
            lir.store(start + column, lir.const(0, floats))
    for block in lir.loop(blocks):

        def factors(address: Val, dtype: DType, block: Val = block) -> list[Val]:
            return [_floats(address + (block * form.width + column), dtype, form.lanes) for column in form.columns]

        def zero_points() -> list[Val]:
            if form.shares_zero:
                return [lir.lift(_floats(zeros, form.zeros, 1), floats)] * len(form.columns)
            return factors(zeros, form.zeros)

        nothing = lir.const(0, Type(form.sum_dtype, form.lanes * 4 // form.sum_dtype.itemsize))
        sums = [[Var(nothing) for _ in form.columns] for _ in results]
        points = [] if notes else zero_points()
        for step in lir.loop(block * form.steps, (block + 1) * form.steps):
            here = words + step * form.width
            for column in range(0, form.width, CACHE_LINE // 4) if height == 1 else ():
                lir.prefetch(here + (column + STREAMED_AHEAD // 4))
            vectors = [lir.load(here + column, form.lanes) for column in form.columns]
            rows = [x + row * form.block * blocks + step * (32 // form.bits) for row in range(height)]
            if notes:
                _add_rounded(form, vectors, rows, sums)
            else:
                _add_floats(form, vectors, points, rows, sums)
        for position, (column, scale) in enumerate(zip(form.columns, factors(scales, form.scales), strict=True)):
            zero = -zero_points()[position] if notes else None
            zero = zero + 128.0 if zero is not None and form.is_centred else zero
            for row, start in enumerate(results):
                total, factor = sums[row][position].value, scale
                if zero is not None:
                    total = added_pairs(total) if form.sum_dtype is DType.int16 else total
                    unit, summed = (note[row * blocks + block] for note in notes)
                    total, factor = lir.fma(zero, summed, total.to(DType.float32)), scale * unit
                lir.store(start + column, lir.fma(total, factor, lir.load(start + column, form.lanes)))


def _block_product(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, bits: int
) -> ExternKernel:
    (panels, blocks, steps, width), (rows, columns) = cast(tuple[int, ...], inputs[0].shape), outputs[0].shape
    lanes, tuning, dot = target.lanes(DType.float32), target.tuning, code_dot(target, bits) if inputs[4:] else None
    if width % lanes or width > 4 * lanes or (inputs[4:] and dot is None):
        raise UnsupportedError(f"block_product: panels of {width} rows were chosen for another processor")
    form = _Format(bits, steps, lanes, width, inputs[1].dtype, inputs[2].dtype, not inputs[2].rank, dot)
    vectors = len(form.columns)
    # Scaling a block's integer sums takes many registers, and LLVM would spill the sums inside their loop.
    height = min(6, (target.vector_registers // 2 if dot else target.vector_registers - vectors - 3) // vectors)
    band = tuning.most_rows // height * height
    bands = ceil_div(rows, band)
    groups = min_size(ceil_div(8 * THREADS.size, max_size(bands, 1)), panels)

    def task(job: Task) -> None:
        parts, (words, scales, zeros, x, *notes) = job.size(groups), (operand.address for operand in job.inputs)
        top, part = job.task // parts * band, job.task % parts
        bottom = lir.minimum(top + band, job.size(rows))
        even = bottom - (bottom - top) % height
        for panel in lir.loop(part * panels // parts, (part + 1) * panels // parts):
            first = panel * (blocks * width)
            right = [words + first * steps, scales + first, zeros if form.shares_zero else zeros + first]
            for size, start, stop in ((height, top, even), (1, even, bottom)):
                if isinstance(rows, int) and not (rows % height if size == 1 else rows >= height):
                    continue
                for row in lir.loop(start, stop, size):
                    left = [x + row * (blocks * form.block), *(note + row * blocks for note in notes)]
                    out, body = (
                        job.outputs[0].address + (row * panels + panel) * width,
                        functools.partial(_tile, form, size),
                    )
                    lir.subroutine(form.name(size), body, None, out, panels * width, blocks, *right, *left)

    return ExternKernel(task, bands * groups, rows * columns * blocks * form.block // 8)


EXTERN_KERNELS[block_product] = _block_product
