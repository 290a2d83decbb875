import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, run_compiled, run_eagerly
from scipy import integrate, special, stats

import graphc
from graphc import distribution as D

A, B = np.array([0.3, 1.0, 7.5]), np.array([2.0, 0.6, 4.0])

# From two positive vectors: ours, and SciPy's.
CONTINUOUS = {
    "Normal": (D.Normal, stats.norm),
    "LogNormal": (lambda a, b: D.LogNormal(a, b / 4), lambda a, b: stats.lognorm(b / 4, scale=np.exp(a))),
    "Uniform": (lambda a, b: D.Uniform(-a, b), lambda a, b: stats.uniform(-a, a + b)),
    "Laplace": (D.Laplace, stats.laplace),
    "Cauchy": (D.Cauchy, stats.cauchy),
    "Gumbel": (D.Gumbel, stats.gumbel_r),
    "StudentT": (lambda a, b: D.StudentT(a + 1, b, a), lambda a, b: stats.t(a + 1, b, a)),
    "Exponential": (lambda a, b: D.Exponential(a), lambda a, b: stats.expon(scale=1 / a)),
    "Gamma": (D.Gamma, lambda a, b: stats.gamma(a, scale=1 / b)),
    "Chi2": (lambda a, b: D.Chi2(b), lambda a, b: stats.chi2(b)),
    "Beta": (D.Beta, stats.beta),
    "ContinuousBernoulli": (
        lambda a, b: D.ContinuousBernoulli(a / (2 * a + b)),
        lambda a, b: stats.truncexpon(np.log1p(b / a), scale=1 / np.log1p(b / a)),
    ),
}
DISCRETE = {
    "Bernoulli": (lambda a, b: D.Bernoulli(a / (a + b)), lambda a, b: stats.bernoulli(a / (a + b))),
    "Geometric": (lambda a, b: D.Geometric(a / (a + b)), lambda a, b: stats.geom(a / (a + b), -1)),
    "Poisson": (lambda a, b: D.Poisson(a * a * b), lambda a, b: stats.poisson(a * a * b)),
    "Binomial": (
        lambda a, b: D.Binomial([4, 30, 500], a / (a + b)),
        lambda a, b: stats.binom([4, 30, 500], a / (a + b)),
    ),
}
ALL = CONTINUOUS | DISCRETE
WITH_DIVERGENCE = [name for name in ALL if name not in ("Uniform", "Gumbel", "StudentT")]


def tensors(*arrays):
    return [graphc.to_tensor(array) for array in arrays]


def log_density(law, x):
    return law.logpdf(x) if hasattr(law, "logpdf") else law.logpmf(x)


@pytest.fixture(autouse=True)
def seeded():
    graphc.seed(3)


@pytest.mark.parametrize("name", ALL)
def test_formulas_agree_with_scipy(name):
    ours, law = ALL[name][0](*tensors(A, B)), ALL[name][1](A, B)
    x = law.ppf([[0.01], [0.4], [0.9]])
    assert (ours.batch_shape, ours.event_shape) == ((3,), ())
    assert_close(ours.log_prob(x).numpy(), log_density(law, x))
    assert_close(ours.entropy().numpy(), law.entropy(), 1e-9)
    if name != "Cauchy":
        assert_close(ours.mean.numpy(), law.mean())
        assert_close(ours.stddev.numpy(), law.std())
    if hasattr(ours, "cdf"):
        assert_close(ours.cdf(x).numpy(), law.cdf(x))
    if hasattr(ours, "icdf"):
        assert_close(ours.icdf(law.cdf(x)).numpy(), x)


@pytest.mark.parametrize("name", ALL)
def test_samples_follow_the_distribution(name):
    drawn, law = ALL[name][0](*tensors(np.float32(A), np.float32(B))).sample([2000]), ALL[name][1](A, B)
    assert (drawn.shape, drawn.dtype) == ([2000, 3], graphc.float32)
    levels = law.cdf(drawn.numpy())
    if name in DISCRETE:
        levels -= law.pmf(drawn.numpy()) * np.random.default_rng(0).random(levels.shape)
    assert stats.kstest(levels, "uniform").pvalue.min() > 1e-3


