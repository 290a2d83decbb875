import numpy as np
import pytest

import graphc
from graphc import static
from graphc.debug import NonFiniteError, find_nans
from graphc.nn import functional as F

pytestmark = pytest.mark.usefixtures("static_mode")

VALUES = np.array([1.0, 0.0, -1.0, 100.0], np.float32)


def run(function, values=VALUES):
    x = static.data("x", [-1], values.dtype)
    x.stop_gradient = False
    y = function(x)
    with find_nans():
        return static.Executor().run(feed={"x": values}, fetch_list=[y])[0]


def in_a_loop(x):
    return static.nn.while_loop(lambda i, x: i < 9, lambda i, x: (i + 1, x * x), [graphc.zeros([], "int64"), x])[1]


@pytest.mark.parametrize(
    ("function", "report"),
    [
        (lambda x: (x.sqrt() + 1).log().sum(), r"sqrt made NaN in 1 of 4 .* first at \[2\].* -1.0 there.*x.sqrt\(\)"),
        (lambda x: 1 / x.exp(), "exp made an infinity"),
        (lambda x: x.sqrt().argmax(), "sqrt made NaN"),
        (lambda x: (x * 1000).astype("float16"), "cast made an infinity"),
        (lambda x: graphc.where(x < 1, x.log(), x), "log made NaN"),
        (lambda x: F.softmax(x + graphc.full([4], -np.inf)), "softmax made NaN"),
        (lambda x: static.gradients(x.abs().sqrt().sum(), x)[0], "made an infinity"),
        (lambda x: static.nn.cond(x.sum() > 0, x.sqrt, x.abs), "sqrt made NaN"),
        (lambda x: (x.sum() * graphc.to_tensor(-np.ones(5000, "f"))).sqrt(), "sqrt made NaN in 5000"),
        (in_a_loop, r"mul made an infinity.*x \* x"),
    ],
)
def test_the_first_op_is_reported(function, report):
    with pytest.raises(NonFiniteError, match=f"(?s){report}"):
        run(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.softmax(x + graphc.to_tensor([0, -np.inf, 0, 0])),
        lambda x: F.softmax(graphc.where(x > 0, x, graphc.full_like(x, -np.inf))),
        lambda x: F.softmax(graphc.where(x > 0, x.log(), graphc.full_like(x, -np.inf))),
        lambda x: graphc.where(x > 0, x.log(), graphc.zeros_like(x)),
        lambda x: graphc.isnan(x.sqrt()),
        lambda x: static.gradients((x**2).sum() + graphc.linalg.norm(x * 0), x)[0],
    ],
)
def test_what_is_deliberate_is_not_reported(function):
    assert np.isfinite(run(function)).all()


def test_a_nan_in_a_feed_is_reported_as_that():
    with pytest.raises(NonFiniteError, match="the feed 'x' already holds NaN"):
        run(lambda x: x.exp(), np.array([1.0, np.nan]))


def test_the_switch_reaches_a_warm_program_and_spares_its_weights(trainer):
    program, feed, fetches = trainer.arguments
    for _ in range(2):
        trainer.executor.run(program, feed, fetches)
    spoiled = {"x": feed["x"] * np.float32("nan")}
    with find_nans():
        trainer.executor.run(program, feed, fetches)
        before = trainer.weight.numpy().copy()
        with pytest.raises(NonFiniteError):
            trainer.executor.run(program, spoiled, fetches)
    np.testing.assert_array_equal(trainer.weight.numpy(), before)
    assert np.isnan(trainer.executor.run(program, spoiled, fetches)[0])


def test_random_numbers_are_the_same_with_the_switch_on():
    y = F.dropout(graphc.rand([16]))

    def draw(enabled):
        graphc.seed(3)
        with find_nans(enabled):
            return [static.Executor().run(fetch_list=[y])[0] for _ in range(2)]

    np.testing.assert_array_equal(draw(True), draw(False))


def test_to_static_functions_are_searched():
    graphc.disable_static()
    with find_nans(), pytest.raises(NonFiniteError, match="log made"):
        graphc.jit.to_static(lambda x: x.log() * 2)(graphc.to_tensor(VALUES))
