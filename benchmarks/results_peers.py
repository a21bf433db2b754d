"""Two baselines built from PyTorch Geometric's layers, to tell a fault of ours from a gap in a published setting.

Only the settings come from unimask. The layers, their first weights and the training loop do not.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn import GCNConv, GPSConv
from torch_geometric.transforms import AddLaplacianEigenvectorPE


class GraphGPS(nn.Module):
    def __init__(self, config, graph, classes):
        super().__init__()
        model, count = config.model, config.encodings.laplacian.count
        encoded = AddLaplacianEigenvectorPE(count, attr_name=None, is_undirected=True)(graph.clone())
        self.x, self.edges, width = encoded.x, graph.edge_index, model.width
        norm = {"norm": f"{model.norm}_norm", "norm_kwargs": {"mode": "node"} if model.norm == "layer" else None}
        self.input = nn.Sequential(nn.Dropout(model.dropout), nn.Linear(self.x.shape[1], width))
        self.layers = nn.ModuleList(
            GPSConv(width, GCNConv(width, width), model.heads, model.dropout, **norm) for _ in range(model.layers)
        )
        self.classifier = nn.Linear(width, classes)

    def forward(self):
        h = self.input(self.x)
        for layer in self.layers:
            h = layer(h, self.edges)
        return self.classifier(h)


class SGFormer(nn.Module):
    """As its authors run it on small graphs. Unlike ours, its two towers share one classifier."""

    def __init__(self, config, graph, classes):
        super().__init__()
        model, features, width = config.model, graph.x.shape[1], config.model.width
        self.x, self.edges, self.share = graph.x, graph.edge_index, model.towers["gnn"].share
        self.convolutions = nn.ModuleList(GCNConv(size, width) for size in [features, *[width] * model.layers])
        self.input, self.query, self.key = (nn.Linear(size, width) for size in (features, width, width))
        self.dropout, self.attention_dropout = nn.Dropout(model.dropout), nn.Dropout(model.towers["attention"].dropout)
        self.classifier = nn.Linear(width, classes)

    def forward(self):
        local = self.convolutions[0](self.x, self.edges)
        for convolution in self.convolutions[1:]:
            local = convolution(self.dropout(local.relu()), self.edges)
        h = self.attention_dropout(self.input(self.x).relu())
        q, k = (y / y.norm() for y in (self.query(h), self.key(h)))
        attended = (q @ (k.T @ h) + len(h) * h) / (q @ k.sum(0) + len(h))[:, None]
        return self.classifier(self.share * local + (1 - self.share) * self.attention_dropout(attended))


NETWORKS = {"graphgps": GraphGPS, "sgformer": SGFormer}


def train(name, config, graph, seed):
    """One run, scored at its best validation epoch."""
    torch.manual_seed(seed)
    network, options = NETWORKS[name](config, graph, int(graph.y.max()) + 1), config.train
    optimizer = torch.optim.Adam(network.parameters(), options.lr, weight_decay=options.weight_decay)
    best = {"val": -1}
    for epoch in range(1, options.epochs + 1):
        optimizer.zero_grad()
        F.cross_entropy(network.train()()[graph.train_mask], graph.y[graph.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            right = (network.eval()().argmax(1) == graph.y).double()
        if (val := float(right[graph.val_mask].mean())) > best["val"]:
            best = {"val": val, "test": float(right[graph.test_mask].mean()), "best_epoch": epoch}
        if epoch - best["best_epoch"] >= options.patience:
            break
    return {"seed": seed, **best, "epochs": epoch}
