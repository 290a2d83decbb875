"""Fine-tune an imported ONNX model for a few steps, under a new classification head.

By default the model is a small encoder that is built here. With `--minilm` it is MiniLM, which is a download of
90 MB and needs `pip install huggingface_hub`.
"""

import argparse

import numpy as np
import onnx

import graphc
from graphc import static

ENCODER = """
<ir_version: 10, opset_import: ["": 20]>
encoder (int64[batch, length] input_ids) => (float[batch, length, 32] tokens) {
    embedded = Gather(table, input_ids)
    mixed = MatMul(embedded, weight)
    tokens = Gelu(mixed)
}"""


def small_encoder(random):
    model = onnx.parser.parse_model(ENCODER)
    for name, shape in {"table": (3000, 32), "weight": (32, 32)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(random.normal(0, 0.2, shape)), name))
    return model


def minilm():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minilm", action="store_true")
    use_minilm, random = parser.parse_args(arguments).minilm, np.random.default_rng(0)

    graphc.enable_static()
    program, feed_names, (tokens,) = graphc.onnx.load(minilm() if use_minilm else small_encoder(random))
    startup = static.Program()
    with static.program_guard(program, startup):
        logits = static.nn.fc(tokens.mean(1), 2)
        loss = graphc.nn.functional.cross_entropy(logits, static.data("label", [-1], "int64"))
        graphc.optimizer.Adam(1e-4 if use_minilm else 2e-2).minimize(loss)

    executor = static.Executor()
    executor.run(startup)  # This sets the head and the optimizer's state. The imported weights are already there.
    for step in range(20):
        label = random.integers(0, 2, 16)
        ids = random.integers(2000, 2020, (16, 8)) + 20 * label[:, None]  # Each class has its own words.
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        (value,) = executor.run(program, {"label": label} | {name: inputs[name] for name in feed_names}, [loss])
        print(f"step {step:2}  loss {value:.4f}")


if __name__ == "__main__":
    main()
