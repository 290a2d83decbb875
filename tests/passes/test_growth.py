"""Generated code and recording grow with the Program, and no faster."""

import numpy as np
import pytest

import graphc
from graphc import static
from graphc.graph.sizes import as_symbol, is_surely_nonnegative, max_size, min_size, partial_sums, substitute, symbol


def joined(count):
    return graphc.concat([static.data(f"x{k}", [-1]) for k in range(count)])


def appended(count):
    y = static.data("x0", [-1])
    for _ in range(count):
        y = graphc.concat([y, y[-1:] * 2])
    return y


@pytest.mark.parametrize("function", [joined, appended])
@pytest.mark.thorough
def test_code_is_linear_in_sums_of_sizes(function):
    graphc.enable_static()
    lengths = []
    for count in (8, 32):
        with static.program_guard(static.Program()):
            lengths.append(len(static.Executor().compile(fetch_list=[function(count)]).llvm))
    assert lengths[1] < 5 * lengths[0]


def test_many_parts_land_in_their_places():
    graphc.enable_static()
    feed = {f"x{k}": np.full(k % 3, k, "float32") for k in range(19)}
    (got,) = static.Executor().run(feed=feed, fetch_list=[joined(19)])
    np.testing.assert_array_equal(got, np.concatenate(list(feed.values())))


def test_partial_sums_are_short_and_right():
    sizes = [symbol(f"part{k}") for k in range(300)]
    values = {as_symbol(size): k for k, size in enumerate(sizes)}
    for k, start in enumerate(partial_sums(sizes)):
        assert substitute(start, values) == k * (k - 1) // 2
        assert k < 2 or len(start.terms) <= 12


def test_proofs_about_minima_and_maxima():
    n, m = symbol("n"), symbol("m")
    assert is_surely_nonnegative(n - min_size(n, 3))
    assert is_surely_nonnegative(max_size(n, m) - min_size(n, m))
    assert not is_surely_nonnegative(min_size(n, 3) - n)
    assert not is_surely_nonnegative(n - max_size(n, m))


def test_nested_loops_are_not_recorded_twice_at_each_level():
    graphc.enable_static()
    recordings = []

    def level(x, depth):
        if not depth:
            recordings.append(x)
            return graphc.concat([x, x[:1]])
        start = [graphc.zeros([], "int64"), x]
        return static.nn.while_loop(lambda i, _: i < 1, lambda i, x: [i + 1, level(x, depth - 1)], start)[1]

    (got,) = static.Executor().run(feed={"x": np.float32([1, 2])}, fetch_list=[level(static.data("x", [2]), 10)])
    assert got.tolist() == [1, 2, 1]
    assert len(recordings) == 11
