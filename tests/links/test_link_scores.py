"""Ranks, heuristics and the decoder, against plain versions."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import unimask
from tests import small
from tests.links.graphs import communities, run
from unimask.data.links.graph import HeldOut
from unimask.errors import InputError
from unimask.tasks import Metric


@given(edges=st.integers(1, 6), negatives=st.integers(1, 6), is_shared=st.booleans(), seed=st.integers(0, 99))
def test_a_rank_counts_the_higher_negatives_and_half_the_ties(edges, negatives, is_shared, seed):
    random = np.random.default_rng(seed)
    shape = (negatives, 2) if is_shared else (edges, negatives, 2)
    held_out = HeldOut(random.integers(4, size=(edges, 2)), random.integers(4, size=shape))
    pairs, labels = held_out.rows()
    own = held_out.edges[:, :1]  # a pair's first number is its score
    others = held_out.negatives[..., 0]
    ranks = 1 + (others > own).sum(1) + (others == own).sum(1) / 2
    scores = torch.tensor(pairs[:, :1])
    assert Metric.pick("mrr").score(scores, labels) == pytest.approx((1 / ranks).mean())
    assert Metric.pick("hits@2").score(scores, labels) == pytest.approx((ranks <= 2).mean())


def test_the_heuristics_on_a_case_worked_by_hand(tmp_path):
    # The test edge 0-1 shares the node 2, of degree 2. The negative 3-4 shares 5, of degree 3, and 0-6 shares none.
    held_out = {"val_edges": [[6, 7]], "test_edges": [[0, 1]], "test_negatives": [[3, 4], [0, 6]]}
    np.savez(tmp_path / "graph.npz", edges=[[0, 2], [2, 1], [3, 5], [4, 5], [5, 6]], **held_out)
    result = run(tmp_path / "graph.npz", settings={"data.task": None, "train.epochs": 1})
    assert (result.task, result.metric) == ("link", "mrr")
    assert result.runs[0].baselines == {"common_neighbours": pytest.approx(1 / 1.5), "adamic_adar": 1}


def plain_expert(expert, link, h, shared, degrees):
    """With `shared` as a dense [pairs, nodes] matrix."""
    score = expert.options.score
    if score == "count":
        degrees = degrees.clamp(min=2)
        return expert.counts((shared @ torch.stack([degrees**0, 1 / degrees.log(), 1 / degrees], 1)).log1p())
    has_any = shared.sum(1, keepdim=True) > 0
    if score == "dot":
        q, k, v = (x.unflatten(1, (2, 8)) for x in (expert.query(link), expert.keys(h), expert.values(h)))
        logits = torch.einsum("phd,nhd->phn", q, k) / math.sqrt(8) - 1e9 * (1 - shared[:, None])
        return torch.einsum("phn,nhd->phd", logits.softmax(2), v).flatten(1) * has_any
    if score == "max":
        return (h - 1e9 * (1 - shared[:, :, None])).amax(1) * has_any
    return shared @ h / (shared.sum(1, keepdim=True).clamp(min=1) if score == "mean" else 1)


@pytest.mark.parametrize("score", ["sum", "mean", "max", "dot", "count"])
def test_the_decoder_equals_its_formula(score):
    edge_index = torch.tensor(communities(40, 100).T)
    x = torch.randn(40, 16, generator=torch.Generator().manual_seed(0))
    link = {"ends": [], "experts": {"near": {"mask": "A - I", "target_mask": "A^2", "score": score, "then": ["elu"]}}}
    settings = small.SHAPE | {"data.task": "link", "model.link": link, "model.block": ["mix"]}
    model = unimask.build_model("gcn", Data(x=x, edge_index=edge_index), overrides=settings, seed=0).eval()
    sources, targets = pairs = torch.randint(20, (2, 200), generator=torch.Generator().manual_seed(0))

    neighbours = torch.zeros(40, 40).index_put_((*edge_index,), torch.tensor(1.0))
    neighbours = neighbours + neighbours.T
    within_two = (neighbours + torch.eye(40)).matrix_power(2) > 0
    h = model.encoder.plain_outputs().fused
    ends = h[sources] * h[targets]
    shared = neighbours[sources] * within_two[targets]
    read = plain_expert(model.decoder.experts["near"], ends, h, shared, neighbours.sum(1))
    small.assert_same(model(pairs), model.decoder.score(ends + F.elu(read))[:, 0], model.parameters())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.link.experts.common.mask": "member(graph)"}, "among real nodes"),
        ({"model.link.experts.common.then": ["linear(2)"]}, "End both with the same"),
        ({"data.metric": "accuracy"}, "does not score"),
        ({"data.metric": "hits@0"}, "no metric is called"),
        ({"train.batch_links": 10_000}, "would hide all"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        run(Data(edge_index=torch.tensor(communities().T)), settings=settings)
