"""The layers of `static.nn`, and the ops and Layers that came with them, against NumPy and SciPy."""

import numpy as np
import pytest
from harness import check_gradient, check_op, normal
from programs import close, differentiable, run, start, stored
from scipy import ndimage

import graphc
from graphc import ParamAttr, nn, static
from graphc.nn import functional as F
from graphc.nn.functional.deformable import deform_conv2d
from graphc.nn.functional.norm import spectral_norm

N = static.nn


def doubles(*shapes):
    return [normal(*shape, dtype="float64", seed=seed) for seed, shape in enumerate(shapes)]


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def transposed_3d(x, w):
    out = np.zeros((len(x), w.shape[1], *((n - 1) * 2 + k for n, k in zip(x.shape[2:], w.shape[2:], strict=True))))
    for d, h, v in np.ndindex(x.shape[2:]):
        out[:, :, 2 * d : 2 * d + 2, 2 * h : 2 * h + 3, 2 * v : 2 * v + 2] += np.tensordot(x[:, :, d, h, v], w, 1)
    return out


def deformed(x, offset, w, mask):
    """Stride 2, padding 1, two groups of filters and two of offsets."""
    out = np.zeros((len(x), len(w), *offset.shape[2:]))
    rows, columns = np.indices(offset.shape[2:]) * 2 - 1
    for n, f, c, i, j in np.ndindex(len(x), *w.shape):
        channel = f // (len(w) // 2) * w.shape[1] + c
        tap = (channel // 2 * 2 + i) * 2 + j
        at = [rows + i + offset[n, 2 * tap], columns + j + offset[n, 2 * tap + 1]]
        out[n, f] += (
            w[f, c, i, j] * mask[n, tap] * ndimage.map_coordinates(x[n, channel], at, order=1, mode="grid-constant")
        )
    return out


OPS = {
    "prelu": (F.prelu, lambda x, w: np.where(x > 0, x, x * w[:, None]), [(2, 3, 4), (3,)]),
    "prelu_last": (lambda x, w: F.prelu(x, w, "NLC"), lambda x, w: np.where(x > 0, x, x * w), [(2, 3, 4), (4,)]),
    "bilinear": (
        F.bilinear,
        lambda a, b, w, c: np.einsum("ni,kij,nj->nk", a, w, b) + c,
        [(2, 3), (2, 4), (5, 3, 4), (1, 5)],
    ),
    "instance_norm": (
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b, data_format="NHWC"),
        lambda x, w, b: standardized(x, (1, 2)) * w + b,
        [(2, 3, 4, 5), (5,), (5,)],
    ),
    "conv3d_transpose": (
        lambda x, w: F.conv3d_transpose(x, w, stride=2),
        transposed_3d,
        [(2, 2, 2, 3, 2), (2, 3, 2, 3, 2)],
    ),
    "deform_conv2d": (
        lambda x, offset, w, mask: deform_conv2d(x, offset, w, None, 2, 1, 1, 2, 2, mask),
        deformed,
        [(2, 4, 4, 5), (2, 16, 3, 3), (4, 2, 2, 2), (2, 8, 3, 3)],
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    function, reference, shapes = OPS[name]
    check_op(function, reference, *doubles(*shapes))
    check_gradient(function, *doubles(*shapes))


def test_spectral_norm_divides_by_the_largest_singular_value():
    (w,), (u, v) = doubles((2, 3, 2)), (graphc.ones([size], "float64") for size in (3, 4))
    w = w + 2  # Far from a tie of singular values, so that few steps do.
    check_op(
        lambda w: spectral_norm(w, u, v, 1, 12, 0), lambda w: w / np.linalg.norm(w.swapaxes(0, 1).reshape(3, 4), 2), w
    )
    check_gradient(lambda w: spectral_norm(w, u, v, 1, 12, 0), w)


# Each function, the Layer that computes the same, the input's shape, and the parameters as Paddle 3.3 has them.
PAIRS = [
    (
        lambda x: N.conv2d(x, 6, 3, 2, 1, groups=2),
        lambda: nn.Conv2D(4, 6, 3, 2, 1, groups=2),
        (2, 4, 5, 5),
        "conv2d_0.w_0 conv2d_0.b_0",
    ),
    (
        lambda x: N.conv3d(x, 2, 2, bias_attr=False, name="c"),
        lambda: nn.Conv3D(1, 2, 2, bias_attr=False),
        (1, 1, 3, 3, 3),
        "c.w_0",
    ),
    (
        lambda x: N.conv2d_transpose(x, 2, [7, 8], stride=2, data_format="NHWC"),
        lambda: nn.Conv2DTranspose(1, 2, [3, 4], 2, data_format="NHWC"),
        (2, 3, 3, 1),
        "conv2d_transpose_0.w_0 conv2d_transpose_0.b_0",
    ),
    (
        lambda x: N.conv3d_transpose(x, 4, filter_size=2, dilation=3, groups=2),
        lambda: nn.Conv3DTranspose(2, 4, 2, dilation=3, groups=2),
        (1, 2, 2, 2, 2),
        "conv3d_transpose_0.w_0 conv3d_transpose_0.b_0",
    ),
    (
        lambda x: N.batch_norm(x, "relu", moving_mean_name="m"),
        lambda: nn.BatchNorm(3, "relu"),
        (4, 3, 2),
        "batch_norm_0.w_0 batch_norm_0.b_0 m batch_norm_0.w_1",
    ),
    (lambda x: N.group_norm(x, 2), lambda: nn.GroupNorm(2, 4, affine=False), (2, 4, 3), ""),
    (lambda x: N.group_norm(x, 2, 1e-5, "s", "t"), lambda: nn.GroupNorm(2, 4), (2, 4, 3), "s t"),
    (
        lambda x: N.instance_norm(x, 1e-5, ParamAttr(), True),
        lambda: nn.InstanceNorm2D(2),
        (2, 2, 3, 3),
        "instance_norm_0.w_0 instance_norm_0.b_0",
    ),
    (lambda x: N.layer_norm(x, shift=False), lambda: nn.LayerNorm([2, 3], bias=False), (2, 2, 3), "layer_norm_0.w_0"),
    (lambda x: N.prelu(x, "channel"), lambda: nn.PReLU(3), (2, 3, 2, 2), "prelu_0.w_0"),
    (
        lambda x: N.spectral_norm(x, 1, 2),
        lambda: nn.SpectralNorm([2, 3], 1, 2),
        (2, 3),
        "spectral_norm_0.w_0 spectral_norm_0.w_1",
    ),
]


@pytest.mark.parametrize(("function", "make", "shape", "names"), PAIRS)
def test_a_function_is_its_layer_under_paddles_names(function, make, shape, names):
    layer, x = make(), normal(*shape)
    for seed, parameter in enumerate(layer.parameters()):
        parameter.set_value(np.abs(normal(*parameter.shape, seed=seed)))
    graphc.enable_static()
    with graphc.utils.unique_name.guard():
        y = function(static.data("x", shape))
    parameters = static.default_main_program().all_parameters()
    assert [parameter.name for parameter in parameters] == names.split()
    for ours, theirs in zip(parameters, layer.parameters(), strict=True):
        ours.set_value(theirs.numpy().reshape(ours.shape))
    (got,) = run({"x": x}, [y])
    graphc.disable_static()
    close(got, layer(graphc.to_tensor(x)).numpy())


def test_the_other_functions(static_mode):
    x, ids, ones = static.data("x", [-1, 2, 3, 3]), static.data("ids", [-1], "int64"), nn.initializer.Constant(1)
    rows = N.embedding(ids, (4, 2), padding_idx=-1, param_attr=ones)
    fetches = [
        rows,
        N.bilinear_tensor_product(rows, rows * 2, 1, param_attr=ones, bias_attr=ones),
        N.prelu(x, "element"),
        N.deform_conv2d(x, graphc.zeros([2, 2, 3, 3]), None, 1, 1, weight_attr=ones),
    ]
    start()
    image = normal(2, 2, 3, 3)
    expected = [[[1, 1], [0, 0]], [[9], [1]], np.where(image > 0, image, image / 4), image.sum(1, keepdims=True)]
    for got, want in zip(run({"x": image, "ids": np.int64([0, 3])}, fetches), expected, strict=True):
        close(got, want)


def test_weight_norm_starts_as_its_initializer_and_trains_both_parts(static_mode):
    first = np.float32([[3, 1], [4, 0]])
    y = N.fc(static.data("x", [2, 2]), 2, 1, static.WeightNormParamAttr(1, "w", nn.initializer.Assign(first)), False)
    graphc.optimizer.SGD(1).minimize(y.sum())
    start()
    close(stored("w_g"), [[5, 1]])
    close(run({"x": np.eye(2, dtype="float32")}, [y])[0], first)
    close(stored("w_g"), [[3.6, 0]])
    close(stored("w_v"), [[2.84, 1], [4.12, -1]])


def test_static_pylayer(static_mode):
    x = differentiable("x", [-1])
    y, stopped = N.static_pylayer(graphc.exp, [x], lambda dy: dy * 3), N.static_pylayer(graphc.exp, [x])
    close(run({"x": np.float32([0, 1])}, [y, *static.gradients(y + stopped, x)]), [np.exp([0, 1]), [3, 3]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: N.conv2d(x, 3, 1, groups=2), "groups=2 must be positive and divide"),
        (lambda x: N.conv2d(x, 2, 1, data_format="NHWC"), r"must be known on the axes \[3\]"),
        (lambda x: N.conv3d(x, 2, 1), "must have rank 5"),
        (lambda x: N.conv2d(x, 2, 1, param_attr=False), "needs its weight"),
        (lambda x: N.conv2d_transpose(x, 2), "without filter_size"),
        (lambda x: N.prelu(x, "each"), "mode must be one of"),
        (lambda x: N.deform_conv2d(x, x, None, 2, 1), "offset must have the shape"),
        (lambda x: N.batch_norm(x.astype("int32")), "floating"),
        (lambda x: N.embedding(x, 5), "size must be"),
    ],
)
def test_a_mistake_is_named_at_its_line(build, message, static_mode):
    with pytest.raises((ValueError, TypeError), match=rf"(?s){message}.*test_static_layers\.py"):
        build(static.data("x", [-1, 4, 5, -1]))
