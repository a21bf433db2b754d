"""The training loss. It is given the labels of the training nodes or graphs, and no others."""

import torch
from torch import Tensor

from unimask.config.training import TrainOptions
from unimask.data.graph import without_labels
from unimask.errors import InputError
from unimask.masks import REAL
from unimask.nn import Structure
from unimask.tasks import Binding, Outputs
from unimask.tasks.losses import Targets, total
from unimask.training.batches import Batch


class Objective:
    """The weighted terms of `train.losses` on some data. It makes the `Loss` of a whole graph, or of a batch."""

    def __init__(self, options: TrainOptions, binding: Binding, train: Tensor, labels: Tensor) -> None:
        self.terms = [term for term in options.losses.values() if term.weight]
        self.binding = binding
        self.task = binding.task.to(binding.device, torch.float32)
        self.train = train
        self.train_rows = float(train.sum())
        self.supernode_labels = {}
        for name in binding.used_sets:
            in_every_tower = all(name in tower.sets for tower in binding.architecture.towers().values())
            if name in options.loss_on and in_every_tower and (classes := binding.supernode_labels(name)) is not None:
                self.supernode_labels[name] = classes
        if not self.supernode_labels and REAL not in options.loss_on:
            raise InputError("train.loss_on: the model builds none of these node sets. Add 'real' to the list.")
        self.labels = labels if REAL in options.loss_on else without_labels(labels, train)

    def of_graph(self) -> "Loss":
        return Loss(self, self.binding.structure, self.train, self.labels, rows=self.train_rows)

    def of_batch(self, batch: Batch, batches: int) -> "Loss":
        """An item weighs the same in any of an epoch's batches, and nothing as a guest."""
        items = torch.from_numpy(batch.items)
        labels = without_labels(self.labels[items], torch.from_numpy(~batch.own))
        return Loss(self, batch.structure, self.train[items], labels, rows=self.train_rows / batches)


class Loss:
    """The objective on one structure, as a function of the model's outputs for `wanted`."""

    def __init__(self, objective: Objective, structure: Structure, train: Tensor, labels: Tensor, rows: float) -> None:
        """Sums over rows are divided by `rows`."""
        self.terms = objective.terms
        self.structure = structure
        # The last layer computes only the wanted rows, so ask for all of them only when a term reads them.
        reads_all = any(term.reads_all_rows for term in self.terms)
        scored = torch.ones_like(train) if reads_all or not train.any() else train
        self.wanted = structure.wanted(scored, tuple(objective.supernode_labels))
        values = objective.binding.task.targets(torch.cat([labels[scored], *objective.supernode_labels.values()]))
        self.targets = Targets(
            task=objective.task,
            values=values.to(structure.device),
            rows=rows,
            outside=(~train[scored]).nonzero().flatten().to(structure.device),
        )

    def __call__(self, outputs: Outputs) -> Tensor:
        parts = []
        for term in self.terms:
            value = term.value(outputs, self.targets)
            if not isinstance(value, Tensor) or value.dim():
                raise InputError(f"train.losses.{term.by}: `value` should give one number, as a tensor. Take a mean.")
            parts.append(term.weight * value)
        return total(parts, outputs)
