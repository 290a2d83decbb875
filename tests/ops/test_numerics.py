"""Kinds of mistakes that give plausible numbers: long sums, overflow on the way, NaN, and the edges of integers."""

import numpy as np
import pytest
from harness import normal, run_compiled, run_eagerly

import graphc
from graphc import static
from graphc.graph.dtypes import DType
from graphc.linalg import norm
from graphc.nn import functional

INF, NAN = np.inf, np.nan


def gradient(y, x):
    return (graphc.grad if graphc.in_dynamic_mode() else static.gradients)([y.sum()], [x])[0]


def expect(pairs, *arrays, rtol=1e-4, atol=0.0, unknown=()):
    """`pairs` gives results with their expected values. They hold both eagerly and compiled."""
    expected = []

    def results(*tensors):
        for x in tensors:
            x.stop_gradient = not x.dtype.is_inexact
        outputs, expected[:] = zip(*pairs(*tensors), strict=True)
        return outputs

    with np.errstate(all="ignore"):
        routes = run_eagerly(results, *arrays), run_compiled(results, *arrays, unknown=unknown)
    for route in routes:
        for position, (got, want) in enumerate(zip(route, expected, strict=True)):
            if got.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want, f"result {position}")
            else:
                np.testing.assert_allclose(got.astype("float64"), want, rtol, atol, err_msg=f"result {position}")


def tiled(values, dtype="float32"):
    return np.tile(np.array(values, dtype), 11)


@pytest.mark.parametrize("unknown", [(), (0, 1)])
@pytest.mark.thorough
def test_long_sums_along_any_axis(unknown):
    rows = 500_000

    def pairs(x, w):
        yield x.sum(0), rows / 10
        yield x.mean(), 0.1
        yield x.cumsum(0)[-1], rows / 10
        yield graphc.matmul(x, x, transpose_x=True), rows / 100
        yield gradient(x * w, w), rows / 10
        yield graphc.logsumexp(x, 0), np.log(rows) + 0.1

    expect(pairs, np.full((rows, 4), 0.1, "float32"), np.ones((1, 4), "float32"), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0, 1)])
@pytest.mark.thorough
def test_a_long_sum_over_two_axes_that_do_not_merge(unknown):
    def pairs(x, weight):
        yield x[:, 1:].sum([0, 1]), 200_000
        yield (x * weight).sum([0, 1]), 200_000.2
        shifted = graphc.exp(x - x.max(1, keepdim=True) * weight)
        yield shifted, 1
        yield (shifted * 0.1).sum([0, 1]), 200_000.2

    expect(pairs, np.full((2, 1_000_001, 4), 0.1, "float32"), np.ones((2, 1, 1), "float32"), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_a_million_updates_of_one_row_of_a_large_table(unknown):
    ids = np.full(1_000_000, 7)
    ids[::1000] = np.arange(1000) * 500
    counts = np.bincount(ids, minlength=500_000)[:, None]

    def pairs(table, ids):
        yield gradient(functional.embedding(ids, table) * 0.1, table), np.tile(counts / 10, 2)

    expect(pairs, np.ones((500_000, 2), "float32"), ids, rtol=1e-6, unknown=unknown)


def test_a_long_scatter_whose_length_depends_on_data():
    def pairs(x, wanted):
        picked = x[graphc.arange(x.shape[0]) < wanted]
        yield graphc.index_add(graphc.ones([50_000]), graphc.zeros_like(picked, "int64"), 0, picked)[:2], sums

    for count in (0, 10, 1_000_000):
        sums = [1 + count / 10, 1]
        expect(pairs, np.full(1_000_000, 0.1, "float32"), np.array(count), rtol=1e-6)


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.thorough
def test_a_product_of_great_depth(unknown):
    def pairs(x):
        columns = x[:, None].expand([-1, 8])
        yield columns.T @ columns, 40_000.03
        yield x @ columns, 40_000.03

    expect(pairs, np.full(4_000_003, 0.1, "float32"), rtol=2e-5, unknown=unknown)


@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16], ids=str)
def test_half_precision_accumulates_wider(dtype):
    def pairs(x, ids):
        yield x.mean(0), 400
        yield x.var(), 1e4
        yield norm(x[:100]), 4123
        yield (x / 1024).cumsum(0)[-1], 400 * 5000 / 1024
        yield gradient(functional.embedding(ids, x), x)[0], 5000
        yield gradient(graphc.gather(x, ids), x)[0], 5000

    expect(pairs, np.tile([[300], [500]], (2500, 1)).astype(dtype.numpy), np.zeros(5000, "int64"), rtol=1e-2)


def test_variances_of_data_far_from_zero():
    x = normal(64, 8, 6, 6) + np.float32(5000)
    wide = x.astype("float64")

    def standardised(axes):
        return (wide - wide.mean(axes, keepdims=True)) / wide.std(axes, keepdims=True)

    def pairs(x):
        yield x.var(0), wide.var(0, ddof=1)
        yield functional.batch_norm(x, graphc.zeros([8]), graphc.ones([8]), training=True), standardised((0, 2, 3))
        yield functional.group_norm(x, 8), standardised((2, 3))

    expect(pairs, x, atol=1e-2)


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e25), ("float32", 1e-30), ("float64", 1e200)])
def test_norms_whose_squares_are_out_of_range(dtype, scale):
    def pairs(x):
        yield norm(x), 5 * scale
        yield norm(x, 3, 0), 91 ** (1 / 3) * scale
        yield gradient(norm(x), x), [[0.6], [-0.8]]
        yield graphc.complex(x[0], x[1]).abs(), 5 * scale

    expect(pairs, np.array([[3 * scale], [-4 * scale]], dtype))


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e25), ("float64", 1e200)])
def test_standardising_values_whose_squares_overflow(dtype, scale):
    def pairs(x):
        yield functional.layer_norm(x, [2]), [[-1, 1], [1, -1]]
        yield functional.group_norm(x[:, :, None], 1)[:, :, 0], [[-1, 1], [1, -1]]
        yield functional.batch_norm(x, graphc.zeros([2], dtype), graphc.ones([2], dtype), training=True), x_signs
        yield x.std(1, unbiased=False), scale
        yield (x / scale / scale).std(0, unbiased=False), 1 / scale
        yield gradient(x.std(1, unbiased=False), x), x_signs / 2

    x_signs = np.array([[-1, 1], [1, -1]], dtype)
    expect(pairs, x_signs * scale)


