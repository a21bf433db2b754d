"""What is predicted: each task's loss and predictions, the metrics, and a model that is bound to its data."""

from unimask.tasks import class_metrics, link_metrics, number_metrics
from unimask.tasks.binding import Binding
from unimask.tasks.choice import binding_for, completed
from unimask.tasks.classification import Classification
from unimask.tasks.collection import Collection
from unimask.tasks.links import LinkBinding, LinkModel, LinkPrediction
from unimask.tasks.losses import LossTerm
from unimask.tasks.metric import Metric
from unimask.tasks.model import BoundModel, Model, Outputs
from unimask.tasks.multilabel import MultiLabel
from unimask.tasks.regression import Regression
from unimask.tasks.task import Task

__all__ = [
    "Binding",
    "BoundModel",
    "Classification",
    "Collection",
    "LinkBinding",
    "LinkModel",
    "LinkPrediction",
    "LossTerm",
    "Metric",
    "Model",
    "MultiLabel",
    "Outputs",
    "Regression",
    "Task",
    "binding_for",
    "class_metrics",
    "completed",
    "link_metrics",
    "number_metrics",
]
