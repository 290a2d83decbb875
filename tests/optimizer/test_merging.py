import numpy as np
import pytest
from graphc.incubate.optimizer import GradientMergeOptimizer
from harness import assert_close, normal

import graphc
from graphc import nn, static
from graphc.distributed import fleet

X = normal(12, 3)


def weights(wrap, batch, checkpoint=None):
    """After each run over the rows of X."""
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), graphc.utils.unique_name.guard(), static.scope_guard(static.Scope()):
        layer = nn.Linear(3, 1, weight_attr=nn.initializer.Constant(0.5))
        loss = (layer(static.data("x", [-1, 3])) - 1).square().mean()
        wrap(graphc.optimizer.Adam(0.1, grad_clip=nn.ClipGradByGlobalNorm(1.0))).minimize(loss)
        found = []
        static.Executor().run(startup)
        for rows in X.reshape(-1, batch, 3):
            static.Executor().run(main, {"x": rows})
            found.append(layer.weight.numpy())
            if checkpoint:
                static.save(main, checkpoint)
                static.Executor().run(startup)
                static.load(main, checkpoint)
        assert not main.clone(for_test=True).updates
        return found


def by_strategy(optimizer, amp=False):
    strategy = fleet.DistributedStrategy()
    strategy.gradient_merge, strategy.gradient_merge_configs, strategy.amp = True, {"k_steps": 3}, amp
    strategy.amp_configs = {"custom_black_list": ["linear", "matmul"], "init_loss_scaling": 8.0}
    return fleet.Fleet().distributed_optimizer(optimizer, strategy)


@pytest.mark.parametrize("wrap", [lambda o: GradientMergeOptimizer(o, 3), by_strategy, lambda o: by_strategy(o, True)])
def test_three_runs_make_the_step_of_one_large_batch(static_mode, wrap, tmp_path):
    first, second = weights(lambda optimizer: optimizer, 6)
    start = np.full_like(first, 0.5)
    for got, want in zip(weights(wrap, 2, tmp_path / "run"), [start, start, first, first, first, second], strict=True):
        assert_close(got, want)


def test_it_can_sum(static_mode):
    x, w = static.data("x", []), static.create_parameter([], "float32", default_initializer=nn.initializer.Constant())
    GradientMergeOptimizer(graphc.optimizer.SGD(1), 2, avg=False).minimize(x * w)
    static.Executor().run(static.default_startup_program())
    assert [static.Executor().run(feed={"x": np.float32(k)}, fetch_list=[w])[0] for k in (1, 2, 4, 8)] == [
        0,
        -3,
        -3,
        -15,
    ]


def test_eager_mode_is_refused():
    with pytest.raises(NotImplementedError, match="for Programs"):
        GradientMergeOptimizer(graphc.optimizer.SGD(1, nn.Linear(1, 1).parameters())).step()
