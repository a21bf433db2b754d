import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.masks.graphs import batches, expressions_of
from tests.masks.test_batches import AMONG_REAL, EXAMPLES, MIXED, NODES, builders, leaves
from unimask.masks import Algebra
from unimask.masks.emptiness import always_empty

pytestmark = pytest.mark.usefixtures("plug_ins")


@pytest.mark.parametrize(
    "kinds",
    [
        ["A - M_g1"],
        ["A & M_g2"],
        ["(A - A)^2 @ M_c4"],
        ["expander(4) & I"],
        ["M_g1", "A"],
        ["M_g1", "M_c3 | knn(3) | ramp"],
        ["A", "I"],
        ["A", "E.T"],
        ["A^3", "A @ A"],
        ["A^2", "(A - I)^2"],
        ["A", "A^2 - A", "M_l1"],
        ["A", "sample(A - I, 3)"],
        ["M_c4", "member(cluster).T"],
        ["M_g2(edge)", "target(edge)"],
    ],
    ids=str,
)
def test_masks_that_are_empty_on_every_graph(kinds):
    assert always_empty(Algebra.written(NODES, None), kinds)


@pytest.mark.parametrize(
    "kinds",
    [
        ["A", "M_g1"],
        ["E", "E.T"],
        ["E & I"],
        ["M_c3", "I"],
        ["sample(A, 500)", "A"],
        ["knn(1000)", "A - I"],
        ["(A^64)^4", "(A^64)^5"],
        ["sample(M_g1, 1) & knn(1) & expander(2) & E"],
        ["target(edge) & source(edge)"],
        [" & ".join(f"knn({k})" for k in range(1, 40))],
    ],
    ids=lambda kinds: str(kinds)[:40],
)
def test_masks_that_have_entries_on_some_graph(kinds):
    assert not always_empty(Algebra.written(NODES, None), kinds)


def test_what_is_called_empty_is_empty():
    proven = []

    @settings(max_examples=3 * EXAMPLES)
    @given(st.lists(expressions_of(st.sampled_from(AMONG_REAL) | leaves, 3), min_size=1, max_size=3), batches)
    def check(kinds, graphs):
        if always_empty(Algebra.written(NODES, None), kinds):
            proven.append(kinds)
            assert not builders([*graphs, *MIXED], seed=1)[0].mask(" - ".join(f"({kind})" for kind in kinds[::-1])).nnz

    check()
    assert len(proven) > 20
