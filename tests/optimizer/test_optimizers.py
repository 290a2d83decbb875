import tracemalloc

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import nn, optimizer, static
from graphc.nn import functional as F
from graphc.regularizer import L1Decay
from graphc.utils import unique_name

RATE = 0.1


def parameter(array, **settings):
    attr = graphc.ParamAttr(initializer=nn.initializer.Assign(array), **settings)
    return graphc.create_parameter(list(array.shape), array.dtype, attr=attr)


def train(make, starts, loss_of, feeds, *, compiled, **settings):
    """The parameters after one step on each feed."""
    if not compiled:
        weights = [parameter(start, **settings) for start in starts]
        trainer = make(weights)
        for feed in feeds:
            loss_of(graphc.to_tensor(feed), *weights).backward()
            trainer.step()
            trainer.clear_grad()
        return [weight.numpy() for weight in weights]
    graphc.enable_static()
    weights = [parameter(start, **settings) for start in starts]
    make(weights).minimize(loss_of(static.data("x", [-1, *feeds[0].shape[1:]], feeds[0].dtype), *weights))
    executor = static.Executor()
    executor.run(static.default_startup_program())
    return [executor.run(feed={"x": feed}, fetch_list=weights) for feed in feeds][-1]


def sgd(w, g, state, t):
    return w - RATE * g


def momentum(w, g, state, t, nesterov=False):
    state["v"] = 0.9 * state.get("v", 0) + g
    return w - RATE * (g + 0.9 * state["v"] if nesterov else state["v"])


def adam(w, g, state, t, beta2=0.999, amsgrad=False):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * g * g
    state["top"] = np.maximum(state.get("top", 0), state["v"]) if amsgrad else state["v"]
    return w - RATE * state["m"] / (1 - 0.9**t) / (np.sqrt(state["top"] / (1 - beta2**t)) + 1e-8)


def adagrad(w, g, state, t):
    state["m"] = state.get("m", 0.5) + g * g
    return w - RATE * g / (np.sqrt(state["m"]) + 1e-6)


def adadelta(w, g, state, t):
    state["g"] = 0.95 * state.get("g", 0) + 0.05 * g * g
    step = g * np.sqrt((state.get("s", 0) + 0.01) / (state["g"] + 0.01))
    state["s"] = 0.95 * state.get("s", 0) + 0.05 * step * step
    return w - RATE * step


def centered_rmsprop(w, g, state, t):
    state["r"], state["g"] = 0.95 * state.get("r", 0) + 0.05 * g * g, 0.95 * state.get("g", 0) + 0.05 * g
    state["v"] = 0.5 * state.get("v", 0) + RATE * g / np.sqrt(state["r"] - state["g"] ** 2 + 1e-6)
    return w - state["v"]


def asgd(w, g, state, t):
    state["all"] = [*state.get("all", []), g]
    return w - RATE * np.mean(state["all"][-2:], axis=0)


def adamax(w, g, state, t):
    state["m"], state["u"] = 0.9 * state.get("m", 0) + 0.1 * g, np.maximum(abs(g), 0.999 * state.get("u", 0) + 0.1)
    return w - RATE / (1 - 0.9**t) * state["m"] / state["u"]


def lamb(w, g, state, t):
    direction = (w - adam(w, g, state, t)) / RATE + 0.01 * w
    return w - RATE * np.linalg.norm(w) / np.linalg.norm(direction) * direction


def nadam(w, g, state, t, beta2=0.999):
    adam(w, g, state, t, beta2)
    now, following = (0.9 * (1 - 0.96 ** (0.004 * step) / 2) for step in (t, t + 1))
    product = state["product"] = state.get("product", 1) * now
    mean = following * state["m"] / (1 - product * following) + (1 - now) * g / (1 - product)
    return w - RATE * mean / (np.sqrt(state["v"] / (1 - beta2**t)) + 1e-8)


