import pytest
import torch
from torch_geometric.data import Data

import unimask
from tests import small

QUICK = small.SHAPE | {"model.layers": 1, "train": {"epochs": 6, "lr": 0.02, "baselines": False}}


def labels_of(x, kind):
    if kind == "class":
        return x[:, :3].argmax(1)
    if kind == "number":
        return 5 * x[:, :1].double() + 3
    y = 1e9 + x[:, :2].double() * torch.tensor([1, 100]) if kind == "numbers" else (x[:, :3] > 0).float()
    y[::5, 0] = torch.nan
    y[::7] = torch.nan
    return y


@pytest.fixture
def graph():
    """90 nodes with a split, whose labels follow from their features. Several labels have empty cells."""

    def make(kind, nodes=90):
        random = torch.Generator().manual_seed(nodes)
        x = torch.randn(nodes, 4, generator=random)
        masks = {f"{part}_mask": torch.arange(nodes) % 3 == at for at, part in enumerate(["train", "val", "test"])}
        edges = torch.randint(nodes, (2, nodes), generator=random)
        return Data(x=x, edge_index=edges, y=labels_of(x, kind), **masks)

    return make


@pytest.fixture
def run():
    def run(data, config="m3dphormer", settings=None, **options):
        return unimask.run(config, data, overrides=QUICK | (settings or {}), device="cpu", **options)

    return run