@pytest.mark.parametrize("name", WITH_DIVERGENCE)
def test_divergences_are_the_mean_log_ratio(name):
    ours, law = ALL[name]
    p, q = law(A + 1, B + 1), law(A + 1.5, B + 0.8)
    if name in DISCRETE:
        k = np.arange(1000)[:, None]
        with np.errstate(invalid="ignore"):
            want = np.nansum(p.pmf(k) * (p.logpmf(k) - q.logpmf(k)), 0)
    else:  # The tanh-sinh rule over the quantiles.
        t = np.linspace(-3, 3, 20_000 if name == "Laplace" else 400)[:, None]  # A kink needs more nodes.
        levels = special.expit(np.pi * np.sinh(t))
        x, weights = p.ppf(levels), np.pi * np.cosh(t) * levels * (1 - levels)
        want = integrate.trapezoid(weights * (p.logpdf(x) - q.logpdf(x)), t, axis=0)
    assert_close(D.kl_divergence(ours(*tensors(A + 1, B + 1)), ours(*tensors(A + 1.5, B + 0.8))).numpy(), want, 1e-5)


def members(name):
    def function(a, b):
        p = ALL[name][0](a, b)
        drawn = p.sample([2])
        found = [drawn, p.log_prob(drawn), p.entropy()]
        return [*found, D.kl_divergence(p, ALL[name][0](b, a))] if name in WITH_DIVERGENCE else found

    return function


def outputs_and_gradient(function):
    graphc.seed(3)
    a, b = (graphc.to_tensor(x, stop_gradient=False) for x in (A, B))
    found = function(a, b)
    sum(x.sum() for x in found).backward()
    return [x.numpy() for x in [*found, (b if a.grad is None else a).grad]]


@pytest.mark.parametrize("name", [n if n == "Normal" else pytest.param(n, marks=pytest.mark.slow) for n in ALL])
def test_programs_and_compiled_functions_give_what_eager_mode_does(name):
    eager = outputs_and_gradient(members(name))
    free = [graphc.static.InputSpec([None], "float64")] * 2
    for got, want in zip(
        outputs_and_gradient(graphc.jit.to_static(members(name), free, full_graph=True)), eager, strict=True
    ):
        assert_close(got, want, 1e-9)
    graphc.seed(3)
    for got, want in zip(run_compiled(members(name), A, B, unknown=[0]), eager[:-1], strict=True):
        assert_close(got, want, 1e-9)


@pytest.mark.parametrize("name", [name for name in CONTINUOUS if name not in ("Cauchy", "StudentT")])
def test_the_gradient_of_rsample_is_that_of_the_mean(name):
    a, b = (graphc.to_tensor(x, stop_gradient=False) for x in (A, B))
    ours, moved = ALL[name][0](a, b), b if name == "Chi2" else a
    (got,), (want,) = graphc.grad(ours.rsample([4000]).mean(0), moved, retain_graph=True), graphc.grad(ours.mean, moved)
    np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=0.1)


@pytest.mark.thorough
def test_gradients_of_the_sums_over_counts():
    def entropies(p):
        return D.Poisson(100 * p).entropy(), D.Binomial([0, 3, 90], p).entropy(), D.Multinomial(9, p).entropy()

    check_gradient(entropies, np.array([0.1, 0.3, 0.65]))


def test_huge_counts_cost_no_more_and_keep_their_digits():
    assert_close(D.Poisson(1e12).entropy().numpy(), [np.log(2 * np.pi * np.e * 1e12) / 2])
    many = D.Binomial(10**9, 0.25)
    assert_close(many.entropy().numpy(), np.log(2 * np.pi * np.e * 1e9 * 3 / 16) / 2)
    assert_close(many.log_prob(2.5e8).numpy(), np.log(stats.binom.pmf(2.5e8, 10**9, 0.25)))


