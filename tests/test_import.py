"""What `import graphc` loads, each time in a new process."""

import subprocess
import sys
from pathlib import Path

import graphc
from graphc import static


def output_of(source, given=""):
    command, root = [sys.executable, "-c", source], Path(__file__).parent.parent
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True, cwd=root).stdout


def test_importing_loads_no_heavy_package():
    loaded = set(output_of("import sys, graphc; print(*sys.modules)").split())
    assert loaded.isdisjoint({"llvmlite", "scipy", "networkx", "onnx", "ml_dtypes", "safetensors", "mpi4py"})
    assert loaded.isdisjoint({"graphc.nn", "graphc.static", "graphc.optimizer", "graphc.debug"})
    assert loaded.isdisjoint({"graphc.passes.pipeline", "graphc.runtime.compiler", "graphc.graph.text"})
    assert loaded.isdisjoint({"graphc.passes", "graphc.sparse", "graphc.transforms.control_derivatives"})


def test_tensors_have_all_their_methods_from_the_start():
    source = """
import graphc
before = dir(graphc.Tensor)
from graphc import *
print(sorted(set(dir(Tensor)) - set(before)))
"""
    assert output_of(source).strip() == "[]"


def test_text_may_name_the_ops_of_packages_that_are_not_loaded_yet():
    graphc.enable_static()
    scores = graphc.nn.functional.gelu(static.nn.fc(static.data("x", [-1, 3]), 2))
    graphc.metric.accuracy(scores, static.data("y", [-1, 1], "int64"))
    graphc.optimizer.Adam().minimize(scores.mean())
    text = static.default_main_program().to_text()
    assert "adam_update" in output_of("import sys, graphc; print(graphc.ir.parse(sys.stdin.read()))", text)


def test_cached_code_runs_without_the_passes_the_emitters_and_the_file_formats():
    source = """
import sys, graphc
graphc.enable_static()
fetch = graphc.linalg.inv(graphc.eye(40) * graphc.static.data("x", []))
assert graphc.static.Executor().run(feed={"x": 2.0}, fetch_list=fetch)[0][0, 0] == 0.5
print(*sys.modules)
"""
    cold, warm = (set(output_of(source).split()) for _ in range(2))
    assert {"graphc.passes.pipeline", "graphc.runtime.cpu.kernels", "graphc.runtime.host.driver"} <= cold - warm
    assert "graphc.files" not in cold