def radam(w, g, state, t):
    adam(w, g, state, t)
    length, scale = 1999 - 2 * t * 0.999**t / (1 - 0.999**t), 1
    if length > 5:
        rectifier = (length - 4) * (length - 2) * 1999 / (1995 * 1997 * length)
        scale = np.sqrt(rectifier * (1 - 0.999**t)) / (np.sqrt(state["v"]) + 1e-8)
    return w - RATE * scale * state["m"] / (1 - 0.9**t)


def rprop(w, g, state, t):
    agreement = np.sign(g * state.get("g", 0)).astype(int)
    state["size"] = (state.get("size", RATE) * np.array([1, 1.2, 0.5])[agreement]).clip(0.06, 0.15)
    state["g"] = np.where(agreement < 0, 0, g)
    return w - np.sign(state["g"]) * state["size"]


def shrunk(g, limit):
    return g * min(1, limit / np.linalg.norm(g))


CASES = {
    "l1": (optimizer.SGD, {"weight_decay": L1Decay(0.2)}, lambda w, g, *a: sgd(w, g + 0.2 * np.sign(w), *a)),
    "value": (optimizer.SGD, {"grad_clip": nn.ClipGradByValue(0.3)}, lambda w, g, *a: sgd(w, g.clip(-0.3, 0.3), *a)),
    "norm": (optimizer.SGD, {"grad_clip": nn.ClipGradByNorm(0.7)}, lambda w, g, *a: sgd(w, shrunk(g, 0.7), *a)),
    "momentum": (optimizer.Momentum, {"weight_decay": 0.2}, lambda w, g, *a: momentum(w, g + 0.2 * w, *a)),
    "rescaled": (optimizer.Momentum, {"rescale_grad": 0.5}, lambda w, g, *a: momentum(w, g / 2, *a)),
    "adadelta": (optimizer.Adadelta, {"epsilon": 0.01}, adadelta),
    "nesterov": (optimizer.Momentum, {"use_nesterov": True}, lambda *a: momentum(*a, nesterov=True)),
    "adam": (optimizer.Adam, {}, adam),
    "amsgrad": (optimizer.Adam, {"beta2": 0.5, "amsgrad": True}, lambda *a: adam(*a, beta2=0.5, amsgrad=True)),
    "adamw": (optimizer.AdamW, {"weight_decay": 0.3}, lambda w, *a: adam(w * (1 - RATE * 0.3), *a)),
    "adagrad": (optimizer.Adagrad, {"initial_accumulator_value": 0.5}, adagrad),
    "rmsprop": (optimizer.RMSProp, {"momentum": 0.5, "centered": True}, centered_rmsprop),
    "asgd": (optimizer.ASGD, {"batch_num": 2}, asgd),
    "adamax": (optimizer.Adamax, {"epsilon": 0.1}, adamax),
    "lamb": (optimizer.Lamb, {"epsilon": 1e-8}, lamb),
    "nadam": (optimizer.NAdam, {}, nadam),
    "radam": (optimizer.RAdam, {}, radam),
    "rprop": (optimizer.Rprop, {"learning_rate_range": (0.06, 0.15)}, rprop),
}  # fmt: skip

both_modes = pytest.mark.parametrize("compiled", [False, True])


@both_modes
@pytest.mark.parametrize("name", CASES)
def test_updates_follow_their_formulas_with_dense_and_sparse_gradients(name, compiled):
    kind, options, reference = CASES[name]
    want, state = normal(6, 3, dtype="float64"), {}
    feeds = [np.array(ids) for ids in ([4, 1, 4, 4], [0, 1], [5, 0, 5], *[[0, 1, 2, 3]] * 5)]

    def loss_of(ids, dense, sparse):
        return (F.embedding(ids, dense) ** 2 + F.embedding(ids, sparse, sparse=True) ** 2).sum() / 2

    got = train(lambda ws: kind(RATE, parameters=ws, **options), [want, want], loss_of, feeds, compiled=compiled)
    for t, ids in enumerate(feeds, 1):
        want = reference(want, want * np.bincount(ids, minlength=6)[:, None], state, t)
    assert_close(got[0], want)
    assert_close(got[1], want)