def test_impossible_and_certain_outcomes():
    assert D.Poisson(0.0).log_prob([0, 1, -1]).tolist() == [0, -np.inf, -np.inf]
    assert D.Binomial(3, 0.5).log_prob([-1, 4]).tolist() == [-np.inf] * 2
    assert D.Poisson(0.0).entropy().item() == D.Geometric(1.0).entropy().item() == 0
    assert D.kl_divergence(D.Binomial(900, 0.1), D.Binomial(899, 0.1)).item() == np.inf
    assert D.kl_divergence(D.Uniform(0, [1, 4]), D.Uniform(0, 2)).tolist() == [np.float32(np.log(2)), np.inf]
    assert D.Uniform(0, 1).probs([0, 1]).tolist() == [1, 0]
    assert_close(D.Categorical([0, 0, -np.inf]).entropy().numpy(), np.log(2))
    sparse = D.Dirichlet(graphc.full([3], 1e-4))
    drawn = sparse.sample([99])
    assert_close(drawn.sum(-1).numpy(), np.ones(99))
    assert np.isfinite(sparse.log_prob(drawn).numpy()).all()


def test_the_series_of_continuous_bernoulli_meet_its_formulas():
    probs = graphc.to_tensor([0.49, 0.512], "float64")
    series, formulas = D.ContinuousBernoulli(probs, (0.4, 0.6)), D.ContinuousBernoulli(probs)
    for member in (lambda p: p.mean, lambda p: p.variance, lambda p: p.log_prob(0.3)):
        np.testing.assert_allclose(member(series).numpy(), member(formulas).numpy(), atol=1e-9)
    for member in (lambda p: p.cdf(0.3), lambda p: p.icdf(0.3)):
        np.testing.assert_allclose(member(series).numpy(), member(formulas).numpy(), atol=1e-4)


def test_categorical_reads_logits_in_both_of_paddles_ways():
    logits = np.array([[1.0, 2, 5], [4, 3, 1]])
    shares, soft = logits / 8, special.softmax(logits, -1)

    def function(x):
        p = D.Categorical(x)
        return p.probs([2, 0]), p.log_prob([[1], [2]]), p.entropy(), p.kl_divergence(D.Categorical(2 * x))

    divergence = stats.entropy(soft, special.softmax(2 * logits, -1), axis=-1)[:, None]
    wanted = shares[:, [2, 0]], np.log([[2 / 8], [1 / 8]]), stats.entropy(soft, axis=-1), divergence
    check_op(function, lambda x: wanted, logits, unknown=[0])
    drawn = D.Categorical(logits).sample([50, 80])
    assert (drawn.shape, drawn.dtype) == ([50, 80, 2], graphc.int64)
    np.testing.assert_allclose(np.eye(3)[drawn.numpy()].mean((0, 1)), soft, atol=0.03)


def test_multinomial_and_dirichlet():
    shares, counts = np.array([[0.2, 0.0, 0.8], [0.5, 0.25, 0.25]]), np.array([3, 0, 4])
    ours = D.Multinomial(7, 3 * shares)
    assert_close(ours.log_prob(counts).numpy(), stats.multinomial.logpmf(counts, 7, shares))
    assert_close(ours.entropy().numpy(), stats.multinomial.entropy(7, shares))
    drawn = ours.sample([2000]).numpy()
    assert (drawn.sum(-1) == 7).all()
    np.testing.assert_allclose(drawn.mean(0), ours.mean.numpy(), atol=0.1)
    ours, law = D.Dirichlet(A), stats.dirichlet(A)
    for got, want in [
        (ours.log_prob(shares[1]), law.logpdf(shares[1])),
        (ours.entropy(), law.entropy()),
        (ours.variance, law.var()),
    ]:
        assert_close(got.numpy(), want)
    np.testing.assert_allclose(ours.sample([2000]).numpy().mean(0), law.mean(), atol=0.01)


