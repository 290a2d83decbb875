"""Products by `pmaddubsw` are exact whatever the operands, and usual ones do without widening."""

import numpy as np
import pytest
from harness import build
from targets import AARCH64, AVX2, AVX512, RUNNABLE, VNNI, lowered_for
from tuned import run_tuned

import graphc
from graphc.nn.functional.conv import _conv
from graphc.runtime import jit
from graphc.runtime.cpu.byte_products import _ByteProducts

# Settings that send a batch down each way, if its operands allow that at all.
WAYS = {
    "usual": {},
    "split": {"most_split": 100, "fewest_byte_rows": 1},
    "small weights": {"most_split": 0, "weight_check": 0, "fewest_byte_rows": 1},
    "widened": {"most_split": 0, "weight_check": 1000, "fewest_byte_rows": 1},
    "ordinary tiles": {"fewest_byte_rows": 1000},
}
without_vnni = pytest.mark.parametrize("cpu", [name for name in RUNNABLE if name in ("x86-64-v3", "x86-64-v4")])


def product(x, y):
    return graphc.matmul(x.astype("int32"), y.astype("int32"))


def check(x, weights, **settings):
    (got,) = run_tuned(product, x, weights, **settings)
    np.testing.assert_array_equal(got, x.astype("int64") @ weights)


def worst_rows(weights, dtype):
    """For each column, the rows that make its sums largest and smallest."""
    limits = np.iinfo(dtype)
    return np.concatenate([np.where(sign * weights.T > 0, limits.max, limits.min) for sign in (1, -1)]).astype(dtype)


def trained(*shape, spread=20):
    return np.random.default_rng(shape).normal(0, spread, shape).round().clip(-128, 127).astype("int8")


def rectified(*shape, mean):
    random = np.random.default_rng(shape)
    return (random.exponential(2 * mean, shape) * random.integers(0, 2, shape)).clip(0, 255).astype("uint8")


def without(monkeypatch, method):
    monkeypatch.setattr(_ByteProducts, method, lambda *arguments: None)


@without_vnni
@pytest.mark.parametrize(("way", "dtype"), [*((way, "uint8") for way in WAYS), ("usual", "int8")])
def test_weights_at_the_edge_of_sixteen_bits(cpu, way, dtype):
    edges = [-128, -127, -65, -64, -63, -32, -31, 0, 31, 32, 63, 64, 65, 127]
    same = [np.full((61, 64), edge) for edge in edges]
    mixed = np.random.default_rng(0).choice(edges, (61, 64))
    weights = np.concatenate([*same, mixed, trained(61, 64, spread=30)], 1).astype("int8")
    check(worst_rows(np.unique(np.sign(weights), axis=1), dtype)[1:], weights, cpu=cpu, **WAYS[way])


@without_vnni
@pytest.mark.parametrize("share", [0.1, 0.5, 1])
def test_rows_at_the_edge_of_sixteen_bits(cpu, share):
    """The bytes of a whole or a half sum add up to about 256, in so many of the rows."""
    random, x = np.random.default_rng(0), np.zeros((131, 10, 4, 2, 2), "int64")
    for row, batch in zip(*np.nonzero(random.random(x.shape[:2]) < share), strict=True):
        for steps in np.split(x[row, batch, :, random.integers(2)], 1 + batch % 2):
            total = 250 + batch if row % 3 else 250 + 80 * (batch > 5)
            steps[...] = random.multinomial(total, random.dirichlet([0.5] * steps.size)).reshape(steps.shape)
    weights = np.tile(np.array([-128, 127], "int8"), (160, 8))
    check(x.clip(0, 255).reshape(131, 160).astype("uint8"), weights, cpu=cpu, task_work=1 << 30)


@without_vnni
@pytest.mark.parametrize(("depth", "columns"), [(1, 8), (34, 24), (131, 21), (1501, 40)])
def test_any_depth_and_width_with_batches_of_every_kind(cpu, depth, columns):
    sizes = np.random.default_rng(depth).choice([0.05, 0.3, 0.6, 10], (2, -(-depth // 16))).repeat(16, 1)[:, :depth]
    x = (rectified(77, depth, mean=60) * sizes[0]).clip(0, 255).astype("uint8")
    weights = (trained(depth, columns, spread=45) * sizes[1, :, None]).clip(-128, 127).astype("int8")
    check(x, weights, cpu=cpu, unknown=[0], weight_check=0, task_work=1 << 30)


@without_vnni
@pytest.mark.parametrize("way", ["usual", "small weights"])
def test_large_weights_in_a_later_panel_or_batch(cpu, way):
    weights = trained(200, 160, spread=8)
    weights[130:134, 70], weights[:2, 159] = 127, -128
    check(worst_rows(weights, "uint8"), weights, cpu=cpu, task_work=1 << 30, **WAYS[way])


@without_vnni
@pytest.mark.parametrize("rows", [1, 3, 4, 5, 64, 65])
def test_any_number_of_rows(cpu, rows):
    check(rectified(rows, 96, mean=25), trained(96, 32, spread=90), cpu=cpu, unknown=[0])


@without_vnni
def test_activations_after_a_relu_need_no_small_weights(cpu, monkeypatch):
    without(monkeypatch, "_heavy")
    check(rectified(120, 384, mean=22), trained(384, 64, spread=200), cpu=cpu, task_work=1 << 30)


@without_vnni
def test_trained_weights_need_no_small_activations(cpu, monkeypatch):
    without(monkeypatch, "_wide_tiles")
    weights = trained(384, 64, spread=15)
    check(worst_rows(weights, "uint8")[:120], weights, cpu=cpu, task_work=1 << 30)


@without_vnni
@pytest.mark.parametrize(("channels", "way"), [(3, "split"), (3, "small weights"), (22, "usual")])
def test_the_windows_of_a_convolution(cpu, channels, way):
    x, weight = trained(2, channels, 8, 10, spread=100), trained(16, channels, 3, 3, spread=40)
    geometry = {"before": (0, 0), "strides": (1, 1), "dilations": (1, 1), "channel_last": False, "size": (6, 8)}

    def convolved(x, weight):
        return _conv(x.astype("int32"), weight.astype("int32"), groups=1, **geometry)

    (got,) = run_tuned(convolved, x, weight, cpu=cpu, **WAYS[way])
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)).astype("int64")
    np.testing.assert_array_equal(got, np.einsum("nchwij,ocij->nohw", windows, weight))


@pytest.mark.parametrize(("target", "has_it"), [(AVX2, True), (AVX512, True), (VNNI, False), (AARCH64, False)])
def test_only_processors_without_a_better_instruction_get_it(target, has_it):
    program, _, outputs = build(product, np.zeros((48, 64), "uint8"), trained(64, 64))
    assert ("vpmaddubsw" in jit.assembly(lowered_for(target, program, [outputs[0].value]).llvm, target)) == has_it
