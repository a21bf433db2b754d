"""Routers, terms, the codebook and the ways in which a step saves work, each against its plain statement."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests import small
from unimask.engine import bundles, remake
from unimask.engine.bundles import Fold
from unimask.errors import InputError
from unimask.nn import Router, features
from unimask.nn.codebook import Codebook, Copies
from unimask.nn.expert import Expert
from unimask.nn.explain import Explanation
from unimask.nn.options import ExpertOptions
from unimask.nn.routers import Presence
from unimask.nn.weights import Weights

GRAPH = small.graph()


def gates(router, present, logits):
    router = Router.pick(router)
    weights = Weights(router.weights(1, len(present))).eval()
    project = lambda weight, _: torch.tensor([logits[: len(weight)]])  # noqa: E731
    return router.gates(weights, project, Presence(torch.tensor([present]).float()))[0]


@given(st.lists(st.tuples(st.booleans(), st.floats(-200, 200, width=32)), min_size=2, max_size=5))
def test_bilevel_is_a_chain_over_the_present_experts(experts):
    present, logits = map(list, zip(*experts, strict=True))
    expected, left = torch.zeros(len(present)), 1
    for n in (n for n, there in enumerate(present) if there):
        expected[n] = left * (torch.tensor(logits[n]).sigmoid() if any(present[n + 1 :]) else 1)
        left -= expected[n]
    torch.testing.assert_close(gates("bilevel", present, logits), expected)


@pytest.mark.parametrize(
    ("router", "present", "expected"),
    [
        ("mean", [1, 0, 1], [0.5, 0, 0.5]),
        ("sum", [1, 0, 1], [1, 0, 1]),
        ("softmax", [1, 1, 1], [1 / 6, 3 / 6, 2 / 6]),
        ("softmax", [1, 0, 1], [1 / 3, 0, 2 / 3]),
        ("softmax", [0, 0, 0], [0, 0, 0]),
        ({"by": "softmax", "top": 2}, [1, 1, 1], [0, 0.6, 0.4]),
        ({"by": "softmax", "top": 2}, [1, 0, 0], [1, 0, 0]),
    ],
)
def test_other_routers(router, present, expected):
    assert gates(router, present, torch.tensor([1, 3, 2]).log().tolist()).tolist() == pytest.approx(expected)


def bare(expert, graph=GRAPH, **overrides):
    model = small.model(
        {"model": {"layers": 1, "input": [], "block": ["mix"], "experts": {"e": expert}}}, graph, **overrides
    )
    return small.embeddings(model), small.tower(model).steps[0].mix.experts.values()[0]


@pytest.mark.parametrize("score", ["dot", "additive", "mean", "degree", "signed", {"by": "kernel", "self": True}])
def test_a_row_with_no_entries_gives_zero_and_no_nan(score):
    out, expert = bare({"mask": "A - I", "score": score})
    assert out[-1].abs().max() == 0 < out[0].abs().max()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(out.sum(), list(expert.parameters())))


@pytest.mark.parametrize("mode", ["sparse", "dense"])
def test_edge_columns_enter_the_score(mode):
    edges, edge_attr = torch.tensor([[0, 0, 1, 2], [1, 1, 2, 1]]), torch.tensor([[1.0], [3], [5], [7]])
    graph = replace(small.graph(4), edge_index=edges, edge_attr=edge_attr)
    out, expert = bare({"mask": "A", "terms": ["edge"]}, graph, engine__mode=mode)
    # u reads v along v -> u, or else along u -> v; a repeated edge counts by its mean.
    column = torch.tensor([[0.0, 2, 0, 0], [2, 0, 7, 0], [0, 5, 0, 0], [0, 0, 0, 0]])
    q, k, v = (m(graph.x).view(4, 2, 8).transpose(0, 1) for m in (expert.score.query, expert.score.key, expert.value))
    bias = (expert.terms["edge"].map.weight[..., None] * column).masked_fill(column + torch.eye(4) == 0, -torch.inf)
    expected = F.scaled_dot_product_attention(q, k, v, bias).transpose(0, 1).flatten(1)
    small.assert_same(out, expected, expert.parameters())


def test_frobenius_kernel_attention():
    out, expert = bare({"mask": "M_g1", "score": {"by": "kernel", "map": "unit", "self": True}})
    q, k, v = (m(GRAPH.x).view(40, 2, 8).transpose(0, 1) for m in (expert.score.query, expert.score.key, expert.value))
    weights = (q / q.norm()) @ (k / k.norm()).mT + 40 * torch.eye(40)
    small.assert_same(out, (weights / weights.sum(2, keepdim=True) @ v).transpose(0, 1).flatten(1), expert.parameters())


def test_a_codebook_finds_separate_groups_and_rests_in_evaluation():
    torch.manual_seed(0)
    centres = torch.tensor([[0.0, 0], [9, 900], [-9, 900]])
    states = centres.repeat_interleave(torch.tensor([20, 30, 10]), 0) + 0.1 * torch.randn(60, 2)
    codebook = Codebook(3, 2, decay=0.5)
    copies = Copies(slots=torch.arange(3), seats=torch.tensor([0, 29, 59]), fullest=slice(3))
    for _ in range(5):
        centroids, members = codebook(states, copies)
    torch.testing.assert_close(centroids, centres, atol=0.1, rtol=0)
    assert members.tolist() == [20, 30, 10]
    assert torch.equal(codebook.eval()(states + 5, copies)[0], centroids)


def test_batch_norm_takes_its_statistics_from_the_real_rows():
    config = {"model": {"layers": 0, "input": ["norm"], "norm": "batch", "experts": {"e": "M_c4"}}}
    model = small.model(config, GRAPH, nodes__cluster={"by": "metis", "count": 4}).train()
    norm, out = small.tower(model).input[0], small.embeddings(model)
    small.assert_same(out, F.batch_norm(GRAPH.x, None, None, norm.weight, norm.bias, True), norm.parameters())


def test_folds_change_nothing(monkeypatch):
    def build():
        return small.model(
            "m3dphormer", GRAPH, model__experts__hub={"mask": "M_g2", "score": {"by": "dot", "clamp": 0.5}}
        )

    plain, folded = build(), build()
    expected = plain()
    monkeypatch.setattr(bundles, "WORTH_A_FOLD", -(10**9))
    torch.testing.assert_close(got := folded(), expected, atol=1e-4, rtol=1e-4)
    gradients = (
        torch.autograd.grad(y.square().sum(), list(m.parameters()), materialize_grads=True)
        for y, m in [(got, folded), (expected, plain)]
    )
    torch.testing.assert_close(*gradients, atol=2e-2, rtol=1e-3)
    plan = next(iter(Explanation(folded).steps.values())).plan
    assert [bundle.fold for bundle in plan.experts["hub"]] == [Fold.KEYS, Fold.READERS]


def test_remade_projections_give_the_same_gradients(monkeypatch):
    model, remade = small.model("m3dphormer", GRAPH), []
    expected = model()
    offer = remake.offer
    monkeypatch.setattr(remake, "LARGE", 1)
    monkeypatch.setattr("unimask.engine.linear.offer", lambda y, recipe: offer(y, lambda: remade.append(1) or recipe()))
    small.assert_same(model(), expected, model.parameters(), tolerance=0)
    assert remade


@pytest.mark.parametrize("name", ["m3dphormer", "gat"])
def test_sparse_features_give_the_same_result(name, monkeypatch):
    graph = replace(GRAPH, x=GRAPH.x * (GRAPH.x > 1.8))
    model = small.model(name, graph)
    got = model()
    assert not torch.is_tensor(model.binding.features.of_sets(model.binding.used_sets))
    monkeypatch.setattr(features, "SPARSE_BELOW", 0)
    model.binding = small.model(name, graph).binding
    small.assert_same(got, model(), model.parameters())


def test_a_second_backward_pass_starts_clean():
    model = small.model("m3dphormer", GRAPH)
    loss, weights = model().square().sum(), list(model.parameters())
    first = torch.autograd.grad(loss, weights, retain_graph=True)
    torch.autograd.grad(loss, small.tower(model).steps[1].mix.gate.gate, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(loss, weights), first, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.heads": 3}, "3 heads do not divide the width 16"),
        ({"model.block": ["mix", "rleu"]}, "Did you mean 'relu'"),
        ({"model.block": ["mix", "mix"]}, "'mix' stands once"),
        ({"model.block": ["relu"]}, "no step mixes it"),
        ({"model.block": ["mix", "linear(2)", "add"], "model.residual": "identity"}, r"write input: \[linear\]"),
        ({"model.steps.one.use": ["lokal"]}, "Did you mean 'local'"),
        ({"model.experts.local.mask": "member(label)"}, "M_g3"),
        ({"model.experts.local.terms": ["edge"]}, "needs edge columns"),
        ({"model.experts.local": {"score": "mean", "terms": ["kind_bias"]}}, "needs a softmax"),
        ({"model.experts.local": {"score": "mean", "values": "keys"}}, "has no key map"),
        ({"model.fuse": "confidence"}, "two towers"),
    ],
)
def test_mistakes(overrides, message):
    with pytest.raises(InputError, match=message):
        small.model("m3dphormer", GRAPH, **overrides)


def test_a_callers_autocast_changes_nothing():
    model = small.model("m3dphormer", GRAPH)
    with torch.autocast("cpu"):
        logits = model()
    assert torch.equal(logits, model())


@pytest.mark.parametrize(("init", "bound", "biased"), [("torch", 16**-0.5, True), ("glorot", (6 / 32) ** 0.5, False)])
def test_init_sets_the_range_of_every_map_of_an_expert(init, bound, biased):
    torch.manual_seed(0)
    expert = Expert("local", ExpertOptions(mask="A", init=init), 16, 16, 0)
    for linear in expert.score.query, expert.score.key, expert.value:
        assert 0.9 * bound < linear.weight.abs().max() <= bound and linear.bias.any() == biased
