import itertools

import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, normal, run_compiled, run_eagerly
from scipy import special

import graphc
from graphc import nn, static
from graphc.nn import functional as F
from graphc.nn.functional.flash_attention import flash_attention


def attention(q, k, v, seen=True, cap=None):
    """For [length, heads, width]."""
    scores = np.einsum("qhd,khd->hqk", q, k) / np.sqrt(q.shape[-1])
    scores = np.where(seen, cap * np.tanh(scores / cap) if cap else scores, -np.inf)
    weights = np.nan_to_num(special.softmax(scores, -1))
    return np.einsum("hqk,khd->qhd", weights, v), weights, special.logsumexp(scores, -1)


@pytest.mark.parametrize("before", [False, True])
def test_a_decoder_layer_follows_its_formula(before):
    layer = nn.TransformerDecoderLayer(4, 2, 6, 0.0, normalize_before=before)
    for position, parameter in enumerate(layer.parameters()):
        parameter.set_value(normal(*parameter.shape, seed=position))
    x, memory = graphc.to_tensor(normal(2, 3, 4)), graphc.to_tensor(normal(2, 5, 4))
    got, parts = layer(x, memory), [layer.self_attn, lambda y: layer.cross_attn(y, memory, memory)]
    parts.append(lambda y: layer.linear2(F.relu(layer.linear1(y))))
    for part, norm in zip(parts, [layer.norm1, layer.norm2, layer.norm3], strict=True):
        x = x + part(norm(x)) if before else norm(x + part(x))
    assert_close(got.numpy(), x.numpy())


def test_decoding_with_caches_equals_a_masked_pass():
    model = nn.Transformer(4, 2, 1, 2, 6, bias_attr=[False, None]).eval()
    assert model.decoder.layers[1].cross_attn.q_proj.bias is None and model.encoder.layers[0].linear1.bias is not None
    src, tgt, kept = (graphc.to_tensor(a) for a in (normal(2, 5, 4), normal(2, 3, 4), np.arange(5) < 4))
    whole = model(src, tgt, kept, model.generate_square_subsequent_mask(3), kept)
    memory = model.encoder(src[:, :4])
    cache = model.decoder.gen_cache(memory)
    for time in range(3):
        step, cache = model.decoder(tgt[:, time : time + 1], None, cache=cache)
        assert_close(step.numpy(), whole[:, time : time + 1].numpy(), 1e-3)
    assert [type(kind[0]).__name__ for kind in model.decoder.gen_cache(memory, True)] == ["Cache", "StaticCache"]


@pytest.mark.thorough
def test_a_transformer_exports_with_free_lengths(tmp_path):
    class Model(nn.Transformer):
        def forward(self, src, tgt):
            return super().forward(src, tgt, tgt_mask=self.generate_square_subsequent_mask(tgt.shape[1]))

    model, inputs = Model(4, 2, 1, 1, 6).eval(), [graphc.to_tensor(normal(2, n, 4)) for n in (5, 3)]
    graphc.jit.save(model, str(tmp_path / "m"), [static.InputSpec([None, None, 4])] * 2)
    assert_close(graphc.jit.load(str(tmp_path / "m"))(*inputs).numpy(), model(*inputs).numpy(), 1e-3)


def test_flash_attention_gives_its_weights():
    def both(q, k, v):
        result, nothing = flash_attention(q, k, v, causal=True)
        assert nothing is None
        return result, *flash_attention(q, k, v, 0.5, True, True, training=False)

    def reference(q, k, v):
        result, weights, _ = attention(q[0], k[0], v[0], np.tri(3, dtype=bool))
        return result[None], result[None], weights[None]

    check_op(both, reference, *(normal(1, 3, 2, 4, seed=seed) for seed in range(3)), unknown=[1])


PACKED = [normal(n, heads, 4, dtype="float64", seed=seed) for seed, (n, heads) in enumerate([(5, 2), (6, 1), (6, 1)])]
BOUNDS = np.int32([0, 3, 5]), np.int32([0, 2, 6])


def packed(*operands):
    return F.flash_attention_v3_varlen(*operands, 3, 4, causal=True, window_size=(1, -1), softcap=2.0)


def test_packed_sequences_attend_within_themselves():
    def reference(q, k, v, rows, columns):
        parts = []
        for (a, b), (c, d) in zip(itertools.pairwise(rows), itertools.pairwise(columns), strict=True):
            ahead = np.arange(c - d, 0) - np.arange(a - b, 0)[:, None]
            parts.append(attention(q[a:b], k[c:d].repeat(2, 1), v[c:d].repeat(2, 1), (ahead <= 0) & (ahead >= -1), 2))
        return np.concatenate([part[0] for part in parts]), np.hstack([part[2] for part in parts])

    check_op(packed, reference, *PACKED, *BOUNDS, unknown=[0])


