"""The Fourier transform of any length, which the host factorises when it runs.

Each factor is one of Stockham's passes over all lines, with a thread for each result. A length with a large prime
factor becomes Bluestein's convolution, which is padded to a power of two. An inverse conjugates before and after.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.passes.cuda.target import power_of_two
from graphc.passes.plan.steps import Strided
from graphc.runtime.cuda.extern.complex_numbers import Number, Variable, chosen
from graphc.runtime.cuda.extern.lines import count_of, start_of
from graphc.runtime.cuda.launching import Launcher
from graphc.runtime.loops import lir, vector_math
from graphc.runtime.loops.lir import Val

_RADICES = (2, 3, 4, 5, 7, 8, 11, 13)  # The largest that divides is taken first.
_MOST_PASSES = 40


def _turn(numerator: Val, denominator: Val, dtype: DType) -> Number:
    """exp(-2 pi i numerator / denominator), exact at quarter turns."""
    quarters = (8 * numerator + denominator) // (2 * denominator)
    angle = (4 * numerator - quarters * denominator).to(DType.float64) / denominator.to(DType.float64) * (math.pi / 2)
    near = Number((vector_math.cos(angle), -vector_math.sin(angle))).to(dtype)
    turned = chosen(quarters & 1 != 0, Number((near.parts[1], -near.real)), near)
    return chosen(quarters & 2 != 0, -turned, turned)


def _radix(rest: Val) -> Val:
    """1 if there is none."""
    radix = lir.lift(1)
    for candidate in _RADICES:
        radix = lir.select(rest % candidate == 0, candidate, radix)
    return radix


def _is_smooth(length: Val) -> Val:
    rest = lir.Var(length)
    with lir.forever():
        lir.leave_if((radix := _radix(rest.value)) == 1)
        rest.value //= radix
    return rest.value == 1


def _padded_length(length: Size) -> Size:
    """The most that the transforms can have."""
    if not isinstance(length, int):
        return 4 * length
    rest = length
    for radix in _RADICES:
        while rest and rest % radix == 0:
            rest //= radix
    return length if rest <= 1 else power_of_two(2 * length - 1)


def fft(launcher: Launcher, x: Strided, result: Strided, *, axis: int, inverse: bool) -> None:
    dtype, lines, length = x.type.dtype, count_of(x, [axis]), x.type.shape[axis]
    most = _padded_length(length)
    may_convolve = most != length
    first, second = (launcher.scratch(dtype.real, 2 * (lines + may_convolve) * most) for _ in range(2))
    turns = launcher.scratch(dtype.real, 2 * most)
    with lir.when(launcher.size(lines * length) > 0):
        n, count = launcher.size(length), launcher.size(lines)
        convolves, padded = ~_is_smooth(n), lir.Var(n)
        with lir.when(convolves):
            padded.value = 1
            with lir.forever():
                lir.leave_if(padded.value >= 2 * n - 1)
                padded.value *= 2
        m, extra = padded.value, convolves.to(DType.int64)

        def chirp(position: Val, size: Val) -> Number:
            return _turn(position * position % (2 * size), 2 * size, dtype)

        for inside, number in launcher.for_each("turns", m):
            _turn(number, inside.given(m), dtype).write(inside.given(turns), number)
        for inside, number in launcher.for_each("spread", (count + extra) * m):  # The last line is the chirp's.
            size, whole, value = inside.size(length), inside.given(m), Variable(Number.of(0.0, dtype))
            line, position = number // whole, number % whole
            with lir.when((line < inside.size(lines)) & (position < size)):
                read = Number.read(start_of(inside, x, [axis], line), position * inside.size(x.strides[axis]), dtype)
                value.value = read.conjugate() if inverse else read
            if may_convolve:
                distance = lir.minimum(position, whole - position)
                with lir.when((whole != size) & (distance < size)):
                    factor = chirp(distance, size)
                    value.value = chosen(line < inside.size(lines), value.value * factor, factor.conjugate())
            value.value.write(inside.given(first), number)

        def multiply(source: Val, target: Val) -> None:
            for inside, number in launcher.for_each("convolve", count * m):
                whole, spectra = inside.given(m), inside.given(source)
                kernel = Number.read(spectra, inside.size(lines) * whole + number % whole, dtype)
                (Number.read(spectra, number, dtype) * kernel).conjugate().write(inside.given(target), number)

        done = _transform(
            launcher, count + extra, m, (first, second), turns, dtype, extra, multiply if may_convolve else None
        )
        for inside, number in launcher.for_each("gather", count * n):
            size, whole = inside.size(length), inside.given(m)
            line, position = number // size, number % size
            value = Variable(Number.read(inside.given(done), line * whole + position, dtype))
            if may_convolve:
                with lir.when(whole != size):
                    value.value = value.value.conjugate() * chirp(position, size) / whole.to(dtype.real)
            place = start_of(inside, result, [axis], line), position * inside.size(result.strides[axis])
            (value.value.conjugate() if inverse else value.value).write(*place)


def _transform(
    launcher: Launcher,
    lines: Val,
    length: Val,
    arrays: tuple[Val, Val],
    turns: Val,
    dtype: DType,
    again: Val,
    between: Callable[[Val, Val], None] | None,
) -> Val:
    """Of the lines in the first array, and if `again` is 1, of what `between` makes of that. Returns where it ends."""
    source, target = map(lir.Var, arrays)
    for turn in lir.loop(1 + again):
        if between is not None:
            with lir.when(turn == 1):
                between(source.value, target.value)
                source.value, target.value = target.value, source.value
        done = lir.Var(1)
        with lir.forever():
            lir.leave_if(done.value == length)
            radix = _radix(length // done.value)
            _pass(
                launcher, (lines - turn) * length, length, done.value, radix, (source.value, target.value, turns), dtype
            )
            source.value, target.value, done.value = target.value, source.value, done.value * radix
    return source.value


def _pass(
    launcher: Launcher, count: Val, length: Val, done: Val, radix: Val, arrays: tuple[Val, ...], dtype: DType
) -> None:
    """From transforms of `done` elements to those of `radix` times as many."""
    spans = done * radix, length // radix, length // (done * radix)
    for inside, number in launcher.for_each("pass", count, times=2 * _MOST_PASSES):
        source, target, turns = map(inside.given, arrays)
        size, old, (new, apart, unit) = inside.given(length), inside.given(done), map(inside.given, spans)
        position = number % size
        frequency = position % new
        first, step = number - position + position // new * old + frequency % old, frequency * unit
        total, phase = Variable(Number.read(source, first, dtype)), lir.Var(0)
        for term in lir.loop(1, inside.given(radix)):
            phase.value = lir.select(phase.value + step < size, phase.value + step, phase.value + step - size)
            factor = Number.read(turns, phase.value, dtype)
            total.value = total.value.plus_product(Number.read(source, first + term * apart, dtype), factor)
        total.value.write(target, number)
