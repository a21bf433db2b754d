"""A user's own module, through the same trainer."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GCN, MLP, GCNConv, SAGEConv

import unimask
from unimask.config.load import load_config
from unimask.data import load
from unimask.engine import memory
from unimask.errors import InputError
from unimask.training.runs import train

CPU = torch.device("cpu")


class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first = SAGEConv(inputs, 8)
        self.second = SAGEConv(8, outputs)

    def forward(self, x, edge_index):
        hidden = F.dropout(self.first(x, edge_index).relu(), 0.2, self.training)
        return self.second(hidden, edge_index)


class OfData(Net):
    def forward(self, data):
        return super().forward(data.x, data.edge_index)


@pytest.fixture
def graph(npz):
    return load(unimask.load_graph(npz()))


@pytest.fixture
def fit(tiny, graph):
    def fit(factory, on=graph, seeds=range(1), **settings):
        config = load_config(tiny, on, {"train": settings}).config
        return train(config, on, seeds, CPU, module=factory)

    return fit


def losses(result):
    return result.curves["loss"].tolist()


def test_it_trains_as_a_plain_loop_does(fit, graph):
    result = fit(Net, epochs=25, weight_decay=0.01)
    train_nodes, _, test_nodes, _ = graph.splits[0]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = Net(5, 3)
        optimizer = torch.optim.Adam(net.parameters(), lr=0.02, weight_decay=0.01)
        expected = []
        for _ in range(25):
            optimizer.zero_grad()
            loss = F.cross_entropy(net(graph.x, graph.edge_index)[train_nodes], graph.y[train_nodes])
            loss.backward()
            optimizer.step()
            expected.append(loss.item())
    assert losses(result) == pytest.approx(expected, rel=1e-3)
    right = result.predict()["prediction"].astype(int) == graph.y.numpy()
    assert result.test.mean == pytest.approx(right[test_nodes.numpy()].mean())
    assert result.parameters == sum(weight.numel() for weight in net.parameters())


@pytest.mark.parametrize(
    "factory",
    [
        lambda: Net(5, 3),
        lambda *sizes: Net(*sizes),
        lambda in_features, classes, /: Net(in_features, classes),
        lambda *, out_channels, in_channels: Net(in_channels, out_channels),
        lambda data: OfData(data.num_features, int(data.y.max()) + 1),
        lambda g: OfData(g.num_features, g.num_classes),
    ],
)
def test_each_signature_gives_the_same_run(fit, factory):
    assert losses(fit(factory)) == losses(fit(Net))


@pytest.mark.parametrize("settings", [{}, {"average": 3}, {"batch_nodes": 40}])
@pytest.mark.parametrize(
    "factory",
    [
        lambda out_channels: Net(-1, out_channels),
        partial(GCN, hidden_channels=8, num_layers=2),
        partial(MLP, hidden_channels=8, num_layers=2),
        GCNConv,
        nn.Linear,
    ],
)
def test_pygs_own_and_lazy_modules_learn_and_follow_the_seed(fit, factory, settings):
    both = fit(factory, seeds=range(2), **settings)
    assert losses(both)[7] < losses(both)[0]
    assert losses(both)[8:] == losses(fit(factory, seeds=range(1, 2), **settings)) != losses(both)[:8]


def test_it_gets_the_edges_values_and_training_labels_alone_and_runs_plainly(fit, graph):
    calls = []

    class Spy(Net):
        def __init__(self, data):
            super().__init__(5, 3)
            assert torch.equal(data.y, graph.y.where(graph.splits[0].train, -1))

        def forward(self, x, edge_index, batch, edge_weight=None, edge_attr="absent"):
            calls.append((memory._pool.get(), edge_attr, float(edge_weight.mean()), int(batch.max())))
            return super().forward(x.mul_(1.01), edge_index)

    before = graph.x.clone()
    fit(Spy, replace(graph, edge_weight=torch.full((graph.edge_index.shape[1],), 2.0)), epochs=25)
    assert set(calls) == {(None, "absent", 2, 0)}
    assert len(calls) > 2 * 25
    assert torch.equal(graph.x, before)


def test_a_files_edges_go_both_ways_as_they_do_for_a_config(fit, npz):
    seen = []
    listed = load(npz(edges=np.array([[0, 1], [2, 3], [3, 2], [4, 4]]), edge_weight=np.array([1.0, 2, 3, 4])))
    fit(lambda data: seen.append(data) or Net(5, 3), listed, epochs=1)
    assert seen[0].edge_index.T.tolist() == [[0, 1], [2, 3], [3, 2], [4, 4], [1, 0]]
    assert seen[0].edge_weight.tolist() == [1, 2, 3, 4, 1]


def test_one_number_may_come_without_its_column(fit, graph):
    numbers = replace(graph, y=1000 + graph.x[:, :1].double(), label_type="number", targets=("t",), metric="r2")
    result = fit(lambda: nn.Sequential(nn.Linear(5, 1), nn.Flatten(0)), replace(numbers, classes=()), epochs=100)
    assert result.test.mean > 0.95


SHARED = Net(5, 3)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: Net(5, 4), r"gives \[90, 4\]. It should give one tensor of \[90, 3\]"),
        (lambda: nn.GRU(5, 3), "gives a tuple"),
        (lambda: "net", "gave a str"),
        (SHARED, "needs a fresh module"),
        (lambda: SHARED, "same module twice"),
        (GCN, "needs hidden_channels, num_layers"),
        (lambda: Net(5, 3).requires_grad_(False), "no weights to train"),
    ],
)
def test_mistakes(fit, factory, message):
    with pytest.raises(InputError, match=message):
        fit(factory, seeds=range(2))
