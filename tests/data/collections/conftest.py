import pytest
import torch
from torch_geometric.data import Data


@pytest.fixture
def graphs():
    """Thirty paths of 1 to 6 nodes, with categories on the nodes and edges and a number for each graph."""
    random = torch.Generator().manual_seed(0)
    made = []
    for position in range(30):
        nodes = 1 + position % 6
        path = torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])
        made.append(
            Data(
                x=torch.randint(4, (nodes, 2), generator=random),
                edge_index=path,
                edge_attr=torch.randint(3, (nodes - 1,), generator=random),
                y=torch.rand(1, generator=random),
                year=2000 + position // 3,
            )
        )
    return made
