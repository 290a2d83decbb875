import numpy as np
import pytest
from harness import check_op, normal
from sklearn.metrics import roc_auc_score, top_k_accuracy_score

import graphc
from graphc import metric

SCORES, LABELS = normal(40, 5), np.arange(40) % 5


def test_accuracy_against_scikit_learn():
    check_op(
        lambda x, y: [metric.accuracy(x, y), metric.accuracy(x, y.unsqueeze(1), k=3)],
        lambda x, y: [top_k_accuracy_score(y, x, k=k) for k in (1, 3)],
        SCORES,
        LABELS,
        unknown=[0],
    )


def test_ties_nan_and_foreign_labels_do_not_inflate_accuracy():
    scores = graphc.to_tensor([[1.0, 1.0], [1.0, 1.0], [np.nan, np.nan], [-1.0, -1.0]])
    correct, total = graphc.zeros([], "int32"), graphc.zeros([], "int32")
    assert float(metric.accuracy(scores, graphc.to_tensor([0, 1, 0, 7]), 1, correct, total)) == 0.25
    assert (int(correct), int(total)) == (1, 4)


def test_accuracy_accumulates_over_batches():
    meter = metric.Accuracy(topk=(1, 2))
    meter.update(meter.compute(graphc.to_tensor(SCORES[:9]), graphc.to_tensor(LABELS[:9, None])))
    meter.update(meter.compute(graphc.to_tensor(SCORES[9:]), graphc.to_tensor(np.eye(5)[LABELS[9:]])))
    assert meter.accumulate() == [top_k_accuracy_score(LABELS, SCORES, k=k) for k in (1, 2)]
    assert meter.name() == ["acc_top1", "acc_top2"]
    meter.reset()
    assert meter.accumulate() == [0, 0]


def test_auc_against_scikit_learn():
    positive, meter = np.round(np.abs(np.tanh(SCORES[:, 0])), 1), metric.Auc()
    for rows in np.split(np.arange(40), 2):
        meter.update(np.stack([1 - positive, positive], 1)[rows], LABELS[rows, None] % 2)
    assert meter.accumulate() == pytest.approx(roc_auc_score(LABELS % 2, positive))
    with pytest.raises(ValueError, match="probabilities"):
        meter.update(np.array([[0, 2.0]]), np.array([1]))


def test_precision_recall_and_the_area_under_their_curve():
    scores, labels = np.array([0.9, 0.8, 0.7, 0.5, 0.1]), np.array([[1], [0], [1], [1], [1]])
    metrics = [graphc.metric.Precision(), graphc.metric.Recall(), graphc.metric.Auc("PR")]
    for each, preds in zip(metrics, [scores, scores[:, None], np.stack([1 - scores, scores], 1)], strict=True):
        each.update(graphc.to_tensor(preds[:2]), labels[:2])
        each.update(preds[2:], labels[2:])
    assert [each.accumulate() for each in metrics] == pytest.approx([3 / 4, 2 / 4, (1 + 2 / 3 + 3 / 4 + 4 / 5) / 4])
