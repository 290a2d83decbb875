"""Where an operator is easily misread: empty names, rounding, float16, and empty or extreme operands."""

import itertools

import numpy as np
import pytest
from onnx_graphs import check, floats, ints, model_of

import graphc


def run(model, *arrays):
    program, names, fetches = graphc.onnx.load(model)
    return graphc.static.Executor().run(program, dict(zip(names, arrays, strict=True)), fetches)


def test_an_unnamed_output_is_not_an_omitted_input():
    text = """g (float[2,2] x) => (y) { n, "" = LayerNormalization(x, s)  y = local.Linear(n, x, "") }
        <domain: "local", opset_import: ["": 18]> Linear (a, w, bias) => (r) { r = Gemm(a, w, bias) }"""
    (y,) = run(model_of(text, s=np.float32([1, 1])), np.float32([[10, 12], [100, 104]]))
    np.testing.assert_allclose(y, [[90, 92], [90, 92]], 1e-4)


def test_an_omitted_argument_is_omitted_in_the_specifications_body():
    text = """g (float[2,3] x, int64[2] t) => (y) { y = local.Loss(x, t) }
        <domain: "local", opset_import: ["": 18]> Loss (a, b, w) => (r) { r = NegativeLogLikelihoodLoss(a, b, w) }"""
    assert run(model_of(text), np.float32([[1, 2, 3], [4, 5, 6]]), ints(0, 2)) == [-3.5]


def test_unnamed_outputs_do_not_ask_for_training():
    model = model_of("g (float[1,1] x, float[1] v) => (y) { y = BatchNormalization(x, v, v, v, v) }", 9)
    model.graph.node[0].output.extend([""] * 4)
    np.testing.assert_allclose(run(model, np.float32([[6]]), np.float32([4]))[0], [[8]], 1e-4)


def test_an_omitted_input_before_a_given_one():
    text = 'g (float[1,2,4,4] x, float[1,8,3,3] at, float[1,4,3,3] mask) => (y) { y = DeformConv(x, w, at, "", mask) }'
    check(model_of(text, 19, w=floats(2, 2, 2, 2)), [floats(1, 2, 4, 4), floats(1, 8, 3, 3), floats(1, 4, 3, 3)])


@pytest.mark.parametrize("node", ['Sum(x, "")', 'local.Plus(x, "")', "local.Plus(x)"])
def test_a_required_input_cannot_be_omitted(node):
    text = f"""g (float[2] x) => (y) {{ y = {node} }}
        <domain: "local", opset_import: ["": 18]> Plus (a, b) => (r) {{ r = Add(a, b) }}"""
    with pytest.raises(ValueError, match="cannot have the inputs"):
        graphc.onnx.load(model_of(text))


ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


@pytest.mark.parametrize("transform", ["half_pixel", "half_pixel_symmetric"])
def test_nearest_resizing_picks_the_same_elements(transform):
    nodes = " ".join(
        f'{mode} = Resize<nearest_mode="{mode}", coordinate_transformation_mode="{transform}">(x, , scale)'
        for mode in ROUNDINGS
    )
    model = model_of(f"g (float[n] x, float[1] scale) => ({', '.join(ROUNDINGS)}) {{ {nodes} }}", 19)
    pairs = itertools.product([10, 24, 30, 38], [0.1, 0.2, 0.3, 1 / 3, 0.7, 1.01, 1.1])
    check(model, *([np.arange(size, dtype="float32"), np.float32([scale])] for size, scale in pairs))


def test_resizing_by_constants():
    text = """g (float[1,30] x) => (a, b, c) <float[2] third = {1, 0.33333334}, float[2] hair = {1, 1.01},
                                              int64[2] sizes = {1, 22}> {
        a = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , third)
        b = Resize<mode="linear">(x, , hair)  c = Resize(x, , , sizes) }"""
    check(model_of(text), [floats(1, 30)])


def test_the_length_of_a_range_of_floats():
    bounds = [(0, 1, 0.01), (0, 0.3, 0.1), (0.1, 0.4, 0.1), (-0.5, 0.6, 0.1), (1, 0, -0.1)]
    check(model_of("g (float a, float b, float c) => (y) { y = Range(a, b, c) }"), *np.float32(bounds))


