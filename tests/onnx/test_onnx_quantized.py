"""The quantization operators, against ONNX Runtime."""

import re

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from harness import build, run_eagerly
from onnx_graphs import check, floats, model_of

import graphc
from graphc.graph.dtypes import DType
from graphc.nn.functional.quantized import dequantize_linear, dynamic_parameters, quantize_linear

f32, u8, i8 = np.float32, np.uint8, np.int8


def quantized_model(text, opset=21, **initializers):
    text = text.replace("ms.", "com.microsoft.").replace("DQ", "DequantizeLinear").replace(" Q<", " QuantizeLinear<")
    arrays = {name: np.asarray(array) for name, array in initializers.items()}
    model = model_of(text.replace(" Q(", " QuantizeLinear("), opset, **arrays)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def codes(*shape, dtype=u8):
    """Signed ones have 7 bits, since ONNX Runtime's sums of larger ones saturate on processors without VNNI."""
    low, high = {u8: (0, 256), i8: (-64, 64), ml_dtypes.int4: (-8, 8), ml_dtypes.uint4: (0, 16)}[dtype]
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return (abs(floats(*shape)) + 1) / 100


def compared(model, *arrays):
    """The Compilation, and each result with ONNX Runtime's."""
    program, names, fetches = graphc.onnx.load(model)
    feed, executor = dict(zip(names, arrays, strict=True)), graphc.static.Executor()
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    return executor.compile(program, feed, fetches), zip(executor.run(program, feed, fetches), expected, strict=True)


def integer_products(compilation):
    return len(re.findall(r"i32\S* = contract\(", compilation.stages["use_codes"]))


def assert_within_a_step(pairs):
    for found, expected in pairs:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape) and np.ptp(expected.astype(int)) > 8
        assert abs(found.astype(int) - expected).max() <= 1 and (found == expected).mean() > 0.9


def test_quantizing_and_back():
    text = """g (float[n,5] x) => (a, b, c, d, e, f, g, h, i, j) {
        a = Q(x, s)  b = Q<axis=-1>(x, each, zeros)  c = DQ<axis=1>(b, each, zeros)  d = ms.QuantizeLinear(x, s, wide)
        e = ms.DequantizeLinear(d, s, wide)  f, g, h = DynamicQuantizeLinear(x)
        small = Q(x, step, nibble)  i = DQ(small, s, nibble)
        blocks = Q<axis=1, block_size=2, output_dtype=3>(x, blocked)  j = DQ<axis=1, block_size=2>(blocks, blocked)
    }"""
    given = {"s": f32(0.01), "step": f32(0.1), "each": scales(5), "zeros": codes(5, dtype=i8), "blocked": scales(4, 3)}
    check(quantized_model(text, wide=np.int16(-300), nibble=ml_dtypes.int4(2), **given), [floats(4, 5) * 2])


def test_integer_products():
    text = """g (uint8[b,n,6] x, uint8[b,4,h,5] image, float[n,6] real) => (a, c, d, e, f, g, i) {
        a = MatMulInteger(x, w, zero, zeros)  c = MatMulInteger(x, stack, zero, zero)
        d = ConvInteger<group=2, pads=[1,0,2,1], strides=[2,1]>(image, filters, zero, middle)
        e = ConvInteger<group=2, auto_pad="SAME_LOWER">(image, filters)
        f = ms.MatMulIntegerToFloat(x, w, s, each, zero, zeros, each)
        g = ms.DynamicQuantizeMatMul(real, w, each, "", each)
        i = ms.QAttention<num_heads=2>(x, projection, bias, s, s, "", zero, middle)
    }"""
    weights = {"w": codes(6, 3, dtype=i8), "stack": codes(2, 6, 3), "filters": codes(6, 2, 3, 2), "bias": floats(12)}
    given = {"zero": u8(100), "middle": u8(128), "zeros": codes(3, dtype=i8), "s": f32(0.005), "each": scales(3)}
    model = quantized_model(text, projection=codes(6, 12), **weights, **given)
    check(model, [codes(2, 4, 6), codes(2, 4, 6, 5), floats(4, 6)])


