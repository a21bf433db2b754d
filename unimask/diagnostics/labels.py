"""What `inspect` measures and says differently for each type of label."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from unimask.data import Graph
from unimask.diagnostics.reach import Reach
from unimask.tasks import Metric
from unimask.tasks.class_metrics import per_class

MOST_POINTS = 2000


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels that may be looked at. Each label type has a subclass."""

    graph: Graph
    y: np.ndarray
    """The graph's, with the hidden nodes or graphs unlabelled."""

    counted_as: ClassVar[str]
    """The outputs in words, given the count of `classes` and the names of the `targets`."""
    consistency_is: ClassVar[str]
    """The end of a sentence that begins "Label consistency is"."""
    strength_is: ClassVar[str] = "the log-odds of the class {}"
    """`strength` in words, given the output's name."""
    has_theory: ClassVar[bool] = False
    """Whether the theorem that gives `chance` holds for it."""

    @staticmethod
    def of(graph: Graph, shown: Tensor) -> "Labels":
        return BY_TYPE[graph.label_type](graph, graph.with_labels_of(shown).y.numpy())

    def consistency(self, reach: Reach) -> np.ndarray:
        """[real nodes]: how alike each is to the other labelled nodes that it reads: 1 at most, or NaN."""
        raise NotImplementedError

    def group_metric(self) -> Metric:
        """The score of a group of nodes or graphs."""
        raise NotImplementedError

    def label(self, node: int) -> Any:
        """For the JSON. None where it is unknown or hidden."""
        raise NotImplementedError

    def prediction(self, values: np.ndarray) -> dict[str, Any]:
        """For the JSON of a node, from its row in the table of predictions."""
        raise NotImplementedError

    def details(self, predictions: Tensor, scored: np.ndarray) -> dict[str, Any]:
        """For the JSON of a run: how the predictions for the `scored` nodes stand to their labels."""
        raise NotImplementedError

    def output_to_explain(self, prediction: Tensor) -> int:
        """Unless the user names one: the most probable class."""
        return int(prediction.argmax())

    def strength(self, predictions: Tensor, output: int) -> Tensor:
        """[rows]: how strongly each predicts one output, on a scale that does not saturate as a probability does."""
        return predictions[:, output]


class Classes(Labels):
    """One class for each node."""

    counted_as = "{classes:,} classes"
    consistency_is = "the share of a node's own class among the other labelled nodes that it reads"
    has_theory = True

    def consistency(self, reach: Reach) -> np.ndarray:
        labelled = np.where(self.y >= 0, 0, -1)
        alike = np.where(self.y[reach.rows] >= 0, reach.others_alike(self.y), np.nan)
        return reach.ratio(alike, reach.others_alike(labelled))

    def group_metric(self) -> Metric:
        """Groups of nodes by homophily often hold one class, which leaves most metrics undefined."""
        return Metric.pick(self.graph.metric if self.graph.level == "graph" else "accuracy")

    def label(self, node: int) -> str | None:
        return self.graph.classes[self.y[node]] if self.y[node] >= 0 else None

    def prediction(self, values: np.ndarray) -> dict[str, Any]:
        return {"prediction": self.graph.classes[values.argmax()], "probability": float(values.max())}

    def details(self, predictions: Tensor, scored: np.ndarray) -> dict[str, Any]:
        classes = len(self.graph.classes)
        pairs = self.y[scored] * classes + predictions.argmax(1).numpy()[scored]
        confusion = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
        return {"classes": list(self.graph.classes), "confusion": confusion.tolist()}

    def strength(self, predictions: Tensor, output: int) -> Tensor:
        others = predictions.index_fill(1, torch.tensor(output), -torch.inf)
        return predictions[:, output] - others.logsumexp(1)


