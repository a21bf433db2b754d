import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sklearn
from unimask.training.metrics import per_class, score


@given(st.integers(2, 5), st.integers(2, 60), st.booleans(), st.integers(0, 1000))
def test_metrics_equal_scikit_learn(classes, nodes, ties, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=nodes)
    assume(len(set(labels)) > 1)
    logits = random.normal(size=(nodes, classes)).astype(np.float32)
    if ties:
        logits = logits[random.integers(2, size=nodes)]
    chances, predicted = softmax(logits.astype(float), axis=1), logits.argmax(1)
    positives = [int(labels.mean() <= 0.5)] if classes == 2 else np.unique(labels)
    expected = {
        "accuracy": sklearn.accuracy_score(labels, predicted),
        "macro_f1": sklearn.f1_score(labels, predicted, average="macro"),
        "roc_auc": np.mean([sklearn.roc_auc_score(labels == c, chances[:, c]) for c in positives]),
        "pr_auc": np.mean([sklearn.average_precision_score(labels == c, chances[:, c]) for c in positives]),
    }
    assert {name: score(name, logits, labels) for name in expected} == pytest.approx(expected)

    table = per_class(logits, labels, tuple("abcde"[:classes]))
    columns = sklearn.precision_recall_fscore_support(labels, predicted, labels=range(classes), zero_division=0)
    np.testing.assert_allclose([list(row.values()) for row in table.values()], np.transpose(columns))


def test_ranking_survives_saturated_probabilities():
    assert score("roc_auc", np.array([[0, 100], [0, 200]], np.float32), np.array([0, 1])) == 1


def test_a_ranking_of_one_class_is_undefined():
    assert score("pr_auc", np.zeros((3, 2)), np.ones(3, int)) is None
