"""The machine's FMA peak, how soon Ctrl-C ends a loop, and how compile time and memory grow with the number of ops."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import graphc
from graphc.runtime.cpu.machine import host_target
from graphc.runtime.loops import lir

sys.path.append(str(Path(__file__).parents[1]))
from native import compile_native

CHAINS = 12


def peak_gflops():
    """Of one core in float32: independent chains of FMAs, and nothing else."""
    lanes = host_target().lanes(graphc.float32)

    def body(count, memory):
        factor = lir.load(memory, lanes)
        sums = [lir.Var(lir.load(memory + k, lanes)) for k in range(CHAINS)]
        for _ in lir.loop(count):
            for total in sums:
                total.value = lir.fma(factor, factor, total.value)
        for k, total in enumerate(sums):
            lir.store(memory + k, total.value)

    run, steps, times = compile_native(body, "float32"), 10**7, []
    for _ in range(20):
        start = time.perf_counter()
        run(steps, np.zeros(lanes + CHAINS, "float32"))
        times.append(time.perf_counter() - start)
    return 2 * lanes * CHAINS * steps / min(times) / 1e9


def interrupt_seconds():
    """The longest that an endless loop goes on after a signal, over bodies from one addition to a large sort."""
    graphc.enable_static()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    delays = []
    for shape, step in (([], lambda x: x + 1), ([300, 300], lambda x: graphc.tanh(x @ x)), ([10**5], graphc.sort)):
        with graphc.static.program_guard(graphc.static.Program()):
            x, endless = graphc.static.data("x", shape), graphc.static.data("endless", [], "bool")
            fetches = graphc.static.nn.while_loop(lambda _, on=endless: on, lambda x, step=step: [step(x)], [x])
            feed = {"x": np.ones(shape, "float32"), "endless": False}
            graphc.static.Executor().run(feed=feed, fetch_list=fetches)
            sent = time.perf_counter() + 0.1
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            with contextlib.suppress(KeyboardInterrupt):
                graphc.static.Executor().run(feed=feed | {"endless": True}, fetch_list=fetches)
            delays.append(time.perf_counter() - sent)
    return max(delays)


def residual_step(x, ops):
    """Its constants differ from layer to layer, so that no two layers are the same computation."""
    for layer in range(1, ops // 24):
        x = x + graphc.tanh(graphc.nn.Linear(32, 32)(x)) * (0.1 + 1 / layer)
    return trained((x * x).mean())


def unrolled_step(x, ops):
    steps = ops // 16
    sequence, weight = x[:, None] * graphc.rand([steps, 32]), graphc.create_parameter([32, 32], "float32")
    for step in range(steps):
        x = graphc.tanh(x @ weight + sequence[:, step])
    return trained(x.mean())


def trained(loss):
    graphc.optimizer.SGD(1e-3).minimize(loss)
    return loss


def elementwise_chain(x, ops):
    for step in range(ops // 2):
        x = x * 0.5 + float(step)
    return x


def fan_out(x, ops):
    return graphc.concat([graphc.sin(x + float(part)) for part in range(ops // 2)])


def branches(x, ops):
    for step in range(ops // 5):
        x = graphc.static.nn.cond(x.sum() > step, lambda x=x: x * 0.5, lambda x=x: x + 1)
    return x


PROGRAMS = {build.__name__: build for build in (residual_step, unrolled_step, elementwise_chain, fan_out, branches)}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def first_result(name, ops):
    """The real number of ops, and the seconds and the megabytes that building, compiling and running them take."""
    graphc.jit.to_static(graphc.tanh)(graphc.zeros([1]))  # Loading the compiler is no part of what grows.
    graphc.enable_static()
    start, before = time.perf_counter(), peak_megabytes()
    result, executor = PROGRAMS[name](graphc.static.data("x", [-1, 32]), ops), graphc.static.Executor()
    executor.run(graphc.static.default_startup_program())
    executor.run(feed={"x": np.ones((4, 32), "float32")}, fetch_list=[result])
    count = sum(1 for _ in graphc.static.default_main_program().block.walk())
    return count, time.perf_counter() - start, peak_megabytes() - before


def first_result_apart(name, ops):
    """The quicker of two processes, each with an empty cache."""
    results = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as cache:
            command, environment = [sys.executable, __file__, name, str(ops)], os.environ | {"GRAPHC_CACHE_DIR": cache}
            results.append(json.loads(subprocess.check_output(command, env=environment)))
    return min(results)


def main():
    print(f"float32 peak of one core: {peak_gflops():.1f} GFLOP/s")
    print(f"Ctrl-C ends a loop within {interrupt_seconds() * 1e3:.0f} ms\n")
    print("| Program | Ops | First result, s | Added MB | Growth of ops, time, memory |\n" + "| --- " * 5 + "|")
    for name in PROGRAMS:
        pairs = list(zip(first_result_apart(name, 2000), first_result_apart(name, 20000), strict=True))
        forms = ("{:,} → {:,}", "{:.1f} → {:.1f}", "{:.0f} → {:.0f}")
        shown = [form.format(*pair) for form, pair in zip(forms, pairs, strict=True)]
        growth = ", ".join(f"{large / small:.1f}" for small, large in pairs)
        print(f"| {' | '.join([name, *shown, growth])} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(first_result(sys.argv[1], int(sys.argv[2]))))
    else:
        main()
