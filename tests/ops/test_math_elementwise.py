import numpy as np
import pytest
from harness import check_gradient, check_op, normal, run_compiled, run_eagerly

import graphc
from graphc.tracing.bind import eagerly

INF, NAN = np.inf, np.nan

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "expm1", "log", "log1p", "log2")},
    **{name: getattr(np, name) for name in ("log10", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
    "square": np.square,
}
ROUNDING = {name: getattr(np, name) for name in ["floor", "ceil", "trunc", "round", "abs", "sign"]}
BINARY = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide")},
    **{name: getattr(np, name) for name in ("floor_divide", "maximum", "minimum", "pow")},
    **dict.fromkeys(["mod", "remainder", "floor_mod"], np.mod),
    "atan2": np.arctan2,
}
PREDICATES = {
    **{name: getattr(np, name) for name in ["equal", "not_equal", "less_equal", "greater_equal", "isclose"]},
    **{f"logical_{name}": getattr(np, f"logical_{name}") for name in ("and", "or", "xor")},
    "less_than": np.less,
    "greater_than": np.greater,
}


def ours(names):
    return lambda *inputs: [getattr(graphc, name)(*inputs) for name in names]


def theirs(table):
    return lambda *arrays: [reference(*arrays) for reference in table.values()]


def special_values(dtype):
    info = np.finfo(dtype)
    edge = np.log(info.max) + 0.5  # exp overflows here, but sinh and cosh do not.
    sizes = [0, info.tiny, 1e-20, 1e-5, 0.3, 0.5, 1 - info.eps, 1, 1 + info.eps, 2.5, 25, edge, 3e9, info.max, INF]
    return np.array([*sizes, *(-np.array(sizes, "float64")), NAN], dtype)


@pytest.mark.parametrize("run", [run_eagerly, run_compiled])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_are_accurate_at_special_values(dtype, run):
    x, table = special_values(dtype), FUNCTIONS | ROUNDING
    for (name, reference), got in zip(table.items(), run(ours(table), x), strict=True):
        with np.errstate(all="ignore"):
            want = reference(x.astype("float64")).astype(dtype)
        np.testing.assert_allclose(got, want, rtol=8 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny, err_msg=name)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), err_msg=name)


@pytest.mark.parametrize("dtype", ["float16", "int32", "complex128"])
@pytest.mark.thorough
def test_functions_of_other_dtypes(dtype):
    x = (normal(3, 5, dtype="complex128" if dtype == "complex128" else "float64") * 2).astype(dtype)
    wide = "complex128" if dtype == "complex128" else "float64"
    check_op(ours(FUNCTIONS), lambda x: theirs(FUNCTIONS)(x.astype(wide)), x, unknown=[0])


def test_inverse_functions_follow_the_side_of_the_branch_cut():
    table = {name: FUNCTIONS[name] for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]}
    z = np.array([complex(*p) for a in (2.0, -2.0) for b in (0.0, -0.0) for p in ((a, b), (b, a))])
    check_op(ours(table), theirs(table), z)


def test_logarithms_of_powers_of_the_base_are_whole():
    exponents = np.arange(0.0, 23.0)
    for run in (run_eagerly, run_compiled):
        twos, tens = (2 ** (5 * exponents)).astype("float32"), 10**exponents
        got = run(lambda a, b: [graphc.log2(a), graphc.log10(b)], twos, tens)
        np.testing.assert_array_equal(got, [5 * exponents, exponents])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradients_of_functions(dtype):
    def functions(x):
        return [getattr(graphc, name)(x + 1 if name == "acosh" else x) for name in FUNCTIONS]

    check_gradient(functions, 0.5 + normal(4, dtype=dtype) / 8, order=2 if dtype == "float64" else 1)


def gradients(function, *values):
    with eagerly():
        inputs = [graphc.to_tensor(value, stop_gradient=False) for value in values]
        function(*inputs).sum().backward()
        return [x.grad.tolist() for x in inputs]


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (graphc.maximum, [[1.0, 2], [1.0, 1]], [[0.5, 1], [0.5, 0]]),
        (graphc.minimum, [[1.0, 2], [1.0, 1]], [[0.5, 0], [0.5, 1]]),
        (graphc.max, [[1.0, 2, 2]], [[0, 0.5, 0.5]]),
        (graphc.min, [[1.0, NAN, 2]], [[0, 1, 0]]),
        (lambda x: x.clip(0, 1), [[-1.0, 0, 1, 2]], [[0, 1, 1, 0]]),
        (graphc.sign, [[-1.0, 0]], [[0, 0]]),
        (graphc.abs, [[-1.0, 0]], [[-1, 0]]),
        (graphc.ceil, [[0.5]], [[0]]),
        (graphc.std, [[3.0, 3]], [[0, 0]]),
        (graphc.logsumexp, [[-INF, -INF]], [[0, 0]]),
        (graphc.logsumexp, [[1e30, 1e30, -INF]], [[0.5, 0.5, 0]]),
        (graphc.asinh, [[0.0, -1e30]], [[1, 1e-30]]),
        (graphc.sinh, [[0.0]], [[1]]),
        (graphc.atan2, [[0.0, 3e30], [0.0, 4e30]], [[0, 1.6e-31], [0, -1.2e-31]]),
        (graphc.pow, [[0.0, 0], [0.0, 2]], [[0, 0], [0, 0]]),
    ],
)
def test_gradients_at_ties_kinks_and_extremes(function, inputs, expected):
    np.testing.assert_allclose(gradients(function, *inputs), expected, rtol=1e-6)


