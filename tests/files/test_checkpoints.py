import itertools
import os
import pickle

import numpy as np
import pytest
from graph.samples import FEED, built, training

import graphc
from graphc import static
from graphc.files import pairs
from graphc.tracing import random_bits


@pytest.fixture
def trainer():
    main, startup, (loss,) = built(training)
    executor = static.Executor()
    executor.run(startup)
    return main, lambda steps: [executor.run(main, FEED, [loss])[0].tobytes() for _ in range(steps)]


def contents():
    scope = static.global_scope()
    return {name: array.tobytes() for name, array in scope.arrays.items()}


@pytest.mark.parametrize("through_dict", [False, True])
def test_a_resumed_run_continues_bit_for_bit(trainer, tmp_path, through_dict):
    main, train = trainer
    graphc.seed(99)
    train(2)
    static.save(main, tmp_path / "c")
    assert sorted(os.listdir(tmp_path)) == ["c.pdopt", "c.pdparams"]
    expected = train(3)
    graphc.seed(99)
    with static.scope_guard(static.Scope()):
        if through_dict:
            static.set_program_state(main, static.load_program_state(tmp_path / "c"))
        else:
            static.load(main, tmp_path / "c")
        assert train(3) == expected


@pytest.mark.parametrize("through", ["load", "load_program_state", "state_dict"])
@pytest.mark.parametrize(
    ("saved_with", "loaded_with", "restores"),
    [(1, 1, True), (1, None, True), (None, None, True), (0, None, True), (1, 2, False), (None, 0, False)],
)
@pytest.mark.parametrize("whose", ["process", "Program"])
def test_the_random_position_counts_only_under_its_own_seed(
    trainer, tmp_path, monkeypatch, through, saved_with, loaded_with, restores, whose
):
    def start_with(seed):
        monkeypatch.setattr(random_bits, "latest_seed", [None])
        if whose == "Program":
            main.random_seed = 0 if seed is None else seed + 1
        elif seed is not None:
            graphc.seed(seed)

    main, train = trainer
    start_with(saved_with)
    train(1)
    static.save(main, tmp_path / "c")
    graphc.save(main.state_dict(), tmp_path / "dict")
    expected = train(2)
    start_with(loaded_with)
    with static.scope_guard(static.Scope()):
        if through == "load":
            static.load(main, tmp_path / "c")
        else:
            is_dict = through == "state_dict"
            main.set_state_dict(
                graphc.load(tmp_path / "dict") if is_dict else static.load_program_state(tmp_path / "c")
            )
        assert (train(2) == expected) == restores


def test_parameters_load_without_the_optimizer_file(trainer, tmp_path):
    main, _ = trainer
    static.save(main, tmp_path / "c")
    saved = main.state_dict("param")
    os.remove(tmp_path / "c.pdopt")
    with static.scope_guard(static.Scope()):
        with pytest.raises(ValueError, match=r"has no .*_moment1[\s\S]*unique_name.guard"):
            static.load(main, tmp_path / "c")
        static.load(main, tmp_path / "c.pdparams", var_list=main.all_parameters())
        assert all(np.array_equal(p.array, saved[p.name].array) for p in main.all_parameters())


def test_paddle_checkpoint(trainer, tmp_path):
    main, train = trainer
    before = {name: tensor.array for name, tensor in main.state_dict().items() if name != "@rng"}
    for mode, suffix in [("param", "pdparams"), ("opt", "pdopt")]:
        state = {name: before[name] for name in main.state_dict(mode) if name in before}
        (tmp_path / f"c.{suffix}").write_bytes(pickle.dumps(state | {"learning_rate_0": np.array(1, "float32")}))
    train(1)
    static.load(main, tmp_path / "c")
    assert all(contents()[name] == array.tobytes() for name, array in before.items())


def test_a_failed_load_leaves_the_scope_as_it_was(trainer, tmp_path):
    main, train = trainer
    static.save(main, tmp_path / "mixed")
    train(1)
    static.save(main, tmp_path / "c")
    (tmp_path / "mixed.pdopt").write_bytes((tmp_path / "c.pdopt").read_bytes())
    pairs.write_checkpoint(
        tmp_path / "wide", static.load_program_state(tmp_path / "c") | {"linear_1.b_0": np.ones(9)}, {}
    )
    os.truncate(tmp_path / "c.pdopt", 100)
    train(1)
    before = contents()
    causes = {
        "c": "c.pdopt: .*truncated",
        "mixed": "same save",
        "wide": r"f32\[3\].*f64\[9\].*wide",
        "no": "no.pdparams",
    }
    for prefix, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            static.load(main, tmp_path / prefix)
        assert contents() == before


def test_saving_before_the_startup_run_says_so(tmp_path):
    with pytest.raises(ValueError, match="startup"):
        static.save(built(training)[0], tmp_path / "c")


def save_and_die(prefix, number, step):
    """Save in a child that dies just before its `step`-th call on the file system. Returns whether it finished."""
    child = os.fork()
    if child == 0:
        calls = itertools.count()
        for name in ("replace", "fsync", "remove", "unlink"):
            real = getattr(os, name)
            setattr(os, name, lambda *args, real=real: os._exit(1) if next(calls) == step else real(*args))
        try:
            pairs.write_checkpoint(prefix, {"w": np.array(number)}, {"m": np.array(number)})
            os._exit(0)
        finally:
            os._exit(2)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1)
    return status == 0


def test_a_save_killed_at_any_step_leaves_a_whole_checkpoint(tmp_path):
    prefix, latest = tmp_path / "c", 0
    assert save_and_die(prefix, 0, None)
    for number, step in enumerate([*range(14), *range(14, -1, -1), None], 1):  # Each starts amid the last one's debris.
        finished = save_and_die(prefix, number, step)
        state = static.load_program_state(prefix)
        assert state["w"] == state["m"] and state["w"] in ([number] if finished else [latest, number])
        latest = state["w"]
    assert sorted(os.listdir(tmp_path)) == ["c.pdopt", "c.pdparams"]
