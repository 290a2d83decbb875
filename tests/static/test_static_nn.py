import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, normal

import graphc
from graphc import static
from graphc.static.nn import case, cond, fc, switch_case, while_loop


def run_for_each(function, values):
    """`function` of an int64 scalar, for each value: eagerly, and from one Program."""
    eager = [int(function(graphc.to_tensor(value))) for value in values]
    graphc.enable_static()
    out, executor = function(static.data("i", [], "int64")), static.Executor()
    assert [executor.run(feed={"i": np.array(value)}, fetch_list=[out])[0] for value in values] == eager
    return eager


def test_branches_match_dict_entries_by_key():
    def function(i):
        out = cond(i > 0, lambda: {"a": i, "b": (7, None)}, lambda: {"b": [i, None], "a": 100})
        return out["a"] - out["b"][0]

    assert run_for_each(function, [3, -1]) == [-4, 101]


def test_case_takes_the_first_that_holds_or_the_last():
    pairs = [(1, 10), (3, 20), (5, 30), (0, 40)]
    results = run_for_each(lambda i: case([(i < n, lambda r=r: r) for n, r in pairs]), [-1, 2, 4, 9])
    assert results == [10, 20, 30, 40]


def test_switch_case_with_more_branches_than_may_nest():
    branches = {n: lambda n=n: n * n for n in range(40, 0, -1)}
    results = run_for_each(lambda i: switch_case(i, branches) + switch_case(i, [lambda: 0], lambda: 1), [1, 17, 0, 99])
    assert results == [2, 290, 1600, 1601]


def test_a_loop_carries_nests_and_python_numbers():
    def fibonacci(n):
        _, pair = while_loop(lambda i, _: i < n, lambda i, p: (i + 1, [p[1], p[0] + p[1]]), [0, [0, 1]])
        return pair[0]

    assert run_for_each(fibonacci, [0, 1, 10]) == [0, 1, 55]


def test_a_single_variable_may_be_returned_bare_and_may_grow():
    def double(x):
        return while_loop(lambda x: x.sum() < 20, lambda x: graphc.concat([x, x]), [x])

    check_op(double, lambda x: np.tile(x, 8), np.array([1.0, 2.0]))


def test_nested_control_flow_is_differentiable():
    def function(x):
        def body(i, y):
            return i + 1, switch_case(i, [lambda: y * x, lambda: y.sin()], lambda: y * y)

        return while_loop(lambda i, _: i < 3, body, [graphc.zeros([], "int64"), x])[1]

    check_gradient(function, normal(3, dtype="float64"), order=2)


@pytest.mark.parametrize(
    "build, error, message",
    [
        (lambda i: cond(i > 0, lambda: i, lambda: (i, i)), ValueError, "true_fn returns tensor but"),
        (lambda i: cond(i > 0, i), TypeError, "true_fn must be callable"),
        (lambda i: while_loop(lambda a, b: a < b, lambda a, b: a, [i, i]), ValueError, "the body returns"),
        (lambda i: while_loop(lambda: i, lambda: i, []), ValueError, "must not be empty"),
        (lambda i: case([[i > 0, int]]), TypeError, "tuples of two"),
        (lambda i: switch_case(i, [(1, int), (1, int)]), ValueError, "same number"),
        (lambda i: switch_case(i * 0.5, [int]), TypeError, "integer Tensor"),
        (lambda i: fc(static.data("x", [2, -1]), 3), ValueError, "must be known"),
    ],
)
def test_mistakes_are_named(build, error, message):
    graphc.enable_static()
    with pytest.raises(error, match=message):
        build(static.data("i", [], "int64"))


def test_fc_flattens_and_sums_its_inputs():
    graphc.enable_static()
    a, b = normal(5, 2, 3), normal(5, 4)
    inputs = [static.data("a", [-1, 2, 3]), static.data("b", [-1, 4])]
    out = fc(inputs, 2, bias_attr=graphc.nn.initializer.Constant(0.5), activation="tanh", name="head")
    executor = static.Executor()
    executor.run(static.default_startup_program())
    first, second, bias = static.default_main_program().all_parameters()
    assert bias.name.startswith("head.b_")
    expected = np.tanh(a.reshape(5, 6) @ first.numpy() + b @ second.numpy() + 0.5)
    assert_close(executor.run(feed={"a": a, "b": b}, fetch_list=[out])[0], expected)


def test_a_compiled_program_runs_as_its_program_does():
    graphc.enable_static()
    doubled = static.data("x", [2]) * 2
    program = static.CompiledProgram(static.default_main_program())
    assert static.Executor().run(program, {"x": [1.0, 2.0]}, [doubled])[0].tolist() == [2, 4]
    with pytest.raises(TypeError, match="build_strategy"):
        static.CompiledProgram(program, build_strategy=object())


def test_a_block_finds_its_variables_by_name():
    graphc.enable_static()
    fc(static.data("x", [2, 3]), 4, name="dense")
    block = static.default_main_program().global_block()
    assert block.var("dense.w_0") is block.all_parameters()[0]
    assert block.var("x").shape == [2, 3]
    assert block.has_var("x") and not block.has_var("y")
    with pytest.raises(ValueError, match="nothing named 'y'"):
        block.var("y")


def test_a_loops_condition_may_assign(static_mode):
    asked = static.create_global_var([], 0, "int64")
    (steps,) = static.nn.while_loop(lambda i: graphc.increment(asked) + i < 6, lambda i: [i + 1], [asked * 0])
    static.Executor().run(static.default_startup_program())
    assert static.Executor().run(fetch_list=[steps, asked]) == [3, 4]


def test_a_write_in_place_to_a_loop_variable_reaches_the_caller_in_both_modes():
    def function(x):
        i, j, kept = graphc.zeros([], "int64"), graphc.zeros([], "int64"), x * 1

        def outer(i, j, kept):
            (j,) = static.nn.while_loop(lambda j: j < 2 * i, lambda j: [graphc.increment(j)], [j])
            return graphc.increment(i), j, kept * 2

        doubled = static.nn.while_loop(lambda i, *_: i < 3, outer, [i, j, kept])[2]
        return i, j, kept, doubled

    check_op(function, lambda x: (np.int64(3), np.int64(4), x, 8 * x), np.float32([1, 2]))


def test_a_source_of_gradients_keeps_its_first_value(static_mode):
    x = static.data("x", [])
    x.stop_gradient = False
    (y,) = static.nn.while_loop(lambda v: v < 9, lambda v: [v.scale_(2)], [x])
    assert static.Executor().run(feed={"x": np.float32(3)}, fetch_list=[x, y, static.gradients(y, x)]) == [3, 12, 4]
