"""All that depends on the machine comes through the Backend."""

import dataclasses
from collections import Counter

import numpy as np
from runs import Model

from graphc import static
from graphc.passes.cpu.tuning import Caches, tuning_for
from graphc.runtime import cache
from graphc.runtime.cpu.backend import CpuBackend, host_backend
from graphc.runtime.execution.runner import Runner
from graphc.runtime.host.backend import Backend
from graphc.runtime.options import Options

X = np.arange(12, dtype="float32").reshape(3, 4)


def run_on(backend):
    model = Model(lambda x: x.cumsum(1) * 2, x=[-1, 4])
    runner = Runner(model.main, [model.fetches.value], {}, Options(backend))
    np.testing.assert_array_equal(runner.run_slowly({"x": X}, static.Scope())[0], X.cumsum(1) * 2)


def test_another_backend_needs_only_the_methods_of_the_base_class(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    cpu, used = host_backend(), Counter()

    def forwarded(name):
        def member(self, *arguments):
            used[name] += 1
            return cpu.passes if name == "passes" else getattr(cpu, name)(*arguments)

        return property(member) if name == "passes" else member

    run_on(type("Forwarding", (Backend,), {name: forwarded(name) for name in Backend.__abstractmethods__})(cpu.target))
    assert used.keys() == Backend.__abstractmethods__ and used["emit_kernel"] == 2


def test_tuning_is_in_the_key_of_cached_code(tmp_path, monkeypatch):
    run_on(host_backend())  # The code that all Programs share is then loaded.
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    usual, counts = host_backend().target, []
    for tuning in (usual.tuning, usual.tuning, tuning_for(Caches(l2=64 << 10))):
        run_on(CpuBackend(dataclasses.replace(usual, tuning=tuning)))
        counts.append(len(cache.files()))
    assert counts == [1, 1, 2]
