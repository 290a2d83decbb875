"""Shuffles, patches, warps and the routing of tokens, against loops and SciPy."""

import itertools

import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, normal, run_compiled, run_eagerly
from scipy import ndimage

import graphc
from graphc.nn import functional as F

X = normal(4, 8, 4, 6, dtype="float64")
PATCHES = {"kernel_sizes": [2, 3], "strides": [2, 1], "paddings": [1, 0, 2, 3], "dilations": [1, 2]}


def rearranged(x):
    columns, line = F.unfold(x, **PATCHES), x[:, :, 0]
    return [
        F.pixel_shuffle(x, 2),
        F.pixel_unshuffle(F.pixel_shuffle(x, 2).moveaxis(1, 3), 2, "NHWC").moveaxis(3, 1),
        F.channel_shuffle(x, 2),
        F.temporal_shift(x, 2, 0.2),
        columns,
        F.fold(columns, [4, 6], **PATCHES),
        F.conv1d_transpose(line, graphc.to_tensor(X[0, :, :2, :3]).astype(x.dtype), graphc.ones([1], x.dtype), 2),
    ]


def by_loops(x):
    shuffled, enlarged = np.zeros((4, 2, 8, 12)), np.ones((4, 2, 13))
    for i, j in itertools.product(range(2), repeat=2):
        shuffled[:, :, i::2, j::2] = x[:, 2 * i + j :: 4]
    shifted = x.copy()
    shifted[:, :3] = 0
    shifted[1::2, :1], shifted[::2, 1:3] = x[::2, :1], x[1::2, 1:3]
    padded, columns = np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 3)]), []
    sums = np.zeros_like(padded)
    for i, j in itertools.product(range(0, 6, 2), range(5)):
        columns.append(padded[:, :, i : i + 2, j : j + 5 : 2])
        sums[:, :, i : i + 2, j : j + 5 : 2] += columns[-1]
    for i in range(6):
        enlarged[:, :, 2 * i : 2 * i + 3] += np.tensordot(x[:, :, 0, i], X[0, :, :2, :3], 1)
    interleaved = x[:, [0, 4, 1, 5, 2, 6, 3, 7]]
    return [shuffled, x, interleaved, shifted, np.stack(columns, -1).reshape(4, 48, 15), sums[:, :, 1:5, :6], enlarged]


@pytest.mark.parametrize("unknown", [[0], pytest.param([0, 1, 2, 3], marks=pytest.mark.thorough)])
def test_rearrangements(unknown):
    check_op(rearranged, by_loops, X, unknown=unknown)


@pytest.mark.thorough
def test_gradients_of_rearrangements():
    check_gradient(rearranged, X, unknown=[0])


def sampled(x, grid, mode, padding, align_corners):
    sizes = np.array(x.shape[2:])
    at = (grid[..., ::-1] + 1) / 2 * (sizes - 1) if align_corners else (grid[..., ::-1] + 1) / 2 * sizes - 0.5
    beyond = {"zeros": "grid-constant", "border": "nearest", "reflection": "mirror" if align_corners else "reflect"}
    options = {"order": int(mode == "bilinear"), "mode": beyond[padding]}
    pairs = zip(x, np.moveaxis(at, -1, 1), strict=True)
    return np.array([[ndimage.map_coordinates(plane, points, **options) for plane in image] for image, points in pairs])


SAMPLINGS = list(itertools.product(["bilinear", "nearest"], ["zeros", "border", "reflection"], [False, True]))


@pytest.mark.parametrize("sizes", [(5, 4), (3, 2, 4)])
def test_every_way_to_sample(sizes):
    x, grid = normal(2, 3, *sizes, dtype="float64"), 1.5 * normal(2, *sizes[::-1], len(sizes), dtype="float64")
    for how in SAMPLINGS:
        assert_close(F.grid_sample(graphc.to_tensor(x), graphc.to_tensor(grid), *how).numpy(), sampled(x, grid, *how))


def warped(x, theta):
    shape = [x.shape[0], 1, graphc.shape(x)[2], 3]
    return [F.grid_sample(x, F.affine_grid(theta, shape, how[2]), *how) for how in SAMPLINGS[::5]]


