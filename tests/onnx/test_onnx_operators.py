"""Operators against ONNX Runtime, in the forms that onnx's node cases lack: old opsets, run-time sizes, fed axes."""

import numpy as np
import pytest
from onnx_graphs import check, floats, ints, model_of, with_random_weights
from scipy.special import ndtr

import graphc


def test_shape_arithmetic_becomes_sizes():
    text = """g (float[b,n,8] x) => (y) <int64 zero = {0}, int64 one = {1}, int64 two = {2},
                                              int64[1] first = {0}, int64[1] rest = {-1}> {
        shape = Shape(x)  b = Gather(shape, zero)  n = Gather(shape, one)  width = Gather(shape, two)
        half = Div(width, two)  bs = Unsqueeze(b, first)  ns = Unsqueeze(n, first)  halves = Unsqueeze(half, first)
        rows = Slice(table, first, ns)  placed = Add(x, rows)
        steps = Range(zero, n, one)  picked = Gather<axis=1>(placed, steps)
        target = Concat<axis=0>(bs, first, rest, halves)  y = Reshape(picked, target)
    }"""
    program = check(model_of(text, table=floats(6, 8)), [floats(2, 5, 8)], [floats(1, 1, 8)], [floats(3, 6, 8)])
    assert "read_size" not in str(program)
    assert "%y: f32[n0,n1,2,4]" in str(program)
    with pytest.raises(graphc.ShapeError, match="size 6 does not broadcast to size 7"):
        graphc.static.Executor().run(program, {"x": floats(1, 7, 8)}, ["y"])


FAR = 2**63 - 1
CUBE = floats(2, 3, 4)
IMAGES = [[floats(1, 2, 7, 6)], [floats(2, 2, 4, 9)]]
CASES = {
    "fed shape": (
        18,
        "(float[2,3,4] x, int64[3] s) => (y) { y = Reshape(x, s) }",
        [[CUBE, ints(0, -1, 2)], [CUBE, ints(4, 0, 2)], [CUBE, ints(1, 1, -1)]],
    ),
    "fed slice": (
        18,
        "(float[2,3,n] x, int64[1] a, int64[1] b, int64[1] axes, int64[1] s) => (y) { y = Slice(x, a, b, axes, s) }",
        [
            [CUBE, *map(ints, bounds)]
            for bounds in [(1, FAR, -1, 2), (FAR, -FAR - 1, 1, -1), (-99, -FAR, 2, -1), (3, 1, 0, 1), (-3, -1, 2, 1)]
        ],
    ),
    "fed axes": (
        18,
        """(float[2,3,4] x, int64[2] axes) => (y, z, w) {
            y = ReduceSum<keepdims=0>(x, axes)  z = Unsqueeze(x, axes)  w = Squeeze(z, axes) }""",
        [[CUBE, ints(0, 2)], [CUBE, ints(-1, 1)]],
    ),
    "fed pads": (
        19,
        '(float[2,3,4] x, int64[6] p) => (y, z) { y = Pad(x, p)  z = Pad<mode="edge">(x, p) }',
        [[CUBE, ints(0, 1, -1, 1, 0, 2)], [CUBE, ints(0, -1, 3, 0, -1, 0)]],
    ),
    "fed expansion": (
        18,
        "(float[3,1] x, int64[3] s) => (y) { y = Expand(x, s) }",
        [[floats(3, 1), ints(2, 1, 4)], [floats(3, 1), ints(1, 3, 1)]],
    ),
    "attributes of opset 9": (
        9,
        """(float[b,2,h,w] x) => (a, b, c, d, e, f, g, h, i) <float[4] scales = {1, 1, 2, 1.5}> {
            a = Softmax(x)  b = Clip<min=-0.5>(x)  c = Slice<starts=[1], ends=[-1], axes=[2]>(x)
            d = Pad<pads=[0,0,1,0,0,0,2,1], mode="reflect">(x)  e, at = TopK<k=2>(x)  f = Upsample(x, scales)
            g = ReduceL2<axes=[1]>(x)  h, other = Split<axis=1>(x)  i = Upsample<mode="linear">(x, scales) }""",
        IMAGES,
    ),
    "windows": (
        19,
        """(float[b,2,h,w] x) => (a, b, c, d, e, f) <float[2,1,2,3] k = {1,2,3,4,5,6,7,8,9,10,11,12}> {
            a = Conv<group=2, auto_pad="SAME_LOWER", strides=[2,2]>(x, k)
            b = ConvTranspose<group=2, strides=[2,3], pads=[1,0,0,1], output_padding=[1,1]>(x, k)
            c, d = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1, pads=[0,1,1,1]>(x)
            e = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, pads=[1,1,1,1], count_include_pad=1>(x)
            f = LRN<size=3>(x) }""",
        IMAGES,
    ),
    "resize": (
        19,
        """(float[b,2,h,w] x) => (a, b) <float[4] scales = {1, 1, 0.7, 2.5}, int64[2] sizes = {5, 11}> {
            a = Resize<mode="cubic">(x, , scales)  b = Resize<axes=[2,3]>(x, , , sizes) }""",
        IMAGES,
    ),
    "signed integers": (
        18,
        "(int32[4] x, int32[4] y) => (a, b, c) { a = Div(x, y)  b = Mod(x, y)  c = Mod<fmod=1>(x, y) }",
        [[np.int32([-7, 7, -8, 7]), np.int32([2, -2, 2, 2])]],
    ),
    "if": (
        18,
        """(float[n] x, bool c) => (y) {
            y = If(c) <then_branch = t () => (a) { a = Concat<axis=0>(x, x) }, else_branch = e () => (b) { b = Neg(x) }>
        }""",
        [[floats(3), True], [floats(2), False]],
    ),
    "counted loop": (
        18,
        """(float[n] x, int64 m) => (y, rows) {
            y, rows = Loop(m, , x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[n] w, float[n] r) {
                d = Identity(c)  w = Add(v, x)  r = Neg(w) }>
        }""",
        [[floats(3), np.int64(4)], [floats(2), np.int64(1)]],
    ),
    "conditional loop": (
        18,
        """(float x, bool go) => (y, rows) <float limit = {100}> {
            y, rows = Loop("", go, x) <body = b (int64 i, bool c, float v) => (bool d, float w, float r) {
                w = Add(v, v)  d = Less(w, limit)  r = Identity(v) }>
        }""",
        [[np.float32(3), True], [np.float32(3), False]],
    ),
    "growing loop": (
        18,
        """(float[2] x, int64 m, bool go) => (y, rows) {
            y, rows = Loop(m, go, x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w, float[2] r) {
                d = Identity(c)  w = Concat<axis=0>(v, x)  s = ReduceSum(w)  r = Mul(s, x) }>
        }""",
        [[floats(2), np.int64(3), True]],
    ),
    "functions": (
        18,
        """(float[n,4] x) => (y, z) { y = local.Leaky<slope=0.5>(x)  t = local.Leaky(x)  z = Mish(t) }
        <domain: "local", opset_import: ["": 18]> Leaky <slope: float = 0.25> (a) => (b) {
            b = LeakyRelu<alpha: float = @slope>(a) }""",
        [[floats(3, 4)]],
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough
def test_agrees_with_onnx_runtime(name):
    opset, text, feeds = CASES[name]
    check(model_of(f"g {text}", opset), *feeds)


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("RNN", 1, 'activations=["Relu", "LeakyRelu"], activation_alpha=[0.2]'),
        ("GRU", 3, "linear_before_reset=1"),
        ("LSTM", 4, "clip=0.7"),
    ],
)
def test_recurrent_operators_stop_at_each_length(operator, gates, attributes):
    text = f"""g (float[t,b,3] x, int32[b] lengths) => (y, h) {{
        y, h = {operator}<hidden_size=2, direction="bidirectional", {attributes}>(x, w, r, bias, lengths) }}"""
    model = model_of(text, w=floats(2, 2 * gates, 3), r=floats(2, 2 * gates, 2), bias=floats(2, 4 * gates))
    check(model, [floats(4, 3, 3), np.int32([4, 1, 2])])


