"""What holds for each file in the zoo."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import unimask
from tests import small
from unimask.config.zoo import ZOO

every_model = pytest.mark.parametrize("name", small.MODELS)


def test_the_zoo_is_whole():
    assert (len(small.MODELS), sum(name.startswith("ablations") for name in small.MODELS)) == (28, 5)


@every_model
def test_fits_on_a_screen(name):
    assert len((ZOO / f"{name}.yaml").read_text().split("presets:")[0].splitlines()) <= 40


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
    other = replace(graph, y=graph.y.where(small.training_nodes(graph), (graph.y + 1) % 3), cache={})
    assert torch.equal(small.model(name, graph)(), small.model(name, other)())


@every_model
@pytest.mark.parametrize("training", [False, True])
def test_leaving_rows_out_of_the_last_layer_changes_nothing(name, training):
    graph = small.graph()
    model = small.model(name, graph, model__dropout=0, model__attention_dropout=0).train(training)
    nodes, weights = (
        torch.arange(graph.nodes) % 3 == 0,
        {key: value.clone() for key, value in model.state_dict().items()},
    )
    for module in model.modules():
        module.training &= not hasattr(module, "noise")  # its draws follow the number of rows

    def logits(wanted, embeddings):
        torch.manual_seed(0)
        for key, buffer in model.named_buffers():
            buffer.data = weights[key].clone()
        return model.outputs(wanted, embeddings).logits

    # Asking for embeddings also keeps the last residual out of the classifier.
    small.assert_same(
        logits(model.scene.wanted(nodes), False), logits(model.scene.everyone, True)[nodes], model.parameters()
    )