HALVES = {
    "norm": "s = Mul(x, x)  v = ReduceMean<axes=[-1]>(s)  q = Sqrt(v)  y = Div(x, q)",
    "vanishing": "r = Reciprocal(x)  s = Mul(r, r)  t = Mul(s, r)  u = Mul(t, x)  v = Mul(u, x)  y = Mul(v, x)",
    "scores": "t = Transpose(x)  s = MatMul(t, x)  y = Softmax(s)",
    "transposed": "s = Mul(x, x)  t = Transpose(s)  y = Sqrt(t)",
    "joined": "s = Mul(x, x)  c = Concat<axis=0>(s, s)  y = Sqrt(c)",
    "specified body": "y = MeanVarianceNormalization<axes=[1]>(x)",
    "function": "s = local.Square(x)  y = Sqrt(s)",
    "cast, then computed": "w = Cast<to=1>(x)  s = Mul(w, w)  h = Cast<to=10>(s)  y = Sqrt(h)",
    "cast back": "w = Cast<to=1>(x)  s = Mul(w, w)  h = Cast<to=10>(s)  y = Cast<to=1>(h)",
    "computed, then cast": "s = Mul(x, x)  y = Cast<to=1>(s)",
}


@pytest.mark.parametrize("name", HALVES)
def test_float16_is_not_rounded_between_nodes(name):
    text = f"""g (float16[1,4] x) => (y) {{ {HALVES[name]} }}
        <domain: "local", opset_import: ["": 17]> Square (a) => (b) {{ b = Mul(a, a) }}"""
    check(model_of(text, 17), [np.float16([[600, 30, -30, 1]])], tolerance=2e-3)


def test_float16_is_rounded_where_its_type_shows():
    text = "g (float16[2] x) => (s, over, y) { s = Mul(x, x)  over = IsInf(s)  y = Sqrt(s) }"
    square, over, root = run(model_of(text, 20), np.float16([600, 3]))
    assert (square.dtype, root.dtype) == (np.float16, np.float16)
    assert (square.tolist(), over.tolist(), root.tolist()) == ([np.inf, 9], [True, False], [600, 3])


def test_a_float16_table_is_not_widened_and_intermediates_keep_their_names():
    text = "g (int64[1] i) => (y) { row = Gather(table, i)  s = Mul(row, row)  y = Sqrt(s) }"
    program, _, _ = graphc.onnx.load(model_of(text, table=np.full((5, 2), 600, "float16")))
    assert "f32[5,2]" not in str(program)
    row, square = graphc.static.Executor().run(program, {"i": ints(3)}, ["row", "s"])
    assert (row.dtype, square.tolist()) == (np.float16, [[360000, 360000]])


BOXES = np.float32([[[0, 0, 1, 1], [0, 0, -1, -1], [5, 5, 1, 1]]])
EDGES = {
    "backwards to the largest end": (
        """(float[4] x, int64[1] end, int64[1] step) => (a, b, c)
            <int64[1] last = {-1}, int64[1] far = {9223372036854775807}> {
            a = Slice(x, last, far, , last)  b = Slice(x, last, end, , step)  c = Slice(x, last, far, , step) }""",
        [[floats(4), ints(2**31 - 1), ints(-2)], [floats(4), ints(2**63 - 1), ints(1)], [floats(4), ints(9), ints(-1)]],
    ),
    "empty lists": (
        "(float[4,1] x, int64[0] none) => (a, b, c) { a = Squeeze(x, none)  b, c = Split(x, none) }",
        [[floats(4, 1), ints()]],
    ),
    "mean of nothing": ("(float[2,n] x) => (y) { y = ReduceMean<axes=[1]>(x) }", [[floats(2, 0)], [floats(2, 3)]]),
    "one bound": (
        "(float[3] x, float k) => (a, b) { a = Clip(x, k)  b = Clip(x, , k) }",
        [[np.float32([np.inf, -np.inf, np.nan]), np.float32(0)]],
    ),
    "padding beside an infinity": (
        """(float[1,1,1,2] x, float[1,1,2,2] at) => (a, b) {
            a = GridSample(x, at)  b = GridSample<mode="nearest">(x, at) }""",
        [[np.float32([[[[np.inf, 1]]]]), np.float32([[[[-3, 0], [0.75, 0]]]])]],
    ),
    "odd boxes": (
        """(float[1,3,4] b, float[1,1,3] s, float[1,0,4] c, float[1,1,0] t) => (y, z) <int64[1] most = {9}> {
            y = NonMaxSuppression<center_point_box=1>(b, s, most)  z = NonMaxSuppression(c, t, most) }""",
        [[BOXES, np.float32([[[2, 1, -np.inf]]]), BOXES[:, :0], floats(1, 1, 0)]],
    ),
    "empty sequence": (
        """(float[2,2,1] x, float[1,4,1] w, int32[2] n, float[1,2,1] s) => (h, c) {
            "", h, c = LSTM<hidden_size=1>(x, w, w, , n, s, s) }""",
        [[floats(2, 2, 1), floats(1, 4, 1), np.int32([2, 0]), floats(1, 2, 1)]],
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_edges_agree_with_onnx_runtime(name):
    text, feeds = EDGES[name]
    check(model_of(f"g {text}", 17), *feeds)
