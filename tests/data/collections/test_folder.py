import numpy as np
import pandas as pd
import pytest
import torch

from unimask.data import DataOptions, load, split
from unimask.errors import InputError

COUNT = 60


@pytest.fixture
def tables():
    """Paths of three nodes, whose ids start again in each graph."""
    random = np.random.default_rng(0)
    ids = np.array([f"g{number}" for number in range(COUNT)])
    graphs = {"id": ids, "label": random.choice(["yes", "no"], COUNT), "split": ["train"] * 4 + ["val", "test"]}
    graphs["split"] *= COUNT // 6
    nodes = {"graph": ids.repeat(3), "id": [0, 1, 2] * COUNT, "size": random.normal(size=3 * COUNT).round(2)}
    edges = {"graph": ids.repeat(2), "source": [0, 1] * COUNT, "target": [1, 2] * COUNT, "kind": ["a", "b"] * COUNT}
    return {"graphs": pd.DataFrame(graphs), "nodes": pd.DataFrame(nodes), "edges": pd.DataFrame(edges)}


@pytest.fixture
def read(tmp_path, tables):
    def write_and_load(encoder=None, **options):
        for name in "graphs", "nodes", "edges":
            (tmp_path / f"{name}.csv").unlink(missing_ok=True)
        for name, frame in tables.items():
            frame.to_csv(tmp_path / f"{name}.csv", index=False)
        return load(tmp_path, DataOptions(**options), encoder=encoder)

    return write_and_load


def test_three_tables_give_a_collection_in_any_order(tables, read):
    graph = read()
    assert (graph.level, graph.ids, graph.x.shape) == ("graph", tables["graphs"].id.tolist(), (180, 1))
    assert [graph.classes[index] for index in graph.y] == tables["graphs"].label.tolist()
    assert graph.take_graphs([7]).edge_index.tolist() == [[0, 1], [1, 2]]
    assert split(graph, DataOptions(), 0).test.nonzero().ravel().tolist() == list(range(5, COUNT, 6))
    for name, frame in tables.items():
        tables[name] = frame.sample(frac=1, random_state=0)
    shuffled = read()
    assert shuffled.fingerprint == graph.fingerprint
    assert shuffled.in_given_order(torch.arange(COUNT)).tolist() == tables["graphs"].index.tolist()


def test_new_graphs_need_no_table_of_graphs(tables, read):
    graph = read()
    del tables["graphs"]
    again = read(graph.encoder)
    assert again.ids == graph.ids and torch.equal(again.x, graph.x) and torch.equal(again.edge_attr, graph.edge_attr)


def test_ids_may_run_through_all_graphs(tables, read):
    expected = read().edge_index
    tables["nodes"]["id"] = range(3 * COUNT)
    tables["edges"] = pd.DataFrame({"from": expected[0], "to": expected[1]})
    assert torch.equal(read().edge_index, expected)


def test_copies_of_the_label_and_the_split_are_no_features(tables, read):
    graphs = tables["graphs"]
    tables["nodes"]["outcome"] = (graphs.label == "yes").astype(int).repeat(3).to_numpy()
    tables["nodes"]["split"] = graphs.split.repeat(3).to_numpy()
    tables["nodes"]["heat"] = np.random.default_rng(1).normal(size=COUNT).repeat(3)
    tables["edges"]["label"] = graphs.label.repeat(2).to_numpy()
    encoder = read().encoder
    assert ([code.name for code in encoder.columns], encoder.edge_column_names) == (["size", "heat"], ("kind",))


def test_a_graph_without_nodes_keeps_its_row(tables, read):
    for name in "nodes", "edges":
        tables[name] = tables[name].query("graph != 'g2'")
    graph = read()
    assert (graph.unread, graph.rows[:3].tolist()) == (((2, "g2", "it has no nodes"),), [0, 1, 3])


@pytest.mark.parametrize("options", [{}, {"split": "random"}])
def test_node_labels_are_split_by_graph(tables, read, options):
    tables["nodes"]["label"] = np.random.default_rng(2).choice(["a", "b"], 3 * COUNT)
    assert read().level == "graph"
    del tables["graphs"]["label"]
    graph = read(**options)
    assert (graph.level, graph.ids[4], graph.x.shape[1]) == ("node", "g1/1", 1)
    train = split(graph, DataOptions(**options), 0).train.view(COUNT, 3)
    assert torch.equal(train.all(1), train.any(1))
    assert (train[:, 0].tolist() == (tables["graphs"].split == "train").tolist()) == (not options)
    assert torch.equal(read(graph.encoder).x, graph.x)


def test_labels_that_may_be_in_either_table_are_asked_about(tables, read):
    tables["graphs"] = tables["graphs"].rename(columns={"label": "toxic"})
    tables["nodes"]["label"] = ["C", "N", "O"] * COUNT
    with pytest.raises(InputError, match=r"Set data\.task to node or graph"):
        read()
    assert (read(task="graph").classes, read(task="node").classes) == (("no", "yes"), ("C", "N", "O"))


@pytest.mark.parametrize(
    ("table", "column", "value", "message"),
    [
        ("nodes", "graph", "g99", r"nodes\.csv, line 3, column 'graph': 'g99' is not the id of a graph"),
        ("nodes", "id", 0, "line 3, column 'id': '0' does not tell the node"),
        ("edges", "target", 3, r"edges\.csv, line 3, column 'target': '3' is not the id of a node"),
        ("graphs", "id", "g0", "line 3, column 'id': 'g0' does not tell the graph"),
    ],
)
def test_a_wrong_cell_is_named(tables, read, table, column, value, message):
    tables[table].loc[1, column] = value
    with pytest.raises(InputError, match=message):
        read()
