"""A weight has one value, whatever its name and whichever mode reads or writes it."""

import copy
import gc
import pickle

import numpy as np
import pytest
from runs import in_threads

import graphc
from graphc import nn, static
from graphc.optimizer import SGD, Adam, Momentum
from graphc.utils import unique_name

ONE = {"x": np.ones((1, 1), "float32")}


def times(weight, name=None):
    """Its weight is `linear_0.w_0`, unless it is named."""
    with unique_name.guard():
        return nn.Linear(1, 1, graphc.ParamAttr(name, nn.initializer.Constant(weight)), False)


def run(*fetches, program=None, feed=ONE, **options):
    return [y.item() for y in static.Executor().run(program, feed, list(fetches), **options)]


def start():
    static.Executor().run(static.default_startup_program())


def feed():
    graphc.enable_static()
    return static.data("x", [1, 1])


def export(layer, path):
    graphc.jit.save(layer, path, [static.InputSpec([1, 1], name="x")])
    return path


def test_layers_of_one_name_train_apart_in_a_loop_and_resume(tmp_path):
    first, second, x = times(2.0), times(5.0), feed()
    built = times(7.0, "linear_0.w_0")
    _, y = static.nn.while_loop(lambda i, y: i < 1, lambda i, y: (i + 1, second(first(y))), [graphc.zeros([]), x])
    _, pairs = Momentum(0.5).minimize(y.sum() + built(x).sum())
    start()
    assert sorted(run(*(gradient for _, gradient in pairs))) == [1, 2, 5]
    weights = [layer.weight for layer in (first, second, built)]
    static.save(static.default_main_program(), tmp_path / "c")
    expected = run(*weights)
    static.load(static.default_main_program(), tmp_path / "c")
    assert [weight.item() for weight in weights] == [-0.5, 4, 6.5]
    assert run(*weights) == expected


def test_an_eager_write_reaches_packed_weights():
    layer = nn.Linear(64, 64, nn.initializer.Constant(1.0), False)
    graphc.enable_static()
    total, ones = layer(static.data("x", [64, 64])).mean(), {"x": np.ones((64, 64), "float32")}
    assert run(total, feed=ones) == [64]
    graphc.disable_static()
    layer.weight.data[0] = 2
    assert run(total, feed=ones) == [65]
    outside = np.from_dlpack(layer.weight)
    assert run(total, feed=ones) == [65]
    outside[0] = 3
    assert run(total, feed=ones) == [66]


@pytest.mark.parametrize("policy", ["numpy", "native"])
def test_an_optimizer_goes_from_eager_steps_to_a_program_and_back(policy, monkeypatch):
    monkeypatch.setenv("GRAPHC_EAGER", policy)

    def train(modes):
        graphc.disable_static()
        layer = times(1.0)
        optimizer = Adam(0.1, parameters=layer.parameters())
        for is_static in modes:
            with static.program_guard(static.Program(), static.Program()):
                loss = layer(feed() if is_static else graphc.ones([1, 1])).square().sum()
                is_static or loss.backward()
                optimizer.minimize(loss)
                if is_static:
                    start()
                    run()
                graphc.disable_static()
                optimizer.clear_grad()
        return layer.weight.item()

    assert train([False, True, False]) == pytest.approx(train([False] * 3), rel=1e-6)
    assert train([True, False, False]) == pytest.approx(train([False] * 3), rel=1e-6)


def test_a_later_scope_has_a_copy_which_static_mode_shows():
    layer = times(1.0)
    SGD(1.0, layer.parameters()).minimize(layer(feed()).sum())
    run()
    with static.scope_guard(static.Scope()):
        run()
        assert layer.state_dict()["weight"].item() == -1
        layer.weight.set_value(np.float32([[8]]))
        assert run(layer.weight) == [7]
    assert layer.weight.item() == 0


def test_the_profiler_trains_nothing():
    layer = times(1.0)
    SGD(1.0, layer.parameters()).minimize(layer(feed()).sum())
    static.Executor().compile(feed=ONE).profile(2)
    assert layer.weight.item() == 1


def test_a_buffer_that_is_replaced_eagerly_reaches_its_program():
    layer = nn.Layer()
    layer.register_buffer("shift", graphc.ones([1]))
    y = feed() + layer.shift
    graphc.disable_static()
    layer.shift = graphc.full([1], 5.0)
    assert run(y) == [6]


def test_a_converted_layer_is_refused_by_its_old_program():
    layer = times(2.0)
    y = layer(feed())
    run(y)
    layer.astype("float64")
    with pytest.raises(ValueError, match=r"f64\[1,1\] in the Scope, but f32"):
        run(y)


def test_weights_that_share_memory_can_be_read_but_not_trained_as_two():
    first, second = times(2.0, "a"), times(5.0, "b")
    second.weight.data = first.weight.data
    y = second(first(feed())).sum()
    assert run(y) == [4]
    SGD(1.0).minimize(y)
    with pytest.raises(ValueError, match=r"'a' and 'b' share their memory[\s\S]*same Parameter"):
        run(y)


