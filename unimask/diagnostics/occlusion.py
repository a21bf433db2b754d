"""Copies of a graph in each of which one node is hidden from the model."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from unimask.data import Graph
from unimask.diagnostics.sample import Sample

STAND_INS = 16
MOST_COPIED_NODES = 1_000_000
"""A graph for which all copies together would have more gets fewer stand-ins."""


class Occlusion(Protocol):
    """A way to hide a node."""

    @property
    def copies_per_node(self) -> int: ...

    @property
    def stand_ins_from(self) -> str | None:
        """The name of the data whose nodes take a node's place."""

    def hide(self, graph: Graph, nodes: np.ndarray) -> Graph:
        """Of a collection of one, `copies_per_node` copies for each of these nodes in turn."""


@dataclass(frozen=True, eq=False)
class Swap:
    """Gives a node the features of others. The edges stay, so the model meets no broken ring or loose end."""

    stand_ins: Tensor
    """[copies per node, features]."""
    stand_ins_from: str

    @property
    def copies_per_node(self) -> int:
        return len(self.stand_ins)

    def hide(self, graph: Graph, nodes: np.ndarray) -> Graph:
        copies, rows = _copies(graph, nodes.repeat(self.copies_per_node))
        return replace(copies, x=copies.x.index_put((rows,), self.stand_ins.repeat(len(nodes), 1)))


class Removal:
    """Takes a node out with its edges. That is all there is to hide where the nodes are alike."""

    copies_per_node = 1
    stand_ins_from = None

    def hide(self, graph: Graph, nodes: np.ndarray) -> Graph:
        copies, rows = _copies(graph, nodes)
        kept = torch.ones(copies.nodes, dtype=torch.bool).index_fill(0, rows, False)
        edges = kept[copies.edge_index].all(0)
        new_rows = kept.cumsum(0) - 1
        return replace(
            copies,
            x=copies.x[kept],
            edge_index=new_rows[copies.edge_index[:, edges]],
            edge_attr=None if copies.edge_attr is None else copies.edge_attr[edges],
            edge_weight=None if copies.edge_weight is None else copies.edge_weight[edges],
            sizes=np.full(len(nodes), graph.nodes - 1),
            columns={name: cells[kept.numpy()] for name, cells in copies.columns.items()},
        )


def occlusion_for(graph: Graph, usual: Graph) -> Occlusion:
    """With stand-ins from the collection `usual`, at even steps among its sorted nodes: each kind has its share."""
    x = Sample.of(usual).graph.x
    if bool((x == x[0]).all() and (graph.x == x[0]).all()):
        return Removal()
    count = int(np.clip(MOST_COPIED_NODES // graph.nodes**2, 1, STAND_INS))
    by_features = np.lexsort(x.numpy().T[::-1])
    steps = (np.arange(count) + 0.5) * len(x) / count
    return Swap(x[by_features[steps.astype(int)]], usual.name)


def _copies(graph: Graph, nodes: np.ndarray) -> tuple[Graph, Tensor]:
    """One for each of these nodes, and the row that the node has in its own copy."""
    copies = graph.take_graphs(np.zeros(len(nodes), np.int64))
    return copies, torch.from_numpy(np.arange(len(nodes)) * graph.nodes + nodes)
