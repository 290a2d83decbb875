"""Each primitive against NumPy, and its derivative against central differences."""

import numpy as np
import pytest
import scipy.special
from harness import check_gradient, check_op, normal

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.tracing import control_flow, core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import apply, rebind
from graphc.tracing.reference import REFERENCE


def wide(*shape, seed=0):
    return normal(*shape, dtype="float64", seed=seed)


UNARY = {
    prim.neg: np.negative,
    prim.abs_: np.abs,
    prim.sqrt: np.sqrt,
    prim.exp: np.exp,
    prim.expm1: np.expm1,
    prim.log: np.log,
    prim.log1p: np.log1p,
    prim.sin: np.sin,
    prim.cos: np.cos,
    prim.tanh: np.tanh,
    prim.erf: scipy.special.erf,
    prim.floor: np.floor,
    prim.round_: np.rint,
}
BINARY = {
    prim.add: np.add,
    prim.sub: np.subtract,
    prim.mul: np.multiply,
    prim.div: np.divide,
    prim.mod: np.mod,
    prim.pow_: np.power,
    prim.atan2: np.arctan2,
    prim.max_: np.maximum,
    prim.min_: np.minimum,
}


@pytest.mark.parametrize("kind", UNARY, ids=str)
def test_unary(kind):
    check_op(lambda x: apply(kind, x), UNARY[kind], normal(3, 37) * 2)
    check_gradient(lambda x: apply(kind, x), np.abs(wide(3, 5)) + 0.1, order=2)


@pytest.mark.parametrize("kind", BINARY, ids=str)
def test_binary(kind):
    check_op(lambda x, y: apply(kind, x, y), BINARY[kind], normal(3, 1, 37), normal(2, 37), unknown=[0])
    check_gradient(lambda x, y: apply(kind, x, y), np.abs(wide(3, 1)) + 0.1, wide(4), order=2)


IDS = np.array([2, 0, 2, 1, 2])
STRUCTURAL = {
    "transpose": (lambda x: core.transpose(x, [2, 0, 1]), lambda x: x.transpose(2, 0, 1)),
    "merge": (
        lambda x: core.reshape(core.transpose(x, [1, 0, 2]), [x.count]),
        lambda x: x.transpose(1, 0, 2).ravel(),
    ),
    "flip": (lambda x: core.flip(x, [0, 2]), lambda x: x[::-1, :, ::-1]),
    "slice": (lambda x: core.slice_axis(x, 2, 1, 3, 2), lambda x: x[:, :, 1:7:2]),
    "pad": (
        lambda x: core.pad_axis(x, 1, 1, 7, fill=2),
        lambda x: np.pad(x, [(0, 0), (1, 2), (0, 0)], constant_values=2),
    ),
    "window": (
        lambda x: core.window(x, 2, 3, 2),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 3, 2)[:, :, ::2],
    ),
    "concat": (lambda x: core.concat([x, x * x], 1), lambda x: np.concatenate([x, x * x], 1)),
    "gather": (lambda x: core.gather(x, core.constant(IDS)), lambda x: x[IDS]),
    "sum": (lambda x: core.reduce(x, "add", [0, 2]), lambda x: x.sum((0, 2))),
    "prod": (lambda x: core.reduce(x, "mul", [0, 2]), lambda x: x.prod((0, 2))),
    "max": (lambda x: core.reduce(x, "max", [1]), lambda x: x.max(1)),
    "cumsum": (lambda x: core.cumulate(x, "add", 1), lambda x: x.cumsum(1)),
    "cumprod": (lambda x: core.cumulate(x, "mul", 2), lambda x: x.cumprod(2)),
    "contract": (lambda x: core.contract(x, core.transpose(x, [0, 2, 1]), 1, 1), lambda x: x @ x.swapaxes(1, 2)),
    "select": (lambda x: select(x > 0, maximum(x, 0.5), minimum(x, -0.5)), lambda x: np.sign(x) * np.abs(x).clip(0.5)),
}


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize("name", STRUCTURAL)
def test_structural(name, unknown):
    function, reference = STRUCTURAL[name]
    check_op(function, reference, normal(3, 4, 9), unknown=unknown)
    check_gradient(lambda x: apply(prim.sin, function(x)), wide(3, 4, 9), order=2, unknown=unknown)


