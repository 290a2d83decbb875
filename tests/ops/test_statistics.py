"""Running extremes, quantiles, histograms, distances and integrals against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.integrate
import scipy.spatial.distance
import scipy.stats

import graphc
from tests.harness import assert_close, check_gradient, check_op, normal

ALL_UNKNOWN = [(), pytest.param((0, 1), marks=pytest.mark.thorough)]
nan, inf = np.nan, np.inf


def _last_winners(x, extreme):
    values = extreme.accumulate(x, 1)
    wins = (x == values) | np.isnan(x)
    return values, np.array([[np.flatnonzero(row[: k + 1])[-1] for k in range(len(row))] for row in wins])


@pytest.mark.parametrize("unknown", ALL_UNKNOWN)
def test_running(unknown):
    def function(x):
        extremes = [*graphc.cummax(x, 1), *x.cummin(-1, "int32"), graphc.cummax(x > 0, 0)[0]]
        return *extremes, graphc.logcumsumexp(x, 1), x.logcumsumexp(0), graphc.vander(x[0]), x[0].vander(3, True)

    def reference(x):
        extremes = [*_last_winners(x, np.maximum), *_last_winners(x, np.minimum), np.maximum.accumulate(x > 0)]
        sums = [np.logaddexp.accumulate(x, axis) for axis in (1, 0)]
        return *extremes, *sums, np.vander(x[0]), np.vander(x[0], 3, True)

    x = np.array([[1, 1, 0, 2, -3], [-2000, -1999, 0, 3000, 1], [-inf, -inf, 0, inf, inf], [1, nan, 5, nan, 0]])
    check_op(function, reference, x, unknown=unknown)


@pytest.mark.filterwarnings("ignore:All-NaN", "ignore:Mean of empty")
@pytest.mark.parametrize("unknown", ALL_UNKNOWN)
def test_summaries(unknown):
    def function(x):
        quantiles = graphc.quantile(x, [0, 0.35, 1], 1), x.nanquantile(0.6, [0, 1], True)
        return *quantiles, x.nanmedian(1), x.nanmean(1), graphc.nansum(x, 0)

    def reference(x):
        quantiles = np.quantile(x, [0, 0.35, 1], 1), np.nanquantile(x, 0.6, keepdims=True)
        return *quantiles, np.nanmedian(x, 1), np.nanmean(x, 1), np.nansum(x, 0)

    x = normal(4, 6)
    x[1, 2], x[3] = nan, nan
    check_op(function, reference, x, unknown=unknown)


def test_interpolations_and_positions():
    x = normal(11, 3)
    for method in ("linear", "lower", "higher", "nearest", "midpoint"):
        for q in ([0.3, 0.25], graphc.to_tensor([0.3, 0.25])):
            found = graphc.quantile(graphc.to_tensor(x), q, 0, interpolation=method)
            assert_close(found.numpy(), np.quantile(x, [0.3, 0.25], 0, method=method))
    assert graphc.quantile(graphc.to_tensor([-inf, 1, inf, inf]), [0.1, 1 / 3, 0.9]).tolist() == [-inf, 1, inf]
    values, places = graphc.nanmedian(graphc.to_tensor([[4, nan, 3, 1, 9], [nan] * 5]), 1, mode="min")
    assert_close(values.numpy(), [3, nan])
    assert places.tolist() == [2, -1]


def test_mode():
    def reference(x):
        values = scipy.stats.mode(x, 0).mode
        return values, len(x) - 1 - np.argmax(x[::-1] == values, 0)

    check_op(lambda x: x.mode(0), reference, (normal(9, 20) * 1.5).astype("int32"), unknown=(0,))


@pytest.mark.parametrize("unknown", [(), pytest.param((0,), marks=pytest.mark.thorough)])
def test_histograms(unknown):
    edges = np.array([-1, 0, 0.5, 3])

    def function(x, w):
        plain, all_edges = graphc.histogramdd(x, [2, 3])
        dense, _ = x.histogramdd((graphc.to_tensor(edges), 2), [0, 0, -1, 1], True, w)
        ones = x.histogram(5), graphc.histogram(x[:, 0], 4, -1, 1, w, True), x.histogram_bin_edges(3)
        return plain, *all_edges, dense, *ones

    def reference(x, w):
        plain, all_edges = np.histogramdd(x, [2, 3])
        dense, _ = np.histogramdd(x, (edges, 2), [None, (-1, 1)], True, w)
        ones = np.histogram(x, 5)[0], np.histogram(x[:, 0], 4, (-1, 1), True, w)[0], np.histogram_bin_edges(x, 3)
        return plain, *all_edges, dense, *ones

    check_op(function, reference, normal(50, 2, dtype="float64"), abs(normal(50, dtype="float64")), unknown=unknown)


def test_histograms_of_few_values():
    for values, counts in (([1, 1], [0, 0, 2, 0]), ([1, nan, 3], [1, 0, 0, 1]), ([], [0, 0, 0, 0])):
        assert graphc.histogram(graphc.to_tensor(values, "float32"), 4).tolist() == counts


@pytest.mark.parametrize("unknown", ALL_UNKNOWN)
def test_distances_and_integrals(unknown):
    def function(x, y):
        distances = x.cdist(y, 1), graphc.cdist(x, y, compute_mode="use_mm_for_euclid_dist"), graphc.pdist(x)
        integrals = graphc.trapezoid(x, y[0]), x.cumulative_trapezoid(dx=0.5, axis=0)
        return *distances, *integrals, x.diff(2, 0, y, y), graphc.diff(x > 0), x.renorm(2, 0, 1.5)

    def reference(x, y):
        distances = scipy.spatial.distance.cdist(x, y, "cityblock"), scipy.spatial.distance.cdist(x, y)
        integrals = np.trapezoid(x, y[0]), scipy.integrate.cumulative_trapezoid(x, dx=0.5, axis=0)
        limited = x * np.minimum(1.5 / np.linalg.norm(x, axis=1, keepdims=True), 1)
        return *distances, scipy.spatial.distance.pdist(x), *integrals, np.diff(x, 2, 0, y, y), np.diff(x > 0), limited

    check_op(function, reference, normal(5, 3), normal(4, 3), unknown=unknown)


@pytest.mark.thorough
def test_gradients():
    x = normal(4, 5, dtype="float64")
    check_gradient(lambda x: [x.logcumsumexp(1), x.cummin(0)[0] ** 2], x, order=2, unknown=(1,))
    check_gradient(lambda x: [x.quantile([0.3, 0.6], 1), x.nanmedian(0), graphc.pdist(x, 3), x.renorm(2, 1, 1.8)], x)


def test_gradients_stay_finite_at_zero_distance_and_past_minus_infinity():
    x = graphc.to_tensor(np.ones((30, 2), "float32"), stop_gradient=False)
    assert not graphc.grad(graphc.cdist(x, x).sum(), x)[0].numpy().any()
    x = graphc.to_tensor([-inf, 0.0, 0.0], stop_gradient=False)
    assert graphc.grad(x.logcumsumexp()[-1], x)[0].tolist() == [0, 0.5, 0.5]


def test_vmap_and_in_place():
    x = normal(3, 6)
    sums, middles = graphc.vmap(lambda row: (row.logcumsumexp(), row.quantile(0.5)))(graphc.to_tensor(x))
    assert_close(sums.numpy(), np.logaddexp.accumulate(x, 1))
    assert_close(middles.numpy(), np.median(x, 1))
    rows = graphc.to_tensor([[3.0, 4.0], [0.0, 0.0]])
    assert graphc.renorm_(rows, 1, 0, 3.5) is rows and rows.tolist() == [[1.5, 2], [0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.quantile(1.5), r"range \[0, 1\], not 1.5"),
        (lambda x: x.quantile(graphc.to_tensor(-0.5)), r"range \[0, 1\], not -0.5"),
        (lambda x: x.histogram(2, 3, 1), "from 3.0 to 1.0"),
        (lambda x: (x / 0).histogram(), "must be finite"),
        (lambda x: x.histogramdd([2]), "need 3 entries"),
        (lambda x: x.cdist(x.T), "have 3 elements, but those of y have 2"),
        (lambda x: x.trapezoid(x, 1.0), "not both"),
        (lambda x: x.vander(), "takes a vector"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(graphc.ones([2, 3]))


def test_sums_of_int32_do_not_wrap():
    def reference(x):
        return np.float32(x.mean(1)), np.vecdot(np.int64(x), x)

    check_op(lambda x: (x.nanmean(1), graphc.vecdot(x, x)), reference, np.int32([[40000, 40001], [2**30, 2**30]]))
