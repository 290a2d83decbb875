import copy
import pickle

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, static
from graphc.utils import unique_name


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.again = self.first
        self.gain = self.create_parameter([2], default_initializer=nn.initializer.Constant(3))
        self.register_buffer("calls", graphc.zeros([], "int64"))
        self.register_buffer("noise", graphc.rand([2]), persistable=False)
        self.plain = graphc.ones([2])

    def forward(self, x):
        self.calls = self.calls + 1
        return self.first(x) * self.gain + self.noise


def started(build):
    graphc.enable_static()
    result = build()
    executor = static.Executor()
    executor.run(static.default_startup_program())
    return executor, result


def test_members_are_listed_once_but_saved_under_every_path():
    model = Counter()
    assert [name for name, _ in model.named_parameters()] == ["gain", "first.weight", "first.bias"]
    assert list(model.state_dict()) == ["gain", "calls", "first.weight", "first.bias", "again.weight", "again.bias"]
    assert [name for name, _ in model.named_buffers()] == ["calls", "noise", "plain"]
    assert model.sublayers() == list(model.children()) == [model.get_sublayer("again")]
    assert set(model.to_static_state_dict()) - set(model.state_dict()) == {"noise", "plain"}


def test_automatic_names_restart_under_a_guard():
    for _ in range(2):
        with unique_name.guard():
            layers = nn.Sequential(nn.Linear(1, 1), nn.Conv2DTranspose(1, 1, 1), nn.Linear(1, 1, bias_attr=False))
        names = ["linear_0.w_0", "linear_0.b_0", "conv2d_transpose_0.w_0", "conv2d_transpose_0.b_0", "linear_1.w_0"]
        assert [parameter.name for parameter in layers.parameters()] == names
    with unique_name.guard("A"):
        assert unique_name.generate("fc") == "Afc_0"


def test_a_member_cannot_be_replaced_by_accident():
    model = Counter()
    with pytest.raises(TypeError, match="'gain' must stay a Parameter"):
        model.gain = model.gain * 2
    with pytest.raises(KeyError, match="forward"):
        model.register_buffer("forward", graphc.ones([1]))
    with pytest.raises(ValueError, match=r"super\(\).__init__"):
        nn.Layer.__new__(nn.Layer).inner = model
    model.gain = None
    del model.first, model.again
    assert model.parameters() == [] and not hasattr(model, "first")


def test_replacing_a_buffer_leaves_the_old_tensor_alone():
    model = Counter()
    before = model.calls
    model(graphc.ones([1, 2]))
    assert (int(before), int(model.state_dict()["calls"])) == (0, 1)


def test_hooks_change_inputs_and_outputs_until_removed():
    layer = nn.Identity()
    handles = [
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1),
        layer.register_forward_pre_hook(lambda _, inputs, kwargs: ((inputs[0] * 2,), kwargs), True, with_kwargs=True),
        layer.register_forward_post_hook(lambda _, inputs, output: -output),
    ]
    assert layer(5) == -11
    for handle in handles:
        handle.remove()
    assert layer(5) == 5


def test_set_state_dict_reports_what_it_skips():
    layer = nn.Linear(2, 3)
    with pytest.warns(UserWarning, match=r"'weight' is not loaded.*\[2, 3\], not \[3, 2\]"):
        result = layer.set_state_dict({"weight": np.ones((3, 2)), "bias": np.arange(3.0), "other": 0})
    assert result == (["weight"], ["weight", "other"])
    assert layer.bias.dtype == graphc.float32 and layer.bias.tolist() == [0, 1, 2] and layer.bias.trainable


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_equal_and_independent_parameters(duplicate):
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    model[0].bias.trainable = False
    twin = duplicate(model)
    assert twin[0].weight.tolist() == model[0].weight.tolist()
    twin[0].weight.set_value(np.zeros((2, 2)))
    assert model[0].weight.numpy().any()
    assert [parameter.trainable for parameter in twin.parameters()] == [True, False]


def test_to_casts_floats_in_place():
    model = Counter()
    weight = model.first.weight
    model.to(dtype="float64")
    assert (weight.dtype, model.noise.dtype, model.calls.dtype) == (graphc.float64, graphc.float64, graphc.int64)
    model(graphc.ones([1, 2], "float64")).sum().backward()
    assert weight.grad.tolist() == [[3, 3], [3, 3]]
    model.zero_grad()
    assert weight.grad is None


def test_one_layer_serves_two_programs_and_its_buffers_persist():
    executor, model = started(Counter)
    x = normal(3, 2)
    for _ in range(2):
        with static.program_guard(static.Program()):
            (got,) = executor.run(feed={"x": x}, fetch_list=[model(static.data("x", [-1, 2]))])
        assert_close(got, x @ model.first.weight.numpy() * 3 + model.noise.numpy())
    assert model.calls.numpy() == 2


def test_static_copies_start_on_their_own_and_load_through_the_scope():
    _, (layer, twin) = started(lambda: (layer := nn.Linear(3, 3), copy.deepcopy(layer)))
    assert not np.array_equal(layer.weight.numpy(), twin.weight.numpy())
    twin.set_state_dict(layer.state_dict())
    assert_close(np.array(static.global_scope().find_var(twin.weight.name).get_tensor()), layer.weight.numpy())


