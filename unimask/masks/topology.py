"""The edges of a graph, or of a batch of graphs, and all that follows from them alone."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array, diags_array

from unimask.errors import InputError
from unimask.masks import sparse
from unimask.masks.partitions import cut_into_parts, partitioner

T = TypeVar("T")


class Cache(dict[Hashable, Any]):
    """Results by key, each built when it is first asked for."""

    def remember(self, key: Hashable, build: Callable[[], T]) -> T:
        if key not in self:
            self[key] = build()
        return self[key]


@dataclass(frozen=True, eq=False)
class Topology:
    """Edges over nodes that are numbered graph after graph. No edge joins two graphs.

    It never changes, and its cache is no field: a topology with other edges always starts with an empty one.
    """

    edge_index: np.ndarray
    """[2, edges]: sources, then targets."""
    sizes: np.ndarray
    """[graphs]: the nodes of each."""
    edge_weight: np.ndarray | None = None
    """[edges]."""

    @classmethod
    def of_one_graph(cls, edge_index: np.ndarray, nodes: int, edge_weight: np.ndarray | None = None) -> "Topology":
        return cls(edge_index, np.array([nodes]), edge_weight)

    @cached_property
    def cache(self) -> Cache:
        """Masks, node sets and encodings that follow from the edges alone."""
        return Cache()

    @cached_property
    def nodes(self) -> int:
        return int(self.sizes.sum())

    @property
    def graphs(self) -> int:
        return len(self.sizes)

    @cached_property
    def batch(self) -> np.ndarray:
        """[nodes]: the graph of each node."""
        return graph_of_rows(self.sizes)

    @cached_property
    def spans(self) -> list[slice]:
        """The nodes of each graph."""
        bounds = sparse.offsets(self.sizes).tolist()
        return list(map(slice, bounds, bounds[1:]))

    @cached_property
    def edges_by_graph(self) -> list[np.ndarray]:
        """The columns of `edge_index` that each graph has."""
        graph = self.batch[self.edge_index[0]]
        ends = np.bincount(graph, minlength=self.graphs).cumsum()
        return np.split(graph.argsort(kind="stable"), ends[:-1])

    @cached_property
    def alone(self) -> list["Topology"]:
        """Each graph by itself, with its nodes numbered from 0."""
        if self.graphs == 1:
            return [self]
        graphs = []
        for span, edges in zip(self.spans, self.edges_by_graph, strict=True):
            weight = None if self.edge_weight is None else self.edge_weight[edges]
            graphs.append(Topology.of_one_graph(self.edge_index[:, edges] - span.start, span.stop - span.start, weight))
        return graphs

    @cached_property
    def stored_edges(self) -> csr_array:
        """A target reads its sources."""
        sources, targets = self.edge_index
        return sparse.from_pairs(targets, sources, (self.nodes, self.nodes))

    @cached_property
    def adjacency(self) -> csr_array:
        """Undirected, with every self-loop."""
        sources, targets = self.edge_index
        return sparse.undirected(sources, targets, self.nodes)

    @cached_property
    def distinct_edges(self) -> "DistinctEdges":
        return DistinctEdges(self.edge_index, self.nodes)

    @cached_property
    def pair_weights(self) -> np.ndarray | None:
        """The summed weight of each of `distinct_edges`, then 1 for a pair that is no edge. None if all are 1."""
        if self.edge_weight is None and not has_repeats(self.edge_index, self.nodes):
            return None
        edges = self.distinct_edges
        weights = np.bincount(edges.of_stored, self.edge_weight, minlength=edges.count)
        return None if (weights == 1).all() else np.append(weights, 1).astype(np.float32)

    def partition(self, count: int) -> np.ndarray:
        """[nodes], int32: each node's part. No part is empty, and a count above N is lowered to N."""
        if count < 1:
            raise InputError(f"cannot cut a graph into {count} parts. Give a count of 1 or more.")
        if count >= self.nodes:
            return np.arange(self.nodes, dtype=np.int32)
        return self.cache.remember(("partition", count, partitioner()), lambda: cut_into_parts(self.adjacency, count))


class DistinctEdges:
    """The stored edges without their repeats, and the way from a mask's entry to its edge."""

    def __init__(self, edge_index: np.ndarray, nodes: int) -> None:
        keys, self.of_stored = np.unique(_keys(edge_index, nodes), return_inverse=True)
        self.count = len(keys)
        self._nodes = nodes
        self._keys = np.append(keys, nodes**2)  # closed by a key that no edge has, for searches that pass the end

    def between(self, readers: np.ndarray, read: np.ndarray, *, reverse: bool = False) -> np.ndarray:
        """For each u that reads v: the edge v -> u, else u -> v, else `count`. A supernode is given as -1.

        With `reverse`, as under the mask `E.T`, u -> v comes first.
        """
        if reverse:
            return self.between(read, readers)
        found = np.full(len(readers), self.count)
        pending = np.flatnonzero((readers >= 0) & (read >= 0))
        for sources, targets in (read, readers), (readers, read):
            keys = _keys((sources[pending], targets[pending]), self._nodes)
            place = self._keys.searchsorted(keys)
            is_edge = self._keys[place] == keys
            found[pending[is_edge]] = place[is_edge]
            pending = pending[~is_edge]
        return found

    @cached_property
    def repeats(self) -> csr_array:
        """[count + 1, stored edges]: the stored edges behind each. The last row, for no edge, is empty."""
        return sparse.transpose(sparse.indicator(self.of_stored, self.count + 1))


def has_repeats(edge_index: np.ndarray, nodes: int) -> bool:
    keys = np.sort(_keys(edge_index, nodes))
    return bool((keys[1:] == keys[:-1]).any())


def _keys(ends: Any, nodes: int) -> np.ndarray:
    sources, targets = ends
    return targets.astype(np.int64) * nodes + sources


def graph_of_rows(sizes: np.ndarray) -> np.ndarray:
    """For rows that stand graph after graph, the graph of each."""
    return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


def place_in_graph(sizes: np.ndarray) -> np.ndarray:
    """For the same rows, the number that each has within its graph."""
    return np.arange(sizes.sum()) - np.repeat(sparse.offsets(sizes)[:-1], sizes)


def normalised(weights: csr_array) -> csr_array:
    """D^-1/2 W D^-1/2 of a symmetric W. Empty rows stay empty."""
    degrees = weights.sum(axis=1)
    scale = diags_array(1 / np.sqrt(np.where(degrees > 0, degrees, 1)))
    return (scale @ weights @ scale).tocsr()
