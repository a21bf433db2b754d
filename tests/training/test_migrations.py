"""Run folders that release 7f215fc wrote. Never make these files again: users hold folders like them.

`towers` is on shuffled tables with repeated, weighted edges, a class called NULL and a split without validation nodes.
It has two towers under a confidence gate, the score `degree`, learned tokens, and kinds with all their terms. `steps`
is on labels numbered 1 and 2. It has repeated steps, k-means under `concat`, batch norm, averaged weights and labels
as input. Each is there `finished`, and `broken` after the second of its five epochs.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch

import unimask
from unimask.engine import using_backend
from unimask.errors import InputError
from unimask.training import folder

KEPT = Path(__file__).parent / "format_1"
GRAPHS = {"towers": "tables", "steps": "numbered.npz"}


@pytest.fixture
def old(tmp_path):
    with tarfile.open(KEPT / "runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with using_backend("torch"):  # these widths would compile kernels of their own
        yield tmp_path


def assert_predicts(found, file):
    expected = pd.read_csv(file, dtype={"id": str, "prediction": str}, keep_default_na=False)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("graph", ["same", "other"])
def test_m3dphormer_predicts_the_same(graph):
    assert_predicts(unimask.predict(KEPT / "run", KEPT / graph), KEPT / f"{graph}.csv")


@pytest.mark.parametrize(
    ("name", "graph", "table"),
    [("towers", "tables", "own"), ("towers", "other", "other"), ("steps", "numbered.npz", "own")],
)
def test_a_finished_run_predicts_the_same(old, name, graph, table):
    assert_predicts(unimask.predict(old / name / "finished", old / graph), old / name / f"{table}.csv")


@pytest.mark.parametrize("name", GRAPHS)
def test_its_split_is_found_again(old, name):
    trained = unimask.load_run(old / name / "finished")
    graph, split = trained.labelled_graph(old / GRAPHS[name])
    table = trained.predict(old / GRAPHS[name], splits=True)
    assert torch.equal(torch.tensor(table["split"] == "train"), trained.train_labels >= 0)
    right = table["prediction"] == [graph.classes[label] for label in graph.y]
    scores = json.loads((old / name / "finished/seed-0/result.json").read_text())["metrics"]
    assert right[split.test.numpy()].mean() == pytest.approx(scores["accuracy"])
    assert unimask.inspect(old / name / "finished", old / GRAPHS[name]).to_dict()["split"] == split.name


@pytest.mark.parametrize("name", GRAPHS)
def test_an_unfinished_run_ends_as_the_unbroken_one_did_even_if_it_breaks_again(old, name, monkeypatch):
    def note(trainer):
        epochs.append(len(trainer.curves))
        if epochs == [3]:
            raise KeyboardInterrupt

    def resume():
        return unimask.run(out / "config.yaml", old / GRAPHS[name], out=out, resume=True, on_epoch=note)

    monkeypatch.setattr(folder, "CHECKPOINT_SECONDS", 0)
    out = old / name / "broken"
    epochs = []
    with pytest.raises(KeyboardInterrupt):
        resume()
    result = resume()
    assert epochs == [3, 4, 5]
    expected = pd.read_csv(old / name / "finished/seed-0/curves.csv")
    columns = ["loss", "val_loss", "val"]
    pd.testing.assert_frame_equal(result.curves[columns], expected[columns], atol=1e-5)
    weights = [unimask.load_run(run).tensors["weights"] for run in (out, old / name / "finished")]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    assert_predicts(unimask.predict(out, old / GRAPHS[name]), old / name / "own.csv")
    assert_predicts(result.predict(), old / name / "own.csv")


def test_a_finished_run_takes_another_seed(old):
    out = old / "towers/finished"
    result = unimask.run(out / "config.yaml", old / "tables", out=out, resume=True, runs=2)
    assert [run.seed for run in result.runs] == [0, 1]
    assert_predicts(unimask.predict(out, old / "tables", seed=0), old / "towers/own.csv")
    assert len(unimask.predict(out, old / "other", seed=1)) == 25


def test_other_edge_weights_are_another_graph(old):
    shutil.copytree(old / "tables", old / "changed")
    edges = pd.read_csv(old / "tables/edges.csv")
    edges.assign(weight=edges["weight"][::-1].to_numpy()).to_csv(old / "changed/edges.csv", index=False)
    with pytest.raises(InputError, match="hash of the graph"):
        unimask.run(old / "towers/broken/config.yaml", old / "changed", out=old / "towers/broken", resume=True)
