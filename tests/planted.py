"""Small collections whose labels follow from the count of one kind of node."""

import torch
from torch_geometric.data import Data

PLANTED = 2
"""The category that counts."""
SUMMING = {
    "name": "Summing",
    "encodings": {"walk": {"count": 2}},
    "model": {
        "width": 16,
        "heads": 2,
        "layers": 1,
        "dropout": 0,
        "pool": "sum",
        "experts": {"near": "A", "all": "M_g1"},
    },
    "train": {"epochs": 2, "lr": 0.01, "baselines": False},
}


def _tags(planted):
    count = int(planted.sum())
    return torch.tensor([[count > 1, count > 2, torch.nan if len(planted) % 2 else count > 0]])


LABELS = {
    "number": lambda planted: planted.sum().reshape(1) + 0.5,
    "class": lambda planted: (planted.sum() > 1).long().reshape(1),
    "multilabel": _tags,
    "node": lambda planted: planted.long(),
}


def graphs(labels="number", count=80, seed=0):
    """Random trees of 5 to 9 nodes in four categories."""
    random = torch.Generator().manual_seed(seed)
    made = []
    for number in range(count):
        nodes = 5 + number % 5
        kinds = torch.randint(4, (nodes,), generator=random)
        children = torch.arange(1, nodes)
        parents = (torch.rand(nodes - 1, generator=random) * children).long()
        edges = torch.stack([children, parents])
        made.append(Data(x=kinds, edge_index=torch.cat([edges, edges.flip(0)], 1), y=LABELS[labels](kinds == PLANTED)))
    return made
