import csv
import json
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from typer.testing import CliRunner

import unimask
from tests.studies.tiny import ONE, THREE, count_training, graph, numbers, tags, thirds, untimed
from unimask import InputError
from unimask.cli import app
from unimask.masks import topology
from unimask.studies import cells, comparing
from unimask.studies.entries import entries
from unimask.studies.peaks import Peak

CPU = torch.device("cpu")
DIVERGES = {**ONE, "name": "Diverges", "train": {**ONE["train"], "lr": 1e30}}


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("unimask.studies.report.report", lambda results: "")


@pytest.mark.parametrize("graph", [graph, numbers, tags])
def test_a_cell_equals_the_same_run(graph):
    table = unimask.compare([THREE, ONE], graph(), runs=2, seed=3, device="cpu")
    for config, row in zip([THREE, ONE], table.attrs["results"], strict=True):
        alone = unimask.run(config, graph(), runs=2, seed=3, device="cpu").to_dict()
        assert untimed(row["runs"]) == untimed(alone.pop("runs"))
        del alone["epoch_seconds"], alone["folder"]
        assert {key: row[key] for key in alone} == alone
    assert table["test"].tolist() == [row["test"]["mean"] for row in table.attrs["results"]]
    best = table["test"].idxmin() if graph is numbers else table["test"].idxmax()
    assert table["rank"].sum() == 3 and table["verdict"][best] == "best"
    assert table["difference"].tolist() == pytest.approx((table["test"] - table["test"][best]).tolist())


def test_a_study_over_data_sets_with_different_metrics(tmp_path):
    on = [graph(), numbers(name="prices"), tags(name="tags")]
    table = unimask.compare([THREE, ONE], on, runs=2, out=tmp_path)
    assert table["metric"].tolist()[::2] == ["accuracy", "mae", "roc_auc"]
    assert table["mean_rank"][0] == pytest.approx(table["rank"][::2].mean())
    text = (tmp_path / "table.md").read_text()
    assert "prices: MAE (lower is better), split" in text and "tags: ROC-AUC in %, split" in text
    assert f"| {table['test'][2]:.1f} ± " in text and 100 < table["test"][2] < 1000


def test_a_skipped_expert_is_named_once_in_each_study(caplog):
    for _ in range(2):
        unimask.compare(THREE, numbers(), runs=2)
    assert caplog.text.count("'global' (M_g3) is skipped") == 2


def test_a_metric_for_other_labels_is_refused_before_any_run():
    with pytest.raises(InputError, match="mae does not score"):
        unimask.compare(ONE, [numbers(), graph(name="classes", metric="mae")])


def test_a_second_call_trains_only_what_is_new_or_damaged(tmp_path, monkeypatch, no_page):
    trained = count_training(monkeypatch)
    first = unimask.compare(ONE, graph(), runs=2, out=tmp_path)
    assert unimask.compare(ONE, graph(), runs=2, out=tmp_path).equals(first) and len(trained) == 2
    unimask.compare([{**ONE, "name": "Renamed"}, THREE], graph(name="moved"), runs=3, out=tmp_path)
    assert trained[2:] == [("Renamed", 2), ("Three", 0), ("Three", 1), ("Three", 2)]
    next(tmp_path.glob("cells/*")).write_text('{"curves": [[1')
    unimask.compare([ONE, THREE], graph(), runs=3, out=tmp_path)
    assert len(trained) == 7


def test_the_key_of_a_cell_follows_all_that_decides_it(monkeypatch):
    def key(config=THREE, on=None, seed=0, device=CPU, bar=None, **overrides):
        (entry,) = entries(config, on or graph(), overrides)
        return cells.Cell("", entry.config, entry.graph, seed, bar).key(device)

    reordered = {**THREE, "model": {**THREE["model"], "experts": dict(reversed(THREE["model"]["experts"].items()))}}
    changed_graphs = [graph(y=graph().y.roll(1)), graph(x=graph().x + 1), graph(metric="macro_f1")]
    keys = [key(), key(reordered), key(seed=1), key(device=torch.device("cuda")), key(bar=()), key(bar=(0.5,))]
    keys += [key(train={"lr": 0.1}), key(data={"split": {"train": 0.5}}), key(on=graph(splits=thirds()))]
    changed_graphs += [graph(edge_weight=torch.full((240,), weight)) for weight in (1.0, 2.0)]
    keys += [key(data={"task": "classification"})]
    keys += [key(on=other) for other in changed_graphs]
    assert key() == key(about="words", device=torch.device("cpu")) == keys[0]
    monkeypatch.setattr(cells, "release_name", lambda: "99")
    assert len({*keys, key()}) == len(keys) + 1


def test_an_edited_plugin_is_another_cell(tmp_path, monkeypatch):
    monkeypatch.setattr(unimask.Router, "choices", dict(unimask.Router.choices))

    def key(factor):
        source = (
            "import unimask\nclass Scaled(unimask.Router, by='scaled'):\n    def gates(self, w, project, presence):"
        )
        (tmp_path / "scaled.py").write_text(f"{source} return presence.shares * {factor}\n")
        module = unimask.load_plugin(tmp_path / "scaled.py")
        (entry,) = entries(THREE, graph(), {"model.router": "scaled"})
        found = cells.Cell("", entry.config, entry.graph, 0).key(CPU)
        del sys.modules[module.__name__]
        return found

    assert key(1) == key(1) != key(20)


