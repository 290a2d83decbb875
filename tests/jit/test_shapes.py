"""A shape is the same list in a compiled function as outside."""

import math

import numpy as np

import graphc
from graphc.jit import to_static


def test_a_traced_shape_mixes_with_tuples():
    stored = graphc.ones([1, 3])
    shape, count = stored.shape, stored.size

    def function(x):
        y = x.reshape((1,) + x.shape[:-1] + (3, 1)) * x.shape[1:].numel() * count  # noqa: RUF005
        sizes = x.shape if x.sum() > 0 else [3, 3]
        return y + (x.shape == (2, 3)) + (shape != (1, 3)) + sizes[0] + math.prod(x.shape), x.shape, f"{x.shape}"

    compiled = to_static(function, full_graph=True)
    for rows in (2, 4, 5):
        x = graphc.full([rows, 3], rows - 3.0)
        (got, *rest), (want, *expected) = compiled(x), function(x)
        np.testing.assert_array_equal(got, want)
        assert rest == expected
        assert isinstance(rest[0], graphc.Size)
