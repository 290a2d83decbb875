import numpy as np
import pytest
import scipy.special
from harness import check_gradient, check_op, normal, run_compiled, run_eagerly

import graphc

REDUCTIONS = {
    **{name: getattr(np, name) for name in ("sum", "mean", "prod", "max", "min")},
    **{name: getattr(np, name) for name in ("amax", "amin", "all", "any", "count_nonzero")},
    "std": lambda x, **options: np.std(x, ddof=1, **options),
    "var": lambda x, **options: np.var(x, ddof=1, **options),
    "logsumexp": scipy.special.logsumexp,
}


@pytest.mark.parametrize(("axis", "keepdim"), [(None, False), (-1, True), ((2, 0), False)])
def test_reductions(axis, keepdim):
    def function(x):
        return [getattr(x, name)(axis=axis, keepdim=keepdim) for name in REDUCTIONS]

    x = normal(3, 2, 4, dtype="float64")
    check_op(function, lambda x: [f(x, axis=axis, keepdims=keepdim) for f in REDUCTIONS.values()], x, unknown=[0])
    check_gradient(function, x, unknown=[0], order=2 if axis == -1 else 1)


def test_scans():
    def function(x):
        return [x.cumsum(), x.cumsum(0), x.cumprod(-1), x.cumprod()]

    x = normal(3, 2, dtype="float64")
    x[1, 0] = 0
    check_op(function, lambda x: [x.cumsum(), x.cumsum(0), x.cumprod(-1), x.cumprod()], x, unknown=[0])
    check_gradient(function, x)


def test_complex_reductions():
    def function(z):
        return [z.sum(0), z.mean(), z.prod(1), z.var(unbiased=False), z.std(0)]

    z = normal(3, 2, dtype="complex128")
    check_op(function, lambda z: [z.sum(0), z.mean(), z.prod(1), z.var(), z.std(0, ddof=1)], z)
    check_gradient(function, z)


def test_zero_d_and_empty_tensors():
    check_op(lambda x: [x.sum(0), x.mean(-1), x.max(), x.logsumexp(), x.cumsum(0)], lambda x: [x] * 5, 2.5)
    check_op(
        lambda x: [x.sum(), x.prod(), x.mean(), x.var(), x.logsumexp(), x.all(), x.any(), x.max(1)],
        lambda x: [0, 1, np.nan, np.nan, -np.inf, True, False, np.zeros(0)],
        np.zeros((0, 3)),
        unknown=[0],
    )


def test_the_maximum_of_nothing_is_an_error():
    with pytest.raises(ValueError, match="no elements"):
        graphc.zeros([0, 3]).max(0)
    with pytest.raises(ValueError, match="no elements"):
        run_compiled(lambda x: x.max(0), np.zeros((0, 3)), unknown=[0])


def test_integer_results():
    x = graphc.to_tensor([-(2**31), -(2**31), -3], "int32")
    results = [x.sum(), x.mean(), x.cumsum()[-1], (x < 0).sum(), x.sum(dtype="float64")]
    assert [r.dtype.label for r in results] == ["int64", "int32", "int64", "int64", "float64"]
    assert [r.item() for r in results] == [-(2**32) - 3, -((2**32 + 3) // 3), -(2**32) - 3, 3, -(2**32) - 3]


@pytest.mark.parametrize("run", [run_eagerly, run_compiled])
def test_intermediates_neither_overflow_nor_cancel(run):
    halves, offset = np.full(70_000, 100, "float16"), normal(64) + np.float32(5000)
    huge, masked = np.array([-3e30, 3e30], "float32"), np.array([[1e4, 1e4], [-np.inf] * 2, [np.inf, 0]], "float32")
    got = run(
        lambda a, b, c, d: [a.mean(), b.var(), c.std(unbiased=False), d.logsumexp(1)], halves, offset, huge, masked
    )
    expected = [100, offset.astype("float64").var(ddof=1), 3e30, [1e4 + np.log(2), -np.inf, np.inf]]
    for result, want in zip(got, expected, strict=True):
        np.testing.assert_allclose(result, want, rtol=1e-5)
