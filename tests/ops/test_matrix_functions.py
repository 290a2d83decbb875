"""Eigenvalues, LU, least squares, exponentials, reflections and covariances against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import graphc
from graphc import linalg
from tests.harness import assert_close, check_gradient, check_op, normal, run_compiled, run_eagerly

thorough = pytest.mark.thorough
DTYPES = ["float64", pytest.param("complex64", marks=thorough)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_eig(dtype):
    a = normal(3, 5, 5, dtype=dtype)
    a[2, 0, 0] = np.nan
    for values, vectors in (run_eagerly(linalg.eig, a), run_compiled(linalg.eig, a, unknown=(0, 1, 2))):
        assert_close(a[:2] @ vectors[:2], vectors[:2] * values[:2, None])
        assert_close(np.linalg.norm(vectors[:2], axis=1), np.ones((2, 5)))
        assert_close(values[:2].prod(1), np.linalg.det(a[:2]))
        assert np.isnan(values[2]).all() and np.isnan(vectors[2]).all()


@pytest.mark.parametrize("shape", [(5, 3), pytest.param((3, 5), marks=thorough)])
def test_lu(shape):
    def reference(a):
        return [*map(np.stack, zip(*map(scipy.linalg.lu, a), strict=True))]

    check_op(lambda a: linalg.lu_unpack(*a.lu()), reference, normal(2, *shape), unknown=(0, 1, 2))


def test_lu_solve_and_singular_matrices():
    a, b = normal(2, 4, 4, dtype="complex128"), normal(3, 1, 4, 2, dtype="complex128")
    packed, pivots = linalg.lu(graphc.to_tensor(a))
    for trans, matrix in (("N", a), ("T", a.mT), ("C", a.mT.conj())):
        assert_close(linalg.lu_solve(graphc.to_tensor(b), packed, pivots, trans).numpy(), np.linalg.solve(matrix, b))
    _, pivots, infos = linalg.lu(graphc.to_tensor([[[1.0, 1], [1, 1]], [[0, 1], [1, 0]]]), get_infos=True)
    assert (pivots.tolist(), infos.tolist()) == ([[1, 2], [2, 2]], [2, 0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_exponential_and_reflections(dtype):
    a = normal(3, 4, 4, dtype=dtype) * np.array([0, 1, 9], dtype)[:, None, None]
    tall = normal(5, 3, dtype=dtype)
    (packed, tau), _ = scipy.linalg.qr(tall, mode="raw")
    q = scipy.linalg.qr(tall, mode="economic")[0]

    def function(a, packed, tau):
        return linalg.matrix_exp(a), packed.householder_product(tau), linalg.ormqr(packed, tau, packed, transpose=True)

    def reference(a, packed, tau):
        return scipy.linalg.expm(a.astype(np.result_type(dtype, "float64"))), q, q.conj().T @ packed

    check_op(function, reference, a, packed, tau, unknown=(0,))


@pytest.mark.parametrize("unknown", [(), pytest.param((0, 1), marks=thorough)])
def test_ranks_and_least_squares(unknown):
    def function(a, b):
        return *linalg.lstsq(a, b, driver="gelsd"), linalg.matrix_rank(a @ a.T), a.cond(), linalg.cond(a.T @ a, 1)

    def reference(a, b):
        return *np.linalg.lstsq(a, b), 3, np.linalg.cond(a), np.linalg.cond(a.T @ a, 1)

    check_op(function, reference, normal(6, 3, dtype="float64"), normal(6, 2, dtype="float64"), unknown=unknown)


def test_deficient_ranks():
    a, b = graphc.ones([4, 2]), graphc.to_tensor(normal(4, 1))
    solution, residuals, rank, _ = linalg.lstsq(a, b, driver="gelss")
    assert_close(solution.numpy(), np.full((2, 1), b.numpy().mean() / 2))
    assert (residuals.shape, rank.item()) == ([0], 1)
    assert [part.shape for part in linalg.lstsq(a, b)] == [[2, 1], [0], [], [0]]
    faint = graphc.to_tensor([[2.0, 0], [0, -1e-9]])
    options = [{}, {"atol": 1e-12}, {"rtol": 1e-12, "hermitian": True}, {"tol": graphc.to_tensor([0.0, 3])}]
    assert [linalg.matrix_rank(faint, **given).tolist() for given in options] == [1, 2, 2, [2, 0]]


def test_low_rank():
    x = normal(2, 9, 2) @ normal(2, 2, 7)
    for function, wanted in ((linalg.svd_lowrank, x), (linalg.pca_lowrank, x - x.mean(1, keepdims=True))):
        for u, s, v in [run_eagerly(lambda x, function=function: function(x, 3), x)]:
            assert s.shape == (2, 3)
            assert_close(u * s[:, None] @ v.mT, wanted)


@pytest.mark.parametrize("dtype", DTYPES)
def test_covariances_and_products(dtype):
    def function(x, counts, weights):
        moments = x.cov(False, True, counts, weights), linalg.cov(x[0], ddof=False), linalg.corrcoef(x)
        products = linalg.multi_dot([x[0], x.T, x, x.T]), graphc.baddbmm(x[:1], x[None, :3], x[None, 2:], 2, 3)
        return *moments, *products, x[:3].cholesky_inverse()

    def reference(x, counts, weights):
        moments = np.cov(x, rowvar=False, fweights=counts, aweights=weights), np.cov(x[0], ddof=0), np.corrcoef(x)
        products = x[0] @ x.T @ x @ x.T, 2 * x[:1] + 3 * x[None, :3] @ x[2:]
        return *moments, *products, np.linalg.inv(np.tril(x[:3]) @ np.tril(x[:3]).conj().T)

    check_op(function, reference, normal(5, 3, dtype=dtype), np.array([1, 2, 0, 3, 1]), abs(normal(5)), tolerance=1e-4)


def test_a_chain_is_multiplied_in_the_cheapest_order():
    column = graphc.ones([300_000, 1])
    assert linalg.multi_dot([column, column.T, column, column.T, column[:, 0]])[0].item() == np.float32(9e10)


def test_fused_half_product():
    x, y, bias = normal(3, 4), normal(2, 4), normal(2)
    z = 0.5 * x @ y.T + bias
    for act, wanted in (("identity", z), ("relu", np.maximum(z, 0)), ("gelu", z * scipy.special.ndtr(z))):
        x_, y_, bias_ = map(graphc.to_tensor, (x, y, bias))
        found = linalg.fp8_fp8_half_gemm_fused(x_, y_, False, True, bias_, 0.5, act=act)
        assert found.dtype == graphc.float16
        assert_close(found.numpy(), wanted)


@thorough
@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (lambda a: [a.eigvals(), abs(a.eig()[1])], (3, 3), "float64"),
        (lambda a: [a.lu()[0], a.mT.lu()[0]], (2, 4, 2), "complex128"),
        (lambda a: [linalg.matrix_exp(3 * a), linalg.lu_solve(a * a, *a.lu())], (3, 3), "float64"),
        (lambda a: [a.householder_product(a[0]), *a.lstsq(a * a, driver="gels")[:2]], (4, 2), "float64"),
    ],
)
def test_gradients(function, shape, dtype):
    check_gradient(function, normal(*shape, dtype=dtype))


@thorough
def test_vmap():
    a = normal(2, 3, 3) * np.array([1, 7], "float32")[:, None, None]

    def function(a):
        return linalg.matrix_exp(a), *linalg.lu_unpack(*a.lu()), a.eigvals()

    for mapped, batched in zip(graphc.vmap(function)(graphc.to_tensor(a)), run_eagerly(function, a), strict=True):
        assert_close(mapped.numpy(), batched)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.eig(), "its sides are 2 and 3"),
        (lambda a: a.lu_unpack(graphc.to_tensor([1, 5])), "between 1 and 2, but one is 5"),
        (lambda a: a.lu_unpack(graphc.to_tensor([1])), "need 2 pivots, not 1"),
        (lambda a: a.householder_product(a[0]), "cannot have 3 columns"),
        (lambda a: a.cov(fweights=a[0] / 2), "whole numbers"),
        (lambda a: a.cov(aweights=-a[0]), "one is -1"),
        (lambda a: a.lstsq(a.T), "x has 2 rows but y has 3"),
        (lambda a: a.svd_lowrank(3), "the shorter side, 2, but it is 3"),
        (lambda a: linalg.multi_dot([a, a[0], a]), r"ranks \[2, 1, 2\]"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(graphc.ones([2, 3]))
