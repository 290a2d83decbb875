import numpy as np
import pytest
import scipy.stats
from harness import assert_close, run_compiled, run_eagerly

import graphc

COUNT = 20_000


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: graphc.rand([COUNT]), scipy.stats.uniform()),
        (lambda: graphc.uniform([COUNT], "float64", -2, 3), scipy.stats.uniform(-2, 5)),
        (lambda: graphc.randn([COUNT], "float64"), scipy.stats.norm()),
        (lambda: graphc.randn([COUNT], "complex64").imag(), scipy.stats.norm(0, 0.5**0.5)),
        (lambda: graphc.normal(graphc.ones([COUNT]), 3.0), scipy.stats.norm(1, 3)),
        (lambda: graphc.zeros([COUNT]).normal_(2, 0.5), scipy.stats.norm(2, 0.5)),
        (lambda: graphc.randint(-(2**62), 2**62, [COUNT]), scipy.stats.uniform(-(2.0**62), 2.0**63)),
    ],
)
def test_continuous_distributions(draw, distribution):
    assert scipy.stats.kstest(draw().numpy().astype("float64"), distribution.cdf).pvalue > 1e-3


WEIGHTS = [0.0, 1, 0, 3, 4, 0]


@pytest.mark.parametrize(
    ("draw", "weights"),
    [
        (lambda: graphc.randint(1, 4, [COUNT]), [0, 1, 1, 1]),
        (lambda: graphc.bernoulli(graphc.full([COUNT], 0.25)), [3, 1]),
        (lambda: graphc.multinomial(graphc.to_tensor(WEIGHTS), COUNT, replacement=True), WEIGHTS),
        (lambda: graphc.multinomial(graphc.to_tensor([WEIGHTS] * COUNT), 3)[:, 0], WEIGHTS),
    ],
)
def test_discrete_distributions(draw, weights):
    frequencies = np.bincount(draw().numpy().astype(int), minlength=len(weights)) / COUNT
    np.testing.assert_allclose(frequencies, np.divide(weights, sum(weights)), rtol=0.06)


def test_draws_without_replacement_are_distinct():
    assert sorted(graphc.randperm(50).tolist()) == list(range(50)) != graphc.randperm(50).tolist()
    assert sorted(graphc.multinomial(graphc.to_tensor(WEIGHTS), 3).tolist()) == [1, 3, 4]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_never_reaches_the_upper_bound(dtype):
    assert graphc.rand([COUNT], dtype).max() < 1


def test_a_program_draws_what_eager_mode_draws():
    def draws(x):
        like = [graphc.rand_like(x), graphc.randn_like(x), graphc.randint_like(x, 9), graphc.bernoulli(x)]
        return [*like, graphc.randperm(x.shape[0]), x.multinomial(2), x.multinomial(5, True)]

    results = []
    for run in (run_eagerly, lambda *arguments: run_compiled(*arguments, unknown=[0])):
        graphc.seed(7)
        results.append(run(draws, np.linspace(0, 1, 9, dtype="float32")))
    for eager, compiled in zip(*results, strict=True):
        assert_close(compiled, eager)


def test_streams_can_be_replayed():
    state, first = graphc.get_rng_state(), graphc.rand([4]).tolist()
    assert graphc.rand([4]).tolist() != first
    graphc.set_rng_state(state)
    assert graphc.rand([4]).tolist() == first
    assert graphc.uniform([4], seed=3).tolist() == graphc.uniform([4], seed=3).tolist()
