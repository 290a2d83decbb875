"""What `load` returns, what can be done with it, and what it refuses."""

import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import model_of

import graphc
from graphc import static
from graphc.onnx.definitions import supported_operators

ROOT = Path(__file__).parents[2]
X = np.arange(6, dtype=np.float32).reshape(3, 2)


def linear(fill=1.0):
    text = "g (float[batch,2] x) => (y) { h = MatMul(x, w)  y = Add(h, b) }"
    return model_of(text, w=np.full((2, 1), fill, np.float32), b=np.zeros(1, np.float32))


def run(loaded, *arrays):
    program, feeds, fetches = loaded
    return static.Executor().run(program, dict(zip(feeds, arrays, strict=True)), fetches)[0]


def test_names_sizes_and_parameters():
    text = "g (float[n,2] x, float[n,?] z, float[2] w) => (y) { p = Pow(x, two)  q = Mul(p, w)  y = Add(q, z) }"
    program, feeds, (y,) = graphc.onnx.load(model_of(text, w=np.float32([1, 2]), two=np.array(2, np.float32)))
    assert (feeds, y.name, y.shape) == (["x", "z"], "y", [-1, 2])
    assert [(p.name, p.trainable, p.numpy().tolist()) for p in program.all_parameters()] == [("w", True, [1, 2])]
    np.testing.assert_array_equal(static.Executor().run(program, {"x": X}, ["p"])[0], X**2)
    with pytest.raises(graphc.ShapeError):
        static.Executor().run(program, {"x": X, "z": X[:2]}, [y])


def test_two_models_keep_their_own_weights():
    first, second = graphc.onnx.load(linear(1)), graphc.onnx.load(linear(2))
    assert (run(first, X).ravel().tolist(), run(second, X).ravel().tolist()) == ([1, 5, 9], [2, 10, 18])


def test_training_then_exporting(tmp_path):
    text = """g (float[batch,2] x) => (y) {
        n = BatchNormalization(x, scale, shift, mean, variance)  h = MatMul(n, w)  y = Add(h, b) }"""
    vectors = {name: np.ones(2, np.float32) for name in ("scale", "shift", "mean", "variance")}
    model = model_of(text, w=np.zeros((2, 1), np.float32), b=np.zeros(1, np.float32), **vectors)
    program, _, (y,) = graphc.onnx.load(model)
    graphc.enable_static()
    startup, executor = static.Program(), static.Executor()
    with static.program_guard(program, startup):
        loss = graphc.mean((y - 3) ** 2)
        graphc.optimizer.AdamW(0.05).minimize(loss)
        x = static.data("x", [-1, 2])
    executor.run(startup)
    losses = [executor.run(program, {"x": X}, [loss])[0] for _ in range(60)]
    assert losses[-1] < losses[0] / 10
    state = program.state_dict()
    assert (state["mean"].tolist(), state["variance"].tolist()) == ([1, 1], [1, 1])
    expected = executor.run(program.clone(for_test=True), {"x": X}, [y])[0]
    static.save_inference_model(tmp_path / "model", [x], [y], executor)
    with static.scope_guard(static.Scope()):
        np.testing.assert_allclose(run(static.load_inference_model(tmp_path / "model", executor), X), expected, 1e-6)


def test_a_weight_inside_a_loop_has_a_gradient():
    text = """g (float[1] x) => (y, rows) <int64 m = {3}> {
        y, rows = Loop(m, , x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] u, float[1] r)
                                <float[1] w = {2}> { d = Identity(c)  u = Mul(v, w)  r = Identity(u) }> }"""
    program, _, (_, rows) = graphc.onnx.load(model_of(text))
    graphc.enable_static()
    with static.program_guard(program):
        gradients = static.gradients(rows.sum(), program.all_parameters())
    assert run([program, ["x"], gradients], np.float32([1])) == 1 + 2 * 2 + 3 * 2**2


