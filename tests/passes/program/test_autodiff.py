import inspect

import numpy as np
import pytest
from programs import ROWS, close, differentiable, for_test, kinds, run, start, stored, swapping, weight

import graphc
from graphc import ir, nn, passes, static
from graphc.graph import primitives as prim
from graphc.graph.liveness import live_ops
from graphc.nn import functional as F
from graphc.optimizer import SGD
from graphc.passes.program.autodiff import autodiff
from graphc.runtime import stages
from graphc.transforms.derivatives import VJP

pytestmark = pytest.mark.usefixtures("static_mode")
POINT = np.float32([1, 2])


def test_a_step_prints_as_the_model_one_gradient_and_the_updates():
    loss = nn.Linear(2, 3)(static.data("x", [-1, 2])).tanh().mean()
    SGD(0.1).minimize(loss)
    shown = [kind for kind in kinds(static.default_main_program()) if kind not in ("data", "state", "cast")]
    assert shown == ["matmul", "add", "tanh", "mean", "gradient", "sgd_update", "sgd_update"]


def test_the_stage_has_no_dead_op_and_each_has_its_forward_ops_line():
    x, line = differentiable("x", [2]), inspect.currentframe().f_lineno
    hidden = x.sin() * weight("w", [1, 2])
    loss = F.gelu(hidden).sum()
    (slope,) = static.gradients(loss, x)
    program = static.default_main_program().clone()
    program.block.results = [program.find(slope.value)]
    ops = (result := autodiff(program)).block.ops
    assert ops == live_ops(result.block, result.block.results)
    assert {op.location.line - line for op in ops if op.kind.name == "cos"} == {1}
    assert {op.location.line - line for op in ops if op.kind.name == "exp"} == {2}
    stage = ir.parse(static.Executor().compile(fetch_list=[slope]).stages["autodiff"])
    assert kinds(stage) == kinds(result) and "gradient" not in kinds(stage)


def test_a_run_needs_only_the_feeds_and_variables_that_the_gradient_does(monkeypatch):
    x = differentiable("x", [2])
    (slope,) = static.gradients((x * x + static.data("unused", [2]) + weight("never_set", [1, 2])).sum(), x)
    close(run({"x": POINT}, [slope])[0], 2 * POINT)
    monkeypatch.setattr(stages, "lower_source", None)  # The cache knows it too.
    close(run({"x": POINT}, [slope], static.default_main_program().clone())[0], 2 * POINT)


def test_later_changes_of_stop_gradient_leave_an_earlier_gradient_alone():
    x = differentiable("x", [2])
    square = x * x
    y = (square * x).sum()
    (whole,) = static.gradients(y, x)
    square.stop_gradient = True
    (partial,) = static.gradients(y, x)
    square.stop_gradient = False
    (again,) = static.gradients(y, x)
    x.stop_gradient = True
    close(run({"x": POINT}, [whole, partial, again]), [3 * POINT**2, POINT**2, 3 * POINT**2])


def test_a_use_while_stopped_stays_stopped():
    x, w = static.data("x", [2]), weight("w", [3, 4])
    early = x * w
    x.stop_gradient = False
    with pytest.warns(UserWarning, match="'x' had stop_gradient=True when it was used"):
        assert static.gradients(early, x) == [None]
    (slope,) = static.gradients(early + x * x, x)
    start()
    close(run({"x": POINT}, [slope])[0], 2 * POINT)


@pytest.mark.parametrize("in_branch", [False, True])
@pytest.mark.parametrize("frozen_first", [False, True])
def test_a_parameter_trains_through_the_uses_at_which_it_was_not_frozen(frozen_first, in_branch):
    w = weight("w", [1, 1])

    def loss():
        w.stop_gradient = frozen_first
        first = w * 2
        w.stop_gradient = not frozen_first
        second = w * 3
        w.stop_gradient = False
        return (first + second).sum()

    total = static.nn.cond(graphc.full([], True), loss, lambda: w.sum()) if in_branch else loss()
    program = ir.parse(static.default_main_program().to_text())
    SGD(1).minimize(program.var(total.name))
    start()
    run({}, program=program)
    close(stored("w"), [-2, -2] if frozen_first else [-1, -1])


def test_no_forward_op_is_copied_into_a_block():
    x = differentiable("x", [2])
    trunk = x.sin()

    def body(step, total):
        inner = static.nn.cond(step > 0, lambda: static.gradients((trunk * trunk).sum(), x)[0], lambda: x * 0)
        return [step + 1, total + inner]

    _, total = static.nn.while_loop(lambda step, _: step < 3, body, [graphc.zeros([], "int64"), graphc.zeros([2])])
    close(run({"x": POINT}, [total])[0], 2 * np.sin(2 * POINT))
    assert kinds(ir.parse(static.Executor().compile(fetch_list=[total]).stages["autodiff"])).count("sin") == 1


def test_two_handles_of_one_value_are_one_source_in_a_block():
    x = differentiable("x", [2])
    twin = static.default_main_program().var("x")
    slope = static.nn.cond(x.sum() > 0, lambda: static.gradients(x * twin, x)[0], lambda: x)
    close(run({"x": POINT}, [slope])[0], 2 * POINT)