@pytest.mark.parametrize("mode", ["set", "add", "mul", "max", "min"])
def test_scatter(mode):
    def function(x, updates):
        return core.scatter(x, updates, core.constant(IDS), mode=mode)

    def reference(x, updates):
        x = x.copy()
        combine = {"set": lambda a, b: b, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        for row, update in zip(IDS, updates, strict=True):
            x[row] = combine[mode](x[row], update)
        return x

    check_op(function, reference, normal(4, 11), normal(5, 11))
    check_gradient(function, wide(4, 3), wide(5, 3))


def test_loop_with_a_branch_differentiates_twice():
    def function(x, w):
        def step(carries):
            i, h = carries
            return [i + 1, *control_flow.cond(i % 2 == 0, lambda: [apply(prim.tanh, h * w)], lambda: [h * h + x])]

        return control_flow.while_loop(lambda carries: carries[0] < 4, step, [core.full((), 0, DType.int64), x])[1]

    def reference(x, w):
        return np.tanh((np.tanh(x * w) ** 2 + x) * w) ** 2 + x

    check_op(function, reference, normal(5), normal(5, seed=1), unknown=[0])
    check_gradient(function, wide(5), wide(5, seed=1), order=2, unknown=[0])


def test_loop_carries_what_its_body_assigns_and_may_grow():
    def function(x):
        total = x * 0

        def step(carries):
            rebind(total, total + x)
            return [carries[0] + 1, core.concat([carries[1], total], 0)]

        _, grown = control_flow.while_loop(lambda c: c[0] < 3, step, [core.full((), 0, DType.int64), x])
        return grown, total

    check_op(function, lambda x: (np.concatenate([x, x, 2 * x, 3 * x]), 3 * x), normal(4))


@pytest.mark.parametrize("unknown", [(), (0,)])
def test_a_crowded_scatter_keeps_its_digits(unknown):
    def function(updates, ids):
        return core.scatter(core.full([3], 0, DType.float32), updates, ids, mode="add")

    arrays = np.full(1_000_000, 0.1, "float32"), np.ones(1_000_000, "int64")
    check_op(function, lambda updates, ids: [np.array([0, 1e5, 0])], *arrays, unknown=unknown)


def test_a_long_float64_sum_down_columns_is_blocked():
    column = np.full((70001, 2), 0.1)
    check_op(lambda x: core.reduce(x, "add", [0]), lambda x: [np.full(2, 7000.1)], column, tolerance=1e-13)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_large_select_keeps_every_bit(dtype):
    x, y = normal(3, 1, 128, dtype=dtype), normal(3, 64, 128, dtype=dtype, seed=1)
    x[0, 0, :3], y[0, :, 1:4] = [np.nan, -0.0, np.inf], [-np.inf, np.nan, -0.0]
    mask = normal(3, 64, 128, seed=2) > 0
    for sides in (x, y), (y, x), (y[:, ::-1], np.array(-0.0, dtype)):
        assert REFERENCE[prim.select](mask, *sides).tobytes() == np.where(mask, *sides).tobytes()


@pytest.mark.parametrize("mode, function", [("add", np.sum), ("max", np.max)])
def test_a_reduction_around_the_innermost_axis(mode, function):
    x = normal(4, 20, 30, 8).transpose(0, 3, 1, 2)
    for axes in (0, 2, 3), (2, 3), (0, 1, 2):
        np.testing.assert_allclose(
            REFERENCE[prim.reduce](x, mode=mode, axes=axes), function(np.float64(x), axes), 1e-12
        )


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("depth", [(3, 2), (40, 30), (1100, 2)])
def test_a_product_is_the_same_in_any_order_of_memory(depth, columns):
    x, y = normal(9, 4, 2, *depth), normal(9, *depth, columns, seed=1)
    want, rng = np.einsum("bmnij,bijc->bmnc", np.float64(x), y), np.random.default_rng(0)
    for _ in range(12):
        orders = [rng.permutation(side.ndim) for side in (x, y)]
        sides = [
            z.transpose(order).copy().transpose(np.argsort(order)) for z, order in zip((x, y), orders, strict=True)
        ]
        np.testing.assert_allclose(REFERENCE[prim.contract](*sides, batch=1, depth=2), want, atol=3e-4)
