import copy
import itertools

import numpy as np
import pytest
from harness import assert_close, build, check_gradient, check_op, normal, run_compiled, run_eagerly

import graphc
from graphc.tracing import core

X = normal(4, 5, 6, dtype="float64")
K = np.s_
BASIC = [
    K[1], K[-1, 2], K[1, 2, 3], K[1:], K[:-1], K[-3:], K[::2, 1::3], K[::-1], K[3:0:-2, :, -2::-1], K[9:], K[-9:9],
    K[3:1], K[..., 1], K[None, 1, ..., None], K[:, None], K[()], K[...], K[: 2**63 - 1], K[np.int64(2), -9::-1],
]  # fmt: skip
ADVANCED = [
    K[[2, 0, -1]], K[:, [1, 3]], K[[0, 1], [1, 2]], K[[0, 1], :, [1, 2]], K[[[0], [3]], [1, 2], 1:4], K[..., [0, 5]],
    K[::-1, [4, 0], ::2], K[1, [1, 2]], K[None, [1], None, [2]], K[X[:, 0, 0] > 0], K[X > 0], K[:, X[0] > 0],
    K[[True, False, True, False], :, [1, 2]], K[True], K[False], K[[]], K[np.array([1, 2], "uint8")], K[:, [1, 2], 3],
]  # fmt: skip


def assigned(x, key, value):
    x = x.copy() if isinstance(x, np.ndarray) else x + 0
    x[key] = value
    return x


@pytest.mark.parametrize("unknown", [(), (0, 1, 2)])
@pytest.mark.parametrize("keys", [BASIC, ADVANCED])
def test_reading_follows_numpy(keys, unknown):
    check_op(lambda x: [x[key] for key in keys], lambda x: [x[key] for key in keys], X, unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0, 1, 2)])
@pytest.mark.parametrize("keys", [BASIC, ADVANCED])
def test_assignment_follows_numpy(keys, unknown):
    def function(x):
        return [assigned(x, key, normal(*X[key].shape) if i % 3 else 7) for i, key in enumerate(keys)]

    check_op(function, function, X, unknown=unknown)


def test_every_small_slice_with_bounds_and_size_known_only_at_run_time():
    main, _, outputs = build(
        lambda x, b: [x[b[0] : b[1]], x[b[0] : b[1] : -2], x[b[0] : b[1] : b[2]]], np.zeros(3), np.zeros(3, "int64"),
        unknown=[0],
    )  # fmt: skip
    executor = graphc.static.Executor()
    for size, start, stop, step in itertools.product([0, 3], [-4, -1, 0, 2, 4], [-4, -2, 0, 1, 4], [-1, 2]):
        x = np.arange(float(size))
        got = executor.run(main, {"x0": x, "x1": np.array([start, stop, step])}, outputs)
        for result, stride in zip(got, [1, -2, step], strict=True):
            assert_close(result, x[start:stop:stride])


def test_tensors_as_indices_and_masks():
    def function(x, i, ids):
        reads = [x[i], x[:, i], x[ids, i], x[x > 0], x[[i, i]], x[x.shape[0] - 1], x[: x.shape[0] - 1]]
        rows = x[:, 0, 0] > 0
        return [*reads, assigned(x, x > 0, 0), assigned(x, i, x[0]), assigned(x, rows, x[rows] * 2)]

    check_op(function, function, X, np.array(-2), np.array([3, 0], "int32"), unknown=[0])


def test_gradients():
    check_gradient(lambda x: [x[key] ** 2 for key in BASIC[5:9] + ADVANCED[3:7]] + [x[X > 0]], X, order=2, unknown=[0])
    keys = [K[1], K[::-2, 1], K[[1, 1, 2]], K[X[..., 0] > 0]]
    check_gradient(lambda x, v: [assigned(x, key, v) for key in keys], X, X[0, 0])


def test_an_integer_drops_its_axis_before_index_arrays_apply():
    assert_close(core.constant(X)[0, :, [1, 2]].array, X[0][:, [1, 2]])


