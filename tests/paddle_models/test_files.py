"""Finding an export's files, and what is said of those that cannot be read."""

import json
import pickle
import shutil
import struct

import numpy as np
import pytest
from harness import assert_close, normal
from runs import peak_bytes

import graphc
from graphc import FileFormatError, UnsupportedError, static


@pytest.fixture
def graph(folder, tmp_path):
    """A copy of the classifier's graph, beside its weights."""
    shutil.copy(folder / "classifier.pdiparams", tmp_path / "m.pdiparams")
    return shutil.copy(folder / f"classifier.{folder.name}", tmp_path / f"m.{folder.name}")


def load(path, **options):
    return static.load_inference_model(path, None, **options)


def test_the_names_of_an_export(graph, tmp_path):
    for name in ("", "m", "m.json", "m.pdmodel", "m.pdiparams"):
        assert load(tmp_path / name)[1] == ["image"]
    (tmp_path / "m.pdiparams").rename(tmp_path / "params")
    for name in (graph.name, "m"):
        assert load(tmp_path, model_filename=name, params_filename="params")[1] == ["image"]
    with pytest.raises(FileNotFoundError, match=r"m\.pdiparams"):
        load(tmp_path / "m")
    graph.rename(tmp_path / "__model__")
    assert len(graphc.jit.load(tmp_path).parameters()) == 7


def test_other_json_beside_a_pdmodel(exports, tmp_path):
    for suffix in (".pdmodel", ".pdiparams"):
        shutil.copy(exports / f"pdmodel/classifier{suffix}", tmp_path / f"m{suffix}")
    (tmp_path / "m.json").write_text('{"labels": []}')
    assert load(tmp_path / "m")[1] == ["image"]


def test_the_pickle_beside_the_weights_is_not_opened(graph, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "m.pdiparams.info").write_bytes(pickle.dumps(Touch()))
    graphc.jit.load(tmp_path / "m")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["graph", "weights"])
def test_truncated_files(graph, name):
    path = graph if name == "graph" else graph.with_suffix(".pdiparams")
    data = path.read_bytes()
    for length in (0, 3, 18, 30, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(FileFormatError, match=f"{path.name}.*truncated"):
            load(graph)
    path.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FileFormatError, match=f"{path.name}.*starts with b'version https://git-lfs"):
        load(graph)


def test_the_weights_of_another_model(graph, folder):
    weights = graph.with_suffix(".pdiparams")
    for data, cause in (
        (weights.read_bytes() * 2, "more than 7 tensors"),
        ((folder / "transformer.pdiparams").read_bytes(), r"float32\[6\] where 'batch_norm_0.b_0' is float32\[4\]"),
    ):
        weights.write_bytes(data)
        with pytest.raises(FileFormatError, match=f"not from the same export as .*{graph.name}: it has {cause}"):
            load(graph)


def test_damaged_graphs_raise_only_errors_that_explain(graph):
    data, random = graph.read_bytes(), np.random.default_rng(0)
    for position in random.integers(1, len(data), 40):
        graph.write_bytes(data[:position] + bytes([random.choice(list(b"0129-[x\x00\xff"))]) + data[position + 1 :])
        try:
            load(graph)
        except (FileFormatError, graphc.GraphcError) as error:
            assert graph.name in str(error) or "Paddle's" in str(error)


def test_one_error_lists_all_that_is_unsupported(folder):
    with pytest.raises(UnsupportedError, match=r"cannot import\n  huber_loss \(2 times\)\n  kldiv_loss\n"):
        load(folder / "losses")


def test_a_newer_version_and_other_json(exports, tmp_path):
    content = json.loads((exports / "json/shapes.json").read_text())
    content["base_code"]["version"] = 99
    for text, cause in ((json.dumps(content), "version 99"), ("[1]", "not a graph"), ("[" * 10**5, "damaged")):
        (tmp_path / "m.json").write_text(text)
        with pytest.raises(FileFormatError, match=cause):
            load(tmp_path / "m")


def varint(number):
    number %= 2**64
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def message(*fields):
    """From pairs of a field's number and its value."""

    def encoded(field, value):
        if isinstance(value, int):
            return varint(field << 3) + varint(value)
        if isinstance(value, float):
            return varint(field << 3 | 5) + struct.pack("<f", value)
        value = value.encode() if isinstance(value, str) else value
        return varint(field << 3 | 2) + varint(len(value)) + value

    return b"".join(encoded(*pair) for pair in fields)


def description(shape, dtype=5):
    return message((1, dtype), *((2, size) for size in shape))


def op(kind, inputs, outputs, **attrs):
    def attribute(name, value):
        code, field = {int: (0, 3), float: (1, 4), str: (2, 5), list: (3, 6), bool: (6, 10)}[type(value)]
        return message((1, name), (2, code), *((field, item) for item in (value if code == 3 else [value])))

    slots = [
        (field, message((1, k), *((2, n) for n in v.split())))
        for field, given in ((1, inputs), (2, outputs))
        for k, v in given.items()
    ]
    return message((3, kind), *slots, *((4, attribute(*pair)) for pair in attrs.items()))


