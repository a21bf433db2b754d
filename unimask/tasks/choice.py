"""The binding and the model that suit some data."""

from typing import Any

from torch import Tensor

from unimask.data import Graph
from unimask.data.links import LinkGraph
from unimask.nn import Architecture
from unimask.tasks.binding import Binding
from unimask.tasks.collection import Collection
from unimask.tasks.links import LinkBinding, LinkModel
from unimask.tasks.model import BoundModel
from unimask.tasks.task import Task


def binding_for(architecture: Architecture, graph: Graph, task: Task, labels: Tensor | None, **others: Any) -> Binding:
    """The arguments are those of `Binding`."""
    if isinstance(graph, LinkGraph):
        return LinkBinding(architecture, graph, task, labels, **others)
    if graph.is_collection:
        return Collection(architecture, graph, task, labels, **others)
    return Binding(architecture, graph, task, labels, **others)


def completed(network: BoundModel) -> BoundModel:
    """The model that a network makes, on its binding's device. For links, the network is its encoder."""
    binding = network.binding
    model = LinkModel(binding, network) if isinstance(binding, LinkBinding) else network
    return model.to(binding.device)
