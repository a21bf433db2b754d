"""Chunks and cuts, each against the whole graph."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import small
from unimask.engine import bundles
from unimask.engine.linear import Source
from unimask.engine.rows import Rows
from unimask.nn import Cut
from unimask.nn.chunks import Revisited, split
from unimask.tasks import Model

GRAPH = small.graph(edge_features=2)
EDGES = {"model": {"experts": {"e": {"mask": "A", "terms": ["edge"]}, "g": {"mask": "M_g3", "terms": ["key_size"]}}}}
LABELS = {"extends": "m3dphormer", "model.label_input": 0.5}
every_model = pytest.mark.parametrize(
    "config", [*small.MODELS, pytest.param(EDGES, id="edges"), pytest.param(LABELS, id="labels")]
)


def in_chunks(model, rows=11, **options):
    """The same weights, bound to the graph in chunks."""
    train = None if options else small.training_nodes(GRAPH)
    chunked = Model(small.binding(model.binding.architecture, GRAPH, train, chunk_rows=rows, **options))
    chunked.load_state_dict(model.state_dict())
    return chunked.eval()


@every_model
@torch.no_grad()
def test_chunks_give_the_whole_graphs_result(config):
    model = small.model(config, GRAPH)
    expected = model.plain_outputs()
    chunked = in_chunks(model)
    got = chunked.outputs(embeddings=True)
    assert len(split(chunked.structure.wanted(), chunked.binding.chunk_rows)) == 4 and not got.gates
    torch.testing.assert_close((got.fused, got.embeddings), (expected.fused, expected.embeddings), atol=2e-4, rtol=2e-4)
    nodes = torch.arange(GRAPH.nodes) % 3 == 0
    got = chunked.outputs(chunked.structure.wanted(nodes))
    torch.testing.assert_close(got.fused, expected.fused[nodes], atol=2e-4, rtol=2e-4)


@torch.inference_mode()
def test_chunks_fold_show_and_replay_label_supernodes(monkeypatch):
    model = small.model("m3dphormer", GRAPH, nodes__cluster__count=3)
    expected, states = model(), model.supernode_states()
    monkeypatch.setattr(bundles, "WORTH_A_FOLD", -(10**9))
    torch.testing.assert_close(in_chunks(model).supernode_states(), states, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(in_chunks(model, saved_supernodes=states)(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mask", ["A | M_g3", "A | member(label).T @ member(label) | M_g3"])
def test_degrees_are_the_same_on_a_graph_without_labels(mask):
    model = small.model({"model": {"experts": {"e": {"mask": mask, "score": "degree"}}}}, GRAPH)
    unlabelled = in_chunks(model, rows=None, saved_supernodes=model.supernode_states())
    torch.testing.assert_close(unlabelled(), model())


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
    cut = Cut(model.structure, np.arange(GRAPH.nodes))
    small.assert_same(model.outputs(structure=cut).fused, model(), model.parameters())


@pytest.mark.parametrize(
    "config", ["gcn", "transformer", {"model": {"experts": {"e": EDGES["model"]["experts"]["e"]}}}]
)
def test_a_cut_is_the_subgraph_of_its_nodes(config):
    nodes, model = np.arange(5, 40, 2), small.model(config, GRAPH)
    inside = np.isin(GRAPH.edge_index, nodes).all(0)
    edges = torch.from_numpy(nodes.searchsorted(GRAPH.edge_index.numpy()[:, inside]))
    part = replace(GRAPH, x=GRAPH.x[nodes], y=GRAPH.y[nodes], edge_index=edges, edge_attr=GRAPH.edge_attr[inside])
    got = model.outputs(structure=Cut(model.structure, nodes)).fused
    expected = small.classifier(model)(model.backbone(part.x, part.edge_index, part.edge_attr))
    small.assert_same(got, expected, model.parameters())


def test_a_cut_holds_its_own_supernodes_and_the_shared_ones():
    model = small.model("m3dphormer", GRAPH, nodes__cluster__count=4, model__experts__hub="M_g2")
    sets = model.binding.used_sets
    cut = Cut(model.structure, np.sort(model.binding.builder.members("cluster")[[1, 3]].indices))
    assert {name: cut.ids(name).tolist() for name in sets[1:]} == {
        "cluster": [1, 3],
        "label": [0, 1, 2],
        "hub": [0],
    }
    rows = np.concatenate([cut.ids("real"), [41, 43, 44, 45, 46, 47]])
    assert torch.equal(model.begin(cut).inputs(sets, "both"), model.begin().inputs(sets, "both")[rows])
