"""One number or several for each row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unimask.data import Graph
from unimask.errors import InputError
from unimask.tasks.task import ClassWeights, Task


class Regression(Task, by="regression"):
    """Targets in the training labels' standard units. The loss is the absolute error for `mae`, else the squared."""

    label_type = "number"
    constant_name = "mean"

    def fit(self, graph: Graph, labels: Tensor, weights: ClassWeights) -> dict[str, Tensor]:
        if weights not in (None, "auto"):
            raise InputError("train.class_weights: the label is a number, and has no classes. Leave this key out.")
        centre = labels.nanmean(0).nan_to_num(0)
        scale = (labels - centre).square().nanmean(0).sqrt()
        return {"centre": centre, "scale": scale.where(scale > 0, 1)}

    def targets(self, labels: Tensor) -> Tensor:
        return ((labels - self.fitted["centre"]) / self.fitted["scale"]).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        errors = (outputs - targets.nan_to_num(0)).where(targets.isfinite(), 0)
        return errors.abs().sum() if self.metric.by == "mae" else errors.square().sum()

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs * self.fitted["scale"] + self.fitted["centre"]

    def report(self, predictions: Tensor, names: Sequence[str]) -> tuple[Any, Tensor]:
        if len(names) == 1:
            return predictions[:, 0].numpy(), predictions
        return [";".join(map(str, row)) for row in predictions.tolist()], predictions

    def constant(self, labels: Tensor) -> Tensor:
        return labels.nanmean(0)

    def label_input(self, graph: Graph, labels: Tensor) -> Tensor:
        """Each target, and whether it is known."""
        return torch.cat([self.targets(labels).nan_to_num(0), labels.isfinite()], 1)
