from functools import partial

import numpy as np
import pytest

from unimask.errors import InputError

RANDOM = np.random.default_rng(0)
ROWS = np.arange(60)
IDS = RANDOM.permutation(60)
EDGES = RANDOM.integers(60, size=(2, 150))
SOURCE, TARGET = IDS[EDGES]
COUNTS = RANDOM.integers(1, 8, 150)
REST = {"size": RANDOM.random(60).round(3), "label": RANDOM.choice(["a", "b"], 60)}
NODES = {"id": IDS} | REST


@pytest.fixture
def load(tables):
    return partial(tables, ids=False)


def assert_right(graph):
    assert graph.edge_index.tolist() == EDGES.tolist()


@pytest.mark.parametrize(
    "ids",
    [
        {"index": ROWS, "id": IDS},
        {"index": ROWS, "user_id": IDS},
        {"": ROWS, "person": IDS},
        {"id": IDS, "new_id": ROWS},
        {"id": [f"n{row}" for row in ROWS], "new_id": IDS},
        {"name": [f"n{row}" for row in ROWS], "number": IDS},
        {"person": IDS, "rank": ROWS},
        {"group": ROWS % 3, "personId:ID": IDS},
    ],
    ids=",".join,
)
def test_the_ids_are_the_column_that_the_edges_refer_to(load, ids):
    assert_right(load(ids | REST, {"source": SOURCE, "target": TARGET}))


@pytest.mark.parametrize("names", [("old_id", "new_id"), ("paper", "id"), ("index", "person"), ("p", "q")])
def test_two_columns_that_both_fit_are_a_question(load, names):
    nodes = dict(zip(names, (ROWS, IDS), strict=True)) | REST
    with pytest.raises(InputError, match=r"fit both.*data\.id"):
        load(nodes, {"source": SOURCE, "target": TARGET})
    assert_right(load(nodes, {"source": SOURCE, "target": TARGET}, id=names[1]))


def test_one_wrong_end_does_not_hand_the_ids_to_a_row_number(load):
    with pytest.raises(InputError, match=r"'0' is not an id in column 'id'.*refer to 'column0', set data\.id"):
        load({"": ROWS, "id": IDS + 1} | REST, {"source": SOURCE, "target": TARGET})


@pytest.mark.parametrize(
    "edges",
    [
        {":START_ID": SOURCE, "calls:int": COUNTS, ":END_ID": TARGET},
        {"calls": COUNTS, "toNode": TARGET, "fromNode": SOURCE},
        {"calls": COUNTS, "user1": SOURCE, "user2": TARGET},
        {"who": SOURCE, "weight": COUNTS, "whom": TARGET},
        {"who": SOURCE, "whom": TARGET, "calls": COUNTS},
        {"index": np.arange(150), "who": SOURCE, "whom": TARGET},
        {"call_id": np.arange(150), "who": SOURCE, "whom": TARGET},
        {"kind": ["call"] * 150, "who": SOURCE, "whom": TARGET},
        {"start": ["2024-01-01"] * 150, "end": ["2024-02-01"] * 150, "who": SOURCE, "whom": TARGET},
        {"who": SOURCE, "whom": TARGET, "feature1": COUNTS, "feature2": COUNTS[::-1]},
        {"who": SOURCE, "whom": TARGET, "start_hour": COUNTS, "end_hour": COUNTS[::-1]},
        {"user_id": SOURCE, "friend_id": TARGET},
        {"source": [f"{end}.0" for end in SOURCE], "target": [f"{end:.3e}" for end in TARGET]},
        {"0": SOURCE, "1": TARGET},
        {"": np.arange(150), "0": SOURCE, "1": TARGET},
        {"0": SOURCE, "1": TARGET, "2": COUNTS},
    ],
    ids=",".join,
)
def test_the_ends_are_the_columns_that_hold_ids(load, edges):
    graph = load(NODES, edges)
    assert_right(graph)
    assert_right(load(NODES, edges, encoder=graph.encoder))


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ({"who": SOURCE, "calls": COUNTS, "whom": TARGET}, "all pass for node ids"),
        ({"who": SOURCE, "via": SOURCE[::-1], "whom": TARGET}, "all pass for node ids"),
        ({"user_id": SOURCE, "movie_id": TARGET, "rating": COUNTS}, "two kinds of node"),
        ({"customer": SOURCE, "product": TARGET}, "two kinds of node"),
    ],
)
def test_ends_that_are_in_doubt_are_a_question(load, edges, message):
    with pytest.raises(InputError, match=rf"{message}.*data\.source"):
        load(NODES, edges)
    target = next(name for name, cells in edges.items() if cells is TARGET)
    assert_right(load(NODES, edges, source=0, target=target))


