"""Serving ONNX files beside ONNX Runtime: time per run, distance from the float model, peak memory and first result.

    python tests/benchmarks/serving.py [--threads N] [--seconds S] [--shapes 1x16 8x64] [--executor] FILE...

Every measurement has a fresh process. A shape gives the batch and the other free sizes of every input. The float model
is the `model.onnx` beside a file, as ONNX Runtime runs it. Peak memory is Linux's VmHWM, at the last of the shapes.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

TEXT, IMAGE = ["1x16", "8x64", "1x128"], ["8x224", "1x224"]
CALLERS = 8

# All that a measured process runs, so that it imports nothing else. It is given its settings as arguments.
WORKER = """
import sys, threading, time
import numpy as np
engine, path, feed, threads, callers, seconds, output = sys.argv[1:]
feed = dict(np.load(feed))
if engine == "onnxruntime":
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = int(threads), 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    new_caller = lambda: lambda: session.run(None, feed)[0]
elif engine == "executor":
    import graphc
    program, _, fetches = graphc.onnx.load(path)
    new_caller = lambda: lambda: graphc.static.Executor().run(program, feed, fetches)[0]
else:
    from graphc import inference
    first = inference.create_predictor(inference.Config(path))
    def new_caller():
        predictor, inputs = first.clone(), [feed[name] for name in first.get_input_names()]
        return lambda: predictor.run(inputs)[0].numpy()
result, ready, times = new_caller()(), time.time(), []
def peak():
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmHWM")) / 1e6
starting = peak()
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")
def serve():
    run, own = new_caller(), []
    while len(own) < 3 or sum(own) < float(seconds):
        start = time.perf_counter()
        run()
        own.append(time.perf_counter() - start)
    times.extend(own)
serving = [threading.Thread(target=serve) for _ in range(int(callers))]
[thread.start() for thread in serving], [thread.join() for thread in serving]
assert len(times) >= 3 * int(callers)
np.savez(output, result=result, ready=ready, times=times, peak=max(starting, peak()), serving=peak())
"""


def inputs_of(path):
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).get_inputs()


def feed_for(inputs, shape):
    """A decoder's cache of earlier tokens is empty."""
    (batch, length), random, feed = map(int, shape.split("x")), np.random.default_rng(0), {}
    for info in inputs:
        free = [batch, *[0 if info.name.startswith("past") else length] * len(info.shape)]
        sizes = [size if isinstance(size, int) else other for size, other in zip(info.shape, free, strict=False)]
        dtype = info.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32").replace("3216", "16")
        if dtype.startswith("float"):
            array = random.standard_normal(sizes)
        elif "position" in info.name:
            array = np.broadcast_to(np.arange(sizes[-1]), sizes)
        else:
            array = random.integers(1000, 30000, sizes) if "input" in info.name else np.full(sizes, "mask" in info.name)
        feed[info.name] = array.astype(dtype, order="C")
    return feed


def benchmark(path, options, folder):
    inputs, engines = inputs_of(path), ("executor" if options.executor else "predictor", "onnxruntime")
    shapes = options.shapes or (IMAGE if len(inputs[0].shape) == 4 else TEXT)
    settings = os.environ | {"GRAPHC_NUM_THREADS": str(options.threads), "GRAPHC_CACHE_DIR": str(folder / "cache")}
    settings |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder.parent / "bytecode")}

    def measure(engine, shape, callers=0, seconds=0, model=path):
        np.savez(feed := folder / "feed.npz", **feed_for(inputs, shape))
        arguments, start = [engine, model, feed, options.threads, callers, seconds, folder / "out.npz"], time.time()
        subprocess.run([sys.executable, "-c", WORKER, *map(str, arguments)], env=settings, check=True)
        with np.load(folder / "out.npz") as measured:
            return {**measured, "first": measured["ready"] - start}

    if not (folder.parent / "bytecode").exists():  # An installed package has that already.
        for engine in engines:
            measure(engine, shapes[-1])
        shutil.rmtree(folder / "cache")
    cold, reference = measure(engines[0], shapes[-1], 1), Path(path).with_name("model.onnx")
    print(f"{path}, {os.path.getsize(path) / 1e6:.0f} MB: graphc, then ONNX Runtime")
    for shape in shapes if options.seconds else ():
        both = [measure(engine, shape, 1, options.seconds) for engine in engines]
        own, peer = (statistics.median(cell["times"]) for cell in both)
        print(f"  a run of {shape}: {own * 1e3:.2f} ms, {peer * 1e3:.2f} ms, {peer / own:.2f}x")
        if reference.exists():
            exact = measure("onnxruntime", shape, model=reference)["result"]
            own, peer = (np.linalg.norm(cell["result"] - exact) / np.linalg.norm(exact) for cell in both)
            print(f"    relative distance from the float model: {own:.3e}, {peer:.3e}")
    for callers in (1, CALLERS):
        own, peer = (measure(engine, shapes[-1], callers)["peak"] for engine in engines)
        also = f"; empty cache {cold['peak']:.0f} MB, {cold['serving']:.0f} MB once compiled" if callers == 1 else ""
        print(f"  peak memory, {callers} calling: {own:.0f} MB, {peer:.0f} MB, {own - peer:+.0f} MB{also}")
    starts = [[measure(engine, shapes[-1])["first"] for engine in engines] for _ in range(options.starts)]
    own, peer = np.median(starts, axis=0)
    print(f"  first result: {own:.2f} s, {peer:.2f} s, limit {1.5 * peer + 0.2:.2f} s; {cold['first']:.2f} s cold")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+")
    parser.add_argument("--threads", type=int, default=1, help="how many each engine may use")
    parser.add_argument("--seconds", type=float, default=3, help="how long each cell runs; 0 leaves the cells out")
    parser.add_argument("--shapes", nargs="+", metavar="BATCHxSIZE")
    parser.add_argument("--starts", type=int, default=5, help="how many new processes are timed")
    parser.add_argument("--executor", action="store_true", help="use onnx.load and an Executor, not a predictor")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for path in options.files:
            benchmark(path, options, Path(tempfile.mkdtemp(dir=folder)))


if __name__ == "__main__":
    main()