@pytest.mark.thorough
def test_unsigned_weights_around_128_need_no_correction():
    text = "g (float[n,80] x) => (y) { w = DQ(codes, s, zeros)  y = MatMul(x, w) }"
    model = quantized_model(text, codes=codes(80, 80), s=scales(80), zeros=np.full(80, 128, u8))
    program, _, fetches = graphc.onnx.load(model)
    assert "reduce(" not in graphc.static.Executor().compile(program, fetch_list=fetches).stages["use_codes"]


@pytest.mark.thorough
def test_products_that_give_codes():
    text = """g (uint8[n,6] x, uint8[b,4,5,5] image) => (a, c, d, e) {
        a = QLinearMatMul(x, s, zero, w, each, zeros, step, zero)
        c = QLinearConv<pads=[1,1,1,1]>(image, s, zero, filters, each, zeros, step, zero, bias)
        d = ms.QGemm<transB=1, alpha=0.5>(x, s, zero, w, each, zeros, bias, step, zero)
        last = Transpose<perm=[0,2,3,1]>(image)
        conv = ms.QLinearConv<channels_last=1>(last, s, zero, filters, each, zeros, step, zero)
        e = ms.NhwcMaxPool<kernel_shape=[2,2]>(conv)
    }"""
    given = {"s": f32(0.02), "step": f32(0.11), "zero": u8(120), "each": scales(6), "zeros": np.zeros(6, i8)}
    weights = {"w": codes(6, 6, dtype=i8), "filters": codes(6, 4, 3, 3, dtype=i8), "bias": np.int32(floats(6) * 999)}
    compilation, pairs = compared(quantized_model(text, **given, **weights), codes(7, 6), codes(2, 4, 5, 5))
    assert_within_a_step(pairs)
    assert integer_products(compilation) == 4


@pytest.mark.parametrize("dtype", [u8, pytest.param(i8, marks=pytest.mark.thorough)])
def test_the_qlinear_family(dtype):
    text = f"""g ({np.dtype(dtype)}[b,4,5,6] x, {np.dtype(dtype)}[6] y, bool[6] on) => (a, c, d, e, f, g, h, i, j, k) {{
        a = ms.QLinearAdd(x, s, zero, y, t, zero, u, zero)  c = ms.QLinearMul(x, s, zero, y, t, zero, u, zero)
        d = ms.QLinearSigmoid(x, s, zero, fine, zero)  e = ms.QLinearLeakyRelu<alpha=0.3>(x, s, zero, t, zero)
        f = ms.QLinearSoftmax<opset=13, axis=1>(x, s, zero, fine, zero)
        g = ms.QLinearAveragePool<kernel_shape=[2,3], pads=[1,1,1,1]>(x, s, zero, t, zero)
        h = ms.QLinearGlobalAveragePool(x, s, zero, t, zero)
        i = ms.QLinearGlobalAveragePool<channels_last=1>(x, s, zero, t, zero)
        j = ms.QLinearConcat<axis=1>(t, zero, x, s, zero, e, t, zero)
        k = ms.QLinearWhere(on, x, s, zero, y, t, zero, u, zero)
    }}"""
    model = quantized_model(text, s=f32(0.0213), t=f32(0.0171), u=f32(0.0397), fine=f32(1 / 256), zero=dtype(40))
    assert_within_a_step(compared(model, codes(2, 4, 5, 6, dtype=dtype), codes(6, dtype=dtype), floats(6) > 0)[1])


