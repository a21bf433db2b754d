import numpy as np
import pytest
import torch

from tests import small
from unimask.engine import bundles
from unimask.engine.bundles import Fold
from unimask.engine.linear import dense
from unimask.errors import InputError
from unimask.nn import explain
from unimask.nn.explain import Explanation, expert_weights

KINDS = {"own": "I", "near": "A", "part": "M_c3 | M_c4"}
EXPERTS = {
    "dot": {"mask": "M_c3 - A | E | M_c4"},
    "clamped": {"mask": "M_g1 - A", "score": {"by": "dot", "clamp": 0.1}},
    "additive": {"mask": "A - I", "score": "additive", "values": "keys"},
    "kernel": {"mask": "M_g1", "score": "kernel"},
    "kernel_self": {"mask": "M_g1", "score": {"by": "kernel", "map": "unit", "self": True}},
    "kernel_self_apart": {"mask": "A - I", "score": {"by": "kernel", "map": "cosine", "self": True}},
    "mean": {"mask": "M_c3", "score": "mean", "values": "input"},
    "degree": {"mask": "A | member(cluster)", "score": "degree"},
    "signed": {"mask": "E", "score": "signed"},
    "kinds": {"mask": KINDS, "terms": ["kind_bias", "kind_scale", "kind_balance"]},
    "sized": {"mask": "all(real, centroid) | member(cluster)", "terms": ["key_size"]},
    "edges": {"mask": "A", "terms": ["edge"]},
    "weighted": {"mask": "A^2", "weight": "A^2"},
    "pair": {"mask": "A", "score": "pair", "pair": [{"plus": ["linear"]}, "leaky_relu"]},
    "paths": {"mask": "M_g1", "terms": ["distance", "walks", "path", "edge_key"]},
}


def model(experts, mode="auto"):
    nodes = {"cluster": {"by": "metis", "count": 4}, "centroid": {"by": "kmeans", "count": 3}}
    config = {"nodes": nodes, "model": {"layers": 1, "experts": experts}, "engine": {"mode": mode}}
    return small.model(config, small.graph(edge_features=2))


@torch.no_grad()
def assert_weights_give_the_output(mixed, name):
    expert, rows = mixed.mixture.experts[name], mixed.plan.active.count
    expected = torch.zeros(rows, expert.width)
    for plan in mixed.plan.experts[name]:
        expected[plan.readers.rows.index] = expert(mixed.seen, plan, mixed.run)

    row, column, weight = expert_weights(mixed, name, np.arange(rows))
    linear = expert.score.key if expert.options.values == "keys" else expert.value
    states, bias = dense(mixed.seen.states.states), 0 if linear is None else linear.bias
    values = (states if linear is None else states @ linear.weight.T).unflatten(1, (expert.shape.heads, -1))
    got = torch.zeros_like(values).index_add_(0, row, weight[..., None] * values[column]).flatten(1)
    # Under a softmax the bias is part of each value. Otherwise it is added once, to the rows that read.
    share = torch.zeros(rows, weight.shape[1]).index_add_(0, row, weight)
    share = share if expert.softmax else (torch.bincount(row, minlength=rows) > 0)[:, None].expand_as(share)
    got += share.repeat_interleave(values.shape[2], 1) * bias
    torch.testing.assert_close(got, expected, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("name", EXPERTS)
def test_weights_times_values_are_the_experts_output(name):
    (mixed,) = Explanation(model({name: EXPERTS[name]}, "sparse")).steps.values()
    assert_weights_give_the_output(mixed, name)


@pytest.mark.parametrize("name", EXPERTS)
def test_dense_patterns_give_the_same_weights(name, monkeypatch):
    monkeypatch.setattr("unimask.nn.expert.Expert.forward", no_attention)  # one layer's weights need no kernel
    sparse, blocks = (Explanation(model({name: EXPERTS[name]}, m)).attention(range(40)) for m in ("sparse", "dense"))
    assert sparse.drop(columns="weight").equals(blocks.drop(columns="weight"))
    np.testing.assert_allclose(sparse["weight"], blocks["weight"], atol=1e-5, rtol=1e-4)


def no_attention(expert, seen, plan, run):
    return torch.zeros(plan.readers.rows.count, expert.width)


def test_folded_projections(monkeypatch):
    monkeypatch.setattr(bundles, "WORTH_A_FOLD", -(10**9))
    (mixed,) = Explanation(model({"global": "M_g3"})).steps.values()
    assert {plan.fold for plan in mixed.plan.experts["global"]} == {Fold.KEYS, Fold.READERS}
    assert_weights_give_the_output(mixed, "global")


def test_the_table_holds_the_rows_of_the_mask_and_the_gates_sum_to_one():
    built = model({"near": "A - I", "part": "M_c4"})
    explanation = Explanation(built)
    table = explanation.attention([39, 7])
    for name, expression in {"near": "A - I", "part": "M_c4"}.items():
        own = table[(table["expert"] == name) & (table["head"] == 0)]
        expected = [
            pair for pair in built.structure.mask(expression).to_dense().nonzero().tolist() if pair[0] in (7, 39)
        ]
        assert np.stack([own["node"], own["read"] + 40 * (own["set"] == "cluster")], 1).tolist() == expected
    np.testing.assert_allclose(table.groupby(["expert", "node", "head"])["weight"].sum(), 1, atol=1e-5)
    gates = explanation.gates()
    assert list(gates) == [("layer 1", "near"), ("layer 1", "part")] and gates["layer 1", "near"][39] == 0
    np.testing.assert_allclose(sum(gates.values()), 1, atol=1e-6)


def test_steps_are_named_in_the_order_in_which_they_run(monkeypatch):
    monkeypatch.setattr("unimask.nn.expert.Expert.forward", no_attention)
    steps = Explanation(small.model("graph_vit", small.graph(), model__layers=1)).steps
    assert list(steps) == ["before, encode 1", "before, encode 2", "before, pool", "layer 1, attend", "after, read"]
    steps = Explanation(small.model("cobformer", small.graph())).steps
    assert list(steps)[:3] == ["gnn, layer 1", "gnn, layer 2", "transformer, layer 1, within"]


def test_refusals(monkeypatch):
    explanation = Explanation(model({"near": "A"}))
    for nodes in [40], [-1], [0.5], [True]:
        with pytest.raises(InputError, match="from 0 to 39"):
            explanation.attention(nodes)
    monkeypatch.setattr(explain, "MAX_WEIGHTS", 50)
    with pytest.raises(InputError, match="fewer nodes"):
        explanation.attention(range(40))


def test_a_model_in_training_is_explained_without_dropout_and_stays_in_training():
    built = small.model("m3dphormer", small.graph(), nodes__cluster__count=4, model__dropout=0.5)
    expected = Explanation(built).attention([0, 1])
    assert Explanation(built.train()).attention([0, 1]).equals(expected)
    assert all(module.training for module in built.modules())
