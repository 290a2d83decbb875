"""Each kind of kernel against the interpreter, at sizes that end inside a vector, a warp and a tile."""

import math

import numpy as np
import pytest
from cards import check_on_gpu, needs_gpu, on_the_host, run_on_gpu
from harness import assert_close, normal, run_compiled

import graphc
from graphc import static
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.nn import functional as F
from graphc.tracing import core
from graphc.tracing.bind import bind

pytestmark = needs_gpu
either_way = pytest.mark.parametrize("unknown", [(), (0, 1, 2)], ids=["fixed", "unknown"])


def integers(high, *shape, dtype="int64"):
    return np.random.default_rng([high, *shape]).integers(0, high, shape).astype(dtype)


def with_gradients(function):
    def both(*inputs):
        wanted = [x for x in inputs if x.dtype.is_inexact]
        for x in wanted:
            x.stop_gradient = False
        y = function(*inputs)
        return [y, *graphc.grad(graphc.sin(y).sum(), wanted)]

    return both


@pytest.mark.parametrize(
    "dtype", [dtype for dtype in DType if dtype is not DType.uint16 and not dtype.is_float8], ids=str
)
def test_every_dtype_is_moved_compared_and_summed(dtype):
    x = integers(3, 40, 36).astype(dtype.numpy)
    check_on_gpu(lambda x: [x.T.flip(0), x == x[:1], x.astype("float32").sum(0), x.astype("int64").max(1)], x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pointwise_results_have_the_bits_of_the_cpu(dtype):
    def functions(x, y):
        return [x.exp(), x.abs().log(), x.tanh(), x.erf(), x.sin(), x.cos(), x.abs() ** y, graphc.atan2(x, y), x / y]

    arrays = normal(1100, dtype=dtype) * 9, normal(1100, dtype=dtype, seed=1)
    with graphc.base.dygraph.guard("cpu"):
        wanted = run_compiled(functions, *arrays)
    assert [got.tobytes() for got in run_on_gpu(functions, *arrays)] == [want.tobytes() for want in wanted]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_huge_angles_and_remainders(dtype):
    limit, rng = np.finfo(dtype).maxexp - 1, np.random.default_rng(0)
    x = np.ldexp(rng.uniform(-1, 1, 500), rng.integers(0, limit, 500)).astype(dtype)
    y = np.ldexp(rng.uniform(-1, 1, 500), rng.integers(-limit - 20, limit, 500)).astype(dtype)
    x[:4], y[2:6] = [np.inf, np.nan, 0, 6381956970095103 * 2.0 ** min(797, limit - 60)], [0, 1, np.inf, np.nan]
    sine, cosine, remainder = run_on_gpu(lambda x, y: [x.sin(), x.cos(), x % y], x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose([sine, cosine], [np.sin(x), np.cos(x)], rtol=8 * np.finfo(dtype).eps)
        np.testing.assert_array_equal(remainder, x % y)


@either_way
@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 1, 9000), (700, 3, 12), (2, 900, 40), (4, 0, 8)], ids=str)
def test_reductions_over_each_set_of_axes(shape, unknown):
    sets = [0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2]
    modes = ["add", "max", "add", "min", "add", "max", "add"]
    check_on_gpu(
        lambda x: list(map(core.reduce, [x] * 7, modes, sets)), normal(*shape), unknown=unknown, tolerance=2e-4
    )


def test_a_long_sum_keeps_its_digits():
    (total,) = run_on_gpu(
        lambda x: x.expand([600_000]).sum(), np.full(1, 0.1, "float32"), wanted_blocks=1, block_threads=32
    )
    assert_close(total, np.float32(60_000), 1e-5)  # One running sum is off by 5e-3.


@either_way
@pytest.mark.parametrize("shape", [(37, 1000), (300, 12), (17, 3), (20, 9000), (1, 64)], ids=str)
def test_rows_with_their_gradients(shape, unknown):
    def block(x, scale, shift):
        centred = x - x.mean(1, keepdim=True)
        return F.softmax(centred / (centred.square().mean(1, keepdim=True) + 1).sqrt() * scale + shift) * 9

    arrays = normal(*shape), normal(shape[1], seed=1), normal(shape[1], seed=2)
    check_on_gpu(with_gradients(block), *arrays, unknown=unknown, tolerance=1e-3)


