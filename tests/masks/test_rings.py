import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.masks.graphs import batches, builder_of, edges_of, simple_graph, topology_of
from unimask.errors import InputError
from unimask.masks import cycles


def rings_of(topology, **options):
    builder = builder_of(topology, {"ring": {"by": "rings", **options}})
    members = builder.members("ring")
    assert builder.size("ring") == members.shape[0]
    return [members[[row]].indices.tolist() for row in range(members.shape[0])]


def expected_rings(topology, longest):
    return sorted(map(sorted, nx.chordless_cycles(simple_graph(topology), longest)))


@given(batches, st.integers(3, 13))
def test_rings_are_the_chordless_cycles_in_the_order_of_each_graph_alone(graphs, longest):
    topology = topology_of(*graphs)
    rings = rings_of(topology, longest=longest)
    assert sorted(rings) == expected_rings(topology, longest)
    assert rings == [
        [span.start + node for node in ring]
        for graph, span in zip(graphs, topology.spans, strict=True)
        for ring in rings_of(topology_of(graph), longest=longest)
    ]


@pytest.mark.parametrize("longest", [4, 9, 10, 17, 18, 1024])
def test_long_rings(longest):
    shapes = nx.grid_2d_graph(5, 5), nx.hexagonal_lattice_graph(2, 3), nx.cycle_graph(18), nx.wheel_graph(11)
    topology = topology_of(*map(edges_of, shapes))
    assert sorted(rings_of(topology, longest=longest)) == expected_rings(topology, longest)


def test_a_hub_costs_one_search(monkeypatch):
    monkeypatch.setattr(cycles, "MOST_STEPS", 100_000)
    assert builder_of(topology_of(edges_of(nx.wheel_graph(2001))), {"ring": "rings"}).size("ring") == 2000


@pytest.mark.parametrize(("limit", "value"), [("MOST_RINGS", 50), ("MOST_STEPS", 2000)])
def test_the_limits_hold_for_each_graph(monkeypatch, limit, value):
    monkeypatch.setattr(cycles, limit, value)
    small = [edges_of(nx.cycle_graph(6))] * 200
    assert len(rings_of(topology_of(*small))) == 200
    with pytest.raises(InputError, match=rf"graph 200, of 64 nodes.*{value:,}.*'longest'"):
        rings_of(topology_of(*small, edges_of(nx.grid_2d_graph(8, 8))))
