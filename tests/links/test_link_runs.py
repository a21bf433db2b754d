"""Training on links, and predicting them."""

import json

import numpy as np
import pandas as pd
import pytest
from torch_geometric.nn import GCN
from typer.testing import CliRunner

import unimask
from tests.links.graphs import as_set, communities, frame, purchases, run, same_weights, unordered
from tests.small import SHAPE
from unimask.cli import app
from unimask.errors import InputError
from unimask.masks import partitions
from unimask.training import folder, link_predictions
from unimask.training.link_batches import LinkBatches
from unimask.training.ranks import Ranks

PAIRS = communities()
CUTS = {"train.batch_nodes": 50}
DERIVED = {"encodings.walk.count": 4, "nodes.cluster.count": 4}


@pytest.mark.parametrize(("config", "settings"), [("ncn", {}), ("ncn", CUTS), ("m3dphormer", DERIVED)])
def test_changing_the_held_out_edges_changes_no_weight(tmp_path, config, settings):
    def trained(epochs, **changed):
        arrays = {"edges": PAIRS[80:], "val_edges": PAIRS[:40], "test_edges": PAIRS[40:80]} | changed
        np.savez(tmp_path / "graph.npz", **arrays)
        return run(tmp_path / "graph.npz", config, settings | {"train.epochs": epochs})

    others = np.column_stack([np.arange(60), np.arange(60, 120)])
    first = trained(2)
    second = trained(2, test_edges=others)
    assert same_weights(first, second) and first.val == second.val and first.test != second.test
    # The validation edges choose the epoch, and nothing else. A reverse among the training edges is held out too.
    with_reverses = np.concatenate([PAIRS[80:], others[:, ::-1]])
    assert same_weights(trained(1), trained(1, edges=with_reverses, val_edges=others))
    assert not same_weights(first, trained(2, edges=PAIRS[81:]))


@pytest.mark.parametrize("settings", [{}, CUTS])
def test_a_step_hides_the_links_that_it_scores_and_draws_fresh_negatives(settings):
    trainers = []
    run(frame(np.concatenate([PAIRS, PAIRS[:, ::-1]])), settings=settings, on_epoch=trainers.append)
    trainer = trainers[0]
    training = as_set(trainer.graph.pairs_of(trainer.split.train.numpy()))
    scored = set()
    negatives = []
    for batch in *trainer.batches.of_epoch(1), *trainer.batches.of_epoch(2):
        pairs = batch.structure.of_nodes.ids("real")[batch.structure.pairs]
        shown = unordered(batch.structure.topology.edge_index.T)
        assert shown < training and not shown & unordered(pairs)
        assert not training & unordered(pairs[~batch.own])
        scored |= unordered(pairs[batch.own])
        negatives += pairs[~batch.own].tolist()
    assert scored <= training and len(scored) >= (0.7 if settings else 1) * len(training)
    assert len(as_set(negatives)) > 0.8 * len(negatives)

    shares = [LinkBatches(trainer.binding, 70, None, 0, Ranks(rank, 2, rank, 2)) for rank in (0, 1)]
    by_rank = [[batch.structure.pairs[batch.own] for batch in share.of_epoch(1)] for share in shares]
    assert len(by_rank[0]) == len(by_rank[1])
    assert sorted(map(tuple, np.concatenate(by_rank[0] + by_rank[1]).tolist())) == sorted(training)


def test_the_parts_of_a_step_are_not_kept_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("UNIMASK_CACHE", str(tmp_path))
    monkeypatch.setattr(partitions, "_KEEP_ON_DISK", 0)
    run(frame(PAIRS), "m3dphormer", DERIVED | {"train.epochs": 1})
    assert len(list(tmp_path.glob("partitions/*"))) == 1


@pytest.mark.parametrize("config", ["ncn", "gcn"])
def test_on_a_random_graph_a_model_does_no_better_than_chance(config):
    pairs = np.random.default_rng(0).integers(400, size=(4000, 2))
    settings = {"train.epochs": 10, "data.split": {"train": 0.6, "val": 0.1}, "data.metric": "roc_auc"}
    result = run(frame(np.concatenate([pairs, pairs[:, ::-1]])), config, settings)
    assert result.test.mean == pytest.approx(0.5, abs=0.04)


def test_a_directed_model_learns_which_way_edges_run():
    pairs = np.random.default_rng(0).integers(60, size=(900, 2))
    pairs[:, 1] += 40  # mostly from low numbers to high ones
    result = run(frame(pairs), settings={"data.directed": True, "train.epochs": 25, "model.dropout": 0})
    new = np.array([(u, v) for u in range(20) for v in range(80, 100) if (u, v) not in as_set(pairs)])
    assert (result.predict(pairs=new).score > result.predict(pairs=new[:, ::-1]).score).mean() > 0.9
    assert not as_set(result.predict(top=3)[["source", "target"]].astype(int)) & as_set(pairs)


def shortlisting(monkeypatch):
    """As on a large graph: short lists, and several blocks."""
    for name in "EVERY_PAIR_UP_TO", "FEWEST_SHORTLISTED", "SHORTLISTED_IN_ALL":
        monkeypatch.setattr(link_predictions, name, 0)
    monkeypatch.setattr(link_predictions, "BLOCK_CELLS", 2000)


