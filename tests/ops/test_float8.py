"""The 8-bit floats, which are stored, moved and cast."""

import ml_dtypes
import numpy as np
import pytest
from harness import build, check_op, run_compiled

import graphc
from graphc import ir

pytestmark = pytest.mark.parametrize("dtype", [graphc.float8_e4m3fn, graphc.float8_e5m2], ids=str)


def all_of(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype.numpy)


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_casts_round_to_even_and_saturate(dtype, unknown):
    exact, largest = np.unique(all_of(dtype).astype("float32")), float(ml_dtypes.finfo(dtype.numpy).max)
    ties = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate([exact, ties, *(np.nextafter(ties, end) for end in (-np.inf, np.inf)), [-0.0, 1e9, -np.inf]])
    x = x.astype("float32")
    check_op(
        lambda x: x.astype(dtype).astype("float32"),
        lambda x: x.clip(-largest, largest).astype(dtype.numpy).astype("float32"),
        x,
        unknown=unknown,
        tolerance=0,
    )


def test_they_are_fed_moved_and_fetched(dtype):
    x = all_of(dtype).reshape(16, 16)
    (got,) = run_compiled(lambda x: graphc.concat([x.T, x[::2]]), x)
    assert got.dtype == x.dtype and got.tobytes() == np.concatenate([x.T, x[::2]]).tobytes()
    assert graphc.to_tensor(x).numpy().tobytes() == graphc.to_tensor(x).view("int8").numpy().tobytes() == x.tobytes()


def test_they_are_made_and_described(dtype):
    assert graphc.to_tensor([1.0, 1e9], dtype).astype("float32").tolist() == [1, graphc.finfo(dtype).max]
    assert graphc.full([2], 3, dtype).astype("int64").tolist() == [3, 3]
    assert f"dtype={dtype.label}" in repr(graphc.zeros([2], dtype.label))


@pytest.mark.parametrize(
    "op",
    [lambda x: x + x, graphc.sum, graphc.max, graphc.sort, graphc.floor, graphc.round, graphc.cumsum, lambda x: x @ x],
)
def test_no_arithmetic_takes_them(dtype, op):
    with pytest.raises(graphc.DTypeError, match=dtype.label):
        op(graphc.to_tensor(all_of(dtype)))


def test_files_keep_them(dtype, tmp_path):
    graphc.save({"x": graphc.to_tensor(all_of(dtype))}, tmp_path / "x.pdparams")
    loaded = graphc.load(tmp_path / "x.pdparams")["x"]
    assert loaded.dtype is dtype and loaded.numpy().tobytes() == all_of(dtype).tobytes()
    program, _, _ = build(lambda x: graphc.concat([x, graphc.to_tensor(all_of(dtype)[60:130:3])]), all_of(dtype))
    assert str(ir.parse(str(program))) == str(program)
