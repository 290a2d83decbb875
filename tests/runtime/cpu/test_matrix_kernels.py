"""The compiled matrix primitives against the interpreter, across the sizes at which the kernels change."""

import numpy as np
import pytest
from harness import assert_close, normal, run_compiled, run_eagerly

from graphc.graph import primitives as prim
from graphc.tracing import core
from graphc.tracing.bind import bind
from graphc.tracing.matrices import identity_like, transposed


def check(function, *arrays, unknown=()):
    for got, want in zip(run_compiled(function, *arrays, unknown=unknown), run_eagerly(function, *arrays), strict=True):
        assert_close(got, want, 2e-3 if got.real.itemsize == 4 else 1e-9)


def orthogonal(*shape, dtype):
    return np.linalg.qr(normal(*shape, dtype=dtype))[0]


@pytest.mark.parametrize(
    ("batch", "order", "columns", "dtype"),
    [
        ((), 1, 1, "float32"),
        ((3, 3), 2, 0, "float64"),
        ((1001,), 3, 1, "float32"),
        ((19,), 5, 2, "float32"),
        ((2, 5), 7, 3, "float64"),
        ((9,), 16, 16, "float32"),
        ((2, 3), 17, 0, "float32"),
        ((), 150, 150, "float64"),
        ((70,), 4, 2, "complex64"),
    ],
)
def test_solve(batch, order, columns, dtype):
    def function(a, b):
        return [*bind(prim.solve, a, b), *bind(prim.solve, transposed(a), identity_like(a))]

    a, b = orthogonal(*batch, order, order, dtype=dtype), normal(*batch, order, columns, dtype=dtype)
    check(function, a, b, unknown=range(len(batch)))


@pytest.mark.parametrize("order", [4, 9, 20])
def test_a_singular_system_has_a_zero_pivot_and_spares_its_neighbours(order):
    a, b = orthogonal(3, order, order, dtype="float64"), normal(3, order, 1, dtype="float64")
    a[1, :, 1] = 0
    solution, pivots = run_compiled(lambda a, b: bind(prim.solve, a, b), a, b)
    assert np.isfinite(pivots).all() and pivots[1].prod() == 0 and not np.isfinite(solution[1]).all()
    assert_close(a[::2] @ solution[::2], b[::2])


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_triangular_and_hermitian_kernels(dtype, capfd):
    def function(a):
        values, vectors = bind(prim.heevd, a)
        return [*bind(prim.potrf, a), values, abs(vectors)]

    root = normal(3, 6, 6, dtype=dtype)
    a = root @ root.conj().mT + np.eye(6, dtype=dtype)
    check(lambda a, b: bind(prim.solve_lower, core.flip(a, [1, 2]), b), a, root, unknown=[0, 1, 2])
    a[0, 0, 3], a[1] = np.nan, -a[1]  # Never read, and not positive definite.
    check(function, a, unknown=[0, 1, 2])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.thorough
def test_qr_and_svd_kernels(full, dtype, capfd):
    def function(a):
        return [abs(factor) for kind in (prim.geqrf, prim.gesdd) for factor in bind(kind, a, full=full)]

    for shape in [(2, 4, 3), (2, 3, 4), (1, 3, 0), (1, 0, 3), (2, 101, 100)]:
        a = normal(*shape, dtype=dtype)
        a[1:, :1, :1] = np.inf
        check(function, a, unknown=[0, 1, 2])
    assert capfd.readouterr() == ("", "")
