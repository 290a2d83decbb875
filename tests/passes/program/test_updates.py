import numpy as np
import pytest
from programs import ROWS, close, exported, for_test, run, start, stored, weight

import graphc
from graphc import ir, nn, static
from graphc.nn import functional as F
from graphc.optimizer import SGD, Adam

pytestmark = pytest.mark.usefixtures("static_mode")


def state():
    scope = static.global_scope()
    return {name: array.tobytes() for name, array in scope.arrays.items()}


def changed_by(action):
    before = state()
    action()
    return {name for name, data in state().items() if before.get(name, data) != data}


@pytest.mark.parametrize(
    "norm",
    [lambda: nn.BatchNorm(2, trainable_statistics=True), lambda: nn.BatchNorm1D(2, use_global_stats=False)],
)
def test_batch_statistics_that_were_asked_for_survive_clones_and_exports(norm, tmp_path):
    x = static.data("x", [-1, 2])
    y = norm()(x)
    start()
    program, _, fetches = exported(tmp_path, [x], [y])
    want = (ROWS - ROWS.mean(0)) / ROWS.std(0)
    assert not changed_by(lambda: close(run({"x": ROWS}, [y], for_test())[0], want))
    close(run({"x": ROWS}, fetches, program)[0], want)
    graphc.disable_static()
    graphc.jit.save(norm(), tmp_path / "layer", [static.InputSpec([-1, 2])])
    close(graphc.jit.load(tmp_path / "layer")(ROWS).numpy(), want)


@pytest.mark.parametrize("looped", [False, True])
def test_a_test_clone_of_a_block_that_trains_writes_nothing_and_needs_no_labels(looped):
    x, label = static.data("x", [-1, 2]), static.data("label", [-1, 2])
    norm, hidden, optimizer = nn.BatchNorm1D(2), x * weight("w", [1, 2]), Adam()
    pairs = optimizer.backward(F.mse_loss(hidden, label))

    def step():
        optimizer.apply_gradients(pairs)
        return norm(F.dropout(hidden))

    if looped:
        y = static.nn.while_loop(lambda i, _: i < 2, lambda i, _: [i + 1, step()], [graphc.zeros([], "int64"), x])[1]
    else:
        y = static.nn.cond(x.sum() > 0, step, lambda: hidden)
    start()
    evaluation = ir.parse(static.default_main_program().to_text()).clone(for_test=True)
    assert not evaluation.updates
    close(run({"x": ROWS}, [y.name], evaluation)[0], ROWS * [1, 2])


def test_a_test_clone_advances_the_generator_only_for_what_it_draws():
    y = F.dropout(static.data("x", [4])) + graphc.rand([4])
    graphc.seed(1)
    found = [run({"x": np.zeros(4, "float32")}, [y], for_test())[0] for _ in range(2)]
    graphc.disable_static()
    graphc.seed(1)
    close(found, [graphc.rand([4]).numpy() for _ in range(2)])


def test_a_pruned_run_takes_the_steps_that_are_fetched():
    x, other = static.data("x", [-1, 2]), static.data("other", [-1, 2])
    shared = weight("shared", [1, 1])
    norms = [nn.BatchNorm(2, param_attr=False, bias_attr=False, moving_mean_name=name) for name in ("m0", "m1")]
    first = (norms[0](x) + x * shared * weight("a", [1, 1])).sum()
    second = (norms[1](other) + other * shared * weight("b", [1, 1])).sum()
    one, (two, _) = SGD(0.1).minimize(first), SGD(0.1).minimize(second)
    start()

    def changes(feed, fetches):
        return changed_by(lambda: run(feed, fetches, use_prune=True)) & {"shared", "a", "b", "m0", "m1"}

    assert changes({"x": ROWS}, [first]) == {"m0"}
    assert changes({"x": ROWS}, [first, one]) == {"shared", "a", "m0"}
    assert changes({"other": ROWS}, [two]) == {"shared", "b", "m1"}
    assert changes({}, [shared]) == set()
    assert len(run({"x": ROWS, "other": ROWS}, [first, one, two])) == 1
    with pytest.raises(ValueError, match="is not in the Program that is being run"):
        run({"x": ROWS}, [one], for_test(), use_prune=True)


def test_a_users_own_updates_are_a_group_like_an_optimizers():
    steps, runs = (static.create_global_var([], 0, "int64", True, name=name) for name in ("steps", "runs"))
    graphc.assign(runs + 1, runs)
    with static.training_only() as counting:
        static.nn.cond(runs > 0, lambda: graphc.assign(steps + 1, steps), lambda: steps)
    seen = steps * 1
    start()
    assert run({}, [seen]) == [1] and run({}, [seen], for_test()) == [1]
    assert run({}, [seen], use_prune=True) == [1] and run({}, [seen, counting], use_prune=True) == [2]
    assert (stored("steps"), stored("runs")) == (2, 3)


def test_a_pruned_run_chooses_among_the_steps_in_branches():
    loss, steps = (static.data("x", [2]) * weight("w", [1, 2])).sum(), []

    def branch(rate):
        return lambda: steps.append(SGD(rate).minimize(loss))

    static.nn.cond(static.data("first", [], "bool"), branch(1), branch(0.5))
    start()
    for step, want in zip(steps, ([1, 2], [0.5, 1]), strict=True):
        run({"x": [1, 2], "first": False}, [step], use_prune=True)
        close(stored("w"), want)
