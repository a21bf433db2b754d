"""Every argument of `MaskAttention` and of a backbone has its effect, or is refused with the fix."""

import copy
import logging

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch_geometric.nn import DirGNNConv, GCNConv, SimpleConv

import unimask
from tests import small
from unimask.config.load import load_config
from unimask.errors import InputError
from unimask.masks import Algebra
from unimask.nn import MaskAttention
from unimask.nn.idle import idle_parts
from unimask.training.migrations import with_meaning_of_format_1

DATA = small.data(20)
X = DATA.x
ONE_WAY = DATA.edge_index[:, DATA.edge_index[0] < DATA.edge_index[1]].unique(dim=1)
EDGES = torch.cat([ONE_WAY, ONE_WAY[:, 3:].flip(0)], 1)  # most are stored both ways, with different numbers
WEIGHTS = torch.linspace(0.5, 3, EDGES.shape[1])
COLUMNS = torch.randn(EDGES.shape[1], 3, generator=torch.Generator().manual_seed(0))
PLUS = [{"plus": ["linear"]}]


def layer(*sizes, **options):
    torch.manual_seed(0)
    return MaskAttention(*sizes or [16], heads=2, **options)


def backbone(config, edge_features=0, **overrides):
    return unimask.build_backbone(config, 16, edge_features, overrides=small.SHAPE | overrides, seed=0)


def test_a_transposed_mask_weighs_each_entry_by_its_own_edge():
    ours = layer(mask="E.T", score="sum", values="input")
    torch.testing.assert_close(ours(X, EDGES, edge_weight=WEIGHTS), SimpleConv()(X, EDGES.flip(0), WEIGHTS))


@pytest.mark.parametrize(
    "options",
    [
        {"mask": "F | I", "score": "degree"},
        {"mask": "F & A", "score": "mean"},
        {"mask": {"out": "F", "in": "F.T"}, "score": "degree"},
        {"mask": "F", "edge_features": 3},
        {"mask": "F - I", "edge_features": 3, "terms": ["edge_key"]},
        {"mask": "F", "edge_features": 3, "score": "sum", "message": [*PLUS, "relu"]},
        {"mask": "target(pair)", "edge_features": 3, "nodes": {"pair": {"by": "pairs", "of": "F"}}},
    ],
    ids=str,
)
def test_transposing_the_edges_is_flipping_the_graph(options):
    given = {"edge_attr": COLUMNS} if "edge_features" in options else {"edge_weight": WEIGHTS}
    transposed = layer(masks={"F": "E.T"}, **options)
    plain = layer(masks={"F": "E"}, **options)
    torch.testing.assert_close(transposed(X, EDGES, **given), plain(X, EDGES.flip(0), **given))


@pytest.mark.parametrize(
    ("mask", "reverses"),
    [("E.T", True), ("(A - I).T", True), ("sample(E.T, 2) - E", True), ("(E.T).T", False), ("E.T | E", False)],
)
def test_which_masks_reverse_edges(mask, reverses):
    assert Algebra().term(mask).reverses_edges is reverses


def test_a_run_of_format_1_keeps_the_edge_to_the_reader():
    config = load_config({"model": {"experts": {"out": {"mask": "E.T", "terms": ["edge"]}}}}).config
    direction = with_meaning_of_format_1(config).experts()["out"].edge_direction
    both_ways = torch.cat([ONE_WAY, ONE_WAY.flip(0)], 1)
    columns = torch.randn(both_ways.shape[1], 3)
    old = layer(mask="E.T", edge_features=3, edge_direction=direction)
    torch.testing.assert_close(old(X, both_ways, columns), layer(mask="E", edge_features=3)(X, both_ways, columns))


@pytest.mark.parametrize(
    "options",
    [
        {"values": "input", "then": ["linear"]},
        {"score": "statistics", "then": ["linear"]},
        {"mask": "member(graph)"},
        {"mask": "all(real, hub) | A"},
    ],
    ids=str,
)
def test_out_features_is_met(options):
    assert layer(24, 16, **options)(torch.randn(20, 24), EDGES).shape == (20, 16)


def test_a_node_reads_its_graphs_mean_at_another_width():
    spread = layer(16, 8, mask="member(graph)", score="sum")
    torch.testing.assert_close(spread(X, EDGES), spread.expert.value(X.mean(0)).expand(20, 8))


