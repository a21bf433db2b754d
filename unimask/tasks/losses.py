"""The terms of the training loss."""

from dataclasses import dataclass
from itertools import permutations
from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from unimask.options import Component
from unimask.tasks.model import Outputs
from unimask.tasks.task import Task


@dataclass(frozen=True)
class Targets:
    """What one training step knows of the rows that it scores."""

    task: Task
    values: Tensor
    """The training labels, as `task.loss` takes them. Every other row is unlabelled."""
    rows: float
    """What a sum over rows is divided by: the training rows of an average step."""
    outside: Tensor
    """The places of the rows outside the training set. Only a term that `reads_all_rows` brings any."""

    def loss(self, outputs: Tensor) -> Tensor:
        """The task's own loss."""
        return self.task.loss(outputs, self.values) / self.rows


class LossTerm(Component):
    """One term of `train.losses`. A new one is a subclass, `class Entropy(LossTerm, by="entropy")`."""

    weight: NonNegativeFloat = 1.0
    """Its weight. A bare number in place of this mapping means the same."""

    reads_labels: ClassVar[bool] = True
    reads_all_rows: ClassVar[bool] = False
    """Whether it needs the outputs of the nodes outside the training set too, which costs time."""

    def value(self, outputs: Outputs, targets: Targets) -> Tensor:
        """One number, before the weight."""
        raise NotImplementedError(f"the loss '{self.by}' must define value(self, outputs, targets)")


class Output(LossTerm, by="output"):
    """The task's loss of the model's output, summed over the rows of `loss_on`, over the number of training rows."""

    def value(self, outputs: Outputs, targets: Targets) -> Tensor:
        return targets.loss(outputs.fused)


class Towers(LossTerm, by="towers"):
    """The same for each tower's own output, summed over towers."""

    def value(self, outputs: Outputs, targets: Targets) -> Tensor:
        return total([targets.loss(tower) for tower in outputs.towers], outputs)


class Agree(LossTerm, by="agree"):
    """Mean cross-entropy between each two towers, both ways, on the nodes outside the training set."""

    tau: PositiveFloat = 1.0
    """The logits are multiplied by this before the softmax."""

    reads_labels = False
    reads_all_rows = True

    def value(self, outputs: Outputs, targets: Targets) -> Tensor:
        softened = [self.tau * tower[targets.outside] for tower in outputs.towers]
        apart = [targets.task.disagreement(first, second) for first, second in permutations(softened, 2)]
        return total([rows.mean() for rows in apart if len(rows)], outputs)


class Balance(LossTerm, by="balance"):
    """Squared coefficient of variation of the experts' summed gates, averaged over steps."""

    reads_labels = False
    reads_all_rows = True

    def value(self, outputs: Outputs, targets: Targets) -> Tensor:
        loads = [gates.sum(0) for gates in outputs.gates]
        variations = [load.var(correction=0) / (load.mean().square() + 1e-10) for load in loads]
        return total(variations, outputs) / max(len(variations), 1)


def total(numbers: list[Tensor], outputs: Outputs) -> Tensor:
    """Zero for none."""
    return sum(numbers[1:], numbers[0]) if numbers else outputs.fused.new_zeros(())
