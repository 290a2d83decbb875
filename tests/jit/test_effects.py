"""What a compiled function writes is there afterwards, with its gradients and its aliases."""

import collections
import contextlib
import types

import numpy as np
import pytest
from observing import same_as_eager, tensor, with_gradient

import graphc
from graphc import nn
from graphc.autograd import PyLayer

COUNT = 0


@same_as_eager(traces=2)
def test_attributes_containers_globals_and_cells(compile):
    global COUNT
    total, COUNT = 0.0, 0
    state = types.SimpleNamespace(log=[], latest=collections.deque(maxlen=2), seen=set(), steps=0)

    class Counter:
        calls = 0

    @compile
    def function(x, cache):
        global COUNT
        nonlocal total
        COUNT += 1
        Counter.calls += 2
        total += 0.5
        state.steps, cache["sum"] = state.steps + 1, cache["sum"] + x
        state.log.append(f"step {state.steps}: {x.sum().item():.1f}")
        state.latest.append(x * COUNT)
        del cache["stale"]
        cache["stale"] = cache.setdefault("nested", {"x": [x]})
        return cache

    cache = {"stale": None, "sum": tensor(0), "nested": {}}
    cache["stale"] = cache.pop("stale") or cache["nested"]
    for step in range(4):
        assert function(tensor(step), cache) is cache and cache["stale"] is cache["nested"]
        yield cache, state.log, list(state.latest), state.steps, total, COUNT, Counter.calls


@same_as_eager
def test_a_list_that_is_read_after_a_write(compile):
    history = []

    @compile
    def function(x):
        history.append(x * 2)
        if len(history) > 2:
            history.pop(0)
        return graphc.stack(history).sum(0)

    for step in range(4):
        yield function(tensor(step)), history


@same_as_eager
def test_results_share_what_they_would_eagerly(compile):
    kept = {}

    @compile
    def function(x):
        kept["y"] = y = x * 2
        return x, x[1:], y.reshape([-1, 1]), y, y[::-1].detach()

    for length in (3, 4, 5):
        same, part, column, y, mirror = function(x := graphc.arange(length, dtype="float32"))
        assert same is x and y is kept["y"]
        part.zero_(), column[0].fill_(7)
        yield x, y, mirror


@same_as_eager
def test_writes_through_views_and_their_gradients(compile):
    @compile
    def function(x):
        y = graphc.outer(x, x)
        row, flat, copy = y[0], y.reshape([-1]), y[:, 1:].reshape([-1])
        y.T[1].add_(x), flat[4:6].scale_(3), copy.zero_(), y.diagonal().multiply_(x)
        y[(x > 0).sum() - 1].unsqueeze_(0)[0, 0] = x.sum()
        y.unbind(1)[2].detach().fill_(5)
        with graphc.no_grad():
            row[1] = 2
        return y * row + copy.sum()

    yield with_gradient(function, 1, 2, -3)
    yield with_gradient(function, 1, 2, 3)


@same_as_eager
def test_a_write_to_an_argument_gives_it_a_history(compile):
    weight, function = tensor(2, 3, grad=True), compile(lambda y: y[1:].multiply_(weight).sum())
    x = tensor(1, 2, 3, grad=True)
    for whole in (graphc.concat([x, x]) * 1, graphc.ones([6])):
        (function(whole[::2]) + whole.square().sum()).backward()
        yield whole, x.grad, weight.grad


@same_as_eager
def test_data_and_gradients_of_parameters(compile):
    layer = nn.Linear(2, 1)

    @compile
    def descend(rate):
        layer.weight.data = layer.weight.data - rate * layer.weight.grad
        layer.bias.data.subtract_(rate * layer.bias.grad)
        layer.weight.clear_grad()
        layer.bias.grad = None
        return layer.weight.sum()

    for rate in (0.1, 0.2, 0.3):
        layer(tensor(1, 2)).square().sum().backward()
        yield descend(rate), layer, layer.weight.grad, layer.bias.grad


@same_as_eager
def test_stop_gradient_counts_as_it_was_at_each_use(compile):
    weight = tensor(2, grad=True)

    @compile
    def function(x):
        x.stop_gradient = False
        y = x * weight
        weight.stop_gradient = True
        z = y * weight
        y.stop_gradient = True
        return z + y * x

    x = tensor(3)
    function(x).backward()
    assert (x.grad.item(), weight.grad.item()) == (10, 6)
    yield x, weight


@same_as_eager
def test_gradients_that_are_taken_inside(compile):
    layer = nn.Linear(2, 1)

    @compile
    def function(x):
        first = x[:, :2]
        first.stop_gradient = False
        y = layer(first).tanh()
        return graphc.grad(y, first, create_graph=True)[0].square().sum(), graphc.grad(y, layer.weight, None, True)

    found = function(graphc.rand([4, 3]))
    found[0].backward()
    yield found, layer.weight.grad


@same_as_eager(falls_back="history from before the call")
def test_a_gradient_that_would_leave_the_call(compile):
    weight = tensor(2, grad=True)
    yield compile(lambda h: graphc.grad(h * weight, weight))(weight * 3)


@same_as_eager
def test_outputs_are_differentiated_one_after_another(compile):
    layer, x = nn.Linear(1, 1), tensor(1, grad=True)
    function = compile(lambda a, b: (layer(a).square(), b.exp()))
    first, second = function(x * 2, x * 3)
    first.backward(), second.backward()
    yield x.grad, layer.weight.grad
    with pytest.raises(ValueError, match="freed"):
        first.backward()


