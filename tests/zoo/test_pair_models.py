"""The models with pair terms against PyG's layers, or against a separate, dense statement of their maths."""

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import from_networkx, to_dense_adj

import unimask
from tests import small
from unimask.nn import MaskAttention

NETWORK = nx.disjoint_union(nx.balanced_tree(2, 3), nx.empty_graph(1))  # a tree, so each shortest path is the only one
NETWORK.add_edges_from([(7, 16), (16, 17)])
N = len(NETWORK)
EDGES = from_networkx(NETWORK).edge_index
RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(N, 16, generator=RANDOM).requires_grad_()
EDGE_ATTR = torch.randn(EDGES.shape[1], 3, generator=RANDOM).requires_grad_()
A = to_dense_adj(EDGES, max_num_nodes=N)[0]


def edge_features():
    """[u, v]: those of the edge from v to u."""
    return to_dense_adj(EDGES.flip(0), edge_attr=EDGE_ATTR, max_num_nodes=N)[0]


def zoo(name, **model):
    """The model from x on, in evaluation and with random weights, and its tower."""
    overrides = {"encodings": None, "model": {"width": 16, "heads": 2, "layers": 1, "input": [], "head": [], **model}}
    torch.manual_seed(0)
    net = small.randomised(unimask.build_backbone(name, 16, 3, overrides=overrides)).eval()
    return net, net.towers["main"]


def share(theirs, ours):
    theirs.weight = ours.weight
    if theirs.bias is not None:
        theirs.bias = ours.bias
    elif ours.bias is not None:
        ours.bias.data.zero_()


def assert_same(got, expected, theirs):
    small.assert_same(got, expected, [X, EDGE_ATTR, *theirs.parameters()])


def split(x):
    return x.unflatten(-1, (2, 8))


def mapped(linear, x):
    return F.linear(x, linear.weight, linear.bias)


def norm(module, x):
    return (x - module.running_mean) / (module.running_var + 1e-5).sqrt() * module.weight + module.bias


def feed_forward(skip, x):
    first, _, second, _ = skip.inner
    return x + second(first(x).relu())


def test_gine_conv():
    net, tower = zoo("gin_plus", block=["mix", "add", "linear", "relu", "linear"])
    _, first, _, second = tower.steps[0].post
    conv = pyg.GINEConv(nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)), edge_dim=3)
    share(conv.nn[0], first)
    share(conv.nn[2], second)
    start = tower.pairs["edge"]
    start.of_structure.weight.data.zero_()
    conv.lin.weight, conv.lin.bias = start.of_edge.weight, start.of_structure.bias
    assert_same(net(X, EDGES, EDGE_ATTR), conv(X, EDGES, EDGE_ATTR), conv)


@pytest.mark.parametrize("values", ["keys", "linear"])
def test_gatv2_conv(values):
    net, tower = zoo("gatv2", block=["mix"], experts={"local": {"values": values}})
    expert = tower.steps[0].mix.experts["local"]
    conv = pyg.GATv2Conv(16, 8, heads=2, edge_dim=3, fill_value=0.0)
    share(conv.lin_r, expert.score.query)
    share(conv.lin_l, expert.score.key)
    share(conv.lin_edge, expert.pair[0].inner[0])
    if expert.value:
        share(expert.value, expert.score.key)
    conv.att.data[0] = expert.score.a.data
    got = net(X, EDGES, EDGE_ATTR)
    expected = conv(X, EDGES, EDGE_ATTR)
    ours, theirs = (
        torch.autograd.grad(got.sum(), expert.score.a, retain_graph=True),
        torch.autograd.grad(expected.sum(), conv.att, retain_graph=True),
    )
    torch.testing.assert_close(ours[0], theirs[0][0], atol=1e-4, rtol=1e-4)
    assert_same(got, expected, nn.ModuleList([conv.lin_l, conv.lin_r, conv.lin_edge]))


