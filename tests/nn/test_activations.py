"""The rarer activations, gates, dropouts and normalisations, against their formulas."""

import numpy as np
import pytest
from harness import assert_close, build, check_gradient, check_op, normal, run_compiled, run_eagerly
from scipy.special import expit

import graphc
from graphc import nn, static
from graphc.nn import functional as F

X = normal(3, 4, 2, 6, dtype="float64")
PRIOR = np.arange(6) / 15


def local_response(x):
    squares = np.pad(x * x, [(0, 0), (2, 1), (0, 0), (0, 0)])
    return x / (2 + 0.3 * sum(squares[:, i : i + 4] for i in range(4)) / 4) ** 0.75


FORMULAS = [
    (lambda x: F.celu(x, 0.7), lambda x: np.where(x > 0, x, 0.7 * np.expm1(x / 0.7))),
    (lambda x: F.selu(x, 1.5, 2), lambda x: 1.5 * np.where(x > 0, x, 2 * np.expm1(x))),
    (lambda x: F.mish(x * 15), lambda x: x * 15 * np.tanh(np.logaddexp(0, x * 15))),
    (lambda x: F.hardtanh(x, -0.5, 0.8), lambda x: x.clip(-0.5, 0.8)),
    (lambda x: F.hardtanh(x, 0.5, -0.8), lambda x: x.clip(0.5, -0.8)),
    (F.hardshrink, lambda x: x * (abs(x) > 0.5)),
    (F.softshrink, lambda x: x - x.clip(-0.5, 0.5)),
    (F.tanhshrink, lambda x: x - np.tanh(x)),
    (F.softsign, lambda x: x / (1 + abs(x))),
    (lambda x: F.thresholded_relu(x, 0.3, 2), lambda x: np.where(x > 0.3, x, 2)),
    (lambda x: F.rrelu(x, 0.1, 0.3, training=False), lambda x: np.where(x > 0, x, 0.2 * x)),
    (lambda x: F.glu(x, 1), lambda x: x[:, :2] * expit(x[:, 2:])),
    (F.swiglu, lambda x: x[..., :3] * expit(x[..., :3]) * x[..., 3:]),
    (lambda x: F.maxout(x, 3, -1), lambda x: x.reshape(3, 4, 2, 2, 3).max(-1)),
    (F.label_smooth, lambda x: 0.9 * x + 0.1 / 6),
    (lambda x: F.label_smooth(x, graphc.to_tensor(PRIOR[None]), 0.2), lambda x: 0.8 * x + 0.2 * PRIOR),
    (
        lambda x: F.pairwise_distance(x, x[0, 0, 0] * 2, 3),
        lambda x: (abs(x - x[0, 0, 0] * 2 + 1e-6) ** 3).sum(-1) ** (1 / 3),
    ),
    (lambda x: F.local_response_norm(x, 4, 0.3, k=2), local_response),
    (
        lambda x: F.rms_norm(x, [6], x[0, 0, 0])[0],
        lambda x: x * x[0, 0, 0] / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5),
    ),
    (lambda x: F.rms_norm(x, [2, 6])[1], lambda x: ((x * x).mean((2, 3)) + 1e-5) ** -0.5),
]


def all_ops(x):
    return [op(x) for op, _ in FORMULAS]


def test_values():
    check_op(all_ops, lambda x: [formula(x) for _, formula in FORMULAS], X, unknown=[0, 3])


@pytest.mark.thorough
def test_gradients():
    check_gradient(all_ops, X, unknown=[0])


def test_half_precision_rounds_once():
    half = X.astype("float16")
    for got, (_, formula) in zip(run_eagerly(all_ops, half)[:-1], FORMULAS, strict=False):
        assert got.dtype == np.float16
        assert_close(got, formula(half.astype("float64")))


def test_in_place_forms_write_to_their_operand():
    for name in ("relu", "elu", "leaky_relu", "hardtanh", "thresholded_relu", "tanh", "softmax"):
        x = graphc.to_tensor(X)
        assert getattr(F, f"{name}_")(x) is x
        assert_close(x.numpy(), getattr(F, name)(graphc.to_tensor(X)).numpy())


