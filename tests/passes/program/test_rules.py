import numpy as np
import pytest
from programs import close, differentiable, exported, for_test, run, start, stored, swapping, weight

import graphc
from graphc import nn, passes, static
from graphc.nn import functional as F
from graphc.optimizer import SGD

pytestmark = pytest.mark.usefixtures("static_mode")
POINT = np.float32([-1.25, 2.5])


def main():
    return static.default_main_program()


def test_a_source_or_a_stop_that_becomes_its_operand_keeps_its_own_gradient():
    x = differentiable("x", [2])
    h = F.dropout(x)
    (by_h,), (by_x,) = static.gradients(h * x, h), static.gradients(h * x, x, no_grad_set=[h])
    rewritten = swapping("dropout", lambda x, *_: x)(main())
    twice = passes.rewrite(rewritten, lambda op, inputs: inputs[0] if op.kind.name == "identity" else None)
    with static.program_guard(twice):
        (afterwards,) = static.gradients(h * x, h)
    close(run({"x": POINT}, [by_h, by_x, afterwards], twice), [POINT] * 3)


class Through(graphc.autograd.PyLayer):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, gradient: gradient)


def by_flag(x):
    change = x.round() - x
    change.stop_gradient = True
    return x + change


def by_mode(x):
    with graphc.no_grad():
        change = x.round() - x
    return x + change


@pytest.mark.parametrize("rounded", [Through.apply, by_flag, by_mode, lambda x: x + (x.round() - x).detach()])
@pytest.mark.parametrize("in_branch", [False, True])
def test_a_rule_says_where_gradients_go_as_eager_code_does(rounded, in_branch):
    x = differentiable("x", [2])
    y = static.nn.cond(x.sum() > 0, x.sin, lambda: x) if in_branch else x.sin()
    (slope,) = static.gradients(y * y, x)
    x.stop_gradient = True
    passes.add(main(), swapping("sin", rounded))
    close(run({"x": POINT}, [y, slope]), [POINT.round(), 2 * POINT.round()])


def test_what_was_recorded_without_gradients_stays_so():
    w = weight("w", [1, 2])
    with graphc.no_grad():
        frozen = w.sin()
    loss = (frozen * w).sum()
    rewritten = swapping("sin", lambda x: x * 3)(main())
    with static.program_guard(rewritten):
        SGD(1).minimize(loss)
    start()
    close(run({}, [loss], rewritten)[0], 15)
    close(stored("w"), [-2, -4])


def test_a_replaced_update_is_still_left_out_of_a_test_clone():
    SGD(1).minimize((weight("w", [1, 2]) * 2).sum())
    rewritten = swapping("sgd_update", lambda gradient, rate, w: w - rate * gradient.sign())(main())
    start()
    run({}, program=rewritten.clone(for_test=True))
    close(stored("w"), [1, 2])
    run({}, program=rewritten)
    close(stored("w"), [0, 1])


def test_a_rule_may_use_a_parameter_in_a_branch():
    x, scale = static.data("x", [2]), weight("scale", [2.0])
    loss = static.nn.cond(x.sum() > 0, x.sin, lambda: x).sum() + scale.sum()
    SGD(1).minimize(loss)
    passes.add(main(), swapping("sin", lambda x: x * scale))
    start()
    close(run({"x": POINT}, [loss])[0], 4.5)
    close(stored("scale"), [2 - 2.25])


def test_what_a_rule_draws_is_its_own_and_new_at_each_run():
    x = static.data("x", [256])
    kept, added = F.dropout(x), x.sin()
    rewritten, feed = swapping("sin", F.dropout)(main()), {"x": np.ones(256, "float32")}
    masks = [mask for _ in range(2) for mask in run(feed, [kept, added], rewritten)]
    assert len({mask.tobytes() for mask in masks}) == 4
    close(run(feed, [added], rewritten.clone(for_test=True))[0], 1)


def test_an_export_has_the_passes_before_autodiff_only(tmp_path):
    x = differentiable("x", [2])
    y = F.gelu(x)
    fetches = [y, *static.gradients(y, x), x.cos()]
    passes.add(main(), swapping("gelu", F.relu), name="meaning")
    passes.add(main(), swapping("cos", graphc.sin), name="optimisation", after="autodiff")
    program, _, loaded = exported(tmp_path, [x], fetches)
    close(run({"x": POINT}, loaded, program), [[0, 2.5], [0, 1], np.cos(POINT)])
    close(run({"x": POINT}, fetches, for_test())[2], np.sin(POINT))


def test_an_exported_gradient_is_that_of_evaluation(tmp_path):
    x = differentiable("x", [-1, 2])
    (slope,) = static.gradients(nn.BatchNorm1D(2)(F.dropout(x)) ** 2, x)
    start()
    program, _, fetches = exported(tmp_path, [x], [slope])
    close(run({"x": POINT[None]}, fetches, program)[0], 2 * POINT[None])
    assert not program.updates
