"""An eager step as one Program gives what the step in NumPy does, and is used only where it pays."""

import copy

import numpy as np
import pytest

import graphc
from graphc import nn, optimizer, static
from graphc.eager.warming import Heat
from graphc.optimizer.native_step import NativeStep
from graphc.regularizer import L1Decay


@pytest.fixture
def runs(monkeypatch):
    """The steps that ran natively."""
    taken, run = [], NativeStep.run
    monkeypatch.setattr(NativeStep, "run", lambda self, arrays: run(self, arrays) and not taken.append(self))
    return taken


def model(dtype="float32", compiled=False):
    graphc.seed(0)
    with graphc.utils.unique_name.guard():
        layers = nn.Sequential(nn.Embedding(6, 2, sparse=True), nn.Linear(2, 2)).astype(dtype)
    for parameter in layers.parameters():
        parameter.has_compiled_gradient = compiled
    return layers


def train(layers, trainer, ids=(1, 1, 3)):
    layers(graphc.to_tensor(ids)).square().sum().backward()
    trainer.step()
    trainer.clear_grad()


def adamw(parameters):
    groups = [{"params": parameters[:2]}, {"params": parameters[2:], "learning_rate": 0.5, "weight_decay": 0.3}]
    options = {"grad_clip": nn.ClipGradByGlobalNorm(0.1), "lr_ratio": lambda p: p.ndim / 2, "lazy_mode": True}
    return optimizer.AdamW(0.1, parameters=groups, **options)


@pytest.mark.on_cpu
@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (adamw, "float32"),
        (lambda parameters: optimizer.ASGD(0.1, 2, parameters), "float32"),
        (lambda parameters: optimizer.Lamb(parameters=parameters, multi_precision=True), "float16"),
        (lambda parameters: optimizer.Rprop(parameters=parameters), "float32"),
        (lambda parameters: optimizer.SGD(0.1, parameters, multi_precision=True), "float16"),
        (lambda parameters: optimizer.Momentum(0.1, 0.9, parameters, weight_decay=L1Decay(0.1)), "float64"),
    ],
)
def test_values_views_and_state_dicts_are_as_in_numpy(make, dtype, runs):
    results = []
    for compiled in (False, True):
        layers = model(dtype, compiled)
        trainer, view = make(layers.parameters()), layers[1].weight.T
        train(layers, trainer)
        saved = copy.deepcopy([layers.state_dict(), trainer.state_dict()])
        before, pending = layers[1].weight * 1, (layers[1].weight ** 2).sum()
        trainer.set_lr(0.3)
        train(layers, trainer, [5, 0])
        seen = [before, graphc.grad(pending, layers[1].weight)[0], view.clone()]
        layers.set_state_dict(saved[0])
        trainer.set_state_dict(saved[1])
        train(layers, trainer, [2, 1, 2, 2])
        state = trainer.state_dict()
        results.append([*seen, view, *layers.parameters(), *state.pop("master_weights", {}).values(), *state.values()])
    assert len(runs) == 3 and len(set(runs)) == 1
    for want, got in zip(*results, strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-5)


@pytest.mark.on_cpu
def test_work_is_counted_for_each_choice_of_options(runs, monkeypatch):
    calls = []
    monkeypatch.setattr(Heat, "is_due", lambda heat, *_: calls.append(heat) or calls.count(heat) == 3)
    layers = model()
    trainer = optimizer.SGD(0.1, layers.parameters())
    for count in (0, 0, 1, 2):
        train(layers, trainer)
        assert len(runs) == count
    layers[1].bias.optimize_attr["learning_rate"], before = 0, layers[1].bias.tolist()
    train(layers, trainer)
    assert len(runs) == 2 and layers[1].bias.tolist() == before
    copy.deepcopy(trainer)


def test_what_a_program_could_miss_stays_in_numpy(runs):
    class Own(optimizer.SGD):
        def _update(self, *arguments):
            super()._update(*arguments)

    layers = model(compiled=True)
    train(layers, Own(0.1, layers.parameters()))
    train(layers, optimizer.Adam(beta1=graphc.to_tensor(0.9), parameters=layers.parameters()))
    assert not runs


def test_a_subclass_that_keeps_the_update_is_native_and_follows_its_attributes(runs):
    class Own(optimizer.AdamW):
        pass

    layers = model(compiled=True)
    train(layers, trainer := Own(0.5, parameters=layers.parameters()))
    assert len(runs) == 1
    trainer._weight_decay, trainer._epsilon = 2.0, 1e30
    train(layers, trainer)
    np.testing.assert_allclose(layers[1].weight, 0, atol=1e-20)


def test_weights_that_a_scope_or_another_weight_shares_are_updated_there_too(runs):
    layers = model(compiled=True)
    train(layers, trainer := optimizer.SGD(0.1, layers.parameters()))
    graphc.enable_static()
    y = layers(static.data("ids", [1], "int64"))
    graphc.disable_static()
    for _ in range(2):
        (found,) = static.Executor().run(static.default_main_program(), {"ids": [1]}, [y])
        np.testing.assert_allclose(found, layers(graphc.to_tensor([1])).numpy(), rtol=1e-5)
        train(layers, trainer)
    first, second = (graphc.create_parameter([2], "float32", is_bias=True) for _ in range(2))
    second.data = first
    graphc.jit.to_static(lambda: first + 2 * second)().backward()
    optimizer.SGD(1.0, [first, second]).step()
    assert first.tolist() == [-3, -3] and len(runs) == 1


@pytest.mark.on_cpu
@pytest.mark.parametrize("lazy", [False, True])
def test_a_sparse_step_is_compiled_for_the_table_that_it_updates(runs, lazy):
    table = nn.Embedding(200_000, 8, sparse=True)
    trainer = optimizer.Adam(parameters=table.parameters(), lazy_mode=lazy)
    graphc.eager.warming.BUDGET.credit = 1e8
    for _ in range(6):
        train(table, trainer)
    assert bool(runs) is not lazy
