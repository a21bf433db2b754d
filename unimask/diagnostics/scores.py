"""How a model's predictions stand to the labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unimask.diagnostics.labels import Labels
from unimask.tasks import Metric, Model


@dataclass(frozen=True, eq=False)
class Scores:
    """Predictions for the items of a graph or collection: its nodes, or its graphs."""

    predictions: Tensor
    """[items, outputs], with NaN for an item that was not predicted."""
    labels: Labels
    scored: np.ndarray
    """[items], Boolean: those on which scores are measured."""

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, labels: Labels, scored: Tensor, items: np.ndarray | None = None) -> "Scores":
        """`items` are those of `labels` that the model is bound to (default: all)."""
        binding = model.binding
        found = binding.task.predictions(model.outputs_of(binding.parts()).fused.cpu().double())
        predictions = found
        if items is not None:
            predictions = found.new_full((len(scored), found.shape[1]), torch.nan)
            predictions[items] = found
        return cls(predictions, labels, scored.numpy())

    def figures(self) -> dict[str, Any]:
        """For the JSON of a run."""
        group_metric = self.labels.group_metric()
        return {
            "score": self._score(Metric.pick(self.labels.graph.metric), self.scored),
            "group_metric": group_metric.by,
            group_metric.by: self._score(group_metric, self.scored),
            **self.labels.details(self.predictions, self.scored),
        }

    def of_group(self, inside: np.ndarray) -> dict[str, Any]:
        """The size and the score of the items in a Boolean mask."""
        metric = self.labels.group_metric()
        return {
            f"{self.labels.graph.level}s": int(inside.sum()),
            "scored": int((inside & self.scored).sum()),
            metric.by: self._score(metric, inside & self.scored),
        }

    def _score(self, metric: Metric, items: np.ndarray) -> float | None:
        return metric.score(self.predictions[items], torch.from_numpy(self.labels.y[items]))


def by_powers_of_two(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Boolean masks under names such as `4-7`."""
    powers = np.frexp(counts)[1]
    return {
        str(power) if power < 2 else f"{2 ** (power - 1):,}-{2**power - 1:,}": powers == power
        for power in np.unique(powers).tolist()
    }
