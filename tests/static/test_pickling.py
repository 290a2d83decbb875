"""Programs, Scopes, loaded Layers and compiled functions as pickles."""

import multiprocessing
import operator
import pickle

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, static


def twin(thing):
    return pickle.loads(pickle.dumps(thing))


@graphc.jit.to_static
def doubled(x):
    return x * 2


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(2, 2)

    def forward(self, x):
        return self.inner(x)

    @graphc.jit.to_static(input_spec=[static.InputSpec([-1, 2])])
    def negated(self, x):
        return -self.inner(x)


def test_a_training_run_goes_on_with_its_scope_rate_and_random_numbers(static_mode):
    x, rate = static.data("x", [-1, 2]), graphc.optimizer.lr.ExponentialDecay(0.1, 0.5)
    hidden = nn.functional.dropout(nn.Linear(2, 80)(x)) * graphc.to_tensor(normal(80))
    loss = (graphc.composite(graphc.tanh)(hidden).sum() - static.py_func(np.sum, x, static.InputSpec([]))) ** 2
    graphc.optimizer.Adam(rate).minimize(loss)
    static.default_main_program().random_seed = 3
    static.Executor().run(static.default_startup_program())

    def steps(program, scope, rate, loss):
        return [(static.Executor().run(program, {"x": normal(3, 2)}, [loss], scope=scope), rate.step()) for _ in "abc"]

    steps(*(things := (static.default_main_program(), static.global_scope(), rate, loss)))
    copies = twin(things)
    assert steps(*copies) == steps(*things)
    assert list(copies[0].state_dict("opt", copies[1])) == list(things[0].state_dict("opt"))
    assert copies[3].get_defining_op().line == loss.get_defining_op().line
    static.Executor().run(copies[0].startup, scope=static.Scope())


def test_an_eager_layer_stays_the_programs_and_a_trained_copy_is_not_dropped():
    layer = nn.Linear(2, 1)
    graphc.enable_static()
    graphc.optimizer.SGD(1).minimize(layer(static.data("x", [2])).sum())
    program, other = twin((static.default_main_program(), layer))
    scopes = [static.Scope(), static.Scope()]
    for scope in scopes:
        static.Executor().run(program, {"x": [1, 1]}, scope=scope)
    assert (other.bias.numpy(), layer.bias.numpy()) == (-1, 0)
    twin(scopes[0])
    with pytest.raises(graphc.UnsupportedError, match="trained copy"):
        twin(scopes[1])


def test_all_work_in_a_spawned_process(tmp_path):
    model, whole, x = Model(), graphc.jit.to_static(Model()), graphc.to_tensor(normal(3, 2))
    graphc.jit.save(model, tmp_path / "model", [static.InputSpec([-1, 2])])
    loaded = graphc.jit.load(tmp_path / "model")
    functions = [doubled, model.negated, whole, whole.forward, loaded, graphc.jit.to_static(graphc.tanh)]
    expected = [function(x).numpy() for function in functions]
    program, feeds, fetches = static.load_inference_model(tmp_path / "model", None)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results = pool.starmap(operator.call, [(function, x) for function in functions])
        (served,) = pool.apply(static.Executor().run, (program, {feeds[0]: x.numpy()}, fetches))
    for got, want in zip(results, expected, strict=True):
        assert_close(got.numpy(), want)
    assert_close(served, model(x).numpy())
    assert_close(twin(loaded).negated(x).numpy(), expected[1])
