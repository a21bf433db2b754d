"""Masks against plain dense Boolean algebra."""

import os
from functools import reduce

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from unimask.masks import Algebra, Column, Groups, Hops, Label, Learned, Tile, boolean, pieces, sparse
from unimask.masks.product import product

EXAMPLES = int(os.environ.get("EXAMPLES", 100))
NODES = {
    "cluster": Column(name="fine"),
    "coarse": Column(name="coarse"),
    "label": Label(),
    "hub": Learned(count=2),
    "hop": Hops(count=2),
}
SETS = ["real", *NODES]
ATOMS = ["A", "E", "I", "M_l1", "M_l2", "M_c1", "M_c2", "M_c3", "M_c4", "M_g1", "M_g2", "M_g3", "M_c3(coarse)"]
leaves = st.one_of(
    st.sampled_from([*ATOMS, "M_c3(label)", "M_c4(coarse)", "M_c4(hop)"]),
    st.sampled_from(["A", "E", "I", "M_g1", "M_c3", "M_c3(coarse)", "M_c3(label)"]),
    st.builds("all({}, {})".format, st.sampled_from(SETS), st.sampled_from(SETS)),
    st.builds("member({})".format, st.sampled_from(SETS[1:])),
    st.builds("I({})".format, st.sampled_from(SETS)),
)
trees = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.tuples(st.sampled_from("|&-@"), inner, inner),
        st.tuples(st.sampled_from("-@"), inner, inner),
        st.tuples(st.just(".T"), inner),
        st.tuples(st.sampled_from(["^1", "^2", "^3"]), inner),
    ),
    max_leaves=7,
)


def spell(tree):
    if isinstance(tree, str):
        return tree
    return f"({spell(tree[1])} {tree[0]} {spell(tree[2]) if tree[2:] else ''})"


