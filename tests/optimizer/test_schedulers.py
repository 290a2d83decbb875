import math

import pytest

import graphc
from graphc.optimizer import lr

SCHEDULES = {
    "noam": (lambda: lr.NoamDecay(4, 4, 16.0), [0, 1, 2, 3, 4, 8 / 5**0.5]),
    "piecewise": (lambda: lr.PiecewiseDecay([1, 3], [5, 6, 7]), [5, 6, 6, 7, 7]),
    "step": (lambda: lr.StepDecay(8, 2, 0.5), [8, 8, 4, 4, 2]),
    "milestones": (lambda: lr.MultiStepDecay(8, [1, 4], 0.5), [8, 4, 4, 4, 2]),
    "exponential": (lambda: lr.ExponentialDecay(8, 0.5, last_epoch=0), [4, 2, 1, 0.5]),
    "polynomial": (lambda: lr.PolynomialDecay(5, 2, 1, power=2), [5, 2, 1, 1]),
    "cycle": (lambda: lr.PolynomialDecay(5, 2, 1, cycle=True), [5, 3, 1, 2, 1]),
    "cosine": (lambda: lr.CosineAnnealingDecay(5, 2, 1), [5, 3, 1, 3, 5]),
    "warmup": (lambda: lr.LinearWarmup(lr.ExponentialDecay(8, 0.5), 2, 0, 6), [0, 3, 8, 4, 2]),
    "lambda": (lambda: lr.LambdaDecay(2, lambda epoch: epoch**2), [0, 2, 8, 18]),
    "resumed cosine": (lambda: lr.CosineAnnealingDecay(5, 2, 1, last_epoch=0), [3, 1, 3, 5]),
    "natural": (lambda: lr.NaturalExpDecay(8, math.log(2)), [8, 4, 2]),
    "inverse": (lambda: lr.InverseTimeDecay(6, 0.5), [6, 4, 3]),
    "linear": (lambda: lr.LinearLR(8, 2, 0.5), [4, 6, 8, 8]),
    "product": (lambda: lr.MultiplicativeDecay(2, lambda epoch: epoch + 1), [2, 4, 12, 48]),
    "restarts": (lambda: lr.CosineAnnealingWarmRestarts(5, 1, 2, 1), [5, 5, 3, 5, 3 + 2**0.5, 3, 3 - 2**0.5, 5]),
    "one cycle": (lambda: lr.OneCycleLR(8, 6, 4, 2, 0.5), [2, 5, 8, 6.5, 3.5, 2]),
    "three phases": (lambda: lr.OneCycleLR(8, 5, 4, 0, 0.4, "linear", True), [2, 8, 2, 1, 0]),
    "triangles": (lambda: lr.CyclicLR(1, 5, 1, 2, "triangular2"), [1, 5, 3, 1, 3, 2, 1]),
    "shrinking": (lambda: lr.CyclicLR(0, 8, 1, mode="exp_range", exp_gamma=0.5), [0, 4, 0, 1]),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_also_when_resumed_at_every_epoch(name):
    make, expected = SCHEDULES[name]
    schedule = make()
    for rate in expected:
        assert schedule() == pytest.approx(rate)
        state, schedule = schedule.state_dict(), make()
        schedule.set_state_dict(state)
        schedule.step()


def test_a_subclass_jumps_by_its_closed_form():
    class Halving(lr.LRScheduler):
        def get_lr(self):
            return self.last_lr / 2

        def _get_closed_form_lr(self):
            return self.base_lr / 2**self.last_epoch

    schedule = Halving(1.0)
    schedule.step(4)
    assert schedule() == 1 / 16


def test_plateau_waits_rests_and_stops_at_its_floor():
    schedule, rates = lr.ReduceOnPlateau(8, factor=0.5, patience=1, cooldown=1, min_lr=3), []
    for loss in [5, 4, 4, 4, 4, 4, 4, 4, 4, 4]:
        schedule.step(graphc.to_tensor([float(loss)]))
        rates.append(schedule())
    assert rates == [8, 8, 8, 4, 4, 4, 3, 3, 3, 3]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: lr.StepDecay(0.1, 1.5), TypeError),
        (lambda: lr.StepDecay(0.1, 1, gamma=2), ValueError),
        (lambda: lr.MultiStepDecay(0.1, [3, 2]), ValueError),
        (lambda: lr.PiecewiseDecay([1], [0.1]), ValueError),
        (lambda: lr.ReduceOnPlateau(0.1).step(graphc.ones([2])), ValueError),
        (lambda: lr.StepDecay(0.1, 1).set_state_dict({}), ValueError),
    ],
)
def test_bad_arguments(make, error):
    with pytest.raises(error):
        make()
