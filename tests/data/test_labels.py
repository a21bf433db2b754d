import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from unimask.data import DataOptions, load, to_pyg
from unimask.data.labels import class_or_number
from unimask.errors import InputError

RANDOM = np.random.default_rng(0)
NAN = np.nan
EXAMPLES = {
    "class": [2, 0, -1, 1],
    "number": [[0.5, -3], [NAN, -1], [NAN, NAN], [1e-3, 2**40 + 1]],
    "multilabel": [[1, 1], [0, NAN], [NAN, NAN], [0, 0]],
}


def data_of(y, **attributes):
    return Data(x=torch.ones(len(y), 1), edge_index=torch.tensor([[0], [1]]), y=torch.tensor(np.array(y)), **attributes)


def reading(y):
    try:
        return load(data_of(y)).label_type
    except InputError as error:
        assert "data.label_type" in str(error)
        return "ask"


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (RANDOM.integers(7, size=300), "class"),
        (RANDOM.integers(40, size=3000).astype(float), "class"),
        (RANDOM.integers(172, size=600), "class"),
        (np.append(np.arange(1000) % 172, NAN), "class"),
        (np.arange(3000) % 349, "class"),
        (RANDOM.choice([-100, 1, 2], 50), "class"),
        (RANDOM.choice([110, 250, 99_999], 50), "class"),
        (RANDOM.normal(size=50), "number"),
        (RANDOM.lognormal(5, 1, 2000).astype(int), "number"),
        (RANDOM.integers(-500, 500, 300), "number"),
        (RANDOM.integers(18, 90, 2000), "ask"),
        (RANDOM.poisson(200, 5000), "ask"),
        (RANDOM.geometric(0.03, 5000), "ask"),
        (RANDOM.integers(300, size=3000).astype(float), "ask"),
        (RANDOM.integers(-2, 3, 50), "ask"),
        (np.append(RANDOM.integers(10**6, size=50), -1), "ask"),
        (RANDOM.integers(2, size=(50, 4)), "multilabel"),
        (RANDOM.integers(5, size=(50, 4)), "number"),
        (np.eye(3)[[0, 1, 2, 1]], "class"),
        (np.eye(3)[[0, 1, 2, 1], :2], "ask"),
        (RANDOM.choice([-1, 1], (50, 4)), "ask"),
    ],
)
def test_the_label_type_is_inferred_or_asked_for(y, expected):
    assert reading(y) == expected


def test_very_many_classes_need_a_hint_from_their_source():
    values = np.append(np.arange(2000) % 172, NAN)
    assert class_or_number(values, "toy", meant_as_classes=True) == "class"
    with pytest.raises(InputError, match="toy: the labels are 172 different whole numbers from 0 to 171"):
        class_or_number(values, "toy")


@pytest.mark.parametrize(
    ("label_type", "dtype", "metric", "outputs"),
    [
        ("class", torch.int64, "accuracy", ("0", "1", "2")),
        ("number", torch.float64, "mae", ("y0", "y1")),
        ("multilabel", torch.float32, "roc_auc", ("0", "1")),
    ],
)
def test_each_type_has_its_form_and_survives_a_round_trip(label_type, dtype, metric, outputs, tmp_path):
    y = EXAMPLES[label_type]
    np.savez(tmp_path / "toy.npz", edges=[[0, 1]], node_features=np.ones((4, 1)), node_labels=y)
    first = load(data_of(y))
    for graph in (first, load(tmp_path / "toy.npz"), load(to_pyg(first))):
        assert (graph.label_type, graph.y.dtype, graph.metric, graph.outputs) == (label_type, dtype, metric, outputs)
        np.testing.assert_array_equal(graph.y, y)
        assert graph.fingerprint == first.fingerprint
        assert "data.label_type" in graph.notes[0]
    assert first.with_labels_of(torch.arange(4) > 0).labelled.tolist() == [False, True, False, True]
    assert first.labelled.tolist() == [True, True, False, True]
    blank = load(data_of([0] * 4), encoder=first.encoder)
    assert (blank.y.shape, blank.y.dtype, blank.outputs, blank.metric) == (first.y.shape, dtype, outputs, metric)
    assert not blank.labelled.any()


@pytest.mark.parametrize(
    ("y", "label_type", "expected"),
    [
        ([3, -1, 0], "number", [[3], [-1], [0]]),
        ([3, -1, -2], "class", [0, -1, -1]),
        ([[1, 0], [0, 1], [0, 0]], "class", [0, 1, -1]),
        ([[1, 0], [0, 1], [0, -1]], "multilabel", [[1, 0], [0, 1], [0, NAN]]),
    ],
)
def test_the_key_settles_the_type_and_a_round_trip_keeps_it(y, label_type, expected):
    graph = load(to_pyg(load(data_of(y), DataOptions(label_type=label_type))))
    assert graph.label_type == label_type
    np.testing.assert_array_equal(graph.y, expected)


@pytest.mark.parametrize(
    ("y", "label_type", "message"),
    [
        ([0, 0.5], "class", "node 1 has the label 0.5"),
        ([[0, 1], [1, 1]], "class", "node 1 are not one class"),
        ([0.5, np.inf], "number", "node 1 has the label inf"),
        ([[0, 1], [2, 1]], "multilabel", "node 1 has the label 2"),
        ([[1, 1], [-1, 1]], "multilabel", "node 1 has the label -1"),
        (range(10_001), "class", "limit is 10,000"),
    ],
)
def test_labels_that_do_not_fit_their_type(y, label_type, message):
    with pytest.raises(InputError, match=message):
        load(data_of(y), DataOptions(label_type=label_type))


def test_gaps_in_the_numbering_add_no_class_unless_it_is_kept():
    data = data_of([1, 10, -1, 2] * 2)
    graph = load(data)
    assert (graph.classes, graph.y.tolist()) == (("1", "2", "10"), [0, 2, -1, 1] * 2)
    kept = load(data, DataOptions(empty_classes=True))
    assert (len(kept.classes), kept.y.tolist()) == (11, [1, 10, -1, 2] * 2)
    assert load(data, encoder=kept.encoder).classes == kept.classes
    assert load(data_of([1, 2], classes=["none", "no", "yes"])).classes == ("no", "yes")


def test_new_labels_on_a_loaded_graph_shed_the_old_names_and_metric():
    data = to_pyg(load(data_of([0, 1, 1], classes=["no", "yes"], metric="pr_auc")))
    data.y = data.y.float()
    assert (load(data).classes, load(data).metric) == (("no", "yes"), "pr_auc")
    assert load(data, DataOptions(label_type="number")).metric == "mae"
    data.y = torch.tensor([0.5, 1, 2])
    assert (load(data).outputs, load(data).metric) == (("y",), "mae")
    data.y = torch.ones(3, 4)
    assert (load(data).outputs, load(data).metric) == (("0", "1", "2", "3"), "roc_auc")
