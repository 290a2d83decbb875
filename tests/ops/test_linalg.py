import numpy as np
import pytest
from harness import assert_close, build, check_gradient, check_op, normal, run_compiled, run_eagerly

from graphc import linalg, static
from graphc.tracing import core
from graphc.tracing.matrices import adjoint, as_row, hermitian_part

DTYPES = ["float32", "float64", "complex64", "complex128"]
DOUBLES = ["float64", "complex128"]
SINGULAR = np.array([[2.0, 1, 0], [4, 2, 0], [1, 5, 3]])


def regular(*shape, dtype="float64"):
    """Well conditioned, but in need of row swaps."""
    order = shape[-1]
    return (normal(*shape, dtype=dtype) / max(order, 1) ** 0.5 + 3 * np.roll(np.eye(order), 1, 0)).astype(dtype)


def definite(*shape, dtype="float64"):
    a = regular(*shape, dtype=dtype)
    return a @ a.conj().mT


def cofactors(a):
    def minor(i, j):
        return np.linalg.det(np.delete(np.delete(a, i, -2), j, -1))

    indices = range(a.shape[-1])
    return np.stack([np.stack([(-1) ** (i + j) * minor(i, j) for j in indices], -1) for i in indices], -2)


def det_gradient(a):
    return static.gradients(linalg.det(a), a)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(19, 5, 5), (2, 20, 20)])
@pytest.mark.thorough
def test_lu_family(shape, dtype):
    def function(a, b):
        return [linalg.det(a), linalg.slogdet(a), linalg.inv(a), linalg.solve(a, b)]

    def reference(a, b):
        return [np.linalg.det(a), np.stack(np.linalg.slogdet(a)), np.linalg.inv(a), np.linalg.solve(a, b)]

    check_op(function, reference, regular(*shape, dtype=dtype), normal(*shape[:2], 3, dtype=dtype), unknown=[0])


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (1, 1, 1), (2, 4, 4)])
def test_sizes_known_only_at_run_time(shape):
    def results(module):
        return lambda a: [module.det(a), module.inv(a), module.cholesky(a), module.eigh(a)[0], module.svd(a)[1]]

    check_op(results(linalg), results(np.linalg), definite(*shape), unknown=[0, 1, 2])


def test_half_precision_is_factorised_in_float32():
    a = regular(2, 4, 4, dtype="float16")
    results = run_compiled(lambda a: [linalg.det(a), linalg.inv(a), *linalg.qr(a)], a)
    assert {result.dtype.name for result in results} == {"float16"}
    assert_close(results[0], np.linalg.det(a.astype("float64")))


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.thorough
def test_lu_family_gradients(dtype):
    def function(a, b):
        log = core.slice_axis(linalg.slogdet(a), 0, 1, 1)
        return [linalg.det(a), log, linalg.inv(a), linalg.solve(a, b), linalg.matrix_power(a, -2)]

    a, b = regular(2, 3, 3, dtype=dtype), normal(3, 2, dtype=dtype)
    check_gradient(function, a, b, order=2 if dtype == "float64" else 1)


def test_gradients_with_sizes_known_only_at_run_time():
    def function(a):
        symmetric = hermitian_part(a)
        spectral = [linalg.eigvalsh(symmetric), linalg.svdvals(a), linalg.qr(a, "r"), linalg.cholesky(symmetric)]
        return [linalg.det(a), linalg.slogdet(a), linalg.solve(a, a @ a), linalg.matrix_power(a, -2), *spectral]

    check_gradient(function, definite(2, 3, 3), unknown=[0, 1, 2], tolerance=1e-4)


def test_third_derivative_of_det():
    check_gradient(linalg.det, regular(3, 3), order=3)


@pytest.mark.parametrize("dtype", DOUBLES)
def test_det_gradient_is_the_cofactor_matrix_at_singular_matrices(dtype):
    a = np.stack([SINGULAR, regular(3, 3), np.ones((3, 3)), np.zeros((3, 3)), SINGULAR[::-1].T]).astype(dtype)
    a[..., 0] *= 1 + 2j if dtype == "complex128" else -1
    np.testing.assert_allclose(run_compiled(det_gradient, a)[0], cofactors(a).conj(), atol=1e-12)


