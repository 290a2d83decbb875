"""A model that `graphc build` made, run from C beside `Executor.run`. It needs `cc`.

python tests/benchmarks/standalone.py [MiniLM's model.onnx]
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import graphc
from graphc import nn, static
from graphc.cli import main as command_line
from graphc.cli.models import load_model

RUNS = 200
# It reads each input as its shape and its elements, writes the first output, and prints the nanoseconds of each run.
TIMER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "model.h"
static long long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}
static size_t count_of(model_tensor *x) {
    size_t count = 1;
    for (int axis = 0; axis < x->rank; axis++) count *= x->shape[axis];
    return count;
}
int main(int argc, char **argv) {
    model_tensor in[MODEL_INPUTS], out[MODEL_OUTPUTS];
    for (int k = 0; k < MODEL_INPUTS; k++) {
        if (!fread(in[k].shape, 8, in[k].rank = model_inputs[k].rank, stdin)) return 9;
        size_t size = count_of(&in[k]) * model_inputs[k].element_bytes;
        if (!fread(in[k].data = malloc(size), 1, size, stdin)) return 9;
    }
    model_handle *handle;
    long long start = now();
    if (model_open(&handle, "model.weights", 0, 0)) return 9;
    for (int run = 0; run < atoi(argv[argc - 1]); run++, start = now()) {
        if (model_run(handle, in, out, 0)) return 9;
        printf("%lld\n", now() - start);
    }
    fwrite(out[0].data, 4, count_of(out), fopen("result", "wb"));
    model_close(handle);
}
"""


def compare(name, path, arrays, folder):
    assert command_line(["build", path, "-o", str(folder)]) == 0
    (folder / "timer.c").write_text(TIMER)
    subprocess.run(["cc", "timer.c", "model.o", "-lm", "-lpthread"], cwd=folder, check=True)
    program, fetches = load_model(path, [])
    feed = dict(zip((op.attrs["name"] for op in program.ops if op.name == "data"), arrays, strict=True))
    given = b"".join(np.int64(x.shape).tobytes() + x.tobytes() for x in arrays)
    executor, wanted, firsts, in_c, in_python = static.Executor(), list(fetches.values()), [], [], []
    for _ in range(3):
        first, *rest = map(int, subprocess.check_output(["./a.out", str(RUNS)], cwd=folder, input=given).split())
        times = []
        for _ in range(RUNS):
            start = time.perf_counter_ns()
            result = executor.run(program, feed, wanted)[0]
            times.append(time.perf_counter_ns() - start)
        for found, number in ((firsts, first), (in_c, statistics.median(rest)), (in_python, statistics.median(times))):
            found.append(number)
    np.testing.assert_allclose(np.fromfile(folder / "result", "float32"), result.ravel(), rtol=1e-4, atol=1e-5)
    figures = (f"{min(numbers) / 1e6:.3g}" for numbers in (firsts, in_c, in_python))
    print(f"| {name} | {(folder / 'a.out').stat().st_size // 1000} | {' | '.join(figures)} |")


def main():
    print("| Model | Program, kB | Open and first run, ms | From C, ms | `Executor.run`, ms |\n" + "| --- " * 5 + "|")
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10), nn.Softmax())
        graphc.jit.save(model, f"{folder}/mlp", [static.InputSpec([-1, 784])])
        compare("MLP, 64 x 784", f"{folder}/mlp", [rng.standard_normal((64, 784), "float32")], Path(folder))
        for path in sys.argv[1:]:
            ids = rng.integers(1000, 20000, (2, 32))
            compare("MiniLM, 2 x 32", path, [ids, np.ones_like(ids), np.zeros_like(ids)], Path(folder))


if __name__ == "__main__":
    main()
