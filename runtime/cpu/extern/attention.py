"""Attention, a band of queries and a block of keys at a time, with the softmax kept up to date as the blocks pass.

Tiles are [key, query], with a query in each lane. So no maximum or sum crosses lanes, and the keys and values are the
products' left operands, which are read where they lie.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size, ceil_div, max_size, min_size, product
from graphc.graph.types import TensorType
from graphc.passes.cpu.panels import panel_width
from graphc.passes.cpu.target import CpuTarget
from graphc.routines.attention import attention, attention_gradient, capped_attention
from graphc.runtime.cpu.extern.attention_row import LONGEST_ROW, attend_row, capped
from graphc.runtime.cpu.extern.computed import Expression, Range
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, StridedArray, Task
from graphc.runtime.cpu.extern.products import SPARE_ROWS, Scratch, fill, multiply_into, transpose_into
from graphc.runtime.cpu.extern.uniform import uniform
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val, ValLike, Var
from graphc.runtime.loops.vector_math import exp

_UNDERFLOW = {DType.float32: 110.0, DType.float64: 760.0}  # So far below the largest score, a weight is exactly 0.


class _Sizes:
    def __init__(self, target: CpuTarget, inputs: Sequence[TensorType], cap: float = 0.0) -> None:
        (query, key, value), self.cap = inputs[:3], cap
        self.target, self.dtype, self.lanes = target, query.dtype, target.lanes(query.dtype)
        self.heads, self.queries, self.keys = query.shape[:-2], query.shape[-2], key.shape[-2]
        self.depth, self.width = cast(int, query.shape[-1]), cast(int, value.shape[-1])
        self.panel = panel_width(target, self.dtype, 4 * self.lanes)
        self.band = -(-target.tuning.attended_bytes // self.dtype.itemsize // self.panel) * self.panel
        self.block, self.bands = target.tuning.attended_keys, ceil_div(self.queries, self.band)
        self.work = product(self.heads) * self.queries * self.keys * (self.depth + self.width) // 8

    def scratch(self, **more: Size) -> Scratch:
        tiles = dict.fromkeys(("scores", "shown", "bias", "keep"), self.tall(self.block))
        rows = dict.fromkeys(("peak", "total", "reach", "taint"), self.band)
        unturned = self.band * max(self.depth, self.width)
        return Scratch(self.dtype, query=self.tall(self.depth), **tiles, **rows, **more, unturned=unturned)

    def tall(self, rows: int) -> int:
        return (rows + SPARE_ROWS) * self.band


class _Band:
    """What the forward and the backward kernel both do for a band of queries of one head."""

    def __init__(self, sizes: _Sizes, job: Task, memory: dict[str, Val], head: Val, number: Val) -> None:
        self.sizes, self.job, self.memory, self.point = sizes, job, memory, _point(job, sizes, head)
        self.key, self.value = (_matrix(x, self.point) for x in job.inputs)
        self.shown, self.bias, self.keep = job.computed[1:4]
        self.top = number * sizes.band
        self.count = lir.minimum(job.size(sizes.queries) - self.top, sizes.band)
        self.rows: Range = (self.top, self.count, sizes.band)
        self.from_zero: Range = (lir.lift(0), self.count, sizes.band)
        self.turn_into("query", job.computed[0], sizes.depth)
        for column in self.columns() if self.bias.constant is None else ():
            self.put("reach", column, self.squares("query", column, sizes.depth))

    def turn_into(self, name: str, operand: Expression, width: int) -> None:
        with lir.when(self.count < self.sizes.band):
            fill(self.memory[name], width * self.sizes.band, 0)
        ranges, band = [self.rows, _all(width)], self.sizes.band
        if not operand.jumps_along(-2):
            return operand.fill(self.memory[name], self.point, ranges, [1, band])
        operand.fill(self.memory["unturned"], self.point, ranges, [width, 1])
        source = (self.memory["unturned"], width)
        transpose_into((self.memory[name], band), source, _all(width), self.from_zero, operand.arguments)

    def columns(self) -> Iterator[Val]:
        return lir.loop(0, self.count, self.sizes.lanes)

    def wide_columns(self) -> Iterator[tuple[Val, int]]:
        """With their lanes: two vectors at a time if it can, since one exponential's steps wait for each other."""
        lanes = self.sizes.lanes
        paired = (self.count + (lanes - 1)) // (2 * lanes) * (2 * lanes)
        for column in lir.loop(0, paired, 2 * lanes):
            yield column, 2 * lanes
        with lir.when(paired < self.count):
            yield paired, lanes

    def down(self, column: ValLike, rows: ValLike) -> Iterator[Val]:
        return lir.loop(column, lir.lift(rows) * self.sizes.band + column, self.sizes.band)

    def get(self, name: str, at: ValLike, lanes: int = 0) -> Val:
        first = self.memory[name].view(DType.bool) if name == "shown" else self.memory[name]
        return lir.load(first + at, lanes or self.sizes.lanes)

    def put(self, name: str, at: ValLike, vector: Val) -> None:
        lir.store(self.memory[name] + at, vector)

    def zeros(self, lanes: int = 0) -> Var:
        return Var(lir.const(0, lir.Type(self.sizes.dtype, lanes or self.sizes.lanes)))

    def squares(self, name: str, column: Val, rows: int) -> Val:
        total = self.zeros()
        for at in self.down(column, rows):
            total.value = lir.fma(element := self.get(name, at), element, total.value)
        return total.value

    def scale(self, name: str, column: Val, rows: int, factor: Val) -> None:
        for at in self.down(column, rows):
            self.put(name, at, self.get(name, at, factor.type.lanes) * factor)

    def multiply(
        self, result: str, left: tuple[Val, Val, Val], right: str, rows: ValLike, run: ValLike, adds: int
    ) -> None:
        """A few queries take one vector, and not a whole panel."""
        sizes = self.sizes

        def in_panels(width: int) -> None:
            counts, panels = (rows, run, (self.count + (width - 1)) // width), (self.memory[right], sizes.band, width)
            multiply_into((self.memory[result], sizes.band), left, panels, counts, width, adds)

        if isinstance(sizes.queries, int) and not 0 < sizes.queries % sizes.band <= sizes.lanes:
            return in_panels(sizes.panel)
        with lir.when(self.count <= sizes.lanes):
            in_panels(sizes.lanes)
        with lir.otherwise():
            in_panels(sizes.panel)

    def blocks(self) -> Iterator[tuple[Val, Val, Val]]:
        """Each block of keys that has any weight, with its scores: its start, its length, and whether it is masked."""
        sizes, keys, memory = self.sizes, self.job.size(self.sizes.keys), self.memory
        for start in lir.loop(0, keys, sizes.block):
            length, strides = lir.minimum(keys - start, sizes.block), [1, sizes.band]
            ranges = [self.rows, (start, length, sizes.block)]
            (is_level, level), (is_alike, is_shown) = (uniform(x, self.point, ranges) for x in (self.bias, self.shown))
            is_masked, is_needed = ~(is_level & (level == 0) & is_alike & is_shown), Var(lir.const(True, lir.BOOL))
            if self.bias.constant is None:
                with lir.when(is_masked):
                    distinct = lir.select(is_level, 1, length)
                    self.bias.fill(memory["bias"], self.point, [self.rows, (start, distinct, sizes.block)], strides)
                    with lir.when(~self.has_weight(1, None)):
                        norms = [_squares(x, start, length, sizes.lanes) for x in (self.key, self.value)]
                        is_needed.value = self.has_weight(distinct, norms)
                    with lir.when(is_needed.value & is_level):
                        fill(memory["bias"], length * sizes.band, level)
            with lir.when(is_needed.value):
                if self.keep.constant is None:
                    self.keep.fill(memory["keep"], self.point, ranges, strides)
                self.multiply("scores", _rows_from(self.key, start), "query", length, sizes.depth, 0)
                if sizes.cap:
                    self.change("scores", length, lambda score, _: capped(score, sizes.cap))
                with lir.when(is_masked):
                    if self.shown.constant is None:
                        self.shown.fill(memory["shown"].view(DType.bool), self.point, ranges, strides)
                    self.change("scores", length, self.masked)
                yield start, length, is_masked

    def change(self, name: str, length: Val, function: Callable[[Val, Val], Val]) -> None:
        for column in self.columns():
            for at in self.down(column, length):
                self.put(name, at, function(self.get(name, at), at))

    def has_weight(self, keys: ValLike, norms: Sequence[Val] | None) -> Val:
        """Whether the bias leaves any. With the squared `norms` of the keys and values, a no is certain.

        A weight of 0 must still meet a NaN or an infinity. Those make the bound NaN, and the answer yes.
        """
        found, lanes = Var(lir.const(False, lir.BOOL)), self.sizes.lanes
        for column in self.columns():
            bound = self.zeros().value
            if norms is not None:
                taint = (self.get("taint", column) + 1) * (norms[1] + 1) * 0
                bound = 2 * lir.intrinsic("sqrt", self.get("reach", column) * norms[0]) + taint
            floor, is_empty = (
                self.get("peak", column) - _UNDERFLOW[self.sizes.dtype],
                Var(lir.const(True, lir.Type(DType.bool, lanes))),
            )
            for at in self.down(column, keys):
                highest = self.get("bias", at) + bound
                is_empty.value &= (highest < floor) | (highest == -math.inf)
            found.value |= lir.any_lane(~is_empty.value & (lir.lane_numbers(lanes) < self.count - column))
        return found.value

    def tile(self, name: str, at: Val, lanes: int) -> Val:
        operand: Expression = getattr(self, name)
        type = lir.Type(operand.operand.type.dtype, lanes)
        return self.get(name, at, lanes) if operand.constant is None else lir.const(operand.constant, type)

    def if_shown(self, x: Val, at: Val) -> Val:
        return x if self.shown.constant else lir.select(self.tile("shown", at, x.type.lanes), x, 0)

    def masked(self, score: Val, at: Val) -> Val:
        return self.if_shown(score, at) + self.tile("bias", at, score.type.lanes)

    def dropped(self, x: Val, at: Val) -> Val:
        keep = self.tile("keep", at, x.type.lanes)
        return x if self.keep.constant == 1 else lir.select(keep == 0, 0, x * keep)

    def store_turned(self, target: StridedArray, name: str, head: Val, width: int) -> None:
        first = target.address + (head * self.job.size(self.sizes.queries) + self.top) * width
        source = (self.memory[name], self.sizes.band)
        transpose_into((first, width), source, self.from_zero, _all(width), self.bias.arguments)


def _all(width: int) -> Range:
    return lir.lift(0), lir.lift(width), width


def _point(job: Task, sizes: _Sizes, head: Val) -> list[Val]:
    point = []
    for size in reversed(sizes.heads):
        extent = job.size(max_size(size, 1))
        point.append(head % extent)
        head = head // extent
    return point[::-1]


def _matrix(x: StridedArray, point: Sequence[Val]) -> StridedArray:
    return StridedArray(
        functools.reduce(operator.add, map(operator.mul, point, x.strides), x.address), x.shape[-2:], x.strides[-2:]
    )


def _rows_from(x: StridedArray, start: Val) -> tuple[Val, Val, Val]:
    return x.address + start * x.strides[0], x.strides[0], x.strides[1]


def _columns_from(x: StridedArray, start: Val) -> tuple[Val, Val, Val]:
    return x.address + start * x.strides[0], x.strides[1], x.strides[0]


def _squares(x: StridedArray, start: Val, length: Val, lanes: int) -> Val:
    width, dtype = x.shape[1].literal, x.address.type.dtype
    whole = width - width % lanes if x.strides[1].literal == 1 else 0
    total, rest = Var(lir.const(0, lir.Type(dtype, lanes))), Var(lir.const(0, lir.Type(dtype)))
    for row in lir.loop(start, start + length):
        first = x.address + row * x.strides[0]
        if whole:
            vectors = (lir.load(first + column, lanes) for column in range(0, whole, lanes))
            total.value += functools.reduce(operator.add, (vector * vector for vector in vectors))
        for column in lir.loop(whole, width):
            rest.value = lir.fma(element := first[column * x.strides[1]], element, rest.value)
    return lir.fold_lanes(total.value, operator.add) + rest.value


def _advance_softmax(band: _Band, length: Val) -> None:
    """Turn a tile of scores into weights, and scale what was summed under a lower peak."""
    peaks = {column: Var(band.get("peak", column)) for column in range(0, band.sizes.band, band.sizes.lanes)}
    for at in band.down(0, length):  # Whole rows, since one column's maxima would wait for each other.
        for start, highest in peaks.items():
            highest.value = lir.maximum(band.get("scores", at + start), highest.value)
    for start, highest in peaks.items():
        band.put("raised", start, highest.value)
    for column, lanes in band.wide_columns():
        before, peak, total = band.get("peak", column, lanes), band.get("raised", column, lanes), band.zeros(lanes)
        shift = lir.select(peak == -math.inf, 0, peak)
        for at in band.down(column, length):
            total.value += (weight := exp(band.get("scores", at, lanes) - shift, may_be_positive=False))
            band.put("scores", at, band.dropped(weight, at))
        decay = exp(before - shift)
        band.put("peak", column, peak)
        band.put("total", column, lir.fma(band.get("total", column, lanes), decay, total.value))
        band.scale("mixed", column, band.sizes.width, decay)


def _attention(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, cap: float = 0.0
) -> ExternKernel:
    sizes = _Sizes(target, inputs, cap)
    scratch = sizes.scratch(mixed=sizes.tall(sizes.width), raised=sizes.band)

    has_rows = all(size % sizes.lanes == 0 and size <= LONGEST_ROW for size in (sizes.depth, sizes.width))
    is_few = min_size(max_size(sizes.lanes // 2 + 1 - sizes.queries, 0), 1) if has_rows else 0
    each = max_size(sizes.bands, is_few * sizes.queries)  # Tasks of a head.

    def one_band(job: Task, head: Val, number: Val) -> None:
        band = _Band(sizes, job, memory := scratch.arrays(job), head, number)
        fill(memory["mixed"], sizes.tall(sizes.width), 0)
        for name, initial in (("peak", -math.inf), ("total", 0), ("taint", 0)):
            fill(memory[name], sizes.band, initial)
        for start, length, _ in band.blocks():
            _advance_softmax(band, length)
            band.multiply("mixed", _columns_from(band.value, start), "scores", sizes.width, length, 1)
        with lir.when(job.size(sizes.keys) > 0):
            for column in band.columns():
                band.scale("mixed", column, sizes.width, 1 / band.get("total", column))
        band.store_turned(job.outputs[0], "mixed", head, sizes.width)
        for name, out in zip(("peak", "total"), job.outputs[1:], strict=True):
            first = out.address + (head * job.size(sizes.queries) + band.top)
            lir.copy_bytes(first, memory[name], band.count * sizes.dtype.itemsize)

    def one_query(job: Task, head: Val, number: Val) -> None:
        point, (mixed, *notes) = _point(job, sizes, head), (out.address for out in job.outputs)
        key, value = (_matrix(x, point) for x in job.inputs)
        found = attend_row(job.computed[:3], [*point, number], key, value, mixed + job.task * sizes.width, cap)
        for note, result in zip(notes, found, strict=True):
            note[job.task] = result

    def task(job: Task) -> None:
        head, number = job.task // job.size(max_size(each, 1)), job.task % job.size(max_size(each, 1))
        if is_few != 0 and job.computed[3].constant == 1 and all(x.strides[-1].literal == 1 for x in job.inputs):
            with lir.when(job.size(is_few) != 0):
                one_query(job, head, number)
                lir.give()
        with lir.when(number < job.size(sizes.bands)):
            one_band(job, head, job.size(sizes.bands) - 1 - number)  # Under a causal mask, the longest first.

    return ExternKernel(task, product(sizes.heads) * each, sizes.work * (1 + 3 * is_few), scratch.bytes)


def _differentiate_softmax(band: _Band, length: Val, is_masked: Val) -> None:
    """Turn the scores into the weights that were used, and the gradients of those into the gradients of the scores."""
    for column, lanes in band.wide_columns():
        peak, total, mean = (band.get(name, column, lanes) for name in ("peak", "total", "mean"))
        share = 1 / total
        for at in band.down(column, length):
            weight = exp(band.get("scores", at, lanes) - peak) * share
            band.put("scores", at, band.dropped(weight, at))
            band.put("slopes", at, weight * (band.dropped(band.get("slopes", at, lanes), at) - mean))
    if band.shown.constant != 1:
        with lir.when(is_masked):
            band.change("slopes", length, band.if_shown)


def _gradient(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, parts: int
) -> ExternKernel:
    sizes = _Sizes(target, inputs)
    widths = {"key": sizes.depth, "value": sizes.width}
    panels = {name: panel_width(target, sizes.dtype, width) for name, width in widths.items()}
    padded = {name: -(-width // panels[name]) * panels[name] for name, width in widths.items()}
    scratch = sizes.scratch(
        grad=sizes.tall(sizes.width),
        slopes=sizes.tall(sizes.block),
        mean=sizes.band,
        for_query=sizes.tall(sizes.depth),
        **{f"{name}_factor": sizes.band * width for name, width in padded.items()},
        **{f"for_{name}": (sizes.keys + SPARE_ROWS) * width for name, width in padded.items()},
    )

    def through_band(band: _Band, head: Val) -> None:
        memory, (query, *_, grad, peak, total, mean) = band.memory, band.job.computed
        band.turn_into("grad", grad, sizes.width)
        for name, operand in (("key", query), ("value", grad)):
            operand.fill(memory[f"{name}_factor"], band.point, [band.rows, _all(widths[name])], [padded[name], 1])
        for name, operand in (("peak", peak), ("total", total), ("mean", mean)):
            fill(memory[name], sizes.band, 1)
            operand.fill(memory[name], band.point, [band.rows], [1])
        for column in band.columns() if band.bias.constant is None else ():
            others = band.get("peak", column) * 0 + band.get("total", column) + abs(band.get("mean", column))
            band.put("taint", column, band.squares("grad", column, sizes.width) + others)
        fill(memory["for_query"], sizes.tall(sizes.depth), 0)
        for start, length, is_masked in band.blocks():
            band.multiply("slopes", _rows_from(band.value, start), "grad", length, sizes.width, 0)
            _differentiate_softmax(band, length, is_masked)
            for name, tile in (("value", "scores"), ("key", "slopes")):
                sums, factor = memory[f"for_{name}"] + start * padded[name], memory[f"{name}_factor"]
                counts, right = (length, band.count, padded[name] // panels[name]), (factor, padded[name], panels[name])
                multiply_into((sums, padded[name]), (memory[tile], sizes.band, 1), right, counts, panels[name], 1)
            band.multiply("for_query", _columns_from(band.key, start), "slopes", sizes.depth, length, 1)
        band.store_turned(band.job.outputs[0], "for_query", head, sizes.depth)

    def task(job: Task) -> None:
        memory, head, part, keys = scratch.arrays(job), job.task // parts, job.task % parts, job.size(sizes.keys)
        for name, width in padded.items():
            fill(memory[f"{name}_factor"], sizes.band * width, 0)
            fill(memory[f"for_{name}"], (keys + SPARE_ROWS) * width, 0)
        for number in lir.loop(part, job.size(sizes.bands), parts):
            through_band(_Band(sizes, job, memory, head, number), head)
        first_row = (part * job.size(product(sizes.heads)) + head) * keys
        for (name, width), out in zip(widths.items(), job.outputs[1:], strict=True):
            for row in lir.loop(keys):
                source = memory[f"for_{name}"] + row * padded[name]
                lir.copy_bytes(out.address + (first_row + row) * width, source, width * sizes.dtype.itemsize)

    return ExternKernel(task, product(sizes.heads) * parts, 3 * sizes.work, scratch.bytes)


EXTERN_KERNELS |= {attention: _attention, capped_attention: _attention, attention_gradient: _gradient}
