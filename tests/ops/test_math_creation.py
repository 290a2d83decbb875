import numpy as np
import pytest
from harness import check_gradient, check_op, normal, run_compiled

import graphc
from graphc import static


@pytest.mark.parametrize(
    ("make", "dtype", "elements"),
    [
        (lambda: graphc.to_tensor([1, 2]), "int64", [1, 2]),
        (lambda: graphc.to_tensor([1, 2.5]), "float32", [1, 2.5]),
        (lambda: graphc.to_tensor(1j), "complex64", 1j),
        (lambda: graphc.to_tensor(0.1, "float64"), "float64", 0.1),
        (lambda: graphc.to_tensor(np.array([1.5], ">f8")), "float64", [1.5]),
        (lambda: graphc.to_tensor(np.array([0x3F80], "uint16")), "bfloat16", [1]),
        (lambda: graphc.to_tensor([[graphc.to_tensor(1), 2.5], [3, 4]]), "float32", [[1, 2.5], [3, 4]]),
        (lambda: graphc.Tensor([1, 2]), "float32", [1, 2]),
        (lambda: graphc.Tensor(np.arange(2)), "int64", [0, 1]),
        (lambda: graphc.zeros(1, 2), "float32", [[0, 0]]),
        (lambda: graphc.ones(size=[graphc.to_tensor(2)], dtype="int8"), "int8", [1, 1]),
        (lambda: graphc.full([], True), "bool", True),
        (lambda: graphc.full([1], 2**62 + 1, "int64"), "int64", [2**62 + 1]),
        (lambda: graphc.arange(5, 0, -2), "int64", [5, 3, 1]),
        (lambda: graphc.arange(3, 0), "int64", []),
        (lambda: graphc.arange(2**62, 2**62 + 2), "int64", [2**62, 2**62 + 1]),
        (lambda: graphc.arange(0, 1, 0.5), "float32", [0, 0.5]),
        (lambda: graphc.linspace(0, 10, 4, "int32"), "int32", [0, 3, 6, 10]),
        (lambda: graphc.linspace(2, 10, 1), "float32", [2]),
        (lambda: graphc.assign(1.5), "float64", [1.5]),
        (lambda: graphc.rank(graphc.eye(2)), "int32", 2),
    ],
)
def test_dtypes_and_elements(make, dtype, elements):
    assert (make().dtype.label, make().tolist()) == (dtype, elements)


def test_run_time_sizes_stay_symbolic():
    def function(x):
        rows = graphc.shape(x)[0]
        made = [graphc.arange(rows), graphc.arange(1, x.shape[0], 2), graphc.eye(rows, 2), graphc.full_like(x, 3)]
        assert made[0].sizes == x.sizes[:1]
        return [*made, graphc.linspace(0, 1, rows), x.numel(), graphc.to_tensor(x.shape)]

    def reference(x):
        return [np.arange(5), [1, 3], np.eye(5, 2), x * 0 + 3, np.linspace(0, 1, 5), 10, [5, 2]]

    check_op(function, reference, normal(5, 2), unknown=[0])


def test_ranges_whose_bounds_are_fed():
    check_op(graphc.arange, np.arange, 0.5, -2.0, -0.75)
    check_op(graphc.arange, np.arange, -3, 4, 3)
    with pytest.raises(ValueError, match="step must not be 0"):
        run_compiled(graphc.arange, *map(np.array, (0, 4, 0)))


@pytest.mark.parametrize("k", [-1, 2, 5])
def test_diagonals_and_triangles(k):
    def function(x, v):
        return [x.diag(k), v.diag(k), x.tril(k), x.triu(k), *graphc.meshgrid(v, x[0], indexing="xy")]

    def reference(x, v):
        return [np.diag(x, k), np.diag(v, k), np.tril(x, k), np.triu(x, k), *np.meshgrid(v, x[0])]

    x, v = normal(3, 4, dtype="float64"), normal(2, dtype="float64")
    check_op(function, reference, x, v, unknown=[0])
    check_gradient(function, x, v)


def test_assign_and_increment_carry_through_a_loop():
    def function(x):
        total = graphc.zeros([], "float64")

        def step(i):
            graphc.assign(total + x, total)
            return [graphc.increment(i)]

        static.nn.while_loop(lambda i: i < 4, step, [graphc.zeros([1], "int64")])
        return total

    check_op(function, lambda x: 4 * x, 1.5)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: graphc.to_tensor([[1], [1, 2]]), ValueError, "different lengths"),
        (lambda: graphc.to_tensor("one"), TypeError, "str"),
        (lambda: graphc.zeros([-1]), ValueError, "zeros: a size"),
        (lambda: graphc.zeros([1], device="xpu"), NotImplementedError, "zeros: .*xpu"),
        (lambda: graphc.set_device("gpu:99"), ValueError, "there is no GPU"),
        (lambda: graphc.full([1], 300, "int8"), ValueError, "does not fit"),
        (lambda: graphc.arange(0, 1, 0), ValueError, "steps of 0"),
        (lambda: graphc.tril(graphc.ones([2])), ValueError, "matrix"),
        (lambda: graphc.randint(3, 3), ValueError, "low must be less"),
        (lambda: graphc.rand([1], "int32"), TypeError, "int32"),
        (lambda: graphc.bernoulli(graphc.full([1], 2.0)), ValueError, "between 0 and 1"),
        (lambda: graphc.multinomial(graphc.to_tensor([0.0, 1]), 2), ValueError, "1 positive weights"),
        (lambda: graphc.multinomial(graphc.to_tensor([-1.0, 2])), ValueError, "negative"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()
