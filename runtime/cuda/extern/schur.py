"""Eigenvalues of small general matrices, by shifted QR steps in double precision.

The balancing, shifts and tests of convergence are those that LAPACK's `geev` uses, so that the eigenvalues mostly come
in its order. Real matrices are held as complex ones, whose imaginary parts stay zero until a conjugate pair splits off.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphc.graph.dtypes import DType
from graphc.passes.plan.steps import Strided
from graphc.runtime.cuda.extern.complex_numbers import Number, Variable, chosen
from graphc.runtime.cuda.extern.matrices import make_reflector
from graphc.runtime.cuda.extern.own_matrices import Local, Stored, each_thread, normalized, or_nan, shape_of
from graphc.runtime.cuda.launching import Launcher
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val

_WIDE = DType.complex128
_NEGLIGIBLE = 1e-150  # Beside a largest element of 1. Its square does not underflow.
_MOST_STEPS = 300  # For each eigenvalue. Two or three are usual.
_PATIENCE = 10  # Steps without an eigenvalue, after which another shift breaks a cycle.


def _number(value: float | Val) -> Number:
    return Number.of(value, _WIDE)


class _Similar:
    """A matrix on its way to a triangle, and the `basis` in which it is the original."""

    def __init__(self, matrix: Local, dtype: DType) -> None:
        self.h, self.order, self.is_real = matrix, matrix.rows, not dtype.is_complex
        self.epsilon = float(np.finfo(dtype.numpy).eps)
        self.basis = Local.identity(matrix.thread, _WIDE, self.order, self.order)
        self.column = Local(matrix.thread, _WIDE, self.order, 1)

    def exchange(self, p: Val, q: Val) -> None:
        self.h.swap(p, q)
        for matrix in (self.h, self.basis):
            for i in lir.loop(self.order):
                matrix[i, p], matrix[i, q] = matrix[i, q], matrix[i, p]

    def isolate(self) -> tuple[Val, Val]:
        """Move aside the rows, then the columns, that show an eigenvalue already. Returns the range of the others."""
        start, stop = lir.Var(0), lir.Var(self.order)
        for of_rows in (True, False):
            for _ in lir.loop(self.order):
                first, last = start.value, stop.value - 1
                for k in (last - step if of_rows else step for step in lir.loop(first, last + 1)):
                    others = lir.Var(_number(0.0).real)
                    for j in lir.loop(start.value, stop.value):
                        others.value += lir.select(j == k, 0.0, self.h[(k, j) if of_rows else (j, k)].size())
                    with lir.when(others.value == 0.0):
                        self.exchange(k, stop.value - 1 if of_rows else start.value)
                        stop.value, start.value = stop.value - int(of_rows), start.value + int(not of_rows)
        return start.value, stop.value

    def balance(self, start: Val, stop: Val) -> None:
        """Scale by powers of two until each row is about as long as its column."""
        for _ in lir.loop(_MOST_STEPS):
            is_done = lir.Var(lir.const(True, lir.BOOL))
            for k in lir.loop(start, stop):
                down, across, factor = (lir.Var(_number(value).real) for value in (0.0, 0.0, 1.0))
                for j in lir.loop(start, stop):
                    down.value += self.h[j, k].square()
                    across.value += self.h[k, j].square()
                column, row = (lir.intrinsic("sqrt", each.value) + _NEGLIGIBLE for each in (down, across))
                with lir.forever():
                    ratio = column * factor.value * factor.value / row
                    lir.leave_if(~((ratio < 0.5) | (ratio >= 2.0)))
                    factor.value *= lir.select(ratio < 0.5, _number(2.0).real, 0.5)
                with lir.when(column * factor.value + row / factor.value < (column + row) * 0.95):
                    is_done.value = lir.const(False, lir.BOOL)
                    for j in lir.loop(self.order):
                        self.h[k, j] = self.h[k, j] / factor.value
                        for matrix in (self.h, self.basis):
                            matrix[j, k] = matrix[j, k] * factor.value
            lir.leave_if(is_done.value)

    def reflect(self, first: Val, count: Any) -> None:
        """On both sides, by the reflector of `count` rows from `first` that clears all but the top of `column`."""
        v = self.column
        for i in lir.loop(count, self.order):
            v[i, 0] = _number(0.0)
        scale, v[0, 0] = make_reflector(v, 0), _number(1.0)
        for matrix, is_left in ((self.h, True), (self.h, False), (self.basis, False)):

            def place(i: Val, j: Val, is_left: bool = is_left) -> tuple[Val, Val]:
                return (first + i, j) if is_left else (j, first + i)

            for j in lir.loop(self.order):
                total = Variable(_number(0.0))
                for i in lir.loop(count):
                    total.value += matrix[place(i, j)] * (v[i, 0].conjugate() if is_left else v[i, 0])
                amount = total.value * (scale.conjugate() if is_left else scale)
                for i in lir.loop(count):
                    matrix[place(i, j)] -= amount * (v[i, 0] if is_left else v[i, 0].conjugate())

    def clear_below(self, k: Val, count: Any) -> None:
        """Of the `count` elements under h[k, k], leave only the first."""
        for i in lir.loop(count):
            self.column[i, 0] = self.h[k + 1 + i, k]
        self.reflect(k + 1, count)
        for i in lir.loop(1, count):
            self.h[k + 1 + i, k] = _number(0.0)

    def splits_at(self, k: Val) -> Val:
        """Ahues and Tisseur's test of whether h[k, k - 1] moves no eigenvalue."""
        below, above = self.h[k, k - 1].size(), self.h[k - 1, k].size()
        before, own = self.h[k - 1, k - 1], self.h[k, k]
        is_small = below <= (before.size() + own.size()) * self.epsilon
        is_weak = below * above <= own.size() * (before - own).size() * self.epsilon + _NEGLIGIBLE**2
        return (below <= _NEGLIGIBLE) | (is_small & is_weak)

    def roots(self, k: Val) -> tuple[Number, Number]:
        """The eigenvalues of the 2 x 2 block that ends at h[k, k], less that element: the further, then the nearer."""
        half, product = (self.h[k - 1, k - 1] - self.h[k, k]) * _number(0.5), self.h[k, k - 1] * self.h[k - 1, k]
        root = (half * half + product).root()
        further = half + chosen((half.conjugate() * root).real < 0.0, -root, root)
        return further, chosen(further.size() == 0.0, further, -product / further)

    def split_pair(self, k: Val) -> None:
        """Make a triangle of the real 2 x 2 block that ends at h[k, k]."""
        (further, nearer), own = self.roots(k), self.h[k, k]
        further = Number((further.real, abs(further.parts[1])))
        self.column[0, 0], self.column[1, 0] = further, self.h[k, k - 1]
        self.reflect(k - 1, 2)
        self.h[k - 1, k - 1], self.h[k, k - 1] = own + further, _number(0.0)
        self.h[k, k] = own + chosen(further.parts[1] == 0.0, nearer, further.conjugate())

    def step(self, low: Val, high: Val, tries: Val) -> None:
        """Chase a bulge down the block. A real one takes the shift and its conjugate at once, and so stays real."""
        h, width = self.h, 2 + self.is_real
        at_end = tries % (2 * _PATIENCE) == 0
        k = lir.select(at_end, high, low + 1)
        size = h[k, k - 1].size()
        if self.is_real:
            size += chosen(at_end, h[high - 1, high - 2], h[low + 2, low + 1]).size()
        unusual = chosen(at_end, h[high, high], h[low, low])
        unusual += Number((size * 0.75, size * (math.sqrt(0.4375) * self.is_real)))
        shift = chosen(tries % _PATIENCE == 0, unusual, h[high, high] + self.roots(high)[1])
        top, below = h[low, low] - shift, h[low + 1, low]
        entries = [top, below]
        if self.is_real:
            trace = _number((top + h[low + 1, low + 1] - shift).real)
            entries = [_number(top.square()) + h[low, low + 1] * below, below * trace, below * h[low + 2, low + 1]]
        for i, entry in enumerate(entries):
            self.column[i, 0] = entry
        self.reflect(low, width)
        for k in lir.loop(low, high - 1):
            self.clear_below(k, lir.minimum(high - k, width))

    def triangulate(self) -> Val:
        """Returns whether it converged."""
        self.balance(*self.isolate())
        for k in lir.loop(self.order - 2):
            self.clear_below(k, self.order - 1 - k)
        last, tries = lir.Var(self.order - 1), lir.Var(0)
        for _ in lir.loop(_MOST_STEPS * self.order):
            high, low = last.value, lir.Var(0)
            lir.leave_if(high <= 0)
            for k in lir.loop(1, high + 1):
                low.value = lir.select(self.splits_at(k), k, low.value)
            with lir.when(low.value > 0):
                self.h[low.value, low.value - 1] = _number(0.0)
            with lir.when(high - low.value > int(self.is_real)):
                tries.value += 1
                if self.order > 1 + self.is_real:
                    self.step(low.value, high, tries.value)
            with lir.otherwise():
                if self.is_real and self.order > 1:
                    with lir.when(high > low.value):
                        self.split_pair(high)
                last.value, tries.value = low.value - 1, lir.lift(0)
        return last.value <= 0

    def eigenvector(self, k: Val, vector: Local) -> None:
        """Of length 1, with its largest element real."""
        h, x = self.h, self.column
        x[k, 0], least = _number(1.0), h[k, k].size() * self.epsilon + _NEGLIGIBLE
        for i in (k - 1 - done for done in lir.loop(k)):
            total, gap = Variable(_number(0.0)), h[k, k] - h[i, i]
            for j in lir.loop(i + 1, k + 1):
                total.value += h[i, j] * x[j, 0]
            x[i, 0] = total.value / chosen(gap.size() < least, _number(-least), gap)
            unit = lir.maximum(x[i, 0].size(), 1.0)  # Repeated eigenvalues would make it overflow.
            for j in lir.loop(i, k + 1):
                x[j, 0] /= unit
        largest = Variable(_number(0.0))
        for i in lir.loop(self.order):
            total = Variable(_number(0.0))
            for j in lir.loop(k + 1):
                total.value += self.basis[i, j] * x[j, 0]
            vector[i, 0] = total.value
            largest.value = chosen(total.value.magnitude() > largest.value.magnitude(), total.value, largest.value)
        is_real = (h[k, k].parts[1] == 0.0) & self.is_real
        unit_element = chosen(is_real & (largest.value.real < 0.0), -largest.value, largest.value)
        squares = lir.Var(_number(0.0).real)
        for i in lir.loop(self.order):
            element = vector[i, 0] / unit_element
            vector[i, 0] = chosen(
                is_real | ((vector[i, 0] - largest.value).size() == 0.0), _number(element.real), element
            )
            squares.value += vector[i, 0].square()
        for i in lir.loop(self.order):
            vector[i, 0] /= lir.intrinsic("sqrt", squares.value)


