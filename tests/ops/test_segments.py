import numpy as np
import pytest
from harness import check_gradient, check_op, normal

import graphc
from graphc.ops import segments

SOURCES, DESTINATIONS = np.array([0, 1, 2, 0, 3]), np.array([1, 2, 1, 0, 1], "int32")
REDUCTIONS = ["sum", "mean", "max", "min"]


def by_loop(rows, index, how, count):
    return np.stack([getattr(rows[index == k], how)(0) if k in index else 0 * rows[0] for k in range(count)])


def test_segments_with_a_gap():
    def reference(x, ids):
        return [by_loop(x, ids, how, 4) for how in REDUCTIONS]

    def function(x, ids):
        return [getattr(segments, f"segment_{how}")(x, ids) for how in REDUCTIONS]

    check_op(function, reference, normal(5, 2), np.array([0, 0, 2, 3, 3]), unknown=[0])


def messages(x, edges, src, dst):
    return [
        segments.send_u_recv(x, src, dst, "max"),
        segments.send_u_recv(x, src, dst, "mean", dst.max() + 1),
        segments.send_ue_recv(x, edges, src, dst, "div", "min", 6),
        segments.send_uv(x, x[:, 0], src, dst, "sub"),
    ]


@pytest.mark.thorough
def test_messages_along_edges():
    def reference(x, edges, src, dst):
        divided = by_loop(x[src] / edges[:, None, None], dst, "min", 6)
        return by_loop(x[src], dst, "max", 4), by_loop(x[src], dst, "mean", 3), divided, x[src] - x[dst, :1]

    arrays = normal(4, 2, 3, dtype="float64"), normal(5, dtype="float64"), SOURCES, DESTINATIONS
    check_op(messages, reference, *arrays, unknown=[0])
    check_gradient(messages, *arrays, unknown=[0])


def test_integers_and_no_rows():
    ids = graphc.to_tensor([0, 0, 1, 1])
    assert segments.segment_mean(graphc.to_tensor([-1, -2, 1, 2]), ids).tolist() == [-1, 1]
    assert segments.segment_max(graphc.zeros([0, 3]), ids[:0]).shape == [0, 3]


def test_bad_arguments_are_named():
    x, index = graphc.ones([3, 2]), graphc.to_tensor([0, 2])
    with pytest.raises(IndexError, match="dst_index 2 is out of range for size 2"):
        segments.send_u_recv(x, index, index, out_size=2)
    with pytest.raises(ValueError, match=r"segment_ids must have the shape \[3\]"):
        segments.segment_sum(x, index)
    with pytest.raises(ValueError, match="reduce_op must be one of"):
        segments.send_u_recv(x, index, index, "prod")
    with pytest.raises(ValueError, match=r"y must have the shape \[2, 2\]"):
        segments.send_ue_recv(x, x, index, index)