@either_way
@pytest.mark.parametrize("shape", [(2, 70, 45), (3, 500, 3), (40, 2, 33)], ids=str)
def test_transpositions(shape, unknown):
    def turned(x, y):
        return [x.transpose([0, 2, 1]) + y, x.transpose([2, 1, 0])]

    check_on_gpu(turned, normal(*shape), normal(shape[0], shape[2], shape[1]), unknown=unknown)


@either_way
def test_short_axes_padded_rows_and_sums_across_rows(unknown):
    def moved(x, y, z):
        filters = [x.transpose([2, 3, 1, 0]), x.flip([2, 3]).transpose([2, 3, 0, 1]), x.transpose([3, 2, 1, 0])]
        return [*filters, F.pad(y.exp(), [2, 1, 0, 3], value=7.0), x.flatten(2).sum(2), (y * z.T).sum([0, 1, 2])]

    check_on_gpu(moved, normal(20, 13, 3, 3), normal(3, 1, 40, 33), normal(33, 40), unknown=unknown, tolerance=1e-3)


@either_way
@pytest.mark.parametrize("least_for_cublas", [0, 1 << 60], ids=["cublas", "own"])
@pytest.mark.parametrize("sizes", [(2, 70, 33, 45), (1, 20, 1300, 18), (3, 130, 16, 129), (1, 9, 0, 20)], ids=str)
def test_products_with_their_gradients(sizes, least_for_cublas, unknown):
    (batch, m, k, n), function = sizes, with_gradients(lambda x, y: F.relu(x @ y) * 0.1)
    arrays = normal(batch, m, k), normal(batch, k, n)
    check_on_gpu(function, *arrays, unknown=unknown, tolerance=1e-3, least_for_cublas=least_for_cublas)


@pytest.mark.parametrize("least_for_cublas", [0, 1 << 60], ids=["cublas", "own"])
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int64", "complex64"])
def test_products_of_each_dtype(dtype, least_for_cublas):
    x, y = (integers(7, *shape).astype(DType[dtype].numpy) for shape in ((24, 40), (20, 40)))
    check_on_gpu(lambda x, y: x @ y.T, x, y, least_for_cublas=least_for_cublas)


def test_the_largest_tiles_and_a_product_of_bytes():
    x, y = integers(255, 256, 40, dtype="uint8"), integers(127, 40, 256, dtype="int8")
    check_on_gpu(lambda x, y: [x.astype(t) @ y.astype(t) for t in ("int32", "float32")], x, y, product_blocks=1)


def test_an_infinity_meets_no_padding_of_a_tile():
    x, y = np.ones((20, 5), "float32"), np.ones((5, 20), "float32")
    x[:, -1] = np.inf
    assert np.isposinf(run_on_gpu(graphc.matmul, x, y)[0]).all()


