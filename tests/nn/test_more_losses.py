import itertools

import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, normal, run_eagerly
from scipy import special, stats

import graphc
from graphc import nn, static
from graphc.nn import functional as F

X, Y, Z = (normal(4, 5, dtype="float64", seed=seed) for seed in range(3))
SIGNS, CLASSES = np.array([1, -1, -1, 1]), np.array([0, 4, 2, 4])
LISTS = np.array([[3, 0, -1, 1, 1], [-1, 2, 2, 2, 2], [0, 1, 2, 3, 4], [2, 2, 4, -1, 0]])
WEIGHT = np.arange(1.0, 6)


def hinge(x):
    return np.maximum(x, 0)


def manhattan(a, b):
    return abs(a - b).sum(-1)


def layers(x, y, z, signs, classes, lists):
    flags, none = (y.detach() > 0).cast(x.dtype), {"reduction": "none"}
    weight = graphc.to_tensor(WEIGHT).cast(x.dtype)
    return [
        nn.MarginRankingLoss(0.3, **none)(x, y, signs[:, None]),
        nn.HingeEmbeddingLoss(0.5, **none)(x, signs[:, None]),
        nn.CosineEmbeddingLoss(-0.2, **none)(x, y, signs),
        nn.TripletMarginLoss(2, 3, 0, **none)(x, y, z),
        nn.TripletMarginWithDistanceLoss(manhattan, swap=True, reduction="sum")(x, y, z),
        nn.MultiMarginLoss(2, 0.7, weight, **none)(x, classes),
        nn.MultiLabelMarginLoss(**none)(x, lists),
        nn.SoftMarginLoss()(x, flags * 2 - 1),
        nn.MultiLabelSoftMarginLoss(weight, **none)(x, flags),
        nn.PoissonNLLLoss(full=True, **none)(x, y * y),
        nn.PoissonNLLLoss(False)(x * x, y * y),
        nn.GaussianNLLLoss(True, **none)(x, y, z[:, 0] ** 2 + 0.1),
        F.sigmoid_focal_loss(x, flags, weight[1:2], 0.3, 1.5, "none"),
        F.dice_loss(F.softmax(x), classes[:, None]),
        F.npair_loss(x, y, classes, 0.1),
    ]


def references(x, y, z, signs, classes, lists):
    flags, rows, norm, chosen = y > 0, np.arange(4), np.linalg.norm, np.eye(5)[classes]
    cosine, right = (x * y).sum(1) / norm(x, axis=1) / norm(y, axis=1), special.expit(np.where(y > 0, x, -x))
    targets = [list(itertools.takewhile(lambda c: c >= 0, row)) for row in lists]
    counts, alike = y * y, classes[:, None] == classes
    stirling = np.where(counts > 1, counts * np.log(counts) - counts + np.log(2 * np.pi * counts) / 2, 0)
    return [
        hinge(0.3 - signs[:, None] * (x - y)),
        np.where(signs[:, None] == 1, x, hinge(0.5 - x)),
        np.where(signs == 1, 1 - cosine, hinge(cosine + 0.2)),
        hinge(norm(x - y, 3, 1) - norm(x - z, 3, 1) + 2),
        hinge(manhattan(x, y) - np.minimum(manhattan(x, z), manhattan(y, z)) + 1).sum(),
        (hinge(0.7 - x[rows, classes, None] + x) ** 2 * (1 - chosen)).mean(1) * WEIGHT[classes],
        [
            sum(hinge(1 - r[t] + r[c]) for t in ts for c in range(5) if c not in ts) / 5
            for r, ts in zip(x, targets, strict=True)
        ],
        -np.log(right).mean(),
        -(np.log(right) * WEIGHT).mean(1),
        np.exp(x) - counts * x + stirling,
        (x * x - counts * np.log(x * x + 1e-8)).mean(),
        -stats.norm(x, np.sqrt(z[:, :1] ** 2 + 0.1)).logpdf(y),
        -np.where(flags, 0.3, 0.7) * (1 - right) ** 1.5 * np.log(right) / 2,
        (1 - 2 * special.softmax(x, 1)[rows, classes] / (2 + 1e-5)).mean(),
        ((x * x + y * y).sum() / 40 - (alike / alike.sum(1, keepdims=True) * special.log_softmax(x @ y.T, 1)).sum())
        / 4,
    ]


