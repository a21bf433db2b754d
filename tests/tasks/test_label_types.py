"""Numbers and sets of classes, through all that classes go through."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import unimask
from tests import small
from unimask.errors import InputError
from unimask.training import folder

LEARN = {"model.dropout": 0, "model.attention_dropout": 0, "train.epochs": 60, "train.baselines": True}
ALL_AT_ONCE = {"model.label_input": 0.5, "train.average": 3, "train.batch_nodes": 40}


def held_out(table, data):
    rows = (table["split"] == "test").to_numpy()
    return table.iloc[rows, 2:-1].to_numpy(), data.y.numpy()[rows]


@pytest.mark.parametrize("kind", ["number", "numbers"])
def test_numbers_are_learned_and_scored_in_their_own_units(run, graph, kind, tmp_path):
    data = graph(kind)
    result = run(data, settings=LEARN, out=tmp_path / "run")
    assert (result.label_type, result.metric) == ("number", "mae")
    assert result.metrics["r2"].mean > 0.8
    table = unimask.predict(tmp_path / "run", data, splits=True, out=tmp_path / "predictions.csv")
    predicted, labels = held_out(table, data)
    assert result.test.mean == pytest.approx(np.nanmean(abs(predicted - labels), 0).mean(), rel=1e-4)
    mean = data.y[data.train_mask].nanmean(0).numpy()
    assert result.baselines["mean"].mean == pytest.approx(np.nanmean(abs(mean - labels), 0).mean())
    assert result.baselines["features_only"].mean < result.baselines["mean"].mean / 2

    written = pd.read_csv(tmp_path / "predictions.csv", dtype={"prediction": str})
    cells = np.array([cell.split(";") for cell in written["prediction"]], float)
    np.testing.assert_allclose(cells, table.iloc[:, 2:-1], rtol=0, atol=1e-4)

    exact = result.trained.model().double()().detach()
    np.testing.assert_allclose(exact, table.iloc[:, 2:-1], rtol=0, atol=0.01)

    new = graph(kind, nodes=50)
    errors = result.predict(new).iloc[:, 2:].to_numpy() - new.y.numpy()
    assert np.nanmean(abs(errors)) < result.baselines["mean"].mean / 2


def test_sets_of_classes_are_learned(run, graph):
    data = graph("multilabel")
    result = run(data, settings=LEARN)
    assert (result.label_type, result.metric, result.baselines["majority"].mean) == ("multilabel", "roc_auc", 0.5)
    table = result.predict(splits=True)
    chances, labels = held_out(table, data)
    known = ~np.isnan(labels)
    scores = [roc_auc_score(labels[known[:, c], c], chances[known[:, c], c]) for c in range(3)]
    assert result.test.mean == pytest.approx(np.mean(scores), abs=1e-3)
    assert result.test.mean > 0.85
    likely = table.iloc[:, 2:-1] > 0.5
    assert list(table["prediction"]) == [";".join(likely.columns[row]) for row in likely.to_numpy()]
    assert len(result.predict(graph("multilabel", nodes=50))) == 50


def test_the_lowest_error_is_kept(run, graph, tmp_path):
    data = graph("number")
    result = run(data, settings={"train.epochs": 12, "train.lr": 0.2}, runs=3, out=tmp_path / "run")
    for one in result.runs:
        errors = [epoch.val for epoch in result.history[one.seed]]
        assert one.val == errors[one.best_epoch - 1] == min(errors) < max(errors)
    best = min(result.runs, key=lambda one: one.val)
    assert result.trained.seed == unimask.load_run(tmp_path / "run").seed == best.seed
    errors = unimask.load_run(tmp_path / "run").model(result.trained.graph())() - data.y
    assert errors[data.val_mask].abs().mean().item() == pytest.approx(best.val, rel=1e-4)


@pytest.mark.parametrize("settings", [{}, ALL_AT_ONCE])
@pytest.mark.parametrize("kind", ["class", "numbers", "multilabel"])
def test_held_out_labels_change_nothing(run, graph, kind, settings):
    def outputs(changed):
        data = graph(kind)
        other = {"class": (data.y + 1) % 3, "numbers": -7 * data.y, "multilabel": 1 - data.y}[kind]
        data.y[changed] = other[changed]
        seen = []
        everyone = torch.ones(90, dtype=torch.bool)
        weights = {} if kind == "numbers" else {"train.class_weights": "balanced"}
        run(data, settings=settings | weights, on_epoch=lambda trainer: seen.append(trainer.predictions(everyone)))
        return torch.stack(seen)

    honest = outputs([])
    assert torch.equal(honest, outputs(~graph(kind).train_mask))
    assert not torch.equal(honest, outputs([3]))


@pytest.mark.parametrize("kind", ["numbers", "multilabel"])
def test_a_resumed_run_ends_as_an_unbroken_one(run, graph, kind, tmp_path, monkeypatch):
    def interrupt(trainer):
        if len(trainer.curves) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(folder, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(folder, "CHECKPOINT_SHARE", float("inf"))
    data = graph(kind)
    with pytest.raises(KeyboardInterrupt):
        run(data, settings=ALL_AT_ONCE, out=tmp_path / "run", on_epoch=interrupt)
    resumed = run(data, settings=ALL_AT_ONCE, out=tmp_path / "run", resume=True)
    unbroken = run(data, settings=ALL_AT_ONCE)
    assert resumed.curves["loss"].equals(unbroken.curves["loss"])
    assert unimask.predict(tmp_path / "run", data).equals(unbroken.predict())


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "numbers") for name in small.MODELS if "/" not in name]
    + [(name, "multilabel") for name in ("m3dphormer", "mowst", "cobformer")],  # whose towers meet through the task
)
def test_every_model_trains_without_node_classes(run, graph, name, kind, caplog):
    quiet = {"model.dropout": 0, "model.attention_dropout": 0, "train.lr": 0.01, "engine.backend": "torch"}
    losses = run(graph(kind), name, quiet | {"train.epochs": 6}).curves["loss"].tolist()
    assert min(losses) < losses[0]
    assert ("no label supernodes" in caplog.text) == (name == "m3dphormer")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.metric": "mea"}, "data.metric: no metric is called 'mea'. Did you mean 'mae'"),
        ({"data.metric": "accuracy"}, "data.metric: accuracy does not score .* Choose from: mae, rmse, r2"),
        ({"data.task": "nodes"}, "data.task: no task is called 'nodes'. Did you mean 'node'"),
        ({"data.task": "graph"}, "data.task: is graph, but .* has a label for each node"),
        ({"data.task": "multilabel"}, "data.task: 'multilabel' takes labels of the type multilabel"),
        ({"train.class_weights": "balanced"}, "train.class_weights: the label is a number"),
    ],
)
def test_mistakes_are_refused_before_training(run, graph, settings, message):
    with pytest.raises(InputError, match=message):
        run(graph("number"), settings=settings, on_epoch=pytest.fail)
