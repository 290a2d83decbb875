import json
import linecache
import logging
import os
import subprocess
import sys

import numpy as np
import pytest

import graphc
from graphc import passes, static
from graphc.runtime import compiler

pytestmark = pytest.mark.usefixtures("static_mode")


def test_stages_run_from_the_source_to_the_loop_ir(trainer):
    compiled = trainer.executor.compile(*trainer.arguments)
    assert list(compiled.stages) == ["source", *passes.names(), "loop_ir"]
    assert list(compiled.pass_times) == list(compiled.stages)[1:]
    assert "= matmul(" in compiled.stages["source"]
    assert "= matmul(" not in compiled.stages["decompose"]
    for kernel in compiled.kernels:
        assert kernel.plan in compiled.stages["vectorize"].replace("\n  ", "\n")
        assert f"function {kernel.function}(" in compiled.stages["loop_ir"]
        assert f"@{kernel.function}(" in compiled.llvm
        assert f"{kernel.function}:" in compiled.assembly


def test_a_stage_parses_back_and_runs():
    x = static.data("x", [-1, 3])
    y = graphc.nn.functional.softmax(x * 2)
    executor, feed = static.Executor(), {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}
    parsed = graphc.ir.parse(executor.compile(fetch_list=[y]).stages["simplify"])
    (again,) = executor.run(parsed, feed, [parsed.block.results[0].name])
    np.testing.assert_array_equal(again, executor.run(None, feed, [y])[0])


def test_a_kernel_knows_its_ops_lines_and_work():
    x = static.data("x", [-1, 4])
    scaled = x * 3
    y = graphc.exp(scaled)
    executor = static.Executor()
    (kernel,) = executor.compile(feed={"x": np.ones((5, 4), np.float32)}, fetch_list=[y]).kernels
    assert [op.name for op in kernel.ops] == ["mul", "exp"]
    assert [linecache.getline(*line).strip() for line in kernel.lines] == ["scaled = x * 3", "y = graphc.exp(scaled)"]
    assert (kernel.flops, kernel.bytes) == (2 * 20, 2 * 20 * 4)
    assert executor.compile(fetch_list=[y]).kernels[0].flops is None


def test_memory_is_a_formula_until_a_feed_settles_it(trainer):
    sized = trainer.executor.compile(*trainer.arguments).memory
    assert sized.arena >= max(buffer.bytes for buffer in sized.buffers if buffer.region == "arena") > 0
    assert "n0" in str(trainer.executor.compile(fetch_list=trainer.arguments[2]).memory.arena)


def test_compile_runs_nothing_and_leaves_nothing_to_compile(trainer, monkeypatch):
    before = trainer.weight.numpy().copy()
    trainer.executor.compile(*trainer.arguments)
    np.testing.assert_array_equal(trainer.weight.numpy(), before)
    monkeypatch.setattr("graphc.runtime.execution.executable.compile_source", None)
    assert np.isfinite(trainer.executor.run(*trainer.arguments)[0])


def test_all_is_there_after_a_cache_hit(trainer, monkeypatch):
    monkeypatch.delenv("GRAPHC_VERIFY", raising=False)
    first = trainer.executor.compile(*trainer.arguments)
    monkeypatch.setattr(compiler.jit, "objects", None)
    second = trainer.executor.compile(trainer.program.clone(), *trainer.arguments[1:])
    for part in ("stages", "llvm", "assembly", "kernels", "memory"):
        assert getattr(second, part) == getattr(first, part)


def test_a_feed_that_broadcasts_shows_its_own_variant():
    total = static.data("a", [-1]) + static.data("b", [-1])
    executor = static.Executor()

    def compiled(a, b):
        return executor.compile(feed={"a": np.ones(a, "f"), "b": np.ones(b, "f")}, fetch_list=[total])

    assert compiled(3, 1).stages["infer_shapes"] != compiled(3, 3).stages["infer_shapes"]
    assert compiled(3, 1).profile(1).rows
    with pytest.raises(graphc.ShapeError):
        compiled(3, 2)