def test_det_gradient_where_det_is_out_of_range():
    a = np.stack([regular(3, 3) * 1e15, regular(3, 3) * 1e-16]).astype("float32")
    for got, want in zip(run_compiled(det_gradient, a)[0], cofactors(a.astype("float64")), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(("dtype", "big"), [("float32", 1e30), ("float64", 1e200)])
def test_det_does_not_overflow_on_the_way(dtype, big):
    diagonal = np.array([big] * 12 + [-3] + [1 / big] * 12)
    check_op(
        linalg.det, lambda a: [np.array([-3.0, -3.0])], np.stack([np.diag(diagonal[::k]) for k in (1, -1)], dtype=dtype)
    )


def test_det_of_small_integers_is_exact():
    assert run_compiled(linalg.det, np.array([[0.0, 3.0], [7.0, 1.0]]))[0] == -21


def test_slogdet_out_of_range_and_singular():
    a = np.stack([regular(3, 3) * 1e20, regular(3, 3) * -1e-20, SINGULAR, np.zeros((3, 3))]).astype("float32")
    check_op(linalg.slogdet, lambda a: np.stack(np.linalg.slogdet(a.astype("float64"))), a)


def test_solve_reads_vectors_and_broadcasts():
    def function(one, many, vector, vectors, matrices):
        pairs = [(many, vector), (many, vectors), (one, matrices)]
        return [*(linalg.solve(a, b) for a, b in pairs), linalg.solve(many, adjoint(matrices), left=False)]

    def reference(one, many, vector, vectors, matrices):
        inverses = np.linalg.inv(many)
        by_vectors = (inverses @ vectors[..., None])[..., 0]
        return [inverses @ vector, by_vectors, np.linalg.solve(one, matrices), matrices.mT @ inverses]

    sides = [normal(*shape, dtype="float64") for shape in [(3,), (2, 3), (4, 1, 3, 5)]]
    check_op(function, reference, regular(3, 3), regular(2, 3, 3), *sides, unknown=[0])


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.thorough
def test_triangular_solve(dtype):
    options = [(upper, transpose, unit) for upper in (0, 1) for transpose in (0, 1) for unit in (0, 1)]

    def matrix(a, upper, transpose, unit):
        a = np.where(np.eye(4) * unit, 1, np.triu(a) if upper else np.tril(a))
        return a.mT if transpose else a

    def function(a, b):
        return [linalg.triangular_solve(a, b, *option) for option in options]

    a, b = definite(2, 4, 4, dtype=dtype), normal(4, 3, dtype=dtype)
    check_op(function, lambda a, b: [np.linalg.solve(matrix(a, *option), b) for option in options], a, b)
    check_gradient(function, a, b)


@pytest.mark.parametrize("dtype", DTYPES)
def test_cholesky_reads_one_triangle(dtype):
    def function(low, high, b):
        factor = linalg.cholesky(high, upper=True)
        return [linalg.cholesky(low), factor, linalg.cholesky_solve(b, factor, upper=True)]

    a, b = definite(2, 4, 4, dtype=dtype), normal(4, 2, dtype=dtype)
    factor = np.linalg.cholesky(a)
    check_op(function, lambda *_: [factor, factor.conj().mT, np.linalg.solve(a, b)], np.tril(a), np.triu(a), b)


def test_matrix_power():
    def powers(module):
        return lambda a: [module.matrix_power(a, n) for n in (0, 1, 2, 5, 6, -1, -3)]

    check_op(powers(linalg), powers(np.linalg), regular(2, 3, 3), unknown=[0])


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5)])
def test_qr_and_svd(shape, dtype):
    def function(a):
        full = [*linalg.qr(a, "complete"), *linalg.svd(a, True)]
        return [*linalg.qr(a), *linalg.svd(a), *full, linalg.qr(a, "r"), linalg.pinv(a)]

    a = normal(*shape, dtype=dtype)
    for run in (run_eagerly, run_compiled):
        q, r, u, s, vh, full_q, full_r, full_u, full_s, full_vh, only_r, pinv = run(function, a)
        scaled = full_u[..., :3] * full_s[..., None, :]
        for product in (q @ r, full_q @ full_r, u * s[..., None, :] @ vh, scaled @ full_vh[..., :3, :]):
            assert_close(product, a)
        for basis in (q, u, vh.mT, full_q, full_u, full_vh):
            gram = basis.conj().mT @ basis
            assert_close(gram, np.broadcast_to(np.eye(basis.shape[-1]), gram.shape))
        assert_close(r, np.triu(only_r))
        assert_close(s, np.linalg.svd(a)[1])
        assert_close(pinv, np.linalg.pinv(a))


