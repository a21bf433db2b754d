"""`model.label_input`: training labels as part of the first state."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import unimask
from tests import small
from unimask.errors import InputError
from unimask.nn import Cut

GRAPH = small.graph()
TRAIN = small.training_nodes(GRAPH)
KNOWN = torch.eye(3)[GRAPH.y] * TRAIN[:, None]


def shown(model, structure=None):
    return model.begin(structure).labels


def test_a_class_vector_is_added_to_each_training_node():
    model = small.model("gcn", GRAPH, model__label_input=0.5, model__layers=0)
    (tower,) = model.backbone.towers.values()
    small.assert_same(model(), small.classifier(model, -1)(GRAPH.x + KNOWN @ tower.labels.weight), model.parameters())


def test_each_step_draws_its_own_share_of_the_training_nodes():
    model = small.model("gcn", GRAPH, model__label_input=0.8).train()
    torch.manual_seed(0)
    draws = torch.stack([shown(model) for _ in range(50)])
    assert (draws <= KNOWN).all() and len(draws.unique(dim=0)) > 40
    assert float(draws.sum() / (50 * TRAIN.sum())) == pytest.approx(0.8, abs=0.04)


def test_a_batch_shows_its_own_nodes_labels():
    model, nodes = small.model("m3dphormer", GRAPH, model__label_input=0.5), np.arange(3, 40, 5)
    assert torch.equal(shown(model, Cut(model.structure, nodes)), KNOWN[nodes])


@pytest.mark.parametrize("name", ["m3dphormer", "cobformer"])
def test_only_training_labels_change_the_logits(name):
    def logits(changed):
        graph = replace(GRAPH, y=GRAPH.y.where(~changed, (GRAPH.y + 1) % 3))
        return small.model(name, graph, model__label_input=0.5)()

    unchanged = logits(torch.zeros_like(TRAIN))
    assert torch.equal(logits(~TRAIN), unchanged) and not torch.equal(logits(TRAIN), unchanged)


def test_it_learns_what_only_the_neighbours_labels_tell_and_predicts_on_its_own_graph_alone(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    sources = random.integers(300, size=1200)
    edges = np.stack([sources, (sources + 3 * random.integers(100, size=1200)) % 300], axis=1)
    for name, kept in ("graph", edges), ("other", edges[1:]):
        np.savez(tmp_path / name, node_features=np.ones((300, 16), np.float32), node_labels=labels, edges=kept)
    settings = small.SHAPE | {"train": {"epochs": 40, "baselines": False}, "model.dropout": 0}
    blind = unimask.run("gcn", tmp_path / "graph.npz", overrides=settings)
    settings["model.label_input"] = 0.5
    told = unimask.run("gcn", tmp_path / "graph.npz", overrides=settings, out=tmp_path / "run")
    assert blind.test.mean < 0.5 < 0.95 < told.test.mean
    assert (unimask.predict(tmp_path / "run")["prediction"].astype(int) == labels).mean() > 0.95
    with pytest.raises(InputError, match=r"other is not the run's graph.*label_input=0"):
        unimask.predict(tmp_path / "run", tmp_path / "other.npz")
