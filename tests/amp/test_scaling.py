"""Loss scaling, in eager mode and in Programs."""

import numpy as np
import pytest

import graphc
from graphc import amp, nn, static
from graphc.amp import static as static_amp
from graphc.distributed import fleet

SETTINGS = {"init_loss_scaling": 8.0, "incr_every_n_steps": 2, "decr_every_n_nan_or_inf": 1, "decr_ratio": 0.25}
# With the scale of its step, the third input's gradient overflows float16.
INPUTS, SCALES = [1.0, 2.0, 5000.0, np.nan, 3.0, 1.0], [8, 16, 4, 1, 1, 2]


def model_and_optimizer():
    layer = nn.Linear(1, 1, nn.initializer.Constant(1), False)
    return layer, graphc.optimizer.Momentum(0.125, 0.5, layer.parameters())


def expected_weights():
    weight, velocity, weights = 1.0, 0.0, []
    for x in INPUTS:
        if x < 5000:
            velocity = 0.5 * velocity + x
            weight -= 0.125 * velocity
        weights.append(weight)
    return weights


@pytest.mark.parametrize("way", ["step", "unscale first", "minimize"])
def test_eager_steps_are_unscaled_or_skipped_and_resume(way):
    (layer, optimizer), scaler, weights, scales = model_and_optimizer(), amp.GradScaler(**SETTINGS), [], []
    for x in INPUTS:
        with amp.auto_cast():
            scaled = scaler.scale(layer(graphc.full([1, 1], x)).sum())
        scaled.backward()
        if way == "unscale first":
            scaler.unscale_(optimizer)
            assert float(layer.weight.grad) == x or not x < 5000
        if way == "minimize":
            scaler.minimize(optimizer, scaled)
        else:
            scaler.step(optimizer)
            with pytest.raises(RuntimeError, match=r"step\(\) has been called"):
                scaler.step(optimizer)
            scaler.update()
        optimizer.clear_grad()
        state, scaler = scaler.state_dict(), amp.GradScaler()
        scaler.load_state_dict(state)
        weights.append(float(layer.weight))
        scales.append(state["scale"].item())
    assert (weights, scales) == (expected_weights(), SCALES)


def by_scaler(layer, optimizer, x):
    scaler = amp.GradScaler(**SETTINGS)
    with amp.auto_cast():
        loss = layer(x).sum()
    scaler.minimize(optimizer, scaler.scale(loss))
    return loss, scaler._scale


def with_master_weights(layer, optimizer, x):
    return by_scaler(*amp.decorate(layer, optimizer, "O2"), x)


def by_decorating(layer, optimizer, x):
    with static_amp.fp16_guard():
        loss = layer(x).sum()
    optimizer = static_amp.decorate(optimizer, use_pure_fp16=True, **SETTINGS)
    optimizer.minimize(loss)
    return loss, optimizer.get_loss_scaling()


def by_strategy(layer, optimizer, x):
    strategy, loss = fleet.DistributedStrategy(), layer(x).sum()
    strategy.amp, strategy.amp_configs = True, SETTINGS
    optimizer = fleet.Fleet().distributed_optimizer(optimizer, strategy)
    optimizer.minimize(loss)
    return loss, optimizer.get_loss_scaling()


@pytest.mark.parametrize("build", [by_scaler, with_master_weights, by_decorating, by_strategy])
def test_a_program_takes_the_same_steps(build):
    graphc.enable_static()
    layer, optimizer = model_and_optimizer()
    loss, scale = build(layer, optimizer, static.data("x", [-1, 1]))
    run, weights, scales = static.Executor().run, [], []
    run(static.default_startup_program())
    for x in INPUTS:
        run(feed={"x": np.float32([[x]])}, fetch_list=[loss])
        weights.append(layer.weight.numpy().item())
        scales.append(scale.numpy().item())
    assert (weights, scales) == (expected_weights(), SCALES)
    assert not static.default_main_program().clone(for_test=True).updates


@pytest.mark.parametrize(
    "options", [{"use_pure_fp16": True}, {"amp_lists": static_amp.CustomOpLists(None, None, ["x"])}]
)
def test_ops_outside_the_guard_or_on_a_black_variable_stay_float32(options):
    graphc.enable_static()
    layer, optimizer = model_and_optimizer()
    static_amp.decorate(optimizer, **options).minimize(layer(static.data("x", [-1, 1])).sum())
    assert "f16" not in static.default_main_program().to_text()


def test_a_convolution_is_cast_in_the_test_program_on_request():
    graphc.enable_static()
    loss = nn.Conv2D(1, 1, 1, weight_attr=nn.initializer.Constant(1))(static.data("x", [-1, 1, 1, 1])).sum()
    plain, cast = (static.default_main_program().clone(for_test=True) for _ in range(2))
    optimizer, run = static_amp.decorate(graphc.optimizer.SGD(0.1), dtype="bfloat16"), static.Executor().run
    optimizer.minimize(loss)
    run(static.default_startup_program())
    optimizer.amp_init(graphc.CPUPlace(), test_program=cast, use_fp16_test=True)
    feed = {"x": np.full((1, 1, 1, 1), 257, np.float32)}
    assert [run(program, feed, [loss])[0] for program in (plain, cast, None)] == [257, 256, 256]
