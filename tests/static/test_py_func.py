"""Calling Python from a Program."""

import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, normal, run_compiled
from scipy import special

import graphc
from graphc import static


def bessel(x):
    return static.py_func(special.j0, x, x, lambda x, y, seed: -seed * special.j1(x))


def repeated(x):
    start = [graphc.zeros([], "int64"), x]
    return static.nn.while_loop(lambda i, _: i < 3, lambda i, x: [i + 1, bessel(x * 2)], start)[1]


@pytest.mark.parametrize(
    "function", [bessel, repeated, lambda x: static.nn.cond(x.sum() < 99, lambda: bessel(x), x.sin)]
)
def test_its_gradient(function):
    check_gradient(function, normal(3, 2, dtype="float64"), unknown=[0])


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "complex64"])
@pytest.mark.parametrize("rows", [0, 3])
def test_several_results_of_any_dtype(dtype, rows):
    def function(x):
        like = [static.InputSpec([-1], dtype), static.InputSpec([], "int64")]
        column, count = static.py_func(lambda x, y: (x[:, 1], y.size), [x, x.T], like)
        return column == x[:, 1], column, count

    x = normal(rows, 2).astype(dtype)
    check_op(function, lambda x: [np.ones(rows, bool), x[:, 1], np.int64(x.size)], x, unknown=[0])


def test_two_functions_of_one_name_are_not_confused():
    for step in (1, 2):
        (got,) = run_compiled(lambda x, step=step: static.py_func(lambda x: x + step, x, x), np.float32([0]))
        assert got == step


def test_skipped_operands_and_a_missing_gradient(static_mode):
    x, y = static.data("x", [2]), static.data("y", [2])
    x.stop_gradient = y.stop_gradient = False
    like = static.InputSpec([2])
    z = static.nn.py_func(np.add, [x, y], like, lambda y, seed: (y * seed, None), [x, like])
    got = static.Executor().run(feed={"x": [1, 2], "y": [3, 4]}, fetch_list=static.gradients(z, [x, y]))
    assert_close(np.array(got), np.float32([[3, 4], [0, 0]]))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
        (lambda x: np.zeros(3), graphc.ShapeError, r"(?s)<lambda>.* shape \[3\].*f32\[16,8\].*test_py_func.py"),
        (lambda x: x * 1j, graphc.DTypeError, "complex"),
        (lambda x: None, graphc.DTypeError, "returns None"),
    ],
)
def test_a_failure_changes_nothing(trainer, function, error, message):
    before = trainer.weight.numpy()
    static.py_func(function, trainer.x, trainer.x)
    with pytest.raises(error, match=message):
        trainer.executor.run(*trainer.arguments)
    np.testing.assert_array_equal(trainer.weight.numpy(), before)


def test_one_without_results_always_runs_and_no_file_holds_one(static_mode, tmp_path):
    x, seen = static.data("x", [1]), []
    assert static.py_func(seen.append, x * 2, None) is None
    static.Executor().run(feed={"x": [2]}, fetch_list=[x])
    assert seen == [4] and "target=<append>" in str(static.default_main_program())
    with pytest.raises(graphc.UnsupportedError, match="cannot hold the Python function <append>"):
        static.save_inference_model(tmp_path / "model", x, bessel(x), None, program=static.default_main_program())
    assert not list(tmp_path.iterdir())
