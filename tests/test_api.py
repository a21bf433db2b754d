import pytest
import torch
from torch_geometric.data import Batch, Data

import unimask
from tests import small

SHAPE = {"model": {"width": 16, "heads": 2}}
TINY = {"model": {"width": 16, "heads": 2, "layers": 1}, "nodes.cluster.count": 3, "train.epochs": 3}


@pytest.fixture
def graph():
    random, nodes = torch.Generator().manual_seed(0), torch.arange(30)
    edges = torch.randint(29, (2, 60), generator=random)
    return Data(x=torch.randn(30, 4, generator=random), edge_index=edges, y=nodes % 2)


def test_every_export_exists():
    assert all(callable(getattr(unimask, name)) for name in unimask.__all__)
    assert not hasattr(unimask, "nothing")


def test_run_leaves_the_data_and_the_disk_alone(graph, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = graph.clone()
    result = unimask.run("m3dphormer", graph, overrides=TINY)
    assert (result.nodes, result.features, result.classes, result.folder) == (30, 4, 2, None)
    torch.testing.assert_close(graph.to_dict(), before.to_dict(), rtol=0, atol=0)
    assert not list(tmp_path.iterdir())


def test_a_loaded_graph_runs_as_its_name_does():
    by_name, loaded = (unimask.run("m3dphormer", data, overrides=TINY) for data in ("demo", unimask.load_graph("demo")))
    assert by_name.predict().equals(loaded.predict())


def test_build_model_reads_only_the_labels_of_the_train_mask(graph):
    def logits(flipped):
        torch.manual_seed(0)
        changed = graph.clone()
        changed.y[flipped] = 1 - changed.y[flipped]
        return unimask.build_model("m3dphormer", changed, overrides=TINY).eval()()

    assert logits([]).shape == (30, 2) and logits([]).requires_grad
    assert torch.equal(logits([]), logits(slice(20)))
    graph.train_mask = torch.arange(30) < 9
    assert torch.equal(logits([]), logits(slice(9, 30)))
    assert not torch.equal(logits([]), logits([0]))


def test_build_mask_and_attend(graph):
    graph.train_mask = torch.arange(30) < 9
    mask = unimask.build_mask("member(label).T | A", graph)
    assert torch.equal(mask.to_dense()[30:, :30].any(0), graph.train_mask)
    q = torch.randn(32, 2, 8)
    expected = torch.nn.functional.scaled_dot_product_attention(*[q.transpose(0, 1)] * 3, mask.to_dense())
    torch.testing.assert_close(unimask.attend(q, q, q, mask), expected.transpose(0, 1))


def test_build_model_refuses_features_that_should_train(graph):
    graph.x = torch.nn.Linear(4, 4)(graph.x)
    with pytest.raises(unimask.InputError, match=r"would never train\. Use unimask\.build_backbone"):
        unimask.build_model("gcn", graph)


@pytest.mark.parametrize(
    "fields", [{"y": torch.tensor([1])}, {"y": torch.ones(1, 3)}, {"y": None}, {"x": None, "y": None}]
)
def test_no_mask_of_a_batch_joins_two_graphs(graph, fields):
    graph.update(fields | {"num_nodes": 30})
    mask = unimask.build_mask("M_g1", Batch.from_data_list([graph, graph]))
    assert torch.equal(mask.to_dense(), torch.block_diag(*torch.ones(2, 30, 30, dtype=torch.bool)))


def test_a_batch_builds_and_runs_as_its_graphs_do(graph):
    def logits(data):
        return unimask.build_model("transformer", data, overrides=SHAPE, seed=0).eval()()

    other = graph.clone()
    other.x = -other.x
    batch = Batch.from_data_list([graph, other])
    torch.testing.assert_close(logits(batch), torch.cat([logits(graph), logits(other)]))
    with pytest.raises(unimask.InputError, match="2 graphs with labels, too few"):
        unimask.run("m3dphormer", batch, overrides=TINY | {"data.split": "random"})
    batch = Batch.from_data_list([graph, other] * 3)
    result = unimask.run("m3dphormer", batch, overrides=TINY)
    assert (result.graphs, result.nodes, len(result.predict(batch))) == (6, 180, 180)


def test_a_model_bound_to_a_collection_gives_a_row_for_each_graph():
    graphs = [small.data(nodes).update({"y": torch.tensor([nodes % 2])}) for nodes in range(3, 13)]
    assert unimask.build_model("gcn", Batch.from_data_list(graphs), overrides={"model.width": 16})().shape == (10, 2)


@pytest.mark.parametrize("settings", [{"model.width": 8192}, {"nodes.hub.count": 2_000_000}])
@pytest.mark.parametrize("function", [unimask.run, unimask.build_model, unimask.build_backbone])
def test_a_huge_model_is_refused_before_it_has_weights(graph, function, settings, monkeypatch):
    monkeypatch.setenv("UNIMASK_MEMORY", "4")
    monkeypatch.setattr(torch.nn.Module, "to", pytest.fail)
    with pytest.raises(unimask.InputError, match=next(iter(settings))):
        function("exphormer", 4 if function is unimask.build_backbone else graph, overrides=settings)
