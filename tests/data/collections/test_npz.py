import numpy as np
import pytest
import torch

from unimask.data import DataOptions, load, split
from unimask.errors import InputError

ARRAYS = {
    "graph_of_node": [0, 0, 1, 2, 2, 2],
    "edges": [[3, 4], [0, 1], [5, 4]],
    "edge_categories": [7, 8, 9],
    "node_categories": [[1], [2], [1], [3], [3], [1]],
    "node_features": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
    "graph_labels": [0.1, 0.2, 0.3],
}


@pytest.fixture
def npz(tmp_path):
    def save(**changes):
        np.savez(tmp_path / "set.npz", **{key: value for key, value in (ARRAYS | changes).items() if value is not None})
        return tmp_path / "set.npz"

    return save


def test_edges_are_kept_as_stored_graph_after_graph(npz):
    graph = load(npz(train_masks=[True, False, False], val_masks=[False, True, False], test_masks=[False, False, True]))
    assert (graph.level, graph.sizes.tolist()) == ("graph", [2, 1, 3])
    assert graph.edge_index.T.tolist() == [[0, 1], [3, 4], [5, 4]]
    assert graph.edge_attr.ravel().tolist() == [1, 0, 2]
    assert graph.x[3].tolist() == [2, 3.5]
    assert (graph.encoder.node_categories, graph.encoder.edge_categories) == ((4, 0), (4,))
    assert split(graph, DataOptions(), 0).test.tolist() == [False, False, True]
    again = load(npz(), encoder=graph.encoder)
    assert torch.equal(again.x, graph.x) and not again.labelled.any()


def test_the_task_picks_between_two_kinds_of_labels(npz):
    path = npz(node_labels=[0, 1, 0, 1, 1, 0], train_masks=[True, False, True], test_masks=[False, True, False])
    assert load(path).level == "graph"
    graph = load(path, DataOptions(task="node"))
    assert (graph.level, graph.y.tolist()) == ("node", [0, 1, 0, 1, 1, 0])
    assert graph.splits[0].test.tolist() == [False, False, True, False, False, False]


def test_nodes_may_come_in_any_order(npz):
    graph = load(npz(graph_of_node=[2, 2, 1, 0, 0, 0], graph_labels=None, node_labels=[0, 1, 0, 1, 1, 0]))
    assert graph.edge_index.T.tolist() == [[0, 1], [2, 1], [4, 5]]
    assert graph.in_given_order(graph.y).tolist() == [0, 1, 0, 1, 1, 0]
    assert graph.in_given_order(graph.x[:, 1]).tolist() == ARRAYS["node_features"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": [[0, 1], [1, 2], [3, 4]]}, "edge 1 joins two graphs"),
        ({"graph_labels": [0.5, 1.5]}, "each of the 3 graphs"),
        ({"graph_of_node": None}, "'graph_of_node' too"),
        ({"node_categories": [0.5] * 6}, "Give whole numbers"),
    ],
)
def test_mistakes_are_named(npz, changes, message):
    with pytest.raises(InputError, match=message):
        load(npz(**changes))
