"""Pair biases, pair states, and the families that plug-ins can join, each against its plain statement."""

import networkx as nx
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.utils import from_networkx, to_dense_adj

import unimask
from tests import small
from unimask.engine import using_backend
from unimask.errors import InputError
from unimask.nn import MaskAttention, expert_masks, pair_list

NETWORK = nx.disjoint_union(nx.lollipop_graph(4, 5), nx.empty_graph(1))
N = len(NETWORK)
EDGES = from_networkx(NETWORK).edge_index
RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(N, 16, generator=RANDOM).requires_grad_()
EDGE_ATTR = torch.randn(EDGES.shape[1], 2, generator=RANDOM).requires_grad_()
A = to_dense_adj(EDGES, max_num_nodes=N)[0]


@pytest.fixture(autouse=True)
def own_families(monkeypatch):
    for family in unimask.Score, unimask.Bias, unimask.Operation, unimask.Encoding:
        monkeypatch.setattr(family, "choices", dict(family.choices))


def layer(**options):
    torch.manual_seed(0)
    return small.randomised(MaskAttention(16, heads=2, **options))


def split(x):
    return x.unflatten(-1, (2, 8))


def dots(expert):
    return torch.einsum("uhd,vhd->uvh", split(expert.score.query(X)), split(expert.score.key(X))) / 8**0.5


def summed(expert, weights):
    return torch.einsum("uvh,vhd->uhd", weights, split(expert.value(X))).flatten(1)


def test_distance_and_walk_biases():
    attention = layer(mask="M_g1", terms=[{"by": "distance", "longest": 3}, {"by": "walks", "steps": 2}])
    terms = attention.expert.terms
    distances = torch.tensor(nx.floyd_warshall_numpy(NETWORK)).clamp(max=4).long()
    step = A / A.sum(1, keepdim=True).clamp(min=1)
    walks = torch.stack([torch.eye(N), step, step @ step], -1)
    scores = dots(attention.expert) + terms["distance"].table[distances] + terms["walks"].map(walks)
    small.assert_same(attention(X, EDGES), summed(attention.expert, scores.softmax(1)), [X, *attention.parameters()])


@pytest.mark.parametrize("mask", ["A - I", "M_g1", "member(graph).T | member(graph)"])
@pytest.mark.parametrize("score", ["sum", "max"])
def test_sum_and_max(score, mask):
    allowed = unimask.build_mask(mask, from_networkx(NETWORK)).to_dense()
    rows = torch.cat([X, X.mean(0, keepdim=True)])[: len(allowed)]
    pairs = rows.expand(len(rows), -1, -1)
    expected = allowed.float() @ rows if score == "sum" else pairs.where(allowed[..., None], -1e9).amax(1)
    expected = expected * allowed.any(1, keepdim=True)
    small.assert_same(layer(mask=mask, score=score, values="input")(X, EDGES), expected[:N], [X])


MESSAGE = [{"plus": ["linear"]}, "relu"]


@pytest.mark.parametrize(
    "options",
    [
        *({"score": score, "message": MESSAGE} for score in ("sum", "mean", "degree", "max", "statistics")),
        {"score": "pair", "pair": [{"plus": ["linear"]}, "leaky_relu(0.3)"]},
    ],
    ids=lambda options: options["score"],
)
def test_fused_chains_equal_the_chains_themselves(options, monkeypatch):
    attention = layer(edge_features=2, **options)
    fused = attention(X, EDGES, EDGE_ATTR)
    monkeypatch.setattr(pair_list, "_as_simple", lambda chain: None)
    small.assert_same(fused, attention(X, EDGES, EDGE_ATTR), [X, EDGE_ATTR, *attention.parameters()])


