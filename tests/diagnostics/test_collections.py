import base64
import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data
from typer.testing import CliRunner

import unimask
from tests.planted import PLANTED, SUMMING, graphs
from unimask.cli import app
from unimask.diagnostics import effects, inspecting, sample
from unimask.errors import InputError

HOSTILE = "<img src=x onerror=alert(1)>$x^$"


def command(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def molecules(tmp_path_factory):
    """A run on two targets under `run`, and `new.csv`."""
    pytest.importorskip("rdkit")
    folder = tmp_path_factory.mktemp("molecules")
    smiles = [f"{'C' * length}{end}" for length in range(1, 9) for end in ("O", "N", "Cl", "=O", "c1ccccc1")]
    table = pd.DataFrame({"id": [f"={text}" for text in smiles], "smiles": smiles})
    table = table.assign(**{"size": np.arange(40) / 7, HOSTILE: np.arange(40) % 5 / 3})
    table.to_csv(folder / "known.csv", index=False)
    new = [(HOSTILE, "OC(=O)c1ccccc1Cl"), ("lone", "C"), ("salt", "[Na+].[Cl-]"), ("bad", "C1CC")]
    new += [("twice", "CO"), ("twice", "CN"), ("same", "CO"), ("same", "CO")]
    pd.DataFrame(new, columns=["id", "smiles"]).to_csv(folder / "new.csv", index=False)
    overrides = {"data": {"label": "all", "split": "random"}}
    unimask.run(SUMMING, folder / "known.csv", overrides=overrides, out=folder / "run")
    return folder


def test_the_planted_nodes_rank_first():
    small_gin = {"model": {"width": 16, "layers": 2, "dropout": 0}, "train": {"epochs": 12, "lr": 0.01, "warmup": 0}}
    result = unimask.run("gin_plus", graphs(count=200), overrides=small_gin | {"train.baselines": False})
    new = graphs(count=10, seed=1)
    assert sum(int((data.x == PLANTED).sum()) for data in new) > 10
    for number, data in enumerate(new):
        ranked = unimask.inspect(result, new, graph=number).to_dict()["graph"]["nodes"]
        planted = (data.x == PLANTED).nonzero()[:, 0].tolist()
        first = ranked[: len(planted)]
        assert sorted(node["node"] for node in first) == planted
        assert all(node["kind"] == str(PLANTED) and node["effect"] > 0 for node in first)


@pytest.mark.parametrize("labels", ["number", "class", "multilabel"])
def test_an_effect_is_the_fall_of_what_predict_gives(labels, monkeypatch):
    monkeypatch.setattr(effects, "EVALUATED_NODES", 600)
    data = graphs(labels)
    result = unimask.run(SUMMING, data)
    found = unimask.inspect(result, graph=4).effects
    kinds = found.occlusion.stand_ins[:, 0].long()
    assert (kinds.bincount() / 16 - torch.cat([one.x for one in data]).bincount() / 560).abs().max() < 1 / 16
    copies = [data[4].clone() for _ in range(9 * 16)]
    for number, copy in enumerate(copies):
        copy.x[number // 16] = kinds[number % 16]
    values = result.predict([data[4], *copies]).iloc[:, 2 + found.output].to_numpy(float)
    values = values if labels == "number" else np.log(values / (1 - values))
    np.testing.assert_allclose(found.effects, values[0] - values[1:].reshape(9, 16).mean(1), atol=2e-5)
    assert found.shares.sum() == pytest.approx(1)


def test_nodes_that_are_all_alike_are_taken_out():
    data = graphs()
    for one in data:
        one.edge_attr = one.x[one.edge_index].sum(0, keepdim=True).T.float()
        one.x = torch.zeros_like(one.x)
    result = unimask.run(SUMMING, data, overrides={"model.experts.near": {"mask": "A", "terms": ["edge"]}})
    smaller = [data[4].subgraph(torch.arange(9) != node) for node in range(9)]
    values = result.predict([data[4], *smaller])["prediction"].to_numpy()
    np.testing.assert_allclose(unimask.inspect(result, graph=4).effects.effects, values[0] - values[1:], atol=2e-5)
    lone = data[4].subgraph(torch.tensor([0]))
    assert unimask.inspect(result, [lone], graph=0).effects.effects.tolist() == [0]


def test_an_explanation_does_not_depend_on_the_rest_of_the_file(molecules):
    alone, among = (unimask.inspect(molecules / "run", data, graph="CCO") for data in (["CCO"], ["NN", "CCO"]))
    np.testing.assert_allclose(alone.effects.effects, among.effects.effects, atol=1e-6)
    assert alone.to_dict()["graph"]["stand_ins_from"] == "known"


def test_a_run_without_its_data_takes_the_new_nodes_as_typical(tmp_path, caplog):
    unimask.run(SUMMING, graphs(), out=tmp_path)
    assert unimask.inspect(tmp_path, graphs(count=3, seed=1), graph=1).effects.shares.sum() == pytest.approx(1)
    assert "own data is not at hand" in caplog.text


@pytest.mark.parametrize("labels", ["number", "class", "multilabel", "node"])
def test_scores_are_of_all_the_data_and_masks_of_a_sample(labels, monkeypatch, tmp_path):
    monkeypatch.setattr(sample, "SAMPLED_NODES", 100)
    result = unimask.run(SUMMING, graphs(labels))
    found = unimask.inspect(
        result, graph=3 if labels == "class" else None, out=tmp_path if labels in ("class", "node") else None
    )
    figures = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert figures["run"]["score"] == pytest.approx(result.val.mean, abs=1e-6)
    assert unimask.inspect(result, all_labels=True).to_dict()["run"]["score"] == pytest.approx(result.test.mean)
    assert figures["collection"]["nodes"] == {"least": 5, "median": 7, "mean": 7, "most": 9}
    assert figures["collection"]["edges"]["mean"] == 6
    sizes = found.sample.sizes
    assert 100 <= sizes.sum() < 109 and len(sizes) == figures["collection"]["sampled_graphs"]
    assert (found.masks[1].entries, found.masks[1].density) == ((sizes**2).sum(), 1)
    if labels == "class":
        assert "Counts of validation graphs" in (tmp_path / "inspect.html").read_text()
        written = pd.read_csv(tmp_path / "inspect-graphs.csv").dropna()
        assert written["prediction"].tolist() == result.predict()["prediction"][written.index].astype(int).tolist()
        assert len(written) == sum(group["scored"] for group in figures["run"]["by_size"]) == 16


def test_any_node_of_a_collection_is_explained(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLED_NODES", 10)
    result = unimask.run(SUMMING, graphs("node"))
    table = result.predict()
    for row in 0, 300, 559:
        node = unimask.inspect(result, node=row).node
        assert (node["id"], node["probability"]) == (str(row), pytest.approx(table.iloc[row, 2:].max(), abs=1e-5))
    with pytest.raises(InputError, match=r"for each node\. Use --node"):
        unimask.inspect(result, graph=0)


def test_a_test_graph_keeps_its_label_hidden():
    result = unimask.run(SUMMING, graphs())
    graph, chosen = result.trained.labelled_graph()
    row = int(chosen.test.nonzero()[0])
    assert unimask.inspect(result, graph=row).to_dict()["graph"]["label"] is None
    assert unimask.inspect(result, graph=row, all_labels=True).to_dict()["graph"]["label"] == graph.y[row].item()


def test_a_new_molecule_is_drawn_and_its_names_stay_text(molecules):
    asked = [molecules / "run", "--data", molecules / "new.csv", "--graph", HOSTILE, "--label", HOSTILE]
    done = command(*asked, "--out", molecules / "page")
    assert f"how far the predicted {HOSTILE} falls" in done.stdout and re.search(r"9 +Cl ", done.stdout)
    page = (molecules / "page/inspect.html").read_text()
    assert "<img src=x" not in page and "&lt;img src=x" in page
    drawing = base64.b64decode(re.search(r"base64,([^\"]+)", page)[1]).decode()
    assert re.findall(r">([A-Z][a-z]?)</text>", drawing) == [*"OCOCCCCCC", "Cl"]
    predicted = unimask.predict(molecules / "run", molecules / "new.csv").iloc[0]
    assert json.loads(command(*asked, "--json").stdout)["graph"]["prediction"]["size"] == pytest.approx(
        predicted["size"], abs=1e-5
    )


@pytest.mark.parametrize(("name", "kinds"), [("lone", {"C"}), ("salt", {"Na", "Cl"}), ("same", {"C", "O"})])
def test_odd_molecules_are_explained(molecules, name, kinds):
    found = unimask.inspect(molecules / "run", molecules / "new.csv", graph=name)
    assert {node["kind"] for node in found.to_dict()["graph"]["nodes"]} == kinds
    assert found.effects.shares.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"graph": "bad"}, "--graph: 'bad' of new has no prediction: it is not valid SMILES"),
        ({"graph": "nothing"}, "--graph: new has no graph 'nothing'"),
        ({"graph": "twice"}, "2 different graphs of new have the id 'twice'"),
        ({"graph": "salt", "label": "sise"}, "--label: .*'sise'.*size"),
        ({"label": "size"}, "Add --graph"),
        ({"node": "0"}, "for each graph. Use --graph"),
    ],
)
def test_mistakes_are_named(molecules, asked, message):
    with pytest.raises(InputError, match=message):
        unimask.inspect(molecules / "run", molecules / "new.csv", **asked)


