import numpy as np
import pytest
from harness import assert_close, check_op, normal
from scipy import special, stats

import graphc
from graphc import distribution as D
from graphc import jit, nn, static


def affine():
    return D.AffineTransform(graphc.full([], 1, "float64"), graphc.full([], -2, "float64"))


class Cube(D.Transform):
    def _forward(self, x):
        return x**3

    def _inverse(self, y):
        return y.sign() * y.abs() ** (1 / 3)

    def _inverse_log_det_jacobian(self, y):
        return (y.abs() ** (-2 / 3) / 3).log()


def sticks(x):
    parts = special.expit(x - np.log([3, 2, 1]))
    return np.append(parts, 1) * np.append(1, np.cumprod(1 - parts))


TRANSFORMS = {
    "affine": (affine, lambda x: 1 - 2 * x),
    "users": (Cube, lambda x: x**3),
    "exp": (D.ExpTransform, np.exp),
    "power": (lambda: D.PowerTransform(graphc.to_tensor(-1.5, "float64")), lambda x: x**-1.5),
    "sigmoid": (D.SigmoidTransform, special.expit),
    "tanh": (D.TanhTransform, np.tanh),
    "sticks": (D.StickBreakingTransform, sticks),
    "reshape": (lambda: D.ReshapeTransform([3], [3, 1]), lambda x: x[:, None]),
    "stack": (
        lambda: D.StackTransform([affine(), D.ExpTransform(), D.TanhTransform()], -1),
        lambda x: np.array([1 - 2 * x[0], np.exp(x[1]), np.tanh(x[2])]),
    ),
    "chain": (lambda: affine()(D.StickBreakingTransform()), lambda x: sticks(1 - 2 * x)),
}
X = np.array([[0.2, 1.4, 0.7], [2.5, 0.1, 1.0]])


def log_det(function, x):
    columns = [(function(x + step) - function(x - step)).ravel()[:3] / 2e-6 for step in 1e-6 * np.eye(3)]
    return np.linalg.slogdet(columns)[1].round(8)


@pytest.mark.thorough
def test_values_inverses_and_jacobians():
    def everything(x):
        for make, _ in TRANSFORMS.values():
            t = make() if make()._domain.event_rank else D.IndependentTransform(make(), 1)
            assert list(t.forward_shape(x.shape)) == t(x).shape
            assert list(t.inverse_shape(t(x).shape)) == x.shape
            yield from (t(x), t.inverse(t(x)), t.forward_log_det_jacobian(x), -t.inverse_log_det_jacobian(t(x)))

    def reference(x):
        for _, function in TRANSFORMS.values():
            yield from (
                np.stack([function(row) for row in x]),
                x,
                *[np.array([log_det(function, row) for row in x])] * 2,
            )

    check_op(lambda x: list(everything(x)), lambda x: list(reference(x)), X, unknown=[0], tolerance=1e-6)


def test_transforms_that_are_not_injective():
    x = graphc.to_tensor(X)
    assert [y.tolist() for y in D.AbsTransform().inverse(x)] == [(-X).tolist(), X.tolist()]
    assert_close(D.SoftmaxTransform()(x).numpy(), special.softmax(X, -1))
    with pytest.raises(NotImplementedError, match="not injective"):
        D.SoftmaxTransform().forward_log_det_jacobian(x)


def test_a_shared_scale_counts_for_each_element_of_an_event():
    law = affine()(D.Independent(D.Normal(np.zeros(3), 1), 1))
    assert_close(law.log_prob(X).numpy(), stats.norm(1, 2).logpdf(X).sum(-1))


def test_a_transform_may_widen_the_event():
    law = D.TransformedDistribution(D.Normal(X, 1), [affine(), D.StickBreakingTransform()])
    assert (law.batch_shape, law.event_shape, law.rsample([5]).shape) == ((2,), (4,), [5, 2, 4])
    chain = TRANSFORMS["chain"][1]
    want = 3 * stats.norm.logpdf(0) - np.array([log_det(chain, row) for row in X])
    assert_close(law.log_prob(np.stack([chain(row) for row in X])).numpy(), want, 1e-6)


class Policy(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def forward(self, x):
        base = D.Independent(D.Normal(self.linear(x), 0.5), 1)
        law = D.TransformedDistribution(base, [D.SigmoidTransform(), Cube()])
        action = law.rsample()
        return action, law.log_prob(action)


def test_a_policy_compiles_and_exports(tmp_path):
    policy, x = Policy(), graphc.to_tensor(normal(4, 3))
    jit.save(policy, str(tmp_path / "policy"), [static.InputSpec([None, 3])])
    results = []
    for function in (policy, jit.to_static(policy.forward, full_graph=True), jit.load(str(tmp_path / "policy"))):
        graphc.seed(1)
        results.append(graphc.column_stack(function(x)).numpy())
    assert_close(results[1], results[0])
    assert_close(results[2], results[0])


def test_constraints_hold_for_whole_events():
    x = graphc.to_tensor([[0.25, 0.75], [-0.25, 0.75]])
    assert D.StickBreakingTransform()._codomain.constraint(x).tolist() == [True, False]
    assert D.variable.Independent(D.variable.positive, 1).constraint(x).tolist() == [True, False]
    stacked = D.StackTransform([D.ExpTransform(), D.TanhTransform()], 1)._codomain
    assert stacked.constraint(x * 2).tolist() == [[True, False], [False, False]]


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="x must be a Tensor, not float"):
        D.ExpTransform().forward(1.0)
    with pytest.raises(ValueError, match="needs at least 1 axes"):
        D.SoftmaxTransform().forward(graphc.ones([]))
    with pytest.raises(ValueError, match=r"the shape \[4\] does not end in \[3\]"):
        TRANSFORMS["reshape"][0]().forward_shape([4])
    with pytest.raises(ValueError, match="there are 3 transforms"):
        TRANSFORMS["stack"][0]().forward(graphc.ones([2]))
