"""What fusion and memory planning make of typical programs. Each is also checked against the interpreter."""

import numpy as np
import pytest
from harness import assert_close, build, normal
from tuned import checked, lowered

import graphc
from graphc import nn, static
from graphc.graph.sizes import symbol
from graphc.nn import functional as F
from graphc.passes.fusion.memory import assign_slots
from graphc.passes.plan.scalars import Buffer, Role
from graphc.passes.plan.steps import Control, Copy, Form, Kernel, walk
from graphc.runtime.cpu.machine import host_target


def kernels(steps, points=0):
    """Those that do at least so much."""
    found = [step for step in walk(steps) if isinstance(step, Kernel)]
    return [k for k in found if any(not isinstance(n.points, int) or n.points >= points for n in k.nests)]


def with_gradients(function):
    def both(*inputs):
        for x in inputs:
            x.stop_gradient = False
        value = function(*inputs)
        gradient = graphc.grad if graphc.in_dynamic_mode() else static.gradients
        return [value, *gradient([value], list(inputs))]

    return both


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_an_elementwise_chain_over_views_is_one_loop_without_temporaries(unknown):
    def chain(x, y):
        shared = graphc.tanh(x * y.flip(1) + 0.5)
        return shared * graphc.exp(-x * x), shared - 1

    result = checked(chain, normal(70, 33), normal(70, 33, seed=1), unknown=unknown)
    (kernel,) = kernels(result.plan.steps)
    assert len(kernel.nests) == 1 and result.memory.arena.slots == [] and kernel.local == []


@pytest.mark.parametrize("unknown", [(), (0,), (0, 1)])
def test_softmax_keeps_its_rows_in_scratch(unknown):
    result = checked(lambda x: F.softmax(x * 0.125), normal(70, 33), unknown=unknown)
    assert len(kernels(result.plan.steps)) == 1 and result.memory.arena.slots == []


def test_layer_norm_and_its_gradient_are_one_pass_over_the_rows():
    function = with_gradients(lambda x, scale, shift: graphc.tanh(F.layer_norm(x, [90], scale, shift)).mean())
    result = checked(function, normal(500, 90), normal(90), normal(90, seed=1))
    assert len(kernels(result.plan.steps, 500 * 90)) == 1
    assert sum(result.memory.arena.slots) < 500 * 90


def test_an_outer_product_is_never_stored():
    result = checked(with_gradients(lambda x, y: graphc.tanh(graphc.outer(x, y)).mean()), normal(300), normal(310))
    (kernel,) = kernels(result.plan.steps, 300 * 310)
    assert len(kernel.nests) == 1 and sum(result.memory.arena.slots) < 300 * 310


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_attention_has_no_full_score_matrix(unknown):
    def attention(q, k, v):
        return F.softmax(graphc.matmul(q, k, transpose_y=True) * 0.25) @ v

    result = checked(attention, *(normal(3, 8, 37, 16, seed=k) for k in range(3)), unknown=unknown)
    (kernel,) = [k for k in kernels(result.plan.steps) if any(nest.matmul for nest in k.nests)]
    assert sum(bool(nest.matmul) for nest in kernel.nests) == 2 and len(kernel.local) >= 4


def test_long_attention_takes_its_scores_in_bands():
    function = lambda q, k, v: F.softmax(graphc.matmul(q, k, transpose_y=True) * 0.25) @ v  # noqa: E731
    result = checked(function, *(normal(2, 640, 32, seed=k) for k in range(3)))
    assert sum(result.memory.arena.slots) < 640 * 640


def test_rows_that_become_coarser_still_keep_sums_whole():
    def attention(x):
        return (F.softmax(graphc.matmul(x, x, transpose_y=True)) ** 2).sum()

    checked(with_gradients(attention), normal(5, 17, 48) * 0.3, unknown=(0, 1))


@pytest.mark.parametrize("shape", [(64, 48), (67, 45), (8, 300)])
def test_a_transposition_turns_squares_and_their_edges(shape):
    checked(lambda x: x.transpose([0, 2, 1]) + 1, normal(3, *shape))


def test_convolutions_carry_their_epilogues_and_store_no_patches():
    def block(x, w, b):
        return F.relu(F.conv2d(F.relu(F.conv2d(x, w, b, padding=1)), w, b, padding=1) + x)

    x = normal(2, 16, 46, 45)
    result = checked(block, x, normal(16, 16, 3, 3) * 0.1, normal(16))
    nests = [nest for kernel in kernels(result.plan.steps) for nest in kernel.nests if nest.points >= x.size]
    assert [bool(nest.matmul) for nest in nests] == [False, True, True]  # The first pads the feed.
    assert sum(result.memory.arena.slots) < 2.5 * x.nbytes


