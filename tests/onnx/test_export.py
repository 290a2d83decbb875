"""ONNX Runtime gives graphc's values for what is exported."""

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import assert_close, build, listed, normal, run_eagerly

import graphc
from graphc import nn, static
from graphc.nn import functional as F
from graphc.tracing import core


def served(path, *arrays):
    onnx.checker.check_model(f"{path}.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(f"{path}.onnx", options)
    return session.run(None, {feed.name: array for feed, array in zip(session.get_inputs(), arrays, strict=True)})


class Residual(nn.Sequential):
    def forward(self, x):
        return F.relu(x + super().forward(x))


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 5, 2, direction="bidirect")

    def forward(self, x):
        y, (hidden, _) = self.lstm(x)
        return y, hidden


def resnet():
    stem = [nn.Conv2D(3, 4, 7, 2, 3), nn.BatchNorm2D(4), nn.MaxPool2D(3, 2, 1)]
    block = Residual(nn.Conv2D(4, 4, 3, padding=1, groups=2), nn.BatchNorm2D(4))
    return nn.Sequential(*stem, block, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(4, 2))


MODELS = {
    "mlp": (
        lambda: nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(), nn.Linear(8, 2), nn.Softmax()),
        [-1, 4],
        "Softmax",
    ),
    "resnet": (resnet, [-1, 3, -1, -1], "MaxPool"),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16), [-1, -1, 8], "LayerNormalization"),
    "lstm": (Recurrent, [-1, -1, 4], "Loop"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_layer_at_any_size(name, tmp_path):
    (make, shape, operator), path = MODELS[name], tmp_path / "folder" / "model"
    graphc.onnx.export(layer := make(), path, [static.InputSpec(shape, name="x")])
    model = onnx.load(f"{path}.onnx")
    assert operator in {node.op_type for node in model.graph.node} and model.graph.input[0].name == "x"
    for size in (1, 13):
        x = normal(*(size if own == -1 else own for own in shape))
        for got, want in zip(served(path, x), run_eagerly(layer.eval(), x), strict=True):
            assert_close(got, want, 1e-4)


def growing(x):
    start = [graphc.zeros([], "int64"), x]
    return static.nn.while_loop(
        lambda i, y: graphc.shape(y)[0] < 9, lambda i, y: [i + 1, graphc.concat([y, y[:1] * 2])], start
    )


def differentiated(function):
    def gradient(x):
        x.stop_gradient = False
        y = function(x).square().sum()
        return graphc.grad(y, x) if graphc.in_dynamic_mode() else static.gradients(y, x)

    return gradient


def image(x):
    return x.reshape([1, 1, -1, 6])


def halving(x):
    return static.nn.while_loop(lambda y: y.abs().max() > 0.1, lambda y: [y.sin() / 2], [x])[0]


KERNEL = normal(2, 1, 3, 2)
DIFFERENTIABLE = {
    "loop": halving,
    "cond": lambda x: static.nn.cond(x.sum() > 0, lambda: x[1:].exp(), lambda: x[:1]),
    "conv": lambda x: F.conv2d(image(x), graphc.to_tensor(KERNEL), stride=2, padding="SAME"),
    "dilated": lambda x: F.conv2d(
        image(x).transpose([0, 2, 3, 1]), graphc.to_tensor(KERNEL), None, 1, [2, 1], 2, 1, "NHWC"
    ),
    "pools": lambda x: F.max_pool2d(image(x), 2, ceil_mode=True) + F.avg_pool2d(image(x), 3, 2, 1),
    "indexing": lambda x: x[graphc.to_tensor([0, -1, 0]), graphc.to_tensor([1, 2, 1])] + x[::2, ::-2].sum(0),
    "empty": lambda x: x.reshape([-1, 2, 3]).trace(7) + x[:3, 0],
    "mask": lambda x: x[x > 0],
    "order": lambda x: x.sort(0).cumsum(1)[:, :2] + x.topk(2)[0],
    "small": lambda x: (x.abs() * 1e-9).log1p() * 1e9 + (x * 1e-9).expm1() * 1e9 + x % 0.7,
    "einsum": lambda x: graphc.einsum("ab,ac,ad->bcd", x, x, x).logsumexp(1),
    "norms": lambda x: F.layer_norm(x, [6]) * F.normalize(x) + F.log_softmax(x, 0) + F.pad(x, [0, 0, 1, 0])[:, 1:],
}
FUNCTIONS = {
    **DIFFERENTIABLE,
    **{f"gradient of {name}": differentiated(function) for name, function in DIFFERENTIABLE.items()},
    "growing": growing,
    "angles": lambda x: graphc.atan2(x.round(), x.flip(1).round()) + (x / 9).acos(),
    "integers": lambda x: [
        (n := (x * 9).astype("int32")) // -4,
        n % 3,
        n & 5,
        ~n,
        x.argmax(0),
        (n > 0).any(1),
        (n > 0).all(),
    ],
    "nan": lambda x: graphc.where(x > 1, float("nan"), x).max(1),
    "composite": graphc.composite(lambda x: x.tanh() + graphc.tril(x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_program(name, tmp_path):
    program, _, fetches = build(FUNCTIONS[name], normal(3, 6), unknown=[0])
    graphc.onnx.export(program, tmp_path / "model", output_spec=listed(fetches))
    for x in (normal(4, 6), -normal(4, 6), normal(7, 6, seed=1)):
        for got, want in zip(served(tmp_path / "model", x), run_eagerly(FUNCTIONS[name], x), strict=True):
            assert got.dtype == want.dtype
            assert_close(got, want, 1e-4)


@pytest.mark.parametrize(("floats", "integers"), [("float32", "int32"), ("float64", "int64"), ("float32", "uint32")])
def test_bits_are_exact(floats, integers, tmp_path):
    def function(x, n):
        bits = core.bitcast(x, graphc.dtype[integers])
        return bits, core.bitcast(bits, x.dtype), bits >> n, bits << n

    facts = np.finfo(floats)
    edges = [0, facts.smallest_subnormal, facts.tiny, 1 - facts.epsneg, 1, 3.7, 2**40, facts.max, np.inf]
    x = np.array([*edges, *(-np.array(edges, floats)), np.nan], floats)
    n = (np.arange(len(x)) * 4 - 3).astype(integers)
    program, _, fetches = build(function, x, n)
    graphc.onnx.export(program, tmp_path / "model", output_spec=fetches)
    for got, want in zip(served(tmp_path / "model", x, n), run_eagerly(function, x, n), strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_bad_index_fails_there_too_and_the_file_loads_again(tmp_path):
    graphc.onnx.export(layer := nn.Embedding(5, 2), tmp_path / "model", [static.InputSpec([-1], "int64")], 20)
    with pytest.raises(Exception, match="Gather"):
        served(tmp_path / "model", np.int64([1, 5]))
    program, feeds, fetches = graphc.onnx.load(tmp_path / "model.onnx")
    (got,) = static.Executor().run(program, {feeds[0]: [4, 0]}, fetches)
    assert_close(got, layer.weight.numpy()[[4, 0]])


def test_one_error_lists_all_that_has_no_form(tmp_path):
    def function(x):
        print(x)
        return graphc.linalg.inv(x) + x.cumprod(0) + graphc.rand([2, 2])

    with pytest.raises(
        graphc.UnsupportedError, match=r"(?s)print.*solve in inverse, at .*test_export.py.*cumprod.*random"
    ):
        graphc.onnx.export(function, tmp_path / "model", [static.InputSpec([2, 2])])
    assert not list(tmp_path.iterdir())


def test_an_old_opset_is_raised_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="opset 18"):
        graphc.onnx.export(nn.ReLU(), tmp_path / "model", [static.InputSpec([2])], opset_version=11)
    assert onnx.load(tmp_path / "model.onnx").opset_import[0].version == 18
