"""Convolution, pooling, padding and resizing, against loops over the definitions."""

import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, normal, run_compiled
from scipy import ndimage

import graphc
from graphc.nn import functional as F

IMAGES = normal(2, 4, 7, 6, dtype="float64")
SIDES = [0, 2, 3]


def channels_last(function):
    return lambda x, *rest, **options: function(
        x.transpose([0, 2, 3, 1]), *rest, data_format="NHWC", **options
    ).transpose([0, 3, 1, 2])


def convolved(x, w, strides, pads, dilations, groups):
    x = np.pad(x, [(0, 0), (0, 0), *pads])
    spans = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    view = view[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    parts = zip(np.split(view, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1)


@pytest.mark.parametrize(
    ("strides", "padding", "pads", "dilations", "groups", "unknown"),
    [
        ((1, 1), 1, [(1, 1), (1, 1)], (1, 1), 1, [0]),
        ((2, 3), [1, 0, 4, 2], [(1, 0), (4, 2)], (2, 1), 2, []),
        ((2, 2), "same", [(1, 1), (0, 0)], (1, 1), 4, []),
        ((3, 1), "VALID", [(0, 0), (0, 0)], (1, 3), 1, []),
    ],
)
def test_conv2d(strides, padding, pads, dilations, groups, unknown):
    def function(x, w, b):
        return [conv(x, w, b, strides, padding, dilations, groups) for conv in (F.conv2d, channels_last(F.conv2d))]

    def reference(x, w, b):
        return [convolved(x, w, strides, pads, dilations, groups) + b[:, None, None]] * 2

    arrays = IMAGES, normal(8, 4 // groups, 3, 2, dtype="float64"), normal(8, dtype="float64")
    check_op(function, reference, *arrays, unknown=unknown)
    check_gradient(function, *arrays, unknown=unknown)


@pytest.mark.thorough
def test_convolutions_with_run_time_sizes_to_second_order():
    w = normal(4, 2, 3, 2, dtype="float64")

    def function(x):
        weight = graphc.to_tensor(w) * x.mean()
        y = F.conv2d(x, weight, stride=2, padding="SAME", groups=2)
        return F.conv2d_transpose(y.tanh(), weight, stride=2, padding=[1, 0], output_padding=1, groups=2)

    check_gradient(function, IMAGES, order=2, unknown=SIDES)


def test_conv1d():
    def reference(x, w):
        return convolved(x[..., None], w[..., None], (2, 1), [(1, 2), (0, 0)], (2, 1), 1)[..., 0]

    check_op(lambda x, w: F.conv1d(x, w, None, 2, [1, 2], 2), reference, normal(2, 3, 9), normal(5, 3, 2), unknown=[0])


def test_conv2d_transpose():
    def function(x, w):
        options = {"stride": (2, 3), "padding": (1, 3), "dilation": (2, 1), "groups": 2}
        sized = channels_last(F.conv2d_transpose)(x, w, output_size=[16, 13], **options)
        return F.conv2d_transpose(x, w, output_padding=(1, 2), **options), sized

    def reference(x, w):
        y = np.zeros((2, 6, 20, 20))
        for c, i, j in np.ndindex(4, 3, 2):
            outputs = slice(c // 2 * 3, c // 2 * 3 + 3)
            y[:, outputs, 2 * i : 2 * i + 14 : 2, j : j + 18 : 3] += x[:, c, None] * w[c, :, i, j, None, None]
        return [y[:, :, 1:17, 3:16]] * 2

    check_op(function, reference, IMAGES, normal(4, 3, 3, 2, dtype="float64"), unknown=[0])


@pytest.mark.parametrize(
    ("kernel", "strides", "pads", "groups", "unknown"),
    [
        ((3, 3), (2, 2), (1, 1), 1, [0, 2, 3]),
        ((4, 1), (2, 2), (1, 0), 2, []),
        ((5, 2), (3, 4), (3, 0), 4, [2]),
        ((8, 3), (8, 1), (0, 2), 1, []),
    ],
)
def test_a_strided_conv2d_transpose_multiplies_no_inserted_zero(kernel, strides, pads, groups, unknown):
    x, w = abs(normal(2, 4, 5, 6, dtype="float64")), normal(4, 3, *kernel, dtype="float64")
    w[0, 0, 0, 0] = np.inf

    def function(x):
        return F.conv2d_transpose(x, graphc.to_tensor(w), None, strides, pads, (1, 0), groups=groups)

    def reference(x):
        y = np.zeros((2, 3 * groups, 4 * strides[0] + kernel[0] + 1, 5 * strides[1] + kernel[1]))
        for c, i, j in np.ndindex(4, *kernel):
            first = c // (4 // groups) * 3
            y[:, first : first + 3, i :: strides[0], j :: strides[1]][..., :5, :6] += (
                x[:, c, None] * w[c, :, i, j, None, None]
            )
        return y[..., pads[0] : y.shape[2] - pads[0], pads[1] : y.shape[3] - pads[1]]

    found, expected = run_compiled(function, x, unknown=unknown)[0], reference(x)
    # At the border the infinite weight still meets the padding.
    assert_close(found[..., :5, :4], expected[..., :5, :4])
    w[0, 0, 0, 0] = 1
    check_op(function, reference, x, unknown=unknown)


def cells(x, rows, columns, combine):
    """Combine each (start, stop) range of rows with each of columns."""
    grid = [[combine(x[..., max(a, 0) : b, max(c, 0) : d], axis=(2, 3)) for c, d in columns] for a, b in rows]
    return np.moveaxis(np.array(grid), (0, 1), (2, 3))


def pools(x):
    return [
        F.max_pool2d(x, 2),
        F.max_pool2d(x, 2, ceil_mode=True),
        channels_last(F.max_pool2d)(x, 3, 2, 1),
        F.avg_pool2d(x, 3, 2, 1),
        channels_last(F.avg_pool2d)(x, 3, 2, 1, exclusive=False),
        F.avg_pool2d(x, 2, divisor_override=3),
        F.adaptive_avg_pool2d(x, 1),
        channels_last(F.adaptive_avg_pool2d)(x, (3, None)),
        F.interpolate(x, [2, 2], mode="area"),
    ]


@pytest.mark.parametrize("unknown", [[], SIDES])
@pytest.mark.thorough
def test_pooling(unknown):
    def reference(x):
        pairs, triples = [(i, i + 2) for i in (0, 2, 4, 6)], [(i, i + 3) for i in (-1, 1, 3, 5)]
        return [
            cells(x, pairs[:3], pairs[:3], np.max),
            cells(x, pairs, pairs[:3], np.max),
            cells(x, triples, triples[:3], np.max),
            cells(x, triples, triples[:3], np.mean),
            cells(x, triples, triples[:3], np.sum) / 9,
            cells(x, pairs[:3], pairs[:3], np.sum) / 3,
            x.mean((2, 3), keepdims=True),
            cells(x, [(0, 3), (2, 5), (4, 7)], [(i, i + 1) for i in range(6)], np.mean),
            cells(x, [(0, 4), (3, 7)], [(0, 3), (3, 6)], np.mean),
        ]

    check_op(pools, reference, IMAGES, unknown=unknown)
    check_gradient(pools, IMAGES, unknown=unknown)


def test_max_pool_picks_the_first_of_equal_elements():
    def function(x):
        y, mask = F.max_pool2d(x, 2, return_mask=True)
        return mask, graphc.static.gradients(y, x)[0]

    mask, gradient = run_compiled(function, np.float32([[[[0, 5, 1, 1], [5, 5, 1, 1]]]]))
    assert mask.dtype == np.int32 and mask.ravel().tolist() == [1, 2]
    assert_close(gradient[0, 0], [[0, 1, 1, 0], [0, 0, 0, 0]])


def test_empty_images_give_empty_results_and_gradients():
    for shape, pooled in (([0, 2, 4, 4], [0, 2, 2, 2]), ([1, 2, 0, 4], [1, 2, 0, 2])):
        x = graphc.to_tensor(np.zeros(shape, "float32"), stop_gradient=False)
        for y in (F.max_pool2d(x, 2), F.avg_pool2d(x, 2), F.conv2d(x, graphc.ones([2, 2, 2, 2]), stride=2)):
            assert y.shape == pooled and graphc.grad(y, x)[0].shape == shape


def test_pad():
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

    def function(x, amounts):
        return [
            *(F.pad(x, [1, 2, 3, 0], mode) for mode in modes),
            channels_last(F.pad)(x, amounts, "reflect"),
            F.pad(x, [1, 0, 0, 2, 0, 0, 0, 1], value=1.5),
            F.pad(x, [-1, 2]),
        ]

    def reference(x, amounts):
        return [
            *(np.pad(x, [(0, 0), (0, 0), (3, 0), (1, 2)], mode) for mode in [*modes.values(), "reflect"]),
            np.pad(x, [(1, 0), (0, 2), (0, 0), (0, 1)], constant_values=1.5),
            np.pad(x[..., 1:], [(0, 0), (0, 0), (0, 0), (0, 2)]),
        ]

    check_op(function, reference, IMAGES, np.int32([1, 2, 3, 0]), unknown=[2, 3])
    check_gradient(function, IMAGES, np.int32([1, 2, 3, 0]))


def resized(x):
    return [
        F.upsample(x, scale_factor=2),
        F.interpolate(x, [10, 4], mode="bilinear"),
        channels_last(F.interpolate)(x, [10, 4], mode="bilinear", align_corners=True),
        F.interpolate(x, scale_factor=graphc.to_tensor([1.5, 2.0]), mode="bilinear", align_mode=1),
        F.interpolate(x[0], [9], mode="linear"),
        F.interpolate(x[None], [5, 3, 8], mode="trilinear"),
    ]


def test_interpolate():
    def sampled(x, *positions):
        grid = np.meshgrid(*map(np.arange, x.shape[: -len(positions)]), *positions, indexing="ij")
        return ndimage.map_coordinates(x, grid, order=1, mode="nearest")

    def centers(size, count):
        return (np.arange(count) + 0.5) * size / count - 0.5

    def reference(x):
        return [
            x.repeat(2, 2).repeat(2, 3),
            sampled(x, centers(7, 10), centers(6, 4)),
            sampled(x, np.linspace(0, 6, 10), np.linspace(0, 5, 4)),
            sampled(x, np.arange(10) / 1.5, np.arange(12) / 2),
            sampled(x[0], centers(6, 9)),
            sampled(x[None], centers(4, 5), centers(7, 3), centers(6, 8)),
        ]

    check_op(resized, reference, IMAGES, unknown=[2, 3])
    check_gradient(resized, IMAGES)


def test_cubic_and_antialiased_filters():
    def function(x):
        return [
            F.interpolate(x, [1, 15], mode="bicubic", align_corners=True)[0, 0, 0, 4:9],
            F.interpolate(x, [1, 4], mode="bilinear", antialias=True)[0, 0, 0],
            F.interpolate(x, [1, 16], mode="bicubic", antialias=True)[0, 0, 0, 6:10],
        ]

    impulse = np.eye(8)[3].reshape(1, 1, 1, 8)
    responses = [0, 0.59375, 1, 0.59375, 0], [0, 0.375, 0.125, 0], [0.8671875, 0.8671875, 0.2265625, -0.0703125]
    check_op(function, lambda x: responses, impulse, unknown=[3])
    check_gradient(function, impulse)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: F.conv2d(x, graphc.ones([2, 3, 1, 1])), ValueError, "channels"),
        (lambda x: F.conv2d(x, graphc.ones([3, 1, 1, 1]), groups=2), ValueError, "2 groups"),
        (lambda x: F.conv2d(x, graphc.ones([2, 2, 5, 5])), ValueError, "spans 5"),
        (lambda x: F.conv2d(x, x.astype("float64")), TypeError, "float64"),
        (lambda x: F.conv2d(x, x, stride=0), ValueError, "stride"),
        (lambda x: F.conv2d(x, x, padding=[[1, 1]] * 4), ValueError, "batch"),
        (lambda x: F.conv2d(x, x, padding="full"), ValueError, "FULL"),
        (lambda x: F.conv2d_transpose(x, x, stride=2, output_size=12), ValueError, "at most 11"),
        (lambda x: F.conv2d_transpose(x, x, output_padding=1), ValueError, "output_padding"),
        (lambda x: F.max_pool2d(x, 2, data_format="CHWN"), ValueError, "CHWN"),
        (lambda x: F.avg_pool2d(x, 2, padding="VALID", ceil_mode=True), ValueError, "ceil_mode"),
        (lambda x: F.pad(x, [4, 0, 0, 0], "reflect"), ValueError, "reflect 4"),
        (lambda x: F.pad(x, [1, 1, 1]), ValueError, "pairs"),
        (lambda x: F.interpolate(x), ValueError, "size"),
        (lambda x: F.interpolate(x, [2, 2], mode="linear"), ValueError, "rank"),
        (lambda x: F.interpolate(x, scale_factor=-1), ValueError, "positive"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call(graphc.ones([2, 2, 4, 4]))


def test_conv3d():
    def function(x, w):
        last = F.conv3d(x.transpose([0, 2, 3, 4, 1]), w, stride=(1, 2, 1), data_format="NDHWC")
        return F.conv3d(x, w, stride=(1, 2, 1)), last.transpose([0, 4, 1, 2, 3])

    def reference(x, w):
        view = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3, 4))[:, :, :, ::2]
        return [np.einsum("ncdhwijk,ocijk->nodhw", view, w)] * 2

    arrays = normal(2, 2, 3, 5, 4, dtype="float64"), normal(3, 2, 2, 3, 2, dtype="float64")
    check_op(function, reference, *arrays, unknown=[0])
    check_gradient(function, *arrays)


def test_layers_for_volumes():
    model = graphc.nn.Sequential(graphc.nn.Conv3D(2, 3, 2, padding=1), graphc.nn.BatchNorm3D(3))
    out = model(graphc.to_tensor(normal(2, 2, 3, 4, 5))).numpy()
    assert out.shape == (2, 3, 4, 5, 6)
    assert_close(out.std((0, 2, 3, 4)), np.ones(3), 1e-3)


def test_pooling_over_one_axis():
    def function(x):
        return graphc.nn.MaxPool1D(3, 2, 1)(x), graphc.nn.AvgPool1D(3, 2, 1)(x)

    def reference(x):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1)], constant_values=np.nan)
        view = np.lib.stride_tricks.sliding_window_view(padded, 3, 2)[:, :, ::2]
        return np.nanmax(view, -1), np.nanmean(view, -1)

    check_op(function, reference, IMAGES[..., 0], unknown=[0])
    check_gradient(function, IMAGES[..., 0])