def geev(launcher: Launcher, a: Strided, values: Strided, vectors: Strided) -> None:
    for thread in each_thread(launcher, "geev", a, may_unroll=False):
        _eigenpairs(Stored(thread, a), shape_of(a)[0], Stored(thread, values, 1), Stored(thread, vectors))


def _eigenpairs(a: Stored, order: int, values: Stored, vectors: Stored) -> None:
    matrix, unit = normalized(a.thread, _WIDE, (order, order), lambda i, j: a[i, j])
    form, vector, is_sound = _Similar(matrix, a.dtype), Local(a.thread, _WIDE, order, 1), lir.Var(matrix.is_finite())
    with lir.when(is_sound.value):
        is_sound.value = form.triangulate()
    for k in lir.loop(order):
        values[0, k] = or_nan(is_sound.value, matrix[k, k] * unit, values.dtype)
        with lir.when((matrix[k, k].parts[1] < 0.0) & (k > 0) & form.is_real):  # The second of a conjugate pair.
            for i in lir.loop(order):
                vector[i, 0] = vector[i, 0].conjugate()
        with lir.otherwise():
            form.eigenvector(k, vector)
        for i in lir.loop(order):
            vectors[i, k] = or_nan(is_sound.value, vector[i, 0], vectors.dtype)
