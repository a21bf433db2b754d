import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.masks.graphs import batches, builder_of, edges_of, simple_graph, topology_of
from unimask.errors import InputError
from unimask.masks import paths

expressions = st.sampled_from(["M_g1 | M_g2", "A - I", "A - A", "expander(2) | member(graph)"])


def ends(topology, expression):
    entries = builder_of(topology).mask(expression).to_csr().tocoo()
    return [np.where(side < topology.nodes, side, -1) for side in (entries.row, entries.col)]


@given(batches, expressions, st.integers(0, 5))
def test_distances(graphs, expression, longest):
    topology = topology_of(*graphs)
    readers, read = ends(topology, expression)
    near = dict(nx.all_pairs_shortest_path_length(simple_graph(topology), longest))
    expected = [
        near[u].get(v, longest + 1) if min(u, v) >= 0 else longest + 2 for u, v in zip(readers, read, strict=True)
    ]
    assert paths.distances(topology, readers, read, longest).tolist() == expected


@given(batches, expressions, st.integers(0, 5))
def test_walk_chances(graphs, expression, steps):
    topology = topology_of(*graphs)
    readers, read = ends(topology, expression)
    adjacency = nx.to_numpy_array(simple_graph(topology))
    step = adjacency / adjacency.sum(axis=1, keepdims=True).clip(1)
    expected = np.stack([np.linalg.matrix_power(step, k)[readers, read] for k in range(steps + 1)], axis=1)
    expected[(readers < 0) | (read < 0)] = 0
    np.testing.assert_allclose(paths.walk_chances(topology, readers, read, steps), expected, rtol=1e-6)


def followed(topology, readers, read, longest):
    """The nodes along each path."""
    stored = dict(zip(topology.distinct_edges.of_stored, topology.edge_index.T.tolist(), strict=True))
    for reader, edges in zip(readers, paths.path_edges(topology, readers, read, longest), strict=True):
        nodes = [reader]
        for edge in edges[: (edges >= 0).sum()]:
            (farther,) = set(stored[edge]) - {nodes[-1]}
            assert topology.distinct_edges.between(np.array(nodes[-1:]), np.array([farther])) == [edge]
            nodes.append(farther)
        yield nodes


@given(batches, expressions, st.integers(0, 4))
def test_path_edges_begin_a_shortest_path(graphs, expression, longest):
    topology = topology_of(*graphs)
    readers, read = ends(topology, expression)
    apart = dict(nx.all_pairs_shortest_path_length(simple_graph(topology)))
    for u, v, nodes in zip(readers, read, followed(topology, readers, read, longest), strict=True):
        distance = apart.get(u, {}).get(v, 0)
        assert len(nodes) - 1 == min(distance, longest)
        assert not distance or apart[nodes[-1]][v] == distance - len(nodes) + 1


@given(batches)
def test_paths_are_the_same_alone_and_in_a_batch(graphs):
    topology = topology_of(*graphs)
    assert list(followed(topology, *ends(topology, "M_g1"), 3)) == [
        [span.start + node for node in nodes]
        for alone, span in zip(topology.alone, topology.spans, strict=True)
        for nodes in followed(alone, *ends(alone, "M_g1"), 3)
    ]


@pytest.mark.parametrize("find", [paths.distances, paths.walk_chances, paths.path_edges])
def test_work_follows_each_graph_and_has_a_limit(monkeypatch, find):
    monkeypatch.setattr(paths, "MOST_STEPS", 100_000)
    many = topology_of(*[edges_of(nx.cycle_graph(4))] * 100)
    assert len(find(many, *ends(many, "M_g1"), 8)) == 1600
    one = topology_of(edges_of(nx.grid_2d_graph(20, 20)))
    with pytest.raises(InputError, match="more than 100,000 steps"):
        find(one, *ends(one, "M_g1"), 8)


@pytest.mark.parametrize("find", [paths.walk_chances, paths.path_edges])
def test_too_many_numbers_are_refused(find):
    topology = topology_of(edges_of(nx.cycle_graph(4)))
    with pytest.raises(InputError, match="the limit is 1,000,000,000"):
        find(topology, *ends(topology, "M_g1"), 10**9)
