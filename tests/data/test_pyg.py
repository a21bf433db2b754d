from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

from unimask.data import DataOptions, load, split, to_pyg

CUSTOMERS = Path(__file__).parents[2] / "examples/customers"


def toy(**attributes):
    return Data(x=torch.eye(6), edge_index=torch.tensor([[0, 1], [1, 2]]), y=torch.arange(6) % 2, **attributes)


def test_per_node_attributes_become_columns_but_answers_do_not():
    graph = load(
        toy(shop=torch.arange(6), name=list("abcdef"), town=list("aabbcc"), label=torch.arange(6) % 2, pos=torch.eye(6))
    )
    assert {name: values.tolist() for name, values in graph.columns.items()} == {
        "shop": [0, 1, 2, 3, 4, 5],
        "town": list("aabbcc"),
    }


@pytest.mark.parametrize("splits", [1, 2])
def test_masks_are_kept(splits):
    part = ((torch.arange(6)[:, None] + torch.arange(splits)) % 3).squeeze(1)
    graph = load(toy(train_mask=part == 0, val_mask=part == 1, test_mask=part == 2))
    assert split(graph, DataOptions(), 1).val.tolist() == (part == 1).view(6, -1)[:, -1].tolist()
    assert not graph.columns


def test_edge_weights_and_types_are_edge_features():
    graph = load(toy(edge_weight=torch.tensor([0.5, 2]), edge_type=torch.tensor([1, 0])))
    assert graph.edge_attr.tolist() == [[0.5, 0, 1], [2, 1, 0]]


def test_sparse_features_and_a_column_of_labels():
    data = toy()
    data.x, data.y = data.x.double().to_sparse(), data.y[:, None].float()
    assert load(data).fingerprint == load(toy()).fingerprint


@pytest.mark.parametrize("source", ["demo", CUSTOMERS])
def test_a_round_trip_loses_nothing(source):
    graph = load(source)
    again = load(to_pyg(graph).clone())
    for field in ("fingerprint", "name", "ids", "classes", "encoder", "own"):
        assert getattr(again, field) == getattr(graph, field)


def test_changes_to_the_data_count_and_leave_the_graph_alone():
    graph = load(CUSTOMERS)
    data = to_pyg(graph)
    data.x *= 2
    data.y[:] = 1
    data.train_mask = torch.arange(graph.nodes) < 5
    changed = load(data)
    assert torch.equal(changed.x, 2 * graph.x) and changed.classes == graph.classes[1:2]
    assert split(changed, DataOptions(), 0).train.sum() == 5
    assert not changed.encoder.columns


def test_a_round_trip_keeps_the_weights_and_their_one_feature():
    graph = load(to_pyg(load(toy(edge_weight=torch.tensor([0.5, 2]), edge_type=torch.tensor([1, 0])))))
    assert graph.edge_weight.tolist() == [0.5, 2]
    assert graph.edge_attr.tolist() == [[0.5, 0, 1], [2, 1, 0]]


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_a_graph_shares_no_memory_with_the_data(convert):
    data = toy(edge_attr=torch.ones(2, 1), shop=torch.arange(6), train_mask=torch.arange(6) < 3)
    data.y = torch.rand(6, 1, dtype=torch.float64)
    data = Data(**{key: convert(value) for key, value in data})
    expected = load(data).fingerprint
    graph = load(data)
    for _, value in data:
        value[:] = 0
    assert graph.fingerprint == expected


def test_new_weights_on_a_loaded_graph_count_and_a_part_of_the_old_ones_adds_nothing():
    data = to_pyg(load(toy(edge_weight=torch.tensor([0.5, 2]))))
    assert load(data.edge_subgraph(torch.tensor([1]))).edge_attr.tolist() == [[2]]
    data.edge_weight = torch.tensor([3.0, 4])
    assert load(data).edge_weight.tolist() == [3, 4]
    assert load(data).edge_attr.tolist() == [[0.5, 3], [2, 4]]
