from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import unimask
from tests import small
from unimask.training import folder
from unimask.training.batches import Batches
from unimask.training.ranks import ALONE, Ranks

BATCHED = {"train.batch_nodes": 30, "train.epochs": 4}
GRAPH = small.graph(90)
BINDING = small.model("m3dphormer", GRAPH, nodes__cluster__count=20).binding


class Offline(Ranks):
    def first(self, work):
        return work()


def curves(result):
    return [epoch[:-1] for epochs in result.history.values() for epoch in epochs]


@given(st.integers(5, 100) | st.none(), st.integers(1, 3), st.integers(1, 9))
def test_an_epoch_has_each_node_once_in_whole_parts_and_as_many_batches_on_each_rank(nodes, count, epoch):
    ranks = [Batches(BINDING, nodes, 0, Offline(rank, count)) for rank in range(count)]
    by_rank = [list(batches.of_epoch(epoch)) for batches in ranks]
    assert {len(batches) for batches in by_rank} == {ranks[0].count // count}
    own, part = (
        [batch.structure.ids("real")[batch.own] for batch in chain(*by_rank)],
        GRAPH.topology.partition(ranks[0].parts),
    )
    assert sorted(np.concatenate(own)) == list(range(90))
    assert sum(len(set(part[ids])) for ids in own) == ranks[0].parts
    assert len({batch.seed for batch in chain(*by_rank)}) == len(own) >= 90 / (nodes or 90)


def test_batches_are_drawn_anew_and_share_their_guests():
    batches = Batches(BINDING, 48, 0, ALONE)
    first, second = ([batch.structure.ids("real") for batch in batches.of_epoch(epoch)] for epoch in (1, 2))
    assert batches.parts == 20 and not np.array_equal(first[0], second[0])
    assert small.training_nodes(GRAPH)[batches.guests].all() and GRAPH.y[batches.guests].bincount().tolist() == [2] * 3
    assert all(np.isin(batches.guests, nodes).all() for nodes in first + second)


def test_the_batches_losses_add_up_to_the_whole(run):
    """No node of this model reads another, so cutting changes no logit."""
    model = {"experts": {"local": "I", "cluster": None}, "router": "sum", "dropout": 0, "attention_dropout": 0}
    settings = {"model": model, "train": {"lr": 1e-30, "epochs": 1, "loss_on": ["real"], "class_weights": {"1": 3}}}

    def mute_the_label_expert(trainer):
        for weight in (w for step in small.tower(trainer.model).steps for w in step.mix.experts["global"].parameters()):
            weight.data.zero_()

    losses = [
        run(overrides=settings | {"train.epochs": 2, "train.batch_nodes": nodes}, on_epoch=mute_the_label_expert)
        for nodes in (None, 30)
    ]
    assert curves(losses[1])[1] == pytest.approx(curves(losses[0])[1], rel=1e-5)


@pytest.mark.parametrize("name", [name for name in small.MODELS if "/" not in name])
def test_every_model_trains_in_batches(name):
    quiet = {"model.dropout": 0, "model.attention_dropout": 0, "train.baselines": False}
    settings = small.SHAPE | quiet | {"train": {"epochs": 4, "lr": 0.01, "batch_nodes": 20}}
    losses = unimask.run(name, small.graph(), overrides=settings).curves["loss"].tolist()
    assert losses[-1] < losses[0]


def test_batches_without_training_nodes_or_supernodes(tiny):
    graph = replace(small.graph(), columns={"team": np.array(["x"] + [""] * 39)})
    settings = {"nodes.cluster": {"by": "column", "name": "team"}, "data.split": {"train": 0.05, "val": 0.5}}
    config = tiny | {"nodes": {}, "model": tiny["model"] | {"experts": {"local": "A", "team": "M_c4 | M_c1"}}}
    result = unimask.run(config, graph, overrides=settings | {"train.batch_nodes": 8, "train.epochs": 1})
    assert np.isfinite(curves(result)).all()


def test_a_batch_as_large_as_the_graph_is_full_batch(run):
    assert curves(run(overrides={"train.batch_nodes": 90})) == curves(run())


def test_predictions_and_baselines(run, arrays):
    result = run(overrides=BATCHED | {"train.baselines": True})
    right = result.predict()["prediction"].astype(int) == arrays["node_labels"]
    assert (right[arrays["val_masks"]].mean(), right[arrays["test_masks"]].mean()) == (
        result.val.mean,
        result.test.mean,
    )
    assert result.trained.model().binding.chunk_rows == 30
    assert result.baselines["features_only"].mean > result.baselines["majority"].mean


def test_labels_outside_the_training_set_change_no_logit(run, npz, arrays):
    def logits(labels):
        seen, everyone = [], torch.ones(90, dtype=torch.bool)
        settings = BATCHED | {"train.class_weights": "balanced", "train.losses": {"agree": 1, "balance": 1}}
        run(data=npz(node_labels=labels), overrides=settings, on_epoch=lambda t: seen.append(t.predictions(everyone)))
        return torch.stack(seen)

    labels, train = arrays["node_labels"], arrays["train_masks"]
    honest = logits(labels)
    assert torch.equal(honest, logits(np.where(train, labels, labels // 2)))
    assert not torch.equal(honest, logits(np.where(train, labels // 2, labels)))


@pytest.mark.parametrize("name", ["m3dphormer", "goat"])
def test_a_resumed_run_ends_as_an_unbroken_one(name, npz, tmp_path, monkeypatch):
    def interrupt(trainer):
        if len(trainer.curves) == 2:
            raise KeyboardInterrupt

    def run(out, **options):
        settings = small.SHAPE | BATCHED | {"train.baselines": False}
        result = unimask.run(name, npz(), overrides=settings, out=tmp_path / out, resume=True, **options)
        return curves(result), (tmp_path / out / "seed-0/weights.safetensors").read_bytes()

    monkeypatch.setattr(folder, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(folder, "CHECKPOINT_SHARE", float("inf"))
    with pytest.raises(KeyboardInterrupt):
        run("broken", on_epoch=interrupt)
    assert (tmp_path / "broken/seed-0/checkpoint.safetensors").exists()
    assert run("broken") == run("whole")
