"""An export has every method, and both modes."""

import copy
import io
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest

import graphc
from graphc import jit, nn, static
from graphc.files import pairs
from graphc.static import InputSpec
from graphc.tracing.host_calls import Shown, show

FILES = Path(__file__).parent
SPEC = [InputSpec([None, 2])]
X = np.float32([[1, 2], [3, 5], [-1, 0], [2, 2]])


class Codec(nn.Layer):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2), nn.Dropout(0.5))
        self.tied, self.auxiliary, self.unused = self.encoder[0], nn.Linear(2, 2), nn.Linear(1, 1)
        self.register_buffer("shift", graphc.ones([2]), persistable=False)

    @jit.to_static(input_spec=SPEC)
    def forward(self, x):
        return self.encoder(x) + (self.auxiliary(x) if self.training else self.shift)

    @jit.to_static(input_spec=SPEC)
    def decode(self, x):
        return {"y": self.tied(x) + self.shift}


@pytest.fixture(autouse=True)
def originals_run_eagerly():
    jit.enable_to_static(False)
    yield
    jit.enable_to_static(True)


@pytest.fixture
def saved(tmp_path):
    def save_and_load(layer, *input_spec):
        jit.save(layer, tmp_path / "m", *input_spec)
        return jit.load(tmp_path / "m")

    return save_and_load


def close(got, want):
    np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-4, atol=1e-5)


def trained(model):
    graphc.seed(1)
    optimizer, x = graphc.optimizer.SGD(0.1, parameters=model.train().parameters()), graphc.to_tensor(X)
    for _ in range(2):
        (model(x) ** 2).mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return [model(x), model.eval()(x), model.decode(x)["y"]]


def test_forward_can_be_skipped_and_a_property_stays_pythons(tmp_path):
    class WithRate(Codec):
        @jit.to_static(property=True)
        def rate(self):
            return 4

    original, x = WithRate(), graphc.to_tensor(X)
    jit.save(original, tmp_path / "m", skip_forward=True, combine_params=True, with_hook=False)
    loaded = jit.load(tmp_path / "m")
    close(loaded.decode(x)["y"], original.decode(x)["y"].numpy())
    assert original.rate() == 4 and not hasattr(loaded, "rate")
    with pytest.raises(ValueError, match="forward"):
        loaded(x)
    for other in (nn.Linear(2, 2), graphc.tanh):
        with pytest.raises(ValueError, match="method"):
            jit.save(other, tmp_path / "n", SPEC, skip_forward=True)


def test_methods_and_modes_share_the_originals_weights_also_when_saved_again(saved, tmp_path):
    original = Codec()
    loaded = saved(original)
    again, twin = saved(loaded), copy.deepcopy(loaded)
    assert original.training and not loaded.training and len(list(tmp_path.iterdir())) == 2
    program, feeds, fetches = static.load_inference_model(tmp_path / "m", None)
    close(static.Executor().run(program, {feeds[0]: X}, fetches)[0], original.eval()(graphc.to_tensor(X)).numpy())
    expected = trained(original)
    for model in (loaded, again, twin):
        for got, want in zip(trained(model), expected, strict=True):
            close(got.numpy(), want.numpy())
        assert sorted(model.state_dict()) == sorted(original.state_dict())
        assert len(model.parameters()) == len(original.parameters())
        for key, tensor in original.state_dict().items():
            close(model.state_dict()[key].numpy(), tensor.numpy())


def test_a_loaded_layer_trains_inside_a_program_and_follows_freezing(saved):
    loaded = saved(Codec()).train()
    loaded.state_dict()["auxiliary.bias"].stop_gradient = True
    loaded(X).sum().backward()
    assert [loaded.state_dict()[f"auxiliary.{key}"].grad is None for key in ("weight", "bias")] == [False, True]
    graphc.enable_static()
    y, program = loaded(static.data("x", [-1, 2])), static.default_main_program()
    first, second = (static.Executor().run(program, {"x": np.tile(X, (8, 1))}, [y])[0] for _ in range(2))
    assert not np.allclose(first, second)


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.other, self.total = graphc.to_tensor([10.0]), graphc.to_tensor([0.0])

    @jit.to_static(input_spec=[InputSpec([1])])
    def add(self, x):
        show(["adding ", Shown(x, as_number=True)])
        return self.total.add_(x)

    @jit.to_static
    def read(self):
        return self.other + self.total


def test_a_layer_without_forward(saved, tmp_path):
    loaded = saved(Counter()).train()
    with redirect_stdout(io.StringIO()) as stream:
        loaded.add(np.float32([2]))
    assert stream.getvalue() == "adding 2.0" and loaded.read().item() == 12 and not loaded.state_dict()
    assert saved(loaded).read().item() == 12
    with pytest.raises(ValueError, match="no method 'forward', only add, read"):
        loaded(X)
    with pytest.raises(ValueError, match="has no forward"):
        static.load_inference_model(tmp_path / "m", None)
    with pytest.raises(ValueError, match="could be for any"):
        saved(Counter(), SPEC)
    assert saved(loaded.read)().item() == 12


@pytest.mark.parametrize(("name", "spec", "reason"), [("helper", None, "inputs"), ("program", SPEC, "that name")])
def test_a_method_that_is_left_out_is_named(name, spec, reason, saved):
    layer = nn.Linear(2, 2)
    setattr(layer, name, jit.to_static(lambda x: x, spec))
    with pytest.warns(UserWarning, match=f"{name} is not exported.*{reason}"):
        saved(layer, SPEC)


