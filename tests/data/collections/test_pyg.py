import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data, InMemoryDataset

from unimask.data import DataOptions, load, split, to_pyg
from unimask.data.collections.sources import is_one_collection
from unimask.errors import InputError

NO_EDGES = torch.empty(2, 0, dtype=torch.int64)


def test_a_list_is_the_union_that_pyg_makes(graphs):
    graph = load(graphs)
    batch = Batch.from_data_list(graphs)
    assert (graph.level, graph.items, graph.label_type, graph.metric) == ("graph", 30, "number", "mae")
    assert torch.equal(graph.edge_index, batch.edge_index)
    assert torch.equal(graph.x, batch.x.float())
    assert torch.equal(graph.y[:, 0], batch.y.double())
    assert (graph.encoder.node_categories, graph.encoder.edge_categories) == ((5, 5), (4,))
    assert graph.item_columns["year"].tolist() == batch.year.tolist()


def test_a_batch_a_data_set_and_a_round_trip_give_the_same(graphs):
    data_set = InMemoryDataset()
    data_set.data, data_set.slices = InMemoryDataset.collate(graphs)
    graph = load(graphs)
    for source in Batch.from_data_list(graphs), data_set, to_pyg(graph):
        assert load(source).fingerprint == graph.fingerprint


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.integers(0, 29), min_size=1, max_size=8))
def test_taking_graphs_equals_loading_them_alone(graphs, chosen):
    graph = load(graphs)
    taken = graph.take_graphs(chosen)
    alone = load([graphs[position] for position in chosen], encoder=graph.encoder)
    for key in "x", "edge_index", "edge_attr":
        assert torch.equal(getattr(taken, key), getattr(alone, key))
    assert torch.equal(taken.y, graph.y[chosen])
    assert torch.equal(taken.x, graph.x[graph.nodes_of(chosen)])
    assert taken.sizes.tolist() == alone.sizes.tolist()


def test_a_list_is_one_collection_only_with_labels_for_graphs(graphs):
    assert is_one_collection(graphs)
    assert not is_one_collection([Batch.from_data_list(graphs)] * 2)
    assert not is_one_collection([Data(x=torch.ones(3, 1), edge_index=NO_EDGES, y=torch.rand(3))] * 2)
    assert not is_one_collection(["cora", graphs[0]])


def test_a_dict_gives_the_split(graphs):
    graph = load({"train": graphs[:20], "valid": graphs[20:24], "test": graphs[24:]})
    chosen = split(graph, DataOptions(), 0)
    assert [mask.nonzero().ravel().tolist() for mask in chosen[1:3]] == [[*range(20, 24)], [*range(24, 30)]]
    with pytest.raises(InputError, match="keys train, other"):
        load({"train": graphs, "other": graphs})


@pytest.mark.parametrize(
    "form", [None, {"folds": 3}, {"by": "year"}, {"group": "year"}, {"train": 0.5, "stratify": True}]
)
def test_every_form_splits_the_graphs(graphs, form):
    chosen = split(load(graphs), DataOptions(split=form), 1)
    assert (chosen.train.int() + chosen.val + chosen.test).tolist() == [1] * 30


@pytest.mark.parametrize("form", [None, {"folds": 3}, {"by": "year"}])
def test_node_labels_are_split_by_whole_graphs(graphs, form):
    for data in graphs:
        data.y = data.x[:, 0] % 2
    graph = load(graphs)
    assert (graph.level, graph.items) == ("node", graph.nodes)
    parts = torch.stack(split(graph, DataOptions(split=form), 0)[:3]).int().argmax(0)
    assert [len(of_graph.unique()) for of_graph in parts.split(graph.sizes.tolist())] == [1] * 30
    assert parts.unique().tolist() == [0, 1, 2]


def test_the_task_settles_labels_that_fit_both_levels():
    graphs = [Data(x=torch.ones(3, 1), edge_index=NO_EDGES, y=torch.rand(3)) for _ in range(4)]
    assert load(graphs).y.shape == (12, 1)
    assert load(graphs, DataOptions(task="graph")).y.shape == (4, 3)
    with pytest.raises(InputError, match="none for its nodes"):
        load([Data(x=torch.ones(3, 1), edge_index=NO_EDGES, y=0.5)] * 2, DataOptions(task="node"))


def test_labels_may_have_gaps_or_be_missing(graphs):
    for position, data in enumerate(graphs):
        data.y = torch.tensor([[position % 2, torch.nan, 1.0]])
    del graphs[3].y
    graph = load(graphs)
    assert graph.label_type == "multilabel"
    assert (~graph.labelled).nonzero().tolist() == [[3]]


def test_unseen_values_take_the_spare_category():
    def one(*values):
        return Data(x=torch.tensor(values), edge_index=NO_EDGES, y=0.5)

    trained = load([one(-1, 6), one(10**9, 6, 6)])
    assert trained.x.ravel().tolist() == [0, 1, 2, 1, 1]
    new = load(one(6, 7, -5), encoder=trained.encoder)
    assert (new.x.ravel().tolist(), new.sizes.tolist(), new.level, new.items) == ([1, 3, 3], [3], "graph", 1)
    assert any("2 of 3 nodes" in note for note in new.notes)


def test_graphs_without_features_get_one_category():
    graph = load([Data(num_nodes=n, edge_index=torch.tensor([[0], [1]]), y=n % 2) for n in (2, 3, 4)])
    assert (graph.x.unique().tolist(), graph.encoder.node_categories) == ([0], (2,))


def test_graphs_are_sorted_by_their_ids(graphs):
    for position, data in enumerate(graphs):
        data.id = f"g{position}"
    order = np.random.default_rng(0).permutation(30)
    shuffled = load([graphs[position] for position in order])
    assert shuffled.fingerprint == load(graphs).fingerprint
    assert shuffled.in_given_order(torch.arange(30)).tolist() == order.tolist()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("edge_index", torch.tensor([[0, 1], [1, 3]]), "an edge of graph 2 names node 3"),
        ("x", torch.ones(3, 2), "x of graph 2 is float32"),
        ("x", torch.ones(3, 5, dtype=torch.int64), "Earlier graphs have 2 columns"),
        ("edge_attr", None, "graph 2 has no edge_attr"),
        ("y", torch.ones(2), "y of graph 2"),
    ],
)
def test_a_wrong_graph_is_named(graphs, key, value, message):
    graphs[2][key] = value
    with pytest.raises(InputError, match=message):
        load(graphs)
