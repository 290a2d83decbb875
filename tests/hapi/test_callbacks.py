import sys
from unittest import mock

import numpy as np
import pytest

import graphc
from graphc import callbacks, nn, optimizer


class Scripted(graphc.Model):
    """Its evaluations give the losses of a list, and it computes nothing."""

    def __init__(self, losses, rate=8.0):
        super().__init__(nn.Linear(1, 1))
        self.prepare(optimizer.SGD(rate, self.parameters()), nn.MSELoss())
        self.losses, self.rates = iter(losses), []

    def train_batch(self, inputs, labels=None, update=True):
        self.rates.append(self._optimizer.get_lr())
        return [np.array(0.5)]

    def eval_batch(self, inputs, labels=None):
        return [np.array(next(self.losses))]

    def run(self, epochs, *watchers, batches=1, **options):
        self.fit([[np.ones((2, 1))]] * batches, [[np.ones((2, 1))]], epochs=epochs, callbacks=watchers, **options)
        return self.rates


def test_events_come_in_paddles_order():
    watcher = mock.Mock(callbacks.Callback)
    Scripted([3]).run(1, watcher)
    assert " ".join(call[0].removeprefix("on_") for call in watcher.method_calls) == (
        "set_model set_params train_begin epoch_begin train_batch_begin train_batch_end epoch_end "
        "eval_begin eval_batch_begin eval_batch_end eval_end train_end"
    )
    watcher.on_eval_end.assert_called_with({"loss": [3], "step": 0, "batch_size": 2})


@pytest.mark.parametrize(("patience", "epochs"), [(0, 3), (2, 6)])
def test_early_stopping_waits_and_keeps_the_best(patience, epochs, tmp_path):
    model, stopper = Scripted([5, 4, 4, 3, 2.95, 3, 0, 0]), callbacks.EarlyStopping(patience=patience, min_delta=0.1)
    assert len(model.run(8, stopper, save_dir=tmp_path)) == epochs
    assert (tmp_path / "best_model.pdparams").exists()
    assert len(model.run(2)) == epochs + 2


def test_the_rate_falls_on_a_plateau_or_by_epoch():
    reducer = callbacks.ReduceLROnPlateau(factor=0.5, patience=1, cooldown=2, min_lr=3)
    assert Scripted([1] * 7).run(7, reducer) == [8, 8, 4, 4, 3, 3, 3]
    model = Scripted([1, 1], optimizer.lr.ExponentialDecay(8, 0.5))
    assert model.run(2, callbacks.LRScheduler(by_step=False, by_epoch=True), batches=2) == [8, 8, 4, 4]


@pytest.mark.parametrize(("verbose", "text"), [(1, "| 3/3 ["), (2, "step 3/3 - loss: 0.5000 - "), (3, "ips: ")])
def test_progress_is_shown(verbose, text, capsys):
    Scripted([1]).run(1, batches=3, verbose=verbose)
    assert text in capsys.readouterr().out
    Scripted([1]).run(1, verbose=0)
    assert not capsys.readouterr().out


def test_dashboards_get_the_scalars_and_are_closed(monkeypatch):
    visualdl, wandb = mock.Mock(), mock.Mock(run=None)
    monkeypatch.setitem(sys.modules, "visualdl", visualdl)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    Scripted([3]).run(1, callbacks.VisualDL("logs"), callbacks.WandbCallback("trial"))
    assert visualdl.LogWriter.return_value.method_calls == [
        mock.call.add_scalar(tag="train/loss", step=1, value=0.5),
        mock.call.add_scalar(tag="eval/loss", step=0, value=3),
        mock.call.close(),
    ]
    assert wandb.init.return_value.method_calls[-2:] == [
        mock.call.log({"epoch": 0, "eval/loss": 3}),
        mock.call.finish(),
    ]
