"""Products by `pmaddubsw` are exact whatever the weights, and trained ones take that path."""

import numpy as np
import pytest
from harness import build
from targets import AARCH64, AVX2, AVX512, RUNNABLE, VNNI, lowered_for
from tuned import run_tuned

import graphc
from graphc.nn.functional.conv import _conv
from graphc.runtime import jit
from graphc.runtime.cpu import microkernel

ALWAYS = {"byte_speed": 1000, "byte_set_up": 0, "shortest_byte_run": 1}
without_vnni = pytest.mark.parametrize("cpu", [name for name in RUNNABLE if name in ("x86-64-v3", "x86-64-v4")])


def product(x, y):
    return graphc.matmul(x.astype("int32"), y.astype("int32"))


def worst_rows(weights, dtype):
    """For each column, the rows that make its sums largest and smallest. A multiple of every tile's height."""
    limits = np.iinfo(dtype)
    rows = np.concatenate([np.where(sign * weights.T > 0, limits.max, limits.min) for sign in (1, -1)])
    return np.resize(rows, (-(-len(rows) // 24) * 24, len(weights))).astype(dtype)


def trained(*shape, spread=20):
    return np.random.default_rng(shape).normal(0, spread, shape).round().clip(-128, 127).astype("int8")


@pytest.fixture
def no_ordinary_tiles(monkeypatch):
    monkeypatch.setattr(microkernel, "_tiles", lambda *arguments: None)


@without_vnni
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_sums_at_the_edge_of_sixteen_bits(cpu, dtype, no_ordinary_tiles):
    edges = [-128, -127, -86, -85, -65, -64, -43, -42, 0, 42, 43, 63, 64, 65, 85, 86, 127]
    same = [np.full((61, 16), edge) for edge in edges]
    mixed = np.random.default_rng(0).choice(edges, (61, 48))
    weights = np.concatenate([*same, mixed, trained(61, 64, spread=45)], 1).astype("int8")
    x = worst_rows(weights, dtype)
    (got,) = run_tuned(product, x, weights, cpu=cpu, **ALWAYS)
    np.testing.assert_array_equal(got, x.astype("int64") @ weights)


@without_vnni
@pytest.mark.parametrize(("depth", "columns"), [(1, 8), (34, 24), (131, 21), (1501, 40)])
def test_any_depth_and_width(cpu, depth, columns, no_ordinary_tiles):
    x = worst_rows(weights := trained(depth, columns, spread=35), "uint8")
    (got,) = run_tuned(product, x, weights, cpu=cpu, unknown=[0], **ALWAYS)
    np.testing.assert_array_equal(got, x.astype("int64") @ weights)


@without_vnni
def test_trained_weights_take_this_path(cpu, no_ordinary_tiles):
    x = worst_rows(weights := trained(384, 64, spread=15), "uint8")[:120]
    (got,) = run_tuned(product, x, weights, cpu=cpu, task_work=1 << 30)
    np.testing.assert_array_equal(got, x.astype("int64") @ weights)


@without_vnni
def test_large_weights_in_a_later_panel_and_odd_rows_go_to_ordinary_tiles(cpu):
    weights = np.concatenate([trained(700, 64), trained(700, 32, spread=200), trained(700, 64)], 1)
    x = worst_rows(weights, "int8")[:-4]
    (got,) = run_tuned(product, x, weights, cpu=cpu, task_work=1 << 30)
    np.testing.assert_array_equal(got, x.astype("int64") @ weights)


@without_vnni
@pytest.mark.parametrize("channels", [3, 22])
def test_the_windows_of_a_convolution(cpu, channels, no_ordinary_tiles):
    x, weight = trained(2, channels, 8, 10, spread=100), trained(16, channels, 3, 3, spread=40)
    geometry = {"before": (0, 0), "strides": (1, 1), "dilations": (1, 1), "channel_last": False, "size": (6, 8)}

    def convolved(x, weight):
        return _conv(x.astype("int32"), weight.astype("int32"), groups=1, **geometry)

    (got,) = run_tuned(convolved, x, weight, cpu=cpu, **ALWAYS)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)).astype("int64")
    np.testing.assert_array_equal(got, np.einsum("nchwij,ocij->nohw", windows, weight))


@pytest.mark.parametrize(("target", "has_it"), [(AVX2, True), (AVX512, True), (VNNI, False), (AARCH64, False)])
def test_only_processors_without_a_better_instruction_get_it(target, has_it):
    program, _, outputs = build(product, np.zeros((48, 64), "uint8"), trained(64, 64))
    assert ("vpmaddubsw" in jit.assembly(lowered_for(target, program, [outputs[0].value]).llvm, target)) == has_it
