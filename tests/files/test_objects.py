import argparse
import dataclasses
import enum
import io
import os
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.numpy
from runs import peak_bytes

import graphc
from graphc import ir


def same(a, b):
    a, b = np.asarray(a), np.asarray(b)
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


both_formats = pytest.mark.parametrize("name", ["a", "a.pdparams"])


@both_formats
@pytest.mark.parametrize("dtype", graphc.dtype)
@pytest.mark.thorough
def test_every_dtype_and_layout(dtype, name, tmp_path):
    matrix, large = np.arange(6).reshape(2, 3).astype(dtype.numpy), (np.arange(1 << 21) % 100).astype(dtype.numpy)
    arrays = [matrix, matrix.T, matrix[::-1, ::2], matrix[:0], matrix[1, 1, ...], large.reshape(-1, 64).T]
    graphc.save(arrays, path := tmp_path / "new" / "folder" / name)
    loaded = graphc.load(path, return_numpy=True)
    assert all(same(found, array) and found.flags.writeable for found, array in zip(loaded, arrays, strict=True))
    if dtype is not graphc.uint16:
        assert same(graphc.load(path)[1].array, matrix.T)


@both_formats
def test_what_scripts_keep_beside_their_weights(name, tmp_path):
    words = [np.array([["a", "bé"]]), np.array([b"x"]), np.array(["a", b"b"], object), np.array(["long"], "T")]
    plain = {
        "folder": tmp_path,
        "history": [0.1234567890123456] * 100_000,
        "pair": ("w", 1),
        "big": np.array([1], ">i4"),
    }
    graphc.save({"w": graphc.ones([1]), "words": words, **plain}, tmp_path / name)
    loaded = graphc.load(tmp_path / name)
    assert repr(loaded["words"]) == repr(words) and all(loaded[key] == plain[key] for key in plain)
    if name == "a":
        assert safetensors.numpy.load_file(tmp_path / name)["w"] == 1
        assert int.from_bytes((tmp_path / name).read_bytes()[:8], "little") < 1000


def test_a_file_for_paddle_is_a_pickle_of_plain_arrays(tmp_path):
    layer, path = graphc.nn.Linear(2, 3), tmp_path / "a.pdparams"
    graphc.save(layer.state_dict(), path)
    found = pickle.loads(path.read_bytes())
    assert found.pop("StructuredToParameterName@@") == {"weight": layer.weight.name, "bias": layer.bias.name}
    assert list(found) == ["weight", "bias"] and same(found["weight"], layer.weight.array)
    half = layer.bias.astype("bfloat16")
    graphc.save({"epoch": 3, "half": [half], "z": np.array(1j), "dtype": graphc.int8}, path)
    found = pickle.loads(path.read_bytes())
    assert (found["epoch"], found["z"], found["dtype"], found["half"][0][0]) == (3, 1j, "int8", half.name)
    assert same(found["half"][0][1], half.numpy())


@both_formats
def test_the_bits_of_bfloat16_never_become_numbers(name, tmp_path):
    bits = graphc.to_tensor([1.5, 2]).astype("bfloat16").numpy()
    graphc.save({"weight": bits}, tmp_path / name)
    assert graphc.load(tmp_path / name)["weight"].tolist() == [1.5, 2]
    for dtype in ("bfloat16", "float32"):
        layer = graphc.nn.LayerNorm(2, bias_attr=False).astype(dtype)
        layer.set_state_dict(graphc.load(tmp_path / name, return_numpy=True))
        assert layer.weight.tolist() == [1.5, 2]
    for sample in (bits, graphc.to_tensor(bits)):
        (batch,) = graphc.io.DataLoader([sample, sample], batch_size=2)
        assert batch.dtype is graphc.bfloat16 and batch.tolist() == [[1.5, 2]] * 2