def test_pna_conv():
    net, tower = zoo("pna", block=["mix", "linear", "linear"])
    step = tower.steps[0]
    expert = step.mix.experts["local"]
    scalers = ["identity", "amplification", "attenuation"]
    conv = pyg.PNAConv(16, 16, ["mean", "min", "max", "std"], scalers, deg=torch.ones(4), edge_dim=3)
    conv.aggr_module.avg_deg_log.fill_(1)
    share(conv.edge_encoder, expert.message[0].inner[0])
    share(conv.post_nns[0][0], step.post[0])
    share(conv.lin, step.post[1])
    before = conv.pre_nns[0][0]  # one map of [reader, read, edge]
    del before.weight
    before.weight = torch.cat([expert.score.query.weight, expert.value.weight, torch.eye(16)], 1)
    before.bias = expert.value.bias
    assert_same(net(X, EDGES, EDGE_ATTR), conv(X, EDGES, EDGE_ATTR), net)


def test_appnp():
    net, _ = zoo("appnp", layers=10)
    assert_same(net(X, EDGES), pyg.APPNP(K=10, alpha=0.1)(X, EDGES), net)


def test_dir_gnn_conv():
    net, tower = zoo("dir_gnn", block=["mix", "add"])
    step = tower.steps[0]
    directed = EDGES[:, : 2 * N - 9]
    conv = pyg.DirGNNConv(pyg.SAGEConv(16, 16, bias=False))
    share(conv.conv_in.lin_l, step.mix.experts["in"].value)
    share(conv.conv_out.lin_l, step.mix.experts["out"].value)
    share(conv.lin, step.post[0].residual)
    assert_same(net(X, directed), conv(X, directed), nn.ModuleList([conv.conv_in.lin_l, conv.conv_out.lin_l, conv.lin]))


def test_transformer_conv_with_edge_features():
    layer = MaskAttention(16, mask="E", heads=2, edge_features=3, terms=["edge_key"], message=[{"plus": ["linear"]}])
    expert = layer.expert
    conv = pyg.TransformerConv(16, 8, heads=2, edge_dim=3, root_weight=False)
    share(conv.lin_query, expert.score.query)
    share(conv.lin_key, expert.score.key)
    share(conv.lin_value, expert.value)
    share(conv.lin_edge, expert.message[0].inner[0])
    expert.terms["edge_key"].map.weight = conv.lin_edge.weight  # PyG adds one map of the edge to the key and the value
    assert_same(layer(X, EDGES, EDGE_ATTR), conv(X, EDGES, EDGE_ATTR), conv)


def test_graphormer():
    net, tower = zoo("graphormer", layers=2)
    along_path = torch.zeros(N + 1, N + 1, 4, 3)
    distance = torch.full((N + 1, N + 1), 18)
    distance[:N, :N] = 17
    for u, paths in nx.all_pairs_shortest_path(NETWORK):
        for v, path in paths.items():
            distance[u, v] = len(path) - 1
            steps = edge_features()[path[:-1], path[1:]][:4]
            along_path[u, v, : len(steps)] = steps / max(len(steps), 1)

    h = torch.cat([X, tower.tokens["hub"].embedding])
    for step in tower.steps:
        expert, (project, _, skip) = step.mix.experts["global"], step.post
        u = F.layer_norm(h, (16,), step.pre[0].weight, step.pre[0].bias)
        scores = torch.einsum("uhd,vhd->uvh", split(expert.score.query(u)), split(expert.score.key(u))) / 8**0.5
        scores = scores + expert.terms["distance"].table[distance]
        scores = scores + torch.einsum("uvpf,phf->uvh", along_path, expert.terms["path"].map.weight.view(4, 2, 3))
        h = h + project(torch.einsum("uvh,vhd->uhd", scores.softmax(1), split(expert.value(u))).flatten(1))
        layer_norm, first, _, _, second, _ = skip.inner
        h = h + second(F.gelu(first(F.layer_norm(h, (16,), layer_norm.weight, layer_norm.bias))))
    assert_same(net(X, EDGES, EDGE_ATTR), h[:N], net)


def test_san():
    net, tower = zoo("san")
    step = tower.steps[0]
    expert, (_, project, _, first_norm, skip, second_norm) = step.mix.experts["global"], step.post
    maps, scale = expert.terms["kind_maps"], expert.terms["kind_scale"].scale
    scale.data *= 30  # past the clamp

    def weights(query, key, e):
        products = (split(query(X))[:, None] * split(key(X)) * e).sum(-1) / 8**0.5
        assert products.abs().max() > 5
        return products.clamp(-5, 5).exp()

    edge = scale[0] + split(expert.terms["edge_scale"].map(edge_features()))
    near = weights(expert.score.query, expert.score.key, edge) * A[..., None]
    far = 0.01 * weights(maps.query[0], maps.key[0], scale[1]) * (1 - A - torch.eye(N))[..., None]
    shares = (near + far) / (near + far).sum(1, keepdim=True)
    h = norm(first_norm, X + project(torch.einsum("uvh,vhd->uhd", shares, split(expert.value(X))).flatten(1)))
    assert_same(net(X, EDGES, EDGE_ATTR), norm(second_norm, feed_forward(skip, h)), net)