def test_users_are_offered_new_items_of_their_taste(monkeypatch):
    shortlisting(monkeypatch)
    settings = {"train.epochs": 40, "model.dropout": 0, "data.metric": "roc_auc"}
    offers = run(purchases(), settings=settings).predict(top=2)[["source", "target"]].astype(int)
    assert offers.source.value_counts().to_dict() == dict.fromkeys(range(80), 2)
    assert not as_set(offers) & as_set(purchases())
    assert (offers.source % 4 == offers.target // 10).mean() > 0.7


@pytest.mark.parametrize("settings", [{}, CUTS])
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, settings):
    def interrupt(trainer):
        if len(trainer.curves) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(folder, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(folder, "CHECKPOINT_SHARE", float("inf"))
    with pytest.raises(KeyboardInterrupt):
        run(frame(PAIRS), settings=settings, out=tmp_path / "run", on_epoch=interrupt)
    epochs = []
    resumed = run(frame(PAIRS), settings=settings, out=tmp_path / "run", resume=True, on_epoch=epochs.append)
    whole = run(frame(PAIRS), settings=settings)
    assert len(epochs) == 1 and same_weights(resumed, whole)
    assert resumed.curves["loss"].equals(whole.curves["loss"]) and resumed.test == whole.test


def test_pairs_reproduce_the_score_of_the_run(tmp_path):
    def command(*words):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    negatives = np.random.default_rng(0).integers(120, size=(40, 5, 2))
    held_out = {"val_edges": PAIRS[:40], "test_edges": PAIRS[40:80], "test_negatives": negatives}
    np.savez(tmp_path / "graph.npz", edges=PAIRS[80:], **held_out)
    settings = [word for key, value in (SHAPE | {"train.epochs": 3}).items() for word in ("--set", f"{key}={value}")]
    printed = command("run", "ncn", "--data", tmp_path / "graph.npz", *settings, "--out", tmp_path / "run")
    assert "Adamic-Adar" in printed and "Hits@10" in printed

    frame(np.concatenate([PAIRS[40:80], negatives.reshape(-1, 2)])).to_csv(tmp_path / "pairs.csv", index=False)
    command("predict", tmp_path / "run", "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv").score.to_numpy()
    own = scores[:40, None]
    others = scores[40:].reshape(40, 5)
    mrr = (1 / (1 + (others > own).sum(1) + (others == own).sum(1) / 2)).mean()
    assert mrr == pytest.approx(json.loads((tmp_path / "run/results.json").read_text())["test"]["mean"])


@pytest.fixture(scope="module")
def friends():
    return run(frame(np.char.add("n", PAIRS.astype(str))), settings={"train.epochs": 20, "model.dropout": 0})


def test_suggestions_are_the_best_new_pairs_and_a_shortlist_finds_most(friends, monkeypatch):
    known = unordered(PAIRS)
    new = [(f"n{u}", f"n{v}") for u in range(120) for v in range(120) if u != v and (min(u, v), max(u, v)) not in known]
    best = friends.predict(pairs=new).sort_values("score", ascending=False).groupby("source").head(3)
    top = friends.predict(top=3)
    assert top.score.sort_values().tolist() == pytest.approx(best.score.sort_values().tolist(), abs=1e-5)
    assert top.score.tolist() == pytest.approx(friends.predict(pairs=top).score.tolist(), abs=1e-5)
    assert top.groupby("source").score.is_monotonic_decreasing.all()

    shortlisting(monkeypatch)
    shortlisted = as_set(friends.predict(top=3)[["source", "target"]])
    assert len(shortlisted) == 360 and shortlisted <= set(new)
    assert len(shortlisted & as_set(top[["source", "target"]])) > 0.7 * 360  # by chance, a fifth


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give either --pairs"),
        ({"top": 0}, "1 or more"),
        ({"top": 1, "embeddings": True}, "are for nodes and graphs"),
        ({"pairs": [("n1", "n2"), ("n1", "stranger")]}, "row 1, column 'target': 'stranger' is no node"),
    ],
)
def test_bad_requests_are_named(friends, options, message):
    with pytest.raises(InputError, match=message):
        friends.predict(**options)


def test_inspect_and_summary_say_what_they_cover(friends, caplog):
    found = unimask.inspect(friends)
    assert "It cannot show" in caplog.text and found.graph.edges == round(0.8 * len(PAIRS))
    summary = unimask.summary("ncn", frame(PAIRS), overrides=SHAPE | {"data.task": "link"})
    assert summary["parameters"] == friends.parameters


def test_studies_take_links_and_a_module_as_the_encoder():
    def module(in_features, out_features):
        return GCN(in_features, 16, 1, out_features)

    settings = SHAPE | {"data.task": "link", "train.epochs": 1, "data.metric": "hits@20"}
    table = unimask.compare({"ours": "ncn", "theirs": module}, frame(PAIRS), overrides=settings, runs=2, device="cpu")
    assert table.runs.tolist() == [2, 2] and table.error.isna().all() and table.test.nunique() == 2
    tuned = unimask.tune("ncn", frame(PAIRS), overrides=settings, trials=2, device="cpu")
    assert tuned.attrs["summary"]["metric"] == "hits@20"
