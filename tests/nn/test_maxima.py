"""Where the gradient of a window's maximum goes, with ties, for every way in which windows can lie."""

import itertools

import numpy as np
import pytest
from harness import check_gradient, check_op, normal
from tuned import checked

import graphc
from graphc.nn import functional as F
from graphc.passes.plan.steps import Kernel


def pooled_with_gradient(x, kernel, strides, before, counts):
    """One window at a time. Its gradient is its number, from 1."""
    largest, gradient = np.zeros((*x.shape[:2], *counts), x.dtype), np.zeros_like(x)
    for number, (n, c, *place) in enumerate(np.ndindex(largest.shape), 1):
        starts = np.array(place) * strides - before
        spans = [range(max(a, 0), min(a + k, size)) for a, k, size in zip(starts, kernel, x.shape[2:], strict=True)]
        points = [(n, c, *point) for point in itertools.product(*spans)]
        first = points[np.argmax([x[point] for point in points])]
        largest[n, c, *place] = x[first]
        gradient[first] += number
    return largest, gradient


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.thorough
def test_the_first_maximum_gets_the_gradient(seed):
    random, rank = np.random.default_rng(seed), seed % 3 + 1
    kernel, strides = random.integers(1, 7, rank), random.integers(1, 4, rank)
    kernel, strides = (kernel, strides) if seed % 4 else (kernel // 2 + 5, strides * 0 + 1)
    before, sizes = random.integers(0, kernel // 2 + 1), kernel + random.integers(0, 5, rank)
    padding, is_last = "SAME" if seed % 5 == 0 else before.tolist(), rank > 1 and seed % 2
    counts = -(-sizes // strides) if padding == "SAME" else (sizes + 2 * before - kernel) // strides + 1
    before = np.maximum((counts - 1) * strides + kernel - sizes, 0) // 2 if padding == "SAME" else before
    x = random.integers(0, 4, (2, 2, *sizes)).astype("float32")
    x[1, 1][random.random(sizes) < 0.1] = np.nan

    def function(x):
        x.stop_gradient = False
        pool, window = getattr(F, f"max_pool{rank}d"), (kernel.tolist(), strides.tolist(), padding)
        if is_last:
            y = pool(x.moveaxis(1, -1), *window, data_format="N" + "DHW"[-rank:] + "C").moveaxis(-1, 1)
        else:
            y = pool(x, *window)
        numbers = graphc.arange(1, 1 + 4 * counts.prod(), dtype="float32").reshape(
            [2, 2, *counts.tolist()]
        ) * graphc.ones_like(y)
        return y, *graphc.grad(y, x, numbers)

    unknown = (2, 3) if seed % 5 < 2 else ()
    check_op(function, lambda x: pooled_with_gradient(x, kernel, strides, before, counts), x, unknown=unknown)


@pytest.mark.parametrize("window", [(3, 2, 1), (5, 1, 2)])
def test_second_derivatives(window):
    check_gradient(lambda x: F.max_pool2d(x, *window) ** 2, normal(1, 2, 6, 5, dtype="float64"), order=2)


@pytest.mark.parametrize("window", [(3, 2, 1), (13, 1, 6)])
def test_nothing_is_stored_for_each_tap(window):
    def gradient(x):
        x.stop_gradient = False
        return graphc.grad(F.max_pool2d(x, *window, data_format="NHWC").square().sum(), x)

    x = normal(2, 32, 32, 16)
    kernels = [step for step in checked(gradient, x).plan.steps if isinstance(step, Kernel)]
    assert max(buffer.count for kernel in kernels for buffer in kernel.writes) < 1.5 * x.size
