"""Packed weights exist once, and last until their own variable changes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, static
from graphc.runtime.execution import prepared


@pytest.fixture
def packings(monkeypatch):
    """The memory of each recipe that a run was asked to make."""
    made, settle = [], prepared.Preparations.settle

    def noting(self, pending):
        made.extend(each.memory.ctypes.data for _, each, _ in pending if each.memory.size >= 1 << 16)
        return settle(self, pending)

    monkeypatch.setattr(prepared.Preparations, "settle", noting)
    return made


class Model:
    def __init__(self):
        graphc.enable_static()
        self.layers, self.executor = [nn.Linear(160, 160, bias_attr=False) for _ in range(2)], static.Executor()
        self.x = static.data("x", [-1, 160])
        self.hidden = self.layers[0](self.x)
        self.y = self.layers[1](self.hidden)
        self.main = static.default_main_program()
        self.executor.run(static.default_startup_program())

    def check(self, *fetches):
        (y, *_) = self.executor.run(self.main, {"x": normal(3, 160)}, [self.y, *fetches])
        assert_close(y, normal(3, 160) @ self.layers[0].weight.numpy() @ self.layers[1].weight.numpy(), 1e-3)


def test_threads_and_fetch_lists_share_them(packings):
    model, gate, scope = Model(), threading.Barrier(4), static.global_scope()

    def serve():
        with static.scope_guard(scope):
            gate.wait()
            model.check()
            model.check()

    with ThreadPoolExecutor(4) as pool:
        for served in [pool.submit(serve) for _ in range(4)]:
            served.result()
    model.check(model.hidden)
    assert len(packings) == 2


def test_only_a_write_to_its_own_weight_packs_one_again(packings):
    model, other = Model(), static.Program()
    with static.program_guard(other, startup := static.Program()):
        count = static.create_global_var([1], 0, "float32", persistable=True)
        graphc.assign(count + 1, count)
    model.check()
    for program in (startup, other, other):
        model.executor.run(program)
        model.check()
    assert len(packings) == 2
    model.layers[1].weight.set_value(normal(160, 160))
    model.check()
    assert len(packings) == 3
    training = model.main.clone()
    with static.program_guard(training):
        graphc.optimizer.SGD(0.1, parameters=[model.layers[0].weight]).minimize(training.var(model.hidden.name).sum())
    model.executor.run(static.default_startup_program())
    for _ in range(2):
        model.check()
        before = len(packings)
        model.executor.run(training, {"x": normal(3, 160)})
        model.check()
        assert len(packings) == before + 1


def test_a_branch_packs_once(packings):
    model = Model()
    y = static.nn.cond(model.x.sum() > 0, lambda: model.layers[0](model.x), lambda: model.x)
    for sign in (-1, 1, 1):
        (got,) = model.executor.run(feed={"x": np.full((2, 160), sign, "float32")}, fetch_list=[y])
    assert_close(got, np.ones((2, 160)) @ model.layers[0].weight.numpy(), 1e-3)
    assert len(packings) == 1


def test_to_static_packs_once_for_each_value_of_the_weight(packings):
    layer, x = nn.Linear(160, 160, bias_attr=False), graphc.to_tensor(normal(3, 160))
    compiled, optimizer = graphc.jit.to_static(lambda x: layer(x)), graphc.optimizer.SGD(1, layer.parameters())
    for change in range(1, 4):
        with graphc.no_grad():
            for _ in range(3):
                assert_close(compiled(x).numpy(), x.numpy() @ layer.weight.numpy(), 1e-3)
        assert len(packings) == change
        compiled(x).sum().backward()
        optimizer.step()