def test_a_failed_run_loses_no_other_and_is_tried_again(tmp_path, monkeypatch, no_page):
    trained, train = count_training(monkeypatch), cells.train

    def flaky(config, graph, seeds, *others, **named):
        if (config.name, seeds[0]) == ("Three", 1) and len(trained) < 7:
            raise MemoryError("no room")
        return train(config, graph, seeds, *others, **named)

    monkeypatch.setattr(cells, "train", flaky)
    table = unimask.compare([DIVERGES, THREE, ONE], graph(), runs=2, out=tmp_path)
    assert table["runs"].tolist() == [0, 1, 2] and table["rank"].fillna(0).tolist() == [0, 0, 1]
    assert "NaN" in table["error"][0] and table["error"][1] == "MemoryError: no room"
    assert "(1 of 2)" in (tmp_path / "table.md").read_text()
    assert unimask.compare([THREE, ONE], graph(), runs=2, out=tmp_path)["error"].isna().all()
    assert trained[6:] == [("Three", 1)]


def test_an_interruption_keeps_what_has_finished(tmp_path, monkeypatch):
    train = cells.train
    monkeypatch.setattr(
        cells, "train", lambda c, g, seeds, *a, **k: interrupt() if seeds[0] else train(c, g, seeds, *a, **k)
    )

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        unimask.compare(ONE, graph(), runs=3, out=tmp_path)
    assert len(list(tmp_path.glob("cells/*.json"))) == 1 and str(tmp_path) in caught.value.__notes__[0]


def test_a_partition_is_built_once_for_a_study(monkeypatch):
    cuts, cut = [], topology.cut_into_parts
    monkeypatch.setattr(topology, "cut_into_parts", lambda *given: cuts.append(given[1]) or cut(*given))
    unimask.compare(THREE, graph(), runs=2, sweep={"train.lr": [0.01, 0.02]})
    assert cuts == [4]


@pytest.mark.skipif(not Peak(CPU).knowable, reason="needs Linux")
def test_peak_memory_is_the_cells_own(monkeypatch):
    train = cells.train

    def greedy(config, *others, on_epoch, **named):
        def wasteful(trainer):
            torch.ones(50_000_000 if config.name == "Three" else 1)
            on_epoch(trainer)

        return train(config, *others, on_epoch=wasteful, **named)

    monkeypatch.setattr(cells, "train", greedy)
    large, small = unimask.compare([THREE, ONE], graph(), device="cpu")["peak_memory_mb"]
    assert 190 < large < 240 and small < 30


def test_other_files_and_other_processes_are_respected(tmp_path):
    (tmp_path / "table.csv").write_text("mine")
    with pytest.raises(InputError, match=r"holds table\.csv"):
        unimask.compare(ONE, graph(), out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]
    with FileLock(tmp_path / "busy/.unimask.lock"), pytest.raises(InputError, match="another process"):
        unimask.compare(ONE, graph(), out=tmp_path / "busy")


@pytest.mark.parametrize("splits, searches", [((), 2), (thirds(), 1)])
def test_every_model_gets_the_same_trials_on_each_split(tmp_path, monkeypatch, no_page, splits, searches):
    trained, on = count_training(monkeypatch), graph(splits=splits)
    configs = [{**config, "search": {"train.lr": {"low": 0.01, "high": 0.1}}} for config in (THREE, ONE)]
    table = unimask.compare(configs, on, runs=2, tune=2, out=tmp_path)
    assert [[name for name, _ in trained].count(name) for name in ("Three", "One")] == [2 * searches + 2] * 2
    assert table["trials"].tolist() == [2, 2] and "same budget: 2 trials" in (tmp_path / "table.md").read_text()
    run = table.attrs["results"][0]["runs"][1]
    assert unimask.run(run["tuned"]["config"], on, seed=1).runs[0].metrics == run["metrics"]


def test_the_command_writes_every_file_and_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "=1+1 <script>$\\frac$ |_\n%"
    for file, config in (("odd.yaml", {**ONE, "name": name}), ("bad.yaml", DIVERGES)):
        Path(file).write_text(json.dumps(config))
    arguments = ["compare", "odd.yaml", "bad.yaml", "--runs", "2", "--sweep", "train.epochs=2,3", "--out", "study"]
    done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert done.exit_code == 1 and "4 runs failed" in done.stderr
    rows = json.loads(done.stdout)
    assert [(row["swept"]["train.epochs"], len(row["runs"])) for row in rows] == [(2, 2), (3, 2), (2, 0), (3, 0)]
    files = {file: Path("study", file).read_text(encoding="utf-8") for file in comparing.FILES}
    assert json.loads(files["compare.json"]) == rows
    assert "<script" not in files["report.html"] and files["report.html"].count("<img") == 2
    for file in ("table.csv", "runs.csv"):
        assert next(csv.DictReader(files[file].splitlines(True)))["model"] == f"'{name}, train.epochs=2"
    assert r"| =1+1 \<script\>\$\\frac\$ \|\_ %, train.epochs=2 |" in files["table.md"]
    assert r"\textless{}script\textgreater{}\$\textbackslash{}frac\$ \textbar{}\_ \%," in files["table.tex"]

    monkeypatch.setattr("unimask.studies.report.report", lambda results: "")
    done = CliRunner().invoke(app, [word for word in arguments if word != "bad.yaml"], catch_exceptions=False)
    assert done.exit_code == 0 and done.stderr.count("kept from before") == 4
    assert "accuracy in %, split: random 60/20/20" in done.stdout and "best" in done.stdout