def test_a_graph_past_the_limit_is_refused():
    huge = Data(x=torch.zeros(effects.MAX_NODES + 1, dtype=torch.int64), edge_index=torch.tensor([[0], [1]]))
    with pytest.raises(InputError, match="2,001 nodes, and the limit is 2,000"):
        unimask.inspect(unimask.run(SUMMING, graphs()), [huge], graph=0)


def test_a_config_is_inspected_on_data_that_is_loaded_for_its_seed(monkeypatch):
    given = []
    load = inspecting.load
    monkeypatch.setattr(inspecting, "load", lambda *source, seeds: given.append(list(seeds)) or load(*source))
    found = unimask.inspect(SUMMING, graphs(), seed=5)
    assert given == [[5]] and found.training_memory > 0
    assert found.graphs["nodes"].tolist() == [5, 6, 7, 8, 9] * 16


def test_the_summary_has_the_pooling_and_the_parameters_of_the_run():
    found = unimask.summary(SUMMING, graphs())
    parts = {part["name"]: part for part in found["towers"][0]["parts"]}
    assert parts["pool"]["does"] == "sum of real"
    assert (found["graphs"], found["parameters"]) == (80, unimask.run(SUMMING, graphs()).parameters)


def test_nodes_of_a_table_are_told_by_their_text(tmp_path):
    nodes = [(f"g{graph}", node, ["<b>", "tin"][(graph + node) % 2]) for graph in range(20) for node in (2, 1)]
    pd.DataFrame(nodes, columns=["graph", "id", "metal"]).to_csv(tmp_path / "nodes.csv", index=False)
    pd.DataFrame({"id": [f"g{graph}" for graph in range(20)], "label": np.arange(20) / 7}).to_csv(
        tmp_path / "graphs.csv", index=False
    )
    (tmp_path / "edges.csv").write_text("graph,source,target\ng0,1,2\n")
    assert unimask.inspect(unimask.run(SUMMING, tmp_path), graph="g0").effects.kinds == ["tin", "<b>"]
