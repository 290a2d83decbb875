import numpy as np
import pytest
from harness import assert_close, build, check_gradient, check_op, normal, run_compiled, run_eagerly

import graphc
from graphc import fluid, linalg, static

INF = np.inf
ORDERS = [2, 1, 3, 4, 5, 7, 2.5, 0.5, -0.5, -1, -3, 0, INF, -INF]
MATRIX_ORDERS = ["fro", "nuc", 1, -1, 2, -2, INF, -INF]


def norms(module, orders, **keywords):
    return lambda x: [module.norm(x, p, **keywords) for p in orders]


def gradients(orders):
    return lambda x: [static.gradients(linalg.norm(x, p, axis=1), x)[0] for p in orders]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_vector_norms(dtype):
    def reference(x):
        return norms(np.linalg, ORDERS, axis=1)(x.astype("complex128"))

    check_op(norms(linalg, ORDERS, axis=1), reference, normal(3, 19, 4, dtype=dtype), unknown=[0])


def test_axes_and_keepdim():
    def function(x):
        return [linalg.norm(x), x.norm(3, keepdim=True), linalg.vector_norm(x, 1, [2, 0]), linalg.norm(x, 1, [0, 1, 2])]

    def reference(x):
        cubes = (abs(x) ** 3).sum(keepdims=True)
        return [np.linalg.norm(x), np.cbrt(cubes), abs(x).sum((0, 2)), abs(x).sum()]

    check_op(function, reference, normal(2, 3, 4), unknown=[0, 1])


@pytest.mark.parametrize(("axis", "keepdim"), [((1, 2), False), ((2, 0), True)])
def test_matrix_norms(axis, keepdim):
    function = norms(linalg, MATRIX_ORDERS, axis=axis, keepdim=keepdim)
    x = normal(3, 4, 5, dtype="float64")
    check_op(function, norms(np.linalg, MATRIX_ORDERS, axis=axis, keepdims=keepdim), x, unknown=[0])
    check_gradient(function, x)


@pytest.mark.parametrize(("dtype", "order"), [("float64", 2), ("complex128", 1)])
def test_gradients(dtype, order):
    check_gradient(norms(linalg, ORDERS, axis=0), normal(4, 3, dtype=dtype), order=order, unknown=[0], tolerance=2e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_that_are_out_of_range(dtype):
    orders, row, info = [2, 3, 5, 7, 300, -4], np.array([[3.0, -4.0, 1.0]]), np.finfo(dtype)
    scales = 2.0 ** np.array([[info.maxexp - 3], [info.maxexp // 2], [0], [info.minexp], [info.minexp - 5]])
    x = (scales * row).astype(dtype)
    expected = [np.linalg.norm(row, p, axis=1) for p in orders]
    for run in (run_eagerly, run_compiled):
        for got, want in zip(run(norms(linalg, orders, axis=1), x), expected, strict=True):
            assert_close((got / scales[:, 0]).astype(dtype), np.repeat(want, len(x)))
    for p, got, norm in zip(orders, run_compiled(gradients(orders), x), expected, strict=True):
        assert_close(got, np.broadcast_to(np.sign(row) * (abs(row) / norm) ** (p - 1), x.shape), 1e-3)


def test_special_values():
    x = np.array([[0, 0], [INF, 1], [np.nan, INF], [0, 2], [INF, -INF]], "float32")
    check_op(norms(linalg, ORDERS, axis=1), norms(np.linalg, ORDERS, axis=1), x)


def test_the_gradient_at_zero_is_zero():
    for gradient in run_compiled(gradients(ORDERS), np.array([[0, 0, 0], [0, 3, -4]], "float32")):
        assert np.isfinite(gradient).all() and not gradient[0].any() and not gradient[1, 0]


def test_no_elements_and_no_axes():
    check_op(norms(linalg, ORDERS, axis=0), lambda x: [np.zeros(3)] * len(ORDERS), normal(0, 3), unknown=[0])
    check_op(norms(linalg, [2, 0, -INF]), lambda x: [2.0, 1.0, 2.0], np.float32(-2))


def test_dist_and_dtype():
    check_op(lambda x, y: graphc.dist(x, y, 1), lambda x, y: abs(x - y).sum(), normal(2, 3), normal(3))
    check_op(lambda x: linalg.norm(x, dtype="float64"), lambda x: 5.0, np.array([3, 4]))


@pytest.mark.parametrize("run", [run_eagerly, build])
@pytest.mark.parametrize(
    ("keywords", "dtype", "error", "message"),
    [
        ({"p": "max"}, "float32", ValueError, "norm: .*'max'"),
        ({"p": [1]}, "float32", ValueError, r"a number, not \[1\]"),
        ({"p": 3, "axis": [0, 1]}, "float32", ValueError, "matrix norm must be"),
        ({"p": "fro", "axis": [0, 1, 2]}, "float32", ValueError, "needs two axes"),
        ({"axis": 3}, "float32", ValueError, "axis 3 is out of range"),
        ({"axis": [0, -3]}, "float32", ValueError, "twice"),
        ({}, "int64", TypeError, "floating-point or complex"),
    ],
)
def test_bad_arguments_are_named(run, keywords, dtype, error, message):
    with pytest.raises(error, match=message):
        run(lambda x: graphc.norm(x, **keywords), np.ones((2, 3, 4), dtype))


def test_the_old_meanings_hold_only_inside_the_fluid_guard():
    with fluid.program_guard(fluid.Program()):
        x = fluid.data("x", [2, 3, 4])
        assert [graphc.norm(x).shape, graphc.norm(input=x, p=1).shape, linalg.norm(x).shape] == [[2], [2, 3], []]
        with pytest.raises(ValueError, match=r"norm: takes one axis or two"):
            graphc.norm(x, 2, [0, 1, 2])
        with pytest.raises(TypeError, match="out must be a float32"):
            graphc.norm(x, out=fluid.data("out", [1], "int64"))
    assert graphc.in_dynamic_mode()
    assert run_eagerly(graphc.norm, normal(2, 3, 4))[0].shape == ()
