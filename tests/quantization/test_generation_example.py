"""The example that generates text, on a tiny random Llama, against a plain forward pass."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import normal

from graphc import static

save_file = pytest.importorskip("safetensors.numpy").save_file
example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "docs/examples/generate.py"))

CONFIG = {
    **{"model_type": "llama", "tie_word_embeddings": True, "vocab_size": 70, "hidden_size": 96},
    **{"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2},
    **{"rms_norm_eps": 1e-5, "rope_theta": 100},
}
SHAPES = {
    **{"input_layernorm": [96], "post_attention_layernorm": [96]},
    **{f"self_attn.{name}_proj": [rows, 96] for name, rows in zip("qkvo", [96, 32, 32, 96], strict=True)},
    **{"mlp.gate_proj": [80, 96], "mlp.up_proj": [80, 96], "mlp.down_proj": [96, 80]},
}
PROMPT = [3, 41, 15, 9, 26, 5, 35]


@pytest.fixture
def weights(tmp_path):
    shapes = {"embed_tokens": [70, 96], "norm": [96]}
    shapes |= {f"layers.{k}.{name}": shape for k in range(2) for name, shape in SHAPES.items()}
    stored = {
        name: (normal(*shape, seed=seed) * 0.1 + (len(shape) == 1)).astype("bfloat16")
        for seed, (name, shape) in enumerate(shapes.items())
    }
    save_file({f"model.{name}.weight": x for name, x in stored.items()}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    return {name: x.astype("float64") for name, x in stored.items()}


def last_logits(weights, tokens):
    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[name]

    def rotated(x):
        turned = (x[:, :8] + 1j * x[:, 8:]) * np.exp(1j * np.outer(range(len(x)), 100 ** -(np.arange(8) / 8)))
        return np.hstack([turned.real, turned.imag])

    def attended(q, k, v):
        shares = np.tril(np.exp(rotated(q) @ rotated(k).T / 4))
        return shares / shares.sum(1, keepdims=True) @ v

    x = weights["embed_tokens"][tokens]
    for layer in ("layers.0", "layers.1"):
        y = norm(x, f"{layer}.input_layernorm")
        q, k, v = ((y @ weights[f"{layer}.self_attn.{name}_proj"].T).reshape(len(x), -1, 16) for name in "qkv")
        mixed = np.hstack([attended(q[:, head], k[:, head // 3], v[:, head // 3]) for head in range(6)])
        x = x + mixed @ weights[f"{layer}.self_attn.o_proj"].T
        y = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (y @ weights[f"{layer}.mlp.{name}_proj"].T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[f"{layer}.mlp.down_proj"].T
    return norm(x[-1], "norm") @ weights["embed_tokens"].T


def test_greedy_tokens_come_from_one_compilation(weights, tmp_path, caplog):
    program, text = example.build(example.load(tmp_path, context=16)), list(PROMPT)
    with caplog.at_level("INFO", "graphc"):
        for token in example.generate(program, PROMPT, 9):
            assert token == last_logits(weights, text).argmax()
            text.append(token)
        assert list(example.generate(program, text[:1], 1)) == [last_logits(weights, text[:1]).argmax()]
    assert len(set(text[len(PROMPT) :])) > 2 and caplog.text.count("compiling") == 1


@pytest.mark.thorough
@pytest.mark.parametrize(("bits", "bound"), [(16, 1e-5), (4, 0.4)])
def test_logits_at_each_width(weights, tmp_path, bits, bound):
    program, text = example.build(example.load(tmp_path, bits, 16), bits), np.int64(PROMPT)
    for start, end in [(0, 4), (4, 6), (6, 7)]:
        (got,) = static.Executor().run(program, {"tokens": text[start:end], "past": text[:start]}, ["logits"])
        want = last_logits(weights, text[:end])
        assert np.linalg.norm(got[0] - want) < bound * np.linalg.norm(want)
    assert {x.dtype.numpy.itemsize * 8 for x in program.list_vars() if x.shape[0] == 70} <= {8, 16, bits}
