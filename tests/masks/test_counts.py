"""Expressions read as weights, against dense arithmetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.masks.graphs import builder_of, graphs, random_edges, topology_of
from unimask.errors import InputError
from unimask.masks import MaskFunction, Tile

pytestmark = pytest.mark.usefixtures("plug_ins")

trees = st.recursive(
    st.sampled_from(["ramp", "ramp(2)", "A", "E", "I", "M_g1", "thinned(A)"]),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["({} | {})", "({} & {})", "({} - {})", "({} @ {})"]), inner, inner),
        st.tuples(st.sampled_from(["{}.T", "{}^2", "sample({}, 2)"]), inner),
    ),
    max_leaves=5,
)


def evaluated(builder, tree):
    """The expression, its dense counts, and whether they are numbers of its own."""

    def entries(expression):
        return builder.mask(expression).to_dense().numpy()

    if isinstance(tree, str) and tree.startswith("ramp"):
        return tree, builder.algebra.term(tree).function.build(builder), True
    if isinstance(tree, str):
        return tree, 1.0 * entries(tree), False
    form = tree[0]
    texts, counts, numbered = zip(*(evaluated(builder, branch) for branch in tree[1:]), strict=True)
    expression = form.format(*texts)
    if form in ("({} @ {})", "{}^2"):
        return expression, counts[0] @ counts[-1], True
    if form == "{}.T":
        return expression, counts[0].T, numbered[0]
    sources = [place for place in range(1 if form == "({} - {})" else len(texts)) if numbered[place]]
    largest = np.max([np.zeros_like(counts[0]), *(counts[place] for place in sources)], axis=0)
    return expression, entries(expression) * np.where(largest > 0, largest, 1), bool(sources)


@settings(max_examples=100)
@given(trees, graphs)
def test_counts_equal_dense_arithmetic(tree, graph):
    builder = builder_of(topology_of(graph))
    expression, expected, _ = evaluated(builder, tree)
    counts = builder.counts(expression)["real", "real"]
    assert counts.dtype == np.float32 and counts.has_canonical_format and counts.nnz == builder.mask(expression).nnz
    np.testing.assert_allclose(counts.toarray(), expected, rtol=1e-5)


@pytest.mark.parametrize("expression", ["ramp & A", "A & ramp", "ramp | A", "ramp - E", "sample(ramp, 3)", "ramp @ I"])
def test_a_plain_mask_chooses_entries_and_changes_no_number(expression):
    builder = builder_of(topology_of(random_edges(9, 20, 0)))
    values = builder.counts("ramp")["real", "real"].toarray()
    kept = builder.mask(expression).to_dense().numpy() & (values > 0)
    assert set(values[kept]) == {0.375, 0.75, 1.125}
    np.testing.assert_array_equal(builder.counts(expression)["real", "real"].toarray()[kept], values[kept])


@pytest.mark.parametrize("number", [-1, np.nan, np.inf])
def test_a_weight_is_a_positive_number(number):
    class Unfit(MaskFunction, by="unfit"):
        def build(self, scope):
            return np.diag([number, 1.0])

    with pytest.raises(InputError, match=r"mask unfit holds.*positive numbers"):
        builder_of(topology_of(random_edges(2, 0, 0))).counts("unfit | A")


def test_a_plug_ins_block_is_not_listed():
    class Everything(MaskFunction, by="everything"):
        def build(self, scope):
            return Tile.full((scope.graph.nodes,) * 2)

    counts = builder_of(topology_of(random_edges(50_000, 0, 0))).counts("everything & A")["real", "real"]
    assert counts.sum() == 50_000
