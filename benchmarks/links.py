"""The link task: an epoch of `ncn` beside the same model from PyG's layers, and suggestions on a large graph.

python benchmarks/links.py epoch --data citeseer
python benchmarks/links.py top --nodes 100000
"""

import argparse
import time

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from graphs import header, in_turns, milliseconds, peak_megabytes, row
from torch import nn
from torch_geometric.nn import SimpleConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import negative_sampling, to_scipy_sparse_matrix, to_undirected

import unimask
from unimask.config.load import load_config
from unimask.data import split
from unimask.training.link_predictions import LinkScorer
from unimask.training.loop import Trainer


class PlainNcn(nn.Module):
    """The layers of zoo/ncn.yaml. SciPy finds the common neighbours, as PyG has no function for that."""

    def __init__(self, features, width, dropout):
        super().__init__()

        def layer():
            return nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Dropout(dropout))

        self.input = nn.Sequential(nn.Dropout(0.5), nn.Linear(features, width))
        self.conv = SimpleConv()
        self.output = nn.Linear(width, width)
        self.ends = layer()
        self.pre = layer()
        self.then = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width))
        self.head = nn.Sequential(layer(), nn.Linear(width, 1))

    def forward(self, x, edge_index, pairs):
        first = self.input(x)
        weighted = gcn_norm(edge_index, num_nodes=len(x))
        h = self.conv(first, *weighted) + first
        h = self.output(self.conv(h, *weighted) + first)
        adjacency = to_scipy_sparse_matrix(edge_index, num_nodes=len(x)).tocsr()
        common = adjacency[pairs[0].numpy()].multiply(adjacency[pairs[1].numpy()]).tocoo()
        read = (h + self.pre(h))[torch.from_numpy(common.col).long()]
        summed = h.new_zeros(pairs.shape[1], h.shape[1]).index_add(0, torch.from_numpy(common.row).long(), read)
        return self.head(self.ends(h[pairs[0]] * h[pairs[1]]) + self.then(summed))[:, 0]


def plain_epoch(trainer):
    """A function that takes the same steps as an epoch of the trainer, and scores the same validation pairs."""
    graph = trainer.graph
    options = trainer.config.model
    x = trainer.binding.graph.x
    edges = torch.from_numpy(graph.pairs_of(trainer.split.train.numpy())).T
    known = to_undirected(edges)
    validation = torch.from_numpy(graph.held_out(trainer.split, "val", 0).rows()[0]).T
    model = PlainNcn(x.shape[1], options.width, options.dropout)
    assert count(model) == count(trainer.model), "zoo/ncn.yaml has changed"
    optimizer = torch.optim.Adam(model.parameters(), trainer.options.lr, fused=True)

    def epoch():
        model.train()
        for scored in torch.randperm(edges.shape[1]).tensor_split(trainer.batches.count):
            is_shown = torch.ones(edges.shape[1], dtype=torch.bool).index_fill(0, scored, False)
            negatives = negative_sampling(known, graph.nodes, len(scored))
            logits = model(x, to_undirected(edges[:, is_shown]), torch.cat([edges[:, scored], negatives], 1))
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(logits, (torch.arange(len(logits)) < len(scored)).float()).backward()
            optimizer.step()
        with torch.no_grad():
            model.eval()(x, known, validation)

    return epoch


def count(model):
    return sum(weight.numel() for weight in model.parameters())


def epochs(sources):
    header("Data", "Training links", "unimask, ms", "PyG, ms", "Speed-up")
    for source in sources:
        loaded, graph = load_config("ncn", source, {"data.task": "link"}).with_graph()
        trainer = Trainer(loaded.config, graph, split(graph, loaded.config.data, 0), 0, torch.device("cpu"))

        def our_epoch(trainer=trainer):
            with trainer.maker.running(trainer.binding):
                trainer.step(trainer.options.lr)

        ours, theirs = in_turns([our_epoch, plain_epoch(trainer)], budget=5)
        links = f"{int(trainer.split.train.sum()):,}"
        row(graph.name, links, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.1f}")


def suggestions(nodes, epochs, top=10, checked=20):
    """On made-up communities of 50. Some nodes' suggestions are checked against the scores of all their pairs."""
    random = np.random.default_rng(0)
    sources = random.integers(nodes, size=5 * nodes)
    edges = pd.DataFrame({"source": sources, "target": sources // 50 * 50 + random.integers(50, size=len(sources))})
    result = unimask.run("ncn", edges, overrides={"data.task": "link", "train.epochs": epochs}, device="cpu")
    start = time.perf_counter()
    table = result.predict(top=top, device="cpu")
    seconds = time.perf_counter() - start

    found = []
    with torch.no_grad():
        scorer = LinkScorer(result.trained.model())
        links = scorer.links
        free = links.free_pairs(links.pairs_of())
        for source in random.choice(links.nodes, checked, replace=False):
            pairs = np.column_stack([np.full(links.nodes, source), links.target_nodes])
            pairs = pairs[free.holds(pairs)]
            best = links.node_ids[pairs[np.argsort(-scorer.logits(pairs))[:top], 1]]
            found.append(np.isin(best, table.target[table.source == links.node_ids[source]]).mean())
    header("Nodes", f"--top {top}, s", "Peak MB, with training", f"Of the true top {top}")
    row(f"{links.nodes:,}", f"{seconds:,.0f}", f"{peak_megabytes():,.0f}", f"{np.mean(found):.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["epoch", "top"])
    parser.add_argument("--data", nargs="+", default=["citeseer", "examples/friends"])
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--epochs", type=int, default=3, help="to train for, before suggesting")
    arguments = parser.parse_args()
    if arguments.what == "epoch":
        epochs(arguments.data)
    else:
        suggestions(arguments.nodes, arguments.epochs)