@pytest.mark.parametrize("name", ["a", "a.pdparams", "paddles"])
def test_saving_and_loading_make_no_second_copy(name, tmp_path):
    state, path = {"w": np.ones((2000, 2000), "float32"), "t": np.ones((2000, 2000), "float32").T}, tmp_path / name
    size = sum(array.nbytes for array in state.values())
    if name == "paddles":
        path.write_bytes(pickle.dumps({"w": np.ones(size // 4, "float32")}, 4))
    else:
        assert peak_bytes(lambda: graphc.save(state, path)) < size / 10
    assert size < peak_bytes(lambda: graphc.load(path)) < size * 1.1


def test_a_pickle_is_limited_in_depth_and_not_in_count():
    state = {str(k): np.full(1, k) for k in range(15_000)}
    assert graphc.load(io.BytesIO(pickle.dumps(state, 4)), return_numpy=True)["14999"] == 14_999
    deep, doubling = b"\x80\x04})" + b"\x85" * 500_000 + b"Ns.", b"\x80\x04})" + b"2\x86" * 90 + b"Ns."
    for data, cause in ((deep, "over 100 deep"), (doubling, "over and over")):
        with pytest.raises(graphc.FileFormatError, match=cause):
            graphc.load(io.BytesIO(data))


def test_eager_dropout_resumes_from_a_saved_random_state(tmp_path):
    graphc.save({"rng": graphc.get_rng_state()}, tmp_path / "state")
    expected = graphc.nn.functional.dropout(graphc.ones([64])).tolist()
    graphc.set_rng_state(graphc.load(tmp_path / "state")["rng"])
    assert graphc.nn.functional.dropout(graphc.ones([64])).tolist() == expected


def test_nested_values_keep_their_types():
    layer, file = graphc.nn.Linear(2, 3), io.BytesIO()
    plain = {1: (None, True, 2**80, -np.inf, 1j), ("k", 2): [b"\0", "é\udc80", {3}, graphc.int8, np.float32(0.1)]}
    graphc.save(
        {"model": layer.state_dict(), "plain": plain, "model/bias": np.ones(1), "__metadata__": np.ones(2)}, file
    )
    graphc.save(layer.bias, file)
    file.seek(0)
    loaded = graphc.load(file)
    assert repr(loaded["plain"]) == repr(plain)
    assert type(loaded["model"]) is OrderedDict and list(loaded["model"]) == ["weight", "bias"]
    assert same(loaded["model"]["weight"].array, layer.weight.array)
    assert loaded["model"]["weight"].name == layer.weight.name
    assert [loaded[key].size for key in ("model/bias", "__metadata__")] == [1, 2]
    assert same(graphc.load(file, return_numpy=True), layer.bias.array)


def test_a_program_is_saved_as_its_text(tmp_path):
    program = ir.parse(f"program:\n%c: i32[100] = constant(value={list(range(100))})")
    graphc.save(program, tmp_path / "p")
    assert graphc.load(tmp_path / "p").to_text() == program.to_text()


def test_files_are_safetensors_both_ways(tmp_path):
    graphc.save({"w": np.ones(2, "float32")}, tmp_path / "ours")
    assert same(safetensors.numpy.load_file(tmp_path / "ours")["w"], np.ones(2, "float32"))
    safetensors.numpy.save_file({"w": np.arange(3)}, tmp_path / "theirs")
    assert same(graphc.load(tmp_path / "theirs", safetensors=True)["w"].array, np.arange(3))
    assert same(graphc.load(tmp_path / "theirs")["w"].array, np.arange(3))
    graphc.save({"w": np.ones(2)}, tmp_path / "asked.pdparams", safetensors=True)
    assert same(safetensors.numpy.load_file(tmp_path / "asked.pdparams")["w"], np.ones(2))


class Table:
    """Like a DataFrame, whose labels its array lacks."""

    def __array__(self):
        return np.ones(1)


ENDLESS = []
ENDLESS.append(ENDLESS)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (graphc.nn.ReLU(), "state_dict"),
        ({"a": [len]}, "at 'a/0'"),
        (np.array([None]), "dtype object"),
        (np.ma.array([1], mask=[1]), "MaskedArray"),
        (Table(), "more than its elements"),
        (np.datetime64("2020"), "datetime64"),
        (graphc.sparse.sparse_coo_tensor([[0]], [1.0]), "CooTensor"),
        (ENDLESS, "over 100 deep"),
    ],
)
def test_a_refused_save_keeps_the_old_file(item, message, tmp_path):
    graphc.save(1, tmp_path / "f")
    with pytest.raises(TypeError, match=message):
        graphc.save(item, tmp_path / "f")
    assert (graphc.load(tmp_path / "f"), os.listdir(tmp_path)) == (1, ["f"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:20], "truncated"),
        (lambda data: data[:-1] + b"\1", "checksum"),
        (lambda data: data[:-12] + b"\1" + data[-11:], "checksum"),
        (lambda data: data.replace(b"graphc", b"grapha")[:-1] + b"\1", "checksum"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "starts with b'version https://git-lfs"),
        (lambda data: b"<!DOCTYPE html><html>", "starts with b'<!DOCTYPE html>"),
        (lambda data: b"PK\3\4" + data, "not a file that graphc can read"),
        (lambda data: data.replace(b'"version":"2"', b'"version":"3"'), "version 3.*newer"),
        (lambda data: pickle.dumps(np.ones(9))[:-9], "truncated"),
    ],
)
@both_formats
def test_bad_files_are_named_with_their_cause(damage, cause, name, tmp_path):
    path = tmp_path / name
    graphc.save(np.ones(3), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(graphc.FileFormatError, match=f"/{name}: .*{cause}"):
        graphc.load(path)


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        graphc.load(tmp_path / "absent")
    with pytest.raises(NotImplementedError, match="model_filename"):
        graphc.load(tmp_path, model_filename="graph")
    with pytest.raises(ValueError, match="protocol"):
        graphc.save(1, tmp_path / "f", protocol=1)
    with pytest.raises(ValueError, match="file name"):
        graphc.save(1, f"{tmp_path}/")


class Reduced:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_paddle_pickles(protocol):
    weight = np.arange(6, dtype=">f4").reshape(2, 3).T
    state = {
        "weight": weight,
        "halves": Reduced(tuple, ("h", np.array([0x3F80], np.uint16))),
        "ids": np.arange(5000, dtype=np.uint16),
        "words": [np.array(["a", "b"]), np.array(["c"], object), b"x" * 5000],
        "empty": np.zeros((0, 2), bool),
        "nested": OrderedDict(w=Reduced(tuple, ("w_0", np.ones(2))), v=Reduced(eval, "data", {"data": np.ones(1)})),
        "LR_Scheduler": {"last_epoch": 3, "last_lr": np.float64(0.5)},
        "StructuredToParameterName@@": {"weight": "linear_0.w_0"},
    }
    loaded = graphc.load(io.BytesIO(pickle.dumps(state, protocol)))
    assert list(loaded) == list(state)[:-1]
    assert loaded["weight"].name == "linear_0.w_0" and same(loaded["weight"].array, weight.astype("float32"))
    assert same(loaded["halves"].array, np.ones(1, graphc.bfloat16.numpy)) and same(loaded["empty"], state["empty"])
    assert (loaded["nested"]["w"].name, loaded["nested"]["v"].tolist()) == ("w_0", [1.0])
    assert same(loaded["ids"], state["ids"]) and repr(loaded["words"]) == repr(state["words"])
    assert loaded["LR_Scheduler"] == state["LR_Scheduler"]


def test_pickles_run_nothing(tmp_path):
    made, cycle = tmp_path / "made", []
    cycle.append(cycle)
    calls = [Reduced(os.mkdir, str(made)), Reduced(eval, f"__import__('os').mkdir({str(made)!r})", {})]
    for item in [*calls, np.array([{}]), np.dtype("f4"), cycle]:
        with pytest.raises(graphc.FileFormatError):
            graphc.load(io.BytesIO(pickle.dumps(item)))
    assert not made.exists()


def test_settings_are_saved_without_their_classes(tmp_path):
    @dataclasses.dataclass(slots=True)
    class Settings:
        stage: enum.Enum
        inner: argparse.Namespace

    graphc.save(
        Settings(enum.Enum("Stage", {"FIT": "fit"}).FIT, argparse.Namespace(x=graphc.ones([2]))), tmp_path / "a"
    )
    loaded = graphc.load(tmp_path / "a")
    assert loaded.stage == "fit" and isinstance(loaded.inner.x, graphc.Tensor) and loaded.inner.x.tolist() == [1, 1]
