"""Stream the answer of SmolLM2, a small Llama, which is built from its safetensors with graphc's layers.

    python docs/examples/generate.py "Why is the sky blue?" --bits 4

It needs `pip install huggingface_hub safetensors "tokenizers>=1"`, and downloads 270 MB unless given a folder.
"""

import argparse
import gc
import json
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes  # noqa: F401 (It gives NumPy the bfloat16 that the file holds.)
import numpy as np
from safetensors import safe_open

import graphc
import graphc.nn.functional as F
from graphc import nn, static

CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


def linear(*weights):
    """One layer for all the [out, in] weights that share an input."""
    weight = np.concatenate(weights).T.copy()
    with graphc.LazyGuard():
        layer = nn.Linear(*weight.shape, bias_attr=False)
    layer.weight = nn.Parameter(graphc.to_tensor(weight))
    return layer


class RMSNorm(nn.Layer):
    def __init__(self, config, weight):
        super().__init__()
        self.weight, self.epsilon = nn.Parameter(graphc.to_tensor(weight, "float32")), config.rms_norm_eps

    def forward(self, x):
        return F.rms_norm(x, self.weight.shape, self.weight, self.epsilon)[0]


class Block(nn.Layer):
    def __init__(self, config, read, context):
        super().__init__()
        self.heads, self.shared_heads = config.num_attention_heads, config.num_key_value_heads
        self.width = config.hidden_size // self.heads
        self.attention_norm = RMSNorm(config, read("input_layernorm"))
        self.qkv = linear(*(read(f"self_attn.{name}_proj") for name in "qkv"))
        self.out = linear(read("self_attn.o_proj"))
        self.mlp_norm = RMSNorm(config, read("post_attention_layernorm"))
        self.gate_up = linear(read("mlp.gate_proj"), read("mlp.up_proj"))
        self.down = linear(read("mlp.down_proj"))
        for name in ("keys", "values"):
            self.register_buffer(name, graphc.zeros([context, self.shared_heads, self.width]), persistable=False)

    def forward(self, x, positions, seen, cos, sin):
        x = x + self.out(self.attend(self.qkv(self.attention_norm(x)), positions, seen, cos, sin))
        return x + self.down(F.swiglu(self.gate_up(self.mlp_norm(x))))

    def attend(self, qkv, positions, seen, cos, sin):
        shared, group, width = self.shared_heads, self.heads // self.shared_heads, self.width
        q, k, v = qkv.reshape([0, self.heads + 2 * shared, width]).split([self.heads, shared, shared], axis=1)
        self.keys[positions], self.values[positions] = rotate(k, cos, sin), v
        # The heads that share their keys become further queries of one head, which reads the keys once.
        q = rotate(q, cos, sin).reshape([0, shared, group, width]).transpose([0, 2, 1, 3]).flatten(0, 1)
        mask = seen <= positions.repeat_interleave(group).unsqueeze(1)
        length = graphc.shape(seen)[0]
        mixed = F.scaled_dot_product_attention(q, self.keys[:length], self.values[:length], mask)
        return mixed.reshape([-1, group, shared, width]).transpose([0, 2, 1, 3]).flatten(1)


def rotate(x, cos, sin):
    """The rotary embedding: element i and element i + width / 2 of a head are a point, which turns by an angle."""
    points = x.unflatten(2, [2, -1])
    return (points * cos + points.flip(2) * sin).flatten(2)


class Llama(nn.Layer):
    def __init__(self, config, read, context):
        super().__init__()
        with graphc.LazyGuard():
            self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        self.embedding.weight = nn.Parameter(graphc.to_tensor(read("embed_tokens")), name="embedding")
        self.blocks = nn.LayerList(
            Block(config, lambda name, k=k: read(f"layers.{k}.{name}"), context)
            for k in range(config.num_hidden_layers)
        )
        self.norm = RMSNorm(config, read("norm"))
        width = self.blocks[0].width
        self.frequencies = graphc.to_tensor(config.rope_theta ** -(np.arange(0, width, 2) / width), "float32")

    def forward(self, tokens, past):
        """The states of `tokens`. They follow `past`, which is in the cache, so that only its length matters."""
        start, count = graphc.shape(past)[0], graphc.shape(tokens)[0]
        positions, seen = start + graphc.arange(count), graphc.arange(start + count)
        angles = positions.astype("float32").reshape([-1, 1, 1, 1]) * self.frequencies
        cos, sin = angles.cos(), angles.sin() * graphc.to_tensor([[-1.0], [1.0]])
        x = self.embedding(tokens).astype("float32")
        for block in self.blocks:
            x = block(x, positions, seen, cos, sin)
        return x

    def logits(self, states):
        return graphc.matmul(self.norm(states), self.embedding.weight, transpose_y=True)


def load(folder, bits=32, context=2048):
    """The model, with float32 weights for 32 `bits`, and else with the file's. Its arithmetic is float32 either way."""
    config = SimpleNamespace(**json.loads((folder / "config.json").read_text()))
    if config.model_type != "llama" or not config.tie_word_embeddings or getattr(config, "rope_scaling", None):
        raise SystemExit("this example is for Llama models with a tied output layer and plain rotary embeddings")

    def read(name):
        with safe_open(folder / "model.safetensors", "numpy") as file:  # Closing it gives back the mapped pages.
            weight = file.get_tensor(f"model.{name}.weight")
        return weight.astype("float32") if bits == 32 else weight

    model = Llama(config, read, context)
    for weight in model.parameters():
        weight.trainable = False  # Then only its packed copy stays in memory.
    return model


def build(model, bits=32):
    """One Program for prompts and single steps. It has the "logits" of the last token, and their best, "next"."""
    graphc.enable_static()
    program = static.Program()
    with static.program_guard(program):
        states = model(static.data("tokens", [-1], "int64"), static.data("past", [-1], "int64"))
        logits = model.logits(states[-1:])
        logits.name, logits.argmax(-1).name = "logits", "next"
    graphc.disable_static()
    return graphc.quantize(program, f"int{bits}", block_size=32, tied_bits=bits) if bits < 16 else program


def generate(program, prompt, count):
    """Yield the likeliest next token, `count` times."""
    executor, text = static.Executor(), np.int64([*prompt, *[0] * count])
    start = 0
    for end in range(len(prompt), len(text)):
        ((text[end],),) = executor.run(program, {"tokens": text[start:end], "past": text[:start]}, ["next"])
        start = end
        yield int(text[end])


def main():
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder, or a name on the hub")
    parser.add_argument("--bits", type=int, choices=[4, 8, 16, 32], default=32, help="of a weight")
    parser.add_argument("--tokens", type=int, default=256, help="the most that the answer may have")
    parser.add_argument("--context", type=int, default=2048, help="tokens that the cache holds")
    options = parser.parse_args()

    files = ["config.json", "tokenizer.json", "model.safetensors"]
    folder = Path(options.model)
    folder = folder if folder.is_dir() else Path(snapshot_download(options.model, allow_patterns=files))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(CHAT.format(options.question)).ids
    if len(prompt) >= options.context:
        parser.error(f"the prompt has {len(prompt)} tokens, which leaves no room in a --context of {options.context}")
    program = build(load(folder, options.bits, options.context), options.bits)
    gc.collect()  # The graph that was quantized has cycles, and holds the wide weights.

    stream, end = tokenizer.decode_stream(), tokenizer.token_to_id("<|im_end|>")
    for token in generate(program, prompt, min(options.tokens, options.context - len(prompt))):
        if token == end:
            break
        print(stream.step(token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
