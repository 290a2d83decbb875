import numpy as np
import pytest

import graphc
from graphc import passes, static
from graphc.passes.cpu.pipeline import PIPELINE
from graphc.runtime.cpu.backend import CpuBackend

pytestmark = pytest.mark.usefixtures("static_mode")

FEED = {"x": np.array([[0.5, -1.0, 2.0]], np.float32)}


@pytest.fixture
def program():
    return static.default_main_program()


def tanh_to_softmax(program):
    softmax = graphc.nn.functional.softmax
    return passes.rewrite(program, lambda op, inputs: softmax(inputs[0]) if op.kind.name == "tanh" else None)


@pytest.mark.parametrize("name", [each.name for each in PIPELINE if each.optional])
@pytest.mark.thorough
def test_an_optimisation_can_be_left_out(trainer, name):
    clone = trainer.program.clone()
    passes.disable(clone, name)
    assert name not in passes.names(clone) and name in passes.names(trainer.program)
    results = []
    for each in (trainer.program, clone):
        trainer.weight.set_value(np.eye(8, 4, dtype=np.float32))
        scope = static.Scope()
        scope.write(static.global_scope().arrays)
        results.append([trainer.executor.run(each, *trainer.arguments[1:], scope=scope)[0] for _ in range(2)])
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_the_environment_can_leave_passes_out(monkeypatch):
    monkeypatch.setenv("GRAPHC_DISABLE_PASSES", "simplify, group_nests")
    stages = static.Executor().compile(fetch_list=[static.data("x", [2]).exp()]).stages
    assert set(passes.names()) - set(stages) == {"simplify", "group_nests"}


@pytest.mark.parametrize("after", [None, "decompose", "simplify"])
def test_an_added_pass_changes_the_next_run(program, after):
    y, executor = static.data("x", [-1, 3]).tanh(), static.Executor()
    for _ in range(2):
        np.testing.assert_allclose(executor.run(program, FEED, [y])[0], np.tanh(FEED["x"]), rtol=1e-6)
    passes.add(program, tanh_to_softmax, after=after)
    np.testing.assert_allclose(executor.run(program, FEED, [y])[0].sum(), 1, rtol=1e-6)
    stages = list(executor.compile(program, FEED, [y]).stages)
    assert stages[stages.index("tanh_to_softmax") - 1] == (after or "source")
    passes.reset(program)
    np.testing.assert_allclose(executor.run(program, FEED, [y])[0], np.tanh(FEED["x"]), rtol=1e-6)


def drop_an_op(program):
    del program.block.ops[1]
    return program


def drop_the_fetch(program):
    program.block.results = []
    return program


def rename_the_feed(program):
    program.block.ops[0].attrs = program.block.ops[0].attrs | {"name": "other"}
    return program


def return_nothing(program):
    return None


@pytest.mark.parametrize("broken", [drop_an_op, drop_the_fetch, rename_the_feed, return_nothing])
def test_a_broken_pass_is_named(program, broken):
    y = static.data("x", [1, 3]).tanh().exp()
    passes.add(program, broken)
    with pytest.raises(graphc.CompilerError, match=f"the pass {broken.__name__} "):
        static.Executor().run(program, FEED, [y])


def test_graphc_verify_checks_the_usual_passes_even_if_the_code_is_cached(program, monkeypatch):
    y = static.data("x", [1, 3]).tanh().exp()
    static.Executor().run(program, FEED, [y])
    broken = (PIPELINE[0]._replace(run=lambda program, context: drop_an_op(program)), *PIPELINE[1:])
    monkeypatch.setattr(CpuBackend, "passes", broken)
    monkeypatch.setenv("GRAPHC_VERIFY", "1")
    with pytest.raises(graphc.CompilerError, match="the pass fuse_attention gave an invalid Program"):
        static.Executor().run(program.clone(), FEED, [y])


def test_wrong_choices_are_refused(program):
    for name in ("lower", "no_such_pass"):
        with pytest.raises(graphc.ArgumentError, match=f"'{name}' is not a pass that can be left out"):
            passes.disable(program, name)
    with pytest.raises(graphc.ArgumentError, match="only after one of"):
        passes.add(program, tanh_to_softmax, after="lower")
    with pytest.raises(graphc.ArgumentError, match="already a stage"):
        passes.add(program, tanh_to_softmax, name="simplify")
    assert passes.names(program) == passes.names()
