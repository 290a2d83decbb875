"""The seconds from building BERT-base to its first step of AdamW on 4 x 128 tokens, and those of the second step.

PYTHONPATH chooses the release that is measured.
"""

import os
import tempfile
import time

import numpy as np

import graphc
from graphc import nn, static

BATCH, LENGTH, WIDTH, WORDS = 4, 128, 768, 30522


def loss_of(ids, labels):
    x = nn.Embedding(WORDS, WIDTH)(ids) + nn.Embedding(512, WIDTH)(graphc.arange(LENGTH))
    x = nn.Dropout(0.1)(nn.LayerNorm(WIDTH)(x))
    for _ in range(12):
        x = nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, activation="gelu")(x)
    return nn.functional.cross_entropy(nn.Linear(WIDTH, 2)(graphc.tanh(nn.Linear(WIDTH, WIDTH)(x[:, 0]))), labels)


def main():
    feed = {"ids": np.random.default_rng(0).integers(0, WORDS, (BATCH, LENGTH)), "labels": np.arange(BATCH) % 2}
    graphc.enable_static()
    times, executor = [time.perf_counter()], static.Executor()
    loss = loss_of(*(static.data(name, x.shape, "int64") for name, x in feed.items()))
    graphc.optimizer.AdamW(1e-4).minimize(loss)
    executor.run(static.default_startup_program())
    for _ in range(2):
        executor.run(feed=feed, fetch_list=[loss])
        times.append(time.perf_counter())
    print("first result {:.2f} s, second step {:.2f} s".format(*np.diff(times)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["GRAPHC_CACHE_DIR"]:
        main()
