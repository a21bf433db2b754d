"""Three `MaskAttention` layers beside three of PyG's: forward and backward, on fresh batches of molecules and on Photo.

A fresh batch's masks and plans are part of our time. Collating it is part of neither's.
"""

from itertools import cycle

import graphs
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_dense_batch

from unimask import build_backbone
from unimask.masks import Topology, paths
from unimask.nn import Backbone, MaskAttention

WIDTH = 64
HEADS = 4
LAYERS = 3


class DenseWithDistances(nn.Module):
    """PyG has no layer with a pair bias. This is the usual code: padded graphs, with distances worked out before."""

    def __init__(self):
        super().__init__()
        self.maps = nn.Linear(WIDTH, 3 * WIDTH)
        self.table = nn.Embedding(19, HEADS)

    def forward(self, x, batch):
        padded, present = to_dense_batch(self.maps(x), batch.batch)
        q, k, v = padded.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        bias = self.table(batch.distances).permute(0, 3, 1, 2).masked_fill(~present[:, None, None], -1e9)
        return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)[present]


def ours(**options):
    return lambda: MaskAttention(WIDTH, **options)


def whole_layer(expert, block, edge_features=0):
    """One layer as a config, with the maps that PyG's has around its messages."""
    model = {"width": WIDTH, "layers": 1, "input": [], "experts": {"local": expert}, "block": block, "head": []}
    return lambda: build_backbone({"model": model}, WIDTH, edge_features)


def sage(aggregation):
    """Ours has one more bias."""
    expert = {"mask": "E", "score": aggregation, "values": "input"}
    layer = whole_layer(expert, ["mix", "linear", {"plus": ["linear"]}])
    return lambda: pyg.SAGEConv(WIDTH, WIDTH, aggr=aggregation), layer, False


def transformer(**options):
    return lambda: pyg.TransformerConv(WIDTH, WIDTH // HEADS, HEADS, root_weight=False, **options)


GINE = {"mask": "E", "score": "sum", "values": "input", "message": [{"plus": []}, "relu"]}

# Each has the same weights as its peer: (PyG's, ours, whether they take edge features).
CASES = {
    "dot": (transformer(), ours(mask="A - I"), False),
    "edge bias": (transformer(edge_dim=WIDTH), ours(mask="A - I", edge_features=WIDTH), True),
    "distance bias": (DenseWithDistances, ours(mask="M_g1", terms=["distance"]), False),
    "sum": (lambda: pyg.SimpleConv("sum"), ours(mask="E", score="sum", values="input"), False),
    "max": (lambda: pyg.SimpleConv("max"), ours(mask="E", score="max", values="input"), False),
    "GINE's message": (
        lambda: pyg.GINEConv(nn.Identity(), eps=-1),
        ours(edge_features=WIDTH, **GINE),
        True,
    ),
    "GINE with its MLP": (
        lambda: pyg.GINEConv(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))),
        whole_layer(GINE, ["mix", {"plus": []}, "linear", "relu", "linear"], edge_features=WIDTH),
        True,
    ),
    "SAGE, sum": sage("sum"),
    "SAGE, max": sage("max"),
    "GATv2": (
        lambda: pyg.GATv2Conv(WIDTH, WIDTH // HEADS, HEADS),
        ours(mask="A", score="pair", pair=["leaky_relu(0.2)"], values="keys"),
        False,
    ),
}


def with_features(graph):
    graph.x = torch.randn(graph.num_nodes, WIDTH, requires_grad=True)
    graph.edge_attr = torch.randn(graph.edge_index.shape[1], WIDTH, requires_grad=True)
    return graph


def molecule_batches(path, count=40, size=128):
    """More batches than a layer remembers, so that each is new to it at every turn."""
    file = np.load(path)
    edges = file["edges"].T.astype(np.int64)
    molecules = Topology(np.hstack([edges, edges[::-1]]), np.bincount(file["graph_of_node"])).alone
    batches = []
    for start in range(0, count * size, size):
        chosen = molecules[start : start + size]
        batch = Batch.from_data_list([Data(edge_index=torch.tensor(m.edge_index), num_nodes=m.nodes) for m in chosen])
        largest = max(molecule.nodes for molecule in chosen)
        batch.distances = torch.zeros(size, largest, largest, dtype=torch.int64)
        for table, molecule in zip(batch.distances, chosen, strict=True):
            ends = np.indices((molecule.nodes, molecule.nodes)).reshape(2, -1)
            found = torch.tensor(paths.distances(molecule, *ends, 16))
            table[: molecule.nodes, : molecule.nodes] = found.view(molecule.nodes, -1)
        batches.append(with_features(batch))
    return batches


def step(build, has_edges, batches):
    layers = nn.ModuleList(build() for _ in range(LAYERS))
    weights = list(layers.parameters())
    turns = cycle(batches)

    def apply(layer, h, batch):
        edge_attr = [batch.edge_attr] if has_edges else []
        if isinstance(layer, Backbone):
            return layer(h, batch.edge_index, *edge_attr, batch=batch.batch)
        return layer(h, batch) if isinstance(layer, DenseWithDistances) else layer(h, batch.edge_index, *edge_attr)

    def work():
        batch = next(turns)
        h = batch.x
        for layer in layers:
            h = apply(layer, h, batch)
        torch.autograd.grad(h, [batch.x, batch.edge_attr, *weights], batch.x, allow_unused=True)

    return work


def added_megabytes(work):
    before = graphs.restart_peak()
    work()
    return graphs.peak_megabytes() - before


def main():
    parser = graphs.arguments(__doc__, ["photo"])
    parser.add_argument("--molecules", required=True, help="an .npz of ZINC, with `edges` and `graph_of_node`")
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    options = parser.parse_args()
    inputs = {"128 molecules": molecule_batches(options.molecules)}
    inputs |= {name: [with_features(graphs.load(name))] for name in options.graphs}
    graphs.header("Layer", "Input", "PyG, ms", "unimask, ms", "Ratio", "PyG, MB", "unimask, MB")
    for name, batches in inputs.items():
        for case in options.cases:
            *builds, has_edges = CASES[case]
            if case == "distance bias" and len(batches) == 1:  # past the limit on pairs
                continue
            works = [step(build, has_edges, batches) for build in builds]
            for work in works:
                work()
            theirs, mine = graphs.in_turns(works, budget=2.0)
            peaks = (f"{added_megabytes(work):,.0f}" for work in works)
            graphs.row(case, name, f"{theirs * 1e3:.3g}", f"{mine * 1e3:.3g}", f"{theirs / mine:.1f}", *peaks)


if __name__ == "__main__":
    main()
