"""The Fourier transform: Stockham's passes for the small prime factors, and Bluestein's convolution for other lengths.

The length is factorised when the kernel runs, so the code is the same for all. Lines are interleaved in scratch, with
the real parts apart from the imaginary ones, and a pass then works on runs of adjacent elements that share a twiddle.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import ceil_div, floor_div, max_size, min_size, product
from graphc.graph.types import TensorType
from graphc.passes.cpu.target import CpuTarget
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, StridedArray, Task
from graphc.runtime.cpu.extern.lapack import batch_offset
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val, ValLike, Var, fma, forever, leave_if, load, loop, minimum, select, store, when
from graphc.runtime.loops.vector_math.floats import polynomial

_RADICES = (4, 2, 3, 5, 7)
_BAND = 8  # Elements of a line that are copied together, so that interleaving uses whole cache lines on both sides.
_SINE, _COSINE = ([(-1) ** k / math.factorial(2 * k + first) for k in range(9)] for first in (1, 0))


@dataclass(frozen=True)
class _Complex:
    real: Val
    imag: Val

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: _Complex) -> _Complex:
        real = fma(self.real, other.real, -(self.imag * other.imag))
        return _Complex(real, fma(self.real, other.imag, self.imag * other.real))

    def scaled(self, factor: ValLike) -> _Complex:
        return _Complex(self.real * factor, self.imag * factor)

    def conj(self) -> _Complex:
        return _Complex(self.real, -self.imag)

    def times_i(self) -> _Complex:
        return _Complex(-self.imag, self.real)


class _Array(NamedTuple):
    """The addresses of real and of imaginary parts. Two vectors past the end may be read and written."""

    real: Val
    imag: Val

    def get(self, index: ValLike, lanes: int = 1) -> _Complex:
        return _Complex(load(self.real + index, lanes), load(self.imag + index, lanes))

    def set(self, index: ValLike, z: _Complex) -> None:
        store(self.real + index, z.real.to(self.real.type.dtype))
        store(self.imag + index, z.imag.to(self.real.type.dtype))


def _chosen(condition: Val, a: _Array, b: _Array) -> _Array:
    return _Array(select(condition, a.real, b.real), select(condition, a.imag, b.imag))


def _lanes(array: _Array) -> int:
    return lir.current_module().target.lanes(array.real.type.dtype)


def _fill_roots(real: Val, imag: Val, order: Val) -> None:
    """exp(-2 pi i k / order) for each k. Whole quarter turns are taken out exactly, so that no digit is lost."""
    lanes, whole = lir.current_module().target.lanes(DType.float64), order.to(DType.float64)
    for first in loop(0, order, lanes):
        fourfold = (lir.lane_numbers(lanes, DType.float64) + first.to(DType.float64)) * 4.0
        quarters = lir.intrinsic("rint", fourfold / whole)
        angle = (quarters * whole - fourfold) / whole * (math.pi / 2)
        root = _Complex(polynomial(angle * angle, _COSINE), angle * polynomial(angle * angle, _SINE))
        is_odd = (quarters == 1.0) | (quarters == 3.0)
        root = _Complex(select(is_odd, root.imag, root.real), select(is_odd, -root.real, root.imag))
        _Array(real, imag).set(first, root.scaled(select(abs(quarters - 2.5) < 1.0, -1.0, lir.lift(1.0, angle.type))))


def _butterfly(x: Sequence[_Complex]) -> list[_Complex]:
    """The transform of 2, 4 or an odd number of elements."""
    radix = len(x)
    if radix == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if radix == 4:
        (a, b), (c, d) = _butterfly(x[::2]), _butterfly(x[1::2])
        return [a + c, b - d.times_i(), a - c, b + d.times_i()]
    half = range(1, radix // 2 + 1)
    sums, differences = zip(*(_butterfly([x[j], x[-j]]) for j in half), strict=True)
    y = [sum(sums, x[0])] * radix
    for k in half:
        angles = [math.tau * math.remainder(j * k, radix) / radix for j in half]
        even = sum((z.scaled(math.cos(angle)) for z, angle in zip(sums, angles, strict=True)), x[0])
        first, *rest = (z.scaled(math.sin(angle)) for z, angle in zip(differences, angles, strict=True))
        y[-k], y[k] = _butterfly([even, sum(rest, first).times_i()])
    return y


def _pass(radix: int, x: _Array, y: _Array, roots: _Array, groups: Val, done: Val, run: Val) -> None:
    lanes = _lanes(x)
    for group in loop(groups):
        twiddles = [roots.get(group * done * k) for k in range(1, radix)]
        for start in loop(0, run, lanes):
            # The last vector of a long run overlaps the one before. That of a short run spills into the next one.
            offset = minimum(start, lir.maximum(run - lanes, 0))
            first, *rest = _butterfly([x.get(offset + run * (group + groups * j), lanes) for j in range(radix)])
            for k, z in enumerate([first, *(z * twiddle for z, twiddle in zip(rest, twiddles, strict=True))]):
                y.set(offset + run * (group * radix + k), z)


def _for_each_factor(length: Val, radices: Sequence[int], visit: Callable[[int, Val], None]) -> Val:
    """Call `visit(radix, what is left of the length)`. Returns the part that has none of these factors."""
    left = Var(length)
    for radix in radices:
        with forever():
            leave_if(left.value % radix != 0)
            left.value //= radix
            visit(radix, left.value)
    return left.value


def _passes(radices: Sequence[int], length: Val, lines: Val, *addresses: Val) -> Val:
    """Transform the first array, with the second to spare. Returns whether the result is in that one."""
    data, spare, roots = (_Array(*addresses[k : k + 2]) for k in (0, 2, 4))
    done, in_spare = Var(1), Var(lir.const(False, lir.BOOL))

    def take(radix: int, groups: Val) -> None:
        x, y = _chosen(in_spare.value, spare, data), _chosen(in_spare.value, data, spare)
        _pass(radix, x, y, roots, groups, done.value, done.value * lines)
        done.value, in_spare.value = done.value * radix, ~in_spare.value

    _for_each_factor(length, radices, take)
    return in_spare.value.to(DType.int64)


def _convolution_length(n: Val) -> Val:
    """2 n - 1, rounded up to three significant bits, which leaves only small factors. It is at most 5 n / 2."""
    unit = Var(1)
    with forever():
        leave_if(unit.value * 8 >= 2 * n - 1)
        unit.value *= 2
    return (2 * n - 2 + unit.value) & -unit.value


class _Transform:
    """The tables for one length, and the steps that use them."""

    def __init__(self, n: Val, radices: Sequence[int], is_direct: bool, arrays: Sequence[_Array]) -> None:
        self.n, self.radices, self.is_direct = n, radices, is_direct
        self.data, self.spare, self.roots, self.chirp, self.response = arrays
        self.length = n
        if not is_direct:
            self.convolves = _for_each_factor(n, radices, lambda radix, left: None) != 1
            self.length = select(self.convolves, _convolution_length(n), n)
            with when(self.convolves):
                self._make_chirp()
        self._make_roots(self.roots, self.length)
        if not is_direct:
            with when(self.convolves):
                self._make_response()

    def _make_roots(self, roots: _Array, order: Val) -> None:
        lir.subroutine(f"roots_of_unity_{roots.real.type.dtype.label}", _fill_roots, None, *roots, order)

    def _make_chirp(self) -> None:
        """exp(-pi i k k / n), since j k = (j j + k k - (k - j) (k - j)) / 2 makes the transform a convolution."""
        square, period = Var(0), 2 * self.n
        self._make_roots(self.data, period)
        for k in loop(self.n):
            self.chirp.set(k, self.data.get(square.value))
            square.value += 2 * k + 1
            square.value -= select(square.value < period, 0, period)

    def _make_response(self) -> None:
        self._clear(self.data, lir.lift(0), self.length)
        for k in loop(self.n):
            for place in (k, self.length - k):
                self.data.set(place, self.chirp.get(k).conj())
        spectrum, _ = self._transformed(self.data, self.spare, lir.lift(1))
        for k in loop(self.length):
            for target, source in zip(self.response, spectrum, strict=True):
                target[k] = source[k] / self.length.to(source.type.dtype)

    def _clear(self, x: _Array, start: Val, stop: Val) -> None:
        zero = lir.const(0, lir.Type(x.real.type.dtype, _lanes(x)))
        for k in loop(start, stop, _lanes(x)):
            x.set(k, _Complex(zero, zero))

    def _transformed(self, x: _Array, spare: _Array, lines: Val) -> tuple[_Array, _Array]:
        name = f"fourier_{x.real.type.dtype.label}_{''.join(map(str, self.radices))}"
        body = functools.partial(_passes, self.radices)
        in_spare = lir.subroutine(name, body, lir.I64, self.length, lines, *x, *spare, *self.roots) != 0
        return _chosen(in_spare, spare, x), _chosen(in_spare, x, spare)

    def _multiply(self, y: _Array, x: _Array, factors: _Array, count: Val, lines: Val) -> None:
        for k in loop(count):  # There is at most a vector of lines.
            y.set(k * lines, x.get(k * lines, _lanes(x)) * factors.get(k))

    def run(self, lines: Val) -> _Array:
        """Transform what is in `data`."""
        if self.is_direct:
            return self._transformed(self.data, self.spare, lines)[0]
        with when(self.convolves):
            self._multiply(self.spare, self.data, self.chirp, self.n, lines)
            self._clear(self.spare, self.n * lines, self.length * lines)
        x, y = _chosen(self.convolves, self.spare, self.data), _chosen(self.convolves, self.data, self.spare)
        x, y = self._transformed(x, y, lines)
        with when(self.convolves):
            self._multiply(y, x, self.response, self.length, lines)
            # With the parts exchanged, the transform is the inverse one. As many passes again end in `data`.
            self._transformed(_Array(y.imag, y.real), _Array(x.imag, x.real), lines)
            self._multiply(self.spare, self.data, self.chirp, self.n, lines)
        return _chosen(self.convolves, self.spare, x)


def _fft(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, axis: int, inverse: bool
) -> ExternKernel:
    dtype, shape, tuning = inputs[0].dtype.real, inputs[0].shape, target.tuning
    n, lanes, others = shape[axis], target.lanes(dtype), [a for a in range(len(shape)) if a != axis]
    count = product(shape[a] for a in others)
    is_direct = isinstance(n, int) and n > 0 and pow(math.prod(_RADICES), n.bit_length(), n) == 0
    radices = [radix for radix in _RADICES if not is_direct or n % radix == 0]
    longest = n if is_direct else 5 * n // 2
    width = max_size(min_size(floor_div(tuning.fourier_points, n), lanes), 1)
    per_task = width * max_size(floor_div(tuning.fourier_points, n * width), 1)
    # An odd number of vectors each, so that equal positions do not compete for one cache set.
    room = [longest * width] * 2 + [longest] + [0 if is_direct else size for size in (n, longest)]
    room = [(ceil_div(size, 2 * lanes) * 2 + 3) * lanes for size in room for _ in range(2)]

    def elements(x: StridedArray, first: Val, lines: Val) -> Iterator[tuple[_Array, Val]]:
        """Each element of these lines, with its place in scratch. The inverse transform exchanges the parts."""
        across = StridedArray(x.address, [x.shape[a] for a in others], [x.strides[a] for a in others])
        starts = lir.scratch(DType.int64, lanes)
        for line in loop(lines):
            starts[line] = batch_offset(across, len(others), first + line)
        for band in loop(0, x.shape[axis], _BAND):
            for line in loop(lines):
                start = starts[line]
                for k in loop(band, minimum(band + _BAND, x.shape[axis])):
                    pair = x.address.view(dtype) + 2 * (start + k * x.strides[axis])
                    yield _Array(pair + int(inverse), pair + int(not inverse)), k * lines + line

    def task(job: Task) -> None:
        addresses = [job.scratch.view(dtype) + job.size(sum(room[:k])) for k in range(len(room))]
        transform = _Transform(job.size(n), radices, is_direct, list(map(_Array, addresses[::2], addresses[1::2])))
        start = job.task * job.size(per_task)
        stop = minimum(start + job.size(per_task), job.size(count))
        for first in loop(start, stop, job.size(width)):
            lines = minimum(stop - first, job.size(width))
            for pair, k in elements(job.inputs[0], first, lines):
                transform.data.set(k, pair.get(0))
            result = transform.run(lines)
            for pair, k in elements(job.outputs[0], first, lines):
                pair.set(0, result.get(k))

    return ExternKernel(task, ceil_div(count, per_task), 8 * count * n, sum(room) * dtype.itemsize)


EXTERN_KERNELS[prim.fft] = _fft
