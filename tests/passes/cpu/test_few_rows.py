"""A batch of one still gives every thread some work."""

import numpy as np
import pytest
from harness import assert_close, build, normal, run_compiled, run_eagerly
from tuned import lowered, run_tuned

import graphc
from graphc.graph.sizes import substitute, symbols_of
from graphc.nn import functional as F
from graphc.passes.cpu.partition import work_of
from graphc.passes.plan.steps import Kernel

CASES = {
    "pieces of rows": (lambda x: x.exp().sum([1, 2]), (56, 56, 24)),
    "strips of a prime length": (lambda x: x.tanh().max(1), (211, 256)),
    "pieces of the last axis": (lambda x: x.exp().sum(1), (3 << 16,)),
    "a result beside the sum": (lambda x: [y := x.sigmoid(), y.mean(1), y.min(1)], (1024, 40)),
    "global pooling": (lambda x: F.adaptive_avg_pool2d(x.exp(), 1, data_format="NHWC"), (28, 28, 120)),
}


def heaviest_kernel(function, x, unknown):
    program, _, outputs = build(function, x, unknown=unknown)
    (data,) = (op for op in program.block.ops if op.kind.name == "data")
    sizes = {
        symbol: n for size, n in zip(data.attrs["type"].shape, x.shape, strict=True) for symbol in symbols_of(size)
    }
    kernels = (step for step in lowered(program, outputs).plan.steps if isinstance(step, Kernel))
    kernel = max(kernels, key=lambda each: substitute(work_of(each), sizes))
    return kernel, substitute(kernel.tasks, sizes)


@pytest.mark.parametrize("name", CASES)
def test_a_reduction_within_one_sample_has_many_tasks_and_the_bits_of_any_batch(name):
    function, shape = CASES[name]
    x = normal(3, *shape)
    assert heaviest_kernel(function, x[:1], [0])[1] >= 7
    results = run_compiled(function, x, unknown=[0])
    alone = run_compiled(function, x[1:2], unknown=[0])
    for got, one, want in zip(results, alone, run_eagerly(function, x), strict=True):
        assert_close(got, want, 1e-4)
        np.testing.assert_array_equal(got[1:2], one)


@pytest.mark.parametrize("function", [lambda x: x.exp().sum([1, 2]), lambda x: x[:, ::8, ::8].exp()])
def test_an_image_of_unknown_size_has_many_tasks(function):
    assert heaviest_kernel(function, normal(1, 512, 512, 8), [0, 1, 2])[1] >= 7


@pytest.mark.parametrize("shape", [(2, 5, 7), (2, 1, 7), (2, 0, 7), (2, 5, 0), (0, 5, 7)])
def test_unknown_sides_may_be_short_or_empty(shape):
    def function(x):
        return [x.exp().sum([1, 2]), (x + 2).prod([1, 2])]

    x = normal(*shape, 3) / 4
    for got, want in zip(
        run_tuned(function, x, unknown=[0, 1, 2], task_work=16), run_eagerly(function, x), strict=True
    ):
        assert_close(got, want, 1e-4)


def test_a_piece_has_at_least_two_terms():
    x = normal(3, 12)
    (got,) = run_tuned(lambda x: x.exp().sum(1), x, shortest_piece=1, task_work=4)
    assert_close(got, np.exp(x).sum(1), 1e-5)


def test_a_large_stencil_keeps_its_schedule_before_a_sum_over_its_channels():
    weight = normal(32, 1, 7, 7)

    def function(x):
        y = F.conv2d(x, graphc.to_tensor(weight), padding=3, groups=32, data_format="NHWC")
        return F.layer_norm(y, [32])

    x = normal(2, 28, 28, 32)
    kernel, _ = heaviest_kernel(function, x, [0])
    assert len(kernel.nests) > 1 and kernel.schedules[0].abreast > 1
    assert_close(run_compiled(function, x, unknown=[0])[0], run_eagerly(function, x)[0], 1e-4)
