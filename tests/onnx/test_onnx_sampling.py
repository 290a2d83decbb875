"""Random operators."""

import numpy as np
from onnx_graphs import model_of

import graphc
from graphc import static


def runner(text, **initializers):
    program, names, fetches = graphc.onnx.load(model_of(text, **initializers))
    return lambda *arrays: static.Executor().run(program, dict(zip(names, arrays, strict=True)), fetches)


def test_distributions():
    text = """g (float[n] x, bool training) => (normal, uniform, coins, classes, dropped, kept) {
        normal = RandomNormalLike<mean=3.0, scale=2.0>(x)
        uniform = RandomUniform<shape=[100,100], low=-1.0, high=3.0, dtype=11>()
        coins = Bernoulli<dtype=9>(x)  classes = Multinomial<sample_size=10000>(logits)
        dropped, kept = Dropout(x, ratio, training) }"""
    run, x = (
        runner(text, logits=np.log(np.float32([[1, 3, 6]])), ratio=np.array(0.75, "float32")),
        np.full(10000, 0.25, "float32"),
    )
    graphc.seed(1)
    normal, uniform, coins, classes, dropped, kept = run(x, True)
    assert (normal.dtype, uniform.dtype, coins.dtype, classes.dtype) == (np.float32, np.float64, bool, np.int32)
    np.testing.assert_allclose(
        [normal.mean(), normal.std(), uniform.mean(), uniform.min(), uniform.max()], [3, 2, 1, -1, 3], atol=0.08
    )
    np.testing.assert_allclose(
        [coins.mean(), kept.mean(), *np.bincount(classes[0]) / 10000], [0.25, 0.25, 0.1, 0.3, 0.6], atol=0.02
    )
    np.testing.assert_array_equal(dropped, kept)
    again, *_, dropped, kept = run(x, False)
    assert (again != normal).any() and kept.all() and (dropped == x).all()


def test_a_seed_restarts_with_each_load_and_advances_with_each_run():
    text = """g () => (a, b, c) {
        a = RandomNormal<shape=[4], seed=1.0>()  b = RandomNormal<shape=[4], seed=2.0>()
        c = RandomNormal<shape=[4]>() }"""
    first, second = runner(text), runner(text)
    draws = np.array([first(), first(), second(), second()])
    np.testing.assert_array_equal(draws[:2, :2], draws[2:, :2])
    assert len(np.unique(draws)) == 4 * (4 + 4)


def test_a_loop_that_stops_at_random_keeps_the_draws_that_it_tested():
    text = """g (bool go) => (rows) <float limit = {0.1}> {
        rows = Loop(, go) <body = b (int64 i, bool c) => (bool on, float r) {
            r = RandomUniformLike(limit)  on = Greater(r, limit) }> }"""
    run = runner(text)
    for _ in range(5):
        (rows,) = run(True)
        assert (rows[:-1] > 0.1).all() and rows[-1] <= 0.1
