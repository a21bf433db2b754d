"""Where each graph of a collection stands in the union."""

from typing import NamedTuple

import numpy as np

from unimask.masks.sparse import offsets
from unimask.masks.topology import graph_of_rows


class Selection(NamedTuple):
    """Some graphs of a collection, as rows of the union."""

    nodes: np.ndarray
    edges: np.ndarray
    shift: np.ndarray
    """For each of `edges`, what to add to its ends to number them within the selection."""


class Layout:
    """The first node and the first edge of each graph. Once it is made, a selection costs only its own size."""

    def __init__(self, sizes: np.ndarray, edge_index: np.ndarray) -> None:
        self.sizes = sizes
        self.first_nodes = offsets(sizes)[:-1]
        self.edge_counts = np.bincount(graph_of_rows(sizes)[edge_index[0]], minlength=len(sizes))
        self.first_edges = offsets(self.edge_counts)[:-1]

    def nodes_of(self, graphs: np.ndarray) -> np.ndarray:
        return runs(self.first_nodes[graphs], self.sizes[graphs])

    def select(self, graphs: np.ndarray) -> Selection:
        sizes = self.sizes[graphs]
        edge_counts = self.edge_counts[graphs]
        shift = sizes.cumsum() - sizes - self.first_nodes[graphs]
        return Selection(self.nodes_of(graphs), runs(self.first_edges[graphs], edge_counts), shift.repeat(edge_counts))


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The runs of whole numbers with these starts and lengths, one after another."""
    rows = (starts - lengths.cumsum() + lengths).repeat(lengths)
    rows += np.arange(len(rows))
    return rows
