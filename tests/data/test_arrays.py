import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unimask.data import DataOptions, load, source_name
from unimask.data.arrays import from_arrays, zeros
from unimask.errors import InputError

ARRAYS = {"node_features": np.eye(4), "node_labels": [0, 1, -1, 1], "edges": [[0, 1], [1, 2]]}
edge_lists = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=30)


@pytest.fixture
def save(tmp_path):
    def save(**changes):
        np.savez(tmp_path / "toy.npz", **{key: value for key, value in (ARRAYS | changes).items() if value is not None})
        return tmp_path / "toy.npz"

    return save


def test_an_npz_keeps_its_isolated_last_node(save):
    graph = load(save())
    assert (graph.name, graph.ids, graph.classes, graph.own) == ("toy", ["0", "1", "2", "3"], ("0", "1"), True)
    assert graph.edge_index.tolist() == [[0, 1], [1, 2]] and graph.y.tolist() == [0, 1, -1, 1]
    assert load(save(node_features=None)).nodes == 4


def test_options_name_the_source_relative_to_their_file(save, tmp_path):
    options = DataOptions(path="toy.npz", metric="macro_f1").relative_to(tmp_path)
    assert load(save()).fingerprint == load(None, options).fingerprint
    assert (source_name(None, options), load(None, options).metric) == ("toy", "macro_f1")
    assert (source_name(), source_name("DEMO", options)) == ("demo", "demo")


@pytest.mark.parametrize("change", [{"node_labels": [0, 1, 0, 1]}, {"edges": [[0, 1]]}, {"node_features": -np.eye(4)}])
def test_the_fingerprint_follows_the_content(save, change):
    assert load(save()).fingerprint != load(save(**change)).fingerprint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [[0, 1], [2, 4]]}, "edge 1 names node 4"),
        ({"edges": None}, "has no 'edges'"),
        ({"node_features": [[0], [1], [np.inf], [0]]}, "inf in row 2, column 0"),
        ({"node_features": np.array([{}] * 4)}, "not objects"),
        ({"node_labels": [0, 1, 1]}, "one row for each of the 4 nodes"),
    ],
)
def test_mistakes(save, change, message):
    with pytest.raises(InputError, match=message):
        load(save(**change))


def test_an_encoder_checks_the_width_and_reads_no_labels(save):
    encoder = load(save()).encoder
    graph = load(save(node_labels=[0.5] * 4), encoder=encoder)
    assert (graph.y.tolist(), graph.classes) == ([-1] * 4, ("0", "1"))
    with pytest.raises(InputError, match="3 features, but the run was trained on 4"):
        load(save(node_features=np.ones((4, 3))), encoder=encoder)


def test_too_large_a_matrix_is_refused():
    with pytest.raises(InputError, match="pass the limit"):
        zeros(10**6, 10**5, "toy")


def bare(edges):
    return from_arrays("toy", None, np.array(edges, int).reshape(-1, 2).T, None, nodes=8)


@given(edge_lists)
def test_edges_count_distinct_pairs(edges):
    assert bare(edges).edges == len({frozenset(edge) for edge in edges if edge[0] != edge[1]})


@given(edge_lists, st.permutations(range(8)))
def test_structural_features_follow_a_node_whatever_its_number(edges, order):
    x = bare(edges).x
    assert torch.allclose(bare([(order[b], order[a]) for a, b in edges]).x[order], x, atol=1e-6)
    degrees = [len({a + b - node for a, b in edges if node in (a, b) and a != b}) for node in range(8)]
    assert np.allclose(x[:, 0], np.log1p(degrees))
