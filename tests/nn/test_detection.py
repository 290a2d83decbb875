"""The detection ops against plain loops. Each compiles slowly, so most compiled checks are among the thorough tests."""

import math

import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, listed, normal, run_eagerly
from scipy.special import expit

import graphc
from graphc import jit, nn
from graphc.nn.functional.detection import multiclass_nms3, suppression
from graphc.vision import ops

ANCHORS = [10, 13, 16, 30, 33, 23]


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).random(shape)


def boxes(*shape, reach=20):
    corner = uniform(*shape, 2) * reach - 2
    return np.concatenate([corner, corner + uniform(*shape, 2, seed=1) * 16], -1)


def iou(a, b, offset=0):
    def size(box):
        return 0 if min(box[2:] - box[:2]) < 0 else np.prod(box[2:] - box[:2] + offset)

    shared = size(np.r_[np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])])
    return shared and shared / (size(a) + size(b) - shared)


def greedy(found, order, threshold, eta=1, offset=0):
    kept = []
    for k in order:
        if all(iou(found[k], found[j], offset) <= threshold for j in kept):
            kept.append(k)
            threshold *= eta if threshold > 0.5 else 1
    return kept


def best(scores, least, most):
    return [k for k in np.argsort(-scores, kind="stable") if scores[k] > least][:most]


def nms_loops(found, scores, kinds):
    order = best(scores, 0, None)
    kept = [k for kind in (0, 2) for k in greedy(found, [k for k in order if kinds[k] == kind], 0.2)]
    return greedy(found, range(len(found)), 0.3), sorted(kept, key=order.index)[:9]


def table(rows_by_image):
    rows = np.array([row for rows in rows_by_image for row in rows]).reshape(-1, 7)
    return rows[:, :6], rows[:, 6:], list(map(len, rows_by_image))


def multiclass_loops(found, scores):
    images = []
    for n, (some, marks) in enumerate(zip(found, scores, strict=True)):
        picks = [(c, k) for c in (1, 2) for k in greedy(some, best(marks[c], 0.2, 15), 0.7, 0.9, 1)]
        picks = sorted(sorted(picks, key=lambda pick: -marks[pick])[:12], key=lambda pick: pick[0])
        images.append([[c, marks[c, k], *some[k], n * len(some) + k] for c, k in picks])
    return table(images)


def ragged_loops(found, scores, counts):
    images = []
    for start, count in zip(np.cumsum(counts) - counts, counts, strict=True):
        orders = [np.add(best(scores[start : start + count, c], 0.2, None), start) for c in range(2)]
        picks = [(c, k) for c in range(2) for k in sorted(greedy(found[:, c], orders[c], 0.2))]
        images.append([[c, scores[k, c], *found[k, c], 2 * k + c] for c, k in picks])
    return table(images)


def matrix_loops(found, scores, decay):
    images = []
    for n, (some, marks) in enumerate(zip(found, scores, strict=True)):
        rows = []
        for c in (1, 2):
            order, worst = best(marks[c], 0.2, 15), []
            for rank, k in enumerate(order):
                overlaps = [iou(some[k], some[j]) for j in order[:rank]]
                rows.append([c, marks[c, k] * min([1, *map(decay, overlaps, worst)]), *some[k], n * len(some) + k])
                worst.append(max(overlaps, default=0))
        images.append(sorted((row for row in rows if row[1] > 0.4), key=lambda row: -row[1])[:12])
    rows, index, counts = table(images)
    return rows, counts, index


def decode(anchor, change):
    size = anchor[2:] - anchor[:2]
    middle, half = anchor[:2] + size * (0.5 + change[:2]), size * np.exp(change[2:]) / 2
    return np.r_[middle - half, middle + half]


def proposal_loops(scores, deltas, sizes, anchors):
    images = []
    for marks, changes, size in zip(scores, deltas, sizes, strict=True):
        marks, changes = marks.transpose(1, 2, 0).ravel(), changes.transpose(1, 2, 0).reshape(-1, 4)
        found = np.clip(list(map(decode, anchors.reshape(-1, 4), changes / 2)), 0, np.tile(size[::-1], 2))
        order = [k for k in best(marks, 0, 20) if min(found[k, 2:] - found[k, :2]) >= 3]
        images.append([[*found[k], marks[k]] for k in greedy(found, order, 0.4)[:6]] or [[0] * 5])
    return np.vstack(images)[:, :4], np.vstack(images)[:, 4:], list(map(len, images))


def level_loops(rois, counts):
    levels = np.clip(np.floor(np.log2(np.sqrt((rois[:, 2:] - rois[:, :2]).prod(1)) / 6) + 3), 2, 3)
    images = np.repeat(range(len(counts)), counts)
    parts = [rois[levels == k] for k in (2, 3)] + [np.argsort(np.argsort(levels, kind="stable"))[:, None]]
    return parts + [np.bincount(images[levels == k], minlength=len(counts)) for k in (2, 3)]