def old_model(folder, shapes, *ops, weights=()):
    """A model from x to y, with ops that only Paddle 1 wrote."""
    types = {name: message((1, 7), (3, message((1, description(shape))))) for name, shape in shapes.items()}
    variables = [(3, message((1, name), (2, type), (3, int(name in weights)))) for name, type in types.items()]
    ops = op("feed", {}, {"Out": "x"}, col=0), *ops, op("fetch", {"X": "y"}, {}, col=0)
    (folder / "__model__").write_bytes(message((1, message(*variables, *((4, data) for data in ops)))))
    return folder


def record(shape, data, dtype=5):
    return struct.pack("<IQIi", 0, 0, 0, len(description(shape, dtype))) + description(shape, dtype) + data


def test_the_ways_of_paddle_1(tmp_path):
    x, w, b = normal(2, 3, 2, 2), normal(27, 2), normal(3)
    for name, array in (("w", w), ("b", b)):
        (tmp_path / name).write_bytes(record(array.shape, array.tobytes()))
    old_model(
        tmp_path,
        {"x": [-1, 3, 2, 2], "w": w.shape, "b": b.shape, "total": [1]},
        op("elementwise_add", {"X": "x", "Y": "b"}, {"Out": "x"}, axis=1),
        op("nearest_interp", {"X": "x"}, {"Out": "h"}, interp_method="nearest", scale=1.5, align_corners=True),
        op("mul", {"X": "h", "Y": "w"}, {"Out": "h"}, x_num_col_dims=1, y_num_col_dims=1, use_mkldnn=False),
        op("dropout", {"X": "h"}, {"Out": "h", "Mask": "mask"}, dropout_prob=0.25, is_test=True),
        op("reduce_sum", {"X": "h"}, {"Out": "total"}, dim=[0], keep_dim=False, reduce_all=True),
        op("concat", {"X": "total total"}, {"Out": "y"}, axis=0),  # A sum had the shape [1].
        weights=("w", "b"),
    )
    program, _, fetches = load(tmp_path)
    resized = (x + b[:, None, None])[:, :, [0, 1, 1]][..., [0, 1, 1]]
    assert_close(static.Executor().run(program, {"x": x}, fetches)[0], [(resized.reshape(2, -1) @ w).sum() * 0.75] * 2)


def test_quantized_weights_need_not_be_what_the_graph_declares(tmp_path):
    x, codes, scales = normal(2, 2), np.array([[127, -3], [5, -127]], np.int8), np.array([[2, 3]], np.float32)
    (tmp_path / "w").write_bytes(record(codes.shape, codes.tobytes(), dtype=21))
    (tmp_path / "scales").write_bytes(record(scales.shape, scales.tobytes()))
    old_model(
        tmp_path,
        {"x": [-1, 2], "w": [2, 2], "scales": [2]},
        op("fake_quantize_dequantize_abs_max", {"X": "x"}, {"Out": "h"}, bit_length=4),
        op("dequantize_linear", {"X": "w", "Scale": "scales"}, {"Y": "wide"}, quant_axis=1, bit_length=8),
        op("matmul_v2", {"X": "h", "Y": "wide"}, {"Out": "y"}),
        weights=("w", "scales"),
    )
    (program, _, fetches), step = load(tmp_path), np.abs(x).max() / 7
    assert_close(
        static.Executor().run(program, {"x": x}, fetches)[0], np.round(x / step) * step @ (codes * scales / 127)
    )


def test_attributes_and_inputs_that_would_matter_are_refused(tmp_path):
    fused = op("conv2d", {"Input": "x", "Filter": "x", "ResidualData": "x"}, {"Output": "y"}, fuse_activation="relu")
    with pytest.raises(UnsupportedError, match="conv2d with ResidualData\n  conv2d with fuse_activation='relu'"):
        load(old_model(tmp_path, {"x": [1]}, fused))
    with pytest.raises(FileFormatError, match="uses 'z' before anything defines it"):
        load(old_model(tmp_path, {"x": [1]}, op("relu", {"X": "z"}, {"Out": "y"})))


def test_sizes_in_a_file_allocate_nothing(tmp_path):
    huge = [2**15, 2**14]
    (tmp_path / "w").write_bytes(record(huge, b"1234"))
    old_model(tmp_path, {"x": [1], "w": huge}, op("relu", {"X": "w"}, {"Out": "y"}), weights=("w",))

    def attempts():
        with pytest.raises(FileFormatError, match=r"truncated: it has 34 bytes, but 'w' ends at 2147483678"):
            load(tmp_path)
        one = op("fill_constant", {}, {"Out": "one"}, shape=[1, 1], value=1.0, dtype=5)
        old_model(tmp_path, {"x": [1]}, one, op("expand", {"X": "one"}, {"Out": "y"}, expand_times=huge))
        assert load(tmp_path)[2][0].shape == huge

    assert peak_bytes(attempts) < 2**26


def test_a_weight_is_not_read_from_another_folder(tmp_path):
    with pytest.raises(FileFormatError, match="outside its folder"):
        load(old_model(tmp_path, {"x": [1], "../w": [1]}, op("relu", {"X": "x"}, {"Out": "y"}), weights=("../w",)))
