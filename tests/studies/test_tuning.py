import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import unimask
from tests import small
from tests.studies.tiny import ONE, THREE, count_training, graph, numbers, thirds
from unimask import InputError
from unimask.cli import app
from unimask.studies.cells import Outcome
from unimask.studies.entries import entries
from unimask.studies.searching import Search, run_searches
from unimask.studies.space import applied, search_space

SEARCHED = {
    **ONE,
    "train": {**ONE["train"], "epochs": 7},
    "search": {"train.lr": {"low": 1e-4, "high": 0.1, "log": True}, "model": {"layers": {"low": 1, "high": 2}}},
}


def space(config, *overrides, masks=False):
    return search_space(entries(config, graph(), overrides)[0], masks)


def test_a_search_prunes_resumes_and_never_sees_test_labels(tmp_path, monkeypatch):
    trained, on = count_training(monkeypatch), graph(splits=thirds())
    unimask.tune(SEARCHED, on, trials=6, out=tmp_path)
    resumed = unimask.tune(SEARCHED, on, trials=12, out=tmp_path)
    assert len(trained) == 12 and set(resumed["state"]) == {"finished", "pruned"}
    assert (resumed["epochs"][resumed["state"] == "pruned"] < 7).all()
    assert resumed["train.lr"].between(1e-4, 0.1).all() and set(resumed["model.layers"]) == {1, 2}

    other_labels = graph(splits=thirds(), y=on.y.where(~on.splits[0].test, 0))
    unbroken = unimask.tune(SEARCHED, other_labels, trials=12)
    assert unbroken.equals(resumed) and unbroken.attrs["config"] == resumed.attrs["config"]
    assert unimask.run(tmp_path / "best.yaml", on).val.mean == resumed["val"][0] == resumed["val"].max()


def test_the_sampler_learns_and_follows_its_seed():
    class Quadratic:
        def run(self, cells):
            scores = [1 - (np.log10(cell.config.train.lr) + 2) ** 2 / 4 for cell in cells]
            return [Outcome(result={"runs": []}, curves=[(1, 1, 1, score, 0, 0)]) for score in scores]

    searches = [Search(entries(SEARCHED, graph())[0], seed) for seed in (0, 1)]
    run_searches(Quadratic(), searches, 28, 4)
    first, second = ([trial.outcome.curves[0].val for trial in search.trials] for search in searches)
    assert first != second and np.mean(first[-8:] + second[-8:]) > np.mean(first[:8] + second[:8]) + 0.1


def test_a_value_fixed_by_set_is_not_searched():
    default = set(space(THREE))
    assert {"train.lr", "model.width", "nodes.cluster.count"} < default and "nodes.cluster.count" not in space(ONE)
    assert default - set(space(THREE, "train={lr: 0.1}", "nodes.cluster=learned")) == {
        "train.lr",
        "nodes.cluster.count",
    }
    assert "model.experts.local" not in space(THREE, "model.experts.local.score=additive", masks=True)
    assert list(space(SEARCHED, "model.layers=1")) == ["train.lr"]
    with pytest.raises(InputError, match="every key of its search space is fixed"):
        space(SEARCHED, "model.layers=1", "train.lr=0.1")


@pytest.mark.parametrize("name", ["m3dphormer", "gcn", "cobformer", "graph_vit", "goat", "sgformer", "polynormer"])
def test_every_choice_of_the_mask_search_is_a_model(name):
    (entry,) = entries(name, graph(), small.SHAPE)
    choices = {key: values for key, values in search_space(entry, True).items() if ".experts." in key}
    assert {"model.experts.ring", "model.experts.far"} <= set(choices)
    everything = applied(entry.config, {key: next(filter(None, values)) for key, values in choices.items()})
    assert len(small.model(everything.written(), graph()).binding.architecture.model.experts) == len(choices)


