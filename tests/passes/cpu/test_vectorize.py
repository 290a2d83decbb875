import pytest
from harness import normal
from plan_checks import check_plan_pass
from tuned import checked

import graphc
from graphc.nn import functional as F


def test_the_innermost_axis_is_the_vector_axis():
    source = """
        %x: f32[64,100] = data()
        %0: f32[64] = reduce(%x, mode="max", axes=[1])
        %1: f32[64,1] = reshape(%0)
        %2: f32[64,100] = sub(%x, %1)
        return %2
    """
    expected = """
        kernel k0(rows=64, chunk=40, local=t0):
          for i0 < 64, i1 < 100:
            schedule: 40 of i0, 100 of i1 in 16 lanes
            t0[i0] max= feed('x')[100*i0+i1]
          for i0 < 64, i1 < 100:
            schedule: 40 of i0, 100 of i1 in 16 lanes
            e2: f32 = sub(feed('x')[100*i0+i1], t0[i0])
            fetch(0)[100*i0+i1] = e2
    """
    check_plan_pass("vectorize", source, expected)


def test_short_rows_are_summed_down_their_columns():
    source = """
        %x: f32[100,16] = data()
        %0: f32[16] = reduce(%x, mode="add", axes=[0])
        return %0
    """
    expected = """
        kernel k0(rows=100, chunk=100):
          for i0 < 100, i1 < 16:
            schedule: 100 of i0, 16 of i1 in 16 lanes, summing columns
            fetch(0)[i1] add= feed('x')[16*i0+i1]
    """
    check_plan_pass("vectorize", source, expected)


def test_a_transposition_is_turned_in_registers():
    source = """
        %x: f32[64,64] = data()
        %0: f32[64,64] = transpose(%x, perm=[1,0])
        return %0
    """
    expected = """
        kernel k0(rows=64, chunk=64):
          for i0 < 64, i1 < 64:
            schedule: 64 of i1, 64 of i0 in 8 lanes, turning squares
            fetch(0)[i0+64*i1] = feed('x')[64*i0+i1]
    """
    check_plan_pass("vectorize", source, expected)


def test_an_epilogue_is_scheduled_for_one_block_of_results():
    source = """
        %x: f32[126,20] = data()
        %y: f32[20,256] = data()
        %z: f32[126,256] = contract(%x, %y, batch=0, depth=1)
        return %z
    """
    expected = """
        kernel k0():
          for i0 < 1, i1 < 126, i2 < 256:
            schedule: 120 of i1, 128 of i2 in 16 lanes
            matmul = sum(feed('x')[20*i1+run0] * feed('y')[256*depth0+lane0+16*panel0] for segment0 < 1, run0 < 20)
            fetch(0)[256*i1+i2] = matmul
    """
    check_plan_pass("vectorize", source, expected)


@pytest.mark.parametrize(("width", "stride", "abreast"), [(14, 1, 7), (23, 2, 6), (17, 1, 4)])
@pytest.mark.thorough
def test_rows_of_a_large_stencil_go_abreast(width, stride, abreast):
    def function(x, weight):
        return F.conv2d(x, weight, stride=stride, padding=3, groups=20, data_format="NHWC")

    plan = checked(function, normal(2, 9, width, 20), normal(20, 1, 7, 7)).plan
    assert [schedule.abreast for schedule in plan.steps[-1].schedules] == [abreast]
    checked(lambda x: function(x, graphc.to_tensor(normal(20, 1, 7, 7))), normal(2, 9, width, 20), unknown=[2])


@pytest.mark.parametrize(("channels", "side"), [(21, 24), (9, 13), (16, 16)])
def test_rows_that_are_looked_up_are_turned_in_squares(channels, side):
    def resized(x):
        return F.interpolate(x.transpose([0, 3, 1, 2]), scale_factor=3, mode="bilinear")

    last = checked(resized, normal(2, side, side, channels)).plan.steps[-1]
    assert last.schedules[-1].transposes


@pytest.mark.parametrize("unknown", [(), (0,), (1,)])
@pytest.mark.parametrize("shape", [(3, 1024, 32), (3, 32, 1024), (9, 49, 512), (2, 509, 49), (2, 3, 211, 128)])
def test_each_matrix_of_a_batch_is_turned_in_squares(shape, unknown):
    (kernel,) = checked(lambda x: x.mT + 1, normal(*shape), unknown=unknown).plan.steps
    assert kernel.schedules[0].transposes


def test_what_is_needed_in_two_layouts_is_turned_apart():
    def both(x, weight):
        y = F.conv2d(x, weight)
        return y, F.max_pool2d(y, 2).sum()

    steps = checked(both, normal(2, 4, 128, 128), normal(32, 4, 1, 1)).plan.steps
    assert any(schedule.transposes for step in steps for schedule in getattr(step, "schedules", ()))


@pytest.mark.parametrize("unknown", [(), (1,)])
def test_a_long_nest_is_turned_too(unknown):
    def function(x, y):
        return F.gelu(x.mT * 2 + 1).sin() * y + y.exp()

    kernel = checked(function, normal(3, 67, 45), normal(3, 45, 67), unknown=unknown).plan.steps[-1]
    assert kernel.schedules[-1].transposes


def test_the_taps_of_a_stencil_are_not_turned():
    lowered = checked(lambda x, w: F.conv2d(x, w, padding=1, groups=16), normal(2, 16, 20, 20), normal(16, 1, 3, 3))
    assert not lowered.plan.steps[-1].schedules[-1].transposes