def test_loaded_models_keep_their_weights_and_are_freed_with_their_programs(tmp_path):
    models = [static.load_inference_model(export(times(float(k)), tmp_path / str(k)), None) for k in range(3)]
    assert [run(*fetches, program=program) for program, _, fetches in models] == [[0], [1], [2]]
    assert [list(program.state_dict()) for program, _, _ in models] == [["linear_0.w_0"]] * 3
    scope = static.global_scope()
    assert scope.local_var_names() == ["linear_0.w_0"] and len(scope.arrays) == 3
    scope.find_var("linear_0.w_0").get_tensor().set(np.float32([[9]]))
    assert run(*models[0][2], program=models[0][0]) == [9]
    del models
    gc.collect()
    assert len(scope.arrays) == 1


@pytest.mark.parametrize("source", ["export", "text"])
def test_automatic_names_skip_those_that_came_with_the_program(source, tmp_path):
    program, _, (y,) = static.load_inference_model(export(times(3.0), tmp_path / "m"), None)
    if source == "text":
        program = graphc.ir.parse(program.to_text())
        y = program.var(y.name)
    graphc.enable_static()
    with static.program_guard(program, static.Program()):
        head = times(-1.0)
        z = head(y)
        start()
    assert head.weight.name == "linear_0.w_1" and run(y, z, program=program) == [3, -3]


@pytest.mark.parametrize("through", ["minimize", "parameters", "groups", "apply_gradients"])
def test_a_model_built_twice_under_guards_is_one_and_steps_once(through):
    x = feed()
    towers = [times(1.0), times(1.0)]
    loss, weights = (towers[0](x) + towers[1](2 * x)).sum(), [tower.weight for tower in towers]
    if through == "apply_gradients":
        SGD(1.0).apply_gradients(list(zip(weights, static.gradients(loss, weights), strict=True)))
    else:
        SGD(1.0, {"parameters": weights, "groups": [{"params": weights}]}.get(through)).minimize(loss)
    start()
    assert run(*weights) == [-2, -2]


def test_two_parameters_of_one_name_keep_their_keys_through_jit(tmp_path):
    class Backwards(nn.LayerList):
        def forward(self, x):
            return self[1](x) - 10 * self[0](x)

    loaded = graphc.jit.load(export(Backwards([times(2.0), times(5.0)]), tmp_path / "m"))
    assert {key: p.item() for key, p in loaded.named_parameters()} == {"0.weight": 2, "1.weight": 5}
    assert loaded(graphc.ones([1, 1])).item() == -15


@pytest.mark.parametrize("is_static", [False, True])
def test_a_float32_copy_gives_way_to_a_weight_that_was_set(is_static):
    is_static and graphc.enable_static()
    weight = graphc.create_parameter([2], "float16", default_initializer=nn.initializer.Constant(1.0))
    optimizer = SGD(2.0**-13, [weight], multi_precision=True)
    if is_static:
        optimizer.minimize(weight.astype("float32").sum())
        start()

    def step():
        if is_static:
            return run(feed={})
        weight.astype("float32").sum().backward()
        optimizer.step()
        return optimizer.clear_grad()

    step()
    weight.set_value(np.float16([5, 1]))  # The second is what it was, so its small steps go on adding up.
    for _ in range(2):
        step()
    assert weight.tolist() == [5, 1 - 2.0**-11]


def test_averages_are_applied_to_eager_layers_of_one_name():
    first, second, x = times(2.0), times(5.0), feed()
    SGD(1.0).minimize((first(x) + second(x)).sum())
    averages = static.ExponentialMovingAverage(0.0)
    averages.update()
    start()
    run()
    first.weight.set_value(np.float32([[0]]))
    with averages.apply(None):
        assert (first.weight.item(), second.weight.item()) == (1, 4)
    assert (first.weight.item(), second.weight.item()) == (0, 4)


def test_copies_of_a_layer_that_runs_in_a_program_are_their_own():
    layer = times(1.0)
    SGD(1.0, layer.parameters()).minimize(layer(feed()).sum())
    run()
    graphc.disable_static()
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    run()
    assert [twin.weight.item() for twin in (layer, *copies)] == [-1, 0, 0]


def test_a_thread_reads_whole_steps_while_another_trains():
    layer = nn.Linear(300, 300, nn.initializer.Constant(0.0), False)
    graphc.enable_static()
    SGD(1.0).minimize(layer.weight.sum())
    program, scope, spreads = static.default_main_program(), static.global_scope(), set()
    run(feed={})

    def work(index):
        for _ in range(200):
            spreads.add(np.ptp(layer.weight.numpy())) if index else run(program=program, feed={}, scope=scope)

    in_threads(2, work)
    assert spreads == {0} and layer.weight.numpy()[0, 0] == -201
