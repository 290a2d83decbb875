import numpy as np
import pytest
from harness import check_gradient, check_op

from graphc import sparse

NUMPYS = {"neg": np.negative, "pow": lambda x: x**3}


@pytest.mark.parametrize("name", sparse.unary.__all__)
@pytest.mark.thorough
def test_a_function_sees_the_sum_of_repeated_entries(name):
    def mapped(values):
        x = sparse.sparse_coo_tensor([[1, 0, 1], [2, 0, 2]], values, [2, 3], stop_gradient=False)
        return getattr(sparse, name)(x, *[3] * (name == "pow")).values()

    values, reference = np.array([0.2, 0.5, 0.4]), NUMPYS.get(name) or getattr(np, name)
    check_op(mapped, lambda x: reference(np.array([x[1], x[0] + x[2]])), values)
    if name != "isnan":
        check_gradient(mapped, values)
