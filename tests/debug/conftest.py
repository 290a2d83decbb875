from types import SimpleNamespace

import numpy as np
import pytest

import graphc
from graphc import nn, static


@pytest.fixture(autouse=True)
def static_mode(fresh_defaults):
    graphc.enable_static()


@pytest.fixture
def trainer():
    """A small model with its optimizer, ready to run."""
    x = static.data("x", [-1, 8])
    layer = nn.Linear(8, 4)
    loss = graphc.tanh(layer(x)).square().mean()
    graphc.optimizer.SGD(0.1).minimize(loss)
    executor = static.Executor()
    executor.run(static.default_startup_program())
    feed = {"x": np.random.default_rng(0).random((16, 8), np.float32)}
    arguments = (static.default_main_program(), feed, [loss])
    return SimpleNamespace(x=x, weight=layer.weight, executor=executor, program=arguments[0], arguments=arguments)
