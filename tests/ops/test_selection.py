"""Selection and search: NumPy's way, the kernels and the decompositions against a full sort."""

import numpy as np
import pytest
from harness import build, check_gradient, check_op, normal, run_eagerly
from tuned import run_tuned

import graphc
from graphc import static
from graphc.graph.errors import ShapeError


def awkward(shape, dtype, order=None):
    """Many ties, and for floats both zeros, infinities and NaN."""
    rng = np.random.default_rng(len(dtype))
    x = (rng.standard_normal(shape) * 20).round().astype(dtype if dtype != "uint8" else "int8").astype(dtype)
    for special in (np.nan, np.inf, -np.inf, -0.0) if x.dtype.kind == "f" else ():
        x[rng.random(shape) < 0.01] = special
    return x if order is None else np.sort(x)[..., ::order]


def descending_order(x):
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


@pytest.mark.parametrize(
    ("dtype", "order"),
    [("float32", None), ("float32", 1), ("float64", -1), ("float16", None), ("int64", None), ("uint8", None)],
)
def test_topk_and_kthvalue_are_parts_of_the_stable_order(dtype, order):
    def select(x):
        tops = [graphc.topk(x, k, largest=largest).indices for k, largest in ((3, True), (450, False))]
        return [*tops, graphc.kthvalue(x, 1990).indices, graphc.topk(x.T, 2, axis=0).indices]

    def by_sorting(x):
        up, down = np.argsort(x, kind="stable"), descending_order(x)
        return [down[:, :3], up[:, :450], up[:, 1989], down[:, :2].T]

    check_op(select, by_sorting, awkward((3, 2003), dtype, order), unknown=(0, 1) if order else ())


@pytest.mark.on_cpu
def test_one_compilation_selects_any_count_from_any_length():
    main, _, outputs = build(lambda x, k: graphc.topk(x, k).indices, normal(2, 2), np.array(1), unknown=(0, 1))
    executor, rng = static.Executor(), np.random.default_rng(0)
    for length in (1, 2, 63, 64, 65, 97, 130, 500, 5000):
        for x in (awkward((2, length), "float32"), normal(2, length), np.zeros((0, length), "float32")):
            k = rng.integers(1, length + 1, ())
            (got,) = executor.run(main, {"x0": x, "x1": k}, outputs)
            np.testing.assert_array_equal(got, descending_order(x)[:, :k])
    with pytest.raises(ShapeError, match="cannot take 4 elements of an axis that has 3"):
        executor.run(main, {"x0": normal(2, 3), "x1": np.array(4)}, outputs)


@pytest.mark.parametrize("length", [1, 6, 1001])
def test_median(length):
    x = normal(4, length)
    x[1, length // 3] = np.nan

    def lower(x):
        index = np.where(np.isnan(x).any(1), length // 3, np.argsort(x)[:, (length - 1) // 2])
        return [np.median(x, 1), np.median(x[2:], keepdims=True), x[range(4), index], index]

    check_op(lambda x: [x.median(1), x[2:].median(keepdim=True), *x.median(-1, mode="min")], lower, x, unknown=(1,))


def test_median_at_the_edges():
    for pair, middle in (([3e38, 3e38], 3e38), ([1e-45, 1e-45], 1e-45), ([np.inf, np.inf], np.inf)):
        assert run_eagerly(graphc.median, np.float32(pair)) == [np.float32(middle)]
    (mean,) = run_eagerly(graphc.median, np.array([4, 1, 2, 3]))
    assert (mean, mean.dtype) == (2.5, np.float32)
    with pytest.raises(ShapeError, match="an empty axis has no median"):
        run_eagerly(lambda x: x.median(mode="min"), np.zeros(0))


@pytest.mark.parametrize(("dtype", "unknown"), [("float32", ()), ("int64", (1,))])
def test_the_median_of_no_elements_is_nan(dtype, unknown):
    expected = [np.full(2, np.nan, "float32"), np.float32(np.nan)]
    check_op(lambda x: [x.median(1), x.median()], lambda x: expected, np.zeros((2, 0), dtype), unknown=unknown)


def test_gradients_of_ranks():
    check_gradient(lambda x: [x.median(0), x.median(1), x.kthvalue(2).values], normal(4, 5, dtype="float64"), order=2)
    x = graphc.to_tensor([1.0, 3, 3, 3, 2, 5], stop_gradient=False)
    np.testing.assert_allclose(graphc.grad(x.median(), x)[0].numpy(), np.array([0, 1, 1, 1, 0, 0]) / 3, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "length"), [("float32", 300), ("float64", 0), ("int64", 1), ("float16", 37)])
def test_searchsorted_in_rows(dtype, length):
    def search(rows, values):
        return [graphc.searchsorted(rows, values, right=right) for right in (0, 1)] + [values.bucketize(rows[0])]

    def by_rows(rows, values):
        sides = [list(map(np.searchsorted, rows, values, [side] * 3)) for side in ("left", "right")]
        return [*sides, np.searchsorted(rows[0], values)]

    check_op(search, by_rows, awkward((3, length), dtype, 1), awkward((3, 203), dtype), unknown=(0,))


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_true_positions_across_pieces(share):
    x = np.random.default_rng(0).random((7, 1201), "float32")
    check_op(lambda x: (share > x.T).nonzero(), lambda x: np.argwhere(share > x.T), x, unknown=(0,) if share else ())


def test_the_decompositions_give_what_the_kernels_give():
    def all_three(x):
        return [x.topk(5).indices, x.kthvalue(40).indices, graphc.searchsorted(x.sort(), x), (x > 3).nonzero()]

    x = awkward((2, 300), "float32")
    for got, want in zip(run_tuned(all_three, x, routines=()), run_tuned(all_three, x), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.on_cpu
def test_nothing_is_sorted_or_stored_whole():
    def all_three(x):
        return [x.topk(10).indices, graphc.searchsorted(x, x[:5]), x[x > 3]]

    main, _, outputs = build(all_three, np.zeros(10**6, "float32"))
    compiled = static.Executor().compile(main, fetch_list=outputs)
    assert "argsort" not in compiled.stages["lower"]
    assert compiled.memory.arena < 1 << 16
