"""A module that is compiled in several units."""

import numpy as np
import pytest
from harness import normal
from runs import Model

import graphc
from graphc.runtime import compiler, jit
from graphc.runtime.cpu.machine import host_target
from graphc.runtime.loops import llvm

pytestmark = pytest.mark.on_cpu


def layers(x):
    for _ in range(2):
        x = graphc.nn.functional.softmax(graphc.sort(x @ x.T) @ x + graphc.to_tensor(normal(40)))
    return x


def test_any_number_of_units_gives_the_same_bits_also_from_the_cache(tmp_path, monkeypatch):
    x, counts, results, objects = normal(300, 40), [], [], jit.objects
    monkeypatch.setattr(llvm, "LEAST_UNIT", 1)
    monkeypatch.setattr(jit, "objects", lambda texts, target: counts.append(len(texts)) or objects(texts, target))
    program = Model(layers, x=[-1, 40])
    for threads in (1, 5, 5):
        monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / str(threads)))
        monkeypatch.setattr(compiler, "thread_count", lambda threads=threads: threads)
        program.main = program.main.clone()
        results.append(program(x=x))
    assert counts == [1, 5]
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)


def test_a_unit_that_fails_is_reported_once_all_have_ended():
    sound = "define void @sound() {\n  ret void\n}\n"
    with pytest.raises(RuntimeError, match="parsing"):
        jit.objects([sound, "nonsense", sound], host_target())
    assert all(jit.objects([sound, sound], host_target()))
