"""ONNX Runtime's own float operators, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_graphs import check, floats, ints, model_of

import graphc


def fused_model(text, **initializers):
    model = model_of(text.replace("ms.", "com.microsoft."), **initializers)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def int32(numbers):
    return np.array(numbers, np.int32)


def test_activations_and_norms():
    text = """g (float[b,n,8] x, float[1,n,8] skip) => (a, c, d, e, f, g, h, i, j, k, l, m, o) {
        a = ms.Gelu(x)  c = ms.BiasGelu(x, bias)  d = ms.FastGelu(x, bias)
        e = ms.QuickGelu(x)  f = ms.QuickGelu<alpha=1.0>(x)
        g = SimplifiedLayerNormalization<epsilon=0.1>(x, gamma)
        h, i, j, k = ms.SkipLayerNormalization<epsilon=0.1>(x, skip, gamma, "", bias)
        l, "", "", m = ms.SkipSimplifiedLayerNormalization(x, x, gamma, bias)
        o = ms.SkipLayerNormalization(x, skip, gamma, bias)
    }"""
    check(fused_model(text, bias=floats(8), gamma=floats(9)[1:]), [floats(2, 3, 8), floats(1, 3, 8)])


def test_embeddings():
    text = """g (int32[b,n] ids, int32[b,n] kinds, int32[1,n] at) => (y, lengths, total, z, zeros) {
        y, lengths, total = ms.EmbedLayerNormalization(ids, kinds, words, places, segments, gamma, gamma, kinds)
        z, zeros = ms.EmbedLayerNormalization(ids, "", words, places, "", gamma, gamma, "", at)
    }"""
    model = fused_model(text, words=floats(9, 4), places=floats(5, 4), segments=floats(2, 4), gamma=floats(4))
    feeds = {"ids": int32([[8, 0, 3], [1, 1, 2]]), "kinds": int32([[1, 1, 0], [1, 0, 0]]), "at": int32([[4, 2, 0]])}
    program = check(model, feeds.values())
    with pytest.raises(graphc.OutOfRangeError, match="word id 9"):
        graphc.static.Executor().run(program, feeds | {"ids": feeds["ids"] + 1}, ["y"])


def test_products():
    text = """g (float[2,3,4,n] x, float[n,4] m) => (a, b, c, d, e, f) {
        a = ms.FusedMatMul<alpha=0.5, transB=1>(x, x)
        b = ms.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)
        c = ms.FusedGemm<transA=1, beta=2.0, activation="LeakyRelu", activation_alpha=0.3>(m, m, bias)
        d = ms.FusedGemm<transB=1, activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.1>(m, m)
        e = ms.FusedConv<activation="Clip", activation_params=[-1.0, 2.0], pads=[1,1,1,1]>(x, w, bias)
        f = ms.FusedConv<activation="Relu", auto_pad="SAME_UPPER">(x, w, "", e)
    }"""
    check(fused_model(text, w=floats(4, 3, 3, 3), bias=floats(4)), [floats(2, 3, 4, 5), floats(5, 4)])


MASKS = {
    "[m]": [int32([5, 2]), int32([5, 4, 1, 2]), int32([3, 4, 0, 0, 0, 0, 0, 0])],
    "[b,t]": [int32([[1, 1, 0, 1, 0], [0, 0, 0, 1, 1]])],
    "[b,n,t]": [int32(floats(2, 3, 5) > 0)],
}


@pytest.mark.parametrize("shape", ["[m]", *(pytest.param(s, marks=pytest.mark.thorough) for s in list(MASKS)[1:])])
def test_attention_with_masks_and_a_past(shape):
    text = f"""g (float[b,n,6] x, float[2,b,2,p,4] past, int32{shape} mask) => (y, present) {{
        y, present = ms.Attention<num_heads=2, unidirectional=1, mask_filter_value=-9.0>(x, w, bias, mask, past)
    }}"""
    feeds = [[floats(2, 3, 6), floats(2, 2, 2, 2, 4), mask] for mask in MASKS[shape]]
    empty = [floats(2, 3, 6), floats(2, 2, 2, 0, 4), MASKS[shape][0][..., :3]]
    check(fused_model(text, w=floats(6, 24), bias=floats(24)), *feeds, empty)


@pytest.mark.thorough
def test_attention_with_wider_values_and_a_bias():
    text = """g (float[2,3,6] x, float[1,2,3,3] added) => (y) {
        y = ms.Attention<num_heads=2, qkv_hidden_sizes=[4,4,10], scale=0.3>(x, w, bias, "", "", added)
    }"""
    check(fused_model(text, w=floats(6, 18), bias=floats(18)), [floats(2, 3, 6), floats(1, 2, 3, 3)])


def test_multi_head_attention():
    text = """g (float[2,3,8] q, float[2,4,8] k, float[2,2,5,4] past, int32[2] ends, float[2,1,3,9] added)
            => (y, keys, values, z, float[2,2,3,9] scores) {
        y, keys, values, scores = ms.MultiHeadAttention<num_heads=2>(q, k, k, bias, ends, added, past, past)
        z = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, keys, values, bias)
    }"""
    feeds = [floats(2, 3, 8), floats(2, 4, 8), floats(2, 2, 5, 4), int32([9, 6]), floats(2, 1, 3, 9)]
    check(fused_model(text, bias=floats(24)), feeds)


@pytest.mark.thorough
def test_rotary_embedding():
    text = """g (float[b,n,16] x, float[b,3,n,12] heads, int64[b,n] at, int64[1] start) => (y, z, w) {
        y = ms.RotaryEmbedding(x, at, cos, sin)
        z = ms.RotaryEmbedding<interleaved=1>(x, start, cos, sin)
        w = ms.RotaryEmbedding<num_heads=3, rotary_embedding_dim=8>(heads, at, cos, sin)
    }"""
    feeds = [floats(2, 3, 16), floats(2, 3, 3, 12), ints([0, 6, 2], [1, 1, 5]), ints(4)]
    check(fused_model(text, cos=floats(7, 4), sin=floats(8, 4)[1:]), feeds)


# The batch, the new tokens, the length of the past, each sequence's last position, and the total length.
STEPS = [(2, 5, 0, [4, 0], 5), (2, 3, 8, [2, 1], 3), (2, 1, 5, [5, 2], 6), (2, 1, 8, [3, 4], 5), (1, 3, 4, [6], 7)]
GROUPED = {
    "packed, with rotary": ("do_rotary=1", 'x, "", ""', ", cos, sin"),
    "window": ("local_window_size=2, do_rotary=1, rotary_interleaved=1, scale=0.4", "q, k, v", ", cos, sin"),
    "softcap and sink": ("softcap=1.5", "q, k, v", ', "", "", "", "", sink'),
    "bias": ("causal=0, smooth_softmax=1", "q, k, v", ', "", "", "", added'),
    "positions": ("do_rotary=1", "q, k, v", ", cos, sin, at"),
}


def grouped_model(attributes, first, last):
    text = f"""g (float[b,n,128] x, float[b,2,p,16] past, int32[b] ends, int32 total, float[b,4,n,t] added,
            int64[b,n] at) => (y, keys, values) {{
        q, k, v = Split<axis=2>(x, widths)  negated = Neg(past)
        y, keys, values = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>(
            {first}, past, negated, ends, total{last})
    }}"""
    return fused_model(text, widths=ints(64, 32, 32), cos=floats(9, 8), sin=floats(10, 8)[1:], sink=floats(4))


def step(batch, length, past, ends, total):
    positions = np.arange(batch * length).reshape(batch, length) % 4 + 2
    x, past = floats(batch, length, 128), floats(batch, 2, past, 16)
    return [x, past, int32(ends), int32(total), floats(batch, 4, length, total), positions]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.thorough] * bool(i)) for i, n in enumerate(GROUPED)]
)
def test_grouped_attention_over_a_growing_or_a_fixed_cache(name):
    program = check(grouped_model(*GROUPED[name]), *(step(*sizes) for sizes in STEPS))
    (runner,) = set(program.runners.values())
    assert len(runner.variants) == 1
    feed = dict(zip(["x", "past", "ends", "total", "added", "at"], step(1, 1, 3, [4], 4), strict=True))
    with pytest.raises(graphc.OutOfRangeError, match=r"seqlens_k 4 .* out of range for size 4"):
        graphc.static.Executor().run(program, feed, ["y", "keys", "values"])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("ms.Attention<num_heads=2, do_rotary=1>(x, w)", "do_rotary is not supported"),
        ('ms.MultiHeadAttention<num_heads=2>(x, x, x, "", "", "", "", "", n)', "past_sequence_length is not"),
        (
            'ms.GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, x, x, "", "", n, n, "", "", "", "", "", w)',
            "k_scale",
        ),
        ('ms.FusedGemm<activation="ScaledTanh">(w, w)', "'ScaledTanh' is not supported"),
    ],
)
def test_what_is_not_implemented_is_refused(node, message):
    with pytest.raises(graphc.UnsupportedError, match=message):
        graphc.onnx.load(fused_model(f"g (float[1,3,6] x, float[6,6] w, int32[1] n) => (y) {{ y = {node} }}"))


@pytest.mark.parametrize("attributes", ["is_causal=1", pytest.param("softcap=3.0", marks=pytest.mark.thorough)])
def test_the_standard_attention_reads_grouped_keys_in_place(attributes):
    text = f"""g (float[b,6,n,16] q, float[b,2,t,16] k, float[b,2,t,16] v, bool[n,t] mask) => (y) {{
        y = Attention<{attributes}>(q, k, v, mask)
    }}"""
    mask = floats(20, 20) > np.linspace(-3, 5, 20)[:, None]
    program = check(model_of(text, 23), [floats(2, 6, 20, 16), floats(2, 2, 20, 16), -floats(2, 2, 20, 16), mask])
    plan = graphc.static.Executor().compile(program, fetch_list=["y"]).stages["lower"]
    assert "attention(feed('q'), feed('k'), feed('v')" in plan
