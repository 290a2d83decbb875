"""Files as exporters write them, which ONNX Runtime runs although the specification may not allow them."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_graphs import check, floats, ints, model_of

import graphc
from graphc import static
from graphc.onnx import structure
from graphc.tracing.replay import interpret


def interpreted(model, **feed):
    program, _, fetches = graphc.onnx.load(model)
    return interpret(program, feed, [x.value for x in fetches], static.global_scope().arrays)


def test_inputs_may_disagree_about_a_named_size():
    text = "g (float[b,n] new, float[b,n] past) => (y, z) { y = Concat<axis=1>(new, past)  z = Neg(past) }"
    program = check(
        model_of(text), [floats(2, 3), floats(2, 3)], [floats(2, 3), floats(2, 0)], [floats(1, 1), floats(1, 5)]
    )
    assert graphc.ir.parse(program.to_text()).to_text() == program.to_text()


def test_sizes_of_one_name_are_compiled_as_one():
    program, _, fetches = graphc.onnx.load(model_of("g (float[n] a, float[n] b) => (y, z) { y = Neg(a)  z = Abs(b) }"))
    assert not any("n1" in kernel.plan for kernel in static.Executor().compile(program, None, fetches).kernels)


def test_nodes_are_sorted_also_by_what_their_branches_read():
    text = """g (float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] u) { u = Relu(p)  p = Neg(late) },
                   else_branch = e () => (float[2] v) { v = Identity(x) }>
        late = Sin(x) }"""
    x = np.float32([1, -1])
    np.testing.assert_allclose(interpreted(model_of(text), x=x, c=np.array(True))[0], [0, np.sin(1)], 1e-6)
    with pytest.raises(ValueError, match="cycle"):
        graphc.onnx.load(model_of("g (float[2] x) => (y) { y = Add(x, t)  t = Neg(y) }"))


@pytest.mark.parametrize(
    ("declared", "node", "default", "fed", "expected"),
    [
        ("float[1]", "Mul(x, k)", np.float32([2]), np.float32([5]), ([2, 4], [5, 10])),
        ("float", "Pow(x, k)", np.array(2, "float32"), np.float32(3), ([1, 4], [1, 8])),
        ("int64[1]", "Tile(x, k)", ints(1), ints(2), ([1, 2], [1, 2, 1, 2])),
    ],
)
def test_a_feed_overrides_an_initializer_for_one_run(declared, node, default, fed, expected):
    program, names, fetches = graphc.onnx.load(
        model_of(f"g (float[2] x, {declared} k) => (y) {{ y = {node} }}", k=default)
    )
    assert names == ["x"]
    for feed, wanted in (({"k": fed}, expected[1]), ({}, expected[0])):
        np.testing.assert_allclose(
            static.Executor().run(program, {"x": np.float32([1, 2]), **feed}, fetches)[0], wanted
        )


def test_shapes_stay_constants_where_every_initializer_is_listed():
    text = "g (float[4] x, float[2,2] w, int64[2] s) => (y) { r = Reshape(x, s)  y = MatMul(r, w) }"
    assert graphc.onnx.load(model_of(text, w=floats(2, 2), s=ints(2, 2)))[2][0].shape == [2, 2]


SQUEEZE = """g (float[n,m,3] x) => ({} y) <int64[1] one = {{1}}> {{
    s = Shape(x)  m = Gather(s, one)  c = Equal(m, one)
    [choice] y = If(c) <then_branch = t () => (float[] a) {{ a = Squeeze(x, one) }},
                        else_branch = e () => (float[] b) {{ b = Identity(x) }}> }}"""


@pytest.mark.parametrize(("declared", "taken", "other"), [("float[]", 1, 2), ("float[n,m,3]", 2, 1)])
def test_branches_of_different_ranks(declared, taken, other):
    program = check(model_of(SQUEEZE.format(declared)), [floats(2, taken, 3)])
    with pytest.raises(NotImplementedError, match=r"If node 'choice'.*ranks"):
        static.Executor().run(program, {"x": floats(2, other, 3)}, ["y"])


@pytest.fixture
def snapshot(tmp_path):
    """A hub's cache, where the model and its data are links."""
    folder, blobs = tmp_path / "hub/repo/snapshots/main", tmp_path / "hub/repo/blobs"
    folder.mkdir(parents=True), blobs.mkdir()
    model = model_of("g (float[2] x) => (y) { y = Mul(x, w) }", w=np.float32([2, 3]))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for name in ("m.onnx", "data"):
        (folder / name).rename(blobs / name)
        (folder / name).symlink_to(f"../../blobs/{name}")
    return folder


def test_external_data_in_a_hub_cache(snapshot, tmp_path):
    def move_blob(source, target):
        (tmp_path / target).parent.mkdir(parents=True)
        (tmp_path / source).rename(tmp_path / target)
        (tmp_path / source).symlink_to(tmp_path / target)

    assert interpreted(snapshot / "m.onnx", x=np.float32([1, 1]))[0].tolist() == [2, 3]
    move_blob("hub/repo/blobs/data", "hub/blobs/ab/shared")
    assert interpreted(snapshot / "m.onnx", x=np.float32([1, 1]))[0].tolist() == [2, 3]
    move_blob("hub/blobs/ab/shared", "elsewhere/data")
    (tmp_path / "elsewhere/data").write_bytes(b"12345678")
    with pytest.raises(ValueError, match="outside the model's folder"):
        graphc.onnx.load(snapshot / "m.onnx")


