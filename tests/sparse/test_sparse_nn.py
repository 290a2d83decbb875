"""Sparse layers and masked ops, against their dense forms."""

import numpy as np
import pytest
import scipy.special
from harness import assert_close, check_gradient, check_op, normal, run_eagerly

import graphc
from graphc import nn, sparse
from graphc.nn import functional as F
from graphc.sparse.nn import functional as S

thorough = pytest.mark.thorough


def cloud(*shape, count=25):
    """Coordinates, with repeats, and three channels for each."""
    rng = np.random.default_rng(0)
    return np.stack([rng.integers(0, size, count) for size in shape], 1), normal(count, 3, dtype="float64")


def image(places, values, shape):
    return sparse.sparse_coo_tensor(places.T, values, [*shape, 3], stop_gradient=values.stop_gradient)


def dense(places, values, shape):
    result = np.zeros((*shape, values.shape[1]))
    np.add.at(result, tuple(places.T), values)
    return result


def convolved(x, weight, **settings):
    rank = x.ndim - 2
    weight = weight.transpose(rank + 1, rank, *range(rank))
    function, name = (F.conv2d, "NHWC") if rank == 2 else (F.conv3d, "NDHWC")
    return run_eagerly(lambda x, w: function(x, w, data_format=name, **settings), x, weight)[0]


