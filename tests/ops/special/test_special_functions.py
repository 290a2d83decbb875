"""The special functions against SciPy. As a script, this prints the errors that docs/accuracy.md states."""

import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, run_compiled, run_eagerly
from scipy import special

import graphc

EDGES = [0.0, -0.0, 1, 2, -1, -2, 0.5, -0.5, -1.5, 1e-30, -1e-30, 1e30, np.nan]


def positive(rng, count):
    return np.concatenate([rng.uniform(0, 12, count), 10 ** rng.uniform(-30, 30, count)])


def negative(rng, count):
    return -np.concatenate([rng.uniform(0, 12, count), 10 ** rng.uniform(-8, 5, count)])


def signed(rng, count):
    return np.concatenate([rng.uniform(-25, 25, count), 10 ** rng.uniform(-30, 3, count)])


def unit(rng, count):
    return np.concatenate(
        [rng.uniform(0, 1, count), 1 - 10 ** rng.uniform(-16, 0, count), 10 ** rng.uniform(-30, 0, 9)]
    )


def exact_sinc(x):
    x, pi = x.astype(np.longdouble), 4 * np.arctan(np.longdouble(1))
    return np.sin(pi * (x - np.round(x))) * (1 - 2 * (np.round(x) % 2)) / (pi * x)


def exact_logit(x):
    x = x.astype(np.longdouble)
    return np.where(x < 0.25, np.log(x / (1 - x)), np.log1p((2 * x - 1) / (1 - x)))


def reflected_digamma(x):
    """SciPy's own multiplies by pi before it reduces the argument."""
    return np.where(x % 1, special.digamma(1 - x) - np.pi / np.tan(np.pi * (x - np.round(x))), np.nan)


def polygammas(n):
    return lambda x: graphc.polygamma(x, n), lambda x: special.polygamma(n, x)


# The function, its reference, its arguments, the least result that an error is relative to, and the bound in float64.
CASES = {
    "lgamma": (graphc.lgamma, special.gammaln, positive, 0.1, 6e-15),
    "lgamma below 0": (graphc.lgamma, special.gammaln, negative, 1, 6e-15),
    "digamma": (graphc.digamma, special.digamma, positive, 0, 2e-15),
    "digamma below 0": (graphc.digamma, reflected_digamma, negative, 1, 6e-15),
    "polygamma 1": (*polygammas(1), positive, 0, 4e-15),
    "polygamma 4": (*polygammas(4), positive, 0, 4e-15),
    "polygamma 9": (*polygammas(9), positive, 0, 6e-15),
    "erfinv": (graphc.erfinv, special.erfinv, unit, 0, 2e-15),
    "i0": (graphc.i0, lambda x: special.i0e(x) * np.exp(abs(x).astype(np.longdouble)), signed, 0, 3e-15),
    "i0e": (graphc.i0e, special.i0e, signed, 0, 3e-15),
    "i1": (graphc.i1, lambda x: special.i1e(x) * np.exp(abs(x).astype(np.longdouble)), signed, 0, 3e-15),
    "i1e": (graphc.i1e, special.i1e, signed, 0, 3e-15),
    "logit": (graphc.logit, exact_logit, unit, 0, 1e-15),
    "sinc": (graphc.sinc, exact_sinc, signed, 0, 1e-15),
}


def largest_error(got, want, floor=0):
    limits = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        rounded = want.astype(got.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    got, want = got[finite], want[finite]
    return float((abs(got - want) / np.maximum(abs(want), max(floor, limits.tiny / limits.eps))).max())


def measured(dtype, count):
    rng = np.random.default_rng(0)
    arrays = [case[2](rng, count).astype(dtype) for case in CASES.values()]

    def everything(*xs):
        return [case[0](x) for case, x in zip(CASES.values(), xs, strict=True)]

    results = zip(run_eagerly(everything, *arrays), run_compiled(everything, *arrays, unknown=[0]), strict=True)
    for (name, (_, reference, _, floor, bound)), x, both in zip(CASES.items(), arrays, results, strict=True):
        with np.errstate(all="ignore"):
            want = reference(x.astype("float64"))
        yield name, max(largest_error(got, want, floor) for got in both), bound


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.thorough)])
@pytest.mark.thorough
def test_errors_stay_within_their_bounds(dtype):
    for name, error, bound in measured(dtype, 2000):
        assert error <= (bound if dtype == "float64" else 3e-7 if name == "logit" else 7e-8), name


def incomplete(a, x):
    return graphc.gammainc(a, x), graphc.gammaincc(a, x)


def incomplete_errors(dtype, count):
    rng = np.random.default_rng(0)
    a = np.concatenate([10 ** rng.uniform(-12, 2, count), rng.uniform(0, 12, count), 10 ** rng.uniform(0, 4, count)])
    near = abs(a[-count:] + rng.uniform(-8, 8, count) * a[-count:] ** 0.5)
    x = np.concatenate([10 ** rng.uniform(-12, 2.5, count), rng.uniform(0, 12, count), near])
    a, x = a.astype(dtype), x.astype(dtype)
    wanted = [f(a.astype("float64"), x.astype("float64")) for f in (special.gammainc, special.gammaincc)]
    found = [*run_eagerly(incomplete, a, x), *run_compiled(incomplete, a, x, unknown=[0])]
    return [max(largest_error(got, want, 1e-20) for got in found[k::2]) for k, want in enumerate(wanted)]


def test_both_tails_of_the_incomplete_gamma_function_keep_their_digits():
    assert max(incomplete_errors("float64", 1000)) < 1e-12


def assert_each_close(got, want, tolerance=1e-13):
    np.testing.assert_allclose(got.numpy(), want, rtol=tolerance, atol=0)


