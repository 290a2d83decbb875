import numpy as np
import pytest
from harness import assert_close, build, normal, run_eagerly
from targets import AVX2

import graphc
from graphc import static
from graphc.graph.sizes import symbols_of
from graphc.passes.cpu.pipeline import PIPELINE
from graphc.passes.pipeline import Context, run_passes, up_to
from graphc.passes.plan.steps import Control, Copy, Nest
from graphc.passes.program.extract import extract
from graphc.tensor import array_read, array_write

X = normal(3, 2)


def looped(count, body, *variables):
    start = [graphc.zeros([], "int64"), *variables]
    return static.nn.while_loop(lambda i, *_: i < count, lambda i, *rest: [i + 1, *body(i, *rest)], start)[1:]


def appending(x, count):
    return looped(count, lambda i, v: [graphc.concat([v, v[-1:].sin(), x.T[:, :2]])], x)


def from_nothing(x, count):
    def body(i, flags, total):
        return graphc.concat([flags, (x > total.mean()).T]), total + flags.astype("float32").sum() / 50

    return looped(count, body, graphc.zeros([0, 3], "bool"), x)


def reading_each_other(x, count):
    return looped(count, lambda i, a, b: [graphc.concat([a, b[-1:]]), graphc.concat([b, a[-2:] / 2])], x, -x)


def shrinking_and_regrowing(x, count):
    return looped(count, lambda i, v: [graphc.concat([v[: i % 3], v[::-1][:4].cos()])], x)


def nested(x, count):
    def inner(v, i):
        return looped(i % 3, lambda j, w: [graphc.concat([w, w[:1] + 1])], v[-2:])[0]

    return looped(count, lambda i, v: [graphc.concat([v, inner(v, i)])], x)


def filling_an_array(x, count):
    states = array_write(x, 0)
    looped(count, lambda i, own: [array_write(array_read(own, i).sin(), i + 1, own)], states)
    return graphc.stack(states)


FUNCTIONS = [appending, from_nothing, reading_each_other, shrinking_and_regrowing, nested, filling_an_array]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_carry_that_grows_has_the_values_of_eager_mode(function):
    main, _, results = build(function, X, np.int64(0))
    for count in map(np.int64, (0, 1, 40, 2)):
        found = static.Executor().run(main, {"x0": X, "x1": count}, results)
        for got, want in zip(found, run_eagerly(function, X, count), strict=True):
            assert_close(got, want)


@pytest.mark.parametrize("function", [appending, filling_an_array])
def test_only_the_doubling_copies_all_rows(function):
    main, _, results = build(function, X, np.int64(0))
    plan = run_passes(extract(main, [y.value for y in results], {}).program, up_to("lower", PIPELINE), Context(AVX2))
    (loop,) = (step for step in plan.steps if isinstance(step, Control))
    assert not [step for step in loop.bodies[0] if isinstance(step, Copy) and symbols_of(step.target.count)]
    fills = [step for step in loop.bodies[0] if isinstance(step, Nest) and "room" in str(step.writes[0].count)]
    assert fills and all("kept" in str(step.points) for step in fills)
