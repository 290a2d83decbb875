import dataclasses
import os
import signal
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest

import graphc
from graphc import nn, static
from graphc.eager import jobs
from graphc.runtime import stages
from graphc.tracing.places import choose_place, current_place

# One cache for the whole run, which starts empty and is never the user's own.
_cache = tempfile.TemporaryDirectory(prefix="graphc-tests-")
os.environ["GRAPHC_CACHE_DIR"] = _cache.name

# A shell starts a background job with Ctrl-C ignored, and Python then leaves it so.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def fresh_defaults(request):
    """Each test starts in eager mode, seeded, with empty default Programs, an empty Scope and no eager kernels."""
    jobs.forget_all()
    graphc.disable_static()
    graphc.set_default_dtype("float32")
    place = current_place()
    if request.node.get_closest_marker("on_cpu"):
        choose_place(graphc.CPUPlace())
    graphc.seed(0)
    with static.program_guard(static.Program(), static.Program()), static.scope_guard(static.Scope()):
        yield
    choose_place(place)
    graphc.disable_static()


@pytest.fixture(autouse=True)
def verified_passes(monkeypatch):
    """Whatever a test compiles is verified after each pass. GRAPHC_VERIFY would do that, but bypass the cache."""
    lower = stages.lower_source

    def verified(source, options, *rest):
        return lower(source, dataclasses.replace(options, verifies=True), *rest)

    monkeypatch.setattr(stages, "lower_source", verified)


@pytest.fixture
def static_mode(fresh_defaults):
    graphc.enable_static()


@pytest.fixture
def trainer(static_mode):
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