def test_grit():
    net, tower = zoo("grit", layers=2)
    start = tower.pairs["pair"]
    walk = A / A.sum(1, keepdim=True).clamp(min=1)
    columns = torch.stack([A, *(walk.matrix_power(steps) for steps in range(21))], -1)
    h, e = X, start.of_structure(columns) + start.of_edge(edge_features())
    for step in tower.steps:
        expert, (_, gain, project, _, first_norm, skip, second_norm) = step.mix.experts["global"], step.post
        times, _, plus, _ = expert.pair
        scaled = (expert.score.query(h)[:, None] + expert.score.key(h)) * mapped(times.inner[0], e)
        p = (scaled.sign() * scaled.abs().sqrt() + mapped(plus.inner[0], e)).relu()
        shares = (split(p) * expert.score.a).sum(-1).clamp(-5, 5).softmax(1)
        out = (shares[..., None] * split(expert.value(h) + mapped(expert.message[0].inner[0], p))).sum(1).flatten(1)
        out = gain.constant * out + gain.slope * out * A.sum(1, keepdim=True).log1p()
        h = norm(second_norm, feed_forward(skip, norm(first_norm, h + project(out))))
        if step is not tower.steps[-1]:
            e = norm(expert.update[3], e + mapped(expert.update[1], p))
    assert_same(net(X, EDGES, EDGE_ATTR), h, net)


def test_gated_gcn():
    net, tower = zoo("gatedgcn_plus", layers=2)
    start = tower.pairs["edge"]
    h, e = X, start.of_structure(A[..., None]) + start.of_edge(edge_features())
    for step in tower.steps:
        (expert,), (own, first_norm, _, second_norm, skip, third_norm) = step.mix.experts.values(), step.post
        s = expert.score.query(h)[:, None] + expert.score.key(h) + mapped(expert.pair[0].inner[0], e)
        gates = s.sigmoid() * A[..., None]
        x = own.inner[0](h) + (gates * expert.value(h)).sum(1) / (gates.sum(1) + 1e-6)
        h = norm(third_norm, feed_forward(skip, norm(second_norm, h + norm(first_norm, x).relu())))
        if step is not tower.steps[-1]:
            e = e + norm(expert.update[0], s).relu()
    assert_same(net(X, EDGES, EDGE_ATTR), h, net)


def test_difformer_and_nodeformer_attention():
    for name in "difformer", "nodeformer":
        net, tower = zoo(name, block=["mix"], experts={"local": None})
        expert = tower.steps[0].mix.experts["global"]
        q, k, v = (split(linear(X)).transpose(0, 1) for linear in (expert.score.query, expert.score.key, expert.value))
        if name == "difformer":
            weights = 1 + F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT
        else:  # with many features, the softmax itself
            expert.score.random.directions = torch.randn(8, 20_000, generator=RANDOM)
            weights = (q @ k.mT / 8**0.5).exp()
        expected = (weights / weights.sum(2, keepdim=True) @ v).transpose(0, 1).flatten(1)
        torch.testing.assert_close(net(X, EDGES), expected, atol=1e-5 if name == "difformer" else 0.1, rtol=0)


@pytest.mark.parametrize(("name", "tells"), [("graphormer", True), ("grit", True), ("gcn", False)])
def test_which_models_tell_a_cycle_of_12_from_cycles_of_5_and_7(name, tells):
    net = unimask.build_backbone(name, 1, overrides=small.SHAPE, seed=0).eval()
    graphs = nx.cycle_graph(12), nx.disjoint_union(nx.cycle_graph(5), nx.cycle_graph(7))
    one, other = (net(torch.ones(12, 1), from_networkx(graph).edge_index).sum(0) for graph in graphs)
    assert bool((one - other).abs().max() > 1e-3) == tells
