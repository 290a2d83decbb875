"""Layers over functions: their constructors, and the attributes by which Paddle's programs read and change them."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import jit, nn, static
from graphc.nn import functional as F
from graphc.nn.layer.function import DeclaredLayer

X = normal(2, 4, 6, 6)


def test_settings_have_the_defaults_of_their_function():
    kinds = {kind for kind in vars(nn).values() if inspect.isclass(kind) and issubclass(kind, DeclaredLayer)}
    assert len(kinds) > 60
    for kind in kinds:
        fields = inspect.signature(kind).parameters
        layer = kind(**{name: 2 for name, field in fields.items() if field.default is field.empty})
        arguments = inspect.signature(layer._function).parameters
        for name in fields.keys() - {"global_pooling"}:
            assert fields[name].default in (inspect.Parameter.empty, arguments[name].default, "NCHW"), (kind, name)


def test_a_constructor_takes_positions_keywords_and_synonyms():
    assert repr(nn.AvgPool3D(2, 1, exclusive=False)) == (
        "AvgPool3D(kernel_size=2, stride=1, padding=0, ceil_mode=False, exclusive=False, data_format=NCDHW)"
    )
    assert nn.Fold(output_size=4, kernel_size=2).kernel_sizes == 2
    assert nn.AdaptiveMaxPool2d(1, return_indices=True)._return_mask
    with pytest.raises(TypeError, match=r"MaxPool2D\(\) .*'size'"):
        nn.MaxPool2D(2, size=2)
    with pytest.raises(TypeError, match="multiple values"):
        nn.GLU(axis=1, dim=1)


def test_a_changed_setting_takes_effect_under_each_name():
    x = graphc.to_tensor(X)
    model = nn.Sequential(nn.MaxPool2D(2), nn.LeakyReLU(), nn.Conv2D(4, 2, 1), nn.Pad2D(1), nn.AdaptiveAvgPool2D(1))
    pool, leaky, conv, pad, mean = model
    compiled = jit.to_static(lambda x: model(x - 3))
    compiled(x)
    pool.ksize, leaky._negative_slope, conv._updated_padding, conv._stride = 3, 0.5, [1, 1], (2, 2)
    pad._mode, mean._output_size = "reflect", 3
    assert (pool.kernel_size, leaky.negative_slope, mean.output_size) == (3, 0.5, 3)
    y = F.conv2d(F.leaky_relu(F.max_pool2d(x - 3, 3), 0.5), conv.weight, conv.bias, 2, 1)
    want = F.adaptive_avg_pool2d(F.pad(y, [1] * 4, "reflect"), 3).numpy()
    for call in (
        compiled,
        *(lambda x, m=m: m(x - 3) for m in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)))),
    ):
        assert_close(call(x).numpy(), want)


def test_a_subclass_keeps_its_own_attributes_and_a_tensor_may_be_a_setting():
    class Pool(nn.MaxPool2D):
        note: str = "mine"

        def __init__(self):
            super().__init__(2)
            self._padding = 1

    x, resize = graphc.to_tensor(X), nn.UpsamplingBilinear2D(3)
    assert (Pool()(input=x).shape, Pool.note) == ([2, 4, 3, 3], "mine")
    resize.size = graphc.to_tensor([2, 2])
    assert_close(resize(x).numpy(), X[:, :, ::5, ::5])


@pytest.mark.parametrize(
    ("kind", "mode"), [("Zero", "constant"), ("Reflection", "reflect"), ("Replication", "edge"), ("Circular", "wrap")]
)
def test_padding_layers(kind, mode):
    for rank, x in enumerate([X[0], X, X[None]], 1):
        layer = getattr(nn, f"{kind}Pad{rank}D")([1, 2] * rank)
        assert_close(layer(graphc.to_tensor(x)).numpy(), np.pad(x, [(0, 0)] * 2 + [(1, 2)] * rank, mode))


def test_a_subclass_of_a_convolution_can_call_the_private_function():
    x = graphc.to_tensor(X)
    for padding in (1, "same", [1, 0, 2, 1]):
        conv = nn.Conv2D(4, 2, 3, 2, padding, bias_attr=False)
        settings = conv._stride, conv._updated_padding, conv._padding_algorithm, conv._dilation, conv._groups
        y = F.conv._conv_nd(x, conv.weight, None, *settings, conv._data_format, conv._channel_dim, conv._op_type)
        assert conv._bias_attr is False
        assert_close(y.numpy(), conv(x).numpy())


def test_batch_normalisation_follows_its_attributes():
    x = graphc.to_tensor(X + 5)
    for layer in (nn.BatchNorm(4), nn.BatchNorm2D(4)):
        layer._use_global_stats, layer._epsilon = True, 3
        assert_close(layer(x).numpy(), (X + 5) / 2)
    assert isinstance(layer, nn.layer.norm._BatchNormBase)
    assert nn.BatchNorm2D(4, name="bn")._variance.name == "bn_variance"
    assert not nn.BatchNorm(4, is_test=True).training


def test_an_embedding_shares_a_parameter_that_it_is_given():
    table = nn.Embedding(3, 2).weight
    assert nn.Embedding(3, 2, _weight=table).weight is table


@pytest.mark.thorough
def test_a_model_of_these_layers_is_exported_with_free_sizes(tmp_path):
    model = nn.Sequential(
        *(nn.ReflectionPad2D(1), nn.Mish(), nn.PixelShuffle(2), nn.Dropout2D(), nn.AdaptiveMaxPool2D(5)),
        *(nn.Unfold(2), nn.Conv1DTranspose(4, 4, 2), nn.RReLU(), nn.LocalResponseNorm(3), nn.GLU(1)),
    ).eval()
    jit.save(model, str(tmp_path / "model"), [static.InputSpec([None, 4, None, 6])])
    x = graphc.to_tensor(X)
    assert_close(jit.load(str(tmp_path / "model"))(x).numpy(), model(x).numpy())


def test_pytorchs_order_of_arguments():
    x, weight = graphc.to_tensor(X), graphc.arange(4.0)
    assert_close(F.group_norm(x, 2, weight, None, 0.1).numpy(), F.group_norm(x, 2, 0.1, weight).numpy())
    smooth = F.interpolate(x, 3, mode="bilinear", antialias=True)
    assert_close(F.interpolate(x, [3.5, 3.0], None, "bilinear", False, None, True).numpy(), smooth.numpy())
    assert nn.LPPool2D(2, 4, 4, True)(x).shape == [2, 4, 2, 2]
