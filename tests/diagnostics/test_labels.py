"""`inspect` for numbers and for multi-label."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from scipy.stats import rankdata
from typer.testing import CliRunner

import unimask
from tests.diagnostics.test_survey import EXPRESSIONS, GRAPH, NODES
from tests.studies.tiny import THREE, numbers, tags
from unimask.cli import app
from unimask.data import DataOptions, split

CELLS = GRAPH.x[:, :3].where(GRAPH.x[:, 3:6] < 1, torch.nan)
NUMBERS = replace(
    GRAPH, y=CELLS.double().round(decimals=1), label_type="number", classes=(), targets=tuple("pqr"), metric="mae"
)
TAGS = replace(GRAPH, y=CELLS.clamp(0, 1).ceil(), label_type="multilabel", metric="roc_auc")


def of_numbers(y, u, read):
    ranks = rankdata(y, axis=0, nan_policy="omit") / np.isfinite(y).sum(0)
    gaps = (ranks - ranks[u]) ** 2
    usual = np.nansum(gaps, 0) / (np.isfinite(y).sum(0) - 1)
    whole = (np.isfinite(gaps[read]) * usual).sum()
    return 1 - np.nansum(gaps[read]) / whole if whole else np.nan


def of_tags(y, u, read):
    cells = y[read][:, y[u] == 1]
    return np.nanmean(cells) if np.isfinite(cells).any() else np.nan


@pytest.mark.parametrize(("graph", "plainly"), [(NUMBERS, of_numbers), (TAGS, of_tags)], ids=["number", "multilabel"])
@given(expression=EXPRESSIONS)
def test_consistency_equals_a_dense_calculation_without_test_labels(graph, plainly, expression):
    found = unimask.inspect(None, graph, mask=expression, overrides=NODES)
    (figures,) = found.masks
    members = np.vstack([found.builder.members(name).toarray() for name in figures.mask.sizes])
    reads = (figures.mask.to_dense().numpy()[:40] @ members) & ~np.eye(40, dtype=bool)
    y = graph.with_labels_of(~split(graph, DataOptions(), 0).test).y.double().numpy()
    expected = [plainly(y, u, reads[u]) for u in range(40)]
    np.testing.assert_allclose(figures.by_node["label_consistency"], expected, atol=1e-9)
    assert (figures.chance, figures.best_share, found.noise) == (None, None, None)


def test_the_scales_of_consistency():
    def consistency(graph, mask):
        return unimask.inspect(None, graph, mask=mask, all_labels=True).masks[0].label_consistency

    pairs = replace(NUMBERS, edge_index=torch.arange(40).view(20, 2).T, y=NUMBERS.y[::2].repeat_interleave(2, 0))
    assert (consistency(pairs, "A"), consistency(pairs, "M_g1")) == pytest.approx((1, 0))
    assert consistency(replace(NUMBERS, y=(NUMBERS.y * 9).exp()), "A") == pytest.approx(consistency(NUMBERS, "A"))
    assert consistency(replace(TAGS, y=torch.eye(3)[GRAPH.y]), "A") == pytest.approx(consistency(GRAPH, "A"))


def inspected(graph, folder):
    """A run of it from a file, and the command's JSON and text."""
    names = {"target_names": graph.targets} if graph.targets else {"class_names": graph.classes}
    np.savez(folder / "g.npz", x=graph.x, edge_index=graph.edge_index, y=graph.y, **names)
    result = unimask.run(THREE, folder / "g.npz", overrides={"data.metric": graph.metric}, out=folder / "run")
    node = int(split(graph, DataOptions(), 0).val.nonzero()[0])

    def command(*arguments):
        return CliRunner().invoke(app, ["inspect", str(folder / "run"), *arguments], catch_exceptions=False).stdout

    found = json.loads(command("--node", str(node), "--json", "--out", str(folder)))
    assert found["run"]["score"] == pytest.approx(result.val.mean) and "confusion" not in found["run"]
    return result, found, node, command() + command("--node", str(node))


def test_a_run_on_numbers(tmp_path):
    graph = numbers(metric="r2")
    result, found, node, text = inspected(graph, tmp_path)
    predicted = result.predict()["prediction"].to_numpy()
    true = graph.y[:, 0].numpy()
    val = split(graph, DataOptions(), 0).val.numpy()
    inside = val & (unimask.build_mask("A - I", graph).to_dense().sum(1).numpy() // 2 == 1)
    group = next(group for group in found["run"]["by_degree"] if group["group"] == "2-3")
    assert group["mae"] == pytest.approx(np.abs(predicted - true)[inside].mean(), rel=1e-5)
    assert found["run"]["values"]["price"]["true"] == pytest.approx(true[val])
    assert found["run"]["values"]["price"]["predicted"] == pytest.approx(predicted[val])
    assert (found["node"]["prediction"], found["node"]["label"]) == pytest.approx((predicted[node], true[node]))
    with (tmp_path / "inspect-nodes.csv").open() as file:
        assert [float(row["prediction"]) for row in csv.DictReader(file)] == pytest.approx(predicted)
    assert "predicting price" in text and "The R2 of seed 0" in text and "is left out" in text and "MAE" in text
    assert "Predicted against true values" in (tmp_path / "inspect.html").read_text(encoding="utf-8")


def test_a_run_on_multi_label(tmp_path):
    graph = tags()
    result, found, node, text = inspected(graph, tmp_path)
    row = result.predict().iloc[node]
    assert ";".join(found["node"]["prediction"]) == row["prediction"]
    assert found["node"]["probabilities"] == pytest.approx(row[list("abc")].to_dict(), abs=1e-5)
    assert found["node"]["label"] == [name for name, has in zip("abc", graph.y[node], strict=True) if has]
    val = split(graph, DataOptions(), 0).val
    assert [scores["nodes"] for scores in found["run"]["per_class"].values()] == graph.y[val].sum(0).tolist()
    assert "any of 3 classes" in text and "ROC-AUC" in text and "Chance" not in text
    assert "Each class" in (tmp_path / "inspect.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("graph", [NUMBERS, TAGS], ids=["number", "multilabel"])
def test_a_config_has_an_estimate_for_training(graph):
    assert unimask.inspect("m3dphormer", graph).training_memory > 0
