import numpy as np
import pytest
from scipy import stats

import graphc
from graphc import nn, static
from graphc.framework.parameter import LazyGuard
from graphc.nn import initializer as init

SHAPE = [40, 20, 5, 5]  # fan_in is 500 and fan_out 1000.


def within(bound):
    return stats.uniform(-bound, 2 * bound)


CASES = [
    (init.Uniform(1, 3), stats.uniform(1, 2)),
    (init.Normal(1, 2), stats.norm(1, 2)),
    (init.TruncatedNormal(1, 0.5, 0.5, 3), stats.truncnorm(-1, 4, 1, 0.5)),
    (init.TruncatedNormal(0, 0.02), stats.norm(0, 0.02)),
    (init.XavierUniform(gain=2), within(2 * (6 / 1500) ** 0.5)),
    (init.XavierNormal(fan_in=1000), stats.norm(0, (2 / 2000) ** 0.5)),
    (init.KaimingUniform(), within((6 / 500) ** 0.5)),
    (init.KaimingNormal(None, 1.0, "leaky_relu", "fan_out"), stats.norm(0, (1 / 1000) ** 0.5)),
]


def draw_all():
    return [graphc.create_parameter(SHAPE, "float32", default_initializer=initializer) for initializer, _ in CASES]


def test_each_follows_its_distribution_in_both_modes():
    eager = [parameter.numpy() for parameter in draw_all()]
    graphc.enable_static()
    declared = draw_all()
    graphc.seed(0)
    static.Executor().run(static.default_startup_program())
    for values, parameter, (_, distribution) in zip(eager, declared, CASES, strict=True):
        assert stats.kstest(values.ravel(), distribution.cdf).statistic < 0.015
        np.testing.assert_allclose(parameter.numpy(), values, atol=1e-4)


def test_layer_defaults():
    for weight, distribution in [
        (nn.Linear(200, 100).weight, within((6 / 300) ** 0.5)),
        (nn.Conv2D(20, 40, 5).weight, stats.norm(0, (2 / 500) ** 0.5)),
        (nn.LSTM(50, 100).weight_ih_l0, within(0.1)),
    ]:
        assert stats.kstest(weight.numpy().ravel(), distribution.cdf).statistic < 0.015
    assert not nn.Embedding(3, 2, padding_idx=-1).weight.numpy()[2].any()


def test_calling_one_reinitialises_a_parameter():
    layer = nn.Linear(1, 2)
    init.Assign([[1, 2]])(layer.weight)
    assert layer.weight.tolist() == [[1, 2]] and layer.weight.trainable


def test_the_global_initializer_yields_only_to_an_attr():
    init.set_global_initializer(init.Constant(2), init.Constant(3))
    try:
        layer = nn.LayerNorm(1, bias_attr=init.Constant(4))
    finally:
        init.set_global_initializer(None)
    assert (layer.weight.item(), layer.bias.item()) == (2, 4)


@pytest.mark.parametrize(
    "make, error, message",
    [
        (lambda: init.Assign(np.ones((3, 2)))(nn.Linear(2, 3).weight), ValueError, r"\[3, 2\] elements"),
        (lambda: graphc.create_parameter([-1], "float32"), ValueError, "must be known"),
        (lambda: graphc.create_parameter([1], "int64"), TypeError, "cannot start at random"),
        (lambda: graphc.ParamAttr(name=3), TypeError, "name"),
        (lambda: init.KaimingNormal(nonlinearity="gelu"), ValueError, "no gain for 'gelu'"),
    ],
)
def test_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_assign_takes_the_value_and_shape_of_a_programs_tensor():
    graphc.enable_static()
    parameter = static.create_parameter([1, 3], "float64", attr=init.Assign(graphc.arange(3) * 2))
    static.Executor().run(static.default_startup_program())
    assert parameter.tolist() == [0, 2, 4]


def test_bfloat16_survives_numpy():
    layer = nn.Linear(2, 2).bfloat16()
    before = layer.weight.numpy()
    layer.weight.set_value(before)
    assert layer.weight.dtype == graphc.bfloat16 and layer.weight.numpy().tolist() == before.tolist()


class Ramp(init.Initializer):
    def forward(self, var, block=None):
        var.set_value(np.arange(self._compute_fans(var)[0]))


class Returning(init.Initializer):
    def forward(self, var, block=None):
        return graphc.full(var.shape, 7)


class Doubled(init.Constant):
    def __call__(self, var, block=None):
        super().__call__(var, block)
        var.scale_(2)


@pytest.mark.parametrize("is_static", [False, True])
def test_structured_initializers_and_paddles_subclasses(is_static):
    cases = [(Ramp(), [3]), (Returning(), [1]), (Doubled(2), [1]), (init.Dirac(2), [4, 3, 3])]
    cases += [(init.Orthogonal(2), [2, 3, 2]), (init.Orthogonal(), [5, 3]), (init.Bilinear(), [1, 2, 4, 4])]
    if is_static:
        graphc.enable_static()
    parameters = [graphc.create_parameter(shape, "float32", attr=initializer) for initializer, shape in cases]
    if is_static:
        static.Executor().run(static.default_startup_program())
    ramp, seven, four, dirac, wide, tall, tent = (parameter.numpy() for parameter in parameters)
    assert (ramp.tolist(), seven.tolist(), four.tolist()) == ([0, 1, 2], [7], [4])
    assert np.argwhere(dirac).tolist() == [[0, 0, 1], [1, 1, 1], [2, 0, 1], [3, 1, 1]]
    np.testing.assert_allclose(wide.reshape(2, 6) @ wide.reshape(2, 6).T, 4 * np.eye(2), atol=1e-5)
    np.testing.assert_allclose(tall.T @ tall, np.eye(3), atol=1e-5)
    flat = np.arange(32).reshape(tent.shape)
    np.testing.assert_allclose(tent, (1 - abs(flat % 4 / 2 - 0.75)) * (1 - abs(flat / 4 % 4 / 2 - 0.75)))


def test_the_functions_fill_a_leaf_and_keep_it_one():
    for fill, initializer in [
        (nn.init.kaiming_uniform_, init.KaimingUniform()),
        (nn.init.xavier_normal_, init.XavierNormal()),
        (nn.init.uniform_, init.Uniform(0, 1)),
        (nn.init.eye_, init.Assign(np.eye(3, 2))),
    ]:
        x, parameter = graphc.zeros([3, 2]).requires_grad_(), nn.Linear(3, 2).weight
        graphc.seed(1)
        assert fill(x) is x and x.is_leaf and not x.stop_gradient
        graphc.seed(1)
        initializer(parameter, parameter.block)
        assert x.tolist() == parameter.tolist()


def test_lazy_parameters_wait_for_initialize():
    with LazyGuard():
        huge, layer = nn.Linear(2**20, 2**20), nn.Linear(2, 3)
        init.Constant(2)(layer.bias)
    assert huge.weight.shape == [2**20, 2**20] and np.isnan(layer.bias.numpy()).all()
    for parameter in layer.parameters():
        parameter.initialize()
    layer(graphc.ones([1, 2])).sum().backward()
    graphc.optimizer.SGD(1.0, layer.parameters()).step()
    assert layer.bias.tolist() == [1, 1, 1] and len(np.unique(layer.weight.numpy())) == 6
    with pytest.raises(ValueError, match="initialised already"):
        nn.Linear(1, 1).weight.initialize()
