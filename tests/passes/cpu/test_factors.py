"""Depthwise convolutions: their weights are transposed once, and stay in registers."""

import pytest
from harness import assert_close, build, normal, run_eagerly
from tuned import run_tuned

import graphc
from graphc import nn, static
from graphc.nn import functional as F


@pytest.mark.parametrize("size", [3, 5])
def test_a_depthwise_convolution_shares_a_kernel_with_the_product_after_it(size):
    def block(x):
        up, each, down = nn.Conv2D(8, 96, 1), nn.Conv2D(96, 96, size, padding="same", groups=96), nn.Conv2D(96, 24, 1)
        return down(F.relu(each(F.relu(up(x)))))

    main, _, outputs = build(block, normal(1, 8, 56, 56))
    plan = static.Executor().compile(main, fetch_list=outputs).stages["vectorize"]
    (stencil,) = (kernel for kernel in plan.split("\n  kernel ") if "fma(" in kernel)
    assert stencil.count("fma(") == size**2 - 1
    assert "summing columns" in stencil
    assert "matmul = " in stencil
    assert "state('conv2d_1.w_0')" not in stencil


@pytest.mark.parametrize(("size", "stride", "channels", "unknown"), [(3, 1, 21, ()), (5, 2, 16, (0,)), (7, 1, 9, ())])
def test_stencils_and_their_gradients(size, stride, channels, unknown):
    w = normal(channels, 1, size, size)

    def function(x):
        weight = graphc.to_tensor(w) + 0
        x.stop_gradient = weight.stop_gradient = False
        y = F.conv2d(x, weight, stride=stride, padding=size // 2, groups=channels)
        return [y, *graphc.grad((y * y).sum(), [x, weight]), F.avg_pool2d(y, size, 1, 1)]

    x = normal(2, channels, 11, 10)
    for got, want in zip(run_tuned(function, x, unknown=unknown), run_eagerly(function, x), strict=True):
        assert_close(got, want, 1e-4)
