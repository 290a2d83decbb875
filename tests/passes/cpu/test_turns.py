import numpy as np
import pytest
from harness import check_op, normal
from plan_checks import text_after

from graphc.nn import functional as F


def test_the_taps_of_a_weight_are_turned_with_a_piece_of_its_channels():
    source = """
        %w: f32[128,32,3,3] = data()
        %0: f32[3,3,32,128] = transpose(%w, perm=[2,3,1,0])
        return %0
    """
    assert "144 of i1, 64 of i2 in 8 lanes, turning squares" in text_after("vectorize", source)


@pytest.mark.parametrize("shape", [(64, 16, 3, 3), (24, 40, 5), (8, 48, 2, 7), (16, 17, 3, 3), (20, 32, 3, 3)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_copies_there_and_back(shape, dtype):
    order = [*range(2, len(shape)), 1, 0]
    weight = (normal(*shape) * 20 + 100).astype(dtype)

    def turned(x, y):
        return x.transpose(order), y.transpose(np.argsort(order).tolist())

    check_op(turned, turned, weight, np.ascontiguousarray(weight.transpose(order)))


def test_a_weight_that_is_packed_so():
    def reference(x, w):
        return np.einsum("nchwij,ocij->nohw", np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3)), w)

    check_op(F.conv2d, reference, normal(2, 24, 5, 4), normal(64, 24, 3, 3))