def test_eager_assignment_reaches_views_as_in_numpy():
    def function(x):
        x = x + 0
        views = [x, x.reshape([-1]), x.T, x[1:, ::-1], x[2]]
        copies = [x[[0, 1]], copy.deepcopy(x[0]), x + 0]
        x[0][1][2] = 5
        views[2][0] = 6
        views[3][1, 0] += 1
        x[..., 3] = 7
        copies[0][0] = copies[1][0] = 8
        return views + copies

    for got, want in zip(run_eagerly(function, X), function(X), strict=True):
        assert_close(got, want)


def test_assignment_through_a_view_is_differentiated():
    x, v = graphc.to_tensor(X[0], stop_gradient=False), graphc.to_tensor(2.0, "float64", stop_gradient=False)
    y = x * 3
    y[1][2:] = v
    y.backward()
    assert_close(x.grad.array, assigned(np.full((5, 6), 3.0), K[1, 2:], 0))
    assert v.grad.item() == 4


def test_a_parameter_assigned_through_a_view_stays_trainable():
    weight = graphc.nn.Linear(2, 2).weight
    row = weight[0]
    with graphc.no_grad():
        weight.T[1] = 5.0
    row.backward()
    assert (weight[:, 1].tolist(), row[1].item(), weight.grad.tolist()) == ([5, 5], 5, [[1, 1], [0, 0]])


def test_slices_of_equal_length_have_one_symbolic_size():
    _, _, (a, b) = build(lambda x: [x[1:], x[:-1]], X, unknown=[0])
    assert a.sizes == b.sizes


def test_slicing_functions_and_iteration():
    check_op(
        lambda x: [
            graphc.slice(x, [0, -1], [1, -4], [100, -1]),
            graphc.strided_slice(x, [1, 2], [-1, 0], [-9, 6], [-2, 4]),
            x.narrow(1, -3, 2),
            *x[:, 0],
        ],
        lambda x: [x[1:, :, -4:-1], x[:, ::-2, ::4], x[:, 2:4], *x[:, 0]],
        X,
    )


@pytest.mark.parametrize(
    ("key", "error", "words"),
    [
        (4, IndexError, "index 4 is out of range for axis 0 of size 4"),
        (K[:, [5]], IndexError, "index 5 .* size 5"),
        (K[0, 0, 0, 0], IndexError, "too many"),
        (K[..., ...], IndexError, "ellipsis"),
        (1.5, IndexError, "1.5"),
        ("a", IndexError, "'a'"),
        (K[::0], ValueError, "zero"),
        (K[[True, False]], ValueError, "mask"),
        (K[[0, 1], [0, 1, 2]], ValueError, "broadcast"),
    ],
)
def test_bad_keys(key, error, words):
    with pytest.raises(error, match=words):
        run_eagerly(lambda x: x[key], X)


@pytest.mark.parametrize("function", [lambda x: x[4], lambda x: assigned(x, -5, 0.0), lambda x: x[[True, False]]])
def test_an_index_beyond_a_run_time_size_raises(function):
    with pytest.raises(ValueError, match=r"etitem: .*4"):
        run_compiled(function, X, unknown=[0])


def test_in_place_ops_and_set_value_reach_views():
    x = graphc.zeros([2, 3])
    row, transposed = x[1], x.T
    x[0].add_(graphc.ones([3]))
    x[1, 1:].set_value(np.array([4, 5], "float32"))
    x.scale_(2.0)
    graphc.assign(graphc.full([2], 7.0), x[:, 0])
    assert x.tolist() == transposed.T.tolist() == [[7, 2, 2], [7, 8, 10]]
    assert row.tolist() == [7, 8, 10]


def test_a_parameter_is_written_through_a_view_of_its_data():
    weight = graphc.create_parameter([2, 2], "float32", default_initializer=graphc.nn.initializer.Constant(1))
    weight.detach()[0][1:].zero_()
    weight[1].fill_(3)
    assert weight.tolist() == [[1, 0], [3, 3]]
    assert weight.is_leaf and not weight.stop_gradient


def test_transposing_a_view_in_place_leaves_its_base_alone():
    x = graphc.arange(4)
    x.reshape([2, 2]).t_()
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("target", "other"), [([1], [3]), ([3], [1, 3]), ([2, 1], [2, 2]), ([], [2])])
def test_an_in_place_op_does_not_broadcast_its_target(target, other):
    x = graphc.zeros(target)
    with pytest.raises(ValueError, match=r"add_: .* does not fit in place"):
        x.add_(graphc.ones(other))
    assert x.shape == target
