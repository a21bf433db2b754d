"""A task: what a model's outputs mean, how they are trained, and how they become predictions."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import PrivateAttr
from torch import Tensor

from unimask.data import Graph
from unimask.errors import InputError, suggest
from unimask.options import Component
from unimask.tasks.metric import Metric

LEVELS = ("node", "graph")
"""What `data.task` may name besides a task itself. The label type then picks the task."""

ClassWeights = str | Mapping[str, float] | None


class Task(Component):
    """A new task is a subclass of this or of a built-in one, `class Counts(Regression, by="counts")`.

    `outputs` are what the classifier gives, [rows, outputs]. `labels` are rows of the graph's `y`, and `targets` the
    same in the form that the loss takes. All that a task learns of the data it learns in `fit`, from training labels.
    """

    named_in = ("data.task",)

    label_type: ClassVar[str]
    """The labels that it takes: `class`, `number` or `multilabel`."""
    constant_name: ClassVar[str] = "majority"
    """What results call the baseline that gives every row the same prediction."""

    _fitted: dict[str, Tensor] = PrivateAttr(default_factory=dict)
    _metric: Metric = PrivateAttr()

    def __init_subclass__(cls, by: str | None = None) -> None:
        if by and not hasattr(cls, "label_type"):
            raise InputError(f"the task {cls.__name__} must set label_type: class, number or multilabel.")
        super().__init_subclass__(by=by)

    @classmethod
    def of(
        cls, graph: Graph, name: str | None = None, labels: Tensor | None = None, weights: ClassWeights = None
    ) -> "Task":
        """The task that `data.task` names on this graph, fitted to the training `labels` if there are any."""
        task = cls.unfitted(graph, name)
        task._fitted = task.fit(graph, graph.y[:0] if labels is None else labels, weights)
        return task

    @classmethod
    def unfitted(cls, graph: Graph, name: str | None) -> "Task":
        """Refuses a task or a metric that does not suit the graph's labels."""
        member = cls.named(name)
        if member is None:
            built_in = (member for member in cls.choices.values() if member.built_in())
            member = next(member for member in built_in if member.label_type == graph.label_type)
        if name in LEVELS and name != graph.level:
            raise InputError(
                f"data.task: is {name}, but {graph.name} has a label for each {graph.level}. Leave this key out, or "
                f"give data with a label for each {name}."
            )
        if member.label_type != graph.label_type:
            raise InputError(
                f"data.task: '{name}' takes labels of the type {member.label_type}, and those of {graph.name} are "
                f"of the type {graph.label_type}. Set data.label_type, or leave data.task out."
            )
        task = member()
        task._metric = Metric.pick(graph.metric)
        if task.label_type not in task.metric.label_types:
            raise InputError(
                f"data.metric: {graph.metric} does not score the labels of {graph.name}, which are of the type "
                f"{task.label_type}. {suggest('', Metric.for_labels(task.label_type))} Or set data.label_type."
            )
        return task

    @classmethod
    def named(cls, name: str | None) -> type["Task"] | None:
        """The task that `data.task` names, or None if it leaves that to the label type."""
        if name is None or name in LEVELS:
            return None
        if name not in cls.choices:
            hint = suggest(name, [*LEVELS, *cls.choices])
            raise InputError(f"data.task: no task is called '{name}'. {hint} A plug-in's needs --plugin.")
        return cls.choices[name]

    @property
    def metric(self) -> Metric:
        """The one that picks the best epoch."""
        return self._metric

    @property
    def fitted(self) -> dict[str, Tensor]:
        """What `fit` gave."""
        return self._fitted

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        """A copy for outputs of this type on this device."""
        types = {name: dtype if tensor.is_floating_point() else None for name, tensor in self._fitted.items()}
        return self.with_fitted({name: tensor.to(device, types[name]) for name, tensor in self._fitted.items()})

    def with_fitted(self, fitted: dict[str, Tensor]) -> Self:
        """A copy with these constants, such as those that a run has saved."""
        task = self.model_copy()
        task._fitted = fitted
        return task

    def fit(self, graph: Graph, labels: Tensor, weights: ClassWeights) -> dict[str, Tensor]:
        """Constants from the training rows' labels, in float64, and from `train.class_weights`."""
        return {}

    def width(self, graph: Graph) -> int:
        """The number of outputs."""
        return len(graph.outputs)

    def targets(self, labels: Tensor) -> Tensor:
        return labels

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Summed over the rows. An unlabelled row, or an empty cell, adds nothing."""
        raise NotImplementedError(f"the task '{self.by}' must define loss(self, outputs, targets)")

    def validation_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over the rows, which settles a tie between two epochs."""
        return self.loss(outputs, targets) / len(outputs)

    def predictions(self, outputs: Tensor) -> Tensor:
        """What metrics score and `model()` gives: logits, or numbers in the label's own units."""
        return outputs

    def report(self, predictions: Tensor, names: Sequence[str]) -> tuple[Any, Tensor]:
        """For the table of predictions: the column `prediction`, and [rows, names] for the columns after it."""
        raise NotImplementedError(f"the task '{self.by}' must define report(self, predictions, names)")

    def constant(self, labels: Tensor) -> Tensor:
        """[outputs]: the best prediction that knows these training labels and nothing else."""
        raise NotImplementedError(f"the task '{self.by}' must define constant(self, labels)")

    def label_input(self, graph: Graph, labels: Tensor) -> Tensor:
        """[rows, any width], for `model.label_input`: zeros for an unlabelled row."""
        raise NotImplementedError(f"the task '{self.by}' must define label_input(self, graph, labels)")

    def disagreement(self, first: Tensor, second: Tensor) -> Tensor:
        """[rows]: how far one tower's outputs are from another's, for the loss `agree`."""
        return (first - second).square().sum(1)

    def doubt(self, first: Tensor, second: Tensor) -> Tensor:
        """[rows, 2]: what the gate of `fuse: confidence` sees of two towers' outputs."""
        return torch.stack([first.abs().mean(1), (first - second).abs().mean(1)], 1)

    def blend(self, first: Tensor, second: Tensor, trust: Tensor) -> Tensor:
        """Two towers' outputs, the first with the weight sigmoid(trust)."""
        return torch.lerp(second, first, trust.sigmoid())


Task.reserve(LEVELS)


def named_weights(graph: Graph, given: Mapping[str, float]) -> Tensor:
    """[classes], from the names in `train.class_weights`."""
    for name in given:
        if name not in graph.classes:
            raise InputError(f"train.class_weights: no class is called '{name}'. {suggest(name, graph.classes)}")
    return torch.tensor([given.get(name, 1.0) for name in graph.classes], dtype=torch.float64)


def is_balanced(graph: Graph, weights: ClassWeights) -> bool:
    return weights == "balanced" or (weights == "auto" and graph.metric == "macro_f1")
