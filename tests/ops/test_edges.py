"""Operands, sizes and counts at the edges of their dtypes, eagerly and compiled."""

import numpy as np
import pytest
from harness import assert_close, build, check_op, run_compiled, run_eagerly

import graphc
from graphc import static
from graphc.graph.dtypes import DType
from graphc.nn import functional

INF, NAN = np.inf, np.nan
MOST, LEAST = 2**63 - 1, -(2**63)


def refused(function, *arrays, error=graphc.ArgumentError, match=None):
    for run in (run_eagerly, run_compiled):
        with pytest.raises(error, match=match):
            run(function, *map(np.asarray, arrays))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64", "uint64"])
def test_a_shift_by_the_width_or_a_negative_count_leaves_nothing(dtype):
    width = np.iinfo(dtype).bits
    x = np.array([[100], [-100]]).astype(dtype)
    counts = np.array([0, 1, width - 1, width, width + 1, 127, -1, 1 - width]).astype(dtype)
    check_op(lambda x, n: [x << n, x >> n], lambda x, n: [x << n, x >> n], x, counts)
    check_op(
        lambda x, n: [x << width, x >> width, x << 2**70, x >> -1, x << n, x >> n],
        lambda x, n: [x * 0, x >> (width - 1) >> 1] * 3,
        x,
        np.array(2**32),
    )


def test_stored_shifts_of_version_1_leave_nothing_too():
    program = graphc.ir.parse("""
        graphc 1
        program:
          %x: i32[2] = data()
          %left: i32[2] = shl(%x, 33:i32)
          %right: i32[2] = shr(%x, 33:i32)
    """)
    left, right = static.Executor().run(program, {"x": np.int32([100, -100])}, ["left", "right"])
    assert (left.tolist(), right.tolist()) == ([0, 0], [0, -1])


def test_integers_compare_exactly():
    x = np.array([999_999_999, 2**24 + 1, MOST])
    check_op(
        lambda x: [x < 1e9, x == 2.0**24, x == 2**63, x > 16777216.5, x <= NAN, graphc.greater_than(x, -INF)],
        lambda x: [[True, True, False], [False] * 3, [False] * 3, [True] * 3, [False] * 3, [True] * 3],
        x,
    )


def test_a_wider_scalar_tensor_keeps_its_value():
    check_op(
        lambda x, n: [x < n, x / n, x // n, x % n, graphc.minimum(x, n), x.clip(max=n), x.clip(-n)],
        lambda x, n: [[True, True], x / 256, x * 0, x, x, x, x],
        np.array([1, 200], "uint8"),
        np.array(256),
    )


def test_the_upper_half_of_uint64():
    check_op(lambda x: x.astype("uint64"), lambda x: x.astype("uint64"), np.array([1.5, 2.0**63, 1.5 * 2**63]))
    assert graphc.to_tensor([2**64 - 1, 1], "uint64").tolist() == [2**64 - 1, 1]
    refused(graphc.gather, np.ones(3), np.array([2**64 - 1], "uint64"), error=graphc.OutOfRangeError)


def test_an_index_need_not_hold_the_size():
    check_op(
        lambda x, i: [x.take(i, "wrap"), x.take(i, "clip")],
        lambda x, i: [i, i],
        np.arange(300),
        np.array([200], "uint8"),
    )


def test_the_most_negative_step():
    check_op(lambda x, step: x[::step], lambda x, step: x[-1:], np.arange(4), np.array(LEAST))


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x.argmax(dtype="int32"),
        lambda x: x.argmin(0, dtype="int32"),
        lambda x: x.unique(return_counts=True, dtype="int32"),
        lambda x: graphc.searchsorted(x, x[:1], out_int32=True),
        lambda x: functional.max_pool1d(x[None, None], 2, return_mask=True),
    ],
)
def test_positions_must_fit_int32(op):
    with pytest.raises(graphc.ArgumentError, match="int32 counts only to 2147483647"):
        build(op, np.broadcast_to(np.float32(0), [2**31 + 1]))


def test_counts_must_fit_their_dtype():
    fitting = [
        lambda n: graphc.randperm(n, "uint8").sort(),
        lambda n: graphc.arange(n, dtype="uint8"),
        lambda n: graphc.linspace(0, n - 1, n, "uint8"),
    ]
    for op in fitting:
        check_op(op, np.arange, np.array(256))
    for op in [*fitting, lambda n: graphc.randint(0, n, [2], "uint8")]:
        refused(op, 257, match="uint8")


@pytest.mark.parametrize(
    "bounds", [(NAN, 1, 1), (0, NAN, 1), (0, 1, NAN), (0, INF, 1), (INF, 0, 1), (0, 1, INF), (0, 1, 1e-300)]
)
def test_arange_refuses_what_cannot_be_counted(bounds):
    refused(graphc.arange, *map(float, bounds), match="cannot count")


def test_sizes_do_not_wrap_around():
    refused(graphc.arange, LEAST, MOST, match="cannot count")
    refused(graphc.repeat_interleave, np.ones(4), np.full(4, 2**62), match="repeats add up to")
    refused(graphc.bincount, [MOST], match="long enough")
    refused(functional.one_hot, [MOST], match="long enough")
    with pytest.raises(graphc.ShapeError):
        graphc.randperm(MOST)


