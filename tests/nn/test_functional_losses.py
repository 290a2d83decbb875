import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, normal, run_compiled, run_eagerly
from scipy import special

import graphc
from graphc.nn import functional as F

LABELS = np.array([2, 0, 3, 1, 2])
WEIGHTS = np.array([0.5, 1.0, 2.0, 0.25])
SOFT = special.softmax(normal(5, 4, dtype="float64", seed=1), 1)


def class_losses(x, label):
    weight, soft, masked = graphc.to_tensor(WEIGHTS), graphc.to_tensor(SOFT), graphc.where(label == 2, -100, label)
    return [
        F.cross_entropy(x, label),
        F.cross_entropy(x, label[:, None], reduction="none"),
        F.cross_entropy(x.T, label, axis=0, reduction="none"),
        F.cross_entropy(x, masked),
        F.cross_entropy(x, label, ignore_index=2),
        F.cross_entropy(x, masked, weight),
        F.cross_entropy(F.softmax(x), label, use_softmax=False, reduction="sum"),
        F.cross_entropy(x, soft, weight, soft_label=True),
        F.cross_entropy(F.softmax(x), soft, soft_label=True, use_softmax=False),
        F.cross_entropy(x, label, ignore_index=2, label_smoothing=0.2),
        *F.softmax_with_cross_entropy(x, label[:, None], return_softmax=True),
        F.nll_loss(F.log_softmax(x), masked),
        F.nll_loss(F.log_softmax(x), label, weight, reduction="none"),
    ]


def test_class_losses():
    def reference(x, label):
        surprise = -special.log_softmax(x, 1)
        each, soft, kept = surprise[np.arange(5), label], (surprise * SOFT).sum(1), label != 2
        return [
            each.mean(),
            each[:, None],
            each,
            (each * kept).mean(),
            each[kept].mean(),
            np.average(each, weights=WEIGHTS[label] * kept),
            each.sum(),
            np.average(soft, weights=SOFT @ WEIGHTS),
            soft.mean(),
            (0.8 * each + 0.2 * surprise.mean(1))[kept].mean(),
            each[:, None],
            np.exp(-surprise),
            each[kept].mean(),
            each * WEIGHTS[label],
        ]

    check_op(class_losses, reference, normal(5, 4, dtype="float64"), LABELS, unknown=[0])
    check_gradient(class_losses, normal(5, 4, dtype="float64"), LABELS, order=2)


def test_cross_entropy_of_extreme_and_masked_logits():
    x = graphc.to_tensor([[1e4, -1e4, -np.inf]], stop_gradient=False)
    for label, soft in (([1], False), ([[0.0, 1.0, 0.0]], True)):
        loss = F.cross_entropy(x, graphc.to_tensor(label), soft_label=soft)
        assert_close(loss.numpy(), 2e4)
        assert_close(graphc.grad(loss, x)[0].numpy(), [[1, -1, 0]])


def test_a_label_outside_the_classes_raises_and_names_its_feed():
    arrays = normal(2, 4), np.array([1, 4])
    with pytest.raises(IndexError, match="label 4"):
        run_eagerly(F.cross_entropy, *arrays)
    with pytest.raises(IndexError, match=r"label 4.*'x1'"):
        run_compiled(F.cross_entropy, *arrays)


def test_labels_are_not_broadcast_over_the_batch():
    with pytest.raises(ValueError, match="label"):
        run_compiled(F.cross_entropy, normal(2, 4), np.array([1]), unknown=[0])


def elementwise_losses(x):
    p, y, weight = F.sigmoid(x), graphc.to_tensor(SOFT), graphc.to_tensor(WEIGHTS)
    return [
        F.mse_loss(x, y),
        F.square_error_cost(x, y),
        F.l1_loss(x, y, "sum"),
        F.smooth_l1_loss(x, y, "none", delta=0.5),
        F.smooth_l1_loss(x, y, delta=0.5, is_huber=False),
        F.kl_div(x, y, "batchmean"),
        F.kl_div(x, y.log(), log_target=True),
        F.log_loss(p, y, 0.01),
        F.binary_cross_entropy(p, y, weight),
        F.binary_cross_entropy_with_logits(x, y, reduction="none", pos_weight=weight),
    ]


def test_elementwise_losses():
    def reference(x):
        p, error, divergence = special.expit(x), x - SOFT, SOFT * (np.log(SOFT) - x)
        return [
            (error**2).mean(),
            error**2,
            abs(error).sum(),
            special.huber(0.5, error),
            special.huber(0.5, error).mean() * 2,
            divergence.sum() / 5,
            divergence.mean(),
            -SOFT * np.log(p + 0.01) - (1 - SOFT) * np.log(1.01 - p),
            (-WEIGHTS * (SOFT * np.log(p) + (1 - SOFT) * np.log(1 - p))).mean(),
            -WEIGHTS * SOFT * np.log(p) - (1 - SOFT) * np.log(1 - p),
        ]

    check_op(elementwise_losses, reference, normal(5, 4, dtype="float64"), unknown=[0])
    check_gradient(elementwise_losses, normal(5, 4, dtype="float64"), order=2)


def test_binary_cross_entropy_is_finite_at_certainty():
    p, y = graphc.to_tensor([0.0, 1.0, 0.0, 1.0]), graphc.to_tensor([0.0, 0.0, 1.0, 1.0])
    assert_close(F.binary_cross_entropy(p, y, reduction="none").numpy(), [0, 100, 100, 0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: F.mse_loss(x, x, "average"), ValueError, "'average'"),
        (lambda x: F.cross_entropy(x, x), TypeError, "integer"),
        (lambda x: F.cross_entropy(x, graphc.to_tensor([0, 1, 2])), ValueError, "label"),
        (lambda x: F.cross_entropy(x, graphc.to_tensor([0, 1]), graphc.ones([2])), ValueError, "weight"),
        (lambda x: F.cross_entropy(x, x, soft_label=True, ignore_index=1), ValueError, "ignore_index"),
        (lambda x: F.binary_cross_entropy(x * 2, x), ValueError, "between 0 and 1"),
        (lambda x: F.binary_cross_entropy_with_logits(x, x[:, :1]), ValueError, "label"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call(graphc.ones([2, 3]))
