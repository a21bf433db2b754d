"""A user's own module beside configs."""

import json
import sys
import threading
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch_geometric.nn import GCN
from typer.testing import CliRunner

import unimask
from tests.studies.tiny import AUTHORS_FILE, ONE, THREE, count_training, graph, numbers, untimed
from unimask import InputError
from unimask.cli import app
from unimask.config.load import load_config
from unimask.studies.entries import entries
from unimask.training.runs import train

QUICK = {"train.epochs": 3, "train.baselines": False}


class Net(nn.Module):
    def __init__(self, in_features, out_features, hidden=4):
        super().__init__()
        self.layers = GCN(in_features, hidden, 2, out_features)

    def forward(self, x, edge_index):
        return self.layers(x, edge_index)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("layers", None)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("unimask.studies.report.report", lambda results: "")


@pytest.mark.parametrize("on", [graph, numbers])
def test_a_modules_row_is_its_run_on_the_same_splits_and_seeds(on):
    mine = {"module": Net, "train": ONE["train"]}
    table = unimask.compare([mine, ONE], on(), runs=2, seed=3, device="cpu")
    alone = train(load_config(ONE).config, on(), range(3, 5), torch.device("cpu"), module=Net).to_dict()
    row, other = table.attrs["results"]
    assert untimed(row["runs"]) == untimed(alone["runs"]) != untimed(other["runs"])
    assert table["model"].tolist() == ["Net", "One"] and table["rank"].sum() == 3


def test_the_forms_and_names_of_models():
    def names(models):
        return [entry.name for entry in entries(models, graph())]

    assert names(Net) == names([partial(Net, hidden=8)]) == ["Net"]
    assert names([lambda: None, lambda: None, "gcn"]) == ["module (1)", "module (2)", "GCN"]
    assert names({"A": Net, "B": "gcn", "C": {"module": Net, "train.lr": 0.5}, "D": ONE}) == list("ABCD")
    assert names(["gcn", {"Mine": Net}, {"module": Net, "name": "Yours"}]) == ["GCN", "Mine", "Yours"]
    (borrowing,) = entries({"module": Net, "extends": "cobformer"}, graph())
    assert (borrowing.name, borrowing.config.train.lr) == ("Net", 0.01)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (Net(2, 2), {}, "Net: is a module that is already built"),
        ({"Mine": Net(2, 2)}, {}, "already built"),
        ([3], {}, "not int"),
        ({"model": Net, "train": {}}, {}, "Write {'module': factory"),
        ({"module": "mine.py:Net"}, {}, "not str"),
        ({"module": Net, "model.width": 8}, {}, "brings its own"),
        ({"module": Net, "train": {"losses": {"balance": 1}}}, {}, r"train\.losses\.balance: describes a network"),
        ("mine.py", {}, r"as in mine\.py:Net"),
        ("mine.py:Net", {}, "no such file"),
        (Net, {"overrides": {"model.width": 8}}, r"model\.width: is a key of a config's network"),
        (Net, {"sweep": ["model.width=8,16"]}, "a factory per value"),
        ([Net, ONE], {"overrides": {"model.experts.far": None}}, "no 'far' to remove"),
        ({"module": Net, "search": {"model.width": [8, 16]}}, {"tune": 2}, "only the keys of training"),
    ],
)
def test_a_mistake_says_why(models, options, message):
    with pytest.raises(InputError, match=message):
        unimask.compare(models, graph(), **options)


def test_a_config_file_cannot_name_a_module_and_tune_takes_none():
    Path("mine.py").write_text("open('ran', 'w')")
    for text in "module: mine.py:Net", "extends: mine.py:Net":
        Path("config.yaml").write_text(text)
        with pytest.raises(InputError):
            unimask.compare("config.yaml", graph())
    assert not Path("ran").exists()
    with pytest.raises(InputError, match="use compare with --tune"):
        unimask.tune(Net, graph())


