"""With copied weights, our layers equal PyTorch Geometric's."""

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.nn.attention import PolynormerAttention, SGFormerAttention
from torch_geometric.nn.models import Polynormer
from torch_geometric.utils import add_self_loops, remove_self_loops, to_undirected

from tests import small

GRAPH = small.simple(small.graph())
X, EDGES = GRAPH.x, to_undirected(remove_self_loops(GRAPH.edge_index)[0])
pytestmark = pytest.mark.parametrize("mode", ["sparse", "dense"])


def ours(mode, experts, **options):
    """One bare step: its result, and the step."""
    config = {"model": {"layers": 1, "input": [], "block": ["mix"], "router": "sum", "experts": experts, **options}}
    model = small.model(config, GRAPH, engine__mode=mode)
    return lambda: small.embeddings(model), small.tower(model).steps[0]


def share(theirs, linear):
    theirs.weight = linear.weight
    if theirs.bias is not None:
        theirs.bias = linear.bias


def shared(model, theirs):
    return set(model.parameters()) & set(theirs.parameters())


def test_gcn(mode):
    run, step = ours(mode, {"local": {"mask": "A", "score": "degree"}})
    conv, value = pyg.GCNConv(16, 16), step.mix.experts.values()[0].value
    conv.lin.weight, conv.bias = value.weight, value.bias
    small.assert_same(run(), conv(X, EDGES), step.parameters())


def test_sage(mode):
    run, step = ours(mode, {"local": {"mask": "A - I", "score": "mean"}, "self": {"mask": "I", "score": "mean"}})
    conv, (neighbours, own) = pyg.SAGEConv(16, 16), (expert.value for expert in step.mix.experts.values())
    neighbours.bias.data.zero_()  # SAGEConv has one bias, which an isolated node gets too
    conv.lin_l.weight, conv.lin_l.bias, conv.lin_r.weight = neighbours.weight, own.bias, own.weight
    small.assert_same(run(), conv(X, EDGES), conv.parameters())


def test_gat(mode):
    run, step = ours(mode, {"local": {"mask": "A", "score": "additive", "values": "keys"}})
    conv, score = pyg.GATConv(16, 8, heads=2, bias=False), step.mix.experts.values()[0].score
    score.key.bias.data.zero_()
    conv.lin.weight, (conv.att_dst.data[0], conv.att_src.data[0]) = score.key.weight, score.a.data
    small.assert_same(run(), conv(X, EDGES), [score.key.weight])


def test_transformer_conv(mode):
    run, step = ours(mode, {"local": "A - I"}, block=["mix", "add"])
    conv, (expert,) = pyg.TransformerConv(16, 8, heads=2), step.mix.experts.values()
    for theirs, linear in [(conv.lin_query, expert.score.query), (conv.lin_key, expert.score.key)]:
        share(theirs, linear)
    share(conv.lin_value, expert.value)
    share(conv.lin_skip, step.post[0].residual)
    small.assert_same(run(), conv(X, EDGES), step.parameters())


def test_faconv(mode):
    expert = {"mask": "A - I", "score": "signed", "values": "input"}
    run, step = ours(mode, {"local": expert}, block=["mix", "add(0.3)"], residual="initial")
    conv = pyg.FAConv(16, eps=0.3, add_self_loops=False)
    conv.att_r.weight.data, conv.att_l.weight.data = step.mix.experts.values()[0].score.a.weight.data.split(1)
    torch.testing.assert_close(run(), conv(X, X, EDGES))


@pytest.mark.parametrize(("readout", "their_mode"), [("concat", "cat"), ("max", "max")])
def test_jumping_knowledge(mode, readout, their_mode):
    model = small.model("resgcn", GRAPH, model__readout=readout, engine__mode=mode)
    states = small.tower(model).states(model.begin())
    assert len(states) == 5
    fused = small.embeddings(model)
    torch.testing.assert_close(fused, pyg.JumpingKnowledge(their_mode)(states))


