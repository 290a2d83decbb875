"""Winograd's convolution: where it is used, its error, and what it does with NaN and infinity."""

import numpy as np
import pytest
from harness import assert_close, build, normal, run_eagerly
from tuned import run_tuned

import graphc
from graphc import static
from graphc.nn import functional as F


def forced(tile):
    return {"winograd_share": 100, "winograd_tiles": (tile,), "fewest_winograd_channels": 1}


def padded(x, w):
    return F.conv2d(x, w, padding=1)


def with_gradients(x, w, **settings):
    x.stop_gradient = w.stop_gradient = False
    y = F.conv2d(x, w, **settings)
    return [y, *graphc.grad(y.sin().sum(), [x, w])]


@pytest.mark.parametrize(
    ("x", "w", "settings", "count"),
    [
        ((8, 64, 28, 28), (64, 64, 3, 3), {"padding": 1}, 3),
        ((8, 64, 28, 28), (64, 64, 3, 3), {"stride": 2}, 0),
        ((8, 64, 28, 28), (64, 32, 3, 3), {"groups": 2}, 0),
        ((8, 3, 28, 28), (64, 3, 3, 3), {}, 0),
        ((1, 256, 3, 3), (256, 256, 3, 3), {"padding": 1}, 0),
    ],
)
def test_it_is_used_where_it_saves_time(x, w, settings, count):
    main, _, outputs = build(lambda x, w: with_gradients(x, w, **settings), np.zeros(x, "f"), np.zeros(w, "f"))
    assert static.Executor().compile(main, fetch_list=outputs).stages["winograd"].count(" = winograd") == count


@pytest.mark.parametrize(
    ("tile", "shape", "filters", "settings", "cpu", "unknown"),
    [
        (4, (3, 16, 13, 10), 80, {"padding": 1}, "", ()),
        (2, (2, 7, 9, 32), 16, {"padding": [0, 2], "data_format": "NHWC"}, "x86-64-v3", ()),
        (4, (2, 16, 1, 6), 7, {"padding": [2, 0, 1, 2]}, "NEON", (0, 2, 3)),
    ],
)
def test_ragged_tiles_and_panels_both_ways(tile, shape, filters, settings, cpu, unknown):
    w = normal(filters, shape[3 if "data_format" in settings else 1], 3, 3) / 10

    def function(x):
        return with_gradients(x, graphc.to_tensor(w) + 0, **settings)

    results = run_tuned(function, normal(*shape), cpu=cpu, unknown=unknown, winograd_block=6, **forced(tile))
    for got, want in zip(results, run_eagerly(function, normal(*shape)), strict=True):
        assert_close(got, want, 2e-4)


@pytest.mark.parametrize("channels", [32, 128])
def test_the_error_is_within_four_times_the_direct_sums(channels):
    def function(x, w):
        return with_gradients(x, w, padding=1)

    arrays = normal(2, channels, 28, 28), normal(channels, channels, 3, 3) / 100
    exact = run_eagerly(function, *(array.astype("float64") for array in arrays))
    direct, fast = run_tuned(function, *arrays, winograd_share=0), run_tuned(function, *arrays, **forced(4))
    for want, *got in zip(exact, direct, fast, strict=True):
        for measure in (np.std, np.max):
            usual, ours = (measure(abs(y - want)) for y in got)
            assert ours < 4 * usual


@pytest.mark.parametrize("tile", [2, 4])
def test_a_nan_or_an_infinity_spoils_only_the_results_that_it_is_part_of(tile):
    x, w = normal(3, 16, 9, 9), normal(20, 16, 3, 3) / 10
    x[0, 3, 4, 4], x[1, 0, 0, 8], x[2, 5, 3:5, 3:5], w[17, 2, 1, 1] = np.nan, np.inf, 3e38, np.inf
    (got,), (want,) = run_tuned(padded, x, w, **forced(tile)), run_tuned(padded, x, w, winograd_share=0)
    np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))
    assert_close(got[:2], want[:2], 2e-4)


def test_an_infinity_in_a_corner_spoils_only_the_taps_that_meet_it():
    def gradient(x, w):
        w.stop_gradient = False
        return graphc.grad(F.conv2d(x, w).sum(), w)

    x, w = normal(3, 48, 9, 11), normal(80, 48, 3, 3)
    x[1, 40, -1, -1] = np.inf
    (got,), (want,) = run_tuned(gradient, x, w, **forced(4)), run_eagerly(gradient, x, w)
    assert np.isinf(want).sum() == 80
    assert_close(got, want, 1e-4)


@pytest.mark.parametrize("tile", [2, 4])
def test_a_huge_number_leaves_the_results_beside_it_their_digits(tile):
    x, w = normal(4, 16, 12, 12), normal(32, 16, 3, 3) / 10
    x[0, 3, 5, 6], x[1, :, :, 6:], x[2, 5, 2, 2], x[3] = 1e30, -1e9, 1e5, 0
    x[3, 0, 5, 5] = 1e20
    is_clear = run_eagerly(padded, np.float32(abs(x) > 100), np.ones_like(w))[0] == 0

    def masked(x, w):
        w.stop_gradient = False
        y = padded(x, w) * graphc.to_tensor(np.float32(is_clear))
        return [y, *graphc.grad(y.sin().sum(), w)]

    exact = run_eagerly(masked, x.astype("float64"), w.astype("float64"))
    for got, want in zip(run_tuned(masked, x, w, **forced(tile)), exact, strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5 * abs(want).max())
