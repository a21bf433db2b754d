"""A graph and two models on which a run takes a few hundredths of a second."""

from dataclasses import replace

import torch

from tests import small
from unimask.data import Split

THREE = {
    "name": "Three",
    "nodes": {"cluster": {"by": "metis", "count": 4}},
    "model": {"width": 16, "heads": 2, "layers": 1, "experts": {"local": "A", "cluster": "M_c4", "global": "M_g3"}},
    "train": {"epochs": 3, "lr": 0.02, "baselines": False},
}
ONE = {
    "name": "One",
    "model": {"width": 16, "heads": 2, "layers": 1, "experts": {"local": "A"}},
    "train": THREE["train"],
}
AUTHORS_FILE = """
import torch
from torch_geometric.nn import MessagePassing

HIDDEN = 4

class Conv(MessagePassing):
    def forward(self, x, edge_index):
        return x + self.propagate(edge_index, x=x)

    def message(self, x_j: torch.Tensor) -> torch.Tensor:
        return x_j.relu()

class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first = torch.nn.Linear(in_channels, HIDDEN)
        self.conv = Conv(aggr="mean")
        self.last = torch.nn.Linear(HIDDEN, out_channels)

    def forward(self, x, edge_index):
        return self.last(self.conv(self.first(x), edge_index))

FAST = {"module": Net, "train": {"lr": 0.05, "epochs": 3, "baselines": False}}
"""


def graph(**changes):
    """Its features hint at the labels, so that scores differ."""
    plain = small.graph(120)
    return replace(plain, **{"x": plain.x + 2 * torch.eye(16)[plain.y], **changes})


def numbers(**changes):
    """A price of some hundreds, which the features tell."""
    y = 1000 + 300 * graph().x[:, :1].double()
    return graph(**{"y": y, "classes": (), "targets": ("price",), "label_type": "number", "metric": "mae", **changes})


def tags(**changes):
    """Any of three classes, which the features tell."""
    return graph(**{"y": (graph().x[:, :3] > 1).float(), "label_type": "multilabel", "metric": "roc_auc", **changes})


def thirds():
    part = torch.arange(120) // 40
    return (Split(part == 0, part == 1, part == 2, "thirds"),)


def untimed(runs):
    return [{key: value for key, value in run.items() if key != "epoch_seconds"} for run in runs]


def count_training(monkeypatch):
    """A list that gains the config's name and the seed whenever a cell is trained."""
    from unimask.studies import study

    calls, run_cell = [], study.run_cell

    def counted(config, graph, seed, *others):
        calls.append((config.name, seed))
        return run_cell(config, graph, seed, *others)

    monkeypatch.setattr(study, "run_cell", counted)
    return calls