def test_odd_names_stay_text():
    model = linear()
    odd = 'a "b"\n%c {} \\'
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = odd
    loaded = graphc.onnx.load(model)
    assert loaded[1] == [odd]
    assert graphc.ir.parse(loaded[0].to_text()).to_text() == loaded[0].to_text()
    assert run(loaded, X).ravel().tolist() == [1, 5, 9]


def test_one_error_lists_everything_unsupported():
    text = """g (float[2] x, bool c, string[1] s) => (y) {
        [first] a = local.Mystery(x)  [second] b = local.Mystery(a)  [wrapped] w = local.Wrapper(b)
        y = If(c) <then_branch = t () => (u) { [third] u = MaxRoiPool(w, w) },
                   else_branch = e () => (v) { v = Neg(b) }>
    }
    <domain: "local", opset_import: ["": 18]> Wrapper (p) => (q) { [fourth] q = StringConcat(p, p) }"""
    with pytest.raises(NotImplementedError) as error:
        graphc.onnx.load(model_of(text))
    for part in ("local.Mystery", "'first'", "'second'", "MaxRoiPool", "'third'", "'fourth'", "STRING"):
        assert part in str(error.value)


@pytest.mark.parametrize(
    ("text", "opset", "kind", "message"),
    [
        ("g (float[2] x) => (y) { y = Add(x, x) }", 6, NotImplementedError, r"Add \(opset 6\)"),
        ("g (float[2] x) => (y) { y = Add(x, x) }", 99, NotImplementedError, "opset 99"),
        ("g (float[] x) => (y) { y = Neg(x) }", 18, NotImplementedError, "rank"),
        ("g (float[2] x) => (y) { y = Cast<to=17>(x) }", 19, NotImplementedError, "FLOAT8E4M3FN"),
        ("g (float[2] x) => (y) { y = Add(x, z) }", 18, ValueError, "'z'"),
        ("g (float[2] x) => (y) { y = Add(x) }", 18, ValueError, "inputs"),
        ("g (float[2] x) => (y) { y = Neg<fast=1>(x) }", 18, ValueError, "'fast'"),
        ("g (float[2] x, float[3] z) => (y) { [sum] y = Add(x, z) }", 18, graphc.ShapeError, "Add node 'sum'"),
        (
            'g (float[2] x) => (y) { y = local.F(x) } <domain: "local"> F (a) => (b) { b = local.F(a) }',
            18,
            ValueError,
            "itself",
        ),
    ],
)
def test_bad_models(text, opset, kind, message):
    with pytest.raises(kind, match=message):
        graphc.onnx.load(model_of(text, opset))


def test_every_truncation_is_refused(tmp_path):
    model, path = linear(), tmp_path / "model.onnx"
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated"):
            graphc.onnx.load(path)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(linear(), path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_external_data(external):
    assert run(graphc.onnx.load(external), X).ravel().tolist() == [1, 5, 9]
    with pytest.raises(ValueError, match="path"):
        graphc.onnx.load(onnx.load(external, load_external_data=False))
    (external.parent / "weights").write_bytes(b"1234")
    before = static.global_scope().local_var_names()
    with pytest.raises(ValueError, match="'w' from external data"):
        graphc.onnx.load(external)
    assert static.global_scope().local_var_names() == before


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(external, way):
    outside = (external.parent / "weights").rename(external.parent.parent / "weights")
    (external.parent / "link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    for stored in model.graph.initializer:
        stored.external_data[0].value = {"relative": "../weights", "absolute": str(outside), "link": "link"}[way]
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="outside the model's folder"):
        graphc.onnx.load(external)


def test_the_documented_operators_are_the_supported_ones():
    page = (ROOT / "docs/onnx.md").read_text()
    lists = runpy.run_path(str(ROOT / "tests/onnx/list_operators.py"))["operator_lists"]()
    assert lists in page, "run python tests/onnx/list_operators.py"
    assert all(re.search(rf"\b{name}\b", page) for names in supported_operators().values() for name in names)


def test_the_fine_tuning_example(capsys):
    runpy.run_path(str(ROOT / "docs/examples/onnx_fine_tune.py"))["main"]([])
    first, *_, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < first / 2
