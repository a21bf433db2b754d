import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from scipy.sparse import csr_array

from tests.masks.graphs import batches, builder_of, mask_on, random_edges, topology_of
from unimask.masks import Algebra, Builder, sparse

NODES = {"cluster": {"by": "metis", "count": 3}, "ring": "rings", "edge": "pairs"}
EXPRESSIONS = ["E", "A^2", "M_c4", "member(ring)", "target(edge)", "sample(A, 2)"]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_cache_never_serves_other_edges(make_graph, expression):
    def entries(graph):
        return mask_on(expression, graph, nodes=NODES).to_dense().tolist()

    graph = make_graph(14, 30)
    fewer = graph.edge_index[:, :12]
    expected = entries(make_graph(14, fewer))
    assert entries(graph) != expected
    assert entries(replace(graph, edge_index=fewer)) == expected
    attributed = replace(graph.attributed, topology=replace(graph.topology, edge_index=fewer.numpy()))
    assert Builder(Algebra.written(NODES, None), attributed).mask(expression).to_dense().tolist() == expected


def test_other_features_share_only_what_follows_from_the_edges(make_graph):
    graph = make_graph(14).attributed
    first = Builder(Algebra(), graph)
    second = Builder(Algebra(), replace(graph, x=graph.x.flip(0)))
    assert first.mask("A^2 | M_c4") is second.mask("A^2 | M_c4")
    assert not torch.equal(first.mask("A | knn(2)").to_dense(), second.mask("A | knn(2)").to_dense())


@given(batches)
def test_between_finds_the_edge_towards_the_reader_first(graphs):
    topology = topology_of(*graphs)
    edges = topology.distinct_edges
    place = dict(zip(map(tuple, topology.edge_index.T.tolist()), edges.of_stored, strict=True))
    readers, read = np.indices((topology.nodes + 1,) * 2).reshape(2, -1) - 1
    expected = [place.get((v, u), place.get((u, v), edges.count)) for u, v in zip(readers, read, strict=True)]
    assert edges.between(readers, read).tolist() == expected


@given(batches)
def test_small_and_large_graphs_are_built_alike(graphs):
    def entries():
        builder = builder_of(topology_of(*graphs))
        return [builder.mask(expression).to_dense().tolist() for expression in ("A", "E", "A @ E")]

    expected = entries()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "_SMALL", -1)
        assert entries() == expected


@pytest.mark.parametrize("edge", [(0, 3), (3, 0), (-1, 0), (0, -1)])
def test_an_edge_outside_the_graph_is_an_error(edge):
    with pytest.raises(ValueError, match=r"outside|negative"):
        builder_of(topology_of((3, np.array(edge)[:, None]))).mask("E")


def test_an_array_made_without_scipys_checks_passes_them():
    matrix = topology_of(random_edges(9, 20, 0)).adjacency
    checked = csr_array(matrix.toarray())
    for same in matrix, copy.deepcopy(matrix), pickle.loads(pickle.dumps(matrix)):
        same.check_format(full_check=True)
        assert repr(same) == repr(checked) and not (same != checked).nnz
