from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import unimask
from tests import small
from unimask.data import DataOptions, Graph, split
from unimask.diagnostics import reach, survey, theory
from unimask.engine import bundles
from unimask.engine.bundles import Fold
from unimask.engine.patterns import Blocks
from unimask.nn.explain import Explanation

GRAPH = small.graph()
NODES = {"nodes.cluster.count": 4, "nodes.wide": {"by": "metis", "count": 5, "halo": 1}, "nodes.hop": {"by": "hops"}}
ATOMS = ["A", "E", "I", "M_c1", "M_c3", "M_c4", "M_c4(wide)", "M_g1", "M_g2", "M_g3", "member(label)", "member(hop)"]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("|-@&"), inner),
    max_leaves=3,
)


def densely(found, labels):
    """Each real node's entries, consistency and chance, one node at a time."""
    mask, nodes = found.masks[0].mask, GRAPH.nodes
    rows = mask.to_dense().numpy()[:nodes]
    reads = rows @ np.vstack([found.builder.members(name).toarray() for name in mask.sizes])
    consistency, chance = np.full((2, nodes), np.nan)
    for u in np.flatnonzero(labels >= 0):
        others = labels[reads[u] & (np.arange(nodes) != u)]
        known = others[others >= 0]
        consistency[u] = (known == labels[u]).mean() if len(known) else np.nan
        like = known if len(known) else labels[labels >= 0]
        counts = np.bincount(like, minlength=3) / len(like) * len(others) + reads[u, u] * np.eye(3)[labels[u]]
        chance[u] = theory.chance(counts[None], labels[[u]], found.noise)[0]
    return {"receptive_field": rows.sum(1), "label_consistency": consistency, "chance": chance}


@given(EXPRESSIONS, st.booleans())
def test_figures_equal_a_dense_calculation(expression, all_labels):
    found = unimask.inspect(None, GRAPH, mask=expression, overrides=NODES, all_labels=all_labels)
    labels = np.where(split(GRAPH, DataOptions(), 0).test.numpy() & (not all_labels), -1, GRAPH.y)
    (figures,) = found.to_dict()["masks"]
    for key, expected in densely(found, labels).items():
        np.testing.assert_allclose(found.masks[0].by_node[key], expected, atol=1e-12)
        assert figures[key] == (None if np.isnan(expected).all() else pytest.approx(np.nanmean(expected)))
    assert figures["entries"] == found.masks[0].mask.to_dense().sum() == sum(r["entries"] for r in figures["regions"])


def test_test_labels_change_nothing_unless_asked_for():
    other = replace(GRAPH, y=GRAPH.y.masked_fill(split(GRAPH, DataOptions(), 0).test, 0))
    hidden, shown = (
        [unimask.inspect("m3dphormer", graph, all_labels=asked) for graph in (GRAPH, other)] for asked in (False, True)
    )
    assert hidden[0].to_dict() == hidden[1].to_dict() and hidden[0].nodes.equals(hidden[1].nodes)
    assert shown[0].masks[0].label_consistency != shown[1].masks[0].label_consistency


def test_the_best_mask_differs_between_nodes():
    """Of 20 linked pairs, 15 are of one class, where a neighbour helps, and 5 of two, where it harms."""
    y = torch.arange(40) // 2 % 2
    y[31::2] ^= 1
    x = torch.eye(2)[y] + torch.randn(40, 2, generator=torch.Generator().manual_seed(0))
    graph = Graph("pairs", x, torch.arange(40).view(20, 2).T, y, ("a", "b"))
    alone, paired = unimask.inspect(None, graph, mask=["I", "A"], all_labels=True).masks
    assert (alone.best_share, paired.best_share) == (0.25, 0.75)