def test_mask_search_offers_label_supernodes_only_where_there_are_classes():
    assert "M_g3" in space(ONE, masks=True)["model.experts.far"]
    assert search_space(entries(ONE, numbers())[0], masks=True)["model.experts.far"] == [None, "M_g2", "expander(6)"]
    table = unimask.tune(THREE, numbers(), trials=3, masks=True, overrides={"model.width": 16})
    assert set(table["state"]) == {"finished"} and table["val"].is_monotonic_increasing


def test_mask_search_changes_the_experts_and_keeps_at_least_one():
    search = Search(entries(THREE, graph())[0], 0, masks=True)
    experts = [tuple(e.mask for e in cell.config.model.experts.values()) for _, cell in search.ask(7)]
    assert experts[0] == ("A", "M_c4", "M_g3") and len(set(experts)) == 7
    assert any("A" not in masks for masks in experts) and any({*masks} - {*experts[0]} for masks in experts)
    ((_, cell),) = Search(entries({**ONE, "search": {"model.experts.local": [None]}}, graph())[0], 0).ask(1)
    assert list(cell.config.model.experts) == ["local"]


@pytest.mark.parametrize(
    "search, message",
    [
        ({"train.lrr": [1, 2]}, r"One: search: train\.lrr: unknown key. Did you mean 'lr'"),
        ({"train.lr": {"low": 1}}, r"search\.train\.lr: high: is missing"),
        ({"train.lr": {"low": 2, "high": 1}}, "Swap them"),
        ({"train.lr": {"low": 0, "high": 1, "log": True}}, "'low' above 0"),
        ({"train.lr": 0.1}, "should be choices"),
        ({"data.split.train": [0.1, 0.5]}, "same data and split"),
        ({"model.heads": [3, 5]}, "every trial failed.*do not divide"),
    ],
)
def test_a_mistaken_search_says_why(search, message):
    with pytest.raises(InputError, match=message):
        unimask.tune({**ONE, "search": search}, graph(), trials=2)


def test_the_command_writes_a_config_that_run_accepts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("one.yaml").write_text(json.dumps({**ONE, "presets": {"demo": {"train.lr": 1e-9}}}))
    arguments = ["tune", "one.yaml", "--trials", "3", "--set", "model.width=16", "--out", "search"]
    summary = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert summary["trials"][0]["values"]["train.lr"] == 1e-9 and "model.width" not in summary["best"]["values"]
    assert summary["best"]["trial"] > 0 and "test" not in json.dumps(summary["trials"])
    assert unimask.run("search/best.yaml").val.mean == summary["best"]["val"]
    assert f"Trial {summary['best']['trial']} (best)" in CliRunner().invoke(app, arguments).stdout


def test_with_an_error_the_lowest_trial_is_best_and_the_high_ones_are_pruned():
    table = unimask.tune(SEARCHED, numbers(), trials=12)
    assert set(table["state"]) == {"finished", "pruned"}
    finished, pruned = (table[table["state"] == state] for state in ("finished", "pruned"))
    assert finished["val"].is_monotonic_increasing and table["val"][0] == table["val"].min() > 10
    assert pruned["epochs"].min() == 5 and pruned["val"].min() > finished["val"].median()
    assert unimask.run(table.attrs["config"], numbers()).val.mean == table["val"][0]


def test_the_sampler_lowers_an_error():
    class Valley:
        def run(self, cells):
            errors = [(np.log10(cell.config.train.lr) + 2) ** 2 / 4 for cell in cells]
            return [Outcome(result={"runs": []}, curves=[(1, 1, 1, error, 0, 0)]) for error in errors]

    searches = [Search(entries(SEARCHED, numbers())[0], seed) for seed in (0, 1)]
    run_searches(Valley(), searches, 28, 4)
    first, second = ([trial.outcome.curves[0].val for trial in search.trials] for search in searches)
    assert np.mean(first[-8:] + second[-8:]) < np.mean(first[:8] + second[:8]) - 0.1
    assert searches[0].best.outcome.curves[0].val == min(first)
