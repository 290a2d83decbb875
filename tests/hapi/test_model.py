import logging
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import io, metric, nn, optimizer, static
from graphc.static import InputSpec

X, Y = normal(7, 4), np.array([[0], [1], [2], [1], [0], [2], [2]])
DATA = io.TensorDataset([X, Y])
START = {"weight": normal(4, 3), "bias": normal(3)}
SPECS = InputSpec([None, 4], "float32", "x"), InputSpec([None, 1], "int64", "y")

both_modes = pytest.mark.parametrize("mode", [graphc.disable_static, graphc.enable_static], ids=["eager", "static"])


def prepared(*specs, rate=0.1, **options):
    model = graphc.Model(nn.Linear(4, 3), *specs)
    model.network.set_state_dict(START)
    trainer = optimizer.Momentum(rate, parameters=model.parameters())
    model.prepare(trainer, nn.CrossEntropyLoss(), metric.Accuracy(), **options)
    return model


def by_hand(steps, rates):
    """The logits of all samples, after each step has added up the gradients of its batches."""
    weight, velocity, rows = np.vstack([START["weight"], START["bias"]]), 0, np.hstack([X, np.ones((7, 1))])
    for batches, rate in zip(steps, rates, strict=True):
        scores = np.exp(rows @ weight)
        errors = scores / scores.sum(1, keepdims=True) - np.eye(3)[Y[:, 0]]
        velocity = 0.9 * velocity + sum(rows[batch].T @ errors[batch] / len(batch) for batch in batches)
        weight = weight - rate * velocity
    return rows @ weight


BATCHES = [[0, 1, 2], [3, 4, 5], [6]]


@both_modes
@pytest.mark.filterwarnings("error")
def test_fit_evaluate_and_predict_agree_with_a_plain_loop(mode, capsys):
    mode()
    model = prepared(*SPECS, rate=optimizer.lr.ExponentialDecay(0.1, 0.5))
    model.fit(DATA, batch_size=3, shuffle=False, num_iters=4, log_freq=2)
    want = by_hand([[batch] for batch in [*BATCHES, BATCHES[0]]], [0.1 / 2**step for step in range(4)])
    assert "Epoch 2/2" in (shown := capsys.readouterr().out) and "step 2/3 - loss: " in shown
    assert_close(model.predict(DATA, 7, stack_outputs=True)[0], want)
    losses = np.log(np.exp(want).sum(1)) - want[range(7), Y[:, 0]]
    accuracy = (want.argmax(1) == Y[:, 0]).mean()
    assert model.evaluate(DATA, 7) == {"loss": pytest.approx([losses.mean()], 1e-5), "acc": accuracy}
    (loss,), (batch_accuracy,) = model.eval_batch([X], [Y])
    assert (loss.shape, batch_accuracy) == ((), accuracy)


def test_gradients_accumulate_and_sizes_compile_a_bounded_number_of_times(caplog):
    model = prepared()
    with caplog.at_level(logging.INFO, "graphc"):
        parts = [[0, 1], [2, 3, 4], [0, 1, 2, 3], [2, 3, 4, 5, 6], [5, 6]]
        model.fit([(X[part], Y[part]) for part in parts], verbose=0, accumulate_grad_batches=3)
    assert caplog.text.count("again") == 1
    assert_close(
        X @ model.network.weight.numpy() + model.network.bias.numpy(), by_hand([parts[:3], parts[3:]], [0.1] * 2)
    )


