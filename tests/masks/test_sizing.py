import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.masks.graphs import mask_on
from unimask.masks import Algebra, sizing, sparse
from unimask.masks.sparse import TooLarge

NODES = 600
LONG_PRODUCTS = ["A^6", "A @ A @ A @ A @ A @ A", "A^2 @ (A @ A^3)", "A^2 | A^6", "((A - I)^2)^3"]


def edges(skew, per_node, seed=0, nodes=NODES):
    """Random, or with hubs if `skew` is above 1."""
    random = np.random.default_rng(seed)
    count = int(per_node * nodes)
    return [random.integers(nodes, size=count), (nodes * random.random(count) ** skew).astype(int)]


def check_products(expression, graph):
    sizing.check_products(Algebra().term(expression), lambda term: mask_on(term.text, graph).tiles)


@pytest.mark.parametrize("skew", [1, 4])
@pytest.mark.parametrize("expression", LONG_PRODUCTS)
def test_a_long_product_is_refused_before_any_step_is_built(make_graph, monkeypatch, expression, skew):
    graph = make_graph(20_000, edges(skew, 3, nodes=20_000))
    monkeypatch.setenv("UNIMASK_MAX_ENTRIES", "20000000")
    monkeypatch.setattr(sparse, "product", None)
    with pytest.raises(TooLarge, match="is too large to list"):
        mask_on(expression, graph)
    with pytest.raises(TooLarge, match=r"\(A\^6\) is too large to list"):
        mask_on("A^6", graph)


@given(
    st.sampled_from([*LONG_PRODUCTS, "A^2", "E^4", "E @ E.T @ E", "A^3 @ member(cluster)"]),
    st.sampled_from([1, 3, 20]),
    st.sampled_from([0.1, 0.6, 1, 3]),
    st.integers(0, 99),
)
def test_what_just_fits_is_never_refused(make_graph, expression, skew, per_node, seed):
    def graph():
        return make_graph(NODES, edges(skew, per_node, seed))

    product = sparse.product
    built = [mask_on("A", graph()).nnz]

    def recorded(a, b):
        result = product(a, b)
        built.append(result.nnz)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "product", recorded)
        entries = mask_on(expression, graph()).nnz
        patch.setenv("UNIMASK_MAX_ENTRIES", str(max(*built, entries)))
        check_products(expression, graph())
        assert mask_on(expression, graph()).nnz == entries


@pytest.mark.parametrize("expression", ["M_c3^3", "I @ member(cluster) @ member(cluster).T @ I", "(A | M_g1)^2"])
def test_blocks_cost_no_entries(make_graph, monkeypatch, expression):
    graph = make_graph(6400, 0)
    monkeypatch.setenv("UNIMASK_MAX_ENTRIES", "20000")
    check_products(expression, graph)
    assert mask_on(expression, graph).nnz > 200_000