def test_sequence_mask():
    def reference(lengths):
        return [np.arange(count) < lengths[..., None] for count in (4, 2)]

    lengths = np.array([[0, 4], [1, 3]], "int32")
    check_op(lambda n: [F.sequence_mask(n), F.sequence_mask(n, 2, "bool")], reference, lengths, unknown=[0])


def test_channel_dropouts_treat_each_channel_of_each_sample_on_its_own():
    ones = graphc.ones([40, 30, 2, 3])
    for y in (
        F.dropout1d(ones.flatten(2), 0.25),
        F.dropout2d(ones, 0.25),
        F.dropout3d(ones.transpose([0, 2, 3, 1]).unsqueeze(1), 0.25, data_format="NDHWC").moveaxis(4, 1),
        F.feature_alpha_dropout(ones, 0.25),
    ):
        dropped = y.numpy().reshape(40, 30, 6) <= 0
        assert (dropped == dropped[..., :1]).all()
        assert abs(dropped.mean() - 0.25) < 0.06
        assert (dropped != dropped[:1]).any()


def test_random_activations_have_their_distributions():
    logits = np.log([0.2, 0.3, 0.5], dtype="float32")

    def function(x):
        return (
            F.alpha_dropout(x, 0.3),
            F.rrelu(-abs(x), 0.2, 0.4) / -abs(x),
            F.gumbel_softmax(x * 0 + graphc.to_tensor(logits), hard=True),
        )

    for run in (run_eagerly, run_compiled):
        dropped, slopes, samples = run(function, normal(8000, 3))
        np.testing.assert_allclose([dropped.mean(), dropped.var()], [0, 1], atol=0.05)
        np.testing.assert_allclose(np.quantile(slopes, [0, 0.5, 1]), [0.2, 0.3, 0.4], atol=0.01)
        assert set(samples.flat) == {0, 1}
        np.testing.assert_allclose(samples.mean(0), np.exp(logits), atol=0.03)


def test_a_hard_sample_has_the_gradient_of_the_soft_one():
    gradients = []
    for hard in (False, True):
        graphc.seed(1)
        x = graphc.to_tensor(X, stop_gradient=False)
        gradients += graphc.grad((F.gumbel_softmax(x, 2.0, hard) * graphc.to_tensor(PRIOR)).sum(), x)
    assert gradients[0].numpy().any()
    assert_close(gradients[1].numpy(), gradients[0].numpy())


def test_a_test_clone_draws_nothing():
    main, _, outputs = build(lambda x: [nn.AlphaDropout()(x), nn.RReLU(0.1, 0.3)(x), nn.Dropout2D()(x)], X)
    results = static.Executor().run(main.clone(for_test=True), {"x0": X}, outputs)
    for got, want in zip(results, [X, np.where(X > 0, X, 0.2 * X), X], strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.celu(x, 0), ZeroDivisionError, "alpha"),
        (lambda x: F.selu(x, 1), ValueError, "scale must be above 1"),
        (lambda x: F.rrelu(x, 0.5, 0.2), ValueError, "0.5 and 0.2"),
        (lambda x: F.softshrink(x, -1), ValueError, "at least 0"),
        (lambda x: F.glu(x, 0), ValueError, "3, must be a multiple of 2"),
        (lambda x: F.maxout(x, 2, 2), ValueError, "axis must be"),
        (lambda x: F.gumbel_softmax(x, 0), ValueError, "temperature"),
        (lambda x: F.label_smooth(x, x), ValueError, r"prior_dist must have the shape \[6\]"),
        (F.dropout3d, ValueError, "rank 5"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(graphc.to_tensor(X))


def test_batch_normalisation_passes_a_single_value_per_channel_through():
    def function(x):
        mean, variance = graphc.zeros([4], "float64"), graphc.ones([4], "float64")
        return [F.batch_norm(x, mean, variance, training=True, epsilon=0), variance]

    check_op(function, lambda x: [x, np.ones(4)], X[:1, :, 0, 0], unknown=[0])
    check_op(function, lambda x: [(x - x.mean(0)) / x.std(0), 0.9 + 0.1 * x.var(0)], X[:, :, 0, 0], unknown=[0])
