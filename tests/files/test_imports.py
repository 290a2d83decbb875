"""A cached import gives what the importer would, or is not used."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import floats, model_of

import graphc
from graphc import nn, static
from graphc.graph.text.printer import fingerprint
from graphc.onnx import loading
from graphc.onnx.skeleton import skeleton
from graphc.passes.program.extract import extract
from graphc.runtime import cache, own_code

X, W = floats(2, 64), floats(64, 32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def product(weight=W):
    return model_of("m (float[n,64] x) => (float[n,32] y) { y = MatMul(x, w) }", w=weight)


def save(model, path, external=False):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="data")
    return path


def loaded(path):
    """What `onnx.load` gives, and whether the importer ran."""
    calls, load = [], loading.load
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "load", lambda model: calls.append(model) or load(model))
        return *graphc.onnx.load(path), bool(calls)


def is_imported(path, weight=W):
    program, _, _, was_imported = loaded(path)
    np.testing.assert_array_equal(program.var("w").numpy(), weight)
    return was_imported


def test_a_hit_has_the_same_program_weights_and_lines(tmp_path):
    twin = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(floats(2, 1024)))
    model = model_of(
        """m (float[n,64] x) => (float[n,32] y, float[2,1024] z, float[n,32] r) {
            p = MatMul(x, w)  y = Add(p, b)  z = Mul(c, d)  r = RandomUniformLike(y) }""",
        w=W,
        b=floats(32),
    )
    model.graph.node.insert(0, twin)
    twin.output[:] = ["d"]
    model.graph.node.insert(0, twin)
    path = save(model, tmp_path / "m.onnx")
    (first, feeds, fetches, cold), (second, other_feeds, others, warm) = (loaded(path) for _ in range(2))
    assert (cold, warm, feeds) == (True, False, other_feeds)
    assert first.to_text() == second.to_text() and list(first.variables) == list(second.variables)
    assert [op.location for op in first.block.ops] == [op.location for op in second.block.ops]
    assert [x.name for x in fetches] == [x.name for x in others] == ["y", "z", "r"]
    assert not second.var("w").stop_gradient and second.var("w").is_parameter
    sources = [extract(p, [x.value for x in xs], {}).program for p, xs in ((first, fetches), (second, others))]
    assert fingerprint(sources[0]) == fingerprint(sources[1])
    np.testing.assert_allclose(static.Executor().run(second, {"x": X}, others)[0], X @ W + floats(32), atol=1e-4)


def test_equal_weights_stay_apart(tmp_path):
    model = model_of("m (float[n,64] x) => (float[n,32] y) { s = Add(w, v)  y = MatMul(x, s) }", w=W, v=W)
    loaded(path := save(model, tmp_path / "m.onnx"))
    program = loaded(path)[0]
    program.var("v").set_value(0 * W)
    np.testing.assert_array_equal(program.var("w").numpy(), W)


@pytest.mark.parametrize("external", [False, True])
def test_an_edit_is_seen_although_size_and_time_are_the_same(tmp_path, folder, external):
    path = save(product(), tmp_path / "m.onnx", external)
    assert [is_imported(path), is_imported(path)] == [True, False]
    status = (edited := tmp_path / "data" if external else path).stat()
    edited.write_bytes(edited.read_bytes().replace(W.tobytes(), (-W).tobytes()))
    os.utime(edited, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [is_imported(path, -W), is_imported(path, -W)] == [True, False]
    (entry,) = folder.iterdir()
    assert entry.stat().st_size < W.nbytes
    edited.unlink()
    with pytest.raises(ValueError, match=edited.name):
        loaded(path)


def test_links_are_followed_each_time(tmp_path):
    path = save(product(), tmp_path / "a" / "m.onnx", external=True)
    (data := path.with_name("data")).rename(path.with_name("first"))
    path.with_name("second").write_bytes((-W).tobytes())
    for target, weight in (("first", W), ("second", -W)):
        data.unlink(missing_ok=True)
        data.symlink_to(target)
        assert is_imported(path, weight)
    (tmp_path / "a" / "inner").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "a" / "inner")
    assert is_imported(save(product(2 * W), tmp_path / "m.onnx"), 2 * W)
    assert is_imported(tmp_path / "link" / ".." / "m.onnx", -W)


def test_a_bad_cache_or_another_graphc_costs_an_import(tmp_path, folder, monkeypatch):
    is_imported(path := save(product(), tmp_path / "m.onnx"))
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"matmul", b"mul   "))
    assert [is_imported(path), is_imported(path)] == [True, False]
    digest = own_code.digest
    monkeypatch.setattr(own_code, "digest", lambda of_callers=False: "other" if of_callers else digest())
    assert [is_imported(path), is_imported(path)] == [True, False]
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(path / "no folder"))
    assert [is_imported(path), is_imported(path)] == [True, True]


def test_weights_that_lie_in_no_file_as_they_are_fill_only_a_part_of_the_cache(tmp_path, monkeypatch):
    model, weight = product(), W.astype(np.float64)
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.DOUBLE
    model.graph.initializer[0].CopyFrom(helper.make_tensor("w", TensorProto.DOUBLE, W.shape, weight.ravel()))
    path = save(model, tmp_path / "m.onnx")
    with monkeypatch.context() as patch:
        patch.setattr(cache, "SIZE_LIMIT", 2 * weight.nbytes)
        assert [is_imported(path), is_imported(path)] == [True, True]
    assert [is_imported(path), is_imported(path)] == [True, False]


def test_a_file_that_is_written_to_during_its_import_is_refused(tmp_path, monkeypatch, folder):
    path, convert = save(product(), tmp_path / "m.onnx"), loading._convert
    os.utime(path, (0, 0))
    monkeypatch.setattr(loading, "_convert", lambda *args: save(product(-W), path) and convert(*args))
    with pytest.raises(ValueError, match="written to while it was being read"):
        loaded(path)
    assert not folder.exists()


def test_the_skeleton_leaves_out_raw_and_listed_floats_and_keeps_what_is_malformed(tmp_path):
    model = product()
    model.graph.initializer.append(helper.make_tensor("v", TensorProto.FLOAT, W.shape, W.ravel()))
    with open(path := save(model, tmp_path / "m.onnx"), "r+b") as file:
        content, stored = file.read(), onnx.load_from_string(skeleton(file)).graph.initializer
        for _, offset, length in ([entry.value for entry in tensor.external_data] for tensor in stored):
            assert content[int(offset) :][: int(length)] == W.tobytes()
        file.truncate(len(content) // 2)
        assert skeleton(file) == path.read_bytes()


def test_an_export_is_cached_until_it_is_saved_again(tmp_path, folder):
    for _ in range(2):
        graphc.jit.save(layer := nn.Linear(64, 32), tmp_path / "m", [static.InputSpec([None, 64], name="x")])
        for _ in range(2):
            program, feeds, fetches = static.load_inference_model(tmp_path / "m", None)
            weights = [x.numpy().tobytes() for x in program.all_parameters()]
            assert weights == [x.numpy().tobytes() for x in layer.parameters()] and feeds == ["x"]
            assert [x.value for x in fetches] == program.block.results
    assert len(list(folder.iterdir())) == 1


RUNS = {
    "predictor": "inference.create_predictor(inference.Config('m.onnx')).run(list(np.load('x.npz').values()))",
    "executor": "p, _, f = graphc.onnx.load('m.onnx'); graphc.static.Executor().run(p, dict(np.load('x.npz')), f)",
    "command": "from graphc.cli import main; assert not main(['run', 'm.onnx', '--feed', 'x.npz', '-o', 'y.npz'])",
}


@pytest.mark.thorough
def test_a_warm_process_loads_neither_importer_nor_compiler_even_for_a_variant(tmp_path):
    model = model_of("m (float[n,64] x, float[k,32] b) => (float[n,32] y) { p = MatMul(x, w)  y = Add(p, b) }", w=W)
    save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=X, b=floats(1, 32))
    heavy = "print([m for m in ('onnx', 'scipy', 'graphc.passes.pipeline', 'graphc.jit') if m in sys.modules])"
    settings = os.environ | {"PYTHONPATH": os.path.dirname(graphc.__path__[0])}

    def loads(code):
        script = f"import sys, graphc, numpy as np; from graphc import inference; {code}; {heavy}"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=settings, text=True).strip()

    assert "onnx" in loads(RUNS["predictor"])
    assert {name: loads(code) for name, code in RUNS.items()} == dict.fromkeys(RUNS, "[]")