def test_a_loop_trains_with_the_weights_of_its_last_step():
    w = weight("w", [4.0])

    def body(step):
        for _ in range(2):
            SGD(0.25).minimize((w * w).sum())
        return [step + 1]

    static.nn.while_loop(lambda step: step < 2, body, [graphc.zeros([], "int64")])
    start()
    run({})
    close(stored("w"), [0.25])


def test_a_sparse_gradient_stays_rows_in_a_branch():
    rows = nn.Embedding(1000, 2, sparse=True, weight_attr="table")(static.data("ids", [-1], "int64"))
    static.nn.cond(rows.sum() < 1e9, lambda: SGD(1).minimize(rows.sum()) and None)
    assert "row_update" in kinds(static.default_main_program())
    start()
    before = stored("table")
    run({"ids": np.int64([3, 3, 7])})
    close((before - stored("table"))[[3, 7, 8], 0], [2, 1, 0])


def test_a_pass_may_remove_a_gradient_but_not_make_rows_dense():
    ids = static.data("ids", [2], "int64")
    loss = nn.Embedding(4, 2, sparse=True, weight_attr="table")(ids).sin().sum()
    SGD(1).minimize(loss)
    start()
    program, before = static.default_main_program(), stored("table")
    run({"ids": np.int64([1, 2])}, program=swapping("sin", lambda x: x.detach())(program))
    close(stored("table"), before)
    with pytest.raises(ValueError, match="a pass has made it dense"):
        run({"ids": np.int64([1, 2])}, program=swapping("sin", lambda x: x * program.var("table").sum())(program))


def test_an_op_without_a_derivative_is_reported_when_the_gradient_is_asked_for(monkeypatch):
    monkeypatch.delitem(VJP, prim.sin)
    x = differentiable("x", [2])
    (grown,) = static.nn.while_loop(lambda v: v.sum() < 9, lambda v: [v.sin() + v + 1], [x])
    with pytest.raises(NotImplementedError, match=r"(?s)sin has no derivative.*test_autodiff\.py"):
        static.gradients(grown, x)


def test_any_value_has_a_gradient_by_name_after_a_backward_pass():
    x = differentiable("x", [2])
    hidden = x * weight("w", [3, -4])
    SGD(0).minimize((hidden * hidden).sum())
    start()
    close(run({"x": POINT}, [static.default_main_program().var("x@GRAD"), f"{hidden.name}@GRAD"]), [[18, 64], [6, -16]])
    with pytest.raises(ValueError, match="'x@GRAD' is not a value"):
        run({"x": POINT}, ["x@GRAD"], for_test())


def test_minimize_refuses_a_loss_without_parameters_and_leaves_nothing_behind():
    loss = (static.data("x", [2]) * weight("w", [1, 2]).detach()).sum()
    before = str(static.default_main_program())
    with pytest.raises(ValueError, match=r"(?s)no trainable parameter reaches the loss.*test_autodiff\.py"):
        SGD(0.1).minimize(loss)
    assert str(static.default_main_program()) == before


@pytest.mark.filterwarnings("error")
def test_only_the_same_step_twice_warns():
    a, b = weight("a", [1.0]), weight("b", [1.0])
    loss = (a * b).sum()
    static.append_backward(loss)
    SGD(0.1).minimize(loss, parameters=[a])
    SGD(0.1).minimize(loss, parameters=[b])
    with pytest.warns(UserWarning, match="already minimizes this loss"):
        graphc.optimizer.Adam().minimize(loss, parameters=[a])


def test_a_pass_after_autodiff_sees_the_backward_ops():
    x, seen = differentiable("x", [2]), {}
    (slope,) = static.gradients(x.sin(), x)
    for name, after in (("early", None), ("late", "autodiff")):
        passes.add(
            static.default_main_program(),
            lambda p, name=name: seen.update({name: kinds(p)}) or p,
            after=after,
            name=name,
        )
    run({"x": ROWS[0]}, [slope])
    assert "gradient" in seen["early"] and "cos" not in seen["early"]
    assert "gradient" not in seen["late"] and "cos" in seen["late"]


@pytest.mark.parametrize(
    "line",
    [
        "%g: f32[3] = gradient(%y, 1.0:f32, %x)",
        "%g: f32[2] = gradient(%y, %x)",
        "%g: f32[2] = gradient(%y, 1.0:f32, %x, targets=0)",
        "%g: f32[2] = gradient(%y, 1.0:f32, %x, readings=[2])",
        "%g: f32[2] = gradient(%y, 1.0:f32, %x, sparse=[0])",
        "%i: f32[1], %g: f32[1] = gradient(%y, 1.0:f32, %x, sparse=[0])",
        "%g: f32[2] = assign(%x, %y)",
    ],
)
def test_wrong_text_is_refused(line):
    with pytest.raises(ir.ParseError, match=":3:"):
        ir.parse(f'program(%x: f32[2]):\n%y: f32[] = reduce(%x, mode="add", axes=[0])\n{line}\n')
