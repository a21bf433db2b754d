"""All that ties a network to one graph and its training labels. The weights know nothing of either."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unimask.data import UNLABELLED, Graph, Split
from unimask.engine.rows import Rows
from unimask.masks import REAL, Builder, Label
from unimask.nn import Architecture, Structure
from unimask.nn.chunks import chunk_size
from unimask.nn.features import Features
from unimask.nn.tower import InputSizes
from unimask.tasks.task import Task


class Part(NamedTuple):
    """The arguments of one forward pass."""

    wanted: Rows
    structure: Structure


class Binding:
    """The structure and the features of one graph, as a task and an architecture see them."""

    def __init__(
        self,
        architecture: Architecture,
        graph: Graph,
        task: Task,
        labels: Tensor | None,
        *,
        seed: int = 0,
        device: str | torch.device = "cpu",
        chunk_rows: int | None = None,
        saved_supernodes: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`labels` is the graph's `y` with all but the training nodes unlabelled.

        On a graph without any, `saved_supernodes` holds the label supernodes' states. With `chunk_rows`, an evaluation
        without gradients takes each step in chunks of about that many rows.
        """
        self.architecture = architecture
        self.graph = graph
        self.task = task
        self.labels = labels
        self.seed = seed
        self.chunk_rows = chunk_size(graph.nodes, chunk_rows)
        self.saved_supernodes = dict(saved_supernodes or {})
        self.builder = Builder(
            architecture.algebra(), graph.attributed, labels if graph.has_node_classes else None, seed
        )
        self._label_input = None
        if architecture.model.label_input and labels is not None:
            self._label_input = task.label_input(graph, labels)

        towers = [tower.sets for tower in architecture.towers().values()]
        self.used_sets = tuple(dict.fromkeys(name for sets in towers for name in sets))
        self._place(torch.device(device), torch.float32)

    @property
    def sizes(self) -> InputSizes:
        edge_attr = self.graph.edge_attr
        return InputSizes(
            features=self.graph.x.shape[1],
            edge_features=0 if edge_attr is None else edge_attr.shape[1],
            label_features=0 if self._label_input is None else self._label_input.shape[1],
        )

    @property
    def width(self) -> int:
        """The number of outputs of the network, for each node or graph."""
        return self.task.width(self.graph)

    @property
    def device(self) -> torch.device:
        return self.structure.device

    def follow(self, weights: Tensor) -> None:
        """Go where `model.to(...)` has taken the weights."""
        if (self.structure.device, self.structure.dtype) != (weights.device, weights.dtype):
            self._place(weights.device, weights.dtype)

    def parts(self, items: Tensor | None = None) -> Iterator[Part]:
        """The passes that give, in order, the outputs of the items in a Boolean mask (default: all)."""
        yield Part(self.structure.wanted(items), self.structure)

    def held_out(self, split: Split, part: str) -> Iterator[Part]:
        """The passes that score the `val` or the `test` part of a split."""
        return self.parts(getattr(split, part))

    def labels_of(self, split: Split, part: str) -> Tensor:
        """The labels of the rows that those passes give."""
        return self.graph.y[getattr(split, part)]

    def features_of(self, structure: Structure) -> Features:
        return self.features

    def sample(self) -> "Binding":
        """Enough of the data to tell what the masks are like."""
        return self

    def label_input(self, structure: Structure) -> Tensor | None:
        """The training labels of a structure's real nodes, if labels are an input."""
        labels = self._label_input
        if labels is None:
            return None
        return structure.keep("label input", lambda: labels[structure.ids(REAL)].to(structure.device, structure.dtype))

    def supernode_labels(self, name: str) -> Tensor | None:
        """For a set built by label, the class of each supernode, or UNLABELLED if it has no training nodes."""
        if not isinstance(self.builder.algebra.nodes.get(name), Label) or not self.builder.size(name):
            return None
        has_members = torch.from_numpy(np.diff(self.builder.members(name).indptr) > 0)
        return self.structure.slots(name).cpu().where(has_members, UNLABELLED)

    def _place(self, device: torch.device, dtype: torch.dtype) -> None:
        self.structure = Structure(self.builder, device, dtype)
        self.features = Features(
            self.structure,
            self.architecture.encodings,
            self.graph.x,
            self.graph.edge_attr,
            sparse=not self.chunk_rows,  # a chunk would have to map all the rows of a sparse matrix
        )
        self.saved_supernodes = {name: states.to(device, dtype) for name, states in self.saved_supernodes.items()}
