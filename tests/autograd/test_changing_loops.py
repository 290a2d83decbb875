import numpy as np
import pytest
from harness import check_gradient, normal

import graphc
from graphc import static

X, W = normal(3, 2, dtype="float64"), normal(2, 2, dtype="float64", seed=1)


def growing(x, w, most=7):
    def body(rows, total):
        return graphc.concat([rows.sin(), rows[-2:] @ w]), total + rows.square().sum()

    return static.nn.while_loop(lambda rows, _: graphc.shape(rows)[0] < most, body, [x, x.sum()])


def shrinking(x, w):
    return static.nn.while_loop(lambda v: graphc.shape(v)[0] > 1, lambda v: [(v[1:] * v[:-1]) @ w], [x])


def on_both_axes(x, w):
    def body(i, v):
        return i + 1, graphc.nn.functional.pad(v, [1, 0, 0, 2], value=0.5).tanh() * w[0, 1]

    return static.nn.while_loop(lambda i, _: i < 3, body, [graphc.zeros([], "int64"), x])[1]


def nested(x, w):
    return static.nn.while_loop(lambda v: graphc.shape(v)[0] < 6, lambda v: [graphc.concat([v, *shrinking(v, w)])], [x])


def appending(x, w):
    return static.nn.while_loop(lambda v: graphc.shape(v)[0] < 7, lambda v: [graphc.concat([v, v[-2:].sin() @ w])], [x])


def without_steps(x, w):
    return growing(x * w[0], w, most=0)


@pytest.mark.parametrize("function", [growing, appending, shrinking, on_both_axes, nested, without_steps])
def test_gradients_agree_with_differences(function):
    check_gradient(function, X, W, unknown=[0])


@pytest.mark.thorough
@pytest.mark.parametrize("function", [growing, appending])
def test_it_differentiates_again(function):
    check_gradient(function, X, W, order=2)


def test_only_a_weight_may_need_the_gradient(static_mode):
    w = static.data("w", [], "float64")
    w.stop_gradient = False
    start = graphc.ones([1], "float64")
    (powers,) = static.nn.while_loop(lambda v: v[-1] < 20, lambda v: [graphc.concat([v, v[-1:] * w])], [start])
    (gradient,) = static.Executor().run(feed={"w": np.float64(3)}, fetch_list=static.gradients(powers.sum(), w))
    assert gradient == 1 + 2 * 3 + 3 * 9
