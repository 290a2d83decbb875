"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for top in ("graphc", "passes", "runtime")
    for path in (ROOT / top).rglob("*.py")
    if not path.is_relative_to(ROOT / "graphc/passes") and not path.is_relative_to(ROOT / "graphc/runtime")
}
PACKAGES = {name.rpartition("/")[0] for name in SOURCES}


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {"graphc." * (not name.startswith("graphc")) + name.replace("/", ".") for name in PACKAGES}
    assert all(f"{name}/__init__.py" in SOURCES for name in PACKAGES)


def test_the_tests_mirror_the_source():
    folders = {path.parent.relative_to(ROOT / "tests").as_posix() for path in (ROOT / "tests").rglob("test_*.py")}
    assert folders - {name.removeprefix("graphc/") for name in PACKAGES} == {".", "fuzz"}


def test_only_the_cpu_back_end_speaks_of_panels_caches_and_instruction_sets():
    words = re.compile(r"panel|x86|avx|aarch64|\bneon\b|cache.line|\bL[12] cache", re.IGNORECASE)
    assert [name for name, text in SOURCES.items() if "/cpu/" not in name and words.search(text)] == []


def test_ops_are_changed_in_one_module_only():
    def changes_an_op(node):
        is_store = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        return is_store and node.attr in ("kind", "inputs", "attrs", "ops") and ast.unparse(node.value) != "self"

    found = {name for name, text in SOURCES.items() if any(map(changes_an_op, ast.walk(ast.parse(text))))}
    assert found == {"graphc/graph/edit.py", "graphc/graph/text/parser.py"}  # The parser fills in ops that it makes.


def test_the_compiler_needs_none_of_the_members_that_the_api_gives_tensor():
    script = f"""
import sys, types
sys.modules["graphc"] = package = types.ModuleType("graphc")  # Without its __init__, which loads the API.
package.__path__ = [{str(ROOT / "graphc")!r}]
import numpy as np
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.graph import Graph
from graphc.graph.types import TensorType
from graphc.passes.program.autodiff import expanded
from graphc.passes.program.gradients import append_gradients
from graphc.runtime.options import Options
from graphc.runtime.execution.runner import Runner
from graphc.runtime.execution.store import VariableStore
from graphc.tracing.bind import apply, recording
from graphc.tracing.control_flow import cond, while_loop
from graphc.tracing.replay import interpret

graph, feed = Graph(), {{"x": np.array(3.0)}}
with recording(graph) as frame:
    x = apply(prim.data, name="x", type=TensorType(DType.float64, ()))
    x.stop_gradient = False
    y = cond(x < 0, lambda: [x], lambda: while_loop(lambda c: c[0] < 50, lambda c: [c[0] * x], [x]))
    fetches = [append_gradients(frame, y, [x], [None])[0].value]
compiled = Runner(graph, fetches, {{}}, Options()).run_slowly(feed, VariableStore())
graph = expanded(graph)
print(*compiled, *interpret(graph, feed, [graph.find(fetches[0])]), "graphc.ops" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "108.0 108.0 False\n"