def test_a_value_set_before_the_startup_run_survives_it():
    def build():
        layer = nn.Linear(1, 2)
        with pytest.raises(ValueError, match="startup Program"):
            layer.bias.numpy()
        layer.bias.set_value(np.array([4.0, 5.0]))
        return layer

    assert started(build)[1].bias.tolist() == [4, 5]


def test_static_variables_refuse_what_cannot_be_initialised():
    graphc.enable_static()
    nn.Linear(2, 2, weight_attr="shared")
    with pytest.raises(ValueError, match=r"'shared' is already f32\[2,2\]"):
        nn.Linear(2, 3, weight_attr="shared")
    with pytest.raises(ValueError, match="cannot depend on a feed"):
        nn.Layer().register_buffer("b", static.data("x", [2]) + 1)


def test_containers_keep_their_order():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.LayerList([a, b])
    layers.insert(-1, c)
    del layers[0]
    assert list(layers.named_children()) == [("0", c), ("1", b)] and list(layers[1:]) == [layers[-1]]
    named = nn.Sequential(("x", a), ("y", b))
    assert (named["y"], named[0], named.x) == (b, a, a)
    with pytest.raises(IndexError):
        named[2]
    table = nn.LayerDict({"b": b})
    table.update([("a", a)])
    assert list(table) == ["b", "a"] and table.pop("b") is b and table.eval()["a"].training is False
    parameters = nn.ParameterList([graphc.create_parameter([1], "float32")])
    assert parameters.parameters()[0] is parameters[-1]


def test_popping_from_a_layer_list_renumbers_the_rest():
    first, second = nn.Linear(1, 1), nn.Linear(1, 1)
    layers = nn.LayerList([first, second])
    assert layers.pop(0) is first
    assert layers.state_dict()["0.weight"] is second.weight


def test_a_sequential_keeps_its_keys_when_a_layer_goes():
    model = nn.Sequential(*(nn.Linear(1, 1, bias_attr=False) for _ in range(4)))
    del model[0], model[1]
    assert list(model.append(module=nn.Linear(1, 1, bias_attr=False)).state_dict()) == [
        "2.weight",
        "3.weight",
        "4.weight",
    ]


def test_a_parameter_is_made_of_a_tensor():
    data = graphc.ones([2])
    table = nn.ParameterDict({"a": nn.Parameter(data), "b": nn.Parameter(graphc.ones([2]), requires_grad=False)})
    table.update(nn.ParameterDict([("c", nn.Parameter([1, 3], "float64", name="c", need_clip=False))]))
    (table["a"] * table["b"]).sum().backward()
    graphc.optimizer.SGD(0.25, table.parameters()).step()
    assert data.tolist() == table.a.tolist() == [0.75, 0.75] and table["b"].tolist() == [1, 1] and data.stop_gradient
    assert (table.c.shape, table.c.dtype, table.c.name, table.c.need_clip) == ([1, 3], graphc.float64, "c", False)
    with pytest.raises(TypeError, match="Tensor or of a shape"):
        nn.Parameter([0.5])


def test_pytorchs_spellings():
    model = nn.Module()
    model.add_module("body", nn.ModuleList(modules=[nn.ReLU()]) + nn.ModuleList([nn.Linear(1, 1)]))
    model.register_buffer("steps", graphc.zeros([], "int64"), persistent=False)
    model.set_submodule("body.0", nn.Tanh(), strict=True)
    assert [type(layer) for layer in model.modules()] == [nn.Layer, nn.LayerList, nn.Tanh, nn.Linear]
    assert list(model.state_dict(prefix="m.")) == ["m.body.1.weight", "m.body.1.bias"]
    assert model.parameters(recurse=False) == [] and model.get_buffer("steps") is model.steps
    assert (model.double().get_parameter("body.1.bias").dtype, model.steps.dtype) == (graphc.float64, graphc.int64)
    with pytest.raises(AttributeError, match="no sublayer 'head'"):
        model.set_submodule("head", nn.Tanh(), strict=True)
    with pytest.raises(RuntimeError, match=r"unexpected_keys=\['extra'\]"):
        model.load_state_dict(model.state_dict() | {"extra": 0})


def test_a_parent_does_not_call_an_overridden_state_dict():
    class Own(nn.Linear):
        def state_dict(self):
            return {}

    model = nn.Sequential(Own(1, 1))
    assert list(model.state_dict()) == ["0.weight", "0.bias"]
    assert model[0].set_state_dict(nn.Linear(1, 1).state_dict()) == ([], [])


def test_a_created_tensor_takes_what_is_assigned():
    layer = nn.Layer()
    layer.kept = layer.create_tensor("kept", dtype=layer._helper.get_default_dtype())
    graphc.assign(graphc.ones([2, 1]), layer.kept)
    assert layer.kept.tolist() == [[1], [1]]


def test_a_parameter_list_copies_what_fits_and_replaces_what_does_not():
    first, longer = nn.Parameter(graphc.zeros([1])), nn.Parameter(graphc.ones([2]))
    parameters = nn.ParameterList([first])
    parameters[0] = graphc.ones([1])
    assert parameters[0] is first and first.tolist() == [1] and first.trainable
    parameters[-1] = nn.Parameter(graphc.full([1], 2.0))
    first.sum().backward()
    assert first.is_leaf and (first.tolist(), first.grad.tolist()) == ([2], [1])
    parameters[0] = longer
    assert parameters[0] is longer
