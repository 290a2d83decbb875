"""Models that the real Paddle exported give the results that it gave."""

import numpy as np
import pytest
from harness import assert_close, normal

import graphc
from graphc import inference, static
from graphc.cli import main
from graphc.tracing.replay import interpret

COMPILED = ["classifier", "quantized", "appending"]
LOOPS = ["breaking", "growing", "writing", "tagger"]


def recorded(prefix):
    arrays = dict(np.load(f"{prefix}.npz"))
    return arrays, [arrays.pop(name) for name in list(arrays) if name.startswith("arr_")]


def loaded(prefix, **options):
    program, names, fetches = static.load_inference_model(prefix, None, **options)
    return lambda *arrays: static.Executor().run(program, dict(zip(names, arrays, strict=True)), fetches)


def assert_same(results, expected):
    for got, want in zip(results, expected, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want, 1e-4)


@pytest.mark.thorough
def test_every_model_on_the_interpreter(folder):
    prefixes = [path.with_suffix("") for path in sorted(folder.glob("*.npz")) if path.stem != "losses"]
    assert len(prefixes) > 40
    for prefix in prefixes:
        (feed, expected), (program, names, fetches) = recorded(prefix), static.load_inference_model(prefix, None)
        state = {name: x.numpy() for name, x in program.variables.items()}
        try:
            assert names == list(feed)
            assert_same(interpret(program, feed, [fetch.value for fetch in fetches], state), expected)
        except AssertionError as error:
            error.add_note(f"in {prefix.name}")
            raise


@pytest.mark.parametrize(
    "name",
    COMPILED + [pytest.param(name, marks=pytest.mark.thorough) for name in LOOPS],
)
def test_compiled(folder, name):
    feed, expected = recorded(folder / name)
    assert_same(loaded(folder / name)(*feed.values()), expected)


def test_shape_arithmetic_becomes_sizes(folder):
    program, _, (logits,) = static.load_inference_model(folder / "classifier", None)
    assert logits.sizes == (program.named("image").type.shape[0], 3)
    assert not {op.kind.name for op in program.block.ops} & {"read_size", "size", "slice", "stack"}


def test_quantized_weights_are_int8(folder):
    program = static.load_inference_model(folder / "quantized", None)[0]
    codes = [op.inputs[0].type.dtype for op in program.block.ops if op.kind.name == "dequantize_linear"]
    assert len(codes) >= 4
    assert set(codes) == {graphc.int8}


@pytest.mark.thorough
def test_the_other_paths_of_control_flow(folder):
    x, branches = normal(3, 5), loaded(folder / "branches")
    for given, expected in ((x + 200, x + 200), (x - 9, x * 2 - 17), (x + 9, x[:1] * 2 + 19), (x[:1] - 9, x[:1] - 9)):
        assert_close(branches(given)[0], expected)
    long = normal(40, 5)
    assert_close(loaded(folder / "appending")(long)[0], long * 2)
    with pytest.raises(ValueError, match="of rank 1 on another path"):  # Paddle would give the number 0.
        loaded(folder / "iterating")(long[:0])


def test_assertions_are_kept(exports):
    with pytest.raises(ValueError, match="an assertion of the model fails"):
        loaded(exports / "json/looping")(normal(40, 5) / 100)


@pytest.mark.thorough
def test_a_translated_layer_is_called_and_fine_tuned(folder, tmp_path):
    (feed, (expected,)), layer = recorded(folder / "classifier"), graphc.jit.load(folder / "classifier")
    assert_close(layer(graphc.to_tensor(feed["image"])).numpy(), expected)
    before = {key: x.numpy() for key, x in layer.state_dict().items()}
    assert sum(not x.stop_gradient for x in layer.parameters()) == 5
    images, optimizer = graphc.to_tensor(normal(8, 2, 4, 6)), graphc.optimizer.SGD(0.1, layer.parameters())
    layer.train()
    assert not np.array_equal(layer(images).numpy(), layer(images).numpy())  # The dropout draws.
    layer(images).square().mean().backward()
    optimizer.step()
    assert all((x.numpy() != before[key]).any() for key, x in layer.state_dict().items())  # The statistics too.
    graphc.jit.save(layer.eval(), tmp_path / "tuned", [static.InputSpec([None, 2, None, None])])
    assert_close(loaded(tmp_path / "tuned")(images.numpy())[0], layer(images).numpy())


def test_the_predictor_and_the_command_line(folder, tmp_path):
    (feed, expected), graph = recorded(folder / "classifier"), str(folder / f"classifier.{folder.name}")
    predictor = inference.create_predictor(inference.Config(graph, folder / "classifier.pdiparams"))
    assert_same([y.numpy() for y in predictor.run([feed["image"]])], expected)
    np.save(tmp_path / "image.npy", feed["image"])
    assert main(["run", graph, "--feed", str(tmp_path / "image.npy"), "--output", str(tmp_path / "out.npz")]) == 0
    assert_same(np.load(tmp_path / "out.npz").values(), expected)


def test_a_file_for_each_weight(exports):
    feed, expected = recorded(exports / "pdmodel/classifier")
    assert_same(loaded(exports / "pdmodel/separate")(feed["image"]), expected)
