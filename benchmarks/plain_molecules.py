"""GraphGPS and GIN+ from PyTorch Geometric's own layers, at their published ZINC shapes."""

import time

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, GPSConv, global_add_pool
from torch_geometric.utils import to_undirected

from unimask import data

WALK_STEPS = 20
WALK_WIDTH = 28


def as_lists(source):
    """The training graphs and the validation graphs, with their walk encodings."""
    collection = data.load(source)
    chosen = data.split(collection, data.DataOptions(), 0)
    return [[_as_data(collection.take_graphs([row])) for row in mask.nonzero()[:, 0].tolist()] for mask in chosen[:2]]


def _as_data(graph):
    edge_index, bonds = to_undirected(graph.edge_index, graph.edge_attr[:, 0].long(), graph.nodes, reduce="max")
    step = torch.zeros(graph.nodes, graph.nodes).index_put_(tuple(edge_index), torch.tensor(1.0))
    step /= step.sum(1, keepdim=True).clamp(min=1)
    walks = [step]
    while len(walks) < WALK_STEPS:
        walks.append(walks[-1] @ step)
    returns = torch.stack([walk.diagonal() for walk in walks], 1)
    return Data(graph.x[:, 0].long(), edge_index, bonds, graph.y[0].float(), walks=returns)


def gine(width):
    return GINEConv(nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)))


def gps_layer(width):
    return GPSConv(width, gine(width), heads=4, attn_kwargs={"dropout": 0.5})


class GinPlusLayer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = gine(width)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(2))
        self.ffn = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))

    def forward(self, h, edge_index, batch, edge_attr):
        h = self.norms[0](h + self.conv(h, edge_index, edge_attr).relu())
        return self.norms[1](h + self.ffn(h))


SHAPES = {"graphgps": (gps_layer, 64, 10), "gin_plus": (GinPlusLayer, 80, 12)}


class Model(nn.Module):
    def __init__(self, name):
        super().__init__()
        layer, width, depth = SHAPES[name]
        self.atoms = nn.Embedding(28, width - WALK_WIDTH)
        self.bonds = nn.Embedding(4, width)
        self.walks = nn.Sequential(nn.BatchNorm1d(WALK_STEPS), nn.Linear(WALK_STEPS, WALK_WIDTH))
        self.layers = nn.ModuleList(layer(width) for _ in range(depth))
        self.head = nn.Sequential(
            nn.Linear(width, width // 2),
            nn.ReLU(),
            nn.Linear(width // 2, width // 4),
            nn.ReLU(),
            nn.Linear(width // 4, 1),
        )

    def forward(self, batch):
        h = torch.cat([self.atoms(batch.x), self.walks(batch.walks)], 1)
        bonds = self.bonds(batch.edge_attr)
        for layer in self.layers:
            h = layer(h, batch.edge_index, batch.batch, edge_attr=bonds)
        return self.head(global_add_pool(h, batch.batch))[:, 0]


def train(name, source, epochs):
    """The seconds and the validation error of each epoch."""
    torch.manual_seed(0)
    training, validation = as_lists(source)
    model = Model(name)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=1e-5)
    curves = []
    for _ in range(epochs):
        start = time.perf_counter()
        model.train()
        for batch in DataLoader(training, 32, shuffle=True):
            optimizer.zero_grad()
            nn.functional.l1_loss(model(batch), batch.y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        model.eval()
        with torch.no_grad():
            errors = torch.cat([(model(batch) - batch.y).abs() for batch in DataLoader(validation, 128)])
        curves.append((time.perf_counter() - start, float(errors.mean())))
    return curves
