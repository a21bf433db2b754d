import gc
import tracemalloc
import weakref
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.masks.graphs import mask_on
from unimask.errors import InputError
from unimask.masks import (
    Algebra,
    Column,
    Hops,
    KMeans,
    Learned,
    MaskFunction,
    Metis,
    NodeSet,
    TooLarge,
    partitions,
    pieces,
    sparse,
    sparsifiers,
)

FOUR_PARTS = {"cluster": {"by": "metis", "count": 4}}


def dense(expression, graph, **options):
    return mask_on(expression, graph, **options).to_dense().numpy()


def star(make_graph, nodes):
    return make_graph(nodes, [np.zeros(nodes - 1), np.arange(1, nodes)])


def test_self_loops_repeats_direction_and_an_isolated_last_node(make_graph):
    graph = make_graph(4, [[0, 0, 1, 2], [1, 1, 1, 1]])
    assert np.argwhere(dense("E", graph)).tolist() == [[1, 0], [1, 1], [1, 2]]
    assert np.argwhere(dense("A - I", graph)).tolist() == [[0, 1], [1, 0], [1, 2], [2, 1]]
    assert dense("A", graph).diagonal().tolist() == [True] * 4


def test_two_layers_of_m_c4_reach_what_one_of_m_c3_reaches(make_graph):
    graph = make_graph(40)
    for halo in 0, 1:
        nodes = {"cluster": {"by": "metis", "count": 4, "halo": halo}}
        once, twice = dense("M_c3", graph, nodes=nodes), dense("M_c4 @ M_c4", graph, nodes=nodes)
        assert np.array_equal(twice[:40, :40], once[:40, :40]) and 40 < once.sum() < 1600


def test_operators_on_masks(make_graph):
    graph = make_graph(20)
    e, c = mask_on("E", graph), mask_on("M_c4", graph)
    for mask in e | c, e & c, c - e, e @ c, (e @ c).T:
        assert np.array_equal(mask.to_dense(), dense(mask.expression, graph)) and mask.shape == (40, 40)
    with pytest.raises(InputError, match="differ in size"):
        c | mask_on("M_c4", graph, nodes=FOUR_PARTS)
    for rows in [2, 1], [1, 1], [20], [-1]:
        with pytest.raises(InputError, match="rising order"):
            e.take({"real": np.array(rows)})


@pytest.fixture(scope="module")
def million(make_graph):
    nodes = 1_000_000
    edges = [np.arange(0, nodes - 1, 2), np.arange(1, nodes, 2)]
    return make_graph(nodes, edges, features=1, part=np.arange(nodes) % 100)


@pytest.mark.parametrize(
    ("expression", "per_row"),
    [
        ("M_g1", 1_000_000),
        ("M_c3", 10_000),
        ("M_g1 - A", 999_998),
        ("M_c3 | A", 10_001),
        ("(M_c3 - I)^2 & M_g1", 10_000),
        ("M_c4 @ M_c4", 10_000),
        ("all(real, hub) @ all(hub, real) @ A", 1_000_000),
        ("sample(M_c3 - I, 1)", 1),
    ],
)
def test_a_million_nodes_take_linear_memory(make_graph, million, expression, per_row):
    mask_on("sample(A, 1)", make_graph(3))  # load the kernel
    tracemalloc.start()
    mask = mask_on(expression, replace(million), nodes={"cluster": {"by": "column", "name": "part"}})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (mask.tiles["real", "real"].row_counts() == per_row).all()
    assert peak < 300 * million.nodes


def test_a_symbolic_mask_refuses_to_be_listed(million):
    mask = mask_on("M_g1", million)
    for listing in mask.to_csr, mask.to_dense, mask.tiles["real", "real"].to_csr:
        with pytest.raises(InputError, match="1,000,000,000,000"):
            listing()


