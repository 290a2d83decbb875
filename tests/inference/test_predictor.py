"""The predictor, and the memory of the weights that it serves."""

import os
import tempfile

import numpy as np
import onnx
import pytest
from onnx_graphs import floats, model_of
from runs import forked, in_threads

import graphc
from graphc import inference, nn, static
from graphc.runtime.cpu import support
from graphc.runtime.execution import parking, prepared

X, W, B = floats(24, 256), floats(256, 256), floats(24, 256)
WANT = X @ W + B


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(parking, "_SPARED_DISK", 0)
    monkeypatch.setattr(prepared, "_WORTH_PARKING", 0)
    text = "m (float[n,256] x, float[k,256] b) => (float[n,256] y) { p = MatMul(x, w)  y = Add(p, b) }"
    onnx.save(model_of(text, w=W), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def check(result, want=WANT):
    np.testing.assert_allclose(np.asarray(result), want, atol=1e-3)


def resident(array):
    """Whether the mapping that starts with this array has any page in memory."""
    with open("/proc/self/smaps") as file:
        lines = file.read().partition(f"\n{array.ctypes.data:x}-")[2].splitlines()
    return next((line.split()[1] != "0" for line in lines if line.startswith("Rss:")), True)


def test_a_pool_serves_threads_from_one_copy(path):
    pool = inference.PredictorPool(inference.Config(path), 4)

    def serve(number):
        predictor = pool.retrieve(number)
        predictor.get_input_handle("x").copy_from_cpu(number * X)
        predictor.get_input_handle("b").share_external_data(graphc.to_tensor(B))
        for _ in range(20):
            predictor.run()
            predictor.try_shrink_memory()
        output = predictor.get_output_handle("y")
        assert (output.type(), output.shape()) == (inference.DataType.FLOAT32, [24, 256])
        check(output.copy_to_cpu(), number * X @ W + B)

    in_threads(4, serve)
    assert len(pool.retrieve(0)._scope.watchers.registry) == 1
    with pytest.raises(IndexError, match="4 predictors"):
        pool.retrieve(4)


@forked
def test_a_packed_weight_leaves_memory_and_outlasts_its_file(path):
    for _ in ("imported", "cached"):
        with static.scope_guard(scope := static.Scope()):
            program, _, fetches = graphc.onnx.load(path)
        assert resident(scope.arrays["w"])
        check(static.Executor().run(program, {"x": X, "b": B}, fetches, scope=scope)[0])
        assert not resident(scope.arrays["w"])
    os.truncate(path, 0)
    check(static.Executor().run(program, {"x": X, "b": B[:1]}, fetches, scope=scope)[0], X @ W + B[0])  # A variant.
    np.testing.assert_array_equal(program.var("w").numpy(), W)
    program.var("w").set_value(-W)
    check(static.Executor().run(program, {"x": X, "b": B}, fetches, scope=scope)[0], B - X @ W)


@pytest.mark.parametrize("trainable", [False, True])
def test_a_layers_weight_is_parked_only_if_it_is_frozen(path, trainable):
    layer = nn.Linear(256, 256, bias_attr=False)
    layer.weight = nn.Parameter(graphc.to_tensor(W), trainable)
    graphc.enable_static()
    y = layer(static.data("x", [-1, 256]))
    check(static.Executor().run(feed={"x": X}, fetch_list=[y])[0], X @ W)
    assert resident(static.global_scope().arrays[layer.weight.name]) == trainable
    graphc.disable_static()
    check(layer(graphc.to_tensor(X)), X @ W)
    layer.weight.scale_(-1)
    check(static.Executor().run(y.block, {"x": X}, [y])[0], -X @ W)


@pytest.mark.parametrize("options", [{}, {"dtype": "int4"}])
def test_quantized_weights_are_parked(path, options):
    layer, weight = nn.Linear(256, 1024, bias_attr=False), np.tile(W, 4)
    layer.weight.set_value(weight)
    with static.program_guard(program := static.Program()):
        graphc.enable_static()
        y = layer(static.data("x", [-1, 256]))
    narrow = graphc.quantize(program, **options)
    for _ in range(2):
        (result,) = static.Executor().run(narrow, {"x": X}, [y.name])
        assert np.linalg.norm(result - X @ weight) < 0.15 * np.linalg.norm(X @ weight)
    assert not resident(static.global_scope().arrays[f"{layer.weight.name}.codes"])


def test_a_weight_stays_if_others_may_write_to_it_or_there_is_no_room(path, monkeypatch):
    program, _, fetches = graphc.onnx.load(path)
    exposed = np.from_dlpack(program.var("w"))
    check(static.Executor().run(program, {"x": X, "b": B}, fetches)[0])
    assert resident(exposed)
    monkeypatch.setattr(tempfile, "tempdir", str(path / "no folder"))
    predictor = inference.create_predictor(inference.Config(path))
    check(predictor.run([X, B])[0])
    assert resident(predictor._scope.arrays["w"])


def test_the_count_of_threads_takes_effect(path, monkeypatch):
    counts, thread_count = [], support.thread_count
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "3")
    monkeypatch.setattr(support, "thread_count", lambda: counts.append(thread_count()) or counts[-1])
    for asked, used in ((2, 2), (10, 3)):
        (config := inference.Config(path)).set_cpu_math_library_num_threads(asked)
        check(inference.create_predictor(config).run([X, B])[0])
        assert (config.cpu_math_library_num_threads(), counts[-1]) == (asked, used)


def test_a_config_remembers_its_switches_and_a_copy_is_apart():
    config = inference.Config()
    with pytest.raises(ValueError, match="names no model"):
        inference.create_predictor(config)
    config.enable_mkldnn()
    (twin := inference.Config(config)).switch_ir_optim(False)
    assert [config.ir_optim(), twin.ir_optim(), twin.onednn_enabled(), twin.use_gpu()] == [True, False, True, False]
    assert "ir_optim: False" in twin.summary()


def test_every_way_to_name_a_model(tmp_path, path, monkeypatch):
    graphc.jit.save(layer := nn.Linear(256, 2), tmp_path / "own" / "m", [static.InputSpec([None, 256])])
    graph, weights = (tmp_path / "own" / f"m.{suffix}" for suffix in ("pdmodel", "pdiparams"))
    monkeypatch.chdir(tmp_path)
    ways = [graph, weights], ["own/m.json", "own/m.pdiparams"], ["own", "m"], ["own/m"], ["own"]
    configs = [inference.Config(*names) for names in ways]
    configs.append(inference.Config())
    configs[-1].set_model_buffer(graph.read_bytes(), graph.stat().st_size, weights.read_bytes(), weights.stat().st_size)
    for config in configs:
        check(inference.create_predictor(config).run([X])[0], layer(graphc.to_tensor(X)).numpy())
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / "cache"))
    config.set_model_buffer(path.read_bytes(), path.stat().st_size, b"", 0)
    predictor = inference.create_predictor(config)
    assert not (tmp_path / "cache").exists() and not parking.is_parkable(predictor._scope.arrays["w"])
    check(predictor.run([X, B])[0])
