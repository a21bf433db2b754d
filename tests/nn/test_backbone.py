"""`MaskAttention` and `build_backbone` as ordinary modules in other people's models."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import GCNConv, Sequential
from torch_geometric.utils import to_undirected

import unimask
from tests import small
from unimask.errors import InputError
from unimask.nn import MaskAttention
from unimask.nn.plans import Planner

DATA = small.data(20)
X, EDGES = DATA.x, DATA.edge_index


def layer(**options):
    torch.manual_seed(0)
    return MaskAttention(16, heads=2, **options)


def backbone(config="m3dphormer", **options):
    overrides = small.SHAPE | {"nodes.cluster.count": 3} | options.pop("overrides", {})
    return unimask.build_backbone(config, 16, overrides=overrides, **{"seed": 0} | options).eval()


both = pytest.mark.parametrize("build", [lambda: layer(mask="A^2"), backbone], ids=["layer", "backbone"])


@pytest.fixture
def plans(monkeypatch):
    made = []
    plan = Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda *arguments: made.append(1) or plan(*arguments))
    return made


@pytest.mark.parametrize("mask", ["A^2", "M_g1", "E", "expander(2)", "knn(3)"])
def test_the_layer_is_attention_under_the_batchs_mask(mask):
    batch = Batch.from_data_list([small.data(nodes) for nodes in (7, 1, 12)])
    attention = layer(mask=mask)
    x = batch.x.requires_grad_()
    expert = attention.expert
    q, k, v = (
        linear(x).view(-1, 2, 8).transpose(0, 1) for linear in (expert.score.query, expert.score.key, expert.value)
    )
    allowed = unimask.build_mask(mask, batch).to_dense()
    assert not (allowed & (batch.batch[:, None] != batch.batch)).any()
    weights = (q @ k.mT / 8**0.5).masked_fill(~allowed, -1e30).softmax(-1) * allowed
    expected = (weights @ v).transpose(0, 1).flatten(1)
    small.assert_same(attention(x, batch.edge_index, batch=batch.batch), expected, [x, *attention.parameters()])


def test_an_encoder_before_it_trains():
    model = Sequential("x, edge_index", [(nn.Linear(16, 16), "x -> x"), (backbone("nagphormer"), "x, edge_index -> x")])
    model(X, EDGES).square().sum().backward()
    assert model[0].weight.grad.abs().max() > 0


@pytest.mark.parametrize("config", ["m3dphormer", "nagphormer", "m3d_plus", "gatedgcn_plus"])
def test_first_and_second_derivatives_by_the_inputs_are_right(config):
    net = unimask.build_backbone(config, 3, 2, overrides={"model": {"width": 4, "heads": 2, "layers": 1}}, seed=0)
    graph = small.data(5)
    inputs = [graph.x[:, :3].double().requires_grad_(), graph.edge_attr.double().requires_grad_()]

    def output(x, edge_attr):
        with unimask.engine.using_backend("torch"):
            return net.double().eval()(x, graph.edge_index, edge_attr, y=graph.y)

    assert torch.autograd.gradcheck(output, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(output, inputs, fast_mode=True)


@both
def test_copies_give_the_same_result(build):
    module = build()
    expected = module(X, EDGES)
    other = small.randomised(build())
    assert not torch.equal(other(X, EDGES), expected)
    other.load_state_dict(module.state_dict())
    for same in other, copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        assert torch.equal(same(X, EDGES), expected)


@both
def test_autocast_inference_mode_hooks_and_func(build):
    module = build()
    edges = EDGES.flip(1)  # which no call has planned for yet
    with torch.inference_mode():
        expected = module(X, edges).clone()
    seen = []
    module.register_forward_hook(lambda _, arguments, out: seen.append(out))
    with torch.autocast("cpu"):
        assert module(X.bfloat16(), edges).dtype == torch.float32
        torch.testing.assert_close(module(X, edges), expected)
    assert len(seen) == 2
    x = X.clone().requires_grad_()
    (slope,) = torch.autograd.grad(module(x, edges).sum(), x)
    fresh = edges.roll(1, 1)
    torch.testing.assert_close(torch.func.grad(lambda x: module(x, fresh).sum())(X), slope, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(module(X, fresh), expected.clone())


def test_a_compiled_model_takes_other_graphs():
    model = Sequential(
        "x, edge_index", [(layer(), "x, edge_index -> x"), nn.ReLU(), (backbone(), "x, edge_index -> x")]
    )
    compiled = torch.compile(model, backend="aot_eager")
    for graph in DATA, small.data(9):
        small.assert_same(compiled(graph.x, graph.edge_index), model(graph.x, graph.edge_index), model.parameters())


@pytest.mark.parametrize("build", [lambda: layer(mask="A"), lambda: backbone("gcn"), lambda: backbone("gin_plus")])
def test_pygs_explainer_finds_masks_for_nodes_and_edges(build):
    task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(build(), GNNExplainer(epochs=2), "model", task, "attributes", "object")
    explanation = explainer(X, EDGES, index=0)
    assert explanation.edge_mask.max() > 0 and explanation.node_mask.max() > 0


def gcn_pair():
    ours = layer(mask="A", score="degree")
    theirs = GCNConv(16, 16)
    theirs.lin.weight, theirs.bias = ours.expert.value.weight, ours.expert.value.bias
    return ours, theirs


def test_an_explainers_mask_scales_messages_as_in_pyg():
    edges = to_undirected(EDGES[:, EDGES[0] != EDGES[1]])
    mask = torch.randn(edges.shape[1], requires_grad=True)
    ours, theirs = gcn_pair()
    for module in ours, theirs:
        set_masks(module, mask, edges)
    small.assert_same(ours(X, edges), theirs(X, edges), [mask])
    clear_masks(ours)
    assert not torch.allclose(ours(X, edges), theirs(X, edges))


def test_weights_and_repeats_count_as_in_pyg():
    one_way = EDGES[:, EDGES[0] < EDGES[1]].repeat(1, 2)[:, 3:]
    weights = torch.rand(one_way.shape[1]) * 5
    both_ways = torch.cat([one_way, one_way.flip(0)], 1)
    ours, theirs = gcn_pair()
    small.assert_same(ours(X, both_ways), theirs(X, both_ways), ours.parameters())
    expected = theirs(X, both_ways, weights.repeat(2))
    torch.testing.assert_close(ours(X, both_ways, edge_weight=weights.repeat(2)), expected)
    torch.testing.assert_close(ours(X, one_way, edge_weight=weights), expected)
    unweighted = layer(mask="A", score="degree", edge_weights=False)
    torch.testing.assert_close(unweighted(X, one_way, edge_weight=weights), theirs(X, both_ways.unique(dim=1)))


def test_calls_with_the_same_edges_share_one_plan(plans):
    edges = EDGES.roll(5, 1)
    first, second = layer(), layer()
    first(X, edges), second(2 * X, edges.clone()), first(X, edges)
    assert len(plans) == 1


@pytest.mark.parametrize("mask", ["A", "knn(2)", "M_g3"])
def test_arguments_that_change_in_place_are_noticed(mask):
    attention = layer(mask=mask)
    x, edges, y = X.clone(), EDGES.clone(), DATA.y.clone()
    before = attention(x, edges, y=y)
    edges.numpy()[0] = edges.numpy()[0, ::-1].copy()
    x[:10] = x[10:] + 0.1
    y[:] = y.roll(1)
    after = attention(x, edges, y=y)
    assert not torch.equal(before, after)
    torch.testing.assert_close(after, attention(x.clone(), edges.flip(1), y=y.clone()))


def test_labels_fill_the_supernodes_and_without_any_their_expert_is_skipped():
    net = backbone()
    without = backbone(overrides={"model.experts.global": None, "model.router": "mean"})
    assert not torch.equal(net(X, EDGES, y=DATA.y), net(X, EDGES))
    with_mean = backbone(overrides={"model.router": "mean"})
    with_mean.load_state_dict(without.state_dict(), strict=False)
    torch.testing.assert_close(with_mean(X, EDGES), without(X, EDGES))


def test_labels_as_input_need_the_number_of_classes():
    options = {"config": "gcn", "overrides": {"model.label_input": 0.5}}
    with pytest.raises(InputError, match="`classes`"):
        backbone(**options)(X, EDGES, y=DATA.y)
    net = backbone(classes=3, **options)
    assert not torch.equal(net(X, EDGES, y=DATA.y), net(X, EDGES))


@pytest.mark.parametrize("router", ["bilevel", "softmax", "concat"])
def test_weights_load_into_no_other_order_of_experts(router):
    def build(*names):
        return backbone({"model": {"router": router, "experts": dict.fromkeys(names, "A")}})

    with pytest.raises(RuntimeError, match="train,a b"):
        build("train", "a b").load_state_dict(build("a b", "train").state_dict())


def test_a_sum_of_experts_loads_by_name_in_any_order():
    experts = [("near", "A"), ("far", "M_g1")]
    one, other = (backbone({"model": {"router": "sum", "experts": dict(order)}}) for order in (experts, experts[::-1]))
    other.load_state_dict(one.state_dict())
    torch.testing.assert_close(other(X, EDGES), one(X, EDGES))


def test_printing_names_experts_masks_and_operations():
    text = str(backbone("exphormer"))
    for part in "(local)", "mask=A,", "expander(6)", "score=degree", "dropout(0.4)", "batch norm", "terms=[kind_scale]":
        assert part in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layer(haeds=2), "MaskAttention: haeds: unknown key. Did you mean 'heads'"),
        (lambda: layer(mask="A +"), "MaskAttention: mask: .*means nothing"),
        (lambda: layer(score="doot"), "MaskAttention: score: unknown choice"),
        (lambda: MaskAttention(10), "4 heads do not divide the width 10"),
        (lambda: MaskAttention(16, "A"), "out_features: should be a whole number"),
        (lambda: layer()(X[:, :3], EDGES), r"x: .*\[nodes, 16\]"),
        (lambda: layer()(X.long(), EDGES), "x: is torch.int64"),
        (lambda: layer()(X, EDGES + 5), "edge_index: names node"),
        (lambda: layer()(X, EDGES.T), "edge_index: is"),
        (lambda: layer()(X, EDGES, batch=torch.arange(20) // 10), "joins two graphs"),
        (lambda: layer()(X, EDGES[:, :0], batch=torch.arange(20) % 2), "rising order"),
        (lambda: layer()(X, EDGES, torch.zeros(20, dtype=torch.int64)), "batch=batch"),
        (lambda: layer(edge_features=2)(X, EDGES), "edge_attr: is missing"),
        (lambda: layer()(X, EDGES, edge_weight=-torch.ones(38)), "not negative"),
        (lambda: layer(mask="M_g3")(X, EDGES, y=DATA.y - 5), "y: holds"),
        (lambda: layer(mask={"far": "M_g1", "near": "A"})(X, EDGES), "the kind 'near' has no entries"),
        (lambda: layer(mask="I - A")(X, EDGES), "no entries, on any graph"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_mask_that_is_empty_on_this_graph_alone_gives_zeros():
    assert not layer(mask="A - I")(X, EDGES[:, :0]).any()
    assert layer()(X[:0], EDGES[:, :0]).shape == (0, 16)


def test_an_unknown_normalisation_is_refused():
    with pytest.raises(InputError, match="Did you mean 'softmax'"):

        class Mistyped(unimask.Score):
            normalise = "sofmax"