def test_the_momentum_of_nadam_still_rises_once_its_float32_power_has_underflowed():
    weight, state = parameter(np.zeros(1, "float32")), {}
    trainer = optimizer.NAdam(RATE, parameters=[weight])
    for t in range(1, 4000):
        nadam(np.zeros(1), np.ones(1), state, t)
    saved = {"moment1": 1, "moment2": state["v"], "momentum_decay_pow": 0, "beta2_pow": 0.999**t, "mu_product": 0}
    trainer.set_state_dict({f"{weight.name}_{kind}_0": np.float32(item) for kind, item in saved.items()})
    trainer.apply_gradients([(weight, -graphc.ones([1]))])
    want = nadam(np.zeros(1), -np.ones(1), state, t + 1)
    assert_close(weight.numpy(), want)


def embedded(ids, table):
    return (F.embedding(ids, table, sparse=True) ** 2).sum() / 4 + (F.embedding(ids, table, sparse=True) ** 2).sum() / 4


@both_modes
def test_lazy_adam_moves_only_the_rows_of_the_batch(compiled):
    want, moments = normal(6, 3, dtype="float64"), {"m": np.zeros((6, 3)), "v": np.zeros((6, 3))}
    feeds = [np.array(ids, "int64") for ids in ([4, 1, 4], [], [0, 1, 0, 0])]
    options = {"lazy_mode": True, "grad_clip": nn.ClipGradByGlobalNorm(2.0)}
    (got,) = train(
        lambda ws: optimizer.Adam(RATE, parameters=ws, **options), [want], embedded, feeds, compiled=compiled
    )
    for t, ids in enumerate(feeds, 1):
        seen, counts = np.unique(ids, return_counts=True)
        if len(ids):
            state = {key: moment[seen] for key, moment in moments.items()}
            want[seen] = adam(want[seen], shrunk(want[seen] * counts[:, None], 2.0), state, t)
            moments["m"][seen], moments["v"][seen] = state["m"], state["v"]
    assert_close(got, want)


@pytest.mark.parametrize("make", [optimizer.SGD, lambda **options: optimizer.Adam(lazy_mode=True, **options)])
def test_an_eager_sparse_step_allocates_nothing_like_the_table(make):
    table = parameter(np.ones((200_000, 8), "float32"))
    trainer, copy = make(parameters=[table], grad_clip=nn.ClipGradByNorm(1.0)), table.clone()

    def step():
        for _ in range(2):
            embedded(graphc.to_tensor([3, 7, 3]), table).backward()
        trainer.step()
        trainer.clear_grad()

    step()
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000
    assert (table.numpy()[3] < 1).all() and (copy.numpy() == 1).all()


@both_modes
def test_the_options_of_a_group_replace_those_of_its_parameters(compiled):
    def make(weights):
        groups = [{"params": weights[:1]}, {"params": weights[1:], "learning_rate": 3.0, "weight_decay": 2.0}]
        return optimizer.SGD(RATE, groups, weight_decay=100.0)

    start, settings = np.full(2, 4.0), {"learning_rate": 0.5, "regularizer": L1Decay(1.0)}
    got = train(make, [start] * 2, lambda x, a, b: (x * (a + b)).sum(), [np.ones(2)], compiled=compiled, **settings)
    assert_close(got, [start - 0.1 * (1 + 400), start - 0.3 * (1 + 8)])


@both_modes
def test_global_norm_is_joint_and_survives_squares_that_overflow(compiled):
    def make(weights):
        return optimizer.SGD(1.0, weights, grad_clip=nn.ClipGradByGlobalNorm(1.0))

    starts, feed = [np.zeros(1, "float32")] * 2, np.array([1e25], "float32")
    got = train(make, starts, lambda x, a, b: (x * (3 * a + 4 * b)).sum(), [feed], compiled=compiled)
    assert_close(got, [[-0.6], [-0.8]])