@pytest.mark.parametrize("mask", ["E", "A - I", "A", "I"])
@pytest.mark.parametrize("stored", ["shuffled", "one way", "repeated", "as many as entries", "none"])
def test_each_entry_reads_the_mean_features_of_its_edge(stored, mask):
    order = torch.randperm(EDGES.shape[1], generator=torch.Generator().manual_seed(1))
    edges = {
        "shuffled": EDGES[:, order],
        "one way": EDGES[:, EDGES[0] < EDGES[1]],
        "repeated": EDGES[:, torch.cat([order, order[:5]])],
        "as many as entries": torch.tensor([[0, 2], [1, 2]]),  # under A - I, one edge serves twice and the loop never
        "none": EDGES[:, :0],
    }[stored]
    edge_attr = torch.randn(edges.shape[1], 16, generator=torch.Generator().manual_seed(2)).requires_grad_()
    where = edges[1], edges[0]
    counts = torch.zeros(N, N).index_put(where, torch.tensor(1.0), accumulate=True)[..., None]
    means = torch.zeros(N, N, 16).index_put(where, edge_attr, accumulate=True) / counts.clamp(min=1)
    means = means.where(counts > 0, means.transpose(0, 1))
    allowed = unimask.build_mask(mask, Data(edge_index=edges, num_nodes=N)).to_dense()[..., None]

    messages = layer(mask=mask, score="max", values="input", edge_features=16, message=[{"plus": []}])
    expected = (X + means).where(allowed, -1e9).amax(1) * allowed.any(1)
    biased = layer(mask=mask, edge_features=16)
    scores = dots(biased.expert) + biased.expert.terms["edge"].map(means)
    expected = expected + summed(biased.expert, scores.masked_fill(~allowed, -1e9).softmax(1) * allowed)
    got = messages(X, edges, edge_attr) + biased(X, edges, edge_attr)
    if stored == "none":
        torch.testing.assert_close(got, expected)
    else:
        small.assert_same(got, expected, [X, edge_attr])


@pytest.mark.parametrize("values", ["input", "linear"])
@pytest.mark.parametrize("weighted", [False, True])
def test_shortcuts_for_sums_and_perceptrons_equal_the_torch_back_end(values, weighted):
    model = {
        "width": 16,
        "layers": 2,
        "input": [],
        "dropout": 0,
        "score": "sum",
        "values": values,
        "experts": {"self": "I", "local": "A", "others": "A - I"} if weighted else {"self": "I", "local": "A"},
        "router": "sum",
        "block": ["mix", "linear", "relu", "linear", "relu", "linear", {"skip": ["ffn"]}],
    }
    net = unimask.build_backbone({"model": model}, 16, seed=0)
    edge_weight = EDGE_ATTR[:, 0].detach().abs() if weighted else None
    with using_backend("torch"):
        expected = net(X, EDGES, edge_weight=edge_weight)
    small.assert_same(net(X, EDGES, edge_weight=edge_weight), expected, [X, *net.parameters()])


def test_a_hook_inside_a_perceptron_is_called():
    net = unimask.build_backbone("gcn", 16, overrides={"model": {"width": 16, "dropout": 0, "input": ["ffn"]}})
    widths = []
    net.towers["main"].input[1].register_forward_hook(lambda link, given, result: widths.append(result.shape[1]))
    net(X, EDGES)
    assert widths == [32]


def test_a_message_as_mask_steps_on_a_set_of_pairs_equals_the_fused_one():
    config = {
        "nodes": {"edge": {"by": "pairs", "of": "A - I"}},
        "model": {
            "width": 16,
            "layers": 1,
            "input": ["linear"],
            "score": "sum",
            "values": "input",
            "residual": "identity",
        },
    }
    fused = {"experts.e": {"mask": "A - I", "state": "edge", "message": [{"plus": []}, "relu"]}, "block": ["mix"]}
    by_steps = {
        "experts": {"send": "source(edge).T", "receive": "target(edge)"},
        "steps": {"send": {"use": ["send"], "block": ["mix", "add", "relu"]}, "receive": {"block": ["mix"]}},
    }
    one, other = (
        unimask.build_backbone(config, 16, 2, overrides={"model": form}, seed=0) for form in (fused, by_steps)
    )
    small.assert_same(one(X, EDGES, EDGE_ATTR), other(X, EDGES, EDGE_ATTR), [X, EDGE_ATTR])


