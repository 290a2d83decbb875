"""Attention as language models spell it: grouped heads, scaled keys, capped scores and a guard against NaN."""

import functools

import numpy as np
import pytest
from harness import assert_close, build, normal, run_compiled, run_eagerly

import graphc
from graphc import static
from graphc.nn import functional as F


def expanded(x):
    return x.unsqueeze(2).expand([-1, -1, 3, -1, -1]).flatten(1, 2)


def exported(q, k, v, bias, fill=0.0):
    weights = F.softmax((q * 0.6) @ (expanded(k).mT * 0.6) + bias)
    return graphc.where(weights.isnan(), fill, weights) @ expanded(v)


def capped(q, k, v, bias):
    return F.softmax((q @ expanded(k).mT / 3).tanh() * 2 + bias) @ expanded(v)


def built_in(q, k, v, bias):
    return F.scaled_dot_product_attention(*(x.transpose([0, 2, 1, 3]) for x in (q, k, v)), bias)


def operands(queries, keys):
    return [normal(2, 6, queries, 8), normal(2, 2, keys, 8), normal(2, 2, keys, 8, seed=1), normal(2, 1, queries, keys)]


def compilation(function, unknown=()):
    main, _, outputs = build(function, *operands(20, 200), unknown=unknown)
    return static.Executor().compile(main, fetch_list=outputs)


@pytest.mark.parametrize("function", [exported, built_in])
def test_keys_and_values_are_read_where_they_lie(function):
    assert "= attention(feed('x0'), feed('x1'), feed('x2')" in compilation(function, (0, 2)).stages["lower"]


@pytest.mark.parametrize("fill", [0.0, pytest.param(0.5, marks=pytest.mark.thorough)])
def test_a_guard_fills_the_same_rows(fill):
    function = functools.partial(exported, fill=fill)
    q, k, v, bias = arrays = operands(20, 200)
    bias[:, 0, 3], q[0, 0, 5, 0], k[1, 0, 7, 0], v[1, :, 9, 2] = -np.inf, np.nan, np.nan, np.inf
    (want,) = run_eagerly(function, *arrays)
    assert np.isfinite(want[0]).all()
    assert_close(run_compiled(function, *arrays)[0], want, 1e-4)


def test_capped_scores():
    assert " = capped_attention(" in compilation(capped).stages["lower"]
    assert_close(run_compiled(capped, *operands(20, 200))[0], run_eagerly(capped, *operands(20, 200))[0], 1e-4)


@pytest.mark.parametrize("function", [exported, capped])
@pytest.mark.thorough
def test_gradients(function):
    def gradients(*inputs):
        for x in inputs[:3]:
            x.stop_gradient = False
        return graphc.grad(function(*inputs[:3], inputs[3].detach()).square().sum(), list(inputs[:3]))

    arrays = operands(20, 200)
    for got, want in zip(run_compiled(gradients, *arrays), run_eagerly(gradients, *arrays), strict=True):
        assert_close(got, want, 1e-4)


@pytest.mark.parametrize("values", [1, 7])
def test_sizes_that_are_taken_to_be_equal_are_still_checked(values):
    q, k, _, bias = operands(5, 5)
    with pytest.raises(graphc.ShapeError, match=f"value, with its heads first, has a size of {values} where 5"):
        run_compiled(built_in, q, k, normal(2, 2, values, 8), bias, unknown=(2,))
