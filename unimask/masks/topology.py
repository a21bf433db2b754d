"""What follows from the edges alone: the adjacency and its METIS parts."""

from collections.abc import Callable, Hashable, MutableMapping
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array, diags_array

from unimask.data.graph import Graph
from unimask.errors import InputError
from unimask.masks import sparse
from unimask.masks.partitions import cut_into_parts

T = TypeVar("T")


def remember(cache: MutableMapping[Any, Any], key: Hashable, build: Callable[[], T]) -> T:
    if key not in cache:
        cache[key] = build()
    return cache[key]


def stored_edges(graph: Graph) -> csr_array:
    """A target reads its sources."""
    sources, targets = graph.edge_index.numpy()
    return sparse.from_pairs(targets, sources, (graph.nodes, graph.nodes))


def adjacency(graph: Graph) -> csr_array:
    """Undirected, with every self-loop."""

    def build() -> csr_array:
        edges = stored_edges(graph)
        return edges + sparse.identity(graph.nodes) + sparse.transpose(edges)

    return remember(graph.cache, "masks.adjacency", build)


def normalised(weights: csr_array) -> csr_array:
    """D^-1/2 W D^-1/2 of a symmetric W. Empty rows stay empty."""
    degrees = weights.sum(axis=1)
    scale = diags_array(1 / np.sqrt(np.where(degrees > 0, degrees, 1)))
    return (scale @ weights @ scale).tocsr()


def partition(graph: Graph, count: int) -> np.ndarray:
    """[nodes], int32: the METIS part of each node. No part is empty, and a count above N is lowered to N."""
    if count < 1:
        raise InputError(f"cannot cut a graph into {count} parts. Give a count of 1 or more.")
    if count >= graph.nodes:
        return np.arange(graph.nodes, dtype=np.int32)
    return remember(graph.cache, ("masks.partition", count), lambda: cut_into_parts(adjacency(graph), count))
