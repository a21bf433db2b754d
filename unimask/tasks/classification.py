"""One class for each row."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.data import UNLABELLED, Graph
from unimask.tasks.task import ClassWeights, Task, is_balanced, named_weights


class Classification(Task, by="classification"):
    """Logits over the classes, trained by cross-entropy."""

    label_type = "class"

    def fit(self, graph: Graph, labels: Tensor, weights: ClassWeights) -> dict[str, Tensor]:
        counts = labels.bincount(minlength=len(graph.classes)).double()
        if isinstance(weights, Mapping):
            by_class = named_weights(graph, weights)
        elif is_balanced(graph, weights):
            by_class = 1 / counts.clamp(min=1)
        else:
            return {"counts": counts}
        return {"counts": counts, "weights": by_class / by_class[labels].mean()}  # the mean training row weighs 1

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs, targets, self.fitted.get("weights"), ignore_index=UNLABELLED, reduction="sum")

    def validation_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs, targets)

    def report(self, predictions: Tensor, names: Sequence[str]) -> tuple[list[str], Tensor]:
        return [names[index] for index in predictions.argmax(1).tolist()], predictions.float().softmax(1)

    def constant(self, labels: Tensor) -> Tensor:
        return self.fitted["counts"]

    def label_input(self, graph: Graph, labels: Tensor) -> Tensor:
        return labels[:, None] == torch.arange(len(graph.classes))

    def disagreement(self, first: Tensor, second: Tensor) -> Tensor:
        return -(first.softmax(1) * second.log_softmax(1)).sum(1)

    def doubt(self, first: Tensor, second: Tensor) -> Tensor:
        """The variance and the entropy of the first tower's probabilities."""
        logs = first.log_softmax(1)
        chances = logs.exp()
        return torch.stack([chances.var(1, correction=0), -(chances * logs).sum(1)], 1)

    def blend(self, first: Tensor, second: Tensor, trust: Tensor) -> Tensor:
        """It mixes the probabilities."""
        return torch.logaddexp(F.logsigmoid(trust) + first.log_softmax(1), F.logsigmoid(-trust) + second.log_softmax(1))