def test_affine_warps():
    def reference(x, theta):
        for how in SAMPLINGS[::5]:
            rows, columns = (np.linspace(-1, 1, n) * (1 if how[2] else 1 - 1 / n) for n in (4, 3))
            points = np.stack([*np.meshgrid(columns, rows), np.ones((4, 3))], -1)
            yield sampled(x, np.einsum("hwk,njk->nhwj", points, theta), *how)

    check_op(warped, lambda *arrays: list(reference(*arrays)), X, normal(4, 2, 3, dtype="float64"), unknown=[0, 2, 3])


@pytest.mark.thorough
def test_gradients_of_warps():
    check_gradient(warped, X, normal(4, 2, 3, dtype="float64"), unknown=[0, 3])


def test_a_point_that_is_nowhere_reads_zeros():
    grid = graphc.to_tensor([[[[np.nan, 0], [np.inf, 0], [0, -1e30], [3, 3]]]], "float32")
    assert not F.grid_sample(graphc.full([1, 1, 2, 2], np.inf), grid).numpy().any()


ROUTES = np.array([[2, 0], [1, -1], [-1, 1], [1, 2]], "int32")


def routed(x, shares, routes, loads=(1, 3, 2), **options):
    rows, row_map, weights, scales, experts = F.moe_permute(
        x, x * 2, routes, shares, 3, loads, 2, return_expert_indices=True, **options
    )
    restored = F.moe_unpermute(rows, row_map, routes, weights, graphc.shape(x)[0], 3, using_weighted_combine=True)
    return [rows, row_map, weights, scales, experts, *restored]


def test_tokens_go_to_their_experts_and_back():
    def reference(x, shares, routes):
        experts, tokens = np.array([0, -1, 1, 1, 1, -1, 2, 2]), [0, 0, 1, 2, 3, 0, 0, 3]
        rows, used = x[tokens] * (experts >= 0)[:, None], shares * (routes >= 0)
        weights = (used[tokens] * (routes[tokens] == experts[:, None])).sum(1)
        row_map = [[0, -1, 6], [-1, 2, -1], [-1, 3, -1], [-1, 4, 7]]
        return [rows, row_map, weights, rows * 2, experts, x * used.sum(1, keepdims=True), used]

    arrays = X[:, 0, 0], X[:, 1, 0, :2], ROUTES
    check_op(routed, reference, *arrays, unknown=[0])
    counted = run_eagerly(lambda *tensors: routed(*tensors, loads=[], override_buffer_size=10), *arrays)
    assert counted[4].tolist() == [0, -1, 1, 1, 1, -1, 2, 2, -1, -1]
    with pytest.raises(ValueError, match="1 tokens too many"):
        run_eagerly(lambda *tensors: routed(*tensors, loads=[1, 2, 2]), *arrays)


@pytest.mark.thorough
def test_gradients_of_routing():
    check_gradient(routed, X[:, 0, 0], X[:, 1, 0, :2], ROUTES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: F.pixel_shuffle(x, 3), "8, must be a multiple of 9"),
        (lambda x: F.temporal_shift(x, 3), "the batch, 4, must be a multiple of 3"),
        (lambda x: F.unfold(x, 5), "spans 5 does not fit"),
        (lambda x: F.fold(x[0], 9, 2), r"must have the shape \[8, 4, 64\]"),
        (lambda x: F.grid_sample(x, x), "grid must have the shape"),
        (lambda x: F.affine_grid(x[0], [1, 1, 2, 2]), "theta must have the shape"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(graphc.to_tensor(X))


def test_a_size_that_is_known_late_is_checked_then():
    with pytest.raises(ValueError, match="multiple of 3"):
        run_compiled(lambda x: F.channel_shuffle(x, 3), X, unknown=[1])


def test_pad_takes_no_bare_number():
    with pytest.raises(TypeError, match="pairs, not the number 2"):
        F.zeropad2d(graphc.ones([1, 1, 2, 2]), 2)