def test_symbolic_masks_stay_symbolic(monkeypatch):
    nodes = 200_000
    monkeypatch.setenv("UNIMASK_MAX_ENTRIES", str(2 * nodes))
    monkeypatch.setattr(survey, "THEORY_CELLS", 2000)
    group = np.arange(nodes) % 10
    edges, y = torch.zeros(2, 0, dtype=torch.int64), torch.tensor(group % 2)
    graph = Graph("large", torch.ones(nodes, 1), edges, y, ("a", "b"), columns={"group": group})
    overrides = {"nodes.cluster": {"by": "column", "name": "group"}}
    everyone, own, hub = unimask.inspect(None, graph, mask=["M_g1", "M_c3", "M_g3"], overrides=overrides).masks
    assert (everyone.entries, own.entries, own.receptive_field) == (nodes**2, nodes**2 // 10, nodes / 10)
    assert [m.label_consistency for m in (everyone, own, hub)] == pytest.approx([0.5, 1, 0.5], abs=1e-3)
    assert {m.sampled_nodes for m in (everyone, own, hub)} == {None} and own.best_share > 0.99


def test_overlapping_supernodes_past_the_limit_are_sampled_and_say_so(monkeypatch):
    whole = unimask.inspect(None, GRAPH, mask="M_c4(wide)", overrides=NODES).masks[0]
    monkeypatch.setattr(reach, "MOST_LISTED", 400)
    part = unimask.inspect(None, GRAPH, mask="M_c4(wide)", overrides=NODES).masks[0]
    assert whole.sampled_nodes is None and 0 < part.sampled_nodes < 40
    for key, values in part.by_node.items():
        kept = ~np.isnan(values)
        assert kept.any()
        np.testing.assert_allclose(values[kept], whole.by_node[key][kept])


def test_a_graph_without_labels_still_has_sizes():
    (found,) = unimask.inspect(None, replace(GRAPH, y=torch.full((40,), -1), classes=()), mask="M_g1").masks
    assert (found.receptive_field, found.label_consistency, found.chance, found.best_share) == (40, None, None, None)


@pytest.mark.parametrize("mode", ["auto", "paper"])
@pytest.mark.parametrize("config", ["m3dphormer", "goat", "cobformer", "exphormer", "graph_vit", "sgformer"])
def test_the_regions_are_those_that_the_model_runs(config, mode, monkeypatch):
    monkeypatch.setattr(bundles, "WORTH_A_FOLD", 0)
    monkeypatch.setattr(
        "unimask.nn.expert.Expert.forward", lambda e, _, plan, __: torch.zeros(plan.readers.rows.count, e.width)
    )
    graph, overrides = small.graph(200), small.SHAPE | {"engine.mode": mode}
    found = unimask.inspect(config, graph, overrides=overrides)
    model = unimask.build_model(config, graph, overrides=overrides | {"data.split": "random"})
    steps = Explanation(model).steps
    plans = {name: own for mixed in steps.values() for name, own in mixed.plan.experts.items()}
    for mask in found.masks:
        ran = [
            "folded" if plan.fold is not Fold.NONE else "dense" if isinstance(part.pattern, Blocks) else "sparse"
            for plan in plans[mask.name]
            for part in plan.parts
        ]
        said = [region.mode for region in mask.regions]
        assert set(said) == set(ran) and said.count("dense") == ran.count("dense")


def test_memory_follows_the_mode():
    listed, blocks = (
        unimask.inspect(None, GRAPH, mask="M_g1", overrides={"engine.mode": mode, "model.width": 16}).masks[0].memory
        for mode in ("sparse", "dense")
    )
    assert listed["pattern"] - blocks["pattern"] == 17 * 40 * 40
    assert listed["states"] == blocks["states"] == 8 * torch.empty(40, 16).nbytes


def test_a_config_has_an_estimate_for_training_and_leaves_the_generator_alone():
    state = torch.get_rng_state()
    narrow, wide = (unimask.inspect("gcn", GRAPH, overrides={"model.width": n}).training_memory for n in (16, 512))
    assert 0 < narrow < wide and torch.equal(state, torch.get_rng_state())