@pytest.mark.parametrize("falls_back", [False, True])
def test_minimize_takes_its_own_gradient(falls_back):
    layers = [nn.Linear(2, 1, nn.initializer.Constant(1.0)) for _ in range(2)]
    rates = [graphc.optimizer.lr.ExponentialDecay(0.1, 0.5) for _ in layers]
    optimizers = [
        graphc.optimizer.Adam(rate, parameters=layer.parameters()) for rate, layer in zip(rates, layers, strict=True)
    ]

    @graphc.jit.to_static(full_graph=not falls_back)
    def step(x):
        loss = layers[0](x).square().sum()
        optimizers[0].minimize(loss)
        optimizers[0].clear_grad()
        rates[0].step()
        return loss.numpy() if falls_back else loss

    with pytest.warns(UserWarning, match="eagerly") if falls_back else contextlib.nullcontext():
        for x in graphc.rand([4, 2]):
            step(x)
            layers[1](x).square().sum().backward()
            optimizers[1].step(), optimizers[1].clear_grad(), rates[1].step()
    np.testing.assert_allclose(*(layer.weight.numpy() for layer in layers), rtol=1e-5)


@same_as_eager(falls_back="backward works on eager tensors")
def test_a_whole_eager_step(compile):
    layer = nn.Linear(2, 1)
    optimizer = graphc.optimizer.SGD(0.1, layer.parameters())

    @compile
    def step(x):
        (loss := layer(x).square().sum()).backward()
        optimizer.minimize(loss)
        optimizer.clear_grad()

    for _ in range(2):
        yield step(tensor(1, 2)), layer


@same_as_eager
def test_a_derivative_of_the_users_own(compile):
    settings = {"slope": 2}

    class Scaled(PyLayer):
        @staticmethod
        def forward(ctx, x, power):
            ctx.save_for_backward(x)
            ctx.power = power
            return x**power if x.sum() > 0 else x

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensor()[0] * settings["slope"] * ctx.power

    function = compile(lambda x: Scaled.apply(x, 2))
    yield with_gradient(function, 1, 2), with_gradient(function, -1, -2)
    settings["slope"] = 5
    yield with_gradient(function, 1, 2)


@same_as_eager(falls_back="creates a parameter")
def test_a_layer_that_is_built_by_its_first_call(compile):
    class Lazy(nn.Layer):
        def forward(self, x):
            if not hasattr(self, "inner"):
                self.inner = nn.Linear(x.shape[-1], 1)
            return self.inner(x)

    model = compile(Lazy())
    yield model(tensor(1, 2)), model(tensor(3, 4))


@same_as_eager
def test_an_error_is_eager_modes_own_and_comes_after_the_earlier_effects(compile):
    log = []

    @compile
    def function(x, index):
        log.append(x * 2)
        print("before")
        if x.sum() > 9:
            raise OverflowError(f"{x.sum().item()} is too large")
        assert x[index] > 0, "not positive"
        return x[index]

    for elements, index in [((1, 2), 1), ((8, 9), 0), ((1, -2), 1), ((1, 2), 5)]:
        try:
            yield function(tensor(*elements), graphc.to_tensor(index)), log
        except (OverflowError, AssertionError, IndexError) as error:
            yield type(error), str(error).partition("\n")[0], log


@same_as_eager
def test_transforms_and_sparse_tensors(compile):
    layer, scale = nn.Linear(2, 1), [2.0]
    batched = graphc.vmap(lambda row: row * scale[0] if row.sum() > 0 else layer(row).tile([2]))

    @compile
    def function(x, matrix):
        value, slope = graphc.autograd.jvp(batched, x)
        return graphc.sparse.matmul(matrix, value + slope) + graphc.distributed.fleet.utils.recompute(layer, x)

    x = graphc.to_tensor([[1.0, 2.0], [-3.0, 1.0]])
    if compile(abs) is abs:  # Eagerly, Python cannot branch on a batch.
        batched = lambda x: graphc.stack([row * scale[0] if row.sum() > 0 else layer(row).tile([2]) for row in x])  # noqa: E731
    for scale[0] in (2.0, 3.0):
        yield function(x, (graphc.eye(2) * scale[0]).to_sparse_coo(2))


@pytest.mark.parametrize("compile", [lambda function: function, graphc.jit.to_static])
@pytest.mark.parametrize("create_graph", [False, True])
def test_stop_gradient_may_change_before_the_backward_pass(compile, create_graph):
    used, frozen = tensor(2, grad=True), tensor(3)
    y = compile(lambda: used * frozen)()
    used.stop_gradient, frozen.stop_gradient = True, False
    found = graphc.grad(y, [used, frozen], create_graph=create_graph, retain_graph=True, allow_unused=True)
    y.backward()
    assert found[0].item() == used.grad.item() == 3 and found[1] is frozen.grad is None


@same_as_eager(traces=1)
def test_a_view_sees_a_write_in_a_branch(compile):
    @compile
    def function(x):
        whole = x * 1
        view = whole.detach()
        if x.sum() > 0:
            whole[0] = 7
        else:
            x = x * view
        return x + view

    yield with_gradient(function, 1, 2), with_gradient(function, -1, -2)
