"""Imported ONNX models beside ONNX Runtime: time per run, time to the first result, and peak memory.

    python tests/benchmarks/onnx_models.py [--threads N] [--seconds S] [minilm] [resnet50] [squeezenet]

Every measurement has a fresh process. graphc's first one starts with an empty cache, and the others must find all
their code there. MiniLM is downloaded, which needs huggingface_hub.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

IMAGE = [(1, 3, 224, 224)]
SHAPES = {"minilm": [(1, 16), (8, 64), (4, 256)], "resnet50": IMAGE, "squeezenet": IMAGE}
TOLERANCE = 1e-3


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def model_file(name, folder):
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from onnx_graphs import with_random_weights

    path = Path(folder, f"{name}.onnx")
    path.write_bytes(with_random_weights(name).SerializeToString())
    return str(path)


def feed_for(names, shape):
    random = np.random.default_rng(0)
    if len(names) == 1:
        return {names[0]: random.standard_normal(shape, np.float32)}
    ids = random.integers(1000, 30000, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def open_graphc(path, threads):
    os.environ["GRAPHC_NUM_THREADS"] = str(threads)
    import graphc

    program, names, fetches = graphc.onnx.load(path)
    executor = graphc.static.Executor()
    return names, lambda feed: executor.run(program, feed, fetches)[0]


def open_onnx_runtime(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return [info.name for info in session.get_inputs()], lambda feed: session.run(None, feed)[0]


def measure(open_model, path, shape, threads, seconds):
    """The time to the first result includes the imports and the reading of the model."""
    start = time.perf_counter()
    names, run = open_model(path, threads)
    feed = feed_for(names, shape)
    result, first, times = run(feed), time.perf_counter() - start, []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run(feed)
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"result": result, "first": first, "run": statistics.median(times), "peak": peak / 1e6}


def benchmark(name, threads, seconds):
    """Print one model's figures, and return whether its results agree with ONNX Runtime's."""
    with tempfile.TemporaryDirectory() as folder:
        path, cache = in_fresh_process(model_file, name, folder), Path(folder, "cache")
        os.environ["GRAPHC_CACHE_DIR"] = str(cache)
        cold = in_fresh_process(measure, open_graphc, path, SHAPES[name][0], threads, 0)
        compiled, ours, speedups, errors = set(cache.rglob("*")), [], [], []
        for shape in SHAPES[name]:
            own, peer = (
                in_fresh_process(measure, f, path, shape, threads, seconds) for f in (open_graphc, open_onnx_runtime)
            )
            ours.append(own)
            speedups.append(peer["run"] / own["run"])
            errors.append(np.abs(own["result"] - peer["result"]).max() / max(1, np.abs(peer["result"]).max()))
            print(
                f"{name} {'x'.join(map(str, shape))}: graphc {own['run'] * 1e3:.2f} ms, ONNX Runtime "
                f"{peer['run'] * 1e3:.2f} ms, {speedups[-1]:.2f}x; error {errors[-1]:.1e}"
            )
        print(
            f"{name}: {statistics.geometric_mean(speedups):.2f}x by geometric mean, "
            f"{'one compile' if set(cache.rglob('*')) == compiled else 'SEVERAL COMPILES'}; "
            f"first result {cold['first']:.2f} s cold, {ours[0]['first']:.2f} s cached; "
            f"peak {max(cell['peak'] for cell in [cold, *ours]):.0f} MB "
            f"for {os.path.getsize(path) / 1e6:.0f} MB of weights"
        )
    return all(error <= TOLERANCE for error in errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["minilm", "resnet50"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3, help="how long each cell runs")
    options = parser.parse_args()
    wrong = [name for name in options.models if not benchmark(name, options.threads, options.seconds)]
    return f"results differ from ONNX Runtime's: {', '.join(wrong)}" if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
