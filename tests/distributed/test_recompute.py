"""`recompute` and `checkpoints`: the same numbers from less memory, in every mode."""

import copy
import tracemalloc

import numpy as np
import pytest
from harness import normal

import graphc
from graphc import ir, nn, static
from graphc.distributed.fleet.utils import recompute
from graphc.jit import to_static
from graphc.transforms.row_gradient import as_rows


def directly(function, *args, **kwargs):
    return function(*args, **kwargs)


def close(found, wanted):
    for got, want in zip(found, wanted, strict=True):
        assert (got is None) == (want is None)
        if want is not None:
            np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-3, atol=1e-4)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.first = nn.Embedding(9, 4, sparse=True), nn.Linear(4, 4)
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Tanh(), nn.Dropout(0.5), nn.Linear(4, 4))
        self.unused = nn.Linear(4, 4)

    def part(self, x, *, ids):
        y = self.body(x + self.table(ids) + self.first.bias)
        return {"y": y * x, "also": (y, x, y > 0, self.unused(x), "text")}

    def forward(self, x, ids, call):
        found = call(self.part, self.first(x), ids=ids)
        return (call(lambda y: call(self.body, y) ** 2, found["y"]) + found["also"][0] * found["also"][1]).mean()


@pytest.mark.parametrize("wrap", [lambda layer: layer, to_static], ids=["eager", "to_static"])
def test_gradients_statistics_and_random_numbers_stay_the_same(wrap):
    first, results = Net(), []
    for model, call in [(first, directly), (wrap(copy.deepcopy(first)), recompute)]:
        graphc.seed(1)
        x, ids = graphc.to_tensor(normal(6, 4), stop_gradient=False), graphc.to_tensor([1, 2, 1, 4, 5, 6])
        loss, between = model(x, ids, call) + model(x * 2, ids, call), graphc.rand([2])
        loss.backward()
        assert as_rows(model.table.weight.grad)
        (slope,) = graphc.grad(model(x, ids, call), x, create_graph=True)
        second = graphc.grad((slope * slope).sum(), [x, model.body[0].weight])
        gradients = [x.grad, *(p.grad for p in model.parameters())]
        results.append([loss, between, graphc.rand([2]), *second, *gradients, *model.state_dict().values()])
    close(*results)


@pytest.mark.thorough
def test_a_static_program_gives_the_same_gradients(static_mode):
    model, results = Net(), []
    static.Executor().run(static.default_startup_program())
    for call in (directly, recompute):
        with static.program_guard(program := static.Program()):
            x, ids = static.data("x", [-1, 4]), static.data("ids", [-1], "int64")
            x.stop_gradient = False
            loss = model(x, ids, call)
            (slope,) = static.gradients(loss, x)
            fetches = [loss, *(g for _, g in static.append_backward(loss + (slope * slope).sum()))]
        assert ir.parse(program.to_text()).to_text() == program.to_text()
        graphc.seed(1)
        results.append(static.Executor().run(program, {"x": normal(6, 4), "ids": np.arange(6)}, fetches))
    close(*results)


def stages(width=32):
    return [nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(4))) for _ in range(4)]


@pytest.mark.parametrize("wrap", [lambda function: function, to_static], ids=["eager", "to_static"])
@pytest.mark.thorough
def test_the_tape_holds_one_value_for_each_stage(wrap):
    layers, x, held = stages(), graphc.randn([512, 32]), []
    for call in (directly, recompute):

        def forward(x, call=call):
            for layer in layers:
                x = call(layer, x)
            return x.sum()

        forward = wrap(forward)
        forward(x)
        tracemalloc.start()
        loss = forward(x)
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        tracemalloc.stop()
        held.append(round(sum(trace.size for trace in arrays.traces) / x.numpy().nbytes))
        del loss
    assert held[0] >= 16 and held[1] <= 4


@pytest.mark.thorough
def test_a_program_plans_less_memory(static_mode):
    layers, executor, arenas, results = stages(), static.Executor(), {}, {}
    executor.run(static.default_startup_program())
    for hint in ("none", "recompute", "checkpoints"):
        with static.program_guard(program := static.Program()):
            values = [static.data("x", [8192, 32])]
            for layer in layers:
                values.append((recompute if hint == "recompute" else directly)(layer, values[-1]))
            checkpoints = [values[1].name, *values[2:-1]] if hint == "checkpoints" else None
            fetches = [g for _, g in static.append_backward(values[-1].mean(), checkpoints=checkpoints)]
        arenas[hint] = executor.compile(program, None, fetches).memory.arena
        results[hint] = executor.run(program, {"x": normal(8192, 32)}, fetches)
        assert "recomputed" not in str(program.clone(for_test=True)) or hint == "recompute"
    for hint in ("recompute", "checkpoints"):
        close(results[hint], results["none"])
        assert arenas[hint] < 0.65 * arenas["none"], arenas


def test_the_second_call_sees_what_the_first_did():
    weight, count = graphc.to_tensor([2.0], stop_gradient=False), graphc.zeros([1])
    x, seen = graphc.to_tensor([3.0], stop_gradient=False), []
    weight.register_hook(lambda gradient: seen.append(gradient.item()))

    def function(x):
        count.add_(graphc.ones([1]))
        (y := x * weight * count).register_hook(lambda gradient: gradient * 10)
        return y * weight

    y = recompute(function, x, use_reentrant=False)
    weight.set_value(np.array([5], "float32"))
    y.backward()
    assert (x.grad.item(), seen, weight.item(), count.item()) == (40, [66], 5, 1)


def test_options_and_mistakes():
    x, dropout = graphc.ones([64]), nn.Dropout(0.5)
    x.stop_gradient = False
    (y := recompute(dropout, x, preserve_rng_state=False)).backward()
    assert x.grad.tolist() != y.tolist()
    with pytest.raises(TypeError, match="use_reentrant"):
        recompute(dropout, x, use_reentrant="no")
    lengths = iter([2, 3])
    with pytest.raises(ValueError, match="called again"):
        recompute(lambda x: x[: next(lengths)] * 2, x).backward()
    for layer in (nn.Linear(64, 64), nn.Linear(64, 64)):
        x = recompute(lambda x: layer(x), x)  # noqa: B023
    with pytest.raises(ValueError, match="loop's last values"):
        x.backward()
    graphc.enable_static()
    with pytest.raises(NotImplementedError, match="preserve_rng_state"):
        recompute(dropout, static.data("x", [2]), preserve_rng_state=False)