def test_a_qdq_network_computes_on_bytes_alone():
    text = """g (float[1,8,12,12] x) => (y) {
        xq = Q(x, s, zero)  xd = DQ(xq, s, zero)  wd = DQ<axis=0>(w, each)  bd = DQ<axis=0>(bias, both)
        c = Conv<pads=[1,1,1,1]>(xd, wd, bd)  cq = Q(c, t, zero)  cd = DQ(cq, t, zero)
        sum = Add(cd, xd)  r = Relu(sum)  rq = Q(r, t, least)  rd = DQ(rq, t, least)
        p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(rd)  pq = Q(p, t, least)  pd = DQ(pq, t, least)
        f = Flatten(pd)  fq = Q(f, t, least)  fd = DQ(fq, t, least)  md = DQ<axis=0>(m, each)
        g = Gemm<transB=1>(fd, md)  y = Q(g, u, zero)
    }"""
    given = {"s": f32(0.03), "t": f32(0.11), "u": f32(3), "zero": i8(-5), "least": i8(-128), "each": scales(8)}
    weights = {"w": codes(8, 8, 3, 3, dtype=i8), "m": codes(8, 288, dtype=i8), "bias": np.int32(floats(8) * 999)}
    model = quantized_model(text, both=given["s"] * given["each"], **given, **weights)
    compilation, [(found, expected)] = compared(model, floats(1, 8, 12, 12))
    np.testing.assert_allclose(found, expected, atol=1)
    assert integer_products(compilation) == 2
    assert compilation.stages["vectorize"].count("f32 = div(") == 1  # Of the input.
    assert not [buffer for buffer in compilation.memory.buffers if "f" in str(buffer.dtype)]


