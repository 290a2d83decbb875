import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import static

X = normal(2, 4, 3)
PAIRS = {
    "sum": (graphc.sum, np.sum),
    "max": (lambda x, a: x.max(axis=a, keepdim=True), lambda x, a: x.max(a, keepdims=True)),
    "argmin": (graphc.argmin, np.argmin),
    "cumsum": (graphc.cumsum, np.cumsum),
    "concat": (lambda x, a: graphc.concat([x, -x], a), lambda x, a: np.concatenate([x, -x], a)),
    "gather": (lambda x, a: x.gather(graphc.to_tensor([1, 0]), a), lambda x, a: x.take([1, 0], a)),
    "unsqueeze": (graphc.unsqueeze, np.expand_dims),
}


def run(fetches, axis):
    return static.Executor().run(feed={"x": X, "axis": np.int64(axis)}, fetch_list=fetches)


@pytest.mark.parametrize("name", PAIRS)
def test_an_axis_may_be_fed(static_mode, name):
    op, reference = PAIRS[name]
    y = op(static.data("x", [-1, 4, 3]), static.data("axis", [1], "int64"))
    for axis in (0, 1, 2, -1, -3):
        assert_close(run([y], [axis])[0], reference(X, axis))
    with pytest.raises(ValueError, match=f"{name}: axis 4 does not fit"):
        run([y], [4])


def test_several_may_be_and_a_gradient_passes(static_mode):
    x, axes = static.data("x", [2, 4, 3]), static.data("axis", [2], "int64")
    x.stop_gradient = False
    y = x.mean(axes)
    fetches = [y, *static.gradients(y.square().sum(), x), x.sum([0, axes[1]])]
    for pair in ((0, 2), (-1, 1)):
        mean = X.mean(pair, keepdims=True)
        got = run(fetches, pair)
        assert_close(got[0], X.mean(pair))
        assert_close(got[1], np.broadcast_to(2 * mean * mean.size / X.size, X.shape))
        assert_close(got[2], X.sum((0, pair[1])))
    with pytest.raises(ValueError, match="axis 1 does not fit"):
        run([y], [1, 1])


def test_only_the_axes_that_fit_are_recorded(static_mode):
    x, axis = static.data("x", [2, 4, 3]), static.data("axis", [], "int64")
    halves = graphc.split(x, 2, axis)
    for got, want in zip(run(halves, 1), np.split(X, 2, 1), strict=True):
        assert_close(got, want)
    with pytest.raises(ValueError, match=r"axis 2 does not fit .* one of \[0, 1\]"):
        run(halves, 2)
    with pytest.raises(NotImplementedError, match="must be known when the Program is built"):
        x[:1].squeeze(axis)


def test_an_export_takes_its_axis_as_an_input(tmp_path):
    specs = [static.InputSpec([2, 4, 3]), static.InputSpec([1], "int64")]
    graphc.jit.save(lambda x, axis: x.prod(axis), tmp_path / "model", specs)
    assert_close(graphc.jit.load(tmp_path / "model")(graphc.to_tensor(X), graphc.to_tensor([1])).numpy(), X.prod(1))
