"""The first two tables of docs/from-pyg.md, read from the page, and its pooling row: each equals PyG's layer."""

import re
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import remove_self_loops, to_undirected

import unimask
from tests import small

PAGE = (Path(__file__).parents[2] / "docs" / "from-pyg.md").read_text().split("## Larger parts")[0]
ROWS = {name: rest for name, *rest in re.findall(r"^\| `(.+?)` \| `(.+?)` \|(?: `(.+?)` \|)?$", PAGE, re.MULTILINE)}
GRAPH = small.simple(small.graph())
X = GRAPH.x
EDGES = to_undirected(remove_self_loops(GRAPH.edge_index)[0])
EDGE_ATTR = torch.randn(EDGES.shape[1], 3, generator=torch.Generator().manual_seed(0))


def backbone(edge_features=0, **model):
    bare = {"width": 16, "heads": 2, "layers": 1, "input": [], "block": ["mix"]}
    return unimask.build_backbone({"model": bare | model}, 16, edge_features, seed=0).eval()


def share(conv, **maps):
    """Give the named maps of PyG's layer our weights. Where it has no bias, ours becomes zero."""
    for name, ours in maps.items():
        theirs = getattr(conv, name)
        theirs.weight = ours.weight
        if theirs.bias is not None:
            theirs.bias = ours.bias
        elif ours.bias is not None:
            ours.bias.data.zero_()
    return conv


class Ours:
    """One row as a backbone, and PyG's result with its weights."""

    def __init__(self, name):
        expert, model = ROWS[name]
        self.edge_attr = EDGE_ATTR if "edge_dim" in name else None
        edge_features = 0 if self.edge_attr is None else 3
        self.net = backbone(edge_features, experts={"e": yaml.safe_load(expert)}, **yaml.safe_load(f"{{{model}}}"))
        self.tower = self.net.towers["main"]
        self.step = self.tower.steps[0]
        self.expert = self.step.mix.experts["e"]
        self.score = self.expert.score
        self.then = self.step.mix.then["e"]

    def gcn(self):
        conv = pyg.GCNConv(16, 16)
        conv.lin.weight = self.expert.value.weight
        conv.bias = self.expert.value.bias
        return conv(X, EDGES)

    def gin(self):
        conv = pyg.GINConv(nn.Identity())
        return self.then[2](self.then[0](conv(X, EDGES)).relu())

    def gine(self):
        conv = share(pyg.GINEConv(nn.Linear(16, 16), edge_dim=3), lin=self.expert.message[0].inner[0])
        return self.step.post[3](share(conv, nn=self.step.post[1])(X, EDGES, EDGE_ATTR).relu())

    def gat(self):
        conv = share(pyg.GATConv(16, 8, heads=2, bias=False), lin=self.score.key)
        conv.att_dst.data[0], conv.att_src.data[0] = self.score.a.data
        return conv(X, EDGES)

    def gatv2(self):
        conv = share(pyg.GATv2Conv(16, 8, heads=2), lin_r=self.score.query, lin_l=self.score.key)
        conv.att.data[0] = self.score.a.data
        return conv(X, EDGES)

    def transformer(self, **options):
        conv = pyg.TransformerConv(16, 8, heads=2, **options)
        share(conv, lin_query=self.score.query, lin_key=self.score.key, lin_value=self.expert.value)
        if conv.root_weight:
            share(conv, lin_skip=self.step.post[0].residual)
        if conv.edge_dim:
            share(conv, lin_edge=self.expert.message[0].inner[0])
            self.expert.terms["edge_key"].map.weight = conv.lin_edge.weight
        return conv(X, EDGES, self.edge_attr)

    def multihead(self):
        attention = share(nn.MultiheadAttention(16, 2), out_proj=self.then[0])
        maps = self.score.query, self.score.key, self.expert.value
        attention.in_proj_weight.data = torch.cat([linear.weight for linear in maps])
        attention.in_proj_bias.data = torch.cat([linear.bias for linear in maps])
        return attention(X, X, X)[0]

    def sage(self, aggr):
        conv = pyg.SAGEConv(16, 16, aggr)
        return share(conv, lin_l=self.step.post[0], lin_r=self.step.post[1].residual)(X, EDGES)

    def graph_conv(self):
        return share(pyg.GraphConv(16, 16), lin_rel=self.step.post[0], lin_root=self.step.post[1].residual)(X, EDGES)

    def fa(self):
        conv = pyg.FAConv(16, eps=0.3, add_self_loops=False)
        conv.att_r.weight.data, conv.att_l.weight.data = self.score.a.weight.data.split(1)
        return conv(X, X, EDGES)


THEIRS = {
    "GCNConv": Ours.gcn,
    "LGConv": lambda _: pyg.LGConv()(X, EDGES),
    'SimpleConv("sum")': lambda _: pyg.SimpleConv("sum")(X, EDGES),
    'SimpleConv("mean")': lambda _: pyg.SimpleConv("mean")(X, EDGES),
    'SimpleConv("max")': lambda _: pyg.SimpleConv("max")(X, EDGES),
    "GINConv": Ours.gin,
    "GATConv(bias=False)": Ours.gat,
    "GATv2Conv": Ours.gatv2,
    "TransformerConv(root_weight=False)": lambda ours: ours.transformer(root_weight=False),
    "TransformerConv(root_weight=False, edge_dim=3)": lambda ours: ours.transformer(root_weight=False, edge_dim=3),
    "torch.nn.MultiheadAttention": Ours.multihead,
    "SAGEConv": lambda ours: ours.sage("mean"),
    'SAGEConv(aggr="max")': lambda ours: ours.sage("max"),
    "GraphConv": Ours.graph_conv,
    "TransformerConv": Ours.transformer,
    "GINEConv(edge_dim=3)": Ours.gine,
    "FAConv(eps=0.3, add_self_loops=False)": Ours.fa,
    "SGConv(K=2)": lambda ours: share(pyg.SGConv(16, 16, K=2), lin=ours.tower.head[0])(X, EDGES),
    "APPNP(K=10, alpha=0.1)": lambda _: pyg.APPNP(K=10, alpha=0.1)(X, EDGES),
}


@pytest.mark.parametrize("name", sorted({*ROWS, *THEIRS}))
def test_a_row_equals_pygs_layer(name):
    ours = Ours(name)
    expected = THEIRS[name](ours)
    torch.testing.assert_close(ours.net(X, EDGES, ours.edge_attr), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("score", "pool"), [("sum", pyg.global_add_pool), ("mean", pyg.global_mean_pool), ("max", pyg.global_max_pool)]
)
def test_pooling_equals_pygs(score, pool):
    experts = {"up": {"mask": "member(graph).T", "score": score}, "down": {"mask": "member(graph)", "score": "sum"}}
    net = backbone(experts=experts, values="input", steps={name: {"use": [name]} for name in experts})
    batch = torch.arange(len(X)) // 7
    torch.testing.assert_close(net(X, EDGES[:, :0], batch=batch), pool(X, batch)[batch])
