"""The same keys, read from an .npz and from a Data."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from unimask.data import DataOptions, load, split
from unimask.errors import InputError

ROWS = np.arange(9)
GRAPH = {"x": np.eye(9), "y": ROWS % 2, "edge_index": np.array([[0, 1, 1], [1, 2, 2]])}
MASKS = [ROWS < 5, (ROWS >= 5) & (ROWS < 7), ROWS >= 7]
INDICES = [np.flatnonzero(mask) for mask in MASKS]


@pytest.fixture(params=["npz", "Data"])
def source(request, tmp_path):
    def source(**changes):
        arrays = {key: np.array(value) for key, value in (GRAPH | changes).items() if value is not None}
        if request.param == "Data":
            return Data(**{key: a.tolist() if a.dtype.kind == "U" else torch.tensor(a) for key, a in arrays.items()})
        np.savez(tmp_path / "toy.npz", **arrays)
        return tmp_path / "toy.npz"

    return source


def supplied(graph, seed=0):
    return np.stack(split(graph, DataOptions(), seed)[:3])


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ("train_mask val_mask test_mask", MASKS),
        ("train_masks val_masks test_masks", MASKS),
        ("Train_Masks valid_mask testMask", [mask.astype(int) for mask in MASKS]),
        ("train_idx val_idx test_idx", INDICES),
        ("idx_train validation_indices test_index", INDICES),
        ("train valid test", INDICES),
        ("is_train is_val is_test", MASKS),
        ("train_mask val_idx test_mask", [MASKS[0][:, None], INDICES[1][:, None], MASKS[2]]),
        ("split", [["Train"] * 5 + ["valid"] * 2 + ["test"] * 2]),
    ],
)
def test_a_split_is_read_under_its_usual_names(source, keys, values):
    graph = load(source(**dict(zip(keys.split(), values, strict=True))))
    assert np.array_equal(supplied(graph), MASKS)
    assert not graph.columns


@pytest.mark.parametrize("turn", [np.transpose, np.asarray])
def test_several_splits_may_stand_either_way_round(source, turn):
    train, val, test = (turn([mask, mask[::-1]]) for mask in MASKS)
    graph = load(source(train_mask=train, val_mask=val, test_mask=test))
    assert np.array_equal(supplied(graph, seed=1), np.fliplr(MASKS))


def test_ogbs_dict_of_parts():
    data = Data(**{key: torch.tensor(value) for key, value in GRAPH.items()})
    data.split_idx = dict(zip(["train", "valid", "test"], map(torch.tensor, INDICES), strict=True))
    assert np.array_equal(supplied(load(data)), MASKS)


def test_features_and_labels_under_other_names(source):
    graph = load(source(x=None, y=None, Node_Feat=GRAPH["x"], labels=GRAPH["y"]))
    assert graph.fingerprint == load(source()).fingerprint
    assert "'Node_Feat' as" in graph.notes[0]


def test_two_edges_under_pygs_name_are_columns(source):
    assert load(source(edge_index=[[0, 1], [2, 3]])).edge_index.tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trian_mask": MASKS[0]}, "'trian_mask' is not read. If it is meant as 'train_masks?'"),
        ({"train_mask": MASKS[0], "test_nodes": INDICES[2]}, "meant as 'test_masks?'"),
        ({"train_mask_0": MASKS[0]}, "meant as 'train_masks?'"),
        ({"split": ROWS % 3}, "'split' looks like a split"),
        ({"val_idx": [1], "valid_mask": MASKS[1]}, "has both"),
        ({"train_idx": [1, 9]}, "neither a mask nor row numbers from 0 to 8"),
        ({"train_idx": [-1]}, "neither a mask nor row numbers"),
        ({"y": None, "node_lables": ROWS % 2}, "meant as '(y|node_labels)'"),
        ({"edge_wieght": [1, 2, 3]}, "meant as 'edge_weights?'"),
    ],
)
def test_a_key_that_looks_like_ours_is_refused(source, change, message):
    with pytest.raises(InputError, match=message):
        load(source(**change))


def test_an_unreadable_split_does_not_matter_where_none_is_used(source):
    graph = load(source(split=ROWS % 3), DataOptions(split="random"))
    assert "not read: split" in graph.notes
    assert load(source(split=ROWS % 3), encoder=graph.encoder).nodes == 9


def test_other_keys_are_named_and_are_no_split(source):
    graph = load(source(pos=np.ones((9, 2)), is_valid=ROWS % 2))
    assert not graph.splits
    assert {"not read: pos", "not read: is_valid, pos"} & set(graph.notes)  # on a Data, is_valid is a column


def test_a_split_by_time_finds_its_column(source):
    options = DataOptions(split={"by": "year"})
    assert split(load(source(year=-ROWS), options), options, 0).test.tolist() == (ROWS < 2).tolist()


def test_weights_are_kept_for_each_stored_edge_and_are_a_feature(source):
    graph = load(source(edge_attr=[7, 8, 9], edge_weights=[0.5, 2, 0]))
    assert graph.edge_weight.tolist() == [0.5, 2, 0]
    assert graph.edge_attr.tolist() == [[7, 0.5], [8, 2], [9, 0]]


def test_negative_weights_are_only_a_feature(source):
    graph = load(source(edge_weight=[1, -1, 1]))
    assert graph.edge_weight is None
    assert graph.edge_attr.tolist() == [[1], [-1], [1]]
    assert any("negative" in note for note in graph.notes)


@pytest.mark.parametrize("trained_on", [{}, {"edge_attr": [7, 8, 9]}])
def test_a_run_that_never_read_the_weights_still_knows_its_graph(source, trained_on):
    encoder = load(source(**trained_on)).encoder
    expected = load(source(**trained_on), encoder=encoder).fingerprint
    assert load(source(**trained_on, edge_weights=[1, 2, 3]), encoder=encoder).fingerprint == expected