COVARIANCE = np.array([[2, 0.6, -0.4], [0.6, 1, 0.3], [-0.4, 0.3, 1.5]])


@pytest.mark.parametrize("given", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_multivariate_normal(given):
    form = {"covariance_matrix": np.array, "precision_matrix": np.linalg.inv, "scale_tril": np.linalg.cholesky}[given]
    ours, law = (
        D.MultivariateNormal(np.stack([A, A]), **{given: form(COVARIANCE)}),
        stats.multivariate_normal(A, COVARIANCE),
    )
    drawn = ours.sample([4000]).numpy()
    assert getattr(ours, given).shape == [2, 3, 3]
    np.testing.assert_allclose(np.cov(drawn[:, 1].T), COVARIANCE, atol=0.15)
    assert_close(ours.log_prob(drawn[:5]).numpy(), law.logpdf(drawn[:5]))
    assert_close(ours.entropy().numpy(), [law.entropy()] * 2)
    assert_close(ours.variance.numpy()[0], np.diag(COVARIANCE))
    cross = -stats.multivariate_normal(B, np.diag(B)).logpdf(A) + (np.diag(COVARIANCE) / B).sum() / 2
    assert_close(D.kl_divergence(ours, D.MultivariateNormal(B, np.diag(B))).numpy(), [cross - law.entropy()] * 2)


@pytest.mark.parametrize("method", ["onion", "cvine"])
def test_every_lkj_correlation_has_its_beta_distribution(method):
    factors = D.LKJCholesky(4, A, method).sample([1500]).numpy()
    matrices = factors @ factors.swapaxes(-1, -2)
    assert not np.triu(factors, 1).any()
    assert_close(np.diagonal(matrices, 0, -1, -2), np.ones((1500, 3, 4)))
    for i, j in [(1, 0), (3, 0), (3, 2)]:
        assert stats.kstest(stats.beta(A + 1, A + 1, -1, 2).cdf(matrices[..., i, j]), "uniform").pvalue.min() > 1e-3


def test_the_lkj_density():
    assert_close(D.LKJCholesky(2, A).log_prob([[1, 0], [0.6, 0.8]]).numpy(), stats.beta(A, A, -1, 2).logpdf(0.6))
    # Correlation matrices of size 3 fill a volume of pi² / 2, and the second diagonal element is the Jacobian.
    factor = [[1, 0, 0], [0.6, 0.8, 0], [0, 0.6, 0.8]]
    assert_close(D.LKJCholesky(3).prob(factor).numpy(), 0.8 * 2 / np.pi**2)


@pytest.mark.slow
def test_distributions_of_vectors_in_a_program():
    def function(x, matrix):
        laws = [
            D.MultivariateNormal(x, matrix),
            D.Multinomial(5, x),
            D.LKJCholesky(3, x),
            D.Independent(D.Normal(x, 2), 1),
        ]
        return [law.log_prob(law.sample([2])) for law in laws]

    compiled = run_compiled(function, np.stack([A, B]), COVARIANCE[None], unknown=[0])
    graphc.seed(3)
    for got, want in zip(compiled, run_eagerly(function, np.stack([A, B]), COVARIANCE[None]), strict=True):
        assert_close(got, want)


def test_shapes_and_dtypes_follow_paddle():
    assert D.Normal(0, 1).sample([2]).shape == D.Beta(1, 2).sample([2, 1]).shape == [2]
    assert D.Poisson(2).batch_shape == D.ContinuousBernoulli(0.3).batch_shape == (1,)
    assert D.Normal([0, 1], 2).dtype == graphc.float32
    assert D.Uniform(0, A).dtype == graphc.float64
    assert D.Independent(D.Dirichlet(np.ones((4, 2, 3))), 1).event_shape == (2, 3)


def test_a_normal_sample_follows_its_parameters_and_its_seed():
    loc = graphc.create_parameter([1], "float32")
    normal = D.Normal(loc, graphc.ones([2000]))
    loc.set_value([5.0])
    drawn = normal.sample(seed=7)
    assert drawn.tolist() == normal.sample(seed=7).tolist() != normal.sample().tolist()
    assert stats.kstest(drawn.numpy(), "norm", (5, 1)).pvalue > 1e-3
    assert graphc.grad(drawn, loc)[0].item() == 2000


@pytest.mark.parametrize("seed", [0, 1])
def test_a_complex_normal_is_two_real_ones(seed):
    ours, part = D.Normal(1 + 2j, 3), stats.norm([1, 2], 3 / np.sqrt(2))
    drawn = ours.sample([2000], seed).numpy()
    assert stats.kstest(part.cdf(drawn.view("float32").reshape(-1, 2)), "uniform").pvalue.min() > 1e-3
    assert_close(ours.log_prob(4j).numpy(), part.logpdf([0, 4]).sum() + 0j)
    assert_close(ours.entropy().numpy(), part.entropy().sum())


class Waiting(D.ExponentialFamily):
    _mean_carrier_measure = 0

    def __init__(self, rate):
        self.rate = rate
        super().__init__(rate.shape)

    @property
    def _natural_parameters(self):
        return (-self.rate,)

    def _log_normalizer(self, x):
        return -(-x).log()


def test_an_exponential_family_derives_its_entropy_and_divergence():
    def function(kind):
        return lambda a, b: (kind(a).entropy(), D.kl_divergence(kind(a), kind(b)))

    wanted = outputs_and_gradient(function(D.Exponential))
    for derived in (function(Waiting), graphc.jit.to_static(function(Waiting), full_graph=True)):
        for got, want in zip(outputs_and_gradient(derived), wanted, strict=True):
            assert_close(got, want)


def test_the_nearest_registered_rule_counts():
    class Special(D.Normal):
        pass

    assert D.kl_divergence(Special(0, 1), D.Normal(2, 1)).item() == 2
    D.register_kl(Special, D.Normal)(lambda p, q: "first")
    D.register_kl(D.Normal, Special)(lambda p, q: "second")
    assert D.kl_divergence(D.Normal(0, 1), Special(0, 1)) == "second"
    with pytest.warns(UserWarning, match="equally well"):
        assert D.kl_divergence(Special(0, 1), Special(0, 1)) == "first"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: D.Normal("0", 1), TypeError, "loc must be a Tensor, an array or numbers, not str"),
        (lambda: D.Normal([0, 0], [1, 1, 1]), ValueError, "do not broadcast"),
        (lambda: D.Normal(0, 1).sample(3), TypeError, "shape must be a sequence"),
        (lambda: D.Normal(0, 1).kl_divergence(D.Laplace(0, 1)), TypeError, "other must be a Normal, not Laplace"),
        (lambda: D.kl_divergence(D.Gamma(1, 1), D.Beta(1, 1)), NotImplementedError, "no rule for Gamma and Beta"),
        (lambda: D.Poisson(1).rsample(), NotImplementedError, "Poisson has no rsample"),
        (lambda: D.Cauchy(0, 1).stddev, ValueError, "no variance"),
        (lambda: D.StudentT(-1, 0, 1), ValueError, "df must be at least 0, not -1"),
        (lambda: D.Beta(-0.5, 1).sample(), ValueError, r"at least 0, not -0\.5"),
        (lambda: D.Categorical([1, 2]).log_prob(2), IndexError, "2 is out of range"),
        (lambda: D.Independent(D.Normal(0, 1), 1), ValueError, r"the batch shape is \[\]"),
        (lambda: D.MultivariateNormal(A), ValueError, "exactly one of"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