def test_a_method_that_fails_leaves_the_old_export(saved, tmp_path):
    layer = nn.Linear(2, 2)
    saved(layer, SPEC)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    layer.broken = jit.to_static(lambda x: x @ graphc.ones([3, 3]), SPEC)
    with pytest.raises(graphc.GraphcError, match="matmul"):
        saved(layer, SPEC)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before and layer.training


class NeedsLabels(nn.Layer):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(2, 2)

    def forward(self, x, label=None):
        return self.head(x) - label.mean() if self.training else x


def static_export(path, layer):
    with static.program_guard(static.Program(), startup := static.Program()):
        graphc.enable_static()
        y = layer()(x := static.data("x", [-1, 2]))
        static.Executor().run(startup)
        static.save_inference_model(path, x, y, None)
        graphc.disable_static()
    return jit.load(path)


def test_training_mode_raises_where_the_file_has_none(saved, tmp_path):
    untraceable = saved(NeedsLabels(), SPEC)
    assert list(untraceable.state_dict()) == ["head.weight", "head.bias"]
    cases = [(untraceable, "AttributeError"), (saved(untraceable), "AttributeError")]
    cases += [(static_export(tmp_path / "a", nn.Dropout), "dropout")]
    cases += [(static_export(tmp_path / "b", lambda: nn.BatchNorm1D(2)), "batch_norm")]
    for loaded, reason in cases:
        with pytest.raises(NotImplementedError, match=f"no training mode.*{reason}"):
            loaded.train()
        assert not loaded.training
        parent = nn.Sequential(loaded).train()
        with pytest.raises(NotImplementedError, match="no training mode"):
            parent(graphc.to_tensor(X))
    loaded.eval()
    assert parent(graphc.to_tensor(X)).shape == [4, 2]


def test_training_mode_that_makes_no_difference_is_not_stored_and_does_not_raise(saved, tmp_path):
    old = [jit.load(FILES / name) for name in ("version1/model", "version2/affine")]
    for loaded in (saved(nn.Linear(2, 2), SPEC), static_export(tmp_path / "a", lambda: nn.Linear(2, 2)), *old):
        expected = loaded(X[:1]).numpy()
        close(nn.Sequential(loaded.train()).train()(X[:1]).numpy(), expected)
    assert pairs.read_model(tmp_path / "m").methods["forward"].training is None


@pytest.mark.parametrize("name", ["state_dict", "training", "_parameters", "_training", "__class__"])
def test_a_file_cannot_replace_a_member_of_the_layer(name, tmp_path):
    model = pairs.read_model(FILES / "version2/affine")
    pairs.write_model(tmp_path / "m", model._replace(methods={name: model.methods["forward"]}))
    with pytest.raises(graphc.FileFormatError, match="cannot be the name of a method"):
        jit.load(tmp_path / "m")


def test_the_sample_of_version_2(capsys):
    loaded = jit.load(FILES / "version2/methods")
    assert sorted(loaded.state_dict()) == ["bonus", "scale", "tied"]
    assert loaded(X[:1]).tolist() == [[2, 6]] and loaded.train()(X[:1]).tolist() == [[12, 16]]
    assert loaded.total(X[:1]).item() == 8 and capsys.readouterr().out == "total 8.0\n"


def two_heads(x, label):
    return {"scores": x * 2, "loss": (x - label).sum()}


def test_an_export_keeps_the_outputs_and_inputs_that_are_asked_for(tmp_path):
    specs = [static.InputSpec([2], name="x"), static.InputSpec([2], name="label")]
    function, x, path = graphc.jit.to_static(two_heads, specs), graphc.ones([2]), tmp_path / "model"
    for choice in (1, function.concrete_program.outputs[0]):  # Positions count a dict's keys in their sorted order.
        graphc.jit.save(function, path, output_spec=[choice], input_names_after_prune=["x"])
        assert graphc.jit.load(path)(x).tolist() == [2, 2]
    with pytest.warns(UserWarning, match="also need 'label'"):
        graphc.jit.save(function, path, output_spec=[0], input_names_after_prune=["x"])
    assert graphc.jit.load(path)(x, -x).item() == 4
    with pytest.raises(ValueError, match="none of the 2 outputs"):
        graphc.jit.save(function, path, output_spec=[2])
    with pytest.raises(ValueError, match="no input 'y'"):
        graphc.jit.save(function, path, input_names_after_prune=["y"])
    assert function.code.startswith("def two_heads(x, label):")


def test_results_that_are_no_tensors_are_left_out_as_in_paddle(tmp_path):
    with pytest.warns(UserWarning, match="only the Tensors among the results, and not 'v2'"):
        graphc.jit.save(lambda x: {"y": x + 1, "format": "v2"}, tmp_path / "model", [static.InputSpec([1])])
    assert graphc.jit.load(tmp_path / "model")(graphc.ones([1])).tolist() == [2]


class Classifier(nn.Layer):
    @graphc.jit.to_static(input_spec=[static.InputSpec([None], name="label"), static.InputSpec([None], name="x")])
    def forward(self, label, x):
        return x * 2, (x - label).sum()


@pytest.mark.parametrize("wrap", [lambda layer: layer, graphc.DataParallel])
def test_a_trained_layer_is_exported_without_its_label_and_its_loss(tmp_path, wrap):
    layer, x = Classifier(), graphc.ones([3])
    layer(x, x)
    assert [feed.name for feed in layer.forward.inputs] == ["label", "x"]
    graphc.jit.save(wrap(layer), tmp_path / "model", layer.forward.inputs[1:], output_spec=layer.forward.outputs[:1])
    assert graphc.jit.load(tmp_path / "model")(x[:2]).tolist() == [2, 2]
