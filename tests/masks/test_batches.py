"""On a batch, everything is what it is on each graph alone, along the diagonal."""

import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from torch_geometric.data import Batch, Data

import unimask
from tests.masks.graphs import batches, builder_of, expressions_of, random_edges, topology_of
from tests.masks.test_dense import check_tile
from unimask.errors import InputError
from unimask.masks import DEFINITIONS, Algebra, AttributedGraph, Builder, MaskFunction, NodeSet, pieces

pytestmark = pytest.mark.usefixtures("plug_ins")

EXAMPLES = int(os.environ.get("EXAMPLES", 100))
NODES = {
    "cluster": {"by": "metis", "count": 3},
    "grown": {"by": "metis", "count": 2, "halo": 1},
    "copy": {"by": "copies", "of": "grown"},
    "town": {"by": "column", "name": "town"},
    "token": {"by": "learned", "count": 2},
    "hop": {"by": "hops", "count": 2},
    "ring": {"by": "rings", "longest": 5},
    "edge": {"by": "pairs"},
    "drawn": {"by": "pairs", "of": "sample(knn(2) | M_c3(town), 1)"},
    "alike": "in_degree",
    "above": "above_mean",
    "dealt": {"by": "dealt", "count": 2},
    "centroid": {"by": "kmeans", "count": 2},
}
WITH_MEMBERS = [*list(NODES)[:-1], "label", "hub", "graph"]
SETS = ["real", *WITH_MEMBERS]
AMONG_REAL = ["A", "E", "I", "M_g1", "M_c3", "expander(2)", "expander(4)", "knn(2)", "ramp", "thinned(A)"]
LEAVES = [
    *DEFINITIONS,
    *AMONG_REAL,
    *(f"{function}({name})" for function in ("target", "source") for name in ("edge", "drawn")),
    *(f"{function}({name})" for function in ("M_c4", "outside") for name in WITH_MEMBERS),
    "thinned(M_g2)",
    "inside(copy, grown)",
]
leaves = st.one_of(
    st.sampled_from(AMONG_REAL),
    st.sampled_from(LEAVES),
    st.builds("{}({})".format, st.sampled_from(["I", "member", "M_c3"]), st.sampled_from(WITH_MEMBERS)),
    st.builds("all({}, {})".format, st.sampled_from(SETS), st.sampled_from(SETS)),
)
MIXED = [random_edges(9, 14, 0), random_edges(1, 0, 0), random_edges(4, 0, 0), random_edges(9, 18, 1)]


def attributes(graphs, seed):
    """Features, a column and training labels."""
    nodes = sum(size for size, _ in graphs)
    random = np.random.default_rng(seed)
    x = torch.from_numpy(random.standard_normal((nodes, 3), dtype=np.float32))
    return x, random.integers(4, size=nodes), torch.from_numpy(random.integers(-1, 3, size=nodes))


def builders(graphs, seed):
    """One for the batch, and one for each graph."""
    x, town, labels = attributes(graphs, seed)
    algebra = Algebra.written(NODES, None)
    classes = ("a", "b", "c") if seed % 2 else None

    def builder(topology, span):
        graph = AttributedGraph(topology, x[span], columns={"town": town[span]}, classes=classes)
        return Builder(algebra, graph, labels[span], seed)

    topology = topology_of(*graphs)
    alone = [builder(topology_of(graph), span) for graph, span in zip(graphs, topology.spans, strict=True)]
    return builder(topology, slice(None)), alone


def check_mask(mask, alone):
    assert mask.sizes == {name: sum(part.sizes[name] for part in alone) for name in alone[0].sizes}
    assert mask.tiles.keys() == alone[0].tiles.keys()
    for pair, tile in mask.tiles.items():
        check_tile(tile, block_diag(*(part.tiles[pair].to_csr().toarray() for part in alone)))


def check_expression(batch, alone, expression, draw=0):
    check_mask(batch.mask(expression, draw), [builder.mask(expression, draw) for builder in alone])
    for pair, counts in batch.counts(expression, draw).items():
        expected = block_diag(*(builder.counts(expression, draw)[pair].toarray() for builder in alone))
        assert counts.dtype == np.float32
        np.testing.assert_allclose(counts.toarray(), expected, rtol=1e-5)


def test_these_tests_know_every_node_set_and_function():
    algebra = Algebra.written(NODES, None)
    functions = {function for leaf in [*LEAVES, "sample(A, 1)"] for function in algebra.term(leaf).functions}
    assert {function for function in MaskFunction.choices.values() if function.built_in()} <= functions
    assert {kind for kind in NodeSet.choices.values() if kind.built_in()} <= set(map(type, algebra.nodes.values()))


def test_each_function():
    batch, alone = builders(MIXED, seed=2)
    for expression in [*LEAVES, "all(real, centroid)"]:
        check_expression(batch, alone, expression)


@settings(max_examples=EXAMPLES)
@given(expressions_of(leaves), batches, st.integers(0, 99), st.integers(0, 2))
def test_masks_and_counts(expression, graphs, seed, draw):
    check_expression(*builders(graphs, seed), expression, draw)


def test_a_sample_in_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 1)
    check_expression(*builders(MIXED, seed=0), "sample(A^3 | M_c4, 2)")


@settings(max_examples=EXAMPLES // 5)
@given(batches, st.integers(0, 99))
def test_members_and_features(graphs, seed):
    batch, alone = builders(graphs, seed)
    for name in [*SETS, "centroid"]:
        assert batch.sizes(name).tolist() == [builder.size(name) for builder in alone]
        members = block_diag(*(builder.members(name).toarray() for builder in alone))
        np.testing.assert_array_equal(batch.members(name).toarray(), members)
        features = torch.cat([builder.features(name, builder.graph.x) for builder in alone])
        torch.testing.assert_close(batch.features(name, batch.graph.x), features)


@settings(max_examples=EXAMPLES // 4)
@given(
    expressions_of(leaves.filter(lambda leaf: "label" not in leaf and leaf != "M_g3"), max_leaves=3),
    batches,
    st.sampled_from([None, torch.tensor([1]), torch.tensor([[0.5, 2.0]])]),
)
def test_build_mask_takes_a_batch_with_labels_for_graphs_or_none(expression, graphs, y):
    x, town, _ = attributes(graphs, seed=0)
    data = [
        Data(x[span], torch.from_numpy(edges), y=y, town=torch.from_numpy(town[span]))
        for (_, edges), span in zip(graphs, topology_of(*graphs).spans, strict=True)
    ]
    mask = unimask.build_mask(expression, Batch.from_data_list(data), nodes=NODES, seed=3)
    check_mask(mask, [unimask.build_mask(expression, graph, nodes=NODES, seed=3) for graph in data])


def test_a_set_that_takes_batches_must_give_its_sizes():
    class Unsized(NodeSet):
        by = "unsized"
        takes_batches = True

        def members(self, graph):
            return graph.topology.batch

    with pytest.raises(InputError, match="Define sizes"):
        builder_of(topology_of(*MIXED), {"all": Unsized()}).mask("member(all)")
