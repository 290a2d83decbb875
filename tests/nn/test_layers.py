"""The layers hand their settings and parameters to the functions, which have their own tests against NumPy."""

import numpy as np
import pytest
from harness import assert_close, check_gradient, normal, run_compiled

import graphc
from graphc import nn
from graphc.nn import functional as F

X = normal(2, 4, 5, 6)

CASES = [
    (lambda: nn.Linear(6, 3), lambda m, x: x @ m.weight + m.bias),
    (lambda: nn.Flatten(1, 2), lambda m, x: x.reshape([2, 20, 6])),
    (lambda: nn.Softplus(2, 1), lambda m, x: F.softplus(x, 2, 1)),
    (lambda: nn.LeakyReLU(0.3), lambda m, x: graphc.maximum(x, 0.3 * x)),
    (lambda: nn.Dropout(0.25, mode="downscale_in_infer").eval(), lambda m, x: x * 0.75),
    (lambda: nn.Upsample(scale_factor=2), lambda m, x: x.repeat_interleave(2, 2).repeat_interleave(2, 3)),
    (lambda: nn.AvgPool2D(3, 2, 1, exclusive=False), lambda m, x: F.avg_pool2d(F.pad(x, [1, 1, 1, 1]), 3, 2)),
    (lambda: nn.AdaptiveAvgPool2D(1), lambda m, x: x.mean([2, 3], keepdim=True)),
    (lambda: nn.LayerNorm([5, 6], bias=False), lambda m, x: F.layer_norm(x, [5, 6])),
    (lambda: nn.GroupNorm(2, 6, data_format="NHWC"), lambda m, x: F.group_norm(x, 2, data_format="NHWC")),
    (lambda: nn.BatchNorm(4, "relu", is_test=True, epsilon=3), lambda m, x: F.relu(x / 2)),
    (
        lambda: nn.Conv2D(4, 2, 3, padding=[1, 2], groups=2, padding_mode="reflect"),
        lambda m, x: F.conv2d(F.pad(x, [2, 2, 1, 1], "reflect"), m.weight, m.bias, groups=2),
    ),
    (
        lambda: nn.Conv2DTranspose(4, 2, 3, 2, output_padding=1),
        lambda m, x: F.conv2d_transpose(x, m.weight, m.bias, 2, output_size=[12, 14]),
    ),
]


@pytest.mark.parametrize("make, reference", CASES)
def test_a_layer_is_its_function(make, reference):
    layer, x = make(), graphc.to_tensor(X)
    assert_close(layer(x).numpy(), reference(layer, x).numpy())


def test_layers_compile_with_an_unknown_batch():
    layers = [make() for make, _ in CASES]
    compiled = run_compiled(lambda x: [layer(x) for layer in layers], X, unknown=[0])
    for layer, got in zip(layers, compiled, strict=True):
        assert_close(got, layer(graphc.to_tensor(X)).numpy())


def test_batch_norm_tracks_statistics_only_while_training():
    layer, x = nn.BatchNorm1D(4), X[0].T[0]
    layer(graphc.to_tensor(x))
    out = layer.eval()(graphc.to_tensor(x))
    mean, variance = 0.1 * x.mean(0), 0.9 + 0.1 * x.var(0)
    assert_close(layer.state_dict()["_mean"].numpy(), mean)
    assert_close(out.numpy(), (x - mean) / np.sqrt(variance + 1e-5))


def test_group_norm_gradient_with_channels_last():
    check_gradient(nn.GroupNorm(2, 6, affine=False, data_format="NHWC"), X.astype("float64"))


def test_losses_keep_their_settings():
    x, label = graphc.to_tensor(X[0, 0]), graphc.to_tensor([0, 1, 2, 3, 4])
    weight = graphc.arange(6.0)
    loss = nn.loss.CrossEntropyLoss(weight, ignore_index=2, reduction="sum")
    assert float(loss(x, label)) == float(F.cross_entropy(x, label, weight, 2, "sum")) and not loss.buffers()
    assert_close(nn.MSELoss("none")(x, -x).numpy(), 4 * X[0, 0] ** 2)


def test_attention_against_numpy():
    layer = nn.MultiHeadAttention(4, 2, kdim=3, vdim=5, need_weights=True)
    inputs, mask = [normal(2, 3, 4), normal(2, 6, 3), normal(2, 6, 5)], np.tri(3, 6, dtype=bool)
    q, k, v = (
        (x @ part.weight.numpy()).reshape(2, -1, 2, 2) for x, part in zip(inputs, layer.children(), strict=False)
    )
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 2**0.5) * mask
    weights /= weights.sum(-1, keepdims=True)
    expected = np.einsum("bhqk,bkhd->bqhd", weights, v).reshape(2, 3, 4) @ layer.out_proj.weight.numpy()
    for out, got in (layer(*map(graphc.to_tensor, [*inputs, mask])), run_compiled(layer, *inputs, mask)):
        assert_close(np.asarray(out), expected)
        assert_close(np.asarray(got), weights)


@pytest.mark.parametrize("before", [False, True])
def test_decoding_with_a_cache_equals_a_causal_mask(before):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, normalize_before=before), 2).eval()
    assert encoder.layers[0].linear1.weight.tolist() != encoder.layers[1].linear1.weight.tolist()
    x = graphc.to_tensor(normal(2, 3, 4))
    whole, cache = encoder(x, graphc.to_tensor(np.tri(3, dtype="int64"))), encoder.gen_cache(x)
    for step in range(3):
        out, cache = encoder(x[:, step : step + 1], cache=cache)
        assert_close(out.numpy()[:, 0], whole.numpy()[:, step], 1e-4)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: nn.Embedding(10, 3, padding_idx=10), "padding_idx=10"),
        (lambda: nn.Embedding(-1, 3), "must be positive"),
        (lambda: nn.Conv2D(3, 4, 3, groups=2), "groups=2"),
        (lambda: nn.Conv1D(3, 4, 3, data_format="NCHW"), "data_format"),
        (lambda: nn.BatchNorm2D(4)(graphc.ones([2, 4])), r"f32\[2,4\]"),
        (lambda: nn.L1Loss("median"), "reduction"),
        (lambda: nn.MultiHeadAttention(5, 2), "multiple of num_heads=2"),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8, activation="nope"), "'nope'"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
