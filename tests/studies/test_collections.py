import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.nn import global_add_pool

import unimask
from tests import small
from tests.planted import LABELS, SUMMING, graphs
from tests.studies.tiny import ONE, count_training, untimed
from unimask.errors import InputError
from unimask.studies import resolving
from unimask.studies.ablations import ablated
from unimask.studies.data_sets import data_sets
from unimask.studies.entries import entries
from unimask.studies.space import applied, search_space


class Pooling(torch.nn.Module):
    def __init__(self, in_features, out_features):
        super().__init__()
        self.kinds = torch.nn.Embedding(5, out_features)

    def forward(self, x, edge_index, batch):
        return global_add_pool(self.kinds(x[:, 0]), batch)


def named(data):
    for number, one in enumerate(data):
        one.name = f"set {number}"
    return data


@pytest.mark.parametrize("labels", LABELS)
def test_a_row_is_the_run_of_the_same_seeds(labels):
    data = graphs(labels)
    (row,) = unimask.compare(SUMMING, [data], runs=2).attrs["results"]
    assert untimed(row["runs"]) == untimed(unimask.run(SUMMING, data, runs=2).to_dict()["runs"])
    assert (row["graphs"], row["level"]) == (80, "node" if labels == "node" else "graph")


def test_which_lists_are_one_data_set():
    molecules = pd.DataFrame({"SMILES": ["C"], "y": [1]})
    nodes = pd.DataFrame({"id": [1], "smiles": ["C"]})
    edges = pd.DataFrame({"source": [1], "target": [1]})
    masked = [one.update({"train_mask": one.y > 0}) for one in graphs("node", 12)]
    assert len(data_sets(graphs("number", 2))) == 1
    assert len(data_sets(graphs("multilabel"))) == 1
    assert len(data_sets((nodes, edges))) == 1
    assert len(data_sets([graphs("node")])) == 1
    assert len(data_sets([graphs("class"), graphs("node")])) == 2
    assert len(data_sets([Batch.from_data_list(graphs())] * 2)) == 2
    assert len(data_sets([molecules, molecules, "zinc"])) == 3
    assert len(data_sets([small.data(40)] * 3)) == 3
    assert len(data_sets(masked)) == 12
    assert len(data_sets(named(graphs("node", 12)))) == 12
    with pytest.raises(InputError, match=r"12 graphs with node labels .* data=\[graphs\].* name"):
        data_sets(graphs("node", 12))


def test_tune_takes_any_list_as_run_does():
    summary = unimask.tune(SUMMING, graphs("node"), trials=1).attrs["summary"]
    assert summary["best"]["val"] == unimask.run(SUMMING, graphs("node")).val.mean


def test_a_tuned_module_is_kept_and_the_table_speaks_of_graphs(tmp_path, monkeypatch):
    calls = count_training(monkeypatch)
    for _ in range(2):
        table = unimask.compare(
            Pooling, graphs(), overrides={"train": SUMMING["train"] | {"lr": 0.1}}, tune=2, out=tmp_path
        )
        assert table["error"].isna().all()
        assert len(calls) == 3
    assert "validation graphs" in (tmp_path / "table.md").read_text()


def test_the_space_suits_a_collection():
    (entry,) = entries(ONE, graphs())
    space = search_space(entry, masks=True)
    assert space["model.pool"] == ["mean", "sum", "max"]
    assert entry.config.train.batch_graphs in space["train.batch_graphs"]
    assert space["model.experts.far"] == [None, "M_g1", "M_g2", "expander(6)"]
    assert "model.experts.parts" not in space
    assert applied(entry.config, {"model.pool": "max"}).towers()["main"].options.pool == "max"
    assert "model.pool" not in search_space(entries(ONE, [graphs("node")])[0], masks=False)


def test_encodings_are_ablated_on_a_collection():
    whole, without = ablated(entries("gin_plus", graphs()))
    assert without.ablation == "no walk encoding"
    assert whole.config.encodings and not without.config.encodings


def test_a_removal_is_judged_by_the_section_of_the_task():
    lacks_it_for_graphs = SUMMING | {"name": "Other", "tasks": {"graph": {"model.experts.all": None}}}
    found = entries([lacks_it_for_graphs, SUMMING], graphs(), ["model.experts.all=null"])
    assert [list(entry.config.model.experts) for entry in found] == [["near"], ["near"]]


def test_data_is_loaded_for_the_seeds_of_the_study(monkeypatch):
    given = []
    monkeypatch.setattr(resolving, "load", lambda *_, seeds: given.append(list(seeds)) or small.graph(40))
    unimask.compare(ONE, seed=3, runs=2)
    unimask.tune(ONE, seed=7, trials=1)
    assert given == [[3, 4], [7]]