@pytest.mark.parametrize("expression", ["A^2", "A^3", "A @ A - I"])
def test_a_mask_too_large_is_refused_before_it_is_built(make_graph, expression):
    graph = star(make_graph, 30_000)
    tracemalloc.start()
    with pytest.raises(TooLarge, match=r"estimated 900,000,000 entries.*sample"):
        mask_on(expression, graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6


@pytest.mark.parametrize("expression", ["A^2", "A^4"])
def test_the_estimate_is_close_where_the_count_of_paths_is_not(make_graph, monkeypatch, expression):
    sources = np.repeat(np.arange(3000), 10)
    graph = make_graph(3000, [sources, (sources + np.random.default_rng(0).integers(30, size=30_000)) % 3000])
    entries = mask_on(expression, replace(graph)).nnz
    monkeypatch.setenv("UNIMASK_MAX_ENTRIES", str(int(1.1 * entries)))
    assert mask_on(expression, replace(graph)).nnz == entries
    monkeypatch.setenv("UNIMASK_MAX_ENTRIES", "200000")
    with pytest.raises(TooLarge) as caught:
        mask_on(expression, graph)
    assert caught.value.entries == pytest.approx(entries, rel=0.1)


def test_a_sample_builds_a_few_rows_at_a_time(make_graph, monkeypatch):
    whole = dense("sample(A^3, 20)", star(make_graph, 1000))
    monkeypatch.setenv("UNIMASK_MAX_ENTRIES", "200000")
    graph = star(make_graph, 1000)
    with pytest.raises(TooLarge):
        mask_on("A^3", graph)
    for threads in 1, 2:
        monkeypatch.setattr(pieces.torch, "get_num_threads", lambda threads=threads: threads)
        assert np.array_equal(dense("sample(A^3, 20)", graph), whole)
    assert (whole.sum(1) == 20).all()
    assert mask_on("sample((A @ A^2).T - A, 20)", graph).nnz == 999 * 20


def test_a_sample_is_uniform_over_all_tiles_of_a_row(make_graph):
    graph = make_graph(3000, 0, few=np.where(np.arange(3000) < 7, 0, np.nan))
    nodes = {"few": {"by": "column", "name": "few"}, "hub": {"by": "learned", "count": 3}}
    mask = mask_on("sample(all(real, few) @ member(few).T | all(real, hub), 4)", graph, nodes=nodes)
    counts = np.concatenate([mask.tiles["real", "real"].col_counts()[:7], mask.tiles["real", "hub"].col_counts()])
    assert counts.sum() == 12_000 and np.abs(counts - 1200).max() < 4 * np.sqrt(3000 * 0.4 * 0.6)
    assert all(tile.listed.indices.dtype == np.int32 for tile in mask.tiles.values())


def test_seed_and_draw(make_graph):
    graph = make_graph(50)
    builder = graph.builder(Algebra(), seed=1)
    for expression in "sample(M_g1, 3)", "expander(4)":
        assert np.array_equal(builder.mask(expression).to_dense(), dense(expression, graph, seed=1))
        assert not np.array_equal(builder.mask(expression).to_dense(), dense(expression, graph, seed=2))
    assert builder.mask("expander(4) | A", draw=5) is builder.mask("expander(4) | A")
    first = builder.mask("sample(A, 2) | I", draw=1)
    entries, first, kept = (
        first.to_dense(),
        weakref.ref(first),
        len(graph.topology.cache) + len(graph.attributed.cache) + len(builder._cache),
    )
    assert not torch.equal(builder.mask("sample(A, 2) | I", draw=2).to_dense(), entries)
    gc.collect()
    assert first() is None and len(graph.topology.cache) + len(graph.attributed.cache) + len(builder._cache) == kept
    assert torch.equal(builder.mask("sample(A, 2) | I", draw=1).to_dense(), entries)


@pytest.mark.parametrize(
    ("expression", "checksum"), [("expander(6)", 4234605923), ("sample(A^3 | M_g2, 3)", 442420518)]
)
def test_draws_never_change_since_saved_runs_rely_on_them(make_graph, expression, checksum):
    nodes = np.arange(50)
    assert zlib.crc32(dense(expression, make_graph(50, [nodes, nodes**2 % 47]), seed=7).tobytes()) == checksum


def test_the_deepest_expression_builds(make_graph):
    assert mask_on("sample(" * 63 + "A" + ", 1)" * 63, make_graph(5)).nnz == 5


def test_expander_is_symmetric_cycles(make_graph):
    graph = make_graph(30)
    cycle, several = dense("expander(2)", graph), dense("expander(6)", graph)
    assert (cycle.sum(1) == 2).all() and dense("(expander(2) | I)^15", graph).all()
    assert np.array_equal(several, several.T) and not several.diagonal().any() and several.sum(1).max() == 6
    assert [mask_on("expander(4)", make_graph(nodes)).nnz for nodes in (1, 2)] == [0, 2]


@pytest.mark.parametrize(("nodes", "k"), [(1, 3), (4, 9), (230, 5)])
def test_knn_equals_dense_cosines(make_graph, monkeypatch, nodes, k):
    monkeypatch.setattr(sparsifiers, "_BLOCK", 100)
    graph = make_graph(nodes)
    graph.x[0] = 0  # as near to every node as to any other
    graph.x[1:2] *= 1e30
    unit = torch.nn.functional.normalize(graph.x.double()).numpy()
    cosines = unit @ unit.T - 9 * np.eye(nodes)
    expected = np.zeros((nodes, nodes), bool)
    np.put_along_axis(expected, np.argsort(-cosines, kind="stable")[:, : min(k, nodes - 1)], True, axis=1)
    assert np.array_equal(dense(f"knn({k})", graph), expected)


def test_path_counts(make_graph):
    builder = make_graph(20).builder(Algebra({"cluster": Metis(count=4, halo=1)}))
    a, e = (builder.mask(name).to_dense()[:20, :20].numpy().astype(int) for name in "AE")
    drawn = builder.mask("sample(A^2, 2)").to_dense()[:20, :20].numpy()
    for expression, expected in {
        "A | I": a,
        "(A @ E).T": (a @ e).T,
        "A^3 - A": a @ a @ a * (1 - a),
        "E & A^2": a @ a * e,
        "A^2 | E^2 | M_g1": np.maximum(a @ a, 1),
        "sample(A^2, 2)": a @ a * drawn,
    }.items():
        assert np.array_equal(builder.counts(expression)["real", "real"].toarray(), expected)
    members = builder.members("cluster").toarray().astype(int)
    overlap = builder.counts("member(cluster).T @ member(cluster)")["cluster", "cluster"]
    assert np.array_equal(overlap.toarray(), members @ members.T)
    with pytest.raises(InputError, match="float32"):
        builder.counts("M_g1^64")


def test_only_training_labels_are_seen_and_none_is_cached_on_the_graph(make_graph):
    graph, train = make_graph(30), torch.arange(30) < 15
    changed = replace(graph, y=graph.y.where(train, (graph.y + 1) % 3))
    for expression in "M_g3", "M_c3(label) | A", "sample(M_g3, 2)":
        dense(expression, graph, train=~train)  # the split before
        assert np.array_equal(dense(expression, graph, train=train), dense(expression, changed, train=train))
    assert dense("M_g3", graph, train=train)[30:].sum(0).tolist() == [1] * 15 + [0] * 18
    assert not dense("M_g3", graph)[30:].any()
    builder = graph.builder(Algebra(), train)
    assert (builder.labelled_graph.y[15:] == -1).all() and (builder.graph.y == -1).all()


def test_label_free_masks_are_built_once_per_graph(make_graph):
    graph = make_graph(30)
    first = mask_on("m | M_c4", graph, nodes=FOUR_PARTS, masks={"m": "A^2"}, seed=1)
    assert first is mask_on("m | M_c4", graph, torch.ones(30, dtype=torch.bool), FOUR_PARTS, {"m": "A^2"}, seed=2)
    assert first.nnz > mask_on("m | M_c4", graph, nodes=FOUR_PARTS, masks={"m": "I"}).nnz
    assert mask_on("m | M_c4", graph, masks={"m": "A^2"}).shape == (60, 60)


def test_sizes_cost_nothing_for_a_set_that_no_mask_uses(make_graph, monkeypatch):
    monkeypatch.setattr(partitions, "_cut", None)
    algebra = Algebra({"parts": Metis(count=4), "hop": Hops(count=2), "centroid": KMeans(count=99)})
    sizes = make_graph(10).builder(algebra).mask("M_g2 | M_g3").sizes
    assert list(sizes.items()) == [("real", 10), ("parts", 4), ("hop", 20), ("centroid", 10), ("label", 3), ("hub", 1)]


def test_features(make_graph):
    graph = make_graph(12)
    builder = graph.builder(Algebra({"hop": Hops(count=2), "hub": Learned(count=2)}), graph.y < 2)
    means = [graph.x[graph.y == 0].mean(0), graph.x[graph.y == 1].mean(0), torch.zeros(5)]
    torch.testing.assert_close(builder.features("label", graph.x), torch.stack(means))
    torch.testing.assert_close(builder.features("hub", graph.x), torch.zeros(2, 5))
    a = mask_on("A", graph).to_dense().float()
    a = a / torch.outer(a.sum(1), a.sum(1)).sqrt()
    hops = torch.stack([a @ graph.x, a @ a @ graph.x], dim=1)
    torch.testing.assert_close(builder.features("hop", graph.x), hops.flatten(0, 1))


@pytest.mark.parametrize(
    "values", [np.array(["b", "", "a", "b"]), np.array(["b", None, "a", "b"], object), np.array([2, np.nan, -1, 2])]
)
def test_a_missing_value_joins_no_supernode(make_graph, values):
    builder = make_graph(4, town=values).builder(Algebra({"town": Column(name="town")}))
    assert builder.members("town").toarray().tolist() == [[0, 0, 1, 0], [1, 0, 0, 1]]


def test_a_set_without_supernodes(make_graph):
    graph, nodes = make_graph(4, town=np.full(4, np.nan)), {"cluster": {"by": "column", "name": "town"}}
    assert np.array_equal(dense("sample((M_c4 | M_c1 | M_c2)^2, 2)", graph, nodes=nodes), np.eye(4))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ({"cluster": {"by": "column", "name": "twon"}}, "Did you mean 'town'"),
        ({"cluster": {"by": "metis", "cuont": 2}}, "nodes.cluster.cuont.*Did you mean 'count'"),
        ({"cluster": {"by": "metis", "count": 0}}, "nodes.cluster.count"),
        ({"cluster": "metsi"}, "Did you mean 'metis'"),
        ({"real": "metis"}, "built in"),
    ],
)
def test_bad_node_sets(make_graph, nodes, words):
    with pytest.raises(InputError, match=words):
        mask_on("M_c4", make_graph(4, town=np.arange(4)), nodes=nodes)


def test_plug_ins(make_graph, monkeypatch):
    monkeypatch.setattr(NodeSet, "choices", dict(NodeSet.choices))
    monkeypatch.setattr(MaskFunction, "choices", dict(MaskFunction.choices))

    class Parity(NodeSet, by="parity"):
        def members(self, graph):
            assert (graph.y == -1).all()
            return np.arange(graph.nodes) % 2

    class Band(MaskFunction, by="band"):
        reach: int = 1

        def build(self, scope):
            assert (scope.graph.y == -1).all()
            return np.eye(scope.graph.nodes, k=self.reach)

    class Undeclared(MaskFunction, by="undeclared"):
        def build(self, scope):
            return sparse.transpose(scope.members("label")) @ scope.members("label")

    graph, train = make_graph(4), torch.ones(4, dtype=torch.bool)
    mask = dense("(band | band(2)) & M_c3(side)", graph, train=train, nodes={"side": "parity"})
    assert np.argwhere(mask).tolist() == [[0, 2], [1, 3]]
    with pytest.raises(InputError, match="Make that set an argument"):
        mask_on("undeclared", graph, train)
