import io
import os
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.numpy

import graphc
from graphc import ir


def same(a, b):
    a, b = np.asarray(a), np.asarray(b)
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


@pytest.mark.parametrize("dtype", graphc.dtype)
def test_every_dtype_and_layout(dtype, tmp_path):
    matrix = np.arange(6).reshape(2, 3).astype(dtype.numpy)
    arrays = [matrix, matrix.T, matrix[::-1, ::2], matrix[:0], matrix[1, 1, ...]]
    graphc.save(arrays, tmp_path / "new" / "folder" / "a")
    loaded = graphc.load(tmp_path / "new" / "folder" / "a")
    assert all(same(tensor.array, array) for tensor, array in zip(loaded, arrays, strict=True))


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
    with pytest.raises(graphc.FileFormatError, match=r"theirs.*safetensors=True"):
        graphc.load(tmp_path / "theirs")


@pytest.mark.parametrize(
    ("item", "message"),
    [(graphc.nn.ReLU(), "state_dict"), ({"a": [len]}, "at 'a/0'"), (np.array([None]), "dtype object")],
)
def test_a_refused_save_keeps_the_old_file(item, message, tmp_path):
    graphc.save(1, tmp_path / "f")
    with pytest.raises(TypeError, match=message):
        graphc.save(item, tmp_path / "f")
    assert (graphc.load(tmp_path / "f"), os.listdir(tmp_path)) == (1, ["f"])


def test_saving_keeps_links_and_permissions(tmp_path):
    graphc.save(1, tmp_path / "real")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    graphc.save(2, tmp_path / "link")
    assert (graphc.load(tmp_path / "real"), (tmp_path / "real").stat().st_mode & 0o777) == (2, 0o600)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:20], "truncated"),
        (lambda data: data[:-1] + b"\1", "checksum"),
        (lambda data: b"PK\3\4" + data, "not a file that graphc can read"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "version 2.*newer"),
        (lambda data: pickle.dumps(np.ones(9))[:-9], "truncated"),
    ],
)
def test_bad_files_are_named_with_their_cause(damage, cause, tmp_path):
    path = tmp_path / "bad.pdparams"
    graphc.save(np.ones(3), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(graphc.FileFormatError, match=f"bad.pdparams: .*{cause}"):
        graphc.load(path)


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        graphc.load(tmp_path / "absent")
    with pytest.raises(NotImplementedError, match="use_binary_format"):
        graphc.save(1, tmp_path / "f", use_binary_format=True)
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
        "halves": np.array([0x3F80], np.uint16),
        "empty": np.zeros((0, 2), bool),
        "nested": OrderedDict(w=Reduced(tuple, ("w_0", np.ones(2))), v=Reduced(eval, "data", {"data": np.ones(1)})),
        "LR_Scheduler": {"last_epoch": 3, "last_lr": np.float64(0.5)},
        "StructuredToParameterName@@": {"weight": "linear_0.w_0"},
    }
    loaded = graphc.load(io.BytesIO(pickle.dumps(state, protocol)))
    assert list(loaded) == list(state)[:-1]
    assert loaded["weight"].name == "linear_0.w_0" and same(loaded["weight"].array, weight.astype("float32"))
    assert same(loaded["halves"], np.ones(1, graphc.bfloat16.numpy)) and same(loaded["empty"], state["empty"])
    assert (loaded["nested"]["w"].name, loaded["nested"]["v"].tolist()) == ("w_0", [1.0])
    assert loaded["LR_Scheduler"] == state["LR_Scheduler"]


def test_pickles_run_nothing(tmp_path):
    made, cycle = tmp_path / "made", []
    cycle.append(cycle)
    calls = [Reduced(os.mkdir, str(made)), Reduced(eval, f"__import__('os').mkdir({str(made)!r})", {})]
    for item in [*calls, np.array([{}]), np.dtype("f4"), cycle]:
        with pytest.raises(graphc.FileFormatError):
            graphc.load(io.BytesIO(pickle.dumps(item)))
    assert not made.exists()
