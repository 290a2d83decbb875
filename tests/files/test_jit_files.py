import numpy as np
import pytest
from graph.samples import FEED, built

import graphc
from graphc import nn, static
from graphc.static import InputSpec

X = FEED["x"]


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6), nn.Dropout(0.5), nn.Linear(6, 2))
        self.body[0].bias.stop_gradient = True

    def forward(self, image):
        logits = self.body(image)
        return {"logits": logits, "more": (logits.sum(), None)}


@pytest.fixture
def exported(tmp_path):
    net = Net()
    net(graphc.to_tensor(X))
    with graphc.no_grad():
        graphc.jit.save(net, tmp_path / "net", [InputSpec([None, 4])])
    assert net.body[2].training
    return net.eval(), tmp_path / "net"


def test_loaded_layer_computes_and_trains_as_the_original(exported):
    net, path = exported
    loaded = graphc.jit.load(path)
    assert sorted(loaded.state_dict()) == sorted(net.state_dict())
    before = loaded(graphc.to_tensor(X))["logits"].numpy()
    for model in (net, loaded):
        optimizer = graphc.optimizer.SGD(0.1, parameters=model.parameters())
        (model(graphc.to_tensor(X))["logits"] ** 2).mean().backward()
        optimizer.step()
    got, want = loaded(graphc.to_tensor(X[:3])), net(graphc.to_tensor(X[:3]))
    assert got["more"][1] is None and not np.allclose(got["logits"].numpy(), before[:3])
    np.testing.assert_allclose(got["logits"].numpy(), want["logits"].numpy(), rtol=1e-5, atol=1e-6)


def test_export_is_also_an_inference_model_and_a_state_dict(exported):
    net, path = exported
    program, feeds, fetches = static.load_inference_model(path, None)
    assert feeds == ["image"]
    logits, _ = static.Executor().run(program, {"image": X}, fetches)
    np.testing.assert_allclose(logits, net(graphc.to_tensor(X))["logits"].numpy(), rtol=1e-5, atol=1e-6)
    assert Net().set_state_dict(graphc.load(path)) == ([], [])


def test_loaded_layer_checks_its_inputs_and_exports_again(exported):
    _, path = exported
    graphc.jit.save(graphc.jit.load(path), path, [InputSpec([None, 4], name="image")])
    loaded = graphc.jit.load(path)
    assert loaded(X)["logits"].shape == [6, 2]
    for inputs, message in [([X[:, :3]], r"'image' must have shape \[-1, 4\]"), ([X > 0], "float32"), ([], "0 are")]:
        with pytest.raises(graphc.GraphcError, match=message):
            loaded(*inputs)


def test_function_keeps_what_it_closes_over_and_assigns(tmp_path):
    total = graphc.to_tensor([1.0])
    function = graphc.jit.to_static(lambda x: total.add_(x) * 2)
    function(graphc.to_tensor([2.0]))
    graphc.jit.save(function, tmp_path / "f")
    loaded = graphc.jit.load(tmp_path / "f")
    assert [loaded(graphc.to_tensor([1.0])).item() for _ in range(2)] == [8, 10]


def test_inference_model_loads_as_a_layer_and_trains(tmp_path):
    def model():
        x = static.data("x", [-1, 4])
        y = nn.Linear(4, 2)(x)
        return x, static.nn.cond(x.sum() > 0, lambda: y * 2, lambda: y)

    _, startup, (x, y) = built(model)
    static.Executor().run(startup)
    static.save_inference_model(tmp_path / "m", x, y, None)
    loaded = graphc.jit.load(tmp_path / "m")
    loaded(graphc.to_tensor(X)).sum().backward()
    assert loaded.state_dict()["linear_0.b_0"].grad.tolist() == [12, 12]


@pytest.mark.parametrize(("function", "batch"), [(lambda x: x / x.shape[0], -1), (lambda x: x / len(x.unbind()), 6)])
def test_the_latest_call_fixes_the_batch_size_only_if_the_code_needs_it(function, batch, tmp_path):
    compiled = graphc.jit.to_static(function)
    compiled(graphc.to_tensor(X))
    graphc.jit.save(compiled, tmp_path / "f")
    assert static.load_inference_model(tmp_path / "f", None)[2][0].shape == [batch, 4]
    np.testing.assert_allclose(graphc.jit.load(tmp_path / "f")(X).numpy(), X / 6, rtol=1e-6)