def test_rings_tell_a_cycle_of_six_from_two_of_three():
    config = {"nodes": {"ring": "rings"}, "model": {"experts": {"rings": "member(ring) | member(ring).T"}}}
    net = unimask.build_backbone(config, 1, overrides=small.SHAPE, seed=0).eval()
    graphs = nx.cycle_graph(6), nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3))
    assert not torch.allclose(*(net(torch.ones(6, 1), from_networkx(graph).edge_index) for graph in graphs), atol=1e-3)


def test_a_users_function_of_query_key_and_state():
    class Near(unimask.PairScore, by="near"):
        def weights(self, shape):
            return {**super().weights(shape), "edge": nn.Linear(shape.state, shape.heads)}

        def pair(self, w, q, k, e):
            return w.edge(e) - (q - k).abs().sum(-1)

    attention = layer(mask="A", score="near", edge_features=2)
    expert = attention.expert
    edge = to_dense_adj(EDGES.flip(0), edge_attr=EDGE_ATTR, max_num_nodes=N)[0]
    gaps = (split(expert.score.query(X))[:, None] - split(expert.score.key(X))).abs().sum(-1)
    scores = (expert.score.edge(edge) - gaps).masked_fill((A + torch.eye(N) == 0)[..., None], -torch.inf)
    expected = summed(expert, scores.softmax(1))
    small.assert_same(attention(X, EDGES, EDGE_ATTR), expected, [X, EDGE_ATTR, *attention.parameters()])


def sparsemax(scores):
    ranked = scores.sort(-1, descending=True).values
    ranks = torch.arange(1, scores.shape[-1] + 1)
    threshold = ((ranked.cumsum(-1) - 1) / ranks).amax(-1, keepdim=True)
    return (scores - threshold).relu()


def test_a_users_normalisation():
    class Sparsemax(unimask.PairScore, by="sparsemax"):
        def weigh(self, scores):
            return sparsemax(scores)

    attention = layer(mask="A", score="sparsemax")
    scores = dots(attention.expert).masked_fill((A + torch.eye(N) == 0)[..., None], -torch.inf)
    weights = sparsemax(scores.transpose(1, 2)).transpose(1, 2)
    assert ((weights == 0) & (A[..., None] > 0)).any()
    small.assert_same(attention(X, EDGES), summed(attention.expert, weights), [X, *attention.parameters()])


def test_a_users_bias_operation_and_encoding():
    class Gap(unimask.PairBias, by="gap"):
        def weights(self, shape):
            return {"slope": nn.Parameter(torch.ones(shape.heads))}

        def describe(self, topology, readers, read):
            return np.abs(readers - read).astype(float)

        def bias(self, w, described):
            return described[:, None] * w.slope

    class Power(unimask.Operation, by="power"):
        exponent: int

        def apply(self, w, x):
            return x**self.exponent

    class Size(unimask.MaskEncoding, by="size"):
        def compute(self, weights):
            return np.full((weights.shape[0], self.count), weights.shape[0])

    attention = layer(mask="M_g1", terms=["gap"], then=["power(3)"])
    gaps = (torch.arange(N)[:, None] - torch.arange(N)).abs()[..., None] * attention.expert.terms["gap"].slope
    expected = summed(attention.expert, (dots(attention.expert) + gaps).softmax(1)) ** 3
    small.assert_same(attention(X, EDGES), expected, [X, *attention.parameters()])

    config = {"encodings": {"size": {"count": 1}}, "model": {"layers": 0, "input": [], "experts": {"e": "I"}}}
    sizes = unimask.build_backbone(config, 16)(X, EDGES, batch=(torch.arange(N) == 9).long())[:, -1]
    assert sizes.tolist() == [9] * 9 + [1]


