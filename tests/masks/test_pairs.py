import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.masks.graphs import batches, builder_of, edges_of, random_edges, topology_of
from unimask.errors import InputError
from unimask.masks import MOST_PAIRS, Algebra, AttributedGraph, Builder, Groups, pairs, product


def pairs_of(expression):
    return {"pair": {"by": "pairs", "of": expression}}


@given(batches, st.sampled_from(["A - I", "E", "M_g1", "M_g1 - A", "A - A", "sample(A^2, 2)", "M_c3(graph)"]))
def test_a_pair_stands_for_an_entry_and_its_two_ends(graphs, expression):
    topology = topology_of(*graphs)
    builder = builder_of(topology, pairs_of(expression))
    real = topology.nodes
    expected = builder_of(topology).mask(expression).to_dense().numpy()[:real, :real].nonzero()
    readers, read = builder.pair_ends("pair")
    assert readers.dtype == read.dtype == np.int64
    np.testing.assert_array_equal((readers, read), expected)
    np.testing.assert_array_equal(builder.sizes("pair"), np.bincount(topology.batch[readers], minlength=len(graphs)))
    one_hot = np.eye(real, dtype=bool)
    target = one_hot[:, readers]
    source = one_hot[:, read]
    for function, entries in ("target", target), ("source", source), ("member", target | source):
        np.testing.assert_array_equal(builder.mask(f"{function}(pair)").to_dense()[:real, real:], entries)


def test_the_graph_set_needs_no_declaration_and_comes_last():
    builder = builder_of(topology_of(random_edges(2, 0, 0), random_edges(1, 0, 0)))
    assert builder.mask("member(graph).T").to_dense()[3:, :3].tolist() == [[True, True, False], [False, False, True]]
    assert list(builder.mask("member(graph).T | M_g2 | M_c4").sizes) == ["real", "cluster", "hub", "graph"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (pairs_of("M_c3(label)"), "nodes.pair.of.*labels"),
        (pairs_of("M_c4"), "nodes.pair.of.*real nodes alone"),
        (pairs_of("A ^"), "nodes.pair.of"),
        (pairs_of("M_c3(pair)"), "cycle: pair -> pair"),
        (pairs_of("M_c3(other)") | {"other": {"by": "pairs", "of": "back"}}, "cycle: pair -> other -> pair"),
    ],
)
def test_masks_that_make_no_pairs(nodes, message):
    with pytest.raises(InputError, match=message):
        Algebra.written(nodes, {"back": "target(pair) @ source(pair).T"})


@pytest.mark.parametrize("expression", ["target(cluster)", "source(real)"])
def test_only_pairs_have_ends(expression):
    with pytest.raises(InputError, match="takes a pairs set"):
        Algebra().term(expression)


def test_a_named_mask_may_be_called_source():
    algebra = Algebra.written(pairs_of("source"), {"source": "E"})
    assert algebra.term("source @ source(pair)").text == "(E @ source(pair))"


def test_the_sets_behind_pairs_are_needed_but_are_no_rows():
    nodes = pairs_of("M_c3(inner)") | {"inner": {"by": "pairs", "of": "M_c3"}}
    builder = builder_of(topology_of(random_edges(5, 9, 0)), nodes)
    assert list(builder.algebra.sets("target(pair)")) == ["pair", "inner", "cluster"]
    assert list(builder.mask("target(pair)").sizes) == ["real", "pair", "inner"]


@pytest.mark.parametrize(
    ("of", "changes"),
    [
        ("expander(2)", {"seed": 1}),
        ("sample(M_g1, 2)", {"seed": 1}),
        ("knn(2)", {"features": 1}),
        ("near", {"near": "E.T"}),
        ("M_c3", {"count": 3}),
    ],
)
def test_caches_follow_what_pairs_are_made_of(of, changes):
    def built(topology, seed=0, features=0, near="E", count=2):
        nodes = {"cluster": {"by": "metis", "count": count}, "inner": {"by": "pairs", "of": of}}
        algebra = Algebra.written(nodes | pairs_of("target(inner) @ source(inner).T"), {"near": near})
        x = torch.randn(12, 3, generator=torch.Generator().manual_seed(features))
        builder = Builder(algebra, AttributedGraph(topology, x), seed=seed)
        return builder.mask("source(pair)").to_dense().tolist(), builder.members("pair").toarray().tolist()

    graph = random_edges(12, 20, 0)
    shared = topology_of(graph)
    assert built(shared) != built(shared, **changes)
    assert built(shared, **changes) == built(topology_of(graph), **changes)


def test_a_new_draw_keeps_the_pairs():
    builder = builder_of(topology_of(random_edges(12, 20, 0)), pairs_of("sample(M_g1, 2)"))
    assert torch.equal(builder.mask("source(pair)", draw=3).to_dense(), builder.mask("source(pair)").to_dense())


def test_pairs_are_counted_and_refused_without_listing_a_block(monkeypatch):
    monkeypatch.delattr(Groups, "to_csr")
    assert builder_of(topology_of(random_edges(5000, 0, 0)), pairs_of("M_g1")).size("pair") == MOST_PAIRS
    with pytest.raises(InputError, match=r"25,005,000 pairs.*nodes.pair.of.*A\^2 or sample\(.*, 32\)"):
        builder_of(topology_of(random_edges(5001, 0, 0)), pairs_of("M_g1 - I")).size("pair")


def test_a_power_with_too_many_pairs_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr(pairs, "MOST_PAIRS", 10_000)
    monkeypatch.delattr(product, "_listed_by_listed")
    with pytest.raises(InputError, match=r"an estimated .* pairs"):
        builder_of(topology_of(edges_of(nx.cycle_graph(1000))), pairs_of("A^20 - I | E")).size("pair")
