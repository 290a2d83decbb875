"""The gradient of a loop costs what its steps touch."""

import numpy as np
import pytest
from harness import assert_close, build, check_gradient, normal, run_compiled, run_eagerly
from tuned import checked

import graphc
from graphc import nn, static
from graphc.passes.plan.steps import Control, Copy, Form, Kernel, walk
from graphc.tracing.control_flow import scan


def loop(steps, body, *init):
    def step(i, *carries):
        return [i + 1, *body(i, *carries)]

    return static.nn.while_loop(lambda i, *_: i < steps, step, [graphc.zeros([], "int64"), *init])[-1]


def put(x, i, row):
    x = x.clone()
    x[i] = row
    return x


def advance(h, row):
    return (h * 0.5 + row).tanh()


def blank(x):
    return graphc.zeros(x.shape[1:], x.dtype)


def columns(x, take):
    wide = x.reshape([2, x.shape[0], -1])
    return loop(x.shape[0], lambda i, h: [advance(h, take(wide, i))], wide[:, 0].detach() * 0)


LOOPS = {
    "rows": lambda x: loop(x.shape[0], lambda i, h: [advance(h * x[i - 1], x[i])], blank(x)),
    "slices": lambda x: loop(x.shape[0], lambda i, h: [advance(h, x[i : i + 2].sum(0))], blank(x)),
    "columns": lambda x: columns(x, lambda wide, i: wide[:, i]),
    "selected": lambda x: columns(x, lambda wide, i: wide.index_select(i[None], 1)[:, 0]),
    "written": lambda x: loop(
        x.shape[0], lambda i, h, y: [h := advance(h, x[i]), put(y, i, h)], blank(x), x.detach() * 0
    ),
    "read_back": lambda x: loop(x.shape[0], lambda i, y: [put(y, i, advance(y[i - 1], x[i]))], x.detach() * 0),
    "in_place": lambda x: loop(x.shape[0], lambda i, y: [put(put(y, i, y[i - 1] * y[i]), 0, y[i].sin())], x),
    "nested": lambda x: loop(
        x.shape[0] // 4, lambda i, h: [loop(4, lambda j, h: [advance(h, x[4 * i + j])], h)], blank(x)
    ),
    "branch": lambda x: loop(
        x.shape[0], lambda i, h: [static.nn.cond(i % 2 == 1, lambda: advance(h, x[i]), lambda: h)], blank(x)
    ),
}


def gradient_of(function):
    def gradient(*inputs):
        for x in inputs:
            x.stop_gradient = False
        return graphc.grad(function(*inputs).square().sum(), list(inputs))

    return gradient


def sizes_written_in_loops(plan):
    loops = (step for step in walk(plan.steps) if isinstance(step, Control) and step.form is Form.LOOP)
    for step in (inner for each in loops for inner in walk(each.bodies[0])):
        yield from [nest.points for nest in step.nests] if isinstance(step, Kernel) else []
        yield from [step.target.count] if isinstance(step, Copy) else []


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.thorough
def test_no_step_touches_the_whole_tensor(name):
    x = normal(64, 6, dtype="float64") / 2
    plan = checked(gradient_of(LOOPS[name]), x).plan
    assert x.size not in list(sizes_written_in_loops(plan))
    (got,), (want,) = run_compiled(gradient_of(LOOPS[name]), x), run_eagerly(gradient_of(LOOPS[name]), x)
    assert_close(got, want)


@pytest.mark.parametrize("name", ["in_place", "branch"])
def test_second_derivatives(name):
    check_gradient(LOOPS[name], normal(20, 2, dtype="float64") / 2, order=2)


def test_the_gradient_of_unrolled_rows_is_filled_once():
    def total(x):
        return sum(x[i].sin() for i in range(0, 64, 4))

    plan = checked(gradient_of(total), normal(64, 6)).plan
    assert sum(nest.points == 64 * 6 for step in plan.steps if isinstance(step, Kernel) for nest in step.nests) == 1


def recurrence(x, w, u):
    return loop(x.shape[0], lambda i, h: [(x[i] @ w + graphc.matmul(h, u, transpose_y=True)).tanh()], x[0] @ w)


def unrolled(x, w, u):
    h = x[0] @ w
    for row in x:
        h = (row @ w + graphc.matmul(h, u, transpose_y=True)).tanh()
    return h


@pytest.mark.parametrize("function", [recurrence, unrolled])
def test_a_recurrent_weights_gradient_is_one_product(function):
    arrays = normal(9, 3, 20), normal(20, 24) / 5, normal(24, 24) / 5
    main, _, outputs = build(gradient_of(function), *arrays)
    stage = static.Executor().compile(main, fetch_list=outputs).stages["remove_dead_code"]
    assert stage.count("f32[24,24] = contract(") == 1
    for got, want in zip(
        run_compiled(gradient_of(function), *arrays), run_eagerly(gradient_of(function), *arrays), strict=True
    ):
        assert_close(got, want, 1e-4)


def test_an_lstms_loop_sums_no_weight_gradient():
    def gradients(x):
        layer = nn.LSTM(40, 48)
        return graphc.grad(layer(x)[0].sum(), layer.parameters())

    main, _, outputs = build(gradients, np.zeros((4, 50, 40), "float32"))
    stage = static.Executor().compile(main, fetch_list=outputs).stages["remove_dead_code"]
    inner = [line for line in stage.splitlines() if line.startswith("     ") and " = contract(" in line]
    assert len(inner) == 2, "one product forwards, which is kept, and one backwards"
    assert not any("[192,48]" in line.split("=")[0] or "[48,192]" in line.split("=")[0] for line in inner)


def test_a_scans_kept_products_have_second_derivatives():
    def chain(x, w, u):
        def step(carries, rows):
            first = carries[0] @ w
            return [(first * graphc.matmul(first, u, transpose_y=True) + rows[0]).tanh()], [first]

        (last,), (firsts,) = scan(step, [x[0]], [x])
        return last + firsts.sum(0)

    arrays = [normal(*shape, dtype="float64", seed=k) / 2 for k, shape in enumerate([(4, 2, 3), (3, 3), (3, 3)])]
    check_gradient(chain, *arrays, order=2)
