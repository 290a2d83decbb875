"""Shifts, divisors, the parts of floating-point numbers, and the piecewise functions beside them."""

import numpy as np
import pytest
from harness import check_gradient, check_op, normal, run_compiled, run_eagerly

import graphc


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny, 0.75, 1, 6, info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(d, marks=pytest.mark.thorough) for d in ("float16", "float64"))]
)
def test_the_parts_of_floats_are_exact(dtype):
    def function(x, y):
        return [x.nextafter(y), x.copysign(y), x.signbit(), *x.frexp(), x.fmax(y), x.isposinf(), x.isneginf()]

    x, y = (part.copy() for part in np.meshgrid(edges(dtype), edges(dtype)))
    with np.errstate(all="ignore"):
        expected = [np.nextafter(x, y), np.copysign(x, y), np.signbit(x), *np.frexp(x), np.fmax(x, y)]
    for results in (run_eagerly(function, x, y), run_compiled(function, x, y, unknown=[0])):
        for got, want in zip(results, [*expected, np.isposinf(x), np.isneginf(x)], strict=True):
            np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(results[1])[:, :-1], np.signbit(y)[:, :-1])


def test_ldexp_and_hypot_outlast_their_steps():
    x, y = np.float32([1e-40, 1e38, 0, 3, 1, 3e30]), np.int32([250, -250, 9999, -2, -9999, 0])
    for run in (run_eagerly, run_compiled):
        scaled, length = run(lambda x, y: [x.ldexp(y), x.hypot(x / 2)], x, y)
        np.testing.assert_array_equal(scaled, np.ldexp(x, y))
        np.testing.assert_allclose(length, np.hypot(x, x / 2), rtol=1e-4)


def test_integers():
    def function(x, y):
        count = y % 40
        shifts = [x.bitwise_left_shift(count), x.bitwise_right_shift(count), x.bitwise_right_shift(count, False)]
        return [x.gcd(y), x.lcm(y), x.copysign(y), x.copysign(-0.0), *shifts]

    def reference(x, y):
        logical = (x.view("uint32") >> (y % 40).astype("uint32")).view("int32")
        signed = np.copysign(x, y).astype("int32")
        return [np.gcd(x, y), np.lcm(x, y), signed, -abs(x), x << y % 40, x >> y % 40, logical]

    check_op(function, reference, np.int32([[0], [-12], [610], [7]]), np.int32([[0, 18, -987, 7, 1]]))
    with pytest.raises(TypeError, match="takes integers, not float32"):
        graphc.gcd(graphc.ones([2]), 3)


def piecewise(x, y):
    angles = [x.deg2rad(), x.rad2deg(), x.polar(y)]
    return [x.fmax(y), x.fmin(y), x.floor().heaviside(y), x.frac(), x.hypot(y), x.copysign(y), x.ldexp(y), *angles]


def test_piecewise_functions():
    def reference(x, y):
        steps = [np.heaviside(np.floor(x), y), np.modf(x)[0], np.hypot(x, y), np.copysign(x, y), x * 2**y]
        return [np.fmax(x, y), np.fmin(x, y), *steps, np.deg2rad(x), np.rad2deg(x), x * np.exp(1j * y)]

    x, y = normal(3, 4, dtype="float64"), normal(1, 4, dtype="float64")
    check_op(piecewise, reference, x, y, unknown=[1])
    check_gradient(lambda x, y: [*piecewise(x, y), x.frexp()[0]], x, y, unknown=[1])


def test_ranges_and_predicates():
    def function(z):
        ranges = [graphc.range(0, 1, 0.1), graphc.range(6, 0, -2), graphc.logspace(0, 3, z.shape[0], 2)]
        return [*ranges, z.isreal(), z.is_empty(), z[:0].is_empty(), graphc.positive(z)]

    def reference(z):
        return [np.linspace(0, 1, 11), [6, 4, 2, 0], np.logspace(0, 3, 4, base=2), np.isreal(z), False, True, z]

    check_op(function, reference, np.complex64([1, 1j, 0, 2 + 1j]), unknown=[0])


def test_views_of_another_width():
    dtypes = ["uint8", "int16", "float64", "complex64"]
    x = normal(3, 4)
    for run in (run_eagerly, run_compiled):
        results = run(lambda x: [*map(x.view, dtypes), x.view("complex128").view("int8").view("float32")], x)
        for got, dtype in zip(results, [*dtypes, "float32"], strict=True):
            np.testing.assert_array_equal(got, x.view(dtype), strict=True)
    words = graphc.zeros([2], "int32")
    words.view("uint8")[5] = 1
    assert words.tolist() == [0, 256]
