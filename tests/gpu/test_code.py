"""What is generated for a GPU, and what is said without one. None of this needs a card."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from cards import HAS_GPU, TARGET, lowered
from harness import normal

import graphc
from graphc import static
from graphc.graph import primitives as prim
from graphc.graph.nodes import Primitive
from graphc.nn import functional as F
from graphc.passes.plan.steps import ExternCall, HostCall, walk
from graphc.runtime import jit
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS as ON_THE_CPU
from graphc.runtime.cuda.extern import EXTERN_KERNELS
from graphc.tracing import core


def like(*shape, dtype="float32"):
    return np.broadcast_to(np.zeros((), dtype), shape)


def gradient_of(function):
    return lambda *inputs: graphc.grad(function(*inputs).tanh().sum(), inputs)


def counting(x):
    return static.nn.while_loop(lambda i, y: i < 99, lambda i, y: [i + 1, y.sin()], [graphc.zeros([], "int64"), x])[1]


# A function, its operands, and the kinds of its kernels.
CASES = {
    "elementwise": (lambda x: x.tanh() * x.exp() % 3, [like(4096, 1024)], ["pointwise"]),
    "softmax": (F.softmax, [like(4096, 1000)], ["rows"]),
    "layer norm": (
        gradient_of(lambda x, scale: F.layer_norm(x, [768], scale)),
        [like(4096, 768), like(768)],
        ["rows", "reduce"],
    ),
    "column sums": (lambda x: x.sum(0), [like(65536, 64)], ["reduce", "reduce"]),
    "transpose": (lambda x: x.T + 1, [like(999, 777)], ["transpose"]),
    "convolution": (lambda x, w: F.relu(F.conv2d(x, w)), [like(32, 64, 58, 58), like(64, 64, 3, 3)], ["product"]),
    "large product": (graphc.matmul, [like(999, 999)] * 2, []),
    "row of a table": (
        lambda x, row, i: core.scatter(x, row, i, mode="add"),
        [like(999, 8), like(8), like(dtype="int64")],
        ["scatter"],
    ),
    "small loop": (counting, [like(64)], ["pointwise", "loop"]),
    "small systems": (lambda x: graphc.linalg.solve(x, x), [like(999, 5, 5)], ["solve", "rows", "reduce", "check"]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_kernels_of(name, tmp_path):
    function, arrays, kinds = CASES[name]
    code = lowered(function, *arrays).device_llvm
    ptx = code and jit.assembly(code, TARGET)
    assert re.findall(r"\.entry ([a-z]+)_", ptx) == kinds and "atom." not in ptx and ".extern" not in ptx
    for processor in ("sm_80", "sm_90") if ptx and shutil.which("ptxas") else ():
        (tmp_path / "k.ptx").write_text(ptx)
        command = ["ptxas", "-v", "-arch", processor, "k.ptx", "-o", "k.cubin"]
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


def test_streams_move_sixteen_bytes_at_a_time():
    ptx = jit.assembly(lowered(F.softmax, like(4096, 1000)).device_llvm, TARGET)
    assert set(re.findall(r"(?:ld|st)\.global\.(?:nc\.)?(\S+)", ptx)) <= {"v4.b32", "v2.b64"}


def test_halves_reach_cublas_unwidened():
    plan = lowered(graphc.matmul, *[like(512, 512, dtype="float16")] * 2).plan
    (call,) = [step for step in plan.steps if isinstance(step, ExternCall)]
    assert [x.buffer.role for x in call.inputs] == ["feed", "feed"]


def test_only_large_factorisations_and_collectives_are_left_to_the_host():
    left = {kind.name for kind in ON_THE_CPU.keys() - EXTERN_KERNELS.keys() if isinstance(kind, Primitive)}
    assert left == {"all_reduce", "all_gather", "broadcast_from", "barrier"}
    steps = (lowered(lambda x: core.apply(prim.potrf, x), normal(n, n)).plan.steps for n in (32, 33))
    assert [any(isinstance(step, HostCall) for step in walk(each)) for each in steps] == [False, True]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("prelude", "settings", "reason"),
    [
        ("sys.modules['cuda'] = None", {}, "cuda-bindings is not installed"),
        ("", {"CUDA_VISIBLE_DEVICES": "", "CUDASIM_DEVICES": "0"}, "finds no card" if HAS_GPU else "driver"),
    ],
)
def test_asking_for_a_gpu_says_what_is_missing(prelude, settings, reason):
    pytest.importorskip("cuda.bindings")
    script = f"import sys\n{prelude}\nimport graphc\nprint(graphc.is_compiled_with_cuda())\ngraphc.set_device('gpu')"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True)
    assert done.stdout == "False\n" and "NoGpuError: set_device: there is no GPU to use" in done.stderr
    assert reason in done.stderr