def chained(count, calls):
    """Functions that each call the one before."""
    bodies = ["b = Sin(a)", *(calls.format(f"local.f{k}") for k in range(count - 1))]
    functions = "".join(f'<domain: "local"> f{k} (a) => (b) {{ {body} }}' for k, body in enumerate(bodies))
    return model_of(f"g (float[1] x) => (y) {{ y = local.f{count - 1}(x) }}{functions}")


def test_expansion_is_limited():
    with pytest.raises(ValueError, match="more than 200,000 nodes"):
        graphc.onnx.load(chained(40, "t = {0}(a)  b = {0}(t)"))
    for depth in (structure.MAX_DEPTH + 1, 3000):
        with pytest.raises(ValueError, match="more than 48 deep"):
            graphc.onnx.load(chained(depth, "b = {}(a)"))
    assert interpreted(chained(structure.MAX_DEPTH, "b = {}(a)"), x=np.float32([0]))[0] == 0


def test_loops_inside_loops_are_limited():
    body = "u0 = Sin(v0)"
    for k in range(12):
        graph = f"b{k} (int64 i{k}, bool c{k}, float[1] v{k}) => (bool d{k}, float[1] u{k})"
        body = f"u{k + 1} = Loop(n, , v{k + 1}) <body = {graph} {{ d{k} = Identity(c{k})  {body} }}>"
    model = model_of(f"g (int64 n, float[1] v12) => (u12) {{ {body} }}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(structure, "MAX_NODES", 200)
        with pytest.raises(ValueError, match="more than 200 nodes"):
            graphc.onnx.load(model)


def test_a_large_integer_initializer_is_one_variable():
    text = """g (int64[n] i) => (y, z) { t = Transpose(w)  y = Gather(t, i)  f = Cast<to=1>(w)  z = Gather(f, i) }"""
    program = check(model_of(text, w=np.arange(40 * 40).astype(np.int8).reshape(40, 40)), [ints(3, 39)])
    assert [(x.name, x.dtype, x.is_parameter) for x in program.list_vars()] == [("w", graphc.int8, False)]
    assert "constant" not in program.to_text()


def test_a_value_is_4_bit_until_it_is_cast():
    text = """g (float[2] x) => (y, z) <float one = {1}> {
        same = Identity(zero)  p = QuantizeLinear(x, one, same)  y = DequantizeLinear(p, one)
        wide = Cast<to=3>(zero)  q = QuantizeLinear(x, one, wide)  z = DequantizeLinear(q, one) }"""
    results = interpreted(model_of(text, 21, zero=np.array(0, ml_dtypes.int4)), x=np.float32([-100, 100]))
    assert [y.tolist() for y in results] == [[-8, 7], [-100, 100]]


@pytest.mark.thorough
def test_operators_before_their_opset_and_of_opset_7():
    check(
        model_of("g (float[2,3] x) => (float[2,3] y) { y = LayerNormalization(x, w) }", 11, w=floats(3)), [floats(2, 3)]
    )
    text = """g (float[1,2,2,2] x) => (float[] y) {
        n = BatchNormalization<spatial=0>(x, s, s, s, v)  u = Upsample<scales=[1.0,1.0,2.0,3.0]>(n)
        y = MaxPool<kernel_shape=[2,2]>(u) }"""
    check(model_of(text, 7, s=floats(2, 2, 2), v=abs(floats(2, 2, 2))), [floats(1, 2, 2, 2)])


@pytest.mark.thorough
def test_a_fraction_as_a_scale_keeps_sizes_symbolic():
    text = 'g (float[1,1,h,w] x) => (float[] y) { y = Resize<mode="linear">(x, , s) }'
    model = model_of(text, s=np.float32([1, 1, 1 / 3, 1.5]))
    assert "read_size" not in check(model, *([floats(1, 1, n, n)] for n in (3, 7, 8, 30))).to_text()


def test_a_mask_is_searched_once():
    text = "g (bool[n] m) => (int64[1,k] y) { a = NonZero(m)  b = NonZero(m)  y = Add(a, b) }"
    assert check(model_of(text), [[True, False, True]]).to_text().count("read_size") == 1


def test_the_phase_of_a_constant_signal_is_a_number():
    """As PyTorch exports it, with a signal that has no axis for its parts."""
    text = """g (float[1,n] x) => (float[] s, float[] phase) <int64 hop = {5}, int64 size = {20}> {
        s = STFT(x, hop, , size)  real, imag = Split<axis=3, num_outputs=2>(s)
        q = Div(imag, real)  phase = Atan(q) }"""
    spectra, phase = interpreted(model_of(text), x=np.full((1, 30), -0.25, "float32"))
    np.testing.assert_allclose(spectra[0, :, :, 0], [[-5] + [0] * 10] * 3, atol=1e-6)
    assert np.isfinite(phase).all() and (spectra[0, :, 0, 1] > 0).all()
    assert not interpreted(model_of(text), x=np.zeros((1, 30), "float32"))[0].any()
