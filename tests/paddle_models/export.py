"""Makes the archives that the tests read: tiny models, as the real Paddle exports and runs them.

    python export.py json.tar.xz      # with Paddle 3.3.1
    python export.py pdmodel.tar.xz   # with Paddle 2.6.2

A model NAME has its inputs and Paddle's outputs in NAME.npz. The parameters of a case name the INPUTS that it takes.
"""

import contextlib
import inspect
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import paddle as pd
from paddle import nn, static
from paddle.nn import functional as F
from paddle.quantization.observers import AbsmaxObserver
from paddle.vision import ops as vision

IS_OLD = pd.__version__ < "3"
random = np.random.default_rng(0)


def normal(*shape):
    """Few digits compress well, and these have no ties."""
    return ((random.permutation(np.prod(shape)).reshape(shape) - np.prod(shape) // 2) / np.prod(shape) * 4).astype("f")


def corners(*shape):
    starts = random.integers(0, 20, (*shape, 2))
    return np.concatenate([starts, starts + random.integers(3, 12, (*shape, 2))], -1).astype("f")


def weight(*shape):
    return pd.create_parameter(list(shape), "float32", default_initializer=nn.initializer.Assign(normal(*shape)))


def put(x, key, value):
    return static.setitem(x * 1, key, value)


def evaluating(layer):
    layer.eval()
    return layer


def norm(x, **options):
    return F.batch_norm(x, weight(4), pd.abs(weight(4)) + 1, weight(4), weight(4), **options)


# fmt: off
INPUTS = {
    "x": normal(2, 4, 4, 4), "y": normal(2, 4, 4, 4), "image": normal(1, 2, 4, 6), "volume": normal(1, 2, 2, 3, 4),
    "m": normal(3, 5), "n": normal(3, 5), "unit": normal(3, 5) / 5 + 0.5,
    "square": normal(4, 4) + 4 * np.eye(4, dtype="f"), "steps": normal(2, 5, 6), "lengths": np.array([3, 5]),
    "ids": random.integers(0, 3, (3, 5)), "j": np.array([2, 0, 1]), "k": random.integers(-9, 9, (3, 5), "int32"),
    "mask": normal(3, 5) > 0, "grid": normal(2, 3, 3, 2) / 2, "boxes": corners(2, 12),
    "scores": normal(2, 3, 12) / 4 + 0.5, "rois": corners(5), "counts": np.array([2, 3], "int32"),
    "heads": normal(2, 14, 2, 2), "extents": np.array([[64, 48], [32, 32]], "int32"),
}
FREE = {"x": (0, 2, 3), "y": (0, 2, 3), "image": (0, 2, 3), "steps": (0, 1)}  # Otherwise only the first axis is.
FIXED = {"convolutions", "transposed", "pools", "norms", "rearranged", "linalg", "summaries", "signals"}
at = np.s_

OPS = {
    "unary": lambda unit: [getattr(pd, op)(unit) for op in (
        "abs", "acos", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "digamma", "erf", "erfinv", "exp",
        "expm1", "floor", "lgamma", "log", "log10", "log1p", "log2", "logit", "reciprocal", "rsqrt", "sign", "sin",
        "sinh", "sqrt", "square", "stanh", "tan", "tanh", "trunc", "isfinite", "isinf", "isnan",
    )],
    "activations": lambda m: [getattr(F, op)(m * 4) for op in (
        "celu", "elu", "gelu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "log_sigmoid",
        "log_softmax", "mish", "relu", "relu6", "selu", "sigmoid", "silu", "softmax", "softplus", "softshrink",
        "softsign", "swish", "tanhshrink", "thresholded_relu",
    )],
    "binary": lambda m, unit: [getattr(pd, op)(m, unit) for op in (
        "add", "subtract", "multiply", "divide", "maximum", "minimum", "fmax", "fmin", "remainder", "atan2", "equal",
        "not_equal", "less_than", "less_equal", "greater_than", "greater_equal", "heaviside", "equal_all", "allclose",
        "isclose",
    )] + [pd.pow(unit, m), m**2, 2**m],
    "integers": lambda k, mask: [
        k // 3, k % 4, k * 2 + 1, k / 2, pd.clip(k, -2), pd.clip(k, max=3), k**2, -k, k & (k + 1), ~k, ~mask,
        pd.logical_xor(mask, k > 0), pd.sum(mask), pd.sum(k, 1), pd.sum(k, dtype="float32"), pd.all(mask, 1),
        pd.any(mask),
    ],
    "settings": lambda m, n, mask, image: [
        F.gelu(m, True), F.leaky_relu(m, 0.3), F.hardsigmoid(m, 0.2, 0.4), F.softplus(m, 2, 1), F.softshrink(m, 0.2),
        pd.scale(m, 2, 3, False), pd.clip(m, -0.3, pd.mean(n) + 1), pd.lerp(m, n, 0.3), pd.where(mask, m, n),
        pd.add_n([m, n, m]), F.prelu(image, weight(2)), F.prelu(m, weight(1)), F.maxout(image, 2), F.normalize(m),
        F.dropout(m, 0.3, training=False), F.dropout(m, 0.3, training=False, mode="downscale_in_infer"),
    ],
    "reductions": lambda image: [
        [op(image), op(image, [1, -1], keepdim=True), op(image, 2)]
        for op in (pd.sum, pd.mean, pd.max, pd.min, pd.amax, pd.amin, pd.prod, pd.logsumexp)
    ],
    "ordering": lambda m, k: [
        pd.argmax(m), pd.argmax(m, 1, True), pd.argmin(m, -1, dtype="int32"), pd.argsort(m, 0, True), pd.sort(m),
        pd.topk(m, 2), pd.topk(m, pd.shape(m)[0] - 1, 0, False), pd.kthvalue(m, 2), pd.cumsum(m), pd.cumsum(m, 1),
        pd.cumsum(k, 0), pd.cumprod(m, 1), pd.logcumsumexp(m, 0), pd.cummax(m, 1),
    ],
    "summaries": lambda m, n, ids: [
        pd.std(m, 1), pd.var(m), pd.var(m, 0, False, True), pd.median(m, 1), pd.norm(m), pd.norm(m, 1, 1),
        pd.dist(m, n, 3), pd.unique(ids, True, True, True), pd.unique_consecutive(ids, True, True), pd.nansum(m),
        pd.histogram(m, 4), pd.searchsorted(pd.sort(m), n), pd.bincount(ids[0]),
        pd.geometric.segment_mean(m, pd.sort(ids[:, 0])), pd.geometric.send_u_recv(m, ids[0], ids[1], "max"),
    ],
    "linalg": lambda m, n, square: [
        pd.matmul(m, n, True), pd.dot(m, n), pd.mv(m, n[0]), pd.addmm(m, m @ m.t(), n, 0.5, 2), pd.trace(square),
        pd.einsum("ij,kj->ik", m, n), F.linear(m, weight(5, 3), weight(3)), pd.inverse(square), pd.linalg.det(square),
        pd.cross(m[:, :3], n[:, :3], 1), pd.linalg.solve(square, square.t()), pd.linalg.cholesky(square @ square.t()),
    ],
    "shapes": lambda image, m: [
        image.reshape([0, -1, 2]), image.reshape([pd.shape(image)[0], -1, pd.shape(image)[3]]), image.flatten(1, 2),
        image.transpose([0, 2, 3, 1]), m.unsqueeze([0, -1]), m[:, :1].squeeze(1), m.squeeze(1), pd.numel(image),
        pd.shape(image), pd.flip(m, [1]), pd.roll(m, [1, -2], [0, 1]), pd.roll(m, 2), pd.concat([m, m], -1),
        pd.stack([m, m], 2), pd.split(m, [1, -1, 2], 1), pd.split(image, [pd.shape(image)[2] - 1, 1], 2),
        pd.chunk(image, 2, 3), pd.unbind(m, 1), pd.unstack(image, 1),
    ],
    "repeats": lambda m, n, j: [
        pd.tile(m, [2, 1, 2]), pd.tile(m, [pd.shape(n)[0], 1]), m[:1].expand([4, -1]),
        m[:1].expand([pd.shape(n)[0], 5]), pd.expand_as(m[:1], n), pd.meshgrid(m[0], n[:, 0]),
        pd.repeat_interleave(m, 2, 1), pd.repeat_interleave(m, j, 0),
    ],
    "slices": lambda m, j: [
        m[0], m[-1], m[:, 1:3], m[::2, 1::3], m[..., -1], m[:, None, 1], m[::-1], m[pd.shape(m)[0] // 2 :], m[0, 0],
        m[pd.shape(m)[0] - 1], m[-3:-1, :100], m[1, ::2], m[:, 4:1:-2], pd.slice(m, [1], [j[0]], [j[0] + 2]),
        m[:, j[0]],
    ],
    "gathers": lambda m, j, ids, mask: [
        m[j], m[:, j], m[j, j], m[mask], m[:, [0, 2]], m[m[:, 0] > 0], pd.gather(m, j, 1), pd.gather(m, j[0]),
        pd.gather_nd(m, ids[:, :2]), pd.index_select(m, j, 1), pd.index_sample(m, ids), pd.take_along_axis(m, ids, 0),
        pd.masked_select(m, mask), pd.nonzero(mask), F.embedding(ids, weight(3, 2), 1), F.one_hot(j, 4),
    ],
    "writes": lambda m, n, k, j, ids, mask: [
        put(m, at[:, 1], 2.0), put(m, at[1:3, ::2], n[1:3, ::2]), put(m, at[:, None, 1], n[:, :1]), put(k, at[::-2], 7),
        put(m, 1, np.arange(5, dtype="f")), put(m, j[0], n[0]), put(m, at[..., -1], -np.inf), put(m, mask, 0.0),
        put(m, j, n), put(m, (j, j), n[:, 0]), pd.scatter(m, j, n), pd.scatter(m, j // 2, n, False),
        pd.scatter_nd_add(m, j.unsqueeze(1), n), pd.put_along_axis(m, ids, n, 0, "add"), pd.index_add(m, j, 0, n),
    ],
    "creation": lambda m, j: [
        pd.full([pd.shape(m)[0], 3], 2.5), pd.zeros_like(m), pd.ones_like(j, "float32"), pd.arange(pd.shape(m)[0]),
        pd.arange(0, pd.shape(m)[0], 2, "float32"), pd.arange(0, 1, 0.25, "float32"), pd.linspace(0, 1, pd.shape(m)[0]),
        pd.eye(3), pd.eye(2, 4), pd.assign(np.array([[1, 2], [3, 4]])), pd.full([1], True, "bool"),
        pd.full([2], -np.inf), pd.full(pd.shape(m), m[0, 0]), pd.tril(m), pd.triu(m, 1), pd.diag(m[0]),
        F.sequence_mask(j), F.sequence_mask(j, 4),
    ],
    "convolutions": lambda image, volume: [
        F.conv2d(image, weight(4, 1, 3, 3), weight(4), 2, 1, 1, 2),
        F.conv2d(image, weight(2, 1, 3, 3), weight(2), 1, "same", 1, 2),
        F.conv2d(image, weight(1, 2, 2, 3), None, 2, "same"),
        F.conv2d(image, weight(1, 2, 3, 3), None, 1, [1, 0, 2, 1], 2),
        F.conv2d(image, weight(1, 6, 2, 2), weight(1), 1, "valid", data_format="NHWC"),
        F.conv1d(image[0], weight(3, 4, 2), weight(3), 1, 1), F.conv3d(volume, weight(1, 2, 2, 2, 2), weight(1)),
    ],
    "transposed": lambda image, volume: [
        F.conv2d_transpose(image, weight(2, 1, 3, 3), weight(1), 2, 1, 1),
        F.conv2d_transpose(image, weight(2, 1, 2, 2), groups=2),
        F.conv2d_transpose(image, weight(2, 1, 3, 3), None, 2, output_size=[10, 13]),
        F.conv1d_transpose(image[0], weight(4, 2, 3), None, 2), F.conv3d_transpose(volume, weight(2, 1, 2, 2, 2)),
    ],
    "pools": lambda image, volume: [
        F.max_pool2d(image, 3, 2, 1), F.max_pool2d(image, 3, 2, ceil_mode=True), F.avg_pool2d(image, 3, 2, 1),
        F.avg_pool2d(image, 3, 2, 1, True, False), F.avg_pool2d(image, 3, 2, "same"),
        F.adaptive_avg_pool2d(image, [3, 4]), F.adaptive_max_pool2d(image, 2, True), F.max_pool1d(image[0], 2),
        F.avg_pool3d(volume, 2), F.max_pool3d(volume, 2), F.adaptive_avg_pool3d(volume, 1),
        F.max_pool2d(image, 2, data_format="NHWC"),
        F.max_unpool2d(*F.max_pool2d(image, 2, return_mask=True), 2, output_size=[4, 6]),
    ],
    "norms": lambda x, m: [
        norm(x)[0], norm(x, data_format="NHWC")[0], norm(x[:, :, 0, 0]), F.layer_norm(m, 5, weight(5), weight(5)),
        nn.GroupNorm(2, 4)(x)[0], F.instance_norm(x, weight=weight(4), bias=weight(4))[0],
        F.local_response_norm(x, 3)[0],
    ],
    "resized": lambda image: [
        F.interpolate(image[:, :1], mode=mode, **size)
        for mode in ("nearest", "bilinear", "bicubic")
        for size in ({"size": [5, 3]}, {"scale_factor": [1.7, 0.6]}, {"size": pd.shape(image)[2:] + 1})
    ],
    "aligned": lambda image, volume: [
        F.interpolate(image, [5, 3], mode="bilinear", align_corners=True),
        F.interpolate(image, [pd.shape(image)[3], 2]), F.interpolate(image, [5, 3], mode="bilinear", align_mode=1),
        F.interpolate(image, [3, 2], data_format="NHWC"),
        F.interpolate(image[0], [7], mode="linear", data_format="NCW"),
        F.interpolate(volume, scale_factor=1.5, mode="trilinear", data_format="NCDHW"),
    ],
    "padded": lambda image, m: [
        *(F.pad(image, [1, 2, 0, 1], mode) for mode in ("constant", "reflect", "replicate", "circular")),
        F.pad(m, [1, 0, 2, 1], value=3.0), F.pad(image, pd.shape(image).astype("int32") // 3, value=0.5),
    ],
    "rearranged": lambda x, grid, m: [
        F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2), F.grid_sample(x, grid),
        F.unfold(x, [4, 3]), F.grid_sample(x, grid + 0.01, "nearest", "border", False),
        F.affine_grid(grid[:, 0].transpose([0, 2, 1]), [2, 1, 2, 3]), F.temporal_shift(x, 2),
        F.bilinear(m, m, weight(2, 5, 5), weight(1, 2)), pd.crop(m, [2, 2], [1, 1]),
    ],
    "lstm": lambda steps, lengths: [
        evaluating(nn.LSTM(6, 2, 2, "bidirect"))(steps), evaluating(nn.LSTM(6, 2))(steps, sequence_length=lengths),
    ],
    "gru": lambda steps, lengths: [
        evaluating(nn.GRU(6, 2, 2, "bidirect", dropout=0.2))(steps, sequence_length=lengths),
        evaluating(nn.SimpleRNN(6, 2, time_major=True))(steps),
        evaluating(nn.SimpleRNN(6, 2, activation="relu"))(steps),
    ],
    "cells": lambda steps, lengths: nn.BiRNN(nn.GRUCell(6, 2), nn.GRUCell(6, 2))(steps, sequence_length=lengths),
    "transformer": lambda steps: evaluating(nn.Transformer(6, 2, 1, 1, 4))(steps, steps * 2),
    "suppression": lambda boxes, scores, rois: [
        vision.matrix_nms(boxes, scores, 0.2, 0.1, 8, 10, return_index=True), vision.nms(rois, 0.1),
        vision.matrix_nms(boxes, scores, 0.2, 0.1, -1, -1, True, background_label=-1, normalized=False),
        multiclass_nms3(boxes, scores, 0.2, 8, 10, 0.1, False, 1.0, -1),
    ],
    "regions": lambda x, rois, counts, heads, extents: [
        vision.roi_align(x, rois, counts, 2, 0.125), vision.roi_align(x, rois, counts, (1, 2), 0.125, 2, False),
        vision.roi_pool(x, rois, counts, 1, 0.1), vision.yolo_box(heads, extents, [3, 4, 6, 5], 2, 0.3, 8),
        vision.distribute_fpn_proposals(rois, 2, 4, 3, 7, rois_num=counts),
    ],
    "anchors": lambda x, y, rois: [
        vision.prior_box(x[:, :, :1, :2], y, [2.0], [4.0], [2.0], flip=True),
        vision.box_coder(rois, [0.1, 0.1, 0.2, 0.2], rois + 1),
        vision.box_coder(rois, rois * 0.01, pd.stack([rois, rois]), "decode_center_size", False),
        vision.deform_conv2d(x, y[:, :2], weight(1, 4, 1, 1), mask=y[:, :1]),
        vision.deform_conv2d(x, y[:, :2], weight(1, 4, 1, 1)),
    ],
    "signals": lambda m, n, x, square, lengths: [
        pd.fft.rfft(m), pd.fft.ifft(pd.fft.fft(m)), pd.fft.irfft(pd.fft.rfft(m, norm="ortho"), 5), pd.fft.fft2(m),
        pd.fft.hfft(pd.complex(m, n)), pd.fft.ihfft(m), pd.signal.frame(m, 2, 1), pd.signal.overlap_add(m, 2),
        *(pd.text.viterbi_decode(x[:, 0], square, lengths - 1, has_ends) for has_ends in (False, True)),
    ],
    "switches": lambda m, n, j: [
        static.nn.cond(m.sum() > -100, lambda: m * 2, lambda: n[:1]),
        static.nn.switch_case(j[2].astype("int32"), [lambda: m, lambda: n, lambda: m + n]),
        static.nn.while_loop(lambda i, y: i < j[0] + 2, lambda i, y: [i + 1, y * 2 + n], [pd.zeros([1], "int64"), m]),
    ],
    "losses": lambda m, unit: [F.smooth_l1_loss(m, unit), F.smooth_l1_loss(unit, m), F.kl_div(m, unit)],
}
# fmt: on


def multiclass_nms3(boxes, scores, *settings):
    """It has no public function."""
    if not IS_OLD:
        return pd._C_ops.multiclass_nms3(boxes, scores, None, *settings)
    names = ["score_threshold", "nms_top_k", "keep_top_k", "nms_threshold", "normalized", "nms_eta", "background_label"]
    block, slots = (
        static.default_main_program().current_block(),
        {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"},
    )
    outputs = {slot: block.create_var(dtype=dtype) for slot, dtype in slots.items()}
    inputs, attrs = {"BBoxes": boxes, "Scores": scores}, dict(zip(names, settings, strict=True))
    block.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=attrs)
    return list(outputs.values())


def branches(x):
    if x.max() > 100:
        return x
    if x.shape[0] > 1:
        y = x * 2
        x = y + 1
    return x[:1] if x.sum() > 0 else x


def looping(x):
    while x.abs().sum() < 100:
        assert x.shape[0] < 10
        doubled = x * 2
        x = doubled + 0.5
    return x, doubled


def breaking(x):
    total = pd.zeros([1])
    for i in range(x.shape[0]):
        if x[i].sum() > 100:
            break
        for j in range(i + 1):
            total += x[j].sum()
    return total


def iterating(x):
    total = 0
    for row in x:
        total = total + row
    return total


def growing(x):
    y = x[:1]
    while y.shape[0] < x.shape[0] + 2:
        y = pd.concat([y, y[-1:] * 2])
    return y


def appending(x):
    rows = []
    for i in range(x.shape[0]):
        rows.append(x[i] * 2)
    return pd.stack(rows), pd.concat(rows), pd.stack(rows, 1), rows[-1], rows[1]


def popping(x):
    rows = []
    for i in range(x.shape[0]):
        rows.append(x[i : i + 1])
    last = rows.pop()
    rows[0] = last * 2
    return pd.concat(rows, 1), last


def writing(x):
    y = pd.zeros_like(x)
    for i in range(x.shape[0]):
        y[i] = x[i] * 2
    if y.sum() < 1000:
        y[0, 1] = 7.0
    return y


class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2D(2, 4, 3, bias_attr=False), nn.BatchNorm(4), nn.ReLU(), nn.AdaptiveAvgPool2D(1)
        )
        self.dropout, self.linear = nn.Dropout(0.5), nn.Linear(4, 3)
        self.features[1]._mean.set_value(normal(4) / 4)

    def forward(self, image):
        return self.linear(self.dropout(self.features(image).reshape([pd.shape(image)[0], -1])))


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.rnn = nn.Embedding(3, 2), nn.LSTM(2, 2)

    def forward(self, ids):
        return self.rnn(self.embedding(ids))[0]


def specs(names, is_fixed=False):
    def shape(name):
        free = () if is_fixed else FREE.get(name, [0])
        return [-1 if axis in free else size for axis, size in enumerate(INPUTS[name].shape)]

    return [static.InputSpec(shape(name), INPUTS[name].dtype, name) for name in names]


@contextlib.contextmanager
def fresh_program():
    pd.enable_static()
    with static.program_guard(static.Program(), static.Program()), static.scope_guard(static.Scope()):
        yield
    pd.disable_static()


def record_results(prefix, *inputs):
    with fresh_program():
        program, names, fetches = static.load_inference_model(prefix, static.Executor())
        feed = dict(zip(names, inputs or [INPUTS[name] for name in names], strict=True))
        np.savez(prefix, *map(np.array, static.Executor().run(program, feed, fetches, return_numpy=False)), **feed)


def export_ops(prefix, function):
    with fresh_program():
        listed = specs(inspect.signature(function).parameters, Path(prefix).name in FIXED)
        feeds = [static.data(spec.name, spec.shape, spec.dtype) for spec in listed]
        outputs = [output for output in pd.utils.flatten(function(*feeds)) if output is not None]
        static.Executor().run(static.default_startup_program())
        static.save_inference_model(prefix, feeds, outputs, static.Executor())
    record_results(prefix)


def export_dynamic(prefix, model, name):
    pd.jit.save(pd.jit.to_static(model, specs([name]), full_graph=True), prefix)
    record_results(prefix, INPUTS[name])


def export_quantized(prefix):
    """The results are the Layer's, since Paddle 3.3.1 gives others when it runs the file."""
    model = evaluating(nn.Sequential(nn.Conv2D(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 2)))
    quantizer = pd.quantization.PTQ(pd.quantization.QuantConfig(activation=AbsmaxObserver(), weight=AbsmaxObserver()))
    model, image = quantizer.quantize(model), pd.to_tensor(INPUTS["image"])
    model(image)
    model = evaluating(quantizer.convert(model))
    np.savez(prefix, model(image).numpy(), image=INPUTS["image"])
    pd.jit.save(model, prefix, specs(["image"], is_fixed=True))


def export_separately(prefix, folder):
    """As Paddle 1 did: `__model__`, and a file for each weight."""
    with fresh_program():
        program = static.load_inference_model(prefix, static.Executor())[0]
        static.save_vars(static.Executor(), str(folder), program, predicate=static.io.is_persistable)
        (folder / "__model__").write_bytes(Path(f"{prefix}.pdmodel").read_bytes())


def export_all(folder):
    pd.seed(0)
    export_dynamic(f"{folder}/classifier", evaluating(Classifier()), "image")
    export_dynamic(f"{folder}/tagger", evaluating(Tagger()), "ids")
    export_quantized(f"{folder}/quantized")
    if IS_OLD:
        export_separately(f"{folder}/classifier", Path(folder, "separate"))
    for function in (branches, looping, breaking, iterating, growing, appending, popping, writing):
        export_dynamic(f"{folder}/{function.__name__}", function, "m")
    for name, function in OPS.items():
        export_ops(f"{folder}/{name}", function)


def without_paths(data):
    """The older format notes the Python stack of each op. Blanks of the same length keep the file valid."""
    for place in (str(Path(pd.__file__).parents[1]), str(Path(__file__).resolve().parent), tempfile.gettempdir()):
        data = data.replace(place.encode(), b"_" * len(place))
    return data


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, tarfile.open(sys.argv[1], "w:xz") as archive:
        export_all(temporary)
        for path in sorted(Path(temporary).rglob("*"), key=lambda path: (path.suffix, path.name)):
            if path.is_file() and path.suffix != ".info":
                if path.suffix == ".pdmodel" or path.name == "__model__":
                    path.write_bytes(without_paths(path.read_bytes()))
                archive.add(path, path.relative_to(temporary))
