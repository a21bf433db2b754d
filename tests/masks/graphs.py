"""Small graphs and batches for the tests of masks."""

import networkx as nx
import numpy as np
import torch
from hypothesis import strategies as st

from unimask.masks import Algebra, AttributedGraph, Builder, Topology


def random_edges(nodes, edges, seed):
    """Some are repeated, and some are self-loops."""
    return nodes, np.random.default_rng(seed).integers(nodes, size=(2, edges))


def edges_of(graph):
    graph = nx.convert_node_labels_to_integers(graph)
    return len(graph), np.array(graph.edges, np.int64).reshape(-1, 2).T


def topology_of(*graphs):
    """A batch of (nodes, edge_index), with the edges of its graphs mixed."""
    sizes = np.array([nodes for nodes, _ in graphs])
    edges = np.hstack([edges + first for (_, edges), first in zip(graphs, sizes.cumsum() - sizes, strict=True)])
    place = np.concatenate([np.arange(edges.shape[1]) for _, edges in graphs])
    return Topology(edges[:, place.argsort(kind="stable")], sizes)


def builder_of(topology, nodes=None, masks=None, seed=0):
    return Builder(Algebra.written(nodes, masks), AttributedGraph(topology, torch.zeros(topology.nodes, 1)), seed=seed)


def mask_on(expression, graph, train=None, nodes=None, masks=None, seed=0):
    """The mask on a `Graph`, in that graph's own caches."""
    return graph.builder(Algebra.written(nodes, masks), train, seed).mask(expression)


def simple_graph(topology):
    graph = nx.empty_graph(topology.nodes)
    graph.add_edges_from((u, v) for u, v in topology.edge_index.T.tolist() if u != v)
    return graph


def expressions_of(leaves, max_leaves=5):
    """Over every operator, and `sample`."""
    return st.recursive(
        leaves,
        lambda inner: st.one_of(
            st.builds("({} {} {})".format, inner, st.sampled_from("|&-@"), inner),
            st.builds("({}){}".format, inner, st.sampled_from([".T", "^2", "^3"])),
            st.builds("sample({}, {})".format, inner, st.integers(1, 3)),
        ),
        max_leaves=max_leaves,
    )


graphs = st.builds(random_edges, st.integers(1, 12), st.sampled_from([0, 3, 10, 18, 30]), st.integers(0, 10_000))
batches = st.lists(graphs, min_size=1, max_size=4)
