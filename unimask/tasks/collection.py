"""A network that is bound to many graphs, which it meets a batch at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unimask.data import Graph
from unimask.engine.rows import Rows
from unimask.masks import Builder, partitions
from unimask.masks.prepared import Prepared
from unimask.nn import Architecture, Structure
from unimask.nn.features import Features
from unimask.nn.pooling import GRAPHS
from unimask.nn.tower import InputSizes
from unimask.tasks.binding import Binding, Part
from unimask.tasks.task import Task

EVALUATED_NODES = 8192  # in one pass without gradients
PREPARED_NODES = 200_000  # in one file of the cache


class GraphBatch(Structure):
    """The structure of some graphs of a collection, joined."""

    def __init__(self, builder: Builder, graph: Graph, items: np.ndarray, like: Structure) -> None:
        """`items` are the rows that its nodes, or its graphs, have in the collection's `y`."""
        super().__init__(builder, like.device, like.dtype)
        self.graph = graph
        self.items = items

    def wanted(self, nodes: Tensor | None = None, sets: tuple[str, ...] = ()) -> Rows:
        """Where graphs have the labels, the mask is over graphs."""
        if self.graph.level == "node":
            return super().wanted(nodes, sets)
        return Rows({GRAPHS: np.arange(len(self.items)) if nodes is None else np.flatnonzero(nodes.numpy())})


class Collection(Binding):
    """No label is an input, as the held-out graphs have none to show: sets that are built by label stay empty."""

    def __init__(
        self, architecture: Architecture, graph: Graph, task: Task, labels: Tensor | None, **others: Any
    ) -> None:
        others["chunk_rows"] = None  # evaluation goes batch by batch instead
        super().__init__(architecture, graph, task, None, **others)

    @property
    def sizes(self) -> InputSizes:
        encoder = self.graph.encoder
        return super().sizes._replace(
            node_categories=encoder.node_categories,
            edge_categories=encoder.edge_categories,
            per_graph=self.graph.level == "graph",
        )

    def take(self, graphs: np.ndarray) -> GraphBatch:
        graph = self.graph.take_graphs(graphs)
        known = self._prepared.take(graphs, graph.topology.sizes)
        with partitions.using(self.builder.partitioner):
            builder = Builder(self.builder.algebra, graph.attributed, seed=self.seed, known=known)
        items = graphs if graph.level == "graph" else self.graph.nodes_of(graphs)
        return GraphBatch(builder, graph, items, like=self.structure)

    def graphs_with(self, items: Tensor) -> np.ndarray:
        """The graphs that hold any of the items in a Boolean mask."""
        rows = np.flatnonzero(items.numpy())
        return rows if self.graph.level == "graph" else np.unique(self.graph.topology.batch[rows])

    def parts(self, items: Tensor | None = None) -> Iterator[Part]:
        graphs = np.arange(self.graph.topology.graphs) if items is None else self.graphs_with(items)
        for piece in self._pieces(graphs, EVALUATED_NODES):
            batch = self.take(piece)
            yield Part(batch.wanted(None if items is None else items[batch.items]), batch)

    def features_of(self, structure: Structure) -> Features:
        if not isinstance(structure, GraphBatch):
            return self.features
        return Features(structure, self.architecture.encodings, structure.graph.x, structure.graph.edge_attr)

    def sample(self, graphs: np.ndarray | None = None) -> "Collection":
        """A collection of these graphs. By default, of about one pass of evaluation from all over this one."""
        if graphs is None:
            graphs = np.arange(0, self.graph.topology.graphs, -(-self.graph.nodes // EVALUATED_NODES))
        few = self.graph.take_graphs(graphs)
        return Collection(self.architecture, few, self.task, None, seed=self.seed, device=self.device)

    @cached_property
    def _prepared(self) -> Prepared:
        algebra = self.builder.algebra
        pieces = self._pieces(np.arange(self.graph.topology.graphs), PREPARED_NODES)
        with partitions.using(self.builder.partitioner), torch.no_grad():
            return Prepared(
                algebra,
                sets={name: nodes for name, nodes in algebra.nodes.items() if name in self.used_sets},
                encodings=self.architecture.encodings.values(),
                pieces=(self.graph.take_graphs(piece).attributed for piece in pieces),
                seed=self.seed,
            )

    def _pieces(self, graphs: np.ndarray, nodes: int) -> list[np.ndarray]:
        """The graphs in order, about so many nodes at a time."""
        sizes = self.graph.topology.sizes[graphs]
        piece = (sizes.cumsum() - sizes) // nodes
        return np.split(graphs, np.flatnonzero(np.diff(piece)) + 1)
