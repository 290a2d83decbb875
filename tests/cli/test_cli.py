import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphc
from graphc import static
from graphc.cli import main

pytestmark = pytest.mark.usefixtures("static_mode")

TEXT = """program(%x: f32[n0,2]):
  %w: f32[2] = state()
  %0: f32[n0,2] = mul(%x, %w)
  %file: f32[n0,2] = softmax(%0, axis=1)
  %root: f32[n0,2] = sqrt(%x)
"""
X = np.array([[1, 2], [3, -4]], np.float32)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of inputs, and gives its output, or its error message."""
    monkeypatch.chdir(tmp_path)
    graphc.disable_static()
    Path("a.ir").write_text(TEXT)
    Path("bad.ir").write_text(TEXT.replace("%w)", "%w"))
    Path("junk").write_bytes(bytes(range(256)))
    np.save("x.npy", X)
    np.save("doubles.npy", X.astype("d"))
    np.save("objects.npy", np.array([{}]))
    np.savez("w.npz", w=np.ones(2, "f"))

    def run(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_show(cli):
    assert cli("show a.ir") == f"{graphc.ir.parse(TEXT)}\n"
    assert cli("show a.ir --lossless") == graphc.ir.parse(TEXT).to_text()
    assert cli("show a.ir --dot").startswith("digraph")
    assert "= exp(" in cli("show a.ir --stage decompose")
    assert "= exp(" not in cli("show a.ir --stage decompose --fetch root")
    assert "a.ir:5" in cli("show a.ir --stage kernels --fetch root")
    assert "define " in cli("show a.ir --stage llvm")
    cli("show a.ir --html a.html")
    assert Path("a.html").read_text().startswith("<!doctype html>")


def test_what_opt_prints_runs(cli):
    Path("b.ir").write_text(cli("opt a.ir -p decompose,simplify -p remove_dead_code --fetch file"))
    assert "softmax" not in Path("b.ir").read_text() and "sqrt" not in Path("b.ir").read_text()
    cli("run a.ir --feed x.npy --state w.npz -o a.npz")
    cli("run b.ir --feed x=x.npy --state w.npz -o b.npz")
    with np.load("a.npz") as a, np.load("b.npz") as b:
        assert list(a) == ["file", "root"]
        np.testing.assert_allclose(a["file"], np.exp(X) / np.exp(X).sum(1, keepdims=True), rtol=1e-6)
        np.testing.assert_array_equal(*b.values(), a["file"])


def test_a_saved_model_runs_and_is_profiled(cli):
    graphc.enable_static()
    x = static.data("x", [-1, 2])
    y = graphc.nn.Linear(2, 3)(x).tanh()
    executor = static.Executor()
    executor.run(static.default_startup_program())
    static.save_inference_model("model", [x], [y], executor)
    np.savez("feed.npz", x=X)
    for name in ("model", "model.pdmodel"):
        cli(f"run {name} --feed feed.npz -o out.npz")
        with np.load("out.npz") as out:
            np.testing.assert_array_equal(*out.values(), executor.run(None, {"x": X}, [y])[0])
    assert "float32[2, 3]" in cli("run model --feed x.npy")
    assert "matmul" in cli("profile model --feed x.npy --runs 2 --trace trace.json")
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_cache(cli, monkeypatch):
    monkeypatch.delenv("GRAPHC_VERIFY", raising=False)
    monkeypatch.setenv("GRAPHC_CACHE_DIR", ".")
    cli("run a.ir --feed x.npy --fetch root")
    assert "0 entries" not in cli("cache")
    assert "removed" in cli("cache clear")
    assert "0 entries, 0 bytes" in cli("cache size")
    assert Path("a.ir").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show bad.ir", "bad.ir:3:29: expected ',' or ')'"),
        ("show junk", "junk: it is not UTF-8 text"),
        ("show missing", "missing"),
        ("show .", "."),
        ("show a.ir --stage nothing", "there are: source, fuse_attention"),
        ("show a.ir --fetch root", "need --stage or --html"),
        ("opt a.ir -p lower", "show --stage"),
        ("run a.ir", "the feed lacks 'x'"),
        ("run a.ir --feed x.npy", "no variable 'w'"),
        ("run a.ir --feed y=x.npy", "names ['x']"),
        ("run a.ir --feed doubles.npy", "float64"),
        ("run a.ir --feed junk", "cannot load junk"),
        ("run a.ir --feed objects.npy", "cannot load objects.npy"),
        ("run a.ir --feed x.npy --state x.npy", "'w' is f32[2]"),
        ("run a.ir --feed x.npy --fetch nothing", "'nothing'"),
        ("run a.ir --feed x.npy --disable lower", "left out"),
        ("run a.ir --feed x.npy --fetch root --find-nans", "a.ir:5"),
        ("profile a.ir --feed x.npy --state w.npz --runs 0", "at least 1"),
    ],
)
def test_a_failure_is_a_message_and_a_status(cli, line, message):
    error = cli(line, status=1)
    assert error.startswith("graphc: error: ") and message in error
    assert "test_cli.py" not in error


@pytest.mark.thorough
def test_as_a_module():
    def run(*arguments, text=""):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-m", "graphc", *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True, env=environment)

    assert run("--version").stdout == f"graphc {graphc.__version__}\n"
    assert "profile" in run("--help").stdout
    assert run().returncode == 2
    failed = run("show", "-", text="program:\n  %x = ")
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert failed.stderr.startswith("graphc: error: <stdin>:2:")


def test_an_onnx_model_runs(cli):
    onnx = pytest.importorskip("onnx")
    text = '<ir_version: 8, opset_import: ["" : 17]> model (float[N,2] x) => (float[N,2] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    assert "relu" in cli("show model.onnx")
    cli("run model.onnx --feed x.npy -o out.npz")
    with np.load("out.npz") as out:
        np.testing.assert_array_equal(out["y"], np.maximum(X, 0))
    assert "missing.onnx" in cli("show missing.onnx", status=1)
