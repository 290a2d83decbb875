"""A pass with `create_graph` that keeps coming back is one op, and nothing but the speed shows it."""

import numpy as np
import pytest
from fuzz.eager import Double, as_one_op_after, eager_policy

import graphc
from graphc import nn
from graphc.eager import higher_order
from graphc.eager.compounds import Compound
from graphc.eager.warming import BUDGET
from graphc.nn import functional as F
from graphc.tracing.composite import Composite
from graphc.tracing.variants import MAX_FOR_ONE_CAUSE
from graphc.transforms.backprop import steps_between


def slope(y, x, **options):
    return graphc.grad(y, x, create_graph=True, **options)[0]


def variable(*shape):
    return graphc.randn(shape, "float64", requires_grad=True)


def is_one_op(y, x):
    return any(isinstance(step.kind, Compound) for step in steps_between([y.value], [x.value]))


scaled_by_positives = Composite(lambda x: x * 2, "test_scaled_by_positives")
scaled_by_positives.vjp(lambda grad, out, x: [grad * x[x > 0].sum()])


def beam(rows=10):
    model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1)).astype("float64")
    x = variable(rows, 1)
    y = slope(slope(slope(model(x), x), x), x)
    y.square().mean().backward()
    return [y, x.grad, *(p.grad for p in model.parameters()[:-1])]


def through_an_activation():
    x, w = variable(4, 3), variable(3, 3)
    hidden = (x @ w).tanh()
    g = slope((hidden @ w).sin(), x)
    seen = []
    hidden.register_hook(seen.append)
    hidden.retain_grads()
    later = slope(g.square(), hidden)
    (g.sum() + later.sum()).backward()
    return [g, later, hidden.grad, x.grad, w.grad, *seen]


def with_a_weight_that_changes_on_the_way():
    x, w = variable(4), variable(4)
    y = (x * w).sin()
    with graphc.no_grad():
        w.add_(graphc.ones_like(w))
    g = slope((y * w).exp(), x)
    return [g, *graphc.grad(g, [x, w])]


def with_equal_ops_on_other_constants():
    x = variable(4)
    g = slope((x * variable(4).detach()).sin() * variable(4).detach(), x)
    return [g, slope(g, x)]


def with_a_tracked_seed_and_a_hooked_source():
    x, seed = variable(4), variable(4)
    x.register_hook(lambda gradient: gradient * gradient)
    g = slope(x.exp().sin(), x, grad_outputs=seed)
    return [g, *graphc.grad(g, [x, seed])]


def with_results_that_are_used_up_apart():
    x, y, unused = variable(4), variable(4), variable(4)
    first, second, nothing = graphc.grad([x.sin().sin(), y.exp()], [x, y, unused], create_graph=True, allow_unused=True)
    assert nothing is None and graphc.grad(first, y, allow_unused=True, retain_graph=True) == [None]
    first.backward()
    second.backward()
    with pytest.raises(ValueError, match="freed"):
        first.backward()
    return [x.grad, y.grad]


def after_the_forward_pass_is_freed():
    """The slope of a rectifier reads its operand, but passes no gradient to it."""
    x, w, v = variable(4, 3), variable(3, 3), variable(3, 1)
    y = F.relu(x @ w) @ v
    g = slope(y, x)
    y.backward()
    g.square().sum().backward()
    return [w.grad, v.grad]


def with_stops():
    x = variable(4)
    y, z = x.sin(), x.cos()
    g = slope(y * z * y.detach(), x, no_grad_vars=[z])
    return [g, slope(g, x)]


def with_a_sparse_table():
    table = nn.Embedding(6, 3, sparse=True).astype("float64")
    g = slope(table(graphc.to_tensor([1, 4, 1])).sin(), table.weight)
    g.square().sum().backward()
    return [g, table.weight.grad]


def through_a_recurrent_layer():
    x = variable(2, 3, 2)
    g = slope(nn.GRU(2, 2).astype("float64")(x)[0].square(), x)
    return [g, *graphc.grad(g.square(), x)]


def with_a_rule_whose_sizes_depend_on_values():
    x = variable(6)
    g = slope(scaled_by_positives(x.sin()), x)
    return [g, slope(g, x)]


def under_vmap():
    x = variable(3)
    g = slope(x.sin().prod() * x, x)
    return [graphc.autograd.jacobian(g, x)[:]]


SCRIPTS = [
    beam,
    through_an_activation,
    with_a_weight_that_changes_on_the_way,
    with_equal_ops_on_other_constants,
    with_a_tracked_seed_and_a_hooked_source,
    with_results_that_are_used_up_apart,
    after_the_forward_pass_is_freed,
    with_stops,
    with_a_sparse_table,
    through_a_recurrent_layer,
    with_a_rule_whose_sizes_depend_on_values,
    under_vmap,
]


def outcome(script, setting, passes):
    with eager_policy(setting), as_one_op_after(passes):
        graphc.seed(0)
        return [(x.numpy(), x.stop_gradient) for _ in range(2) for x in script()]


@pytest.mark.parametrize("setting", ["numpy", pytest.param("native", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("script", SCRIPTS)
def test_one_op_gives_what_the_walk_does(script, setting, monkeypatch):
    want, calls, call = outcome(script, "numpy", 100), [], Compound.__call__
    monkeypatch.setattr(Compound, "__call__", lambda *arguments: calls.append(1) or call(*arguments))
    for (got, is_stopped), (expected, stopped) in zip(outcome(script, setting, 0), want, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-12)
        assert is_stopped == stopped
    assert calls


def test_the_tape_of_a_fourth_derivative_gets_short_and_native():
    x, lengths = variable(5), []
    for _ in range(5 * higher_order.SIGHTINGS):
        y = slope(slope(slope(slope(x.sin().exp(), x), x), x), x)
        lengths.append(len(steps_between([y.value], [x.value])))
    assert lengths[0] > 40 and lengths[-1] == 4
    BUDGET.credit = 1e12
    for _ in range(500):
        y = slope(slope(slope(slope(x.sin().exp(), x), x), x), x)
    s, c = np.sin(x.numpy()), np.cos(x.numpy())
    np.testing.assert_allclose(y.numpy(), np.exp(s) * (c**4 - 6 * s * c**2 - 4 * c**2 + 3 * s**2 + s), atol=1e-12)
    assert BUDGET.kernels


@pytest.mark.parametrize("setting", ["numpy", "native"])
def test_a_setting_that_promises_equal_bits_keeps_the_walk(setting):
    x = variable(4)
    with eager_policy(setting):
        assert not any(is_one_op(slope(x.sin(), x), x) for _ in range(2 * higher_order.SIGHTINGS))


def hooked(x):
    y = x.sin()
    y.register_hook(lambda gradient: gradient * 2)
    return y.sin()


def packed(x):
    with graphc.autograd.saved_tensors_hooks(lambda x: x, lambda x: x):
        return x.sin()


@pytest.mark.parametrize("function", [hooked, packed, lambda x: Double.apply(x).sin(), lambda x: x.tile([9000]).sin()])
def test_the_users_python_and_large_tensors_keep_the_walk(function):
    x = variable(4)
    with as_one_op_after(0):
        assert not is_one_op(slope(function(x), x), x) and is_one_op(slope(x.sin(), x), x)


def test_sizes_that_keep_changing_are_traced_only_so_often():
    with as_one_op_after(0):
        found = [is_one_op(slope(x.sin(), x), x) for x in map(variable, range(2, 30))]
    assert sum(found) == MAX_FOR_ONE_CAUSE
