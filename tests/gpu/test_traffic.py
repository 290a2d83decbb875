"""How kernels use memory, by a simulator's report of each."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from cards import needs_simulator, run_on_gpu
from harness import normal

import graphc
from graphc import static
from graphc.nn import functional as F

pytestmark = needs_simulator


def layer_norm_with_gradients(x, scale, shift):
    loss = F.layer_norm(x, x.shape[-1], scale, shift).tanh().mean()
    return [loss, *static.gradients(loss, [x, scale, shift])]


def turned(*shape, dtype="float32"):
    return lambda x: graphc.transpose(x, [0, 2, 1]) * 2, [normal(*shape, dtype=dtype)]


CASES = {
    "pointwise": (lambda x, y: (x * y).tanh() + y.exp(), [normal(64, 1024), normal(64, 1024)]),
    "softmax": (F.softmax, [normal(128, 1000)]),
    "layer norm": (layer_norm_with_gradients, [normal(256, 768), normal(768), normal(768)]),
    "sums of rows": (lambda x: x.sum(1), [normal(256, 512)]),
    "sums of columns": (lambda x: x.sum(0), [normal(512, 256)]),
    "square tiles": turned(2, 64, 96),
    "flat tiles": turned(16, 8, 256),
    "tall tiles": turned(16, 256, 8),
    "small tiles": turned(16, 16, 16),
    "filters": (lambda x: graphc.transpose(x, [2, 3, 1, 0]) * 2, [normal(32, 16, 3, 3)]),
    "two short axes": (lambda x: graphc.transpose(x, [3, 2, 1, 0]) * 2, [normal(4, 8, 16, 4)]),
    "padded rows": (lambda x: F.pad(x, [1, 1, 1, 1]), [normal(8, 1, 28, 28)]),
    "sums of short rows": (lambda x: x.abs().log().sum(1), [normal(2048, 7)]),
    "wide elements": turned(2, 64, 64, dtype="float64"),
    "narrow elements": turned(2, 64, 64, dtype="float16"),
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """The simulator reads its settings once, so that takes another process."""
    path = tmp_path_factory.mktemp("traffic") / "report"
    settings = {"CUDASIM_REPORT": str(path), "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    done = subprocess.run([sys.executable, __file__], env=os.environ | settings, capture_output=True, check=True)
    events, spans = list(map(json.loads, path.read_text().splitlines())), map(json.loads, done.stdout.splitlines())
    return {name: ([e for e in events[start:end] if e["kind"] == "kernel"], size) for name, start, end, size in spans}


@pytest.mark.parametrize("name", CASES)
def test_accesses_coalesce_and_little_is_moved_twice(name, reports):
    kernels, least = reports[name]
    assert least <= sum(kernel["global_bytes"] for kernel in kernels) <= 1.2 * least
    for kernel in (kernel for kernel in kernels if kernel["global_bytes"] > 4096):
        assert kernel["global_bytes"] >= 0.9 * 32 * kernel["sectors"] and kernel["bank_conflict_factor"] == 1


def test_a_sum_does_not_read_across_rows_again_and_again(reports):
    kernels, _ = reports["across rows"]
    assert all(kernel["global_bytes"] >= 0.9 * 32 * kernel["sectors"] for kernel in kernels[:2]) and len(kernels) > 1


if __name__ == "__main__":
    start = 0
    across = lambda x, y: (x * y.T[:, None]).sum([0, 1]), [normal(64, 4, 64), normal(64, 64)]
    for name, (function, arrays) in (CASES | {"across rows": across}).items():
        size = sum(array.nbytes for array in [*arrays, *run_on_gpu(function, *arrays)])
        end = Path(os.environ["CUDASIM_REPORT"]).read_text().count("\n")
        print(json.dumps([name, start, end, size]))
        start = end
