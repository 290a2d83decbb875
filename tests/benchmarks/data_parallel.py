"""Two single-threaded ranks against one, on Adam steps of a transformer block: `python data_parallel.py`.

Each rank has a batch of the same size, so a perfect job has twice the throughput. The single process uses the plain
optimizer. The two take turns, and the median of the rounds counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np

import graphc
from graphc import distributed, nn, static

BATCH, LENGTH, WIDTH, HEADS = 8, 64, 128, 4


def transformer_step(wrap):
    graphc.enable_static()
    block = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, "gelu", normalize_before=True)
    y = block(static.data("x", [BATCH, LENGTH, WIDTH], "float32"))
    loss = (y * y).mean()
    _, pairs = wrap(graphc.optimizer.Adam(1e-3)).minimize(loss)
    executor, program = static.Executor(), static.default_main_program()
    executor.run(static.default_startup_program())
    feed = {"x": np.random.default_rng(distributed.get_rank()).standard_normal((BATCH, LENGTH, WIDTH), np.float32)}
    return lambda: executor.run(program, feed, [loss]), sum(g.count * g.dtype.itemsize for _, g in pairs)


def work(steps):
    is_parallel = distributed.get_world_size() > 1
    step, gradient_bytes = transformer_step(distributed.fleet.distributed_optimizer if is_parallel else lambda o: o)
    for _ in range(10):
        step()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    if distributed.get_rank() == 0:
        print(json.dumps([(time.perf_counter() - start) / steps, gradient_bytes]))


def measure(ranks, steps):
    launcher = [Path(sysconfig.get_path("scripts"), "mpiexec"), "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, __file__, "--worker", f"--steps={steps}"]
    output = subprocess.check_output(command, env=os.environ | {"GRAPHC_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options.steps)
    rounds = [[measure(ranks, options.steps) for ranks in (1, 2)] for _ in range(options.rounds)]
    one, two = (statistics.median(seconds for seconds, _ in results) for results in zip(*rounds, strict=True))
    for label, ranks, seconds in (("one process", 1, one), ("two ranks", 2, two)):
        print(f"{label:12} {seconds * 1e3:7.2f} ms a step {ranks * BATCH / seconds:8.0f} sequences/s")
    print(f"throughput   {2 * one / two:7.2f}x")
    print(f"gradients    {rounds[0][1][1]:,} bytes a step, which is what each of two ranks sends")


if __name__ == "__main__":
    main()
