import numpy as np
import pytest
from harness import check_gradient, check_op, normal, run_compiled

import graphc as g

TIED = np.random.default_rng(0).integers(0, 4, (7, 9))


@pytest.mark.parametrize(
    "levels",
    [
        np.array([-np.inf, -0.5, 2, np.nan], "float32"),
        np.array([-(2**63), -1, 0, 2**63 - 1]),
        np.array([0, 1, 200, 255], "uint8"),
        np.array([-1, 0, 1, np.inf], "float16"),
    ],
)
def test_sorting_is_stable_in_both_directions(levels):
    def function(x):
        sorts = [g.argsort(x, 0), g.argsort(x, descending=True), g.sort(x, 0), g.sort(x, descending=True)]
        return [*sorts, *g.topk(x, 3), *g.topk(x, 1), *g.topk(x, 2, 0, largest=False)]

    def reference(x):
        up, down = np.argsort(TIED, 0, stable=True), np.argsort(-TIED, stable=True)
        rising, falling = np.take_along_axis(x, up, 0), np.take_along_axis(x, down, 1)
        return [up, down, rising, falling, falling[:, :3], down[:, :3], falling[:, :1], down[:, :1], rising[:2], up[:2]]

    check_op(function, reference, levels[TIED], unknown=[0])


@pytest.mark.parametrize("x", [TIED, np.where(TIED == 2, np.nan, TIED), TIED > 1])
def test_the_first_extreme_wins(x):
    check_op(
        lambda x: [g.argmax(x), g.argmin(x, 0), g.argmax(x, -1, True, "int32"), g.argmin(x, keepdim=True)],
        lambda x: [x.argmax(), x.argmin(0), x.argmax(-1, keepdims=True), x.argmin(keepdims=True)],
        x,
        unknown=[0],
    )


def test_argmax_of_an_axis_that_turns_out_empty():
    with pytest.raises(ValueError, match="empty"):
        run_compiled(g.argmax, np.zeros(0), unknown=[0])


def test_gradients():
    check_gradient(lambda x: [g.sort(x, 0, True), g.topk(x, 2).values, g.unique(x)], normal(4, 5, dtype="float64"))


@pytest.mark.parametrize("x", [TIED[:, :3] % 2, TIED * 0, TIED[:0]])
@pytest.mark.parametrize("unknown", [(), (0,)])
def test_results_whose_size_depends_on_the_data(x, unknown):
    def function(x):
        found = [g.nonzero(x), *g.nonzero(x, as_tuple=True), g.bincount(x.flatten())]
        return [*found, *g.unique(x, True, True, True), *g.unique(x, True, True, True, axis=0)]

    def reference(x):
        found = [np.argwhere(x), *np.nonzero(x), np.bincount(x.ravel())]
        return [*found, *np.unique(x.ravel(), True, True, True), *np.unique(x, True, True, True, axis=0)]

    check_op(function, reference, x, unknown=unknown)


def test_searchsorted():
    def reference(rows, x):
        by_row = [[np.searchsorted(*pair, side) for pair in zip(rows, x, strict=True)] for side in ("left", "right")]
        return [*by_row, np.searchsorted(rows[0], x)]

    check_op(
        lambda rows, x: [g.searchsorted(rows, x), g.searchsorted(rows, x, right=True), g.bucketize(x, rows[0])],
        reference,
        np.sort(TIED),
        TIED[:, :4] * 1.5 - 1,
        unknown=[0],
    )
