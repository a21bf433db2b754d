"""The training loss. It is given the labels of the training nodes, and no others."""

from itertools import permutations

import torch
from torch import Tensor

from unimask.config.training import TrainOptions
from unimask.data.graph import without_labels
from unimask.errors import InputError
from unimask.masks import REAL
from unimask.nn import Structure
from unimask.tasks import Binding, Outputs
from unimask.training.batches import Batch


class Objective:
    """The weighted terms of `train.losses` on one graph. It makes the `Loss` of the whole graph, or of a batch."""

    def __init__(self, options: TrainOptions, binding: Binding, train: Tensor, labels: Tensor) -> None:
        self.terms = options.losses
        self.binding = binding
        self.task = binding.task.to(binding.device, torch.float32)
        self.train = train
        self.supernode_labels = {}
        for name in binding.used_sets:
            in_every_tower = all(name in tower.sets for tower in binding.architecture.towers().values())
            if name in options.loss_on and in_every_tower and (classes := binding.supernode_labels(name)) is not None:
                self.supernode_labels[name] = classes
        if not self.supernode_labels and REAL not in options.loss_on:
            raise InputError("train.loss_on: the model builds none of these node sets. Add 'real' to the list.")
        self.labels = labels if REAL in options.loss_on else without_labels(labels, train)

    def of_graph(self) -> "Loss":
        return Loss(self, self.binding.structure, self.train, self.labels, rows=float(self.train.sum()))

    def of_batch(self, batch: Batch, batches: int) -> "Loss":
        """A node weighs the same in any of an epoch's batches, and nothing as a guest."""
        nodes = torch.from_numpy(batch.structure.ids(REAL))
        labels = without_labels(self.labels[nodes], torch.from_numpy(~batch.own))
        return Loss(self, batch.structure, self.train[nodes], labels, rows=float(self.train.sum()) / batches)


class Loss:
    """The objective on one structure, as a function of the model's outputs for `wanted`."""

    def __init__(self, objective: Objective, structure: Structure, train: Tensor, labels: Tensor, rows: float) -> None:
        """Sums over rows are divided by `rows`."""
        self.terms = objective.terms
        self.task = objective.task
        self.structure = structure
        self.rows = rows
        # The last layer computes only the wanted rows, so ask for all nodes only when a term reads them.
        reads_all = self.terms.balance or (self.terms.agree and self.terms.agree.weight)
        nodes = torch.ones_like(train) if reads_all or not train.any() else train
        self.wanted = structure.wanted(nodes, tuple(objective.supernode_labels))
        self.outside = (~train[nodes]).nonzero().flatten().to(structure.device)
        targets = objective.binding.task.targets(torch.cat([labels[nodes], *objective.supernode_labels.values()]))
        self.targets = targets.to(structure.device)

    def __call__(self, outputs: Outputs) -> Tensor:
        terms = self.terms
        parts = []
        if terms.output:
            parts.append(terms.output * self._task_loss(outputs.fused))
        if terms.towers:
            parts += [terms.towers * self._task_loss(tower) for tower in outputs.towers]
        if terms.agree and terms.agree.weight:
            softened = [terms.agree.tau * tower[self.outside] for tower in outputs.towers]
            for first, second in permutations(softened, 2):
                parts.append(terms.agree.weight * _mean(self.task.disagreement(first, second)))
        if terms.balance:
            for gates in outputs.gates:
                totals = gates.sum(0)
                variation = totals.var(correction=0) / (totals.mean().square() + 1e-10)
                parts.append(terms.balance / len(outputs.gates) * variation)
        return sum(parts[1:], parts[0])

    def _task_loss(self, outputs: Tensor) -> Tensor:
        return self.task.loss(outputs, self.targets) / self.rows


def _mean(numbers: Tensor) -> Tensor:
    """Zero for none, as when all of a batch's nodes train."""
    return numbers.mean() if len(numbers) else numbers.sum()
