"""Every metric against scikit-learn, with ties and empty cells."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sklearn

from unimask.tasks import Metric
from unimask.tasks.class_metrics import per_class


def score(name, predictions, labels):
    return Metric.pick(name).score(torch.tensor(predictions), torch.tensor(labels))


def scores(label_type, predictions, labels):
    return {name: score(name, predictions, labels) for name in Metric.for_labels(label_type)}


def mean_over_columns(function, labels, predictions, least_values=1):
    """Each column on its filled cells, if they hold enough different values."""
    results = []
    for truth, predicted in zip(labels.T, predictions.T, strict=True):
        known = ~np.isnan(truth)
        if len(set(truth[known])) >= least_values:
            results.append(function(truth[known], predicted[known]))
    return np.mean(results) if results and not np.isnan(results).all() else None


@given(st.integers(2, 5), st.integers(2, 60), st.booleans(), st.integers(0, 1000))
def test_one_class_each(classes, nodes, ties, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=nodes)
    assume(len(set(labels)) > 1)
    logits = random.normal(size=(nodes, classes)).astype(np.float32)
    if ties:
        logits = logits[random.integers(2, size=nodes)]
    chances = softmax(logits.astype(float), axis=1)
    predicted = logits.argmax(1)
    positives = [int(labels.mean() <= 0.5)] if classes == 2 else np.unique(labels)
    expected = {
        "accuracy": sklearn.accuracy_score(labels, predicted),
        "macro_f1": sklearn.f1_score(labels, predicted, average="macro"),
        "roc_auc": np.mean([sklearn.roc_auc_score(labels == c, chances[:, c]) for c in positives]),
        "pr_auc": np.mean([sklearn.average_precision_score(labels == c, chances[:, c]) for c in positives]),
    }
    assert scores("class", logits, labels) == pytest.approx(expected)

    table = per_class(torch.tensor(logits), torch.tensor(labels), tuple("abcde"[:classes]))
    columns = sklearn.precision_recall_fscore_support(labels, predicted, labels=range(classes), zero_division=0)
    np.testing.assert_allclose([list(row.values()) for row in table.values()], np.transpose(columns))


@given(st.integers(1, 5), st.integers(2, 40), st.booleans(), st.sampled_from([0, 0.3, 0.8]), st.integers(0, 1000))
def test_multi_label(classes, nodes, ties, empty, seed):
    random = np.random.default_rng(seed)
    labels = (random.random((nodes, classes)) < 0.4).astype(np.float32)
    labels[random.random(labels.shape) < empty] = np.nan
    logits = random.normal(size=labels.shape).round(0 if ties else 6)
    f1 = [
        sklearn.f1_score(truth[known], predicted[known])
        for truth, predicted, known in zip(labels.T, logits.T > 0, ~np.isnan(labels.T), strict=True)
        if truth[known].any() or predicted[known].any()
    ]
    expected = {
        "accuracy": mean_over_columns(sklearn.accuracy_score, labels, logits > 0),
        "macro_f1": np.mean(f1) if f1 else None,
        "roc_auc": mean_over_columns(sklearn.roc_auc_score, labels, logits, least_values=2),
        "pr_auc": mean_over_columns(sklearn.average_precision_score, labels, logits, least_values=2),
    }
    assert scores("multilabel", logits, labels) == pytest.approx(expected)


@given(st.integers(1, 3), st.integers(2, 40), st.sampled_from([0, 1e9]), st.sampled_from([0, 0.7]), st.integers(0, 999))
def test_numbers(targets, nodes, offset, empty, seed):
    random = np.random.default_rng(seed)
    labels = offset + random.integers(4, size=(nodes, targets)) / 10
    predictions = labels + random.normal(size=labels.shape)
    labels[random.random(labels.shape) < empty] = np.nan
    expected = {
        "mae": mean_over_columns(sklearn.mean_absolute_error, labels, predictions),
        "rmse": mean_over_columns(sklearn.root_mean_squared_error, labels, predictions),
        "r2": mean_over_columns(sklearn.r2_score, labels, predictions, least_values=2),
    }
    assert scores("number", predictions, labels) == pytest.approx(expected)


def test_ranking_survives_saturated_probabilities():
    assert score("roc_auc", np.array([[0, 100], [0, 200]], np.float32), np.array([0, 1])) == 1


def test_labels_that_do_not_vary_leave_it_undefined():
    assert score("pr_auc", np.zeros((3, 2)), np.ones(3, int)) is None
    assert score("r2", np.zeros((3, 1)), np.full((3, 1), 0.1)) is None  # whose mean is not exactly 0.1


@pytest.mark.parametrize(
    ("name", "value", "shown"), [("accuracy", 0.5, "50.00%"), ("mae", 0.5, "0.5000"), ("mae", 1234.5, "1,234")]
)
def test_an_error_is_never_a_percentage(name, value, shown):
    assert Metric.pick(name).say(value) == shown
