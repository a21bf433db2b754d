"""Any count of classes for each row."""

from collections.abc import Mapping, Sequence
from itertools import compress

import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.data import Graph
from unimask.tasks.task import ClassWeights, Task, is_balanced, named_weights


class MultiLabel(Task, by="multilabel"):
    """A logit for each class, trained by binary cross-entropy. An output of 0 means the class's odds in training."""

    label_type = "multilabel"

    def fit(self, graph: Graph, labels: Tensor, weights: ClassWeights) -> dict[str, Tensor]:
        # Half a row is added to each side, so that a class with no training row has finite odds.
        odds = ((labels == 1).sum(0).double() + 0.5) / ((labels == 0).sum(0) + 0.5)
        if isinstance(weights, Mapping):
            of_positives = named_weights(graph, weights)
        elif is_balanced(graph, weights):
            of_positives = 1 / odds
        else:
            of_positives = torch.ones_like(odds)
        return {"prior": (odds * of_positives).log(), "weights": of_positives}

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            self.predictions(outputs),
            targets.nan_to_num(0).to(outputs.dtype),
            weight=targets.isfinite().to(outputs.dtype),
            pos_weight=self.fitted["weights"],
            reduction="sum",
        )

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs + self.fitted["prior"]

    def report(self, predictions: Tensor, names: Sequence[str]) -> tuple[list[str], Tensor]:
        """The classes that are more likely than not."""
        chosen = [";".join(compress(names, row)) for row in (predictions > 0).tolist()]
        return chosen, predictions.float().sigmoid()

    def constant(self, labels: Tensor) -> Tensor:
        return labels.nanmean(0).nan_to_num(0) - 0.5

    def label_input(self, graph: Graph, labels: Tensor) -> Tensor:
        """The classes that a row has, and whether any cell of it is known."""
        return torch.cat([labels.nan_to_num(0), labels.isfinite().any(1, keepdim=True)], 1)
