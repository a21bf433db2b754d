"""What holds for each file in the zoo."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Batch

import unimask
from tests import small
from unimask.config.zoo import ZOO
from unimask.engine import using_backend

every_model = pytest.mark.parametrize("name", small.MODELS)


def test_the_zoo_is_whole():
    assert (len(small.MODELS), sum(name.startswith("ablations") for name in small.MODELS)) == (41, 5)


@every_model
def test_fits_on_a_screen(name):
    assert len((ZOO / f"{name}.yaml").read_text().split("presets:")[0].splitlines()) <= 45


def test_the_package_names_no_model():
    names = [name.split("/")[-1] for name in small.MODELS if name != "transformer"]
    pattern = re.compile(rf"\b({'|'.join(names)})\b", re.IGNORECASE)
    package = Path(unimask.__file__).parent
    assert [(path.name, found) for path in package.rglob("*.py") for found in pattern.findall(path.read_text())] == []


@every_model
def test_trains_on_twelve_nodes_with_an_isolated_one(name):
    settings = small.SHAPE | {"train.epochs": 12, "train.lr": 0.01, "model.dropout": 0, "model.attention_dropout": 0}
    losses = unimask.run(name, small.graph(12), overrides=settings).curves["loss"].tolist()
    assert losses[-1] < losses[0]


@every_model
def test_labels_outside_the_training_set_change_no_logit(name):
    graph = small.graph()
    other = replace(graph, y=graph.y.where(small.training_nodes(graph), (graph.y + 1) % 3))
    assert torch.equal(small.model(name, graph)(), small.model(name, other)())


@every_model
@pytest.mark.parametrize("training", [False, True])
def test_the_fast_pass_equals_the_plain_one(name, training):
    graph = small.graph()
    model = small.model(name, graph, model__dropout=0, model__attention_dropout=0).train(training)
    nodes, weights = (
        torch.arange(graph.nodes) % 3 == 0,
        {key: value.clone() for key, value in model.state_dict().items()},
    )
    for module in model.modules():
        module.training &= not hasattr(module, "noise")  # its draws follow the number of rows

    def logits(compute, backend):
        torch.manual_seed(0)
        for key, buffer in model.named_buffers():
            buffer.data = weights.get(key, buffer).clone()
        with using_backend(backend):
            return compute(model.structure.wanted(nodes)).fused

    small.assert_same(logits(model.outputs, "fused"), logits(model.plain_outputs, "torch"), model.parameters())


@every_model
def test_a_graph_is_the_same_alone_and_in_a_batch_and_gradients_stay_in_it(name):
    settings = small.SHAPE | {"nodes.cluster.count": 4}
    net = unimask.build_backbone(name, in_features=16, edge_features=2, overrides=settings, seed=0)
    graphs = [small.data(nodes) for nodes in (9, 1, 24, 2)]
    batch = Batch.from_data_list(graphs)
    x = batch.x.requires_grad_()
    net(x, batch.edge_index, batch.edge_attr, batch.batch, batch.y)  # so that norms and codebooks have learned
    together = small.randomised(net).eval()(x, batch.edge_index, batch.edge_attr, batch.batch, batch.y)
    alone = torch.cat([net(graph.x, graph.edge_index, graph.edge_attr, y=graph.y) for graph in graphs])
    assert together.shape == (36, net.out_features)
    torch.testing.assert_close(together, alone, atol=2e-4, rtol=2e-4)
    (slope,) = torch.autograd.grad(together[batch.batch == 2].square().sum(), x)
    assert slope[batch.batch == 2].any() and not slope[batch.batch != 2].any()
