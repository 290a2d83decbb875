"""Shallow products whose epilogue works on the registers."""

import numpy as np
import pytest
from harness import assert_close, build, normal, run_eagerly
from targets import ON_EACH_CPU
from tuned import run_tuned, tuned_runner

import graphc
from graphc import static
from graphc.nn import functional as F


def inlined_count(function, *arrays):
    main, _, outputs = build(function, *arrays)
    return static.Executor().compile(main, fetch_list=outputs).stages["vectorize"].count(", inlined")


def test_only_large_shallow_products_with_short_epilogues_are_inlined():
    def count(rows, depth, epilogue=F.relu):
        return inlined_count(lambda x, w, b: epilogue(x @ w + b), normal(rows, depth), normal(depth, 64), normal(64))

    assert [count(1000, 24), count(100, 24), count(1000, 700), count(1000, 24, F.gelu)] == [1, 0, 0, 0]


@pytest.mark.parametrize("cpu", ON_EACH_CPU)
def test_any_number_of_rows_and_a_partial_panel(cpu):
    def function(x, w, b, skip):
        return F.relu(x @ w + b + skip * x[:, :1])

    w, b = normal(5, 77), normal(77)
    main, _, outputs = build(
        lambda x, skip: function(x, *map(graphc.to_tensor, (w, b)), skip), w.T, normal(77, 77), unknown=[0]
    )
    runner, store = tuned_runner(main, outputs, cpu, fewest_inlined=0, task_work=512, work_for_threads=0)
    for rows in (*range(10), 251):
        x, skip = normal(rows, 5), normal(rows, 77)
        (got,) = runner.run_slowly({"x0": x, "x1": skip}, store)
        assert_close(got, np.maximum(x @ w + b + skip * x[:, :1], 0))


def test_a_result_that_replaces_an_operand_of_its_epilogue_is_added_once():
    def function(total, x, w):
        start = [graphc.zeros([], "int64"), total]
        return static.nn.while_loop(lambda i, _: i < 3, lambda i, s: [i + 1, s + (x + i.astype(x.dtype)) @ w], start)[1]

    total, x, w = normal(1001, 40, dtype="float64"), normal(1001, 9, dtype="float64"), normal(9, 40, dtype="float64")
    assert inlined_count(function, total, x, w) == 1
    assert_close(run_tuned(function, total, x, w)[0], total + (3 * x + 3) @ w)


def test_the_windows_of_a_convolution_between_padded_images():
    def function(x, first, second):
        return F.conv2d(F.relu(F.conv2d(x, first, stride=2, padding=1)), second, padding=1).mean([2, 3])

    arrays = normal(2, 3, 71, 71), normal(20, 3, 3, 3), normal(16, 20, 3, 3)
    assert inlined_count(function, *arrays) == 2
    assert_close(run_tuned(function, *arrays)[0], run_eagerly(function, *arrays)[0], 1e-4)
