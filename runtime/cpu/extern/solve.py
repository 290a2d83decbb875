"""Batches of small linear systems: Gaussian elimination with one system in each vector lane."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from graphc.graph.sizes import ceil_div, product
from graphc.graph.types import TensorType
from graphc.passes.cpu.target import CpuTarget
from graphc.runtime.cpu.extern.kernel import ExternKernel, StridedArray, Task
from graphc.runtime.cpu.extern.lapack import batch_offset
from graphc.runtime.cpu.vector_access import transposed
from graphc.runtime.loops.lir import (
    Type,
    Val,
    ValLike,
    Var,
    const,
    fma,
    lift,
    load,
    loop,
    minimum,
    scratch,
    select,
    store,
    vector,
)

_MAX_LANES = 8  # Wider vectors would cost more in transposing than they save in arithmetic.


class _Cells:
    """A matrix of vectors, row-major: SSA values in unrolled code, and an array on the stack in loops."""

    def __init__(self, type: Type, rows: int, columns: int, unrolled: bool) -> None:
        self.type, self.columns, self.count = type, columns, rows * columns
        self.steps: Callable[..., Iterable[Any]] = range if unrolled else loop
        self._values: dict[ValLike, Val] = {}
        self._array = None if unrolled else scratch(type.dtype, self.count * type.lanes)

    def __getitem__(self, index: tuple[ValLike, ValLike]) -> Val:
        position = index[0] * self.columns + index[1]
        if self._array is None:
            return self._values[position]
        return load(self._array + position * self.type.lanes, self.type.lanes)

    def __setitem__(self, index: tuple[ValLike, ValLike], value: Val) -> None:
        position = index[0] * self.columns + index[1]
        if self._array is None:
            self._values[position] = lift(value, self.type)
        else:
            store(self._array + position * self.type.lanes, lift(value, self.type))

    def _in_blocks(self, move_block: Callable[[Any], None]) -> int:
        """Cover the flat positions with blocks of one per lane. Returns where the few that are left over begin."""
        lanes = self.type.lanes
        whole = self.count - self.count % lanes
        for start in self.steps(0, whole, lanes):
            move_block(start)
        if not whole or self.count - whole <= lanes // 4:
            return whole
        move_block(self.count - lanes)
        return self.count

    def read(self, starts: Sequence[Val], row_stride: Val, column_stride: Val) -> None:
        """Load a matrix for each lane, or the same one for all if there is only one start."""

        def read_block(start: Any) -> None:
            for step, value in enumerate(transposed([load(at + start, self.type.lanes) for at in starts])):
                self[0, start + step] = value

        if len(starts) > 1 and (row_stride.literal, column_stride.literal) == (self.columns, 1):
            for position in self.steps(self._in_blocks(read_block), self.count):
                self[0, position] = vector([at[position] for at in starts])
        elif self.count:
            for row in self.steps(self.count // self.columns):
                for column in self.steps(self.columns):
                    offset = row_stride * row + column_stride * column
                    self[row, column] = vector([at[offset] for at in starts])

    def write(self, starts: Sequence[Val]) -> None:
        """Store each lane's matrix densely."""

        def write_block(start: Any) -> None:
            rows = transposed([self[0, start + step] for step in range(self.type.lanes)])
            for at, row in zip(starts, rows, strict=True):
                store(at + start, row)

        for position in self.steps(self._in_blocks(write_block), self.count):
            value = self[0, position]
            for lane, at in enumerate(starts):
                at[position] = value[lane]


def _eliminate(a: _Cells, b: _Cells, pivots: _Cells) -> None:
    """Make `a` upper triangular with partial pivoting. Lanes choose different rows, so a swap is two selects."""
    n, steps = a.columns, a.steps

    def number(row: ValLike) -> Val:  # A float, since comparing those gives a mask as wide as the elements.
        return lift(row.to(a.type.dtype) if isinstance(row, Val) else row, a.type)

    for k in steps(n):
        largest, chosen = Var(abs(a[k, k])), Var(number(k))
        for i in steps(k + 1, n):
            size, best = abs(a[i, k]), largest.value
            largest.value, chosen.value = select(size > best, size, best), select(size > best, number(i), chosen.value)
        for i in steps(k + 1, n):
            swap = chosen.value == number(i)
            for cells, first in ((a, k), (b, 0)):
                for j in steps(first, cells.columns):
                    top, low = cells[k, j], cells[i, j]
                    cells[k, j], cells[i, j] = select(swap, low, top), select(swap, top, low)
        pivot = a[k, k]
        pivots[0, k] = select(chosen.value == number(k), pivot, -pivot)
        # Below a zero pivot all is zero already. Dividing, unlike a reciprocal, cancels equal rows exactly.
        divisor = select(pivot == 0, const(-1, a.type), -pivot)
        for i in steps(k + 1, n):
            factor = a[i, k] / divisor
            for cells, first in ((a, k + 1), (b, 0)):
                for j in steps(first, cells.columns):
                    cells[i, j] = fma(factor, cells[k, j], cells[i, j])


def _substitute_back(a: _Cells, b: _Cells) -> None:
    n, steps = a.columns, a.steps
    for done in steps(n):
        k = n - 1 - done
        for j in steps(b.columns):
            b[k, j] = b[k, j] / a[k, k]
        for i in steps(k):
            factor = -a[i, k]
            for j in steps(b.columns):
                b[i, j] = fma(factor, b[k, j], b[i, j])


def fits_in_lanes(target: CpuTarget, a: TensorType, b: TensorType) -> bool:
    sides = (*a.shape[-2:], *b.shape[-2:])
    return a.dtype.is_float and all(
        isinstance(side, int) and side <= target.tuning.largest_lane_system for side in sides
    )


def solve_in_lanes(target: CpuTarget, a: TensorType, b: TensorType) -> ExternKernel:
    n, m = b.shape[-2:]
    assert isinstance(n, int) and isinstance(m, int)
    type, batch_axes = Type(a.dtype, min(target.lanes(a.dtype), _MAX_LANES)), a.rank - 2
    count, work = product(a.shape[:-2]), n * n * (n + m)
    per_task = type.lanes * (target.tuning.task_work // (type.lanes * (work + 32)) + 1)

    def solve_group(job: Task, indices: list[Val]) -> None:
        def starts(operand: StridedArray) -> list[Val]:
            return [operand.address + batch_offset(operand, batch_axes, index) for index in indices]

        shapes = ((n, n), (n, m), (1, n))
        matrix, solution, pivots = (
            _Cells(type, *shape, work <= target.tuning.unrolled_system_work) for shape in shapes
        )
        for cells, operand in zip((matrix, solution), job.inputs, strict=True):
            shared = all(stride.literal == 0 for stride in operand.strides[:batch_axes])
            cells.read([operand.address] if shared else starts(operand), *operand.strides[batch_axes:])
        _eliminate(matrix, solution, pivots)
        _substitute_back(matrix, solution)
        for cells, operand in zip((solution, pivots), job.outputs, strict=True):
            cells.write([operand.address + index * cells.count for index in indices])

    def task(job: Task) -> None:
        first, total = job.task * per_task, job.size(count)
        for group in loop(first, minimum(first + per_task, total), type.lanes):
            # Lanes past the end repeat the last system, and store the same results in the same place.
            solve_group(job, [minimum(group + lane, total - 1) for lane in range(type.lanes)])

    return ExternKernel(task, ceil_div(count, per_task), count * work)