@pytest.mark.parametrize("bits", [4, *(pytest.param(bits, marks=pytest.mark.thorough) for bits in (2, 8))])
def test_matmul_n_bits(bits):
    product = f"ms.MatMulNBits<K=40, N=5, block_size=16, bits={bits}"
    text = f"""g (float[b,n,40] x) => (a, c{", d, e" * (bits == 4)}) {{
        a = {product}>(x, w, flat)  c = {product}>(x, w, s, packed, "", bias)
        d = {product}>(x, w, s, real)  e = {product}>(x, w, s, real, groups)
    }}"""
    given = {"s": scales(5, 3), "flat": scales(15), "real": floats(5, 3) + 8, "groups": np.int32(codes(48) % 3)}
    model = quantized_model(text, w=codes(5, 3, 2 * bits), packed=codes(5, -(-3 * bits // 8)), bias=floats(5), **given)
    del model.graph.node[4 if bits == 4 else 2 :]
    check(model, [floats(2, 3, 40)])


@pytest.mark.thorough
def test_accuracy_level_4_rounds_the_input():
    text = "g (float[n,64] x) => (y) { y = ms.MatMulNBits<K=64, N=8, block_size=32, accuracy_level=4>(x, w, s) }"
    program = check(quantized_model(text, w=codes(8, 2, 16), s=scales(8, 2)), [floats(3, 64)], tolerance=1e-2)
    assert "rounds_x=True" in str(program).replace("=true", "=True")


@pytest.mark.thorough
def test_gathers_of_blocks():
    text = """g (int64[b,n] ids) => (a, c, d, e) {
        a = ms.GatherBlockQuantized<block_size=16>(bytes, ids, s)
        c = ms.GatherBlockQuantized<block_size=16>(bytes, ids, s, packed)
        d = ms.GatherBlockQuantized<block_size=16>(nibbles, ids, s, zeros)
        e = ms.GatherBlockQuantized<block_size=16, gather_axis=1>(nibbles, ids, s)
    }"""
    narrow = {"nibbles": codes(6, 40, dtype=ml_dtypes.int4), "zeros": codes(6, 3, dtype=ml_dtypes.int4)}
    model = quantized_model(text, bytes=codes(6, 24), s=scales(6, 3), packed=codes(6, 2), **narrow)
    check(model, [np.int64([[0, 5, -1], [2, 33, -50]])])


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, u8])
def test_blocked_weights_stay_narrow(dtype):
    text = """g (float[n,120] x, int64[n] ids) => (y, rows) {
        w = DQ<axis=0, block_size=32>(codes, s, zeros)  y = MatMul(x, w)
        table = DQ<axis=1, block_size=32>(codes, across)  rows = Gather(table, ids)
    }"""
    weight, zeros, s, across = codes(120, 64, dtype=dtype), codes(4, 64, dtype=dtype), scales(4, 64), scales(120, 2)
    x, ids = floats(3, 120), np.int64([119, 0, -2])
    model = quantized_model(text, codes=weight, s=s, zeros=zeros, across=across)
    compilation, [(y, _), (rows, expected_rows)] = compared(model, x, ids)
    exact = x @ ((f32(weight) - f32(zeros).repeat(32, 0)[:120]) * s.repeat(32, 0)[:120])  # ONNX Runtime rounds x.
    np.testing.assert_allclose(y, exact, 1e-4, 1e-4)
    np.testing.assert_allclose(rows, expected_rows, 1e-6)
    assert "block_matmul(" in compilation.stages["use_codes"]
    assert compilation.memory.kept + compilation.memory.arena < 3 * weight.size


@pytest.mark.thorough
def test_quantized_embeddings():
    text = """g (int32[b,n] ids) => (y, lengths) {
        y, lengths = ms.QEmbedLayerNormalization(ids, "", w, p, "", g, g, "", s, s, "", s, s, z, z, "", z, z)
    }"""
    model = quantized_model(text, w=codes(9, 4), p=codes(5, 4), g=codes(4), s=f32(0.02), z=u8(99))
    check(model, [np.int32([[8, 0, 3], [1, 1, 2]])])


@pytest.mark.thorough
@pytest.mark.parametrize("shape", [(2,), (2, 16)])
def test_a_dynamically_quantized_lstm(shape):
    text = """g (float[t,n,6] x) => (y, h, c) {
        y, h, c = ms.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">
            (x, w, r, b, "", "", "", "", s, z, s, z)
    }"""
    dtype, zeros = (u8, u8([120, 131])) if len(shape) == 1 else (i8, np.zeros(shape, i8))
    weights = {"w": codes(2, 6, 16, dtype=dtype), "r": codes(2, 4, 16, dtype=dtype), "b": floats(2, 32)}
    # One sequence, since ONNX Runtime quantizes together those rows of a batch that a thread happens to get.
    program = check(quantized_model(text, s=scales(*shape) / 3, z=zeros, **weights), [floats(5, 1, 6)])
    assert integer_products(graphc.static.Executor().compile(program, fetch_list=["y"])) == 4


def test_operands_that_do_not_fit_are_refused():
    def load(node, **initializers):
        graphc.onnx.load(quantized_model(f"g (float[2,8] x, uint8[2,8] q) => (y) {{ {node} }}", **initializers))

    with pytest.raises(graphc.ShapeError, match=r"blocks of 4 in u8\[2,8\], must have the shape \[2, 2\]"):
        load("y = DQ<block_size=4>(q, s)", s=scales(2, 3))
    with pytest.raises(TypeError, match="must both be int8 or both uint8, not uint8 and int8"):
        load("y = MatMulInteger(q, w, z)", w=codes(8, 2), z=i8(1))
    with pytest.raises(NotImplementedError, match="bits must be 2, 4 or 8, not 3"):
        load("y = ms.MatMulNBits<K=8, N=1, block_size=16, bits=3>(x, w, s)", w=codes(1, 1, 6), s=scales(1))


@pytest.mark.thorough
def test_export_writes_the_operators(tmp_path):
    def function(x):
        each, zeros = (graphc.to_tensor(array) for array in (scales(5), codes(5, dtype=i8)))
        by_axis, rows = quantize_linear(x, each, zeros, 1), dynamic_parameters(x.reshape([2, -1, 5]), per_row=True)
        whole = quantize_linear(x, each[0], dtype=DType.int8)
        by_row = quantize_linear(x.reshape([2, -1, 5]), *rows)
        return [dequantize_linear(by_axis, each, zeros, 1), dequantize_linear(whole, each[0]), by_row, rows[1]]

    program, _, fetches = build(function, x := floats(6, 5), unknown=[0])
    graphc.onnx.export(program, tmp_path / "model", output_spec=fetches)
    operators = [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert operators.count("QuantizeLinear") == operators.count("DequantizeLinear") == 2
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x0": x})
    for got, want in zip(found, run_eagerly(function, x), strict=True):
        np.testing.assert_allclose(got, want, 1e-6, strict=True)