def distribute(rois, counts):
    levels, restoring, numbers = ops.distribute_fpn_proposals(rois, 2, 3, 3, 6, rois_num=counts)
    return [*levels, restoring, *numbers]


def by_bins(pool):
    def loops(x, rois, counts):
        pairs = zip(np.repeat(x, counts, 0), rois, strict=True)
        found = [[[pool(image, box, np.array([j, i])) for j in range(3)] for i in range(2)] for image, box in pairs]
        return np.moveaxis(found, 3, 1)

    return loops


@by_bins
def align_loops(image, box, place):
    extent, total, size = (box[2:] - box[:2]) / 2 / [3, 2], np.zeros(len(image)), np.array(image.shape[:0:-1])
    counts = np.ceil(extent).astype(int)
    for sample in np.ndindex(*counts):
        at = box[:2] / 2 - 0.5 + (place + np.add(sample, 0.5) / counts) * extent
        if all(at >= -1) and all(at <= size):
            across, down = (
                np.maximum(1 - abs(np.arange(n) - np.clip(a, 0, n - 1)), 0) for a, n in zip(at, size, strict=True)
            )
            total += image @ across @ down
    return total / max(counts.prod(), 1)


def window(image, low, high):
    (left, top), (right, bottom) = (np.maximum(edge, 0).astype(int) for edge in (low, high))
    pixels = image[:, top:bottom, left:right].reshape(len(image), -1)
    return pixels if pixels.size else np.zeros((len(image), 1))


@by_bins
def pool_loops(image, box, place):
    box = np.round(box / 2)
    extent = np.maximum(box[2:] - box[:2] + 1, 1) / [3, 2]
    return window(image, box[:2] + np.floor(place * extent), box[:2] + np.ceil((place + 1) * extent)).max(1)


@by_bins
def psroi_loops(image, box, place):
    start, end = np.round(box[:2]) / 2, (np.round(box[2:]) + 1) / 2
    low, high = (start + k * (end - start) / [3, 2] for k in (place, place + 1))
    return window(image[place[1] * 3 + place[0] :: 6], np.floor(low), np.ceil(high)).mean(1)


def yolo_guess(cell, anchor, row, column):
    """For 3 by 4 cells of 8 pixels."""
    middle = ([column, row] + expit(cell[:2]) * 1.2 - 0.1) / [4, 3]
    half = np.exp(cell[2:4]) * ANCHORS[2 * anchor : 2 * anchor + 2] / [64, 48]
    return np.r_[middle - half, middle + half]


def yolo_box_loops(x, sizes):
    found = np.zeros((2, 2, 3, 4, 6))
    for n, a, i, j in np.ndindex(2, 2, 3, 4):
        cell, size = x[n, 7 * a : 7 * a + 7, i, j], sizes[n, ::-1]
        if expit(cell[4]) >= 0.4:
            box = yolo_guess(cell, a, i, j) * np.tile(size, 2)
            found[n, a, i, j] = (
                *np.maximum(box[:2], 0),
                *np.minimum(box[2:], size - 1),
                *expit(cell[4]) * expit(cell[5:]),
            )
    return found.reshape(2, -1, 6)[..., :4], found.reshape(2, -1, 6)[..., 4:]


