"""Models that Paddle exported, in graphc's predictor beside Paddle Inference with oneDNN.

    python tests/benchmarks/paddle_exports.py FOLDER --peer-python /path/to/python [--threads N] [--seconds S] [NAME...]

Every measurement has a fresh process. The inputs of NAME are those in NAME.npz beside it. A NAME that is not in the
folder is first exported from `paddle.vision.models`, with random weights and one image.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TOLERANCE = 2e-3

# The same script for both, since graphc has Paddle's API.
WORKER = """
import importlib, sys, time
import numpy as np
library, graph, weights, feed, threads, seconds, output = sys.argv[1:]
inference, feed = importlib.import_module(library + ".inference"), dict(np.load(feed))
config = inference.Config(graph, weights)
config.disable_glog_info()
config.enable_onednn()
config.set_cpu_math_library_num_threads(int(threads))
predictor = inference.create_predictor(config)
def run():
    for name in predictor.get_input_names():
        predictor.get_input_handle(name).copy_from_cpu(feed[name])
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
results, times = run(), []
while len(times) < 5 or sum(times) < float(seconds):
    start = time.perf_counter()
    run()
    times.append(time.perf_counter() - start)
np.savez(output, np.median(times), *results)
"""

EXPORTER = """
import sys
import numpy as np, paddle
name, prefix = sys.argv[1:]
model = getattr(paddle.vision.models, name)()
model.eval()
shape = {"LeNet": [1, 28, 28], "inception_v3": [3, 299, 299]}.get(name, [3, 224, 224])
paddle.jit.save(model, prefix, [paddle.static.InputSpec([None, *shape], name="x")])
np.savez(prefix, x=np.random.default_rng(0).standard_normal([1, *shape], np.float32))
"""


def measure(python, library, prefix, options):
    """The median time of a run and its results, or None after printing why there are none."""
    graph = next(path for path in (f"{prefix}.json", f"{prefix}.pdmodel") if os.path.exists(path))
    threads = str(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "results.npz")
        files = [graph, f"{prefix}.pdiparams", f"{prefix}.npz"]
        done = subprocess.run(
            [python, "-c", WORKER, library, *files, threads, str(options.seconds), output],
            env=os.environ | {"GRAPHC_NUM_THREADS": threads, "OMP_NUM_THREADS": threads},
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            print(f"{prefix.name}: {library} fails: {' '.join(done.stderr.split())[-200:]}")
            return None
        seconds, *results = np.load(output).values()
    return float(seconds), results


def distance(ours, theirs):
    """Relative to the largest element. A detector's rows may come in another order where their scores nearly tie."""
    if ours.shape != theirs.shape:
        return np.inf
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    differences = np.abs(ours - theirs)
    if ours.ndim == 2 and ours.shape[1] == 6 and 0 < len(ours) <= 1000:
        differences = np.abs(ours[:, None] - theirs).max(2).min(1)
    return differences.max(initial=0) / max(np.abs(theirs).max(initial=0), 1e-30)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="by default, every export in the folder")
    parser.add_argument("--peer-python", required=True, help="a Python that has Paddle")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="how long each cell runs")
    options = parser.parse_intermixed_args()
    speedups, wrong = [], []
    for name in options.names or sorted(path.stem for path in options.folder.glob("*.pdiparams")):
        prefix = options.folder / name
        if not os.path.exists(f"{prefix}.pdiparams"):
            subprocess.run([options.peer_python, "-c", EXPORTER, name, prefix], check=True)
        own, peer = (
            measure(sys.executable, "graphc", prefix, options),
            measure(options.peer_python, "paddle", prefix, options),
        )
        if own and peer:
            speedups.append(peer[0] / own[0])
            error = np.max([distance(*pair) for pair in zip(own[1], peer[1], strict=True)])
            times = f"graphc {own[0] * 1e3:.2f} ms, Paddle {peer[0] * 1e3:.2f} ms"
            print(f"{name}: {times}, {speedups[-1]:.2f}x; error {error:.1e}", flush=True)
        if not own or (peer and not error <= TOLERANCE):
            wrong.append(name)
    if speedups:
        print(f"{statistics.geometric_mean(speedups):.2f}x by geometric mean over the {len(speedups)} that both run")
    return f"graphc fails, or its results differ from Paddle's: {', '.join(wrong)}" if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