@both_modes
def test_multi_precision_keeps_steps_that_float16_would_lose(compiled):
    def make(weights):
        return optimizer.SGD(1e-4, weights, multi_precision=True)

    feeds = [np.ones(1, "float16")] * 20
    (got,) = train(make, [feeds[0]], lambda x, w: (x * w).sum(), feeds, compiled=compiled)
    assert got.dtype == np.float16 and got == np.float16(0.998)


def linear_program(trainer_of):
    graphc.enable_static()
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        weight = parameter(np.zeros(2))
        loss = weight.sum()
    trainer = trainer_of()
    trainer.minimize(loss)  # The guard has ended.
    executor = static.Executor()
    executor.run(startup)
    return trainer, main, lambda program=main: executor.run(program, fetch_list=[weight])[0]


def test_a_changed_rate_leaves_the_program_as_it_is():
    trainer, main, run = linear_program(lambda: optimizer.Momentum(0.1, momentum=0.0))
    assert run().tolist() == [-0.1] * 2
    version = main.version
    trainer.set_lr(1e-12)
    assert run().tolist() == [-0.1 - 1e-12] * 2
    assert main.version == version


def test_a_test_clone_updates_nothing():
    _, main, run = linear_program(lambda: optimizer.AdamW(optimizer.lr.StepDecay(0.1, 1), amsgrad=True))
    clone = main.clone(for_test=True)
    assert "adamw_update" in str(main) and "adamw_update" not in str(clone) and not clone.updates
    assert_close(run(clone), [0, 0])


def fresh_model():
    with unique_name.guard():
        model = nn.Linear(2, 2)
    return model, optimizer.Adam(optimizer.lr.StepDecay(RATE, 2), parameters=model.parameters())


def advance(model, trainer):
    for _ in range(3):
        (model(graphc.ones([1, 2])) ** 2).sum().backward()
        trainer.step()
        trainer.clear_grad()
        trainer._learning_rate.step()
    return model.weight.numpy()


def test_a_state_dict_resumes_bit_for_bit():
    first, second = fresh_model(), fresh_model()
    advance(*first)
    assert {"linear_0.w_0_moment1_0", "linear_0.b_0_beta2_pow_acc_0", "LR_Scheduler"} < set(first[1].state_dict())
    for source, target in zip(first, second, strict=True):
        target.set_state_dict(source.state_dict())
    np.testing.assert_array_equal(advance(*first), advance(*second))


def test_a_state_dict_of_other_parameters_is_refused():
    model, trainer = fresh_model()
    advance(model, trainer)
    other = nn.Linear(2, 2, weight_attr="renamed", bias_attr=False)
    stranger = optimizer.Adam(optimizer.lr.StepDecay(RATE, 2), parameters=other.parameters())
    stranger.set_state_dict(trainer.state_dict())
    with pytest.raises(ValueError, match="unique_name"):
        advance(other, stranger)
    with pytest.raises(graphc.ShapeError, match="moment1"):
        trainer.set_state_dict(trainer.state_dict() | {"linear_0.w_0_moment1_0": np.zeros(7)})