def test_values():
    check_op(layers, references, X, Y, Z, SIGNS, CLASSES, LISTS, unknown=[0], tolerance=1e-9)


@pytest.mark.thorough
def test_gradients():
    check_gradient(layers, X, Y, Z, SIGNS, CLASSES, LISTS, unknown=[0])


def test_half_precision_keeps_its_dtype():
    halves = [array.astype("float16") for array in (X, Y, Z)]
    wanted = references(*(array.astype("float64") for array in halves), SIGNS, CLASSES, LISTS)
    for got, want in zip(run_eagerly(layers, *halves, SIGNS, CLASSES, LISTS), wanted, strict=True):
        assert got.dtype == "float16"
        assert_close(got, want, 2e-2)


def test_saturated_and_tiny_operands_keep_useful_gradients():
    logit, variance = (graphc.to_tensor(values, stop_gradient=False) for values in ([200.0, -200.0], [0.0, 0.0]))
    F.sigmoid_focal_loss(logit, graphc.ones([2]), gamma=0.5).backward()
    F.gaussian_nll_loss(graphc.ones([2]), graphc.zeros([2]), variance).backward()
    assert logit.grad.tolist() == [0, -0.25] and (variance.grad < 0).all()


LOGITS = normal(5, 4, 3, dtype="float64")
CTC = np.array([[1, 2, 1], [2, 2, -7], [9, 9, 9], [1, 1, 1]]), np.array([5, 4, 2, 4]), np.array([3, 2, 0, 3])


def ctc_by_enumeration(logits, labels, frames, counts):
    scores, losses = special.log_softmax(logits, 2), []
    for sample, (label, time, count) in enumerate(zip(labels, frames, counts, strict=True)):
        paths = itertools.product(range(3), repeat=time)
        paths = [path for path in paths if [c for c, _ in itertools.groupby(path) if c] == list(label[:count])]
        losses.append(-special.logsumexp([scores[range(time), sample, path].sum() for path in paths]) if paths else 0)
    return losses, np.mean(losses / np.maximum(counts, 1))


def test_ctc_sums_over_every_path():
    padded = LOGITS.copy()
    padded[2:, 2] = np.nan
    both = lambda *args: [nn.CTCLoss(reduction=how)(*args) for how in ("none", "mean")]  # noqa: E731
    check_op(both, ctc_by_enumeration, padded, *CTC, unknown=[0, 1])


def gradient(function, array, *others, **options):
    x = graphc.to_tensor(array, stop_gradient=False)
    loss = function(x, *map(graphc.to_tensor, others), reduction="none", **options)
    return loss.numpy(), graphc.grad(loss.sum(), x)[0].numpy()


def test_ctc_options():
    (losses, plain), (same, scaled) = (gradient(F.ctc_loss, LOGITS, *CTC, norm_by_times=on) for on in (False, True))
    assert_close(same, losses)
    assert_close(scaled, plain / CTC[1][:, None])
    assert_close(gradient(F.ctc_loss, LOGITS[..., ::-1], 2 - CTC[0], *CTC[1:], blank=2)[0], losses)
    impossible = np.where(np.arange(3) == 1, -np.inf, LOGITS)
    assert gradient(F.ctc_loss, impossible, *CTC)[0][0] == np.inf
    losses, slopes = gradient(F.ctc_loss, impossible, *CTC, zero_infinity=True)
    assert losses[0] == 0 and not slopes[:, 0].any() and np.isfinite(slopes).all()


LATTICE = special.log_softmax(normal(3, 4, 3, 5, dtype="float64"), 3)
RNNT = np.array([[1, 4], [2, -1], [7, 7]]), np.array([4, 2, 3]), np.array([2, 1, 0])


def transducer_by_recursion(x, labels, frames, counts):
    def rest(b, t, u):
        if t == frames[b]:
            return -np.inf
        waiting = x[b, t, u, 0] + (0 if (t + 1, u) == (frames[b], counts[b]) else rest(b, t + 1, u))
        return np.logaddexp(waiting, x[b, t, u, labels[b, u]] + rest(b, t, u + 1)) if u < counts[b] else waiting

    return np.array([-rest(b, 0, 0) for b in range(len(x))])