@pytest.mark.parametrize("dtype", DTYPES)
def test_eigh(dtype):
    def function(low, high):
        (w, v), (upper_w, upper_v) = linalg.eigh(low), linalg.eigh(high, "U")
        rebuilt = [v * as_row(w) @ adjoint(v), upper_v * as_row(upper_w) @ adjoint(upper_v)]
        return [w, *rebuilt, linalg.pinv(low, hermitian=True)]

    a = regular(2, 4, 4, dtype=dtype)
    a = a + a.conj().mT + 2 * np.eye(4, dtype=dtype)
    check_op(function, lambda *_: [np.linalg.eigvalsh(a), a, a, np.linalg.inv(a)], np.tril(a), np.triu(a))


@pytest.mark.parametrize(("shape", "dtype"), [((2, 4, 3), "complex128"), ((3, 4), "float64")])
@pytest.mark.thorough
def test_qr_and_svd_gradients(shape, dtype):
    def function(a):  # Nothing here depends on the arbitrary phases of the vectors.
        (u, s, vh), (full_u, _, full_vh) = linalg.svd(a), linalg.svd(a, True)
        polar = u @ vh
        return [*linalg.qr(a), abs(linalg.qr(a, "complete")[0]), s, polar, abs(full_u), abs(full_vh), linalg.pinv(a)]

    check_gradient(function, normal(*shape, dtype=dtype), tolerance=2e-5)


@pytest.mark.parametrize("dtype", DOUBLES)
@pytest.mark.thorough
def test_gradients_of_hermitian_functions(dtype):
    def function(a):
        a = hermitian_part(a)
        values, vectors = linalg.eigh(a)
        return [linalg.cholesky(a), values, abs(vectors), linalg.pinv(a, hermitian=True)]

    check_gradient(function, definite(2, 3, 3, dtype=dtype), order=2, tolerance=2e-5)


def test_gradients_where_values_repeat_or_are_cut_off():
    check_gradient(lambda a: [linalg.pinv(a), linalg.norm(a, "nuc")], np.eye(3))
    check_gradient(lambda a: linalg.pinv(a, 0.3), np.diag([3, 2, 0.2, 0])[:, :3] + 0.1 * normal(4, 3))


def test_nan_stays_in_its_matrix():
    a = definite(2, 3, 3)
    a[0, 1, 0] = np.nan
    for result in run_compiled(lambda a: [*linalg.svd(a), *linalg.eigh(a), linalg.cholesky(a), linalg.det(a)], a):
        assert np.isnan(result[0]).any() and np.isfinite(result[1]).all()


@pytest.mark.parametrize("run", [run_eagerly, run_compiled])
@pytest.mark.parametrize(
    ("function", "a", "message"),
    [
        (linalg.inv, SINGULAR, "inverse: the matrix is singular"),
        (lambda a: linalg.solve(a, a), np.stack([np.eye(3), SINGULAR]), "solve: matrix 1 of the batch is singular"),
        (linalg.cholesky, -np.eye(3), "cholesky: the matrix is not positive definite"),
    ],
)
def test_failed_factorisations_raise(run, function, a, message):
    with pytest.raises(ValueError, match=message):
        run(function, a)


@pytest.mark.parametrize("run", [run_eagerly, build])
@pytest.mark.parametrize(
    ("function", "a", "error", "message"),
    [
        (linalg.det, normal(2, 3), ValueError, "det: the matrix must be square, but its sides are 2 and 3"),
        (linalg.slogdet, normal(3), ValueError, "needs a matrix"),
        (linalg.inv, np.eye(2, dtype="int64"), TypeError, "floating-point or complex"),
        (lambda a: linalg.solve(a @ adjoint(a), adjoint(a)), normal(2, 3), ValueError, "2 rows but .* has 3"),
        (lambda a: linalg.qr(a, "raw"), normal(2, 3), ValueError, "not 'raw'"),
        (lambda a: linalg.eigh(a, "X"), normal(2, 2), ValueError, "not 'X'"),
    ],
)
def test_bad_arguments_are_named(run, function, a, error, message):
    with pytest.raises(error, match=message):
        run(function, a)


def test_a_run_time_shape_must_be_square():
    with pytest.raises(ValueError, match="must be square"):
        run_compiled(linalg.det, normal(2, 3), unknown=[0, 1])
