"""A scatter keeps its operands' layout, and threads share the axes along which its updates cannot meet."""

import numpy as np
import pytest
from harness import assert_close, normal
from tuned import checked, run_tuned

import graphc
from graphc.nn import functional as F
from graphc.passes.plan.steps import Kernel, walk


def scatters(lowered):
    return [step for step in walk(lowered.plan.steps) if isinstance(step, Kernel) and step.nests[0].scatters]


def gradient_of(function):
    def gradient(x, *others):
        x.stop_gradient = False
        return graphc.grad(function(x, *others).square().sum(), x)

    return gradient


@pytest.mark.parametrize("axis", range(3))
def test_an_update_along_any_axis_turns_nothing(axis):
    x, index = normal(24, 24, 24), np.array([3, 0, 3, 7] * 6)
    lowered = checked(
        lambda x, index, rows: graphc.index_add(x, index, axis, rows), x, index, normal(24, 24, 24, seed=1)
    )
    (kernel,) = scatters(lowered)
    assert kernel.rows == [4, 24, 24 * 24][axis]  # The first are strips of columns.
    assert not any(s.transposes for step in lowered.plan.steps for s in getattr(step, "schedules", ()))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
@pytest.mark.thorough
def test_the_gradient_of_resizing_is_one_shared_scatter_for_each_axis(mode, data_format):
    resized = gradient_of(lambda x: F.interpolate(x, scale_factor=3, mode=mode, data_format=data_format))
    kernels = scatters(checked(resized, normal(2, 32, 32, 32)))
    assert [kernel.tasks > 1 for kernel in kernels] == [True, True]


@pytest.mark.parametrize("unknown", [(), (0,)])
@pytest.mark.parametrize("width", [384, 389, 1000])
def test_strips_of_long_rows_keep_the_order_of_updates(width, unknown):
    x, rows = normal(50, width), normal(400, width, seed=1)
    index = np.random.default_rng(0).integers(0, 50, 400)
    want = x.copy()
    want[index] = rows
    if not unknown:
        (kernel,) = scatters(checked(graphc.scatter, x, index, rows))
        assert kernel.rows == {384: 3, 389: 1, 1000: 5}[width]
    assert_close(run_tuned(graphc.scatter, x, index, rows, unknown=unknown, narrowest_strip=1)[0], want, 0)


def test_a_large_table_is_not_laid_out_like_its_few_updates():
    looked_up = gradient_of(lambda table, ids: F.embedding(ids, table).T.cumsum(1))
    (kernel,) = scatters(checked(looked_up, normal(500, 32), np.arange(40) % 7))
    assert kernel.nests[0].axes[-1].extent == 32
