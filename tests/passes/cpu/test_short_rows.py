import numpy as np
import pytest
from harness import check_gradient, normal
from plan_checks import check_plan_pass
from tuned import checked

import graphc
from graphc.nn import functional as F
from graphc.passes.plan.steps import Kernel


def test_a_statistic_of_each_group_is_repeated_for_its_channels():
    source = """
        %x: f32[100,8,4] = data()
        %y: f32[8,1] = data()
        %0: f32[100,8,4] = mul(%x, %y)
        return %0
    """
    expected = """
        for i0 < 8, i1 < 4:
          t1[4*i0+i1] = feed('y')[i0]
        for i0 < 100, i1 < 32:
          e2: f32 = mul(feed('x')[32*i0+i1], t1[i1])
          t3[32*i0+i1] = e2
        fetch(0) = copy(t3)
    """
    check_plan_pass("join_short_rows", source, expected)
    check_plan_pass("join_short_rows", source.replace("100", "3"))


def test_a_sum_of_each_group_is_first_kept_for_its_channels():
    source = """
        %x: f32[100,8,4] = data()
        %0: f32[8] = reduce(%x, mode="max", axes=[0,2])
        return %0
    """
    expected = """
        for i0 < 100, i1 < 32:
          t1[i1] max= feed('x')[32*i0+i1]
        for i0 < 8, i1 < 4:
          t2[i0] max= t1[4*i0+i1]
        fetch(0) = copy(t2)
    """
    check_plan_pass("join_short_rows", source, expected)


@pytest.mark.parametrize("unknown", [(), (0,), (1, 2)])
@pytest.mark.parametrize(("channels", "groups"), [(32, 16), (32, 8), (80, 8)])
@pytest.mark.thorough
def test_group_norm_and_its_gradient_take_all_channels_at_once(channels, groups, unknown):
    def gradient(x):
        x.stop_gradient = False
        return graphc.grad(F.group_norm(x, groups, data_format="NHWC").sin().sum(), x)

    plan = checked(gradient, normal(2, 40, 40, channels), unknown=unknown).plan
    nests = [nest for step in plan.steps if isinstance(step, Kernel) for nest in step.nests]
    large = [nest for nest in nests if any(buffer.count == plan.fetches[0][0].count for buffer in nest.reads)]
    assert {nest.axes[-1].extent for nest in large} == {channels}


def test_its_gradient_is_right():
    check_gradient(lambda x: F.group_norm(x, 2, data_format="NHWC"), normal(1, 4, 4, 6).astype(np.float64))
