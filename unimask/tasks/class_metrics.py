"""Metrics for one class per row, and for any count of classes. No shape depends on the values."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.tasks.metric import Metric


class ClassMetric(Metric):
    """A share that is better the higher it is."""

    label_types: ClassVar[tuple[str, ...]] = ("class", "multilabel")
    higher_is_better = True
    is_share = True


class Accuracy(ClassMetric, by="accuracy"):
    """The share of right predictions. For multi-label, the mean over the classes of each one's share."""

    def compute(self, predictions: Tensor, labels: Tensor) -> Tensor:
        if labels.dim() == 1:
            return (predictions.argmax(1) == labels).double().mean()
        right = ((predictions > 0) == labels).sum(0)
        return (right.double() / labels.isfinite().sum(0)).nanmean()


class RocAuc(ClassMetric, by="roc_auc"):
    """The share of negatives that a positive outranks, where a tie counts half; the mean over the classes."""

    label_types = (*ClassMetric.label_types, "link")
    title = "ROC-AUC"

    def compute(self, predictions: Tensor, labels: Tensor) -> Tensor:
        ranking = Ranking(predictions, labels)
        below = ranking.negatives_before.gather(1, ranking.tie_start)
        below_or_tied = ranking.negatives_before.gather(1, ranking.tie_end())
        return ranking.mean_over_positives((below + below_or_tied) / (2 * ranking.negatives))


class PrAuc(ClassMetric, by="pr_auc"):
    """Average precision; the mean over the classes."""

    title = "PR-AUC"

    def compute(self, predictions: Tensor, labels: Tensor) -> Tensor:
        ranking = Ranking(predictions, labels)
        true = ranking.positives - ranking.positives_before.gather(1, ranking.tie_start)
        false = ranking.negatives - ranking.negatives_before.gather(1, ranking.tie_start)
        return ranking.mean_over_positives(true / (true + false))


class MacroF1(ClassMetric, by="macro_f1"):
    """The mean F1 of the classes that are among the labels or the predictions."""

    title = "macro-F1"

    def compute(self, predictions: Tensor, labels: Tensor) -> Tensor:
        right, predicted, actual = class_counts(predictions, labels)
        return (2 * right.double() / (predicted + actual)).nanmean()


class Ranking:
    """For each class against the rest, the rows by rising confidence: [classes, rows]. Of two, the rarer alone."""

    def __init__(self, predictions: Tensor, labels: Tensor) -> None:
        if labels.dim() == 2:
            confidence = predictions.T
            truth = labels.T
        elif predictions.shape[1] == 2:
            second_is_rarer = 2 * labels.sum() <= len(labels)
            margin = predictions[:, 1] - predictions[:, 0]
            confidence = torch.where(second_is_rarer, margin, -margin)[None]
            truth = (labels == second_is_rarer)[None]
        else:
            confidence = predictions.log_softmax(1).T
            truth = labels == torch.arange(predictions.shape[1], device=labels.device)[:, None]
        self.confidence, order = confidence.contiguous().sort(1)
        truth = truth.gather(1, order)
        self.is_positive = truth == 1
        self.positives_before = F.pad(self.is_positive.cumsum(1), (1, 0)).double()
        self.negatives_before = F.pad((truth == 0).cumsum(1), (1, 0)).double()
        self.positives = self.positives_before[:, -1:]
        self.negatives = self.negatives_before[:, -1:]
        self.tie_start = torch.searchsorted(self.confidence, self.confidence)

    def tie_end(self) -> Tensor:
        return torch.searchsorted(self.confidence, self.confidence, right=True)

    def mean_over_positives(self, values: Tensor) -> Tensor:
        """Within each class, then over the classes that have both positives and negatives."""
        by_class = values.where(self.is_positive, 0).sum(1, keepdim=True) / self.positives
        return by_class.where(self.negatives > 0, torch.nan).nanmean()


def class_counts(predictions: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each class: the rows rightly predicted as it, predicted as it, and labelled as it."""
    if labels.dim() == 1:
        classes = torch.arange(predictions.shape[1], device=labels.device)
        predicted = predictions.argmax(1, keepdim=True) == classes
        actual = labels[:, None] == classes
    else:
        predicted = (predictions > 0) & labels.isfinite()
        actual = labels == 1
    return (predicted & actual).sum(0), predicted.sum(0), actual.sum(0)


def per_class(predictions: Tensor, labels: Tensor, classes: tuple[str, ...]) -> dict[str, dict[str, float]]:
    """Precision, recall, F1 and the number of nodes of each class. A ratio of nothing is 0."""
    counts = [count.tolist() for count in class_counts(predictions, labels)]
    return {
        name: {
            "precision": right / max(predicted, 1),
            "recall": right / max(actual, 1),
            "f1": 2 * right / max(predicted + actual, 1),
            "nodes": actual,
        }
        for name, right, predicted, actual in zip(classes, *counts, strict=True)
    }