def test_two_kinds_of_node_with_ids_of_their_own(load):
    assert load(NODES, {"user_id": ROWS[:30], "movie_id": ROWS[30:]}).edges == 30


@pytest.mark.parametrize("labelled", [False, True])
def test_an_adjacency_matrix_is_refused(load, labelled):
    matrix = np.zeros((60, 60), int)
    matrix[SOURCE, TARGET] = 1
    rows = [["", *ROWS], *np.column_stack([ROWS, matrix])] if labelled else matrix
    with pytest.raises(InputError, match="adjacency matrix"):
        load(NODES, "\n".join(",".join(map(str, row)) for row in rows))


def test_edges_in_rows_or_as_lists_of_neighbours_are_refused(load):
    with pytest.raises(InputError, match="sources in one row"):
        load(NODES, "\n".join(",".join(map(str, row)) for row in (SOURCE, TARGET)))
    with pytest.raises(InputError, match="each node's neighbours"):
        load(NODES, "\n".join(",".join(map(str, [node, *TARGET[node == SOURCE]])) for node in set(SOURCE)))


def test_a_node_table_without_ids(load):
    with pytest.raises(InputError, match="no column holds the ids"):
        load({"size": REST["size"].round(2) + 0.001, "label": REST["label"]}, {"source": SOURCE, "target": TARGET})


def test_a_sorted_list_may_begin_with_the_edge_0_1(load):
    edges = "".join(f"{row},{row + 1}\n" for row in range(59))
    graph = load(NODES, edges)
    assert graph.edges == 59 and any("for an edge; else set data.edge_header" in note for note in graph.notes)
    assert load(NODES, edges, edge_header=True).edges == 58


def test_when_no_edge_fits_the_advice_is_another_column(load):
    for options in ({}, {"unknown_nodes": "add"}, {"unknown_nodes": "drop"}):
        with pytest.raises(InputError, match=r"data\.id.*data\.source") as error:
            load(NODES, {"source": SOURCE + 100, "target": TARGET + 100}, **options)
        assert "Add the node" not in str(error.value)


def test_a_code_is_not_the_number_that_it_spells(load):
    with pytest.raises(InputError, match="'007' is not an id"):
        load(NODES, "source,target\n1,2\n007,2\n")


def test_unknown_nodes(tables):
    nodes = {"size": [1, 3], "label": ["a", "b"]}
    edges = "source,target,weight\nn0,7,9\nn0,n1,2\n7.0,z,9\nn1,n0,4\n"
    with pytest.raises(InputError, match=r"line 4.*data\.unknown_nodes"):
        tables(nodes, edges)
    added = tables(nodes, edges, unknown_nodes="add")
    assert (added.ids, added.y.tolist()) == (["n0", "n1", "7", "z"], [0, 1, -1, -1])
    assert added.edge_index.tolist() == [[0, 0, 2, 1], [2, 1, 3, 0]]
    assert added.x.tolist() == [[-1, 0], [1, 0], [0, 1], [0, 1]]
    dropped = tables(nodes, edges, unknown_nodes="drop")
    assert dropped.fingerprint == tables(nodes, "source,target,weight\nn0,n1,2\nn1,n0,4\n").fingerprint
    with pytest.raises(InputError, match="line 5, column 'weight'"):
        tables(nodes, edges.replace(",4", ",inf"), unknown_nodes="drop")


def test_a_run_of_format_1_keeps_the_ends_that_it_was_trained_on(load):
    edges = {":START_ID": SOURCE, "calls": COUNTS, ":END_ID": TARGET}
    trained = load(NODES, edges, source=0, target=1)
    again = load(NODES, edges, encoder=trained.encoder.model_copy(update={"ends": ()}))
    assert again.edge_index.tolist() == trained.edge_index.tolist()