def test_weights_may_stand_third_as_in_gcnconv():
    ours = layer(score="degree")
    theirs = GCNConv(16, 16)
    theirs.lin.weight = ours.expert.value.weight
    theirs.bias = ours.expert.value.bias
    both_ways = torch.cat([ONE_WAY, ONE_WAY.flip(0)], 1)
    weights = WEIGHTS[: ONE_WAY.shape[1]].repeat(2)
    torch.testing.assert_close(ours(X, both_ways, weights), theirs(X, both_ways, weights))


@pytest.mark.parametrize("other", ["kind_scale", "edge_scale"])
def test_a_kinds_own_maps_keep_the_term_that_is_written_before(other):
    terms = ["kind_maps", other]
    options = {"mask": {"own": "I", "near": "E"}, "edge_features": 3}
    first = small.randomised(layer(terms=terms, **options))
    second = layer(terms=terms[::-1], **options)
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(second(X, EDGES, COLUMNS), first(X, EDGES, COLUMNS))


@pytest.mark.parametrize(
    "options",
    [{"score": "pair", "message": PLUS}, {"score": "gate", "pair": PLUS}, {"score": "max", "message": PLUS}],
    ids=str,
)
def test_edge_features_reach_the_result(options):
    columns = COLUMNS.clone().requires_grad_()
    layer(edge_features=3, **options)(X, EDGES, columns).square().sum().backward()
    assert columns.grad.any()


def test_a_layer_takes_categories():
    embedding = layer([28], 16, edge_features=[4])
    atoms = torch.arange(20)
    bonds = torch.arange(EDGES.shape[1]) % 4
    embedding(atoms, EDGES, bonds).square().sum().backward()
    assert all(weight.grad is not None for weight in embedding.parameters())
    assert not torch.equal(embedding(atoms, EDGES, bonds), embedding(atoms, EDGES, 3 - bonds))


def test_pygs_directed_wrapper_takes_the_layer():
    both = DirGNNConv(layer(mask="E"), alpha=0.25, root_weight=False)
    expected = 0.75 * both.conv_in(X, EDGES) + 0.25 * both.conv_out(X, EDGES.flip(0))
    torch.testing.assert_close(both(X, EDGES), expected)
    assert DirGNNConv(layer(24, 16)).lin.weight.shape == (16, 24)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layer(16, 8, values="input"), r"out_features: is 8, .* width 16.*then=\['linear'\]"),
        (lambda: layer(16, 16, score="statistics"), "out_features: is 16, .* width 64"),
        (lambda: layer(16, 16, then=["linear(2)"]), "out_features: is 16, .* width 32"),
        (lambda: layer([28]), "out_features: is missing"),
        (lambda: layer(mask="member(graph).T"), "mask: no real node reads"),
        (lambda: layer(mask="M_c1"), "mask: no real node reads"),
        (lambda: layer()(X, EDGES, WEIGHTS), "edge_attr: no expert reads it. Build the layer with `edge_features`"),
        (lambda: layer(score="degree")(X, EDGES, COLUMNS), "edge_attr: no expert reads it"),
        (lambda: layer()(X, EDGES, edge_weight=WEIGHTS), "edge_weight: no expert reads it"),
        (lambda: layer(score="max")(X, EDGES, edge_weight=WEIGHTS), "edge_weight: no expert reads it"),
        (lambda: layer(score="sum", mask="A^2")(X, EDGES, edge_weight=WEIGHTS), "edge_weight: no expert reads it"),
        (lambda: layer(score="sum", mask="M_g1 | A")(X, EDGES, edge_weight=WEIGHTS), "edge_weight: no expert"),
        (lambda: layer(score="sum")(X, EDGES, edge_weight=WEIGHTS.tolist()), "edge_weight: is a list"),
        (lambda: layer(score="sum")(X, EDGES, edge_weight=np.ones(len(WEIGHTS))), "edge_weight: is a ndarray"),
        (lambda: layer()(X, EDGES.tolist(), torch.arange(20)), "edge_index: is a list"),
        (lambda: layer(mask="expander(4)", resample=True), "resample: does nothing"),
        (lambda: layer(score="kernel", attention_dropout=0.1), "attention_dropout: does nothing"),
        (lambda: layer(terms=["kind_bias"]), "terms: 'kind_bias' does nothing"),
        (lambda: layer(mask={"a": "A", "b": "A^2"}, score="kernel", terms=["kind_maps"]), "terms: .*Use 'dot'"),
        (lambda: layer(score="degree", terms=["distance"]), "terms: the score 'degree' has no term"),
        (lambda: layer(message=["linear(2)"]), "message: must keep its width, .* End it with 'linear'"),
        (lambda: layer(16, 8, then=[{"plus": []}]), "then: 'plus' .* End its inner chain with 'linear'"),
        (lambda: layer(score="degree", edge_features=3), "edge_features: .* message="),
        (lambda: layer(score="max", edge_features=3), "edge_features: .* message="),
        (lambda: layer(score="gate", edge_features=3), "edge_features: .* pair="),
        (lambda: layer(edge_dim=3), "edge_dim: unknown key. Write edge_features"),
        (lambda: layer(edge_feature=3), "edge_feature: unknown key. Did you mean 'edge_features'"),
        (lambda: layer(dropout=0.1), "dropout: unknown key. Write attention_dropout"),
        (lambda: layer(then=["scale"]), r"then: 'scale' lacks its number c. Write scale\(c\)"),
        (lambda: layer(then=["scale(x)"]), "then: .* is not valid"),
        (lambda: layer()(X.long(), EDGES), r"x: .*in_features=\[28\]"),
    ],
)
def test_a_mistake_is_named_in_the_layers_own_words(call, message):
    with pytest.raises(InputError, match=f"^MaskAttention: {message}") as raised:
        call()
    assert "model." not in str(raised.value)