def test_a_decomposed_log_softmax_keeps_small_values():
    text = "g (float[2] x) => (y) { e = Exp(x)  s = ReduceSum(e)  y = Log(s) }"
    program, _, (y,) = graphc.onnx.load(model_of(text))
    for row in ([0, -20], [-50, -60], [0, 0]):
        (found,) = graphc.static.Executor().run(program, {"x": np.float32(row)}, [y])
        np.testing.assert_allclose(found, np.logaddexp(*row), rtol=1e-6)


@pytest.mark.parametrize("axes", [(0, 0), (0, 3)])
def test_invalid_fed_axes_raise(axes):
    program, _, fetches = graphc.onnx.load(model_of("g (float[2,3,4] x, int64[2] a) => (y) { y = ReduceSum(x, a) }"))
    with pytest.raises(ValueError, match=r"ax[ie]s"):
        graphc.static.Executor().run(program, {"x": CUBE, "a": ints(*axes)}, fetches)


def test_squeezenet():
    check(with_random_weights("squeezenet"), [floats(1, 3, 224, 224)], tolerance=1e-3)


def test_gelu_is_accurate_far_into_its_tail():
    program, _, fetches = graphc.onnx.load(model_of("g (float[n] x) => (y) { y = Gelu(x) }", 20))
    x = np.linspace(-12, 12, 1001, dtype=np.float32)
    (found,) = graphc.static.Executor().run(program, {"x": x}, fetches)
    np.testing.assert_allclose(found, x * ndtr(np.float64(x)), rtol=1e-5)


@pytest.mark.parametrize(("batch", "groups"), [("2", 4), ("n", 4), ("2", 5)])
def test_group_normalisation_as_exporters_spell_it(batch, groups):
    model = model_of(
        f"""g (float[{batch},12,5,6] x) => (float[{batch},12,5,6] y) {{
            grouped = Reshape(x, shape)
            normal = InstanceNormalization(grouped, scale, shift)
            whole = Shape(x)
            y = Reshape(normal, whole)
        }}""",
        shape=ints(0, groups, -1),
        scale=floats(groups),
        shift=floats(groups) ** 2,
    )
    program = check(model, [floats(2, 12, 5, 6)])
    assert ("group_norm" in str(program)) == (12 % groups == 0)