@pytest.mark.thorough
def test_packed_gradients():
    check_gradient(lambda *operands: packed(*operands)[0], *PACKED, *BOUNDS)


def test_gather_tree_follows_the_parents():
    ids, parents = np.array([[[1, 2]], [[3, 4]], [[5, 6]]]), np.array([[[0, 0]], [[1, 0]], [[1, 0]]])
    check_op(F.gather_tree, lambda *_: np.array([[[1, 2]], [[4, 3]], [[5, 6]]]), ids, parents, unknown=[0, 1])


TABLE, STARTS = normal(4, 4), normal(2, 4, seed=3)


def search(limit):
    """The logits depend on the last token and on a state, and favour the end token 1 more with every step."""

    def cell(tokens, state):
        state = state * 0.5 + graphc.to_tensor(TABLE)[tokens] + graphc.to_tensor([0, 0.3, 0, 0])
        return state, state

    def decode(start):
        ids, state, lengths = nn.dynamic_decode(nn.BeamSearchDecoder(cell, 0, 1, 3), start, limit, return_length=True)
        return ids, state.log_probs, lengths

    return decode


def searched(start, limit):
    samples = [[(0.0, [0], state)] for state in start]
    while any(tokens[-1] != 1 for beams in samples for _, tokens, _ in beams) and len(samples[0][0][1]) <= limit + 1:
        for beams in samples:
            longer = []
            for score, tokens, state in beams:
                state = state * 0.5 + TABLE[tokens[-1]] + [0, 0.3, 0, 0]
                choices = [(1, 0)] if tokens[-1] == 1 else enumerate(special.log_softmax(state))
                longer += [(score + step, [*tokens, token], state) for token, step in choices]
            beams[:] = sorted(longer, key=lambda beam: -beam[0])[:3]
    ids = np.array([[tokens[1:] for _, tokens, _ in beams] for beams in samples])
    lengths = np.minimum((ids != 1).sum(2) + 1, ids.shape[2])
    return ids.transpose(0, 2, 1), np.array([[beam[0] for beam in beams] for beams in samples]), lengths


@pytest.mark.parametrize("limit", [2, pytest.param(None, marks=pytest.mark.thorough)])
def test_beam_search_equals_a_plain_loop(limit):
    check_op(search(limit), lambda start: searched(start, limit or np.inf), STARTS, unknown=[0])


@pytest.mark.thorough
def test_beam_search_over_layers_compiles_and_exports(tmp_path):
    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.embed, self.cell, self.head = nn.Embedding(5, 3), nn.LSTMCell(3, 4), nn.Linear(4, 5)

        def forward(self, x):
            return nn.dynamic_decode(nn.BeamSearchDecoder(self.cell, 0, 1, 2, self.embed, self.head), (x, x), 3)[0]

    model, x = Model(), graphc.to_tensor(STARTS)
    graphc.jit.save(model, str(tmp_path / "m"), [static.InputSpec([None, 4])])
    assert graphc.jit.load(str(tmp_path / "m"))(x).tolist() == model(x).tolist()
    assert graphc.jit.to_static(model.forward, full_graph=True)(x).tolist() == model(x).tolist()


class Doubling(nn.decode.Decoder):
    def initialize(self, inits):
        return inits, inits, inits > 100

    def step(self, time, inputs, states, limit):
        return {"x": states * 2}, states * 2, inputs, states * 2 > limit


def test_a_decoder_of_ones_own_keeps_finished_states_and_has_gradients():
    def decode(x):
        outputs, *rest = nn.dynamic_decode(Doubling(), x, 9, True, True, return_length=True, limit=5)
        return outputs["x"], *rest

    for run in (run_eagerly, run_compiled):
        assert [a.tolist() for a in run(decode, np.array([1.0, 3]))] == [[[2, 6], [4, 12], [8, 12]], [8, 6], [3, 1]]
    check_gradient(decode, np.array([1.0, 3]))


def test_an_end_token_that_cannot_come_is_refused():
    decoder = nn.BeamSearchDecoder(lambda tokens, state: (state, state), 0, 4, 2)
    with pytest.raises(IndexError, match="end_token 4 is out of range for 4 words"):
        nn.dynamic_decode(decoder, graphc.to_tensor(STARTS))