def test_adam_updates_weights_in_the_gradient_product_and_in_place():
    graphc.enable_static()
    net = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 10))
    loss = F.cross_entropy(net(static.data("x", [-1, 40])), static.data("y", [-1], "int64"))
    graphc.optimizer.Adam().minimize(loss)
    steps = lowered(static.default_main_program(), [loss]).plan.steps
    products = [nest for kernel in kernels(steps) for nest in kernel.nests if nest.matmul]
    assert sorted(sum(buffer.root.role is Role.STATE for buffer in nest.writes) for nest in products) == [0, 0, 0, 3, 3]
    assert not any(isinstance(step, Copy) for step in steps)


@pytest.mark.parametrize("optimizer", [graphc.optimizer.SGD, lambda rate: graphc.optimizer.Adam(rate, lazy_mode=True)])
def test_a_sparse_step_does_nothing_of_the_size_of_its_table(optimizer):
    graphc.enable_static()
    loss = graphc.tanh(nn.Embedding(2_000_000, 16, sparse=True)(static.data("ids", [64, 4], "int64"))).mean()
    optimizer(0.1).minimize(loss)
    result = lowered(static.default_main_program(), [loss])
    assert not kernels(result.plan.steps, 100_000) and sum(result.memory.arena.slots) < 200_000
    assert all(step.target.count < 100_000 for step in result.plan.steps if isinstance(step, Copy))


def test_fixed_weights_are_packed_once_and_again_after_they_change():
    graphc.enable_static()
    layer, x = nn.Linear(40, 50, bias_attr=False), normal(9, 40)
    y = layer(static.data("x", [9, 40]))
    prepare, product = lowered(static.default_main_program(), [y]).plan.steps
    assert isinstance(prepare, Control) and prepare.form is Form.PREPARE and product.nests[0].matmul
    executor = static.Executor()
    executor.run(static.default_startup_program())
    for seed in range(2):
        weight = normal(40, 50, seed=seed)
        static.global_scope().find_var(layer.weight.name).get_tensor().set(weight)
        for _ in range(2):
            assert_close(executor.run(feed={"x": x}, fetch_list=[y])[0], x @ weight)


def test_a_loop_packs_outside_and_updates_its_carries_in_place():
    def recurrence(h, w):
        start = graphc.zeros([], "int64")
        return static.nn.while_loop(lambda i, h, s: i < 5, lambda i, h, s: [i + 1, h * 0.5, s + h @ w], [start, h, h])[
            2
        ]

    result = checked(recurrence, normal(7, 21), normal(21, 21))
    (loop,) = [step for step in result.plan.steps if isinstance(step, Control) and step.form is Form.LOOP]
    assert not any(nest.feeds_matmul for kernel in kernels(loop.bodies[0]) for nest in kernel.nests)
    assert sum(isinstance(step, Copy) for step in loop.bodies[0]) <= 1


def test_a_scatter_is_not_hoisted_past_a_reader_of_its_operand():
    def function(ids):
        base, ones = graphc.arange(200.0).reshape([100, 2]).exp().log(), graphc.ones([3, 2])
        return graphc.scatter_nd_add(base, ids, ones), graphc.scatter_nd_add(base, graphc.zeros([3, 1], "int64"), ones)

    checked(function, np.ones((3, 1), "int64"))


def test_a_slot_that_is_used_again_and_again_keeps_a_short_size():
    n, m = symbol("n"), symbol("m")
    layout = assign_slots(
        {Buffer(graphc.float32, (n, m)[k % 2]): (k, k) for k in range(2000)}, lambda b: b.bytes, host_target().tuning
    )
    assert len(layout.slots) == 1 and len(str(layout.slots[0])) < 100


def test_repeated_layers_compile_once():
    def stack(x, w):
        for _ in range(12):
            x = F.layer_norm(F.gelu(x @ w), [32])
        return x

    functions = checked(stack, normal(20, 32), normal(32, 32)).generated.functions
    assert len(functions) >= 24 and len(set(functions.values())) <= 4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_every_tile_width_and_leftover_height(dtype):
    w = normal(150, 150, dtype=dtype)
    program, _, outputs = build(lambda x, w: [x @ w[:, :n] for n in (5, 12, 21, 32, 150)], w, w, unknown=[0])
    for rows in [*range(10), 131]:
        x = normal(rows, 150, dtype=dtype)
        for got in static.Executor().run(program, {"x0": x, "x1": w}, outputs):
            assert_close(got, x @ w[:, : got.shape[1]], 2e-4 if dtype == "float32" else None)