def test_a_variance_beyond_all_range_gives_nan_and_not_zero():
    expect(lambda x: [(functional.layer_norm(x, [2]), NAN)], np.array([[-3e38, 3e38]], "float32"))


def test_the_pseudo_inverse_of_a_float32_matrix_of_low_rank():
    a = np.outer([1, 2, 3], [1, 2, 3]).astype("float32")
    expect(lambda x: [(graphc.linalg.pinv(x), a / 196)], a)


def test_float16_is_rounded_once():
    halves = np.arange(0x7C00, dtype="uint16").view("float16").astype("float64")
    ties = (halves + np.append(halves[1:], 65536)) / 2
    a = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, INF), [NAN, INF, 1e300, 1e-300]])
    expect(lambda x: [(x.astype("float16"), a.astype("float16"))], a, rtol=0)


def test_numbers_that_float16_cannot_hold():
    def pairs(x):
        yield from [(x / 1e5, 0.6), (1e5 - x, 4e4), (x * 1e-7 * 65536, 393.2), (graphc.lerp(x, -x, 0.25), 3e4)]

    expect(pairs, tiled([6e4], "float16"), rtol=2e-3)


def test_an_outer_product_keeps_the_sign_of_zero():
    expect(lambda x: [(1 / (x[:, None] @ x[None])[0, 1], -INF)], np.array([-1.0, 0.0]))


def test_gradients_at_zero_are_finite():
    def pairs(x):
        for y in (norm(x, 1.5, 1), norm(x), x.std(1), x**0, graphc.pow(x, x * 0 + 2), graphc.complex(x, x).abs()):
            yield gradient(y, x), 0

    expect(pairs, np.zeros((2, 3), "float32"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_wins_in_every_position(dtype):
    a = normal(20, 19).astype(dtype)
    np.fill_diagonal(a, NAN)

    def pairs(x):
        yield x.min(1), a.min(1)
        yield x.max(0), NAN
        yield x.argmin(0), np.arange(19)
        yield x.clip(-1, 1), a.clip(-1, 1)
        yield x.sort(0, descending=True), np.sort(a, 0)[::-1]
        yield functional.max_pool2d(x[None, None, :18, :18], 2)[0, 0], a[:18, :18].reshape(9, 2, 9, 2).max((1, 3))

    expect(pairs, a)


def test_activations_and_their_gradients_far_out():
    a = tiled([-3e38, -1e20, -200, 200, 1e20, 3e38])

    def pairs(x):
        for y in (functional.gelu(x), functional.gelu(x, True), functional.silu(x), functional.softplus(x)):
            yield y, np.maximum(a, 0)
            yield gradient(y, x), a > 0

    expect(pairs, a, atol=1e-30)


def test_masked_logits():
    def pairs(x, label):
        yield functional.cross_entropy(x, label, reduction="sum"), np.log(2)
        yield gradient(functional.cross_entropy(x, label, reduction="sum"), x), [[0, 0.5, -0.5], [0, 0, 0], [0, 0, 0]]
        yield functional.cross_entropy(x[1:2], graphc.eye(1, 3), soft_label=True), 0
        yield graphc.logsumexp(x, 1)[2], -INF

    expect(pairs, np.array([[-INF, 0, 0], [3e38, -3e38, 0], [-INF] * 3], "float32"), np.array([2, 0, -100]))


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_the_least_integer(dtype):
    least = np.iinfo(dtype).min
    a, b = tiled([least, least, 7, -7, least + 1], dtype), tiled([-1, 1, -2, 2, least], dtype)

    def pairs(x, y):
        yield from [(x // y, a // b), (x % y, a % b), (x // -1, -a), (x // 4, a // 4), (x % 4, a % 4)]
        yield x.sort(descending=True), np.sort(a)[::-1]

    expect(pairs, a, b)


def test_large_integers_never_pass_through_floats():
    odd = 2**53 + 1
    a = np.array([odd, odd - 1, 2**62 + 1])

    def pairs(x):
        yield from [(x == odd, a == odd), (x.clip(odd, 2**62), a.clip(odd, 2**62)), (graphc.scale(x, 1, 2), a + 2)]
        yield from [(x[:1].mean(), odd), (graphc.full_like(x, odd), odd), (x @ graphc.ones_like(x), a.sum())]

    expect(pairs, a)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_the_mean_of_integers_whose_sum_overflows(dtype):
    limits = np.iinfo(dtype)
    a = np.random.default_rng(0).integers(limits.min, limits.max, (50, 7), dtype, endpoint=True)
    a[0], a[1] = limits.min, limits.max
    truncated = [abs(total) // 7 * (1 if total > 0 else -1) for total in map(sum, a.tolist())]
    expect(lambda x: [(x.mean(1), np.array(truncated, dtype))], a)
