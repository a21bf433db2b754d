import pytest
import torch
from torch.nn.functional import cross_entropy

from unimask.config.load import load_config
from unimask.data import load, split
from unimask.errors import InputError
from unimask.training.loop import Trainer


@pytest.fixture
def setting(tiny, npz, arrays):
    def make(**overrides):
        labels = arrays["node_labels"].copy()
        labels[:30][labels[:30] == 2] = 0  # Training nodes: 20, 10 and none.
        config = load_config(tiny, npz(node_labels=labels), overrides).config
        graph = load(None, config.data)
        trainer = Trainer(config, graph, split(graph, config.data, 0), 0, torch.device("cpu"))
        trainer.model.eval()
        return trainer, graph

    return make


def loss_of(trainer):
    return trainer.loss(trainer.model.outputs(trainer.loss.wanted))


@pytest.mark.parametrize(("given", "weights"), [(None, [1, 1]), ("balanced", [0.75, 1.5]), ({"1": 4}, [0.5, 2])])
def test_training_nodes_and_label_supernodes_over_the_training_nodes(setting, given, weights):
    trainer, graph = setting(train={"class_weights": given})
    logits = trainer.model.outputs(trainer.binding.structure.wanted(None, ("label",))).fused
    rows, labels = [*range(30), 90, 91], torch.cat([graph.y[:30], torch.tensor([0, 1])])
    expected = (cross_entropy(logits[rows], labels, reduction="none") * torch.tensor(weights)[labels]).sum() / 30
    torch.testing.assert_close(loss_of(trainer), expected)


def test_towers_agree_and_balance(setting):
    trainer, graph = setting(
        model={"towers": {"one": {"use": ["local"]}, "two": {}}},
        train={"loss_on": ["real"], "losses": {"output": 0, "towers": 0.7, "agree": {"tau": 0.3}, "balance": 5}},
    )
    outputs = trainer.model.outputs(trainer.binding.structure.wanted())
    totals = [gates.sum(0) for gates in outputs.gates]
    a, b = (0.3 * tower[30:] for tower in outputs.towers)
    expected = 0.7 * sum(cross_entropy(tower[:30], graph.y[:30]) for tower in outputs.towers)
    expected += cross_entropy(a, b.softmax(1)) + cross_entropy(b, a.softmax(1))
    expected += 5 * torch.stack([(t.std(correction=0) / t.mean()) ** 2 for t in totals]).mean()
    found, weights = loss_of(trainer), list(trainer.model.parameters())
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, weights, materialize_grads=True) for loss in (found, expected))
    )


def test_classes_are_balanced_by_default_only_for_macro_f1(setting):
    for metric, balanced in [("accuracy", False), ("macro_f1", True)]:
        trainer, _ = setting(data={"metric": metric})
        assert ("weights" in trainer.task.fitted) == balanced
    with pytest.raises(InputError, match="no class is called 'x'"):
        setting(train={"class_weights": {"x": 2}})