def test_spans_may_exceed_the_largest_float():
    ends = np.array(-1e308), np.array(1e308)
    check_op(lambda a, b: graphc.linspace(a, b, 3, "float64"), lambda a, b: [[a, 0, b]], *ends)
    check_op(lambda x, y: x // y, np.floor_divide, np.float32([3.4e38, INF, INF]), np.float32([-2.2e38, 2, 0]))
    drawn = graphc.uniform([100], min=-3e38, max=3e38).numpy()
    assert -3e38 <= drawn.min() < 0 < drawn.max() < 3e38
    with pytest.raises(graphc.ArgumentError, match="finite"):
        graphc.uniform([1], max=INF)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_constant_powers_are_within_three_ulp(dtype):
    info, exponents = np.finfo(dtype), np.arange(-8, 8.5, 0.5).tolist()
    logarithms = np.random.default_rng(0).uniform([-1, info.minexp], [1, info.maxexp - 1], (20_000, 2))
    x = (2**logarithms).astype(dtype).ravel()
    for exponent, got in zip(exponents, run_compiled(lambda x: [x**k for k in exponents], x), strict=True):
        with np.errstate(all="ignore"):
            exact = x.astype(np.longdouble) ** exponent
            errors = np.abs(got - exact) / np.spacing(exact.astype(dtype))
        assert errors[exact < info.max].max() <= 3, exponent


def test_a_half_power_is_no_square_root():
    for run in (run_eagerly, run_compiled):
        (got,) = run(lambda x: x**0.5, np.array([-INF, -0.0]))
        assert got.tolist() == [INF, 0] and not np.signbit(got).any()


def with_gradient(op):
    def both(x):
        x.stop_gradient = False
        y = op(x)
        gradients = graphc.grad if graphc.in_dynamic_mode() else static.gradients
        return y, gradients([y], [x], [graphc.full_like(y, 100 if y.ndim == 0 else 1)])[0]

    return both


def zero_ids(x):
    return graphc.zeros_like(x, "int64")


@pytest.mark.parametrize(
    "op",
    [
        lambda x: functional.cross_entropy(x[None], zero_ids(x[:1]), label_smoothing=0.1),
        lambda x: functional.embedding(zero_ids(x), x[None, :2], scale_grad_by_freq=True) / 1000,
        lambda x: graphc.put_along_axis(x[:1], zero_ids(x), x, 0, "mean") * 1000,
        lambda x: x * 1000 / x.shape[0],
        lambda x: x * 1000 / graphc.numel(x),
        lambda x: graphc.divide(x * 1000, np.float32(1e5)),
        lambda x: graphc.atan2(x * 1000, 1e5),
        lambda x: x % 1e5 + (x * 0 < 1e-9).astype(x.dtype),
        lambda x: graphc.add(x * -3e4, x * 3e4, alpha=2) / 2,
        lambda x: graphc.addmm(x[None, :1], x[None], x[:, None], alpha=1e-3),
        lambda x: graphc.einsum("i,i,j->j", x, x, graphc.full([1], 1e-3, x.dtype)),
    ],
)
def test_float16_does_not_overflow_on_the_way(op):
    x = np.random.default_rng(0).uniform(0.5, 2, 70_000).astype("float16")
    exact = run_eagerly(with_gradient(op), x.astype("float64"))
    for results in (run_eagerly(with_gradient(op), x), run_compiled(with_gradient(op), x, unknown=[0])):
        for got, want in zip(results, exact, strict=True):
            assert got.dtype == x.dtype
            assert_close(got, want, 0.02)


@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16])
@pytest.mark.parametrize(
    "name", ["sigmoid", "softmax", "log_softmax", "silu", "gelu", "softplus", "log_sigmoid", "relu"]
)
def test_half_precision_activations_have_eager_gradients(name, dtype):
    op, x = with_gradient(lambda x: getattr(functional, name)(x)[:1]), np.array([0.5, -1, 2])
    assert_close(run_eagerly(op, x.astype(dtype.numpy))[1], run_eagerly(op, x)[1])


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (graphc.dot, [[4], [5]]),
        (graphc.dot, [[2, 5], [3, 4]]),
        (graphc.view_as, [[4], [6]]),
        (graphc.allclose, [[4], [1]]),
        (lambda x, y: graphc.add_n([x, y]), [[4], [1]]),
        (lambda x: functional.max_pool1d(x, 5, 1), [[1, 1, 1]]),
        (lambda x: functional.conv1d(x, graphc.ones([2, 3, 5], "float64")), [[1, 3, 1]]),
    ],
)
def test_unfitting_sizes_are_the_users_error(op, shapes):
    arrays = [np.ones(shape) for shape in shapes]
    with pytest.raises(graphc.ShapeError):
        run_eagerly(op, *arrays)
    with pytest.raises(graphc.ShapeError):
        run_compiled(op, *arrays, unknown=range(3))


def test_a_refused_feed_leaves_no_code_for_a_worse_one():
    main, _, outputs = build(lambda x: functional.max_pool1d(x, 5, 1), np.ones((1, 1, 9)), unknown=[2])
    for length in (4, 1):
        with pytest.raises(graphc.ShapeError):
            static.Executor().run(main, {"x0": np.ones((1, 1, length))}, outputs)


def test_one_repeat_count_may_arrive_at_run_time():
    check_op(graphc.repeat_interleave, np.repeat, np.arange(3), np.array([2]), unknown=[0])


@pytest.mark.parametrize("kind", [TypeError, ValueError])
def test_a_wrong_type_or_a_repeated_argument_is_both_of_the_errors_that_paddle_raises(kind):
    x = graphc.to_tensor([4, 6])
    with pytest.raises(kind, match="takes integers"):
        graphc.lcm(x / 2, x / 2)
    with pytest.raises(kind, match="are the same argument"):
        graphc.lcm(x, x, other=x)