def chain(operations, **config):
    model = {"width": 16, "layers": 0, "input": operations, "experts": {"e": "I"}}
    return unimask.build_backbone({"model": model, **config}, 16)


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("scale(-2.5)", -2.5 * X),
        ("sigmoid", X.sigmoid()),
        ("leaky_relu", F.leaky_relu(X)),
        ("leaky_relu(0.3)", F.leaky_relu(X, 0.3)),
        ("signed_sqrt", X.sign() * X.abs().sqrt()),
    ],
)
def test_operations(operation, expected):
    small.assert_same(chain([operation])(X, EDGES), expected, [X])


def test_dropout_takes_its_own_rate():
    torch.manual_seed(0)
    out = chain(["dropout(0.9)"])(torch.ones(500, 16), EDGES)
    assert float((out == 0).float().mean()) == pytest.approx(0.9, abs=0.02) and float(out.max()) == pytest.approx(10)


def test_laplacian_signs_flip_for_each_graph_in_training_alone():
    net = chain([], encodings={"laplacian": {"count": 3}})
    arguments = X.repeat(2, 1), torch.cat([EDGES, EDGES + N], 1), None, torch.arange(2 * N) // N
    fixed = net.eval()(*arguments)[:, 16:].view(2, N, 3)
    torch.manual_seed(0)
    drawn = torch.stack([net.train()(*arguments)[:, 16:].view(2, N, 3) for _ in range(8)])
    signs = (drawn * fixed).sum(2).sign()
    torch.testing.assert_close(drawn, fixed * signs[:, :, None])
    assert len(signs.unique(dim=0)) > 4 and not torch.equal(signs[:, 0], signs[:, 1])


def test_an_encoding_has_an_encoder_of_its_own():
    plain = chain([], encodings={"walk": {"count": 4}})(X, EDGES)
    net = chain([], encodings={"walk": {"count": 4, "encoder": ["linear(0.5)", "relu"]}})
    linear = net.towers["main"].encoders.chains["walk"][0]
    small.assert_same(net(X, EDGES), torch.cat([X, linear(plain[:, 16:]).relu()], 1), net.parameters())


def test_categories_are_summed_embeddings():
    config = {"model": {"width": 16, "layers": 0, "input": [], "experts": {"e": "I"}}, "categories": {"nodes": [3, 4]}}
    net = unimask.build_backbone(config, 2)
    x = torch.stack([torch.arange(N) % 3, torch.arange(N) % 4], 1)
    table = net.towers["main"].node_embeddings.weight
    small.assert_same(net(x, EDGES), table[x[:, 0]] + table[3 + x[:, 1]], [table])
    with pytest.raises(InputError, match="row 3 holds 3 in column 0, which has the categories 0 to 2"):
        net(x.flip(1), EDGES)


@pytest.mark.parametrize("name", ["graphormer", "san", "grit"])
def test_a_model_over_all_pairs_refuses_a_large_graph(name):
    net = unimask.build_backbone(name, 1, overrides={"encodings": None})
    with pytest.raises(InputError, match=rf"{expert_masks.MOST_PAIRS:,}.*sample\("):
        net(torch.ones(6000, 1), EDGES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pair": ["relu"]}, "has no vector for each pair"),
        ({"score": "gate", "update": ["relu"]}, "needs a set of pairs"),
        ({"score": "gate", "state": "edge"}, "is no set of pairs"),
        ({"score": "gate", "state": "edge", "nodes": {"edge": "pairs"}}, "entries that are no pairs of 'edge'"),
        ({"score": "max", "mask": {"own": "I", "near": "A"}}, "kinds share a softmax"),
        ({"score": "max", "attention_dropout": 0.5}, "has no attention weights"),
        ({"message": ["linear(2)"]}, "must keep its width"),
        ({"message": ["degree_gain"]}, "needs the degree of a node"),
        ({"score": "sum", "terms": ["distance"]}, "no term to add .distance. to"),
        ({"mask": {"a": "A", "b": "A^2"}, "terms": [{"by": "kind_weights", "of": [1]}]}, "1 numbers for 2 kinds"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(InputError, match=message):
        layer(**options)(X, EDGES)