class Numbers(Labels):
    """One number or several for each node."""

    counted_as = "predicting {targets}"
    strength_is = "the predicted {}"
    consistency_is = (
        "how much nearer a node's value is to those of the other labelled nodes that it reads than to everyone's, "
        "by squared differences of rank: 100% if they are equal, 0% if no nearer, and below 0 if further"
    )

    @cached_property
    def _ranks(self) -> np.ndarray:
        """From -0.5 to 0.5, so that neither the units nor an outlier count."""
        known = np.isfinite(self.y).sum(0)
        return (rankdata(self.y, axis=0, nan_policy="omit") - 0.5) / known.clip(1) - 0.5

    def consistency(self, reach: Reach) -> np.ndarray:
        gap = np.zeros(len(reach.rows))
        gap_to_everyone = np.zeros(len(reach.rows))
        for ranks in self._ranks.T:
            known = np.isfinite(ranks)
            own = ranks[reach.rows]
            filled = np.nan_to_num(ranks)
            count, total, squares = (reach.sum_of_others(values) for values in (known, filled, filled**2))
            gap += np.nan_to_num(count * own**2 - 2 * own * total + squares)
            # The ranks' mean is 0, and a node adds nothing to its own sum of gaps.
            mean_gap = (known.sum() * own**2 + (filled**2).sum()) / max(known.sum() - 1, 1)
            gap_to_everyone += np.nan_to_num(count * mean_gap)
        return 1 - reach.ratio(gap.clip(0), gap_to_everyone)

    def group_metric(self) -> Metric:
        """An error, since R2 would set each group against its own variance."""
        return Metric.pick("rmse" if self.graph.metric == "rmse" else "mae")

    def label(self, node: int) -> float | dict[str, float] | None:
        return self._named(self.y[node])

    def prediction(self, values: np.ndarray) -> dict[str, Any]:
        return {"prediction": self._named(values)}

    def details(self, predictions: Tensor, scored: np.ndarray) -> dict[str, Any]:
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(scored))
        values = {}
        for target, true, predicted in zip(self.graph.targets, self.y.T, predictions.numpy().T, strict=True):
            nodes = np.sort(shuffled[np.isfinite(true[shuffled])][:MOST_POINTS])
            values[target] = {"true": true[nodes].tolist(), "predicted": predicted[nodes].tolist()}
        return {"values": values}

    def output_to_explain(self, prediction: Tensor) -> int:
        return 0

    def _named(self, row: np.ndarray) -> float | dict[str, float] | None:
        known = {name: float(cell) for name, cell in zip(self.graph.targets, row, strict=True) if np.isfinite(cell)}
        if not known:
            return None
        return known if len(row) > 1 else float(row[0])


class ClassSets(Labels):
    """Any count of classes for each node."""

    counted_as = "any of {classes:,} classes"
    consistency_is = "the share of a node's own classes that the other labelled nodes that it reads have, on average"

    def consistency(self, reach: Reach) -> np.ndarray:
        shared = np.zeros(len(reach.rows))
        possible = np.zeros(len(reach.rows))
        for cells in self.y.T:
            has_it = cells[reach.rows] == 1
            shared[has_it] += reach.sum_of_others(cells == 1)[has_it]
            possible[has_it] += reach.sum_of_others(np.isfinite(cells))[has_it]
        return reach.ratio(shared, possible)

    def group_metric(self) -> Metric:
        return Metric.for_labels("multilabel").get(self.graph.metric) or Metric.pick("roc_auc")

    def label(self, node: int) -> list[str] | None:
        return self._named(self.y[node] == 1) if np.isfinite(self.y[node]).any() else None

    def prediction(self, values: np.ndarray) -> dict[str, Any]:
        probabilities = dict(zip(self.graph.classes, values.tolist(), strict=True))
        return {"prediction": self._named(values > 0.5), "probabilities": probabilities}

    def details(self, predictions: Tensor, scored: np.ndarray) -> dict[str, Any]:
        return {"per_class": per_class(predictions[scored], torch.from_numpy(self.y[scored]), self.graph.classes)}

    def _named(self, chosen: np.ndarray) -> list[str]:
        return [self.graph.classes[number] for number in np.flatnonzero(chosen)]


BY_TYPE: dict[str, type[Labels]] = {"class": Classes, "number": Numbers, "multilabel": ClassSets}
