import json
from pathlib import Path

import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from unimask.config.load import load_config
from unimask.data import DataOptions, Encoder, load, split
from unimask.errors import InputError

CUSTOMERS = Path(__file__).parents[3] / "examples/customers"
AS_GIVEN = DataOptions(node_order="rows")
NODES = {"size": [1, 2, 4, 8, 9, 7], "label": ["cat", "dog", "cat", "dog", "cat", "dog"]}
PARTS = ["train", "Train", "valid", "test", "test", ""]


def frames():
    return pd.read_csv(CUSTOMERS / "nodes.csv"), pd.read_csv(CUSTOMERS / "edges.csv")


def assert_same(graph, expected):
    assert (graph.ids, graph.classes, list(graph.columns)) == (expected.ids, expected.classes, list(expected.columns))
    for field in ("x", "y", "edge_index", "edge_attr"):
        assert torch.equal(getattr(graph, field), getattr(expected, field))


def test_frames_and_parquet_equal_csv(tmp_path):
    expected, (nodes, edges) = load(CUSTOMERS), frames()
    assert_same(load((nodes, edges)), expected)
    assert_same(load({"nodes": nodes.set_index("customer"), "edges": edges}), expected)
    assert_same(load((nodes.set_index("customer").rename_axis(None), edges)), expected)
    for name in ("nodes", "edges"):
        duckdb.read_csv(CUSTOMERS / f"{name}.csv").write_parquet(str(tmp_path / f"{name}.parquet"))
    assert_same(load(tmp_path), expected)


def test_pandas_floats_are_the_integers_that_they_were():
    nodes = pd.DataFrame({"id": [7, 8, 9], "label": [0, 1, None]})
    graph = load((nodes, pd.DataFrame({"a": [7.0], "b": [9.0]})))
    assert (graph.classes, graph.y.tolist(), graph.edge_index.tolist()) == (("0", "1"), [0, 1, -1], [[0], [2]])


def test_networkx():
    source = nx.Graph([("a", (1, 2), {"weight": 1})])
    source.add_node("alone")
    nx.set_node_attributes(source, {"a": "x", "alone": "y"}, "label")
    nx.set_node_attributes(source, dict(zip(source, np.eye(3), strict=True)), "x")
    graph = load(source, AS_GIVEN)
    assert (graph.ids, graph.y.tolist()) == (["a", "(1, 2)", "alone"], [0, -1, 1])
    assert (graph.edge_index.tolist(), graph.edge_attr.tolist()) == ([[0, 1], [1, 0]], [[1], [1]])
    assert graph.x.tolist() == np.eye(3).tolist()


def test_edge_columns_give_a_row_for_each_stored_edge(tables):
    edges = "source,target,weight,kind\nn0,n1,10,call\nn1,n0,30,mail\n"
    assert tables(NODES, edges).edge_attr.tolist() == [[-1, 1, 0], [1, 0, 1]]
    assert tables(NODES, edges, edge_features=[]).edge_attr is None


def test_a_split_column_is_found_and_used(tables):
    chosen = split(tables(NODES | {"fold": PARTS}), DataOptions(), 3)
    assert [mask.nonzero().ravel().tolist() for mask in chosen[:3]] == [[0, 1], [2], [3, 4]]
    with pytest.raises(InputError, match="line 7, column 'fold': 'tset' is not train"):
        tables(NODES | {"fold": [*PARTS[:5], "tset"]}, split="fold")


@pytest.mark.parametrize("options", [{}, {"split": {"train": 0.5}}])
def test_answers_never_become_features_or_columns(tables, options):
    leaks = {"fold": PARTS, "is_test": [0, 0, 0, 1, 1, 0], "again": NODES["label"], "label_id": [3, 5] * 3}
    graph = tables(NODES | leaks, **options)
    assert list(graph.columns) == ["size"] and torch.equal(graph.x, tables(NODES).x)
    assert list(tables(NODES | leaks, encoder=graph.encoder).columns) == ["size"]
    with pytest.raises(InputError, match="would leak"):
        tables(NODES, features=["size", "Label"])


def test_a_perfect_feature_is_kept_and_pointed_out(tables):
    graph = tables(NODES | {"sound": ["miaow", "woof"] * 3})
    assert graph.x.shape[1] == 3 and any("'sound' alone gives every label" in note for note in graph.notes)


def test_spellings_of_a_label_are_one_class(tables):
    assert tables({"label": ["cat", "CAT", "cat", "a", "A"]}).classes == ("A", "a", "cat")