def test_a_module_skips_the_keys_of_a_network():
    overrides = QUICK | {"model": {"layers": 2, "experts.global": None}}
    sweep = {"model.dropout": [0, 0.5], "train.lr": [0.01, 0.02]}
    table = unimask.compare([Net, THREE], graph(), overrides=overrides, sweep=sweep, out="study")
    assert table["model"].tolist()[:3] == [
        "Net, train.lr=0.01",
        "Net, train.lr=0.02",
        "Three, model.dropout=0, train.lr=0.01",
    ]
    assert table["model.dropout"].isna().tolist() == [True] * 2 + [False] * 4 and table["error"].isna().all()
    assert Path("study/report.html").read_text().count("<img") == 3
    ablated = unimask.compare([Net, THREE], graph(), overrides=overrides, ablate=True)
    assert [row["config"] for row in ablated.attrs["results"]] == ["Net"] + ["Three"] * 5


def test_a_module_is_tuned_with_the_same_budget(monkeypatch):
    trained = count_training(monkeypatch)
    table = unimask.compare([Net, ONE], graph(), overrides=QUICK | {"model.width": 16}, tune=3)
    assert [[name for name, _ in trained].count(name) for name in ("Net", "One")] == [4, 4]
    (run,) = table.attrs["results"][0]["runs"]
    assert list(run["tuned"]["values"]) == ["train.lr", "train.weight_decay"] and run["tuned"]["config"] is None
    again = unimask.compare({"module": Net, **run["tuned"]["values"]}, graph(), overrides=QUICK)
    assert again["val"][0] == run["val"]


def test_a_kept_cell_follows_all_that_the_factory_reads(monkeypatch, no_page):
    trained = count_training(monkeypatch)

    def is_trained(factory):
        before = len(trained)
        assert unimask.compare(factory, graph(), overrides=QUICK, out="study")["error"].isna().all()
        return len(trained) > before

    def of_width(hidden):
        return lambda inputs, outputs: Net(inputs, outputs, hidden)

    assert [is_trained(of_width(hidden)) for hidden in (4, 4, 5, 4)] == [True, False, True, False]
    assert [is_trained(partial(Net, hidden=hidden)) for hidden in (4, 4, 5)] == [True, False, True]

    notebook = {"Net": Net, "__name__": "notebook", "SCALE": 1}
    cell = "class Scaled(Net):\n    def forward(self, x, edge_index): return super().forward(x * SCALE, edge_index)"
    seen = []
    for code in cell, cell, "SCALE = 2", cell.replace("*", "+"):
        exec(code, notebook)
        seen.append(is_trained(notebook["Scaled"]))
    assert seen == [True, False, True, True]

    def from_a_file(inputs, outputs):
        return Net(inputs, outputs, int(Path("width").read_text()))

    assert [Path("width").write_text(width) and is_trained(from_a_file) for width in "445"] == [True, False, True]

    lock = threading.Lock()
    assert [is_trained(lambda inputs, outputs: lock and Net(inputs, outputs)) for _ in range(2)] == [True, True]


def test_the_command_runs_a_named_file_with_its_own_neighbours(no_page):
    for author, hidden in ("first", 4), ("second", 8):
        Path(author).mkdir()
        Path(author, "mine.py").write_text(AUTHORS_FILE.replace("HIDDEN = 4", "from layers import HIDDEN"))
        Path(author, "layers.py").write_text(f"HIDDEN = {hidden}")

    def command(*models):
        arguments = ["compare", *models, "--set", "train.epochs=3", "--out", "study", "--json"]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    first, second = json.loads(command("first/mine.py:Net", "second/mine.py:FAST").stdout)
    assert (first["model"], second["model"]) == ("Net", "FAST") and first["parameters"] < second["parameters"]
    assert "kept from before" in command("first/mine.py:Net").stderr
    Path("first/mine.py").write_text(Path("first/mine.py").read_text().replace("relu", "tanh"))
    edited = command("first/mine.py:Net")
    assert edited.exit_code == 0 and "kept from before" not in edited.stderr
    assert "defines no 'net'. Did you mean 'Net'" in command("first/mine.py:net").stderr
