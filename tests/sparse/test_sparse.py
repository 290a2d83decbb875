import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from harness import assert_close, build, check_gradient, check_op, normal, run_compiled, run_eagerly

import graphc
from graphc import sparse

SHAPE = (3, 4, 5)
_rng = np.random.default_rng(0)
# Unsorted, with repeats, and with nothing in the middle matrix.
INDICES = np.stack([_rng.choice([0, 2], 30), _rng.integers(0, 4, 30), _rng.integers(0, 5, 30)])
VALUES = normal(30, dtype="float64")
OTHER = np.where(_rng.random(SHAPE) < 0.3, normal(*SHAPE, dtype="float64"), 0)


def dense(values, indices=INDICES, shape=SHAPE):
    result = np.zeros(shape, values.dtype)
    np.add.at(result, tuple(indices), values)
    return result


def coo(values, indices=INDICES, shape=SHAPE):
    return sparse.sparse_coo_tensor(indices, values, shape, stop_gradient=values.stop_gradient)


LAYOUTS = {
    "coo": coo,
    "csr": lambda values: coo(values).to_sparse_csr(),
    "hybrid": lambda values: coo(values).to_dense().to_sparse_coo(2),
}
OPS = [
    (lambda x, y: x.coalesce(), lambda x, y: x),
    (lambda x, y: x.to_sparse_coo(3), lambda x, y: x),
    (lambda x, y: sparse.slice(x, [0, -1], [1, -4], [9, -1]), lambda x, y: x[1:, :, -4:-1]),
    (lambda x, y: sparse.slice(x, [1], [3], [1]), lambda x, y: x[:, 3:1]),
    (lambda x, y: sparse.transpose(x, [2, 0, 1]), lambda x, y: x.transpose(2, 0, 1)),
    (lambda x, y: sparse.reshape(x, [-1, 5]), lambda x, y: x.reshape(-1, 5)),
    (lambda x, y: sparse.reshape(x, [0, 10, 2]), lambda x, y: x.reshape(3, 10, 2)),
    (lambda x, y: x + y.to_sparse_csr(), lambda x, y: x + y),
    (lambda x, y: x * y.to_sparse_coo(1), lambda x, y: x * y),
    (lambda x, y: -x * y[0] - 2 * x, lambda x, y: -x * y[0] - 2 * x),
    (lambda x, y: sparse.sum(x, -1), lambda x, y: x.sum(-1)),
    (lambda x, y: sparse.sum(x, [0, 1], keepdim=True), lambda x, y: x.sum((0, 1), keepdims=True)),
    (lambda x, y: x @ y.mT, lambda x, y: x @ y.mT),
    (lambda x, y: x @ y[0, 0], lambda x, y: x @ y[0, 0]),
    (lambda x, y: sparse.matmul(y[0].T, x), lambda x, y: y[0].T @ x),
    (lambda x, y: x @ y.mT.to_sparse_coo(3), lambda x, y: x @ y.mT),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.thorough
def test_ops_agree_with_dense_arithmetic(layout):
    def function(values, y):
        x = LAYOUTS[layout](values)
        return [op(x, y).to_dense() for op, _ in OPS]

    check_op(function, lambda values, y: [op(dense(values), y) for _, op in OPS], VALUES, OTHER)


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.thorough
def test_gradients(layout):
    def function(values, y):
        x = LAYOUTS[layout](values)
        return [op(x, y).to_dense() for op, _ in OPS]

    # A zero in `y` is an entry that a small step would create, which no sparse gradient covers.
    check_gradient(function, VALUES, OTHER + 1)


@pytest.mark.parametrize("count", [30, 0])
@pytest.mark.thorough
def test_a_number_of_entries_known_only_at_run_time(count):
    def function(values, columns):
        x = coo(values, columns.T)
        return [op(x, graphc.to_tensor(OTHER)).to_dense() for op, _ in OPS]

    def reference(values, columns):
        return [op(dense(values, columns.T), OTHER) for _, op in OPS]

    check_op(function, reference, VALUES[:count], INDICES.T[:count].astype("int32"), unknown=[0])


def test_stored_forms():
    x = sparse.sparse_coo_tensor([[1, 0, 1], [2, 1, 2]], [1.0, 2.0, 4.0])
    assert (x.shape, x.nnz(), x.dtype, x.is_coalesced(), x.is_sparse_coo()) == ([2, 3], 3, graphc.float32, False, True)
    assert (x.coalesce().indices().tolist(), x.coalesce().values().tolist()) == ([[0, 1], [1, 2]], [2, 5])
    batch = graphc.to_tensor([[[0, 1], [2, 3]], [[0, 0], [4, 0]]]).to_sparse_csr()
    parts = [part.tolist() for part in (batch.crows(), batch.cols(), batch.values())]
    assert parts == [[0, 1, 3, 0, 0, 1], [1, 0, 1, 0], [1, 2, 3, 4]]
    assert_close(sparse.sparse_csr_tensor(*parts).numpy(), batch.numpy())
    assert "crows=[0, 1, 3, 0, 0, 1]" in repr(batch)
    assert not x.values().is_sparse()


def test_slicing_keeps_the_order_of_unsorted_columns():
    x = sparse.sparse_csr_tensor([0, 3, 4], [2, 0, 2, 1], [1, 2, 4, 8], [2, 3])
    part = sparse.slice(x, [1], [1], [3])
    assert [p.tolist() for p in part.components] == [[0, 2, 3], [1, 1, 0], [1, 4, 8]]
    assert part.numpy().tolist() == [[0, 5], [8, 0]]


def test_sums_keep_the_axes_that_a_layout_needs():
    x = graphc.to_tensor([[1, 0], [2, 3]], "int32")
    sums = [sparse.sum(x.to_sparse_coo(2)), sparse.sum(x.to_sparse_coo(1), 0), sparse.sum(x.to_sparse_csr(), 1)]
    assert [total.numpy().tolist() for total in sums] == [[6], [[3, 3]], [[1], [5]]]
    assert sums[0].dtype == graphc.int64


def test_a_bias_is_added_once_to_each_stored_row():
    x = sparse.sparse_coo_tensor([[1, 1]], [[1.0, 2.0], [3.0, 4.0]])
    assert sparse.add(x, graphc.to_tensor([10.0, 20.0])).numpy().tolist() == [[0, 0], [14, 26]]


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_a_gradient_is_sparse_on_the_same_entries(dtype):
    x = graphc.to_tensor([[1, 0, 2], [0, 3, 0]], dtype).to_sparse_csr()
    x.stop_gradient = False
    sparse.slice(x, [1], [1], [3]).backward()
    assert (x.grad.is_sparse_csr(), x.grad.dtype, x.grad.values().tolist()) == (True, x.dtype, [0, 1, 1])
    x.clear_grad()
    (x * x).backward(sparse.sparse_coo_tensor([[1, 0], [1, 1]], [5, 7], [2, 3], dtype))
    assert x.grad.values().tolist() == [0, 0, 30]


def test_a_shape_that_the_data_decides_is_one_of_the_components():
    made = []

    def function(indices, values):
        made.append(sparse.sparse_coo_tensor(indices, values))
        return made[0].components

    fetched = run_compiled(function, INDICES, VALUES)
    assert made[0].shape == [-1, -1, -1] and len(fetched) == 3
    assert_close(made[0].with_components([graphc.to_tensor(part) for part in fetched]).numpy(), dense(VALUES))


@pytest.mark.parametrize("layout", ["csr", "coo", "csc"])
def test_scipy_round_trip(layout):
    matrix = scipy.sparse.coo_array((VALUES, INDICES[1:]), (4, 6)).asformat(layout)
    x = sparse.from_scipy(matrix)
    assert_close(x.numpy(), matrix.toarray())
    assert x.to_scipy().format == ("csr" if layout == "csr" else "coo")
    assert_close(x.to_scipy().toarray(), matrix.toarray())


def test_cost_follows_the_entries_even_where_offsets_would_overflow():
    size = 2**40
    tracemalloc.start()
    x = sparse.sparse_coo_tensor([[size - 1, 5, size - 1], [5, 7, 5]], [1.0, 2.0, 4.0], [size, size])
    results = [x + x, x @ x, sparse.slice(x, [0], [6], [size]).coalesce(), sparse.sum(x, 0)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [result.values().tolist() for result in results] == [[4, 10], [10], [5], [5, 2]]
    assert peak < 2**22


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_slicing_does_not_sort(layout):
    def function(i, v):
        x = coo(v, i) if layout == "coo" else sparse.sparse_csr_tensor(i[0, :5], i[1], v, [4, 4])
        return sparse.slice(x, [0, 1], [1, 1], [3, 3]).values()

    main, _, _ = build(function, INDICES, VALUES)
    assert "true_positions" in str(main) and "sort" not in str(main)


@pytest.mark.parametrize("run", [run_eagerly, run_compiled])
@pytest.mark.parametrize(
    ("indices", "words"),
    [
        ([[[0, 2], [0, 1]]], "coordinate 2 is out of range for axis 0 of size 2"),
        ([[[0, 1], [-1, 1]]], "coordinate -1 is out of range for axis 1"),
        ([[[0, 1, 1], [0, 1, 1]]], "values must have the shape"),
        ([[[0, 1]]], "1 sparse and 0 dense axes"),
        ([[1, 1, 2], [0, 1]], "start at 0"),
        ([[0, 3, 2], [0, 1]], "not decrease"),
        ([[0, 1, 1], [0, 1]], "counts 1 entries, but there are 2"),
        ([[0, 2], [0, 1]], "crows must have the shape"),
        ([[0, 1, 2], [0, 3]], "coordinate 3 is out of range"),
    ],
)
def test_malformed_input(run, indices, words):
    make = sparse.sparse_coo_tensor if len(indices) == 1 else sparse.sparse_csr_tensor
    with pytest.raises(ValueError, match=words):
        run(lambda *parts: make(*parts, [2, 3]).to_dense(), *map(np.array, indices), np.ones(2))


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: sparse.slice(x.to_dense(), [0], [0], [1]), TypeError, "must be a sparse tensor"),
        (lambda x: x + sparse.transpose(x, [0, 2, 1]), ValueError, "must be equal"),
        (lambda x: x @ x, ValueError, "cannot multiply"),
        (lambda x: x @ x.to_dense(), ValueError, "dense operand"),
        (lambda x: x + x.to_dense(), NotImplementedError, "must be sparse"),
        (lambda x: sparse.reshape(x, [-1]).to_sparse_csr(), ValueError, "CSR"),
        (lambda x: x.to_dense().to_sparse_coo(4), ValueError, "sparse_dim"),
    ],
)
def test_bad_operands(function, error, words):
    with pytest.raises(error, match=words):
        function(coo(graphc.to_tensor(VALUES)))
