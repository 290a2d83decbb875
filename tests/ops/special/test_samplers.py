import numpy as np
import pytest
from harness import assert_close, run_compiled, run_eagerly
from scipy import stats

import graphc

COUNT = 5000


@pytest.fixture(autouse=True)
def seeded():
    graphc.seed(5)


def repeated(values, dtype="float64"):
    return graphc.to_tensor(values, dtype).expand([COUNT, len(values)])


def assert_follows(drawn, law, is_discrete=False):
    """Kolmogorov and Smirnov's test. A count's level is spread evenly over its step."""
    levels = law.cdf(drawn)
    if is_discrete:
        levels -= (levels - law.cdf(drawn - 1)) * np.random.default_rng(0).random(drawn.shape)
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-3


def test_poisson_counts_at_small_and_huge_rates():
    rates = [0.01, 1, 9.99, 10, 37.5, 1e4, 1e14]
    assert_follows(graphc.poisson(repeated(rates)).numpy(), stats.poisson(rates), True)


def test_binomial_counts_at_few_and_many_trials():
    counts, chances = [1, 7, 19, 20, 100, 10**4, 10**12, 10**12], [0.3, 0.8, 0.5, 0.5, 0.85, 0.4, 0.3, 3e-12]
    drawn = graphc.binomial(graphc.to_tensor(counts), repeated(chances))
    assert drawn.dtype == graphc.int64
    assert_follows(drawn.numpy(), stats.binom(counts, chances), True)


def test_gamma_numbers_and_their_gradients():
    shapes = [0.05, 0.7, 1, 2.5, 300, 1e20]
    x = graphc.to_tensor(shapes, "float64", stop_gradient=False)
    drawn = graphc.standard_gamma(x.expand([2000, 6]))
    assert_follows(drawn.numpy(), stats.gamma(shapes))
    a, levels = np.array(shapes[:5]), stats.gamma.cdf(drawn.numpy()[:, :5], shapes[:5])
    moved = (stats.gamma.ppf(levels, a * (1 + 1e-6)) - stats.gamma.ppf(levels, a * (1 - 1e-6))) / (2e-6 * a)
    assert_close(graphc.grad(drawn, x)[0].numpy() / 2000, [*moved.mean(0), 1], 1e-5)


def test_refilling_keeps_the_tensor():
    x = graphc.zeros([COUNT])
    assert graphc.cauchy_(x, 1, 2) is x
    assert_follows(x.numpy(), stats.cauchy(1, 2))
    assert_follows(x.log_normal_(0.5, 0.3).numpy(), stats.lognorm(0.3, scale=np.exp(0.5)))
    assert_follows(x.geometric_(0.3).floor().numpy(), stats.geom(0.3, -1), True)
    assert_follows(graphc.log_normal(x * 0, 1.5).numpy(), stats.lognorm(1.5))


@pytest.mark.thorough
def test_compiled_draws_are_the_eager_ones():
    def draw(x):
        return graphc.poisson(x), graphc.binomial(4 * x, graphc.full([], 0.4)), graphc.standard_gamma(x)

    rates = np.linspace(0, 40, 99, dtype="float32")
    compiled = run_compiled(draw, rates, unknown=[0])
    graphc.seed(5)
    for got, want in zip(compiled, run_eagerly(draw, rates), strict=True):
        assert_close(got, want, 1e-6)


def test_parameters_at_the_edges():
    x = graphc.to_tensor([-1, 0, np.inf, np.nan, 3e38], stop_gradient=False)
    drawn = graphc.poisson(x)
    np.testing.assert_array_equal(drawn.numpy(), np.float32([0, 0, np.inf, np.nan, 3e38]))
    assert graphc.grad(drawn, x)[0].tolist() == [0] * 5
    counts, chances = graphc.to_tensor([0, -3, 50.5, 50, 50]), graphc.to_tensor([0.5, 0.5, 1, 0, 2])
    assert graphc.binomial(counts, chances).tolist() == [0, 0, 50, 0, 50]
    assert graphc.standard_gamma(graphc.to_tensor([0, 1e-9])).tolist() == [np.finfo("float32").tiny] * 2
    assert graphc.poisson(graphc.zeros([0, 3])).shape == graphc.standard_gamma(graphc.zeros([0, 3])).shape == [0, 3]


def test_bad_parameters_are_named():
    with pytest.raises(ValueError, match="standard_gamma: a shape must be finite and at least 0, not -2"):
        graphc.standard_gamma(graphc.to_tensor([1.0, -2.0]))
    with pytest.raises(ValueError, match="a probability is nan"):
        graphc.binomial(graphc.to_tensor([3]), graphc.to_tensor([np.nan]))
    with pytest.raises(ValueError, match="a count must be at most"):
        graphc.binomial(graphc.to_tensor([np.inf]), graphc.to_tensor([0.5]))
    with pytest.raises(ValueError, match="probs must be above 0"):
        graphc.zeros([2]).geometric_(1.5)
    with pytest.raises(TypeError, match="floating-point"):
        graphc.poisson(graphc.to_tensor([3]))


def test_a_program_refuses_nan_before_a_loop_that_would_never_end():
    with pytest.raises(ValueError, match="a shape must be finite and at least 0, not nan"):
        run_compiled(graphc.standard_gamma, np.float32([1, np.nan]))