def test_the_transducer_sums_over_every_path():
    check_op(nn.RNNTLoss(reduction="none"), transducer_by_recursion, LATTICE, *RNNT, unknown=[0, 1, 2])
    plain, eager = (gradient(F.rnnt_loss, LATTICE, *RNNT, fastemit_lambda=boost)[1] for boost in (0, 0.5))
    assert_close(eager, plain * [1, 1.5, 1.5, 1.5, 1.5])


@pytest.mark.thorough
def test_alignment_gradients_ignore_the_padding():
    padded = LOGITS.copy()
    padded[2:, 2] = np.nan
    check_gradient(F.ctc_loss, padded, *CTC, unknown=[0, 1])
    check_gradient(nn.RNNTLoss(fastemit_lambda=0), LATTICE, *RNNT, unknown=[0, 1])


def test_adaptive_softmax_is_a_distribution_and_trains_every_cluster():
    def adaptive(x, head, down, up, label):
        return F.adaptive_log_softmax_with_loss(x, label, head, [[down, up]], [2, 5])

    def reference(x, head, down, up, label):
        first, second = special.log_softmax(x @ head, 1), special.log_softmax(x @ down @ up, 1)
        picked = np.hstack([first[:, :2], first[:, 2:] + second])[range(4), label]
        return picked, -picked.mean()

    weights = [normal(*shape, dtype="float64") for shape in ((5, 3), (5, 2), (2, 3))]
    check_op(adaptive, reference, X, *weights, CLASSES, unknown=[0])
    layer, x = nn.AdaptiveLogSoftmaxWithLoss(5, 6, [2, 4], div_value=2, head_bias=True).double(), graphc.to_tensor(X)
    (picked, loss), table = layer(x, graphc.to_tensor(CLASSES)), layer.log_prob(x).numpy()
    loss.backward()
    assert_close(picked.numpy(), table[range(4), CLASSES])
    assert_close(np.exp(table).sum(1), np.ones(4))
    assert layer.predict(x).tolist() == table.argmax(1).tolist()
    assert [p.grad.numpy().any() for p in layer.parameters()] == [True] * 6


@pytest.mark.thorough
def test_ctc_exports_with_free_lengths(tmp_path):
    specs = [static.InputSpec([None] * a.ndim, a.dtype.name) for a in (LOGITS, *CTC)]
    graphc.jit.save(nn.CTCLoss(), str(tmp_path / "m"), specs)
    got = graphc.jit.load(str(tmp_path / "m"))(*map(graphc.to_tensor, (LOGITS, *CTC)))
    assert_close(got.numpy(), ctc_by_enumeration(LOGITS, *CTC)[1])


@pytest.mark.parametrize(
    "function, arrays, message",
    [
        (F.ctc_loss, (LOGITS, CTC[0], CTC[1] + 1, CTC[2]), "in input_lengths, the length 6"),
        (F.ctc_loss, (LOGITS, CTC[0] + 1, *CTC[1:]), "label 3 is out of range"),
        (lambda *args: F.ctc_loss(*args, blank=3), (LOGITS, *CTC), "blank=3 needs 4 classes"),
        (F.rnnt_loss, (LATTICE, RNNT[0][:, :1], *RNNT[1:]), r"label must have the shape \[3, 2\]"),
        (F.gaussian_nll_loss, (X, Y, Z), "variance must not be negative"),
        (F.gaussian_nll_loss, (X, Y, abs(Z[:, :2])), "variance must have the shape"),
        (F.multi_label_margin_loss, (X, LISTS - 1), "label -2 is out of range"),
        (nn.TripletMarginWithDistanceLoss(lambda a, b: a - b), (X, Y, Z), "distance must not be negative"),
        (lambda: nn.CTCLoss(reduction="all"), (), "reduction must be one of"),
        (lambda: nn.AdaptiveLogSoftmaxWithLoss(4, 5, [3, 2]), (), "ascending"),
    ],
)
def test_mistakes_are_named(function, arrays, message):
    with pytest.raises(ValueError, match=message):
        run_eagerly(function, *arrays)


def test_the_soft_labels_of_a_multi_label_loss_get_a_gradient():
    def reference(x, label):
        return (np.logaddexp(0, x) - label * x).mean()

    arrays = normal(3, 4, dtype="float64"), abs(normal(3, 4, dtype="float64", seed=1)) % 1
    check_op(F.multi_label_soft_margin_loss, reference, *arrays)
    check_gradient(F.multi_label_soft_margin_loss, *arrays)