@pytest.mark.thorough
@both_modes
def test_a_checkpoint_resumes_in_a_network_of_other_names_and_an_export_takes_any_batch(mode, tmp_path):
    mode()
    specs = SPECS if mode is graphc.enable_static else ()
    first = prepared(*specs)
    first.fit(DATA, batch_size=7, shuffle=False, save_dir=tmp_path, verbose=0)
    assert {path.name for path in tmp_path.iterdir()} == {"0.pdparams", "0.pdopt", "final.pdparams", "final.pdopt"}
    second = prepared(*specs)
    second.load(tmp_path / "final.pdparams")
    for model in (first, second):
        model.train_batch(X, Y)
        model.save(tmp_path / "export", training=False)
        program, (name,), outputs = static.load_inference_model(tmp_path / "export", executor := static.Executor())
        assert_close(executor.run(program, {name: X[:2]}, outputs)[0], by_hand([[range(7)]] * 2, [0.1] * 2)[:2])


@pytest.mark.thorough
@both_modes
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_mixed_precision_skips_a_step_that_overflows(mode, level, tmp_path):
    mode()
    options = {"level": level, "init_loss_scaling": 2.0**30, "decr_ratio": 2.0**-24}
    model = prepared(*SPECS, amp_configs=options)
    model.fit([(X, Y)] * 2, verbose=0)
    (logits,) = model.predict_batch(X)
    assert logits.dtype == np.float16
    np.testing.assert_allclose(logits, by_hand([[range(7)]], [0.1]), atol=0.01)
    model.save(tmp_path / "state")
    model.load(tmp_path / "state")
    assert graphc.load(tmp_path / "state.pdscaler", return_numpy=True)["scale"] == 64
    model.save(tmp_path / "export", training=False)


def test_a_weight_that_does_not_fit_is_refused_or_skipped(tmp_path):
    graphc.save({"weight": graphc.ones([4, 3]), "bias": graphc.ones([5])}, tmp_path / "other.pdparams")
    model = prepared()
    with pytest.raises(ValueError, match="'bias' of the shape"):
        model.load(tmp_path / "other")
    assert_close(model.network.weight.numpy(), START["weight"])
    with pytest.warns(UserWarning, match="'bias'"):
        model.load(tmp_path / "other", skip_mismatch=True)
    assert (model.network.weight.numpy() == 1).all() and (model.network.bias.numpy() == START["bias"]).all()


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda model: model.fit(DATA), ValueError),
        (lambda model: model.prepare(loss="mse"), TypeError),
        (lambda model: model.prepare(metrics=metric.Accuracy), TypeError),
        (lambda model: model.prepare(amp_configs="O9"), ValueError),
        (lambda model: model.prepare(amp_configs={"use_pure_fp16": True}), ValueError),
        (lambda model: model.save("unwritten", training=False), RuntimeError),
        (lambda model: graphc.Model(model.network, [[None, 4]]), TypeError),
    ],
)
def test_misuse(misuse, error):
    with pytest.raises(error):
        misuse(graphc.Model(nn.Linear(4, 3)))


def as_a_rank():
    """Both ranks start apart. Rank 1 repeats sample 0, to have as many as the other."""
    want = by_hand([[[0, 1, 2, 3]], [[4, 5, 6, 0]]], [0.1] * 2)
    START["bias"] += graphc.distributed.get_rank()
    for mode in (graphc.disable_static, graphc.enable_static):
        mode()
        model = prepared(*SPECS)
        model.fit(DATA, batch_size=2, shuffle=False, verbose=0)
        assert_close(model.predict(DATA, 2, stack_outputs=True, verbose=0)[0], want)
        assert model.evaluate(DATA, 2, verbose=0)["acc"] == (want.argmax(1) == Y[:, 0]).mean()


@pytest.mark.thorough
def test_two_ranks_train_as_one_process_on_twice_the_batch():
    folders = os.pathsep.join(str(Path(__file__).parents[up]) for up in (0, 1, 2))
    environment = os.environ | {"PYTHONPATH": folders, "GRAPHC_NUM_THREADS": "", "MPIEXEC_TIMEOUT": "200"}
    launcher = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-n", "2"]
    command = [*launcher, sys.executable, "-c", "import test_model; test_model.as_a_rank()"]
    job = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert job.returncode == 0, job.stderr