def test_the_incomplete_gamma_function_at_its_edges():
    a, x = np.meshgrid(*[[0, 1e-300, 1, 1e10, 1e38, 1e300, np.inf, np.nan]] * 2)
    lower, upper = incomplete(graphc.to_tensor(a), graphc.to_tensor(x))
    undefined = np.isnan(a + x)
    assert_each_close(lower, np.where(undefined, np.nan, special.gammainc(a, x)), 1e-12)
    assert_each_close(upper, np.where(undefined, np.nan, special.gammaincc(a, x)), 1e-12)


def test_poles_and_other_edges():
    x = np.array(EDGES)
    t = graphc.to_tensor(x)
    assert_each_close(t.lgamma(), special.gammaln(x))
    assert_each_close(t.digamma(), special.digamma(x))
    for n in (1, 2, 3):
        assert_each_close(t[2:].polygamma(n), special.polygamma(n, x[2:]), 1e-12)
    assert_each_close(t.erfinv(), special.erfinv(x))
    assert_each_close(t.logit(), special.logit(x))
    assert_each_close(t.i1e(), special.i1e(x))
    assert t[:6].sinc().tolist() == [1, 1, 0, 0, 0, 0]
    infinite = graphc.to_tensor([np.inf, -np.inf])
    assert infinite.lgamma().tolist() == infinite.i0().tolist() == [np.inf, np.inf]
    assert infinite.i1().tolist() == graphc.logaddexp(infinite, infinite).tolist() == [np.inf, -np.inf]
    assert infinite.i0e().tolist() == [0, 0]
    assert graphc.polygamma(graphc.to_tensor([0.0, np.inf]), 1).tolist() == [np.inf, 0]
    by_terms = -np.exp(special.gammaln(201) - 201 * np.log(np.arange(100, 200))).sum()  # 200! is beyond float64.
    assert_each_close(graphc.to_tensor(100.0, "float64").polygamma(200), by_terms, 1e-12)


@pytest.mark.thorough
def test_the_short_formulas_broadcast_and_clip():
    def formulas(x, y):
        return graphc.logaddexp(x, y), x.logit(0.2), x.stanh(0.5, 3), (x * x + 2).multigammaln(3)

    def reference(x, y):
        clipped = special.logit(x.clip(0.2, 0.8))
        return np.logaddexp(x, y), clipped, 3 * np.tanh(x / 2), special.multigammaln(x * x + 2, 3)

    check_op(formulas, reference, np.float32([[-200], [0.3], [0.9], [200]]), np.float32([[0.3, -np.inf]]), unknown=[0])


@pytest.mark.thorough
def test_first_and_second_derivatives():
    def functions(x):
        smooth = [x.i0(), x.i1(), x.sinc(), (x / 4).erfinv(), (x / 8 + 0.5).logit(), x.stanh(), x.logaddexp(2 * x)]
        return [*smooth, (x + 0.3).lgamma(), (7 * x + 0.3).i0e(), (7 * x + 0.3).i1e()]

    check_gradient(functions, np.array([-2.7, -0.9, 0, 1e-3, 0.6, 1, 3.3]), order=2, unknown=[0], tolerance=2e-5)


@pytest.mark.thorough
def test_the_incomplete_gamma_function_has_derivatives_for_both_operands():
    a, x = np.array([[0.2], [1], [3], [30]]), np.array([[0.1, 0.9, 2.5, 29]])
    check_gradient(graphc.gammaincc, a, x, unknown=[0])


def test_gradients_at_edges():
    a, x = (graphc.to_tensor(v, stop_gradient=False) for v in ([0.5, 1, 2, 2, 0], [0, 0, 0, np.inf, 2]))
    for_a, for_x = graphc.grad(graphc.gammainc(a, x), [a, x])
    assert_close(for_a.numpy(), [0, 0, 0, 0, -special.exp1(2)])
    assert for_x.tolist() == [np.inf, 1, 0, 0, 0]
    y = graphc.to_tensor([-np.inf, 0, 0.5, 1], stop_gradient=False)
    assert graphc.grad(y.logit(0.1), y)[0].tolist() == [0, 0, 4, 0]
    assert graphc.grad(y.logaddexp(y.detach()), y)[0].tolist() == [0.5] * 4


def test_dtypes_and_in_place_forms():
    assert graphc.lgamma(graphc.to_tensor([1, 4])).dtype == graphc.float32
    half = graphc.to_tensor([0.3, 7.5], "float16")
    assert half.digamma().numpy().tolist() == special.digamma(half.numpy().astype("float64")).astype("float16").tolist()
    x = graphc.to_tensor([3.0, 4.0])
    assert graphc.gammaln_(x) is x
    assert_close(x.numpy(), np.log([2, 6]))


def test_bad_arguments_are_named():
    x = graphc.to_tensor([1.0, -2.5])
    with pytest.raises(ValueError, match=r"gammainc: y must be at least 0, not -2\.5"):
        graphc.gammainc(x.abs(), x)
    with pytest.raises(ValueError, match="n must be at least 0, not -1"):
        x.polygamma(-1)
    with pytest.raises(TypeError, match="n must be an integer"):
        x.polygamma(1.0)
    with pytest.raises(ValueError, match="p must be at least 1"):
        x.multigammaln(0)
    with pytest.raises(TypeError, match="takes real numbers, not complex64"):
        x.astype("complex64").i0()


if __name__ == "__main__":
    for dtype in ("float32", "float64"):
        for name, error, _ in measured(dtype, 500_000):
            print(f"{dtype} {name:16} {error:.1e}")
        print(dtype, "gammainc {:.1e}, gammaincc {:.1e}".format(*incomplete_errors(dtype, 100_000)))