@both_modes
def test_a_subclass_is_written_once(compiled):
    class Counting(optimizer.Optimizer):
        def _update(self, parameter, gradient, rate, options):
            count = self._add_accumulator("count", parameter)
            graphc.assign(count + 1, count)
            graphc.assign(parameter - rate * count * gradient, parameter)

    feeds = [np.ones(1)] * 3
    got = train(lambda ws: Counting(RATE, ws), [np.zeros(1)], lambda x, w: (x * w).sum(), feeds, compiled=compiled)
    assert_close(got, [[-0.6]])


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda ws: optimizer.Adam(beta1=1.0, parameters=ws), ValueError),
        (lambda ws: optimizer.SGD("fast", ws), TypeError),
        (lambda ws: optimizer.SGD(RATE), ValueError),
        (lambda ws: optimizer.SGD(RATE, ws[0]), TypeError),
        (lambda ws: optimizer.SGD(RATE, [{"params": ws}, {"params": ws}]), ValueError),
        (lambda ws: optimizer.SGD(RATE, ws, grad_clip=1.0), TypeError),
        (lambda ws: optimizer.SGD(optimizer.lr.StepDecay(RATE, 1), ws).set_lr(1.0), RuntimeError),
    ],
)
def test_bad_arguments(make, error):
    with pytest.raises(error):
        make([parameter(np.zeros(1))])


class LayerwiseAdamW(optimizer.AdamW):
    """Halves each parameter before its update and adds one after it, at twice the rate."""

    def _append_optimize_op(self, block, param_and_grad):
        weight, _ = param_and_grad = self._update_param_group(param_and_grad)
        assert self._get_accumulator_master(self._moment1_acc_str, weight).shape == [1]
        graphc.assign(weight / 2, weight)
        weight.optimize_attr["learning_rate"] *= 2
        super()._append_optimize_op(block, param_and_grad)
        weight.optimize_attr["learning_rate"] /= 2
        graphc.assign(weight + 1, weight)


class PaddleStyleMomentum(optimizer.Optimizer):
    def _create_accumulators(self, block, parameters):
        for weight in self._update_param_group(parameters):
            self._add_accumulator("velocity", weight)

    def _append_optimize_op(self, block, param_and_grad):
        weight, gradient = pair = self._update_param_group(param_and_grad)
        velocity = self._accumulators["velocity"][weight.name]
        graphc.assign(param_and_grad["momentum"] * velocity + gradient, velocity)
        graphc.assign(weight - self._create_param_lr(pair) * velocity, weight)


@both_modes
@pytest.mark.parametrize(
    ("make", "want"),
    [
        (
            lambda ws: LayerwiseAdamW(RATE, parameters=[{"params": ws, "epsilon": 0, "weight_decay": 0}]),
            (4 / 2 + 0.8) / 2 + 0.8,
        ),
        (lambda ws: PaddleStyleMomentum(RATE, [{"params": ws, "momentum": 0.5, "learning_rate": 2}]), 4 - 0.2 - 0.3),
    ],
)
def test_a_subclass_may_override_the_hooks_of_paddle(make, want, compiled):
    got = train(make, [np.full(1, 4.0)], lambda x, w: (x * w).sum(), [np.ones(1)] * 2, compiled=compiled)
    assert_close(got, [[want]])


def test_the_rate_of_a_program_can_be_fetched():
    trainer, main, _ = linear_program(lambda: optimizer.SGD(0.25))
    assert static.Executor().run(main, fetch_list=[trainer._global_learning_rate(main)])[0] == 0.25


def test_a_program_may_compute_its_rate_and_its_optimizer_resumes(static_mode):
    weight = parameter(np.zeros(1))
    trainer = optimizer.Momentum(static.data("rate", [1]), 1.0)
    trainer.minimize(weight.sum())
    static.Executor().run(static.default_startup_program())
    trainer.set_state_dict({key: np.full(1, 7.0) for key in trainer.state_dict()})
    assert static.Executor().run(feed={"rate": np.float32([0.5])}, fetch_list=[weight])[0] == -4


def test_what_is_changed_by_attribute_takes_effect():
    first, second = parameter(np.ones(1)), parameter(np.ones(1))
    trainer = optimizer.SGD(RATE, [first], weight_decay=0.0)
    trainer._parameter_list.append(second)
    trainer._learning_rate, trainer.regularization._coeff = 0.25, 1.0
    (first + second).backward()
    trainer.step()
    assert first.item() == second.item() == 0.5
