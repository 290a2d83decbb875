"""Rows of a variable are written in place, and a run that fails afterwards still changes nothing."""

import numpy as np
import pytest
from harness import normal

import graphc
from graphc import nn, static
from graphc.graph.errors import GraphcError
from graphc.runtime.execution import workspace

WRITES = {
    "row": lambda cache, at, new: cache.__setitem__((slice(None), at[0]), new[:, 0]),
    "slice": lambda cache, at, new: cache.__setitem__((slice(None), slice(at[0], at[0] + 3)), new),
    "repeated": lambda cache, at, new: (
        cache.__setitem__((1, at), new[0]),
        cache.__setitem__((1, at, 5), new[1, :, 0]),
    ),
}


class Cache:
    def __init__(self, write):
        graphc.enable_static()
        self.write, self.expected = write, normal(2, 500, 40)
        self.variable = static.create_parameter(
            [2, 500, 40], "float32", default_initializer=nn.initializer.Assign(self.expected)
        )
        at, new = static.data("at", [3], "int64"), static.data("new", [2, 3, 40])
        with graphc.no_grad():
            write(self.variable, at, new)
        self.y = self.variable[:, : at[0] + 1][:, static.data("look", [], "int64")]
        self.executor = static.Executor()
        self.executor.run(static.default_startup_program())

    def run(self, look, seed, fetch=None):
        feed = {"at": np.array([7, 9, 7]), "new": normal(2, 3, 40, seed=seed), "look": np.array(look)}
        (y,) = self.executor.run(feed=feed, fetch_list=[self.y if fetch is None else fetch])
        self.write(self.expected, feed["at"], feed["new"])
        np.testing.assert_array_equal(y, self.expected[:, look])

    def check(self):
        np.testing.assert_array_equal(
            np.array(static.global_scope().find_var(self.variable.name).get_tensor()), self.expected
        )


@pytest.mark.parametrize("name", WRITES)
def test_a_failed_run_is_undone(name):
    cache = Cache(WRITES[name])
    compiled = cache.executor.compile(fetch_list=[cache.y])
    assert "journal: state(" in compiled.stages["vectorize"]
    assert compiled.memory.arena < 4096
    for seed in range(2):
        cache.run(7, seed)
        cache.check()
        with pytest.raises(GraphcError, match="out of range"):
            cache.run(8, seed + 5)
        cache.check()


def test_python_sees_the_old_rows_in_mid_run(monkeypatch):
    cache, calls = Cache(WRITES["repeated"]), []
    monkeypatch.setattr(workspace, "call_host", lambda *_, **__: calls.append(cache.check()) or [])
    cache.run(7, 0, static.Print(cache.y))
    cache.check()
    assert calls


def test_a_variable_that_is_only_copied_back_needs_no_journal(static_mode):
    variable, count = static.create_global_var([40_000], 1.5, "complex64", True), static.data("count", [], "int64")
    start = [graphc.zeros([], "int64"), variable]
    graphc.assign(static.nn.while_loop(lambda i, _: i < count, lambda i, x: [i + 1, x.clone()], start)[1], variable)
    static.Executor().run(static.default_startup_program())
    static.Executor().run(feed={"count": np.array(3)})
    assert (variable.numpy() == 1.5).all()