@pytest.mark.parametrize(
    ("shape", "kernel", "settings", "count"),
    [
        ((2, 7, 6), (3, 2), {"stride": (2, 1), "padding": (1, 0), "dilation": 2}, 25),
        pytest.param((2, 5, 4, 6), (3, 1, 3), {"stride": 2, "padding": "SAME"}, 25, marks=thorough),
        pytest.param((1, 4, 4), (3, 3), {}, 0, marks=thorough),
    ],
)
def test_convolutions(shape, kernel, settings, count):
    rank, bias = len(kernel), normal(4, dtype="float64")
    dilation = settings.get("dilation", 1)

    def function(places, values):
        x, w, b = image(places, values, shape), *map(graphc.to_tensor, (weight, bias))
        everywhere = getattr(S, f"conv{rank}d")(x, w, b, **settings)
        return everywhere.to_dense(), getattr(S, f"subm_conv{rank}d")(x, w, b, dilation=dilation).to_dense()

    def reference(places, values):
        x, stored = dense(places, values, shape), dense(places, np.ones((count, 1)), shape)
        reached = convolved(stored, np.ones((*kernel, 1, 1)), **settings) > 0
        spans = [(size - 1) * dilation + 1 for size in kernel]
        around = [margin for span in spans for margin in (span // 2, (span - 1) // 2)]
        centred = convolved(x, weight, padding=around, dilation=dilation)
        return (convolved(x, weight, **settings) + bias) * reached, (centred + bias) * (stored > 0)

    weight = normal(*kernel, 3, 4, dtype="float64", seed=1)
    check_op(function, reference, *cloud(*shape, count=count), unknown=[0])


@pytest.mark.parametrize("ceil_mode", [False, pytest.param(True, marks=thorough)])
def test_pooling_looks_at_the_entries_alone(ceil_mode):
    shape = (2, 5, 4, 6)

    def reference(places, values):
        x = np.where(dense(places, np.ones_like(values), shape) > 0, dense(places, values, shape), -np.inf)
        (most,) = run_eagerly(lambda x: F.max_pool3d(x, 3, 2, ceil_mode=ceil_mode, data_format="NDHWC"), x)
        return np.where(np.isinf(most), 0, most)

    pool = sparse.nn.MaxPool3D(3, 2, ceil_mode=ceil_mode)
    check_op(lambda places, values: pool(image(places, values, shape)).to_dense(), reference, *cloud(*shape))


def test_softmax_is_over_the_entries_alone():
    x = np.where(normal(3, 4, 5) > 0, normal(3, 4, 5, dtype="float64", seed=1) * 400, 0)

    def function(x):
        layouts = [(x.to_sparse_csr(), -1), (x.to_sparse_coo(3), 0), (x.to_sparse_coo(1), 2)]
        return [S.softmax(each, axis).to_dense() for each, axis in layouts]

    def reference(x):
        stored = [np.nan_to_num(scipy.special.softmax(np.where(x == 0, -np.inf, x), axis)) for axis in (-1, 0)]
        return [*stored, scipy.special.softmax(x, 2)]

    check_op(function, reference, x)


@thorough
def test_gradients():
    shape = (2, 4, 3, 4)
    places, values = cloud(*shape, count=12)

    def function(values, weight):
        x = image(graphc.to_tensor(places), values, shape)
        results = [S.conv3d(x, weight, stride=2, padding=1), S.subm_conv3d(x, weight), S.max_pool3d(x, 2, 1)]
        return [y.to_dense() for y in (*results, S.softmax(x, 1), S.leaky_relu(x), S.relu6(x))]

    check_gradient(function, values, normal(3, 1, 2, 3, 2, dtype="float64"))


def test_a_network_trains_on_a_grid_too_large_to_store():
    graphc.seed(0)
    places, values = cloud(2, 4, 4, 4, count=60)
    x = image(
        graphc.to_tensor(places + np.array([0, 9000, 9000, 9000])),
        graphc.to_tensor(values, "float32"),
        (2, *[10**4] * 3),
    )
    layers = sparse.nn.SubmConv3D(3, 8, 3), sparse.nn.BatchNorm(8), sparse.nn.ReLU(), sparse.nn.Conv3D(8, 1, 2, 2)
    network = sparse.nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(*layers))
    assert type(network[1]) is sparse.nn.SyncBatchNorm
    assert type(nn.SyncBatchNorm.convert_sync_batchnorm(layers[1])) is sparse.nn.BatchNorm
    optimizer, losses = graphc.optimizer.Adam(0.02, parameters=network.parameters()), []
    for _ in range(20):
        losses.append((network(x).values() - 1).square().mean())
        losses[-1].backward()
        optimizer.step()
        optimizer.clear_grad()
    assert losses[-1] < losses[0] / 10 and network[1]._mean.any()


def test_masked_ops_and_quotients():
    mask, x, y = normal(2, 3, 4) > 0, normal(2, 3, 5, dtype="float64"), normal(2, 5, 4, dtype="float64", seed=1)

    def function(x, y):
        pattern = graphc.to_tensor(mask).astype("float64").to_sparse_csr()
        product = sparse.masked_matmul(x, y, pattern)
        sums = sparse.addmm(x, product, y.mT, 2.0, 3.0), sparse.addmm(pattern, x.to_sparse_csr(), y.to_sparse_csr())
        return [z.to_dense() for z in (product, sparse.mask_as(x @ y, pattern) / 4, product / pattern, *sums)]

    def reference(x, y):
        return x @ y * mask, x @ y * mask / 4, x @ y * mask / mask, 2 * x + 3 * (x @ y * mask) @ y.mT, mask + x @ y

    check_op(function, reference, x, y)


def test_casting_copying_and_the_gradient_of_a_conversion():
    x = graphc.to_tensor([[0, 1.5], [2, 0]], stop_gradient=False).to_sparse_csr()
    narrow = sparse.cast(x, "int32", "float64")
    assert [part.dtype for part in narrow.components] == [graphc.int32, graphc.int32, graphc.float64]
    (narrow * 3).backward()
    assert_close(x.grad.numpy(), np.float32([[0, 3], [3, 0]]))
    other = graphc.eye(2).to_sparse_csr().copy_(x.detach())
    assert other.numpy().tolist() == [[0, 1.5], [2, 0]] and sparse.is_same_shape(other, graphc.eye(2))
    with pytest.raises(ValueError, match="does not fit in int32"):
        sparse.cast(sparse.sparse_coo_tensor([[2**31]], [1.0]), "int32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: S.conv2d(x.to_sparse_coo(4), graphc.ones([1, 1, 3, 2])), "only the channels are dense"),
        (lambda x: S.conv2d(x, graphc.ones([1, 1, 2, 2])), r"values must have the shape \[\d+, 2\]"),
        (lambda x: S.conv2d(x, graphc.ones([9, 1, 3, 2])), "spans 9 does not fit"),
        (lambda x: S.conv2d(x, graphc.ones([1, 1, 3, 2]), data_format="NCHW"), "data_format"),
        (lambda x: sparse.nn.BatchNorm(3)(x.to_sparse_coo(4)), "only the channels may be dense"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(graphc.ones([1, 4, 4, 3]).to_sparse_coo(3))