def test_a_profile_times_kernels_and_trains_nothing(trainer, tmp_path):
    before = trainer.weight.numpy().copy()
    compiled = trainer.executor.compile(*trainer.arguments)
    profile = compiled.profile(3)
    np.testing.assert_array_equal(trainer.weight.numpy(), before)
    assert sum(row.share for row in profile.rows) == pytest.approx(1)
    product = max(profile.rows, key=lambda row: row.kernel.flops or 0)
    assert product.kernel.flops >= 2 * 16 * 8 * 4
    assert product.gflops == pytest.approx(product.kernel.flops / product.seconds / 1e9)
    assert "GFLOP/s" in str(profile) and "conftest.py:" in str(profile)
    assert "clock_gettime" not in compiled.llvm

    profile.save_trace(tmp_path / "trace.json")
    run, *others = events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == 3 * (1 + len(compiled.kernels))
    assert all(run["ts"] <= event["ts"] <= run["ts"] + run["dur"] for event in others[: len(compiled.kernels)])


def test_a_profile_counts_the_launches_in_a_loop():
    x = static.data("x", [64])
    _, y = static.nn.while_loop(lambda i, x: i < 7, lambda i, x: (i + 1, x.sin()), [graphc.zeros([], "int64"), x])
    profile = static.Executor().compile(feed={"x": np.ones(64, "f")}, fetch_list=[y]).profile(2)
    assert [row.launches for row in profile.rows if "sin" in row.kernel.summary] == [7]


def test_a_profile_needs_a_feed(trainer):
    with pytest.raises(graphc.ArgumentError, match="feed="):
        trainer.executor.compile(fetch_list=trainer.arguments[2]).profile()


def test_recompiles_are_explained(caplog):
    x = static.data("x", [-1])
    y = x + static.data("b", [-1])
    executor, feed = static.Executor(), {"x": np.ones(3, "f"), "b": np.ones(3, "f")}

    def logged(feed, fetch):
        caplog.clear()
        with caplog.at_level(logging.INFO, "graphc"):
            executor.run(None, feed, [fetch])
        return caplog.text

    assert "first run" in logged(feed, y)
    assert logged(feed, y) == ""
    assert "assumed of the sizes" in logged(feed | {"b": np.ones(1, "f")}, y)
    assert "other fetches" in logged(feed, x)
    grown = y * 2
    assert "grown = y * 2" in logged(feed, grown)


def test_graphc_dump_writes_numbered_files_for_an_unchanged_script(tmp_path):
    script = (
        "import graphc\ngraphc.enable_static()\ny = graphc.static.data('x', [2]).exp()\n"
        "graphc.static.Executor().run(feed={'x': [1.0, 2.0]}, fetch_list=[y])"
    )
    environment = os.environ | {"GRAPHC_DUMP": str(tmp_path / "dump"), "PYTHONPATH": os.pathsep.join(sys.path)}
    for _ in range(2):  # The second is a cache hit.
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    first, second = ({f.name: f.read_text() for f in (tmp_path / "dump" / n).iterdir()} for n in ("000", "001"))
    names = sorted(first)
    assert names[:2] == ["00-source.ir", "01-fuse_attention.ir"]
    ends = [
        "loop_ir.ir",
        "llvm.ll",
        "assembly.s",
        "kernels.txt",
        "memory.txt",
        "times.txt",
        "target.txt",
        "viewer.html",
    ]
    assert [name[3:] for name in names[-8:]] == ends
    assert "tuning.caches" in first[names[-2]] and "tuning.depth_block" in first[names[-2]]
    assert [first[name] for name in names[:-3]] == [second[name] for name in names[:-3]]


def test_a_dump_keeps_the_stages_before_a_pass_that_fails(tmp_path, monkeypatch):
    y = static.data("x", [2]).exp()
    passes.add(static.default_main_program(), lambda program: 1 / 0, after="decompose", name="broken")
    monkeypatch.setenv("GRAPHC_DUMP", str(tmp_path))
    with pytest.raises(graphc.CompilerError, match="broken"):
        static.Executor().compile(fetch_list=[y])
    first, *_, last = sorted(os.listdir(tmp_path / "000"))
    assert first == "00-source.ir" and last.endswith("-decompose.ir")
