"""Stacking, splitting, and reading or replacing the parts of a tensor."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from harness import check_gradient, check_op, normal, run_eagerly
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import graphc

X, V = normal(5, 4, dtype="float64"), normal(5, dtype="float64")


def stacked(lib, x, v):
    stacks = [
        lib.dstack([x, x]),
        lib.dstack([v, v]),
        lib.column_stack([v, x]),
        lib.atleast_3d(v),
        *lib.atleast_2d(v, x),
    ]
    return [*stacks, *lib.hsplit(x, 2), *lib.vsplit(x, [1, -1, 9]), *lib.dsplit(x[None], [3]), lib.diagflat(v, -1)]


def joins(x, v):
    return [*stacked(graphc, x, v), *x.tensor_split(3), graphc.block_diag([x, v]), x.reduce_as(x[:1]), x.msort()]


def test_stacks_and_splits():
    def reference(x, v):
        blocks = scipy.linalg.block_diag(x, v)
        return [*stacked(np, x, v), *np.array_split(x, 3), blocks, x.sum(0, keepdims=True), np.sort(x, 0)]

    check_op(joins, reference, X, V, unknown=[0])


def changed(x, key, value, combine=None):
    x = x.copy()
    combine.at(x, key, value) if combine else x.__setitem__(key, value)
    return x


def parts(x, v):
    index = graphc.to_tensor([[1, 0], [1, 3]])
    return [
        x.slice_scatter(x[:, :2], [1], [0], [4], [2]),
        x.select_scatter(v, 1, -1),
        x.diagonal_scatter(x[0, :3], 1),
        x.diag_embed(1, 2, 0),
        x.masked_scatter(x > 0, x.flip(0)),
        x.scatter_add(0, index, x * 2),
        x.scatter_reduce(0, index, x, "prod"),
        x.index_add(1, index[1], x[:, :2]),
        x.clone().fill_diagonal_(7, 1),
        graphc.crop(x, [-1, 2], [1, 1]),
        graphc.multiplex([x, -x], graphc.cast(v[:, None] > 0, "int32")),
        x.unfold(0, 3, 2),
        x.as_strided([3, 2], [1, 5], 16),
    ]


def test_parts():
    def reference(x, v):
        at = np.array([[1, 0], [1, 3]]), np.array([[0, 1], [0, 1]])
        return [
            changed(x, np.s_[:, ::2], x[:, :2]),
            changed(x, np.s_[:, -1], v),
            changed(x, ([0, 1, 2], [1, 2, 3]), x[0, :3]),
            np.stack([np.diag(row, 1) for row in x]).transpose(2, 0, 1),
            changed(x, x > 0, x[::-1].ravel()[: (x > 0).sum()]),
            changed(x, at, 2 * x[:2, :2], np.add),
            changed(x, at, x[:2, :2], np.multiply),
            changed(x, np.s_[:, [1, 3]], x[:, :2], np.add),
            changed(x, ([0, 1, 2], [1, 2, 3]), 7),
            x[1:, 1:3],
            np.where(v[:, None] > 0, -x, x),
            sliding_window_view(x, 3, 0)[::2],
            as_strided(x.ravel()[2:], [3, 2], [8, 40]),
        ]

    check_op(parts, reference, X, V, unknown=[0])


@pytest.mark.thorough
@pytest.mark.parametrize("function", [joins, parts, lambda x, v: [v.combinations(3), graphc.cartesian_prod([v, x[0]])]])
def test_gradients(function):
    check_gradient(function, X, V, unknown=[0])


def test_sets_and_runs():
    def function(x, y):
        tuples = [x.combinations(3), y.combinations(2, True), y.combinations(4), graphc.cartesian_prod([x, y])]
        members = [x.isin(y), x.isin(y[:0], invert=True), x[:, None].shard_index(10, 3, 1)]
        return [*tuples, *members, *x.unique_consecutive(True, True), graphc.triu_indices(x.shape[0], 3, -1)]

    def reference(x, y):
        tuples = [itertools.combinations(x, 3), itertools.combinations_with_replacement(y, 2)]
        tuples = [*map(list, tuples), np.zeros((0, 4)), list(itertools.product(x, y))]
        members = [np.isin(x, y), np.ones(6, bool), [[-1], [-1], [1], [-1], [-1], [-1]]]
        return [*tuples, *members, [1, 5, 9, 1], [0, 0, 1, 2, 2, 3], [2, 1, 2, 1], np.triu_indices(6, -1, 3)]

    check_op(function, reference, np.array([1, 1, 5, 9, 9, 1]), np.array([7, 0, 5]), unknown=[0])


def test_triangles_of_every_proportion():
    for rows, columns, offset in itertools.product([0, 2, 5], [0, 3], [-6, -1, 0, 2, 4]):
        np.testing.assert_array_equal(
            graphc.tril_indices(rows, columns, offset), np.tril_indices(rows, offset, columns)
        )
        np.testing.assert_array_equal(
            graphc.triu_indices(rows, columns, offset), np.triu_indices(rows, offset, columns)
        )


def test_combinations_cost_their_result():
    assert graphc.arange(40).combinations(39).shape == [40, 39]


def test_a_diagonal_wraps():
    want = np.zeros((9, 3), "float32")
    np.fill_diagonal(want, 1, wrap=True)
    np.testing.assert_array_equal(graphc.zeros([9, 3]).fill_diagonal_(1, wrap=True), want)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.masked_scatter(x < 9, x[0]), "selects 20 elements, but value has only 4"),
        (lambda x: x.as_strided([2], [20]), "the element 20 is out of range for size 20"),
        (lambda x: x.as_strided([2], [1], 3), "multiple of 8"),
        (lambda x: x.select_scatter(x[0], 1, 0), r"values must have the shape \[5\]"),
        (lambda x: x.diagonal_scatter(x[0], 1), r"y must have the shape \[3\]"),
        (lambda x: graphc.crop(x, [2, 4], [0, 1]), "4"),
        (lambda x: x.unfold(1, 5, 5), "spans 5 does not fit"),
        (lambda x: x.dsplit(2), "at least 3 axes"),
        (lambda x: x.reduce_as(x[:2]), "does not broadcast"),
    ],
)
def test_errors(function, message):
    with pytest.raises(ValueError, match=message):
        run_eagerly(function, X)
