import numpy as np
import pytest
from harness import run_compiled, run_eagerly

import graphc
from graphc.nn.functional.detection import multiclass_nms3
from graphc.nn.functional.detection.polygons import polygon_overlap


def stars(count, corners, seed):
    """Simple polygons, most of them not convex, and half of them clockwise."""
    rng = np.random.default_rng(seed)
    angles = (np.arange(corners) + rng.random((count, corners))) * 2 * np.pi / corners * rng.choice([-1, 1], (count, 1))
    offsets = rng.uniform(0.4, 2, (count, corners, 1)) * np.stack([np.cos(angles), np.sin(angles)], -1)
    return (offsets + rng.uniform(-1, 1, (count, 1, 2))).reshape(count, -1).astype("float32")


def covered(polygon):
    """The points of a fine grid from which a ray crosses an odd number of edges."""
    x, y = np.meshgrid(*[np.linspace(-3.001, 3, 600)] * 2)
    inside, points = np.zeros(x.shape, bool), polygon.reshape(-1, 2)
    for (x0, y0), (x1, y1) in zip(points, np.roll(points, 1, 0), strict=True):
        inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return inside


def overlaps(a, b):
    return polygon_overlap(a.unbind(1), b.unbind(1))


@pytest.mark.parametrize("corners", [4, 8])
@pytest.mark.thorough
def test_overlaps_agree_with_counted_points(corners):
    a, b = stars(8, corners, 0), stars(8, corners, 1)
    want = [(p & q).sum() / (p | q).sum() for p, q in zip(map(covered, a), map(covered, b), strict=True)]
    for run in (run_eagerly, run_compiled):
        np.testing.assert_allclose(run(overlaps, a + 500, b + 500)[0], want, atol=2e-3)


def test_edges_may_coincide_and_areas_may_vanish():
    square = np.float32([0, 0, 2, 0, 2, 2, 0, 2])
    others = [
        square,
        square.reshape(4, 2)[::-1].ravel(),
        square + [1, 0] * 4,
        square + [2, 0] * 4,
        square / 2,
        square * 0,
    ]
    (found,) = run_compiled(overlaps, np.stack([square] * 6), np.float32(others))
    np.testing.assert_allclose(found, [1, 1, 1 / 3, 0, 1 / 4, 0], atol=1e-7)


@pytest.mark.thorough
def test_rotated_boxes_suppress_by_their_own_areas():
    slanted = np.float32([0, 0, 1, 0, 10, 10, 9, 10])
    boxes = np.stack([slanted, slanted + 0.125, np.float32([10, 0, 9, 0, 0, 10, 1, 10])])[None]

    def kept(boxes, scores):
        return multiclass_nms3(boxes, scores, None, 0.1, -1, -1, 0.3, background_label=-1)

    for run in (run_eagerly, run_compiled):
        rows, index, _ = run(kept, boxes, np.float32([[[0.5, 0.75, 0.25]]]))
        assert index.ravel().tolist() == [1, 2] and rows[0].tolist() == [0, 0.75, *boxes[0, 1]]
    with pytest.raises(ValueError, match=r"bboxes .*\[1, ?3, ?6\]"):
        kept(graphc.ones([1, 3, 6]), graphc.ones([1, 1, 3]))
