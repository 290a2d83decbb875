"""Embed sentences with MiniLM, imported from ONNX, and rank them by their similarity to a question.

It downloads 90 MB, and needs, in a clone, `pip install ".[onnx]" huggingface_hub "tokenizers>=1"`.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import graphc
from graphc import static

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUESTION = "How do I make my program run faster?"
SENTENCES = [
    "The soup needs more salt.",
    "A profiler shows where the code spends its time.",
    "The night train to Vienna leaves at ten.",
    "An optimising compiler can speed up a slow loop.",
]


def main():
    graphc.enable_static()
    program, _, (tokens,) = graphc.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    with static.program_guard(program):  # Pooling joins the imported Program, and is compiled with it.
        mask = static.data("attention_mask", [-1, -1], "int64").astype("float32").unsqueeze(-1)
        embeddings = graphc.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1))

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encoded = tokenizer.encode_batch([QUESTION, *SENTENCES])  # This tokenizer pads every text to one length.
    feed = {
        "input_ids": np.int64([text.ids for text in encoded]),
        "attention_mask": np.int64([text.attention_mask for text in encoded]),
        "token_type_ids": np.int64([text.type_ids for text in encoded]),
    }
    (vectors,) = static.Executor().run(program, feed, [embeddings])

    print(QUESTION)
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