class World:
    """A small graph, and an evaluator that shares nothing with the algebra."""

    def __init__(self, make_graph, nodes, seed):
        random = np.random.default_rng(seed)
        fine = random.permutation(nodes) % 4
        self.graph = graph = make_graph(nodes, nodes, seed, fine=fine, coarse=fine // 2)
        self.train = torch.from_numpy(random.random(nodes) < 0.7)
        self.builder = graph.builder(Algebra(NODES), self.train, seed)
        self.members = {
            "real": np.eye(nodes, dtype=bool),
            "cluster": np.arange(4)[:, None] == fine,
            "coarse": np.arange(2)[:, None] == fine // 2,
            "label": (np.arange(3)[:, None] == graph.y.numpy()) & self.train.numpy(),
            "hub": np.zeros((2, nodes), bool),
            "hop": np.eye(nodes, dtype=bool).repeat(2, axis=0),
        }
        self.kind = np.repeat(SETS, [len(self.members[name]) for name in SETS])

    def all(self, readers, read):
        return (self.kind == readers)[:, None] & (self.kind == read)

    def eye(self, name):
        return np.diag(self.kind == name)

    def member(self, name):
        dense = self.all("real", name)
        dense[dense.copy()] = self.members[name].T.ravel()
        return dense

    def leaf(self, text):
        name, *sets = text.replace("(", " ").replace(")", "").replace(",", "").split()
        edges = np.zeros_like(self.eye("real"))
        edges[self.graph.edge_index[1].numpy(), self.graph.edge_index[0].numpy()] = True
        near = edges | edges.T | self.eye("real")
        return {
            "A": lambda: near,
            "E": lambda: edges,
            "I": lambda s="real": self.eye(s),
            "all": self.all,
            "member": self.member,
            "M_l1": lambda: near @ near,
            "M_l2": lambda: near,
            "M_c1": lambda: self.all("cluster", "cluster"),
            "M_c2": lambda: self.all("cluster", "real"),
            "M_c3": lambda s="cluster": self.member(s) @ self.member(s).T,
            "M_c4": lambda s="cluster": self.eye("real") | self.member(s) | self.member(s).T,
            "M_g1": lambda: self.all("real", "real"),
            "M_g2": lambda: self.all("real", "hub") | self.all("hub", "real"),
            "M_g3": lambda: self.all("real", "label") | self.member("label").T,
        }[name](*sets)

    def dense(self, tree):
        if isinstance(tree, str):
            return self.leaf(tree)
        x, y = self.dense(tree[1]), self.dense(tree[2]) if tree[2:] else None
        if y is None:
            return x.T if tree[0] == ".T" else reduce(np.matmul, [x] * int(tree[0][1:]))
        return {"|": x | y, "&": x & y, "-": x & ~y, "@": x @ y}[tree[0]]


def check_tile(tile, expected):
    """The tile has these entries, and keeps every promise about its form."""
    blocks = np.zeros(tile.shape, bool)
    if tile.groups:
        row, col = tile.groups.row, tile.groups.col
        assert row.dtype == col.dtype == np.int32
        assert set(row) - {-1} == set(col) - {-1} == set(range(tile.groups.count))
        blocks = (row[:, None] == col) & (col >= 0)
    for part in tile.listed, tile.holes, tile.to_csr():
        assert part.dtype == bool and part.shape == tile.shape and part.data.all()
        assert part.indices.dtype == part.indptr.dtype == np.int32
        assert csr_array((part.data, part.indices, part.indptr), part.shape).has_canonical_format
    holes, listed = tile.holes.toarray(), tile.listed.toarray()
    assert not (holes & ~blocks).any() and not (listed & blocks).any()
    assert np.array_equal(blocks & ~holes | listed, expected)
    assert np.array_equal(tile.to_csr().toarray(), expected)
    assert tile.nnz == expected.sum()
    assert tile.row_counts().dtype == tile.col_counts().dtype == np.int64
    assert np.array_equal(tile.row_counts(), expected.sum(1)) and np.array_equal(tile.col_counts(), expected.sum(0))


@settings(max_examples=EXAMPLES)
@given(trees, st.integers(4, 12), st.integers(0, 99))
def test_random_expressions_equal_dense_algebra(make_graph, tree, nodes, seed):
    world = World(make_graph, nodes, seed)
    mask, expected = world.builder.mask(spell(tree)), world.dense(tree)
    assert np.array_equal(mask.to_dense(), expected)
    assert np.array_equal(mask.to_csr().toarray(), expected)
    assert mask.nnz == expected.sum()
    assert mask.tiles.keys() == world.builder.algebra.pairs(spell(tree))
    for (reader, read), tile in mask.tiles.items():
        check_tile(tile, expected[world.kind == reader][:, world.kind == read])
    assert np.array_equal(world.builder.mask(mask.expression).to_dense(), expected)

    chosen = (np.random.default_rng(seed).random(len(expected)) < 0.6) | (world.kind == "label")
    cut = mask.take({name: np.flatnonzero(chosen[world.kind == name]) for name in SETS if name != "label"})
    assert np.array_equal(cut.to_dense(), expected[chosen][:, chosen])

    for (reader, read), counts in world.builder.counts(spell(tree)).items():
        assert counts.dtype == np.float32 and counts.has_canonical_format and (counts.data >= 1).all()
        assert np.array_equal(counts.toarray() > 0, expected[world.kind == reader][:, world.kind == read])


@settings(max_examples=EXAMPLES // 2)
@given(trees, st.integers(1, 5), st.integers(0, 99))
def test_samples_of_random_expressions_fill_each_row_whatever_the_piece_size(make_graph, tree, k, seed):
    expression, world = f"sample({spell(tree)}, {k})", World(make_graph, 9, seed)
    drawn, whole = world.builder.mask(expression).to_dense().numpy(), world.dense(tree)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "PIECE", 1)
        in_pieces = World(make_graph, 9, seed).builder.mask(expression).to_dense().numpy()
    assert np.array_equal(drawn, in_pieces) and not (drawn & ~whole).any()
    assert np.array_equal(drawn.sum(1), np.minimum(whole.sum(1), k))


@settings(max_examples=EXAMPLES // 2)
@given(trees, st.integers(0, 99))
def test_the_leak_check_knows_every_tile_that_changes_with_the_labels(make_graph, tree, seed):
    world, expression = World(make_graph, 9, seed), f"sample({spell(tree)}, 4)" if seed % 2 else spell(tree)
    before = world.builder.mask(expression).to_dense().numpy()
    world.graph.y.copy_(torch.from_numpy(np.random.default_rng(seed + 1).integers(3, size=9)))
    changed = before != world.graph.builder(Algebra(NODES), world.train, seed).mask(expression).to_dense().numpy()
    rows, cols = changed.nonzero()
    assert set(zip(world.kind[rows], world.kind[cols], strict=True)) <= Algebra(NODES).term(expression).labelled


def random_tile(random, shape):
    count = random.integers(1, 4)
    groups = Groups.of(*(random.integers(-random.integers(2), count, size) for size in shape), count)
    holes, extra = (random.random(shape) < random.choice([0, 0.15, 0.6]) for _ in range(2))
    groups = groups if random.random() < 0.85 else None
    blocks = (groups.row[:, None] == groups.col) & (groups.col >= 0) if groups else False
    return Tile.assemble(groups, sparse.pattern(holes), sparse.pattern(extra)), blocks & ~holes | extra


def test_operators_on_any_tiles_equal_dense_algebra():
    random = np.random.default_rng(0)
    for _ in range(2 * EXAMPLES):
        rows, middle, cols = random.integers(1, 8, 3).tolist()
        (x, a), (y, b) = random_tile(random, (rows, middle)), random_tile(random, (rows, middle))
        z, c = random_tile(random, (middle, cols))
        check_tile(x.T, a.T)
        check_tile(boolean.union(x, y), a | b)
        check_tile(boolean.intersection(x, y), a & b)
        check_tile(boolean.difference(x, y), a & ~b)
        check_tile(product(x, z), a @ c)
        chosen = np.flatnonzero(random.random(middle) < 0.5)
        check_tile(x.take(slice(1, None), chosen), a[1:, chosen])
        readers = a.nonzero()[0]
        columns = x.columns_at(readers, np.arange(len(readers)) - np.searchsorted(readers, readers))
        assert np.array_equal(columns, a.nonzero()[1])


@pytest.mark.parametrize("columns", [1, 63, 64, 65, 700, 9000])
def test_product_kernel_equals_scipy(monkeypatch, columns):
    monkeypatch.setattr(sparse, "_SMALL", -1)
    random = np.random.default_rng(columns)
    a = sparse.pattern(random.random((60, 50)) < random.choice([0, 0.02, 0.5], (60, 1)))
    b = sparse.pattern(random.random((50, columns)) < random.choice([0, 0.001, 0.004, 0.5], (50, 1)))
    check_tile(Tile.of(sparse.product(a, b)), (a @ b).toarray())