@pytest.mark.parametrize("settings", [{"padding": 1}, {"stride": 2, "dilation": 2}, {"groups": 4}], ids=str)
def test_convolutions_with_their_gradients(settings):
    arrays = normal(2, 8, 11, 9), normal(16, 8 // settings.get("groups", 1), 3, 3) / 8
    check_on_gpu(with_gradients(lambda x, w: F.conv2d(x, w, **settings)), *arrays, unknown=(), tolerance=1e-3)


@either_way
@pytest.mark.parametrize("mode", ["set", "add", "mul", "max"])
@pytest.mark.parametrize(("rows", "count"), [(50, 9), (900, 1300), (3, 400)])
def test_scatters_apply_in_order(rows, count, mode, unknown):
    arrays = normal(rows, 6, dtype="float64"), 1 + normal(count, 6, dtype="float64") / 9, integers(rows, count)
    check_on_gpu(lambda *operands: core.scatter(*operands, mode=mode), *arrays, unknown=unknown)


def test_a_scatter_along_an_axis_and_one_of_two_indices():
    def scattered(x, updates, index):
        along = graphc.put_along_axis(x, index, updates, 1, reduce="add")
        return [along, core.scatter(x, updates, index, index.flip(0), mode="set")]

    check_on_gpu(scattered, normal(40, 40), normal(40, 50), integers(40, 40, 50))


@either_way
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64", "bool"])
@pytest.mark.parametrize("shape", [(70, 5), (3, 700), (2, 0)], ids=str)
def test_sorts_are_stable(shape, dtype, unknown):
    x = (integers(9, *shape) - 4).astype(dtype)
    if x.dtype.kind == "f":
        x[x == 3], x[x == 2], x[x == -3] = np.nan, -0.0, -np.inf
    check_on_gpu(lambda x: bind(prim.argsort, x), x, unknown=unknown, sorted_tile=128)


@either_way
@pytest.mark.parametrize("shape", [(3, 3000, 1), (2, 300, 40), (50, 7, 1)], ids=str)
def test_running_totals(shape, unknown):
    def totals(x):
        decays = bind(prim.recur, x.astype("float64"), x.astype("float64").sin(), axis=1)
        return [
            x.cumsum(1),
            (1 + x / 99).cumprod(1),
            core.cumulate(x, "max", 1),
            (x > 0).astype("int32").cumsum(1),
            *decays,
        ]

    check_on_gpu(totals, normal(*shape), unknown=unknown, scanned_piece=128)


def test_a_running_product_stays_zero():
    x = np.full(3000, 1e30, "float32")
    x[0] = 0
    assert not run_on_gpu(lambda x: x.cumprod(0), x, scanned_piece=32)[0].any()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_one_fourier_kernel_serves_every_length(dtype, static_mode):
    x = static.data("x", [3, -1, 2], dtype)
    results, executor = [graphc.fft.fft(x, axis=1), graphc.fft.ifft(x, axis=1)], static.Executor("gpu")
    for length in (1, 2, 17, 64, 90, 143, 194):
        array = normal(3, length, 2, dtype=dtype)
        for got, transform in zip(
            executor.run(feed={"x": array}, fetch_list=results), (np.fft.fft, np.fft.ifft), strict=True
        ):
            assert_close(got, transform(array, axis=1))
    check_on_gpu(lambda x: [graphc.fft.fft(x), graphc.fft.fft(x[:, :16])], normal(2, 19, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("order", [1, 3, 9, 40])
def test_factorisations_choose_as_lapack_does(order, dtype):
    def factorised(a, b):
        definite = a @ graphc.conj(a).transpose([0, 2, 1])
        calls = [(prim.solve, a, b), (prim.solve_lower, a, b), (prim.potrf, definite), (prim.potrf, -definite)]
        results = [y for kind, *operands in [*calls, (prim.getrf, b)] for y in bind(kind, *operands)]
        return [*results, *bind(prim.geqrf, b, full=True), *bind(prim.geqrf, b.transpose([0, 2, 1]), full=False)]

    a = normal(5, order, order, dtype=dtype) + math.sqrt(order) * np.eye(order)
    check_on_gpu(factorised, a, normal(5, order, 2, dtype=dtype, seed=1), tolerance=1e-7)


def test_the_host_finds_large_spectra():
    def spectra(a):
        return [graphc.linalg.svd(a * 2)[1] + 1, graphc.linalg.eigvalsh(a), graphc.linalg.eigvals(a)]

    check_on_gpu(spectra, normal(2, 9, 9, dtype="float64"))


@pytest.mark.parametrize(
    "tuning", [{}, {"resident_steps": 3}, {"largest_resident_loop": 0, "queued_words": 20}], ids=str
)
def test_loops(tuning):
    def loops(x):
        def step(i, y, rows):
            rows[i] = y
            return [i + 1, y - y.mean() + y.sin().flip(0) * 0.5, rows]

        zero = graphc.zeros([], "int64")
        _, y, rows = static.nn.while_loop(lambda i, *_: i < 11, step, [zero, x, graphc.zeros([11, 70])])
        (small,) = static.nn.while_loop(lambda y: y.abs().max() > 0.01, lambda y: [y * 0.5], [y])
        return [rows, static.nn.cond(small.sum() > 0, lambda: small + 1, lambda: small - 1)]

    check_on_gpu(loops, normal(70), **tuning)


def test_two_products_of_one_shape_in_a_loop_inside_a_kernel():
    def recurrence(h, u, w):
        start = [graphc.zeros([], "int64"), h]
        return static.nn.while_loop(lambda i, h: i < 3, lambda i, h: [i + 1, ((h @ u).tanh() @ w).tanh()], start)[1]

    check_on_gpu(recurrence, normal(3, 24), normal(24, 24) / 5, normal(24, 24, seed=1) / 5)


def test_sizes_that_depend_on_data():
    check_on_gpu(lambda x: [x[x > 0].cumsum(), graphc.unique(x.round()), x.topk(3)[1]], normal(300), unknown=(0,))


def test_random_numbers_are_those_of_the_cpu():
    def draws(x):
        return [F.dropout(x, 0.3), graphc.rand([70]), graphc.randint(0, 99, [70]), graphc.randperm(70)]

    graphc.seed(5)
    results = run_on_gpu(draws, normal(70))
    graphc.seed(5)
    assert [got.tobytes() for got in results] == [want.tobytes() for want in on_the_host(draws, normal(70))]


def awkward(rows, columns, dtype):
    """Matrices: random ones, of rank 1, zero, with equal values, huge and tiny."""
    x, limit = normal(8, rows, columns, dtype=dtype), np.finfo(dtype).max ** 0.9
    x[1], x[2], x[3] = x[1, :, :1] * x[1, :1], 0, np.eye(rows, columns)[::-1]
    x[4] *= limit
    x[5] /= limit
    return x


def assert_factors(x, left, values, right, expected):
    tolerance, count = 40 * np.finfo(x.dtype).eps, values.shape[-1]
    unit = np.maximum(np.abs(x).max((1, 2), keepdims=True, initial=0), np.finfo(x.dtype).tiny)
    np.testing.assert_allclose(values / unit[:, 0], expected / unit[:, 0], atol=tolerance, rtol=tolerance)
    product = left[..., :count] * (values[:, None] / unit) @ right[:, :count]
    np.testing.assert_allclose(product, x / unit, atol=tolerance)
    for gram in (left.mT.conj() @ left, right @ right.mT.conj()):
        np.testing.assert_allclose(gram, np.broadcast_to(np.eye(gram.shape[-1]), gram.shape), atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(("shape", "full"), [((1, 1), False), ((8, 8), False), ((7, 3), True), ((2, 5), False)])
def test_singular_values_of_small_matrices(shape, full, dtype):
    x = awkward(*shape, dtype)
    u, s, vh = run_on_gpu(lambda x: graphc.linalg.svd(x, full), x, unknown=(0,))
    assert_factors(x, u, s, vh, np.linalg.svd(x, compute_uv=False))
    assert (np.diff(s) <= 0).all()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize(("order", "side"), [(1, "L"), (3, "U"), (8, "L")])
def test_eigenvalues_of_small_matrices(order, side, dtype):
    x = awkward(order, order, dtype)
    x += x.mT.conj()
    given = np.where(np.tri(order) if side == "L" else np.tri(order).T, x, np.nan)
    values, vectors = run_on_gpu(lambda x: graphc.linalg.eigh(x, side), given)
    assert_factors(x, vectors, values, vectors.mT.conj(), np.linalg.eigvalsh(x))


def assert_eigenpairs(x, values, vectors):
    tolerance, unit = 100 * np.finfo(x.dtype).eps, np.abs(x).max((1, 2), keepdims=True) + np.finfo(x.dtype).tiny
    np.testing.assert_allclose(x / unit @ vectors, vectors * (values[:, None] / unit), atol=tolerance)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("order", [1, 2, 3, 8])
def test_small_general_matrices_have_lapacks_eigenvalues(order, dtype):
    x, scales = normal(8, order, order, dtype=dtype, seed=2), np.logspace(-6, 6, order)
    x[1], x[2], x[3] = np.tril(x[1]), x[2] * scales / scales[:, None], x[3] * (abs(x[4]) > 0.7)
    values, vectors = run_on_gpu(graphc.linalg.eig, x, unknown=(0,))
    assert_eigenpairs(x, values, vectors)
    expected, directions = on_the_host(graphc.linalg.eig, x)
    if order > 3:  # A step more or less, which rounding decides, can change the order.
        values, expected = np.sort(values), np.sort(expected)
    np.testing.assert_allclose(values, expected, atol=300 * np.finfo(dtype).eps)
    if dtype != "complex128":
        assert np.array_equal(values.imag == 0, expected.imag == 0) and not values.imag.sum(1).any()
        assert np.array_equal(vectors.imag.any(1).sum(1), directions.imag.any(1).sum(1))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_general_matrices_that_are_defective_cyclic_or_extreme(dtype):
    shift, x = np.eye(8, k=1), normal(8, 8, dtype=dtype)
    hard = np.stack([shift, shift.T + np.eye(8), np.roll(np.eye(8), 1, 0), x - x.T, shift - shift.T])
    x = np.concatenate([awkward(8, 8, dtype), hard.astype(dtype)])
    assert_eigenpairs(x, *run_on_gpu(graphc.linalg.eig, x))


def test_the_spectrum_of_what_is_not_finite_is_nan():
    x = np.float32([[[1, 0], [np.inf, 1]], [[np.nan, 0], [0, 1]], [[2, 0], [0, 1]]])
    check_on_gpu(lambda x: [abs(y) for y in (*graphc.linalg.svd(x), *graphc.linalg.eigh(x), *x.eig())], x)
