import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from unimask.data import load
from unimask.data.arrays import from_arrays
from unimask.data.ordering import id_order
from unimask.data.sorting import in_id_order

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(12, 3))
ENDS = RANDOM.integers(12, size=(2, 60))  # with repeats
WEIGHTS = RANDOM.random(60)


def shuffled(rows, edges, x):
    rows = np.array(rows)
    return from_arrays(
        "toy",
        None if x is None else x[rows],
        np.argsort(rows)[ENDS[:, edges]],
        rows % 3,
        edge_attr=WEIGHTS[edges],
        edge_weight=WEIGHTS[edges],
        masks={"train": rows < 5},
        given_ids=[f"n{row}" for row in rows],
        columns={"row": rows},
    )


@pytest.mark.parametrize(
    "ids", [["-3", "0.5", "2", "007", "7", "10"], ["2", "10", "a", "n2", "n2b", "n010", "n10"], ["1", "inf", "nan"]]
)
def test_ids_sort_as_people_sort_them(ids):
    backwards = ids[::-1]
    assert [backwards[row] for row in id_order(backwards)] == ids


@pytest.mark.parametrize("x", [X, None], ids=["given", "structural"])
@settings(max_examples=25, deadline=None)
@given(rows=st.permutations(range(12)), edges=st.permutations(range(60)))
def test_any_order_of_rows_gives_one_graph(x, rows, edges):
    given = shuffled(rows, edges, x)
    graph = in_id_order(given)
    expected = in_id_order(shuffled(range(12), list(range(60)), x))
    assert (graph.fingerprint, graph.ids) == (expected.fingerprint, expected.ids)
    assert torch.equal(graph.edge_weight, graph.edge_attr[:, 0])
    assert in_id_order(graph) is graph
    stood = range(12) if graph.rows is None else graph.rows.tolist()
    assert [given.ids[row] for row in stood] == graph.ids


def test_sorting_keeps_each_edge_with_its_weight():
    graph = in_id_order(shuffled(range(11, -1, -1), list(range(60)), X))
    edges = zip(*graph.edge_index.tolist(), graph.edge_weight.tolist(), strict=True)
    assert list(edges) == sorted(zip(*ENDS.tolist(), WEIGHTS.astype(np.float32).tolist(), strict=True))


def test_a_graph_without_ids_stays_as_it_is():
    graph = from_arrays("toy", X, ENDS, None)
    assert in_id_order(graph) is graph


def test_shuffled_tables():
    nodes = pd.DataFrame({"id": range(12), "label": list("ab") * 6, "Town": list("xyz") * 4})
    nodes["split"] = ["train"] * 10 + ["test"] * 2
    edges = pd.DataFrame({"source": ENDS[0], "target": ENDS[1]})
    other = in_id_order(load((nodes.sample(frac=1, random_state=0), edges.sample(frac=1, random_state=0))))
    assert other.fingerprint == in_id_order(load((nodes, edges))).fingerprint
    assert other.columns["town"].tolist() == list("xyz") * 4