def test_sgformer_attention(mode):
    run, step = ours(mode, {"global": {"mask": "M_g1", "score": {"by": "kernel", "map": "cosine", "self": True}}})
    attention, (expert,) = SGFormerAttention(16, heads=2, head_channels=8, qkv_bias=True), step.mix.experts.values()
    for theirs, linear in [
        (attention.q, expert.score.query),
        (attention.k, expert.score.key),
        (attention.v, expert.value),
    ]:
        share(theirs, linear)
    small.assert_same(run().view(-1, 2, 8).mean(1), attention(X[None])[0], step.parameters())  # PyG averages the heads


def test_polynormer_attention(mode):
    block = ["mix", "norm", {"times": ["linear"]}, "linear", "relu"]
    expert = {"mask": "M_g1", "score": {"by": "kernel", "map": "sigmoid", "tied": True}}
    run, step = ours(mode, {"global": expert}, block=block, norm="layer")
    attention = PolynormerAttention(16, heads=2, head_channels=8, qkv_bias=True, beta=0, dropout=0)
    (expert,), (norm, times, out, _) = step.mix.experts.values(), step.post
    order = torch.arange(16).view(2, 8).T.flatten()  # PyG interleaves the heads
    pairs = [(attention.k, expert.score.key), (attention.v, expert.value), (attention.h_lins, times.inner[0])]
    for theirs, layer in [*pairs, (attention.lns, norm)]:
        theirs.weight.data, theirs.bias.data = layer.weight.data[order], layer.bias.data[order]
    attention.lin_out.weight.data, attention.lin_out.bias.data = out.weight.data[:, order], out.bias.data
    torch.testing.assert_close(run(), attention(X[None])[0], atol=1e-4, rtol=1e-4)


def test_polynormer_local_layers(mode):
    config = {"extends": "polynormer", "model": {"experts.global": None, "input": [], "layers": 2}}
    model = small.model(config, GRAPH, engine__mode=mode)
    (tower,), theirs = (
        model.backbone.towers.values(),
        Polynormer(16, 8, 3, 2, heads=2, beta=0.5, post_bn=False, local_attn=True).eval(),
    )
    for n, step in enumerate(tower.steps):
        score, conv, (added, _, blend) = step.mix.experts.values()[0].score, theirs.local_convs[n], step.post
        score.key.bias.data.zero_()
        blend.balance.data.zero_()  # PyG's beta is not learned
        conv.lin.weight, (conv.att_dst.data[0], conv.att_src.data[0]) = score.key.weight, score.a.data
        share(theirs.lins[n], added.residual)
        share(theirs.h_lins[n], blend.inner[0].inner[0])
        share(theirs.lns[n], blend.inner[1])
    share(theirs.pred_local, small.classifier(model, -1))
    got = model.outputs().fused.log_softmax(1)
    small.assert_same(got, theirs(X, add_self_loops(EDGES, num_nodes=len(X))[0], None), shared(model, theirs))


def test_graphgps_layer(mode):
    config = {"extends": "graphgps", "encodings": None, "model": {"input": [], "layers": 1}}
    model = small.model(config, GRAPH, engine__mode=mode)
    (step,), theirs = small.tower(model).steps, pyg.GPSConv(16, pyg.GCNConv(16, 16), heads=2).eval()
    (attention, local), (after_attention, after_local), (ffn, norm) = (
        step.mix.experts.values(),
        step.mix.then.values(),
        step.post,
    )
    maps = attention.score.query, attention.score.key, attention.value
    theirs.attn.in_proj_weight.data = torch.cat([linear.weight.data for linear in maps])
    theirs.attn.in_proj_bias.data = torch.cat([linear.bias.data for linear in maps])
    theirs.conv.lin.weight, theirs.conv.bias = local.value.weight, local.value.bias
    share(theirs.attn.out_proj, after_attention[0])
    share(theirs.mlp[0], ffn.inner[0])
    share(theirs.mlp[3], ffn.inner[2])
    for their_norm, layer in [(theirs.norm1, after_local[1]), (theirs.norm2, after_attention[2]), (theirs.norm3, norm)]:
        their_norm.module.load_state_dict(layer.state_dict())
    got = small.embeddings(model)
    small.assert_same(got, theirs(X, EDGES), shared(model, theirs))
