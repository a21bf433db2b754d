from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch

from unimask.data.graph import Graph
from unimask.errors import InputError
from unimask.masks import Algebra, Builder, Encoding, Metis, spectral
from unimask.masks.encodings import encode

GRAPHS = {
    "one node": nx.empty_graph(1),
    "no edges": nx.empty_graph(3),
    "pieces": nx.disjoint_union_all([nx.path_graph(n) for n in (2, 12, 3, 2, 1)] + [nx.karate_club_graph()]),
    "grid, with double eigenvalues": nx.grid_2d_graph(21, 21),
    "long path and a dot": nx.disjoint_union(nx.path_graph(600), nx.empty_graph(1)),
    "star": nx.star_graph(450),
    "hubs": nx.barabasi_albert_graph(450, 2, seed=0),
}


def builder_of(network, nodes=None):
    network = nx.convert_node_labels_to_integers(network)
    size, edges = len(network), torch.tensor(list(network.edges), dtype=torch.int64).reshape(-1, 2).T
    graph = Graph("test", torch.ones(size, 1), edges, torch.arange(size) % 2, ("a", "b"))
    return graph.builder(Algebra(nodes), torch.ones(size, dtype=torch.bool))


def encoded(builder, name="real", **encodings):
    picked = {key: Encoding.pick({"by": key, **options}) for key, options in encodings.items()}
    return torch.cat(encode(picked, builder, builder.graph.x, name), 1)


def dense_walk(weights, count):
    step = weights / np.maximum(weights.sum(1, keepdims=True), 1)
    return np.stack([np.linalg.matrix_power(step, k + 1).diagonal() for k in range(count)], axis=1)


@pytest.mark.parametrize("over", ["A", "A - I"])
@pytest.mark.parametrize("name", GRAPHS)
def test_laplacian_gives_each_component_its_lowest_eigenvectors(name, over):
    builder = builder_of(GRAPHS[name])
    columns = encoded(builder, laplacian={"count": 5, "over": over})
    assert columns.dtype == torch.float32 and columns.shape == (len(GRAPHS[name]), 5)
    weights = builder.mask(over).to_dense().double().numpy()
    for component in map(sorted, nx.connected_components(nx.from_numpy_array(weights))):
        vectors, real = columns[component].double().numpy(), min(5, len(component) - 1)
        assert not vectors[:, real:].any()
        if real:
            inner, vectors = weights[component][:, component], vectors[:, :real]
            laplacian = np.eye(len(inner)) - inner / np.sqrt(np.outer(inner.sum(1), inner.sum(1)))
            values = np.linalg.eigvalsh(laplacian)[1 : real + 1]
            assert np.allclose(np.abs(vectors).max(0), 1)
            vectors = vectors / np.linalg.norm(vectors, axis=0)
            assert np.allclose(vectors.T @ vectors, np.eye(real), atol=1e-5)
            assert np.allclose(np.diag(vectors.T @ laplacian @ vectors), values, rtol=1e-2, atol=1e-7)
            assert np.abs(laplacian @ vectors - vectors * values).max() < 1e-4


@pytest.mark.parametrize(("over", "count"), [("A", 6), ("A - I", 3), ("E", 1)])
@pytest.mark.parametrize("name", ["one node", "no edges", "pieces", "hubs"])
def test_walk_equals_dense_powers(name, over, count):
    builder = builder_of(GRAPHS[name])
    weights = builder.mask(f"{over} | {over}.T").to_dense().double().numpy()
    columns = encoded(builder, walk={"count": count, "over": over})
    assert np.allclose(columns, dense_walk(weights, count), atol=1e-6)


def test_walk_on_a_large_graph_stays_within_its_stated_error(monkeypatch):
    monkeypatch.setattr(spectral, "_EXACT_WALK_WORK", 0)
    builder = builder_of(GRAPHS["hubs"])
    exact = dense_walk(builder.mask("A").to_dense().double().numpy(), 12)
    shortfall = exact - encoded(builder, walk={"count": 12}).numpy()
    floor = spectral.walk_floor(builder.counts("A")["real", "real"], 12)
    assert shortfall.max() > 1e-6 and shortfall.min() > -1e-6
    assert (shortfall <= floor * np.arange(1, 13)).all()


def test_sets_that_an_encoding_misses_take_means():
    builder = builder_of(nx.karate_club_graph(), {"cluster": Metis(count=4, halo=1)})
    overlap = "member(cluster).T @ member(cluster)"
    encodings = {"laplacian": {"count": 2}, "walk": {"count": 3, "over": overlap}}
    columns = {name: encoded(builder, name, **encodings) for name in ("real", "cluster")}
    members = builder.members("cluster").toarray().astype(float)
    walk = dense_walk(members @ members.T, 3)
    assert np.allclose(columns["cluster"][:, 2:], walk, atol=1e-6)
    assert np.allclose(columns["real"][:, 2:], members.T @ walk / members.sum(0)[:, None], atol=1e-6)
    pooled = members @ columns["real"][:, :2].numpy() / members.sum(1)[:, None]
    assert np.allclose(columns["cluster"][:, :2], pooled, atol=1e-6)


def test_labels_never_reach_an_encoding():
    builder = builder_of(nx.karate_club_graph())
    with pytest.raises(InputError, match="depends on the labels"):
        encoded(builder, laplacian={"over": "M_g3"})
    assert encoded(builder, "label", walk={"over": "I(label)"}).all()
    assert not encoded(builder, walk={"over": "I(label)"}).any()


def test_encodings_repeat_and_are_computed_once_per_graph(monkeypatch):
    first, encodings = builder_of(GRAPHS["star"]), {"laplacian": {}, "walk": {}}
    columns = encoded(first, **encodings)
    assert torch.equal(columns, encoded(builder_of(GRAPHS["star"]), **encodings))
    monkeypatch.setattr(Builder, "counts", None)
    assert torch.equal(columns, encoded(Builder(Algebra(), first.graph, seed=1), **encodings))


def test_degree_fills_a_column_for_each_doubling():
    builder = builder_of(nx.disjoint_union(nx.star_graph(6), nx.empty_graph(1)))
    columns = encoded(builder, degree={"count": 4, "over": "A - I"})
    assert np.allclose(columns[0], [1, 1, np.log2(1.5), 0]) and not columns[1:].any()
    assert encoded(builder, degree={"count": 2})[[0, 1, 7]].tolist() == [[1, 1], [1, 0], [0, 0]]


def test_mass_fills_a_column_for_each_doubling_of_the_absolute_sum():
    x = torch.tensor([[0.0, 0], [0.5, 0.25], [-2, 4], [300, 1]])
    builder = Builder(Algebra(), replace(builder_of(nx.path_graph(4)).graph, x=x))
    columns = encoded(builder, mass={"count": 4})
    assert np.allclose(columns, [[0, 0, 0, 0], [0, 0, 0, 0], [1, 1, np.log2(1.5), 0], [1, 1, 1, 1]])