def yolo_loss_loops(x, truths, labels, weights):
    def logistic(logit, label):
        return np.sum(np.logaddexp(0, logit) - logit * label)

    losses = np.zeros(2)
    for n, cells in enumerate(np.moveaxis(x.reshape(2, 2, 7, 3, 4), 2, 4)):
        objects, real = {}, [truth for truth in zip(truths[n], labels[n], weights[n], strict=True) if truth[0][2]]
        for box, label, weight in real:
            pixels, pairs = box[2:] * [32, 24], np.reshape(ANCHORS, (3, 2))
            anchor = np.argmax([iou(np.r_[0, 0, pixels], np.r_[0, 0, pair]) for pair in pairs])
            if anchor != 1:
                (j, i), shift = np.divmod(box[:2] * [4, 3], 1)
                objects[place := (anchor // 2, int(i), int(j))] = weight
                error = (
                    logistic(cells[place][:2], shift) + abs(cells[place][2:4] - np.log(pixels / pairs[anchor])).sum()
                )
                classes = logistic(cells[place][5:], np.where(np.arange(2) == label, 0.975, 0.025))
                losses[n] += weight * (error * (2 - box[2] * box[3]) + classes)
        for place in np.ndindex(2, 3, 4):
            guess = yolo_guess(cells[place], 2 * place[0], *place[1:])
            if place in objects:
                losses[n] += objects[place] * logistic(cells[place][4], 1)
            elif all(iou(guess, np.r_[b[:2] - b[2:] / 2, b[:2] + b[2:] / 2]) <= 0.3 for b, _, _ in real):
                losses[n] += logistic(cells[place][4], 0)
    return losses


def yolo_loss(x, truths, labels, weights):
    return ops.yolo_loss(x, truths, labels, ANCHORS, [0, 2], 2, 0.3, 8, weights, scale_x_y=1.2)


def prior_loops(features, image):
    sides = np.array([[2, 2], [4, 1], [1, 4], [4, 4]]) / [2 * 12, 2 * 9]
    middles = np.array([[[(j + 0.5) / 3, (i + 0.5) / 2] for j in range(3)] for i in range(2)])[:, :, None]
    found = np.concatenate([middles - sides, middles + sides], -1)
    return found, np.broadcast_to([0.1, 0.1, 0.2, 0.2], found.shape)


def there_and_back(anchors, units, targets):
    changes = ops.box_coder(anchors, units, targets)
    return [
        ops.box_coder(anchors, units, c, "decode_center_size", axis=k)
        for k, c in enumerate([changes, changes.transpose([1, 0, 2])])
    ]


def pooled(op):
    return lambda x, rois, counts: op(x, rois, counts, (2, 3), 0.5)


REGIONS = (
    normal(3, 12, 8, 9, dtype="float64"),
    np.vstack([boxes(5), [[4, 4, 4, 4], [50, 50, 60, 60]]]),
    np.int32([3, 0, 4]),
)
SCORED = boxes(2, 24), uniform(2, 3, 24)
HEAD = normal(2, 14, 3, 4, dtype="float64")
TRUTHS = (
    HEAD,
    uniform(2, 9, 4) * (np.arange(9) < 7)[:, None],
    (uniform(2, 9) * 2).astype("int32"),
    uniform(2, 9, seed=1),
)
CASES = {
    "nms": (
        lambda b, s, kinds: (ops.nms(b), ops.nms(b, 0.2, s, kinds, [0, 2], 9)),
        nms_loops,
        (boxes(40), uniform(40), np.arange(40) % 3),
    ),
    "multiclass": (lambda b, s: multiclass_nms3(b, s, None, 0.2, 15, 12, 0.7, False, 0.9), multiclass_loops, SCORED),
    "ragged": (
        lambda b, s, n: multiclass_nms3(b, s, n, 0.2, -1, -1, 0.2, background_label=-1),
        ragged_loops,
        (boxes(20, 2), uniform(20, 2), np.int32([7, 0, 13])),
    ),
    "matrix": (
        lambda b, s: ops.matrix_nms(b, s, 0.2, 0.4, 15, 12, return_index=True),
        lambda b, s: matrix_loops(b, s, lambda overlap, worst: (1 - overlap) / (1 - worst)),
        SCORED,
    ),
    "gaussian": (
        lambda b, s: ops.matrix_nms(b, s, 0.2, 0.4, 15, 12, True, return_index=True),
        lambda b, s: matrix_loops(b, s, lambda overlap, worst: math.exp(2 * (worst**2 - overlap**2))),
        SCORED,
    ),
    "proposals": (
        lambda s, d, size, a: ops.generate_proposals(s, d, size, a, a * 0 + 0.5, 20, 6, 0.4, 3, return_rois_num=True),
        proposal_loops,
        (uniform(2, 2, 3, 4), normal(2, 8, 3, 4, dtype="float64"), np.array([[20.0, 25], [2, 2]]), boxes(3, 4, 2)),
    ),
    "levels": (distribute, level_loops, (boxes(12), np.int32([5, 7]))),
    "align": (pooled(ops.roi_align), align_loops, REGIONS),
    "pool": (pooled(ops.roi_pool), pool_loops, REGIONS),
    "psroi": (pooled(ops.psroi_pool), psroi_loops, REGIONS),
    "yolo_box": (
        lambda x, size: ops.yolo_box(x, size, ANCHORS[:4], 2, 0.4, 8, scale_x_y=1.2),
        yolo_box_loops,
        (HEAD, np.int32([[30, 50], [60, 40]])),
    ),
    "yolo_loss": (yolo_loss, yolo_loss_loops, TRUTHS),
    "priors": (
        lambda x, image: ops.prior_box(x, image, [2], [8], [4], flip=True),
        prior_loops,
        (np.ones((1, 1, 2, 3)), np.ones((1, 1, 9, 12))),
    ),
    "coder": (
        there_and_back,
        lambda a, u, t: (t[:, None].repeat(5, 1), t[None].repeat(5, 0)),
        (boxes(5), uniform(5, 4), boxes(3)),
    ),
}


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(suppression, "_BLOCK", 7)


@pytest.mark.parametrize("name", CASES)
def test_eagerly(name):
    function, loops, arrays = CASES[name]
    for got, want in zip(run_eagerly(function, *arrays), listed(loops(*arrays)), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("priors", "coder", "levels") else pytest.param(name, marks=pytest.mark.thorough)
        for name in CASES
        if name not in ("gaussian", "multiclass", "psroi", "ragged")
    ],
)
def test_compiled(name):
    function, loops, arrays = CASES[name]
    check_op(function, loops, *arrays, unknown=[0])


@pytest.mark.parametrize(
    "name", ["align", *(pytest.param(name, marks=pytest.mark.thorough) for name in ("pool", "psroi", "yolo_loss"))]
)
def test_gradients(name):
    function, _, (x, *others) = CASES[name]
    check_gradient(lambda x: function(x, *map(graphc.to_tensor, others)), x)


def test_no_boxes_and_no_survivors():
    x, none, zeros = graphc.ones([2, 6, 4, 4]), graphc.ones([0, 4]), graphc.to_tensor([0, 0])
    assert [pooled(op)(x, none, zeros).shape[:2] for op in (ops.roi_align, ops.roi_pool, ops.psroi_pool)] == [
        [0, 6],
        [0, 6],
        [0, 1],
    ]
    assert ops.nms(none, 0.5, none[:, 0], zeros[:0], [0]).shape == [0]
    for found, scores in (SCORED, (SCORED[0][:, :0], SCORED[1][..., :0])):
        rows, index, counts = multiclass_nms3(graphc.to_tensor(found), graphc.to_tensor(scores), None, 2, 5, 5)
        assert (rows.shape, index.shape, counts.tolist()) == ([0, 6], [0, 1], [0, 0])
    assert yolo_loss(*(graphc.to_tensor(a if a is HEAD else a[:, :0]) for a in TRUTHS)).tolist() == pytest.approx(
        np.logaddexp(0, HEAD[:, 4::7]).sum((1, 2, 3))
    )


def test_a_chain_of_overlaps_keeps_every_other_box():
    chain = np.arange(50.0)[:, None] * [1, 0, 1, 0] + [0, 0, 2, 1]
    assert ops.nms(graphc.to_tensor(chain), 0.3).tolist() == list(range(0, 50, 2))


def test_a_deformable_tap_on_the_padding_has_no_slope():
    offsets = graphc.zeros([1, 18, 2, 2])
    offsets.stop_gradient = False
    ops.deform_conv2d(
        graphc.to_tensor([[[[1.0, 2], [4, 8]]]]), offsets, graphc.ones([1, 1, 3, 3]), padding=1
    ).sum().backward()
    assert offsets.grad[0, :2].tolist() == [[[0, 0], [0, 3]], [[0, 0], [0, 1]]]  # The first tap's, down and across.


def test_half_precision_and_layers():
    x, rois, counts = REGIONS
    x, rois = x.astype("float16"), rois.astype("float16")
    for layer, loops in ((ops.RoIAlign, align_loops), (ops.PSRoIPool, psroi_loops)):
        (got,) = run_eagerly(layer((2, 3), 0.5), x, rois, counts)
        assert got.dtype == np.float16
        assert_close(got, loops(x.astype(float), rois.astype(float), counts))
    conv, x = ops.DeformConv2D(12, 4, 3, padding=1, groups=2), graphc.to_tensor(x, "float32")
    assert_close(
        conv(x, graphc.zeros([3, 18, 8, 9])), nn.functional.conv2d(x, conv.weight, conv.bias, padding=1, groups=2)
    )


@pytest.mark.thorough
def test_a_traced_detector_is_saved_and_loaded(tmp_path):
    class Detector(nn.Layer):
        def forward(self, found, scores):
            return CASES["multiclass"][0](found, scores)

    specs = [graphc.static.InputSpec(shape, "float64") for shape in ([-1, -1, 4], [-1, 3, -1])]
    jit.save(jit.to_static(Detector(), specs), tmp_path / "model")
    for got, want in zip(
        jit.load(tmp_path / "model")(*map(graphc.to_tensor, SCORED)), multiclass_loops(*SCORED), strict=True
    ):
        assert_close(got, want)


def test_bad_arguments():
    x, rois, _ = map(graphc.to_tensor, REGIONS)
    for counts, words in (([3, 0, 3], "adds up to 6"), ([8, -1, 0], "negative"), ([1, 1, 1, 4], "4 images")):
        with pytest.raises(ValueError, match=words):
            ops.roi_align(x, rois, graphc.to_tensor(counts), 2)
    with pytest.raises(ValueError, match="12 channels"):
        ops.psroi_pool(x, rois, graphc.to_tensor([7]), 5)
    with pytest.raises(ValueError, match=r"shape \[7, 4\]"):
        ops.nms(rois[:, :3])
    with pytest.raises(IndexError, match="gt_label"):
        yolo_loss(*(graphc.to_tensor(a + 2 * (a.dtype == "int32")) for a in TRUTHS))