def test_a_saved_encoder_encodes_a_new_graph_as_in_training():
    trained, (nodes, edges) = load(CUSTOMERS, AS_GIVEN), frames()
    encoder = Encoder.model_validate_json(trained.encoder.model_dump_json())
    nodes = nodes.drop(columns="label").iloc[:100, ::-1].rename(columns=str.title)
    kept = edges.source.isin(nodes.Customer) & edges.target.isin(nodes.Customer)
    nodes.loc[0, "Plan"] = "unheard of"
    graph = load((nodes, edges[kept]), AS_GIVEN, encoder=encoder)
    assert torch.equal(graph.x[1:], trained.x[1:100]) and (trained.x[0] - graph.x[0]).abs().sum() == 1
    assert torch.equal(graph.edge_attr, trained.edge_attr[kept.tolist()])
    assert graph.classes == trained.classes and (graph.y == -1).all()
    with pytest.raises(InputError, match="has no column 'age'"):
        load((nodes.drop(columns="Age"), edges[kept]), encoder=encoder)


def test_a_folder_wins_over_the_paths_that_a_run_saved(tables):
    assert tables(NODES).nodes == 6
    saved = DataOptions(nodes="nodes.csv", edges="edges.csv").relative_to("elsewhere")
    assert load(CUSTOMERS, saved).nodes == 600


def test_features_from_files(tables, tmp_path):
    (tmp_path / "x.json").write_text(json.dumps({"n2": [10, 2], "n0": [2]}))
    graph = tables(NODES, features="x.json")
    assert graph.x[:3].tolist() == [[1, 0], [0, 0], [1, 1]]
    (tmp_path / "x.json").write_text(json.dumps({"n0": [10, 99]}))
    assert tables(NODES, features="x.json", encoder=graph.encoder).x[0].tolist() == [0, 1]
    (tmp_path / "x.json").write_text(json.dumps({f"n{row}": [row, 0.5] for row in range(6)}))
    assert tables(NODES, features="x.json").x[4].tolist() == [4, 0.5]
    np.save(tmp_path / "x.npy", np.eye(6))
    assert torch.equal(tables(NODES, features="x.npy").x, torch.eye(6))
    with pytest.raises(InputError, match=r"x.npy.*shape \(2, width\)"):
        tables({"label": ["a", "b"]}, features="x.npy")


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"n9": [1]}', "'n9' is not in the node table"), ('{"n0": 1}', "not a flat list"), ("[" * 10**5, "not JSON")],
    ids=["unknown id", "no list", "too deep"],
)
def test_mistakes_in_json(tables, tmp_path, text, message):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(InputError, match=message):
        tables(NODES, features="x.json")


def test_no_features_at_all(tables):
    graph = tables({"label": NODES["label"]}, "n0,n1\n")
    again = tables({"size": NODES["size"]}, "n0,n1\n", encoder=graph.encoder)
    assert graph.encoder.origin == "structure" and torch.equal(again.x, graph.x)


def test_a_feature_file_beside_columns(tables, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(6))
    graph = tables(NODES, features=["x.npy", "size"])
    assert torch.equal(graph.x, torch.hstack([tables(NODES).x, torch.eye(6)]))
    assert torch.equal(tables(NODES, features=["x.npy", "size"], encoder=graph.encoder).x, graph.x)


def test_a_config_keeps_the_columns_beside_its_feature_file_on_another_graph(tables, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(6))
    expected = tables(NODES, features=["x.npy", "size"])
    config = {"extends": "gcn", "data": {"path": str(CUSTOMERS), "features": ["size", "x.npy"]}}
    assert torch.equal(load(None, load_config(config, tmp_path).config.data).x, expected.x)


WEIGHTED = "source,target,minutes,Weight\nn0,n1,5,2\nn0,n1,6,0.5\nn1,n2,7,\n"


@pytest.mark.parametrize(
    ("options", "name", "weights"),
    [
        ({}, "Weight", [2, 0.5, 1]),
        ({"weight": "minutes", "edge_features": []}, "minutes", [5, 6, 7]),
        ({"weight": False}, None, None),
        ({"edge_features": ["minutes"]}, None, None),
    ],
)
def test_the_weight_column(tables, options, name, weights):
    graph = tables(NODES, WEIGHTED, **options)
    assert graph.edge_index.tolist() == [[0, 0, 1], [1, 1, 2]]
    assert graph.encoder.weight == name and name in (*graph.encoder.edge_column_names, None)
    for found in (graph, tables(NODES, WEIGHTED, encoder=graph.encoder)):
        assert (None if found.edge_weight is None else found.edge_weight.tolist()) == weights


def test_a_negative_number_is_no_weight(tables):
    signed = WEIGHTED.replace("0.5", "-1")
    assert tables(NODES, signed).edge_weight is None
    with pytest.raises(InputError, match="line 3, column 'Weight': '-1' is negative"):
        tables(NODES, signed, weight="weight")
