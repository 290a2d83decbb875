"""Pooling over volumes, over adaptive and fractional cells, and back, against loops over the cells."""

import itertools
import math

import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, normal

import graphc
from graphc.nn import functional as F

X = normal(2, 2, 4, 7, 6, dtype="float64")


def pooled(x, cells, combine):
    """`cells` has the (start, end) of each cell for each spatial axis."""
    found = [
        combine(x[(..., *(slice(*ends) for ends in cell))].reshape(*x.shape[:2], -1))
        for cell in itertools.product(*cells)
    ]
    return np.stack(found, -1).reshape(*x.shape[:2], *map(len, cells))


def means(x, cells):
    return pooled(x, cells, lambda cell: cell.mean(-1))


def maxima(x, cells):
    """With the mask. The elements are distinct."""
    largest = pooled(x, cells, lambda cell: cell.max(-1))
    found = largest.reshape(*x.shape[:2], -1, 1) == x.reshape(*x.shape[:2], 1, -1)
    return largest, found.argmax(-1).reshape(largest.shape)


def sliding(sizes, kernel, stride, padding=0):
    return [[(max(i, 0), i + kernel) for i in range(-padding, n + padding - kernel + 1, stride)] for n in sizes]


def adaptive(sizes, counts):
    return [[(i * n // k, math.ceil((i + 1) * n / k)) for i in range(k)] for n, k in zip(sizes, counts, strict=True)]


def unpooled(x, cells):
    largest = maxima(x, cells)[0]
    return np.where(np.isin(x, largest), x, 0)


def pools(x):
    image, line = x[:, :, 0], x[:, :, 0, 0]
    return [
        *F.max_pool3d(x, 3, 2, 1, return_mask=True),
        F.avg_pool3d(x.moveaxis(1, 4), 2, data_format="NDHWC").moveaxis(4, 1),
        F.adaptive_avg_pool3d(x, [2, 3, None]),
        F.adaptive_avg_pool1d(line, 4),
        *F.adaptive_max_pool3d(x, [2, 3, 4], True),
        *F.adaptive_max_pool1d(line, 8, return_indices=True),
        F.lp_pool2d(abs(image), 3, 3, 2, 1),
        F.lp_pool1d(line, math.inf, 2),
        *F.fractional_max_pool2d(image, [5, 4], random_u=0.3, return_mask=True),
        F.fractional_max_pool2d(image, [3, 1], 3, 0.6),
        F.max_unpool3d(*F.max_pool3d(x, 2, return_mask=True), 2, output_size=[4, 7, 6]),
        F.max_unpool1d(*F.max_pool1d(line, 2, return_mask=True), 2),
    ]


def references(x):
    image, line, sizes = x[:, :, 0], x[:, :, 0, 0], x.shape[2:]
    return [
        *maxima(x, sliding(sizes, 3, 2, 1)),
        means(x, sliding(sizes, 2, 2)),
        means(x, adaptive(sizes, [2, 3, 6])),
        means(line, adaptive([6], [4])),
        *maxima(x, adaptive(sizes, [2, 3, 4])),
        *maxima(line, adaptive([6], [8])),
        pooled(image, sliding(sizes[1:], 3, 2, 1), lambda cell: np.linalg.norm(cell, 3, -1)),
        maxima(line, sliding([6], 2, 2))[0],
        *maxima(image, [list(itertools.pairwise(edges)) for edges in ([0, 1, 3, 4, 6, 7], [0, 1, 3, 4, 6])]),
        maxima(image, [[(0, 3), (2, 5), (4, 7)], [(0, 3)]])[0],
        unpooled(x, sliding(sizes, 2, 2)),
        unpooled(line, sliding([6], 2, 2)),
    ]


@pytest.mark.parametrize("unknown", [[0], pytest.param([0, 3, 4], marks=pytest.mark.thorough)])
def test_values(unknown):
    check_op(pools, references, X, unknown=unknown)


@pytest.mark.thorough
def test_gradients():
    check_gradient(pools, X, unknown=[0])


def test_random_fractional_cells_cover_the_image_once():
    x, masks = graphc.arange(23.0).reshape([1, 1, 1, 23]), set()
    for _ in range(20):
        ends = F.fractional_max_pool2d(x, [1, 9]).numpy().ravel() + 1
        assert ends[-1] == 23
        assert set(np.diff(ends, prepend=0)) <= {2, 3}
        masks.add(ends.tobytes())
    assert len(masks) > 1


def test_a_window_of_zeros_has_no_gradient_from_its_norm():
    x = graphc.to_tensor([[[0.0, 0, 3, 4]]], stop_gradient=False)
    F.lp_pool1d(x, 2, 2).sum().backward()
    assert_close(x.grad.numpy(), [[[0, 0, 0.6, 0.8]]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.max_unpool3d(x, graphc.full(x.shape, 9999, "int32"), 2), "9999 is out of range"),
        (lambda x: F.max_unpool3d(x, x.astype("int32"), 2, output_size=[8, 14, 20]), "output_size is 20"),
        (lambda x: F.fractional_max_pool3d(x, 5), "is 5, above the image's size 4"),
        (lambda x: F.fractional_max_pool3d(x, 2, random_u=1), "random_u"),
        (lambda x: F.max_pool3d(x, 2, return_mask=True, data_format="NDHWC"), "channels first"),
        (lambda x: F.lp_pool2d(x[0], 0, 2), "norm_type"),
        (lambda x: F.adaptive_max_pool2d(x, 2), "rank 4"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(graphc.to_tensor(X))


def test_a_window_may_stick_out_by_less_than_a_stride():
    def function(x):
        weight = graphc.ones([1, 2, 8, 8], "float64")
        return [
            F.max_pool2d(x, 8),
            F.avg_pool2d(x, 8),
            graphc.nn.AvgPool2D(2, global_pooling=True)(x),
            F.conv2d(x, weight, stride=3),
        ]

    def reference(x):
        mean = x.mean((2, 3), keepdims=True)
        return [x.max((2, 3), keepdims=True), mean, mean, x.sum((1, 2, 3), keepdims=True)]

    check_op(function, reference, X[:, :, 0], unknown=[0])
    check_gradient(function, X[:, :, 0])


@pytest.mark.parametrize("pool", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
def test_a_grid_without_cells_gives_no_elements(pool):
    x = graphc.ones([2, 1, 5, 4]).requires_grad_()
    y = pool(x, [0, 3])
    y.sum().backward()
    assert y.shape == [2, 1, 0, 3] and x.grad.shape == x.shape and not x.grad.any()
    with pytest.raises(ValueError, match="output_size must be at least 1, not 0"):
        F.fractional_max_pool2d(x, [0, 3])
