"""The machine's FMA peak, and how compile time and memory grow with the number of ops."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import graphc
from graphc.runtime import jit
from graphc.runtime import loopir as ir

sys.path.append(str(Path(__file__).parents[1]))
from native import compile_native

CHAINS = 12


def peak_gflops():
    """Of one core in float32: independent chains of FMAs, and nothing else."""
    lanes = jit.host_target().lanes(graphc.float32)

    def body(count, memory):
        factor = ir.load(memory, lanes)
        sums = [ir.Var(ir.load(memory + k, lanes)) for k in range(CHAINS)]
        for _ in ir.loop(count):
            for total in sums:
                total.value = ir.fma(factor, factor, total.value)
        for k, total in enumerate(sums):
            ir.store(memory + k, total.value)

    run, steps, times = compile_native(body, "float32"), 10**7, []
    for _ in range(20):
        start = time.perf_counter()
        run(steps, np.zeros(lanes + CHAINS, "float32"))
        times.append(time.perf_counter() - start)
    return 2 * lanes * CHAINS * steps / min(times) / 1e9


def compile_deep_network(ops):
    """A residual network's training step, whose constants differ from layer to layer so that its kernels do too."""
    graphc.enable_static()
    x = graphc.static.data("x", [-1, 32])
    program = graphc.static.default_main_program()
    start, layers = time.perf_counter(), 0
    while len(program.block.ops) < ops // 3:  # The gradient and the update are the other two thirds.
        layers += 1
        x = x + graphc.tanh(graphc.nn.Linear(32, 32)(x)) * (0.1 + 1 / layers)
    loss = (x * x).mean()
    graphc.optimizer.SGD(1e-3).minimize(loss)
    executor, built = graphc.static.Executor(), time.perf_counter()
    executor.run(graphc.static.default_startup_program())
    executor.run(feed={"x": np.ones((4, 32), "float32")}, fetch_list=[loss])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
    print(f"| {len(program.block.ops)} | {built - start:.1f} | {time.perf_counter() - built:.1f} | {megabytes} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        compile_deep_network(int(sys.argv[1]))
    else:
        print(f"float32 peak of one core: {peak_gflops():.1f} GFLOP/s\n")
        print("| Ops | Build, s | First result, s | Peak MB |\n| --- | --- | --- | --- |", flush=True)
        for size in (2000, 20000):
            with tempfile.TemporaryDirectory() as cache:
                subprocess.run(
                    [sys.executable, __file__, str(size)], env=os.environ | {"GRAPHC_CACHE_DIR": cache}, check=True
                )
