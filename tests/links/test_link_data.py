"""Reading links, splitting them, and drawing negatives."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import unimask
from tests.links.graphs import as_set, communities, frame, purchases, unordered
from unimask.data import DataOptions, load, split
from unimask.errors import InputError


def read(source, **options):
    options = DataOptions(**{"task": "link"} | options)
    graph = load(source, options)
    return graph, split(graph, options, 0)


def named(graph, pairs):
    return graph.node_ids[pairs].tolist()


def seen_edges(graph, chosen):
    return graph.with_links(chosen.train.numpy()).edge_index.T.numpy()


def test_every_source_of_one_graph_gives_the_same_links(tmp_path):
    pairs = communities()
    frame(pairs, ("a", "b")).to_csv(tmp_path / "edges.csv", index=False)
    frame(pairs[::-1]).to_csv(tmp_path / "bare.tsv", sep="\t", index=False, header=False)
    np.savez(tmp_path / "graph.npz", edges=pairs)
    files = [tmp_path, tmp_path / "bare.tsv", tmp_path / "graph.npz"]
    objects = [frame(pairs), (pd.DataFrame({"id": range(120)}), frame(pairs)), nx.Graph(pairs.tolist())]
    for source in *files, *objects, Data(edge_index=torch.tensor(pairs.T)):
        graph, _ = read(source)
        assert as_set(graph.node_ids[graph.pairs_of()].astype(int)) == unordered(pairs)


@pytest.mark.parametrize("order", [["person", "friend", "since", "stars"], ["since", "person", "friend"]])
def test_the_ends_are_found_among_other_columns(order):
    pairs = communities()
    days = pd.date_range("2024-01-01", periods=len(pairs)).astype(str)
    graph, _ = read(frame(pairs, ("person", "friend"), since=days, stars=pairs[:, 0] % 5)[order])
    assert graph.encoder.ends == ("person", "friend")


@pytest.mark.parametrize("directed", [False, True])
def test_reverses_and_repeats_are_held_out_together(directed):
    pairs = communities()
    graph, chosen = read(frame(np.concatenate([pairs, pairs[:200, ::-1], pairs[100:]])), directed=directed)
    held_out = graph.pairs_of((chosen.val | chosen.test).numpy())
    assert not unordered(held_out) & unordered(seen_edges(graph, chosen))
    assert len(unordered(held_out)) == pytest.approx(0.2 * len(pairs), abs=1)
    assert len(graph.pairs_of()) == len(pairs) + (200 if directed else 0)


def test_by_time_a_link_dates_from_its_first_edge_and_later_repeats_stay_out():
    days = ["01.03.2024", "02.03.2024", "13.03.2024", "01.04.2024", "02.04.2024", "15.05.2024"]
    edges = frame([("a", "b"), ("b", "c"), ("c", "d"), ("b", "a"), ("d", "a"), ("a", "c")], when=days)
    graph, chosen = read(edges, split={"by": "when"})
    assert named(graph, seen_edges(graph, chosen)) == [["a", "b"], ["b", "c"], ["c", "d"]]
    assert named(graph, graph.pairs_of(chosen.test.numpy())) == [["a", "c"]]


def test_a_supplied_test_edge_takes_its_reverse_out_of_training():
    parts = ["train", "train", "train", "val", "test"]
    graph, chosen = read(frame([(1, 2), (2, 3), (3, 4), (4, 1), (2, 1)], split=parts), directed=True)
    assert named(graph, seen_edges(graph, chosen)) == [["2", "3"], ["3", "4"]]
    assert named(graph, graph.held_out(chosen, "test", 0).edges) == [["2", "1"]]


@given(nodes=st.integers(8, 30), density=st.floats(0.5, 0.9) | st.floats(0.05, 0.2), directed=st.booleans())
def test_negatives_are_never_known_edges(nodes, density, directed):
    ring = np.column_stack([np.arange(nodes), np.arange(1, nodes + 1) % nodes])
    pairs = np.concatenate([ring, np.argwhere(np.random.default_rng(nodes).random((nodes, nodes)) < density)])
    pairs = pairs[(np.sort(pairs) != [0, 2]).any(axis=1)]  # so that one pair is free
    graph, chosen = read(Data(edge_index=torch.tensor(pairs.T)), directed=directed, negatives=200)
    negatives = graph.held_out(chosen, "test", 0).negatives
    form = as_set if directed else unordered
    assert negatives.shape[1:] == (200, 2) and not form(negatives.reshape(-1, 2)) & form(pairs)
    assert (negatives[..., 0] != negatives[..., 1]).all()
    assert np.array_equal(negatives, graph.held_out(chosen, "test", 0).negatives)


def test_users_and_items_may_share_numbers():
    graph, chosen = read(purchases())
    assert (len(graph.source_nodes), len(graph.target_nodes), graph.nodes) == (80, 40, 120)
    negatives = graph.held_out(chosen, "val", 0).negatives.reshape(-1, 2)
    assert np.isin(negatives[:, 0], graph.source_nodes).all() and np.isin(negatives[:, 1], graph.target_nodes).all()
    assert read(purchases(), two_kinds=False)[0].nodes == 80


def test_a_column_gives_the_kind_of_a_node_without_edges_and_turns_edges_round():
    nodes = pd.DataFrame({"id": ["u1", "u2", "m1", "m2", "m3"], "type": ["user", "user", "film", "film", "film"]})
    graph, _ = read((nodes, frame([("u1", "m1"), ("m2", "u1"), ("u2", "m2")])))
    assert graph.node_ids[graph.target_nodes].tolist() == ["m1", "m2", "m3"]
    assert named(graph, graph.pairs_of()) == [["u1", "m1"], ["u1", "m2"], ["u2", "m2"]]


def test_load_graph_keeps_a_supplied_split_and_no_feature_of_held_out_edges():
    pairs = communities()
    edges = frame(pairs, split=np.resize(["train", "train", "val", "test"], len(pairs)))
    graph, chosen = read(edges, node_order="rows")
    again, chosen_again = read(unimask.load_graph(edges, task="link"), task=None, node_order="rows")
    assert torch.equal(graph.with_links(chosen.train.numpy()).x, again.with_links(chosen_again.train.numpy()).x)
    assert torch.equal(chosen.test, chosen_again.test)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"test_edges": [[0, 9]], "node_features": np.eye(4)}, "'test_edges': edge 0 names node 9"),
        ({"test_edges": [[0.5, 2]]}, "Give integers of shape"),
        ({"test_edges": [[0, 2]], "val_negatives": [[0, 3]]}, "but no 'val_edges'"),
        ({"test_edges": [[0, 2]], "test_negatives": np.zeros((3, 5, 2), int)}, "are for 3 edges"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "graph.npz", edges=[[0, 1], [1, 2], [2, 3]], **arrays)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "graph.npz")


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (frame([(1, 2), (2, 3)], label=[1, 0]), {}, "may mean that this pair is not linked"),
        (frame([(1, 2), (2, 3)], ("shop_id", "van_id")), {}, "Set data.two_kinds"),
        (frame([(1, 1), (2, 2)]), {}, "no edge joins two nodes"),
        (frame([(1, 2), (2, 3)]), {"split": {"by": "when"}}, "has no column 'when'"),
    ],
)
def test_bad_tables_are_named(edges, options, message):
    with pytest.raises(InputError, match=message):
        read(edges, **options)