def test_binary_ops_broadcast():
    table = BINARY | PREDICATES
    x, y = np.abs(normal(4, 1, 3, dtype="float64")), normal(2, 3, dtype="float64")
    check_op(ours(table), theirs(table), x, y)
    check_gradient(ours(list(BINARY)), x, y, unknown=[0])


def test_predicates_at_special_values():
    x = np.array([0, -0.0, 1, 1 + 1e-7, INF, -INF, NAN])
    check_op(ours(PREDICATES), theirs(PREDICATES), x[:, None], x)
    table = {name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "logical_not")}
    for values in (x, np.array([complex(1, INF), complex(NAN, 0), complex(1.5e308, 1.5e308)]), np.arange(2)):
        check_op(ours(table), theirs(table), values)


def test_integer_arithmetic():
    def function(x, y):
        bitwise = ours(["bitwise_and", "bitwise_or", "bitwise_xor"])(x, y)
        return [x.divide(y, rounding_mode="trunc"), x.add(y, alpha=3), x.pow(2.0), x.bitwise_not(), x.sign(), *bitwise]

    def reference(x, y):
        return [np.trunc(x / y), x + 3 * y, x * x, ~x, np.sign(x), x & y, x | y, x ^ y]

    check_op(function, reference, np.array([7, -7, 7, -7, 0, -6]), np.array([2, 2, -2, -2, 5, 3]))
    assert (graphc.to_tensor([64], "uint8") / 256).tolist() == [0.25]


def test_scale_clip_round_and_where():
    def function(x, y):
        return [
            x.scale(y[0, 0], 0.1),
            x.scale(3, 0.1, bias_after_scale=False, act="relu"),
            x.clip(-0.5, 0.1),
            x.clip(max=y),
            x.lerp(y, 0.3),
            graphc.add_n([x, y, x]),
            graphc.where(x > y, x, 2),
            x.round(2),
            (x * 1000).round(-2),
        ]

    def reference(x, y):
        scaled = [x * y[0, 0] + 0.1, np.maximum((x + 0.1) * 3, 0), x.clip(-0.5, 0.1), x.clip(max=y)]
        return [*scaled, 0.7 * x + 0.3 * y, 2 * x + y, np.where(x > y, x, 2), x.round(2), (x * 1000).round(-2)]

    x, y = normal(4, 3, dtype="float64"), normal(4, 3, dtype="float64", seed=1)
    check_op(function, reference, x, y, unknown=[0])
    check_gradient(function, x, y)
    check_op(
        lambda x: [x.clip(0, 1), x.nan_to_num(), x.sign(), x.round(3), x.angle()],
        lambda x: [x.clip(0, 1), np.nan_to_num(x), np.sign(x), x, np.angle(x)],
        np.array([NAN, INF, -INF, 1e308, -2, 0]),
    )
    assert graphc.to_tensor([7], "uint8").clip(-1, 1000).tolist() == [7]


def test_complex_numbers_come_apart_and_together():
    def function(z):
        return [z.real(), z.imag(), z.conj(), z.angle(), z.abs(), z.sign(), z.as_real().as_complex()]

    z = normal(3, 2, dtype="complex128")
    check_op(function, lambda z: [z.real, z.imag, z.conj(), np.angle(z), abs(z), z / abs(z), z], z, unknown=[0])
    check_gradient(function, z)
    check_op(lambda a, b: graphc.complex(a, b) < 1j, lambda a, b: a + 1j * b < 1j, [-1.0, 0, 0, 1], [5.0, 0, 2, -5])


@pytest.mark.parametrize(("other", "equal"), [([1.0, 2], True), ([1.0, 3], False), ([1.0], False), ([], False)])
def test_equal_all_compares_run_time_shapes(other, equal):
    check_op(graphc.equal_all, lambda x, y: equal, [1.0, 2], other, unknown=[0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x.clip(2, 1), ValueError, "clip: min is 2"),
        (lambda x: x.divide(x, rounding_mode="up"), ValueError, "rounding_mode"),
        (lambda x: x.scale(act="swoosh"), ValueError, "swoosh"),
        (lambda x: graphc.add_n([x, x[:1]]), ValueError, "one shape"),
        (lambda x: graphc.where(x, x, x), TypeError, "must be bool"),
        (lambda x: graphc.where(x > 0, x), ValueError, "both x and y"),
        (lambda x: x.max(dim=0), TypeError, "dim"),
        (lambda x: x.as_complex(), ValueError, "size 2"),
        (lambda x: graphc.tan([1.0]), TypeError, "tan: x must be a Tensor"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call(graphc.ones([3]))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    ("name", "x", "want"),
    [
        ("log1p", 1e-20 + 2e-20j, 1e-20 + 2e-20j),
        ("log1p", complex(-2, -0.0), -np.pi * 1j),
        ("expm1", 1000, np.inf),
        ("expm1", 89 + 0.75j, np.exp(89 + 0.75j)),
    ],
)
def test_complex_extremes_eagerly_and_compiled(name, x, want, dtype):
    function, x = getattr(graphc, name), graphc.to_tensor(np.array(x, dtype))
    for got in function(x), graphc.jit.to_static(function)(x):
        assert got.dtype == x.dtype
        np.testing.assert_allclose([got.real().item(), got.imag().item()], [want.real, want.imag], rtol=1e-6)