def test_a_backbone_says_once_what_it_leaves_unused(caplog):
    net = backbone("gin_plus", **{"model.experts.local.score": "max", "model.experts.local.resample": True})
    for _ in range(2):
        net(X, EDGES, COLUMNS, edge_weight=WEIGHTS)
    for text in "Build the network with `edge_features`", "edge_weight: no expert", "resample: does nothing":
        assert caplog.text.count(text) == 1
    with pytest.raises(InputError, match="write edge_weight="):
        backbone("gcn")(X, EDGES, WEIGHTS)


@pytest.mark.parametrize(
    ("steps", "layers", "per_graph", "is_heard"),
    [
        (["pool"], 2, False, False),
        (["pool"], 1, True, True),
        (["spread", "pool"], 1, False, False),
        (["spread", "pool"], 2, False, True),
        (["pool", "spread"], 1, False, True),
    ],
)
def test_an_expert_that_cannot_reach_the_output_is_found(steps, layers, per_graph, is_heard):
    masks = {"pool": "member(graph).T", "spread": "member(graph)"}
    model = {"experts": {name: masks[name] for name in steps}, "steps": {name: {"use": [name]} for name in steps}}
    found = idle_parts(load_config({"model": model | {"layers": layers}}).config, per_graph)
    assert [message.split(":")[0] for message in found] == ([] if is_heard else ["model.experts.pool.mask"])


def test_a_run_says_so_once(caplog):
    config = {"model": {"width": 16, "heads": 2, "experts": {"pool": "member(graph).T"}}, "train": {"epochs": 1}}
    with caplog.at_level(logging.WARNING):
        unimask.run(config, runs=2)
    assert caplog.text.count("cannot change the output") == 1


@pytest.mark.parametrize("name", small.MODELS)
def test_nothing_in_the_zoo_is_idle(name):
    assert not idle_parts(load_config(name).config)


@pytest.mark.parametrize("name", ["grit", "gatedgcn_plus"])
def test_a_backbone_with_pair_states_trains_every_weight(name):
    net = backbone(name, 3)
    net(X, EDGES, COLUMNS).square().sum().backward()
    assert [key for key, weight in net.named_parameters() if weight.grad is None] == []
    assert any(".update." in key for key in net.state_dict())


@pytest.fixture
def twin_rank(monkeypatch):
    """A second rank that holds the same batch."""
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "all_reduce", lambda tensor, group: tensor.mul_(2))


def test_among_ranks_a_skipped_experts_weights_get_a_gradient(twin_rank):
    net = backbone("m3dphormer", **{"nodes.cluster.count": 3})
    net(X, EDGES).sum().backward()
    assert all(weight.grad is not None for weight in net.parameters())


def test_synced_batch_norm_takes_the_real_rows_of_all_ranks(twin_rank):
    config = {"model": {"experts": {"all": "A | M_g2"}, "norm": "batch", "dropout": 0, "layers": 2}}
    plain = backbone(config)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    inputs = [X.clone().requires_grad_()]
    small.assert_same(synced(*inputs, EDGES), plain(*inputs, EDGES), inputs)
    key = "towers.main.layers.0.step.pre.0.running_var"
    # The unbiased variance of 40 rows, and of 20.
    ratio = (synced.state_dict()[key] - 0.9) / (plain.state_dict()[key] - 0.9)
    torch.testing.assert_close(ratio, torch.full((16,), (40 / 39) / (20 / 19)), atol=1e-3, rtol=0)
