import numpy as np
import pytest
from programs import ROWS, close, for_test, run, start, stored, weight
from scipy import stats

import graphc
from graphc import nn, static
from graphc.nn import functional as F
from graphc.optimizer import SGD

pytestmark = pytest.mark.usefixtures("static_mode")


@pytest.mark.parametrize("scheduled", [False, True])
def test_a_moving_average_is_applied_and_restored(scheduled):
    w, left_out = weight("w", [8.0]), weight("left_out", [1.0], do_model_average=False)
    SGD(1).minimize((w + left_out).sum())
    ema = static.ExponentialMovingAverage(0.5, static.data("step", [1], "int64") if scheduled else None)
    ema.update()
    start()
    with ema.apply(None):
        assert stored("w") == 8
    average = 0
    for step in range(3):
        run({"step": [step * 5]} if scheduled else {})
        run({}, program=for_test())
        decay = min(0.5, (1 + step * 5) / (10 + step * 5)) if scheduled else 0.5
        average = decay * average + (1 - decay) * (7 - step)
        with pytest.raises(KeyError), ema.apply(None):
            close([stored("w"), stored("left_out")], [[average / (1 - decay ** (step + 1))], [-step]])
            raise KeyError
        assert stored("w") == 7 - step
    for _ in range(2):  # Applying twice must not lose the trained weights.
        with ema.apply(None, need_restore=False):
            pass
    assert stored("w") != 5
    ema.restore(None)
    assert stored("w") == 5


def test_auc_counts_all_runs_and_the_last_ones():
    scores, label, real = (
        static.data("scores", [-1, 2]),
        static.data("label", [-1, 1], "int64"),
        static.data("real", [1]),
    )
    whole, recent, counts = static.auc(scores, label, num_thresholds=16, slide_steps=2, ins_tag_weight=real)
    start()
    rng, batches = np.random.default_rng(0), []

    def area(batches):
        chances, labels = map(np.concatenate, zip(*batches, strict=True))
        return (
            stats.mannwhitneyu(chances[labels == 1], chances[labels == 0]).statistic / labels.sum() / (1 - labels).sum()
        )

    for is_real in (1, 1, 0, 1, 1):
        chances, labels = np.float32(rng.integers(0, 17, 30) / 16), rng.integers(0, 2, 30)
        batches += [(chances, labels)] * is_real
        feed = {"scores": np.stack([1 - chances, chances], 1), "label": labels[:, None], "real": [is_real]}
        close(run(feed, [whole, recent]), [area(batches), area(batches[-2:])])
    with pytest.raises(ValueError, match="between 0 and 1"):
        run(feed | {"scores": feed["scores"] + 1}, [whole])
    assert [stored(variable.name).sum() for variable in counts[2:]] == [
        sum((y == k).sum() for _, y in batches) for k in (1, 0)
    ]
    for number in range(4):  # As Paddle's scripts reset it.
        held = static.global_scope().find_var(counts[number].name).get_tensor()
        held.set(np.zeros(held._get_dims(), "int64"))
    assert counts[0].name.startswith("_generated_var_") and "array([[0, 0" in repr(held)
    close(run(feed, [whole])[0], area(batches[-1:]))


def test_the_older_spellings_that_static_scripts_use():
    filled = graphc.tensor.fill_constant([2], "int32", 3)
    assert run({}, [filled])[0].tolist() == [3, 3] and filled.dtype == graphc.int32
    assert F.loss.cross_entropy is F.cross_entropy


def test_accuracy():
    found = static.accuracy(static.data("scores", [-1, 2]), static.data("label", [-1, 1], "int64"))
    close(run({"scores": ROWS, "label": [[1], [0], [1]]}, [found])[0], 2 / 3)


def seeded(seed):
    main, startup = static.Program(), static.Program()
    main.random_seed = startup.random_seed = seed
    with static.program_guard(main, startup), graphc.utils.unique_name.guard():
        y = F.dropout(nn.Linear(1, 64).weight)
    static.Executor().run(startup)
    return main, lambda program=main: run({}, [y], program)[0].tobytes()


def test_random_seed_repeats_a_run_and_gives_way_to_a_checkpoint(tmp_path):
    main, step = seeded(7)
    first = step()
    static.save(main, tmp_path / "model")
    second = step(main.clone())
    assert main.clone().random_seed == 7 and first != second
    assert seeded(7)[1]() == first != seeded(8)[1]()
    main, step = seeded(7)
    static.load(main, tmp_path / "model")
    assert step() == second


def test_num_blocks():
    x = static.data("x", [])
    assert static.default_main_program().num_blocks == 1
    static.nn.while_loop(lambda v: v < 1, lambda v: [static.nn.cond(v < 0, v.abs, v.exp)], [x])
    assert static.default_main_program().num_blocks == 4


def test_initialize_missing_keeps_what_was_loaded():
    half = static.create_parameter([2], "float16", name="half")
    graphc.optimizer.Momentum(0.5, multi_precision=True).minimize(
        (half * weight("head", [1, 2]).astype("float16")).sum()
    )
    static.global_scope().var("half").set(np.float16([3, 4]))
    with pytest.raises(ValueError, match=r"(?s)no variable 'head'.*initialize_missing"):
        run({})
    made = static.Executor().initialize_missing()
    assert "head" in made and "half" not in made and not static.Executor().initialize_missing()
    run({})
    close(stored("half"), [2.5, 3])


def test_a_model_goes_through_bytes(tmp_path):
    x = static.data("x", [-1, 2])
    y = F.dropout(x * weight("w", [1, 2])) + graphc.to_tensor(np.arange(100, dtype="float32")).sum()
    SGD(0.1).minimize((y * static.data("label", [-1, 2])).sum())
    start()
    want, graph, weights = (
        ROWS * [1, 2] + 4950,
        static.serialize_program([x], [y]),
        static.serialize_persistables(x, y, None),
    )
    close(run({"x": ROWS}, [y], static.normalize_program(static.default_main_program(), [x], [y]))[0], want)
    static.save_to_file(tmp_path / "new/model.pdmodel", graph)
    static.save_to_file(tmp_path / "new/model.pdiparams", weights)
    with static.scope_guard(static.Scope()):
        program = static.deserialize_program(static.load_from_file(tmp_path / "new/model.pdmodel"))
        with pytest.raises(graphc.FileFormatError):
            static.deserialize_persistables(program, weights[:-1], None)
        static.deserialize_persistables(program, weights, None)
        close(run({"x": ROWS}, [y.name], program)[0], want)
    with static.scope_guard(static.Scope()):
        program, _, fetches = static.load_inference_model(tmp_path / "new/model", None)
        close(run({"x": ROWS}, fetches, program)[0], want)


def test_only_switches_that_change_no_result_are_accepted():
    strategy, program = static.BuildStrategy(), static.default_main_program()
    strategy.enable_inplace, strategy.reduce_strategy = False, static.BuildStrategy.ReduceStrategy.Reduce
    assert static.CompiledProgram(program, strategy) is program and not strategy.enable_inplace
    with pytest.raises(NotImplementedError, match="async_mode=True"):
        strategy.async_mode = True
    strategy.sync_batch_norm = True  # One rank has nobody to keep in step with.
    with pytest.raises(AttributeError, match="fuse_everything"):
        strategy.fuse_everything = True
    with static.device_guard("gpu:0"), pytest.raises(ValueError, match="'tpu'"), static.device_guard("tpu"):
        pass
