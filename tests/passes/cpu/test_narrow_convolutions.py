"""Convolutions with few filters or few channels to a group, which cannot fill a vector with them."""

import pytest
from harness import normal
from tuned import checked

import graphc
from graphc.graph.dtypes import DType
from graphc.nn import functional as F
from graphc.passes.plan.steps import Kernel, walk


def nests(lowered):
    return [nest for step in walk(lowered.plan.steps) if isinstance(step, Kernel) for nest in step.nests]


@pytest.mark.parametrize(("filters", "groups"), [(1, 1), (3, 1), (16, 16), (32, 16)])
def test_the_weight_gradient_of_a_large_image_stays_in_float32(filters, groups):
    def gradient(x, weight):
        weight.stop_gradient = False
        return graphc.grad(F.conv2d(x, weight, padding=1, groups=groups, data_format="NHWC").tanh().mean(), weight)

    lowered = checked(gradient, normal(2, 48, 48, 16), normal(filters, 16 // groups, 3, 3) / 8)
    assert not any(store.buffer.dtype is DType.float64 for nest in nests(lowered) for store in nest.stores)


@pytest.mark.parametrize(("filters", "side", "products"), [(3, 8, 1), (32, 32, 1), (32, 4, 4)])
def test_phases_share_a_product_unless_their_border_would_cost_much(filters, side, products):
    lowered = checked(
        lambda x, weight: F.conv2d_transpose(x, weight, stride=2, padding=1),
        normal(2, 16, side, side),
        normal(16, filters, 4, 4),
    )
    assert sum(nest.matmul is not None for nest in nests(lowered)) == products
