"""Chunks and cuts, each against the whole graph."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import small
from unimask.engine import bundles
from unimask.engine.linear import Source
from unimask.engine.rows import Rows
from unimask.nn import Cut, Pass, Scene
from unimask.nn.chunks import Revisited

GRAPH = small.graph(edge_features=2)
EDGES = {"model": {"experts": {"e": {"mask": "A", "terms": ["edge"]}, "g": {"mask": "M_g3", "terms": ["key_size"]}}}}
LABELS = {"extends": "m3dphormer", "model.label_input": 0.5}
every_model = pytest.mark.parametrize(
    "config", [*small.MODELS, pytest.param(EDGES, id="edges"), pytest.param(LABELS, id="labels")]
)


def in_chunks(model, rows=11, graph=GRAPH, **scene):
    train = None if scene else small.training_nodes(graph)
    return Scene(model.scene.architecture, graph, train, chunk_rows=rows, **scene)


@every_model
@torch.no_grad()
def test_chunks_give_the_whole_graphs_result(config):
    model = small.model(config, GRAPH)
    expected, scene = model.outputs(model.scene.everyone, embeddings=True), in_chunks(model)
    got = model.outputs(scene.everyone, True, run := Pass(scene))
    assert run.chunked and len(scene.chunks(scene.everyone)) == 4
    torch.testing.assert_close(
        (got.logits, got.embeddings), (expected.logits, expected.embeddings), atol=2e-4, rtol=2e-4
    )
    nodes = torch.arange(GRAPH.nodes) % 3 == 0
    got = model.outputs(scene.wanted(nodes), run=Pass(scene))
    torch.testing.assert_close(got.logits, expected.logits[nodes], atol=2e-4, rtol=2e-4)


@torch.inference_mode()
def test_chunks_fold_show_and_replay_label_supernodes(monkeypatch):
    model = small.model("m3dphormer", GRAPH, nodes__cluster__count=3)
    expected, states = model(), model.supernode_states()
    monkeypatch.setattr(bundles, "WORTH_A_FOLD", -(10**9))
    model.scene = in_chunks(model)
    torch.testing.assert_close(model.supernode_states(), states, atol=1e-4, rtol=1e-4)
    model.scene = in_chunks(model, replay=states)
    torch.testing.assert_close(model(), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_map_of_all_rows_is_made_once_unless_it_was_changed():
    rows, weight = Rows.whole({"real": 40}), torch.ones(2, 16)
    everyone, states = rows.within(rows, GRAPH.x.device), Revisited(GRAPH.x)
    states.turn_to(Rows.whole({"real": 5}))
    first = states.map(everyone, weight)
    assert states.map(everyone, weight.clone()) is first
    assert torch.equal(states.map(everyone, 2 * weight), 2 * first)
    first.zero_()
    assert torch.equal(states.map(everyone, weight), Source(GRAPH.x).map(everyone, weight))


@every_model
def test_a_cut_of_all_nodes_is_the_whole_graph(config):
    model = small.model(config, GRAPH)
    cut = Cut(model.scene, np.arange(GRAPH.nodes))
    small.assert_same(model.outputs(cut.everyone, run=Pass(cut)).logits, model(), model.parameters())


@pytest.mark.parametrize(
    "config", ["gcn", "transformer", {"model": {"experts": {"e": EDGES["model"]["experts"]["e"]}}}]
)
def test_a_cut_is_the_subgraph_of_its_nodes(config):
    nodes, model = np.arange(5, 40, 2), small.model(config, GRAPH)
    inside = np.isin(GRAPH.edge_index, nodes).all(0)
    edges = torch.from_numpy(nodes.searchsorted(GRAPH.edge_index.numpy()[:, inside]))
    part = replace(
        GRAPH, x=GRAPH.x[nodes], y=GRAPH.y[nodes], edge_index=edges, edge_attr=GRAPH.edge_attr[inside], cache={}
    )
    cut, alone = Cut(model.scene, nodes), Scene(model.scene.architecture, part, None)
    got, expected = (model.outputs(scene.everyone, run=Pass(scene)).logits for scene in (cut, alone))
    small.assert_same(got, expected, model.parameters())


def test_a_cut_holds_its_own_supernodes_and_the_shared_ones():
    scene = small.model("m3dphormer", GRAPH, nodes__cluster__count=4, model__experts__hub="M_g2").scene
    cut = Cut(scene, np.sort(scene.builder.members("cluster")[[1, 3]].indices))
    assert {name: cut.ids(name).tolist() for name in scene.sets[1:]} == {
        "cluster": [1, 3],
        "label": [0, 1, 2],
        "hub": [0],
    }
    rows = np.concatenate([cut.ids("real"), [41, 43, 44, 45, 46, 47]])
    assert torch.equal(cut.inputs(scene.sets), scene.inputs(scene.sets)[rows])
